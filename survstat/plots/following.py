"""Text that is laid out whenever its axes are drawn, so that it follows their limits, ticks, size and legend.

It imports matplotlib, so it is itself imported only when something is drawn.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.text import Text
from matplotlib.transforms import Bbox, IdentityTransform

from survstat.plots.style import as_typed

_GAP = 8  # points between a text and whatever is next to it
_LINE = 1.55  # font sizes between rows of the table
# Where a note may go, in order of preference, as shares of the room that it leaves in the axes.
_CORNERS = ((0, 0), (1, 1), (1, 0), (0, 1))
_EDGES = tuple((x, y / 16) for x in (1, 0, 0.5) for y in range(16, -1, -1))


class _Following(Artist, ABC):
    """Texts that `_arrange` places, in pixels."""

    def __init__(self, ax: Axes, size: str) -> None:
        super().__init__()
        self._ax = ax
        self._font = FontProperties(size=size)
        self._texts: dict[Hashable, Text] = {}
        self.set(clip_on=False, zorder=3)
        ax.add_artist(self)

    @abstractmethod
    def _arrange(self, renderer: Any) -> list[Text]: ...

    def _text(self, key: Hashable, words: str, **style: Any) -> Text:
        """The one text for each key, which so keeps any style that the user gives it."""
        if key not in self._texts:
            text = Text(0, 0, words, fontproperties=self._font, transform=IdentityTransform(), clip_on=False)
            text.set(figure=self._ax.figure, **style)
            as_typed([text])
            self._texts[key] = text
        return self._texts[key]

    def _pixels(self, points: float) -> float:
        return points * self._ax.figure.dpi / 72

    def get_children(self) -> list[Artist]:
        return [*self._arrange(None)]

    def get_window_extent(self, renderer: Any = None) -> Bbox:
        return Bbox.union([text.get_window_extent(renderer) for text in self._arrange(renderer)])

    def draw(self, renderer: Any) -> None:
        if self.get_visible():
            for text in self._arrange(renderer):
                text.draw(renderer)
        self.stale = False


class TickTable(_Following):
    """A table below the axes, with a row for each name and a column for each tick of the horizontal axis.

    `cells` gives the rows at some ticks. Names are to their left or, if `stacked`, above them.
    """

    def __init__(
        self,
        ax: Axes,
        heading: str,
        names: Sequence[str],
        colours: Sequence[Any],
        cells: Callable[[np.ndarray], list[list[str]]],
        stacked: bool,
    ) -> None:
        super().__init__(ax, "small")
        self._heading = heading
        self._names = names
        self._colours = colours
        self._cells = cells
        self._stacked = stacked

    def _columns(self, renderer: Any) -> tuple[list[tuple[float, list[Text]]], float]:
        """The place and the texts of each column that there is room for, and the left edge of the table."""
        ax = self._ax
        low, high = sorted(ax.get_xlim())
        ticks = np.array([tick for tick in ax.get_xticks() if low <= tick <= high])
        if not len(ticks):
            return [], ax.bbox.x0
        places = ax.get_xaxis_transform().transform(np.column_stack([ticks, np.zeros(len(ticks))]))[:, 0]
        columns = [
            [self._text((tick, row), words, ha="center", va="baseline") for row, words in enumerate(column)]
            for tick, column in zip(ticks, zip(*self._cells(ticks), strict=True), strict=True)
        ]
        widths = np.array([max(text.get_window_extent(renderer).width for text in column) for column in columns])
        order = places.argsort()
        for stride in range(1, len(ticks) + 1):
            kept = order[::stride]
            room = np.diff(places[kept]) - (widths[kept][1:] + widths[kept][:-1]) / 2
            if (room > self._pixels(_GAP) / 2).all():
                break
        return [(places[j], columns[j]) for j in kept], min(ax.bbox.x0, places[kept[0]] - widths[kept[0]] / 2)

    def _arrange(self, renderer: Any) -> list[Text]:
        columns, left = self._columns(renderer)
        line = self._pixels(_LINE * self._font.get_size_in_points())
        axis = self._ax.xaxis.get_tightbbox(renderer) or self._ax.bbox
        y = min(axis.y0, self._ax.bbox.y0) - line
        texts = [self._text("heading", self._heading, weight="bold")]
        texts[0].set_position((left, y))
        for row, (name, colour) in enumerate(zip(self._names, self._colours, strict=True)):
            y -= line
            texts.append(self._text(row, name, color=colour, ha="left" if self._stacked else "right"))
            texts[-1].set_position((left if self._stacked else left - self._pixels(_GAP), y))
            y -= line * self._stacked
            for x, column in columns:
                column[row].set_position((x, y))
                texts.append(column[row])
        return texts


class Note(_Following):
    """Words in a part of the axes that has no line and no legend, and if possible no band; or else above the axes."""

    def __init__(self, ax: Axes, words: str) -> None:
        super().__init__(ax, "medium" if words.count("\n") < 2 else "small")
        self._words = words
        self._is_above = False  # once so, it stays, since the layout has then made room for it

    def _arrange(self, renderer: Any) -> list[Text]:
        ax = self._ax
        text = self._text("note", self._words, ha="left", va="bottom")
        size = np.asarray(text.get_window_extent(renderer).size)
        others = [each.get_window_extent(renderer) for each in (ax.get_legend(), *ax.texts) if each is not None]
        box = None if self._is_above else self._free_box(size, others)
        if box is None:
            self._is_above = True
            box = self._box_above(size, others, renderer)
        text.set_position((box.x0, box.y0))
        return [text]

    def _free_box(self, size: np.ndarray, others: list[Bbox]) -> Bbox | None:
        lines = outlines(self._ax)
        shaded = None
        for box in self._boxes_inside(size):
            padded = box.padded(self._pixels(_GAP) / 4)
            if not padded.count_overlaps(others) and not crosses(lines, padded):
                if not _is_shaded(self._ax, box):
                    return box
                shaded = shaded or box
        return shaded

    def _boxes_inside(self, size: np.ndarray) -> Iterator[Bbox]:
        inside = self._ax.bbox.padded(-self._pixels(_GAP))
        room = inside.size - size
        for shares in (*_CORNERS, *_EDGES) if room.min() > 0 else ():
            yield Bbox.from_bounds(*(inside.p0 + room * shares), *size)

    def _box_above(self, size: np.ndarray, others: list[Bbox], renderer: Any) -> Bbox:
        """It goes over a title or a legend that would be in its way."""
        ax = self._ax
        lift = self._pixels(_GAP) / 2
        box = Bbox.from_bounds(ax.bbox.x1 - size[0], ax.bbox.y1 + lift, *size)
        titles = [each.get_window_extent(renderer) for each in ax.get_children() if isinstance(each, Text)]
        for other in sorted([*others, *titles], key=lambda other: other.y1):
            if other.width and box.overlaps(other):
                box = box.translated(0, other.y1 + lift - box.y0)
        return box


def outlines(ax: Axes) -> list[Any]:
    """The paths of the lines, in pixels."""
    return [line.get_transform().transform_path(line.get_path()) for line in ax.lines if line.get_linestyle() != "None"]


def crosses(paths: Sequence[Any], box: Bbox) -> bool:
    return any(path.intersects_bbox(box, filled=False) for path in paths)


def _is_shaded(ax: Axes, box: Bbox) -> bool:
    in_data = Bbox(ax.transData.inverted().transform(box.get_points()))
    return any(path.intersects_bbox(in_data) for band in ax.collections for path in band.get_paths())
