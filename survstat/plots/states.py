"""Drawing a multi-state model: a box for each state, and an arrow for each kind of transition."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from survstat._util.errors import InputError
from survstat._util.report import shorten
from survstat.plots.style import COLOURS, GREY, as_typed, prepare

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_STATES = 24  # more boxes would not fit on a page
_COLUMN = 1.7  # the distance between columns of boxes, where that between rows is 1
_ARC_BETWEEN = 1.6  # boxes on an ellipse, before it is widened by _COLUMN
_LOOP_ROOM = 0.55  # from the middle of a box to beyond the label of an arrow to itself
_CLEARANCE = np.array([0.55, 0.3])  # half the width and height that an arrow keeps clear around another box
_BENDS = (0.0, 0.12, -0.12, 0.2, -0.2, 0.35, -0.35, 0.5, -0.5, 0.7, -0.7)  # of an arrow, in order of preference
_LABEL_PLACES = (0.5, 0.4, 0.6, 0.32, 0.68)  # along an arrow, likewise
_LABEL_ROOM = 0.25  # between the middles of two labels, or a label and another arrow
_NAME_WIDTH = 12  # characters in a line of a box
_FULL_SIZE = (3, 4)  # the columns and rows of boxes that fit at the usual size of type
_ALONG = np.linspace(0, 1, 41)


def plot_transitions(
    states: Sequence[str],
    counts: np.ndarray,
    ax: Axes | None = None,
    labels: Mapping[tuple[int, int], str] | None = None,
) -> Axes:
    """Draw `StateRows.counts`. `labels` has text for some arrows, by (source, target), in place of their counts."""
    moves = counts[:, :-1]
    shown = np.flatnonzero(counts.any(axis=1) | moves.any(axis=0))
    if len(shown) > MOST_STATES:
        raise InputError(f"the diagram takes up to {MOST_STATES} states, not {len(shown):,}: see the table transitions")
    linked = moves[np.ix_(shown, shown)] > 0
    places = _layout(moves[np.ix_(shown, shown)], counts[shown, -1])
    extent = np.ptp(places, axis=0) / [_COLUMN, 1] + 1
    size = 10 * min(1, *np.sqrt(_FULL_SIZE / extent))
    ax = prepare(ax, "", "")
    ax.set_axis_off()
    ax.set_aspect("equal")
    boxes = [
        _draw_box(ax, place, states[k], counts[k, -1], bool(moves[k].any()), size)
        for k, place in zip(shown.tolist(), places, strict=True)
    ]
    pairs = [(a, b) for a, b in np.argwhere(linked).tolist() if a != b]
    bends = [_bend(places, a, b, linked[b, a]) for a, b in pairs]
    paths = [_arc(places[a], places[b], bend, _ALONG) for (a, b), bend in zip(pairs, bends, strict=True)]

    def text_of(a: int, b: int) -> str:
        pair = (int(shown[a]), int(shown[b]))
        return (labels or {}).get(pair, f"{moves[pair]:,}")

    taken: list[np.ndarray] = []
    for i, ((a, b), bend) in enumerate(zip(pairs, bends, strict=True)):
        _draw_arrow(ax, places[a], places[b], bend, patchA=boxes[a], patchB=boxes[b])
        obstacles = [*taken, *paths[:i], *paths[i + 1 :]]
        taken.append(_free_place(_arc(places[a], places[b], bend, np.array(_LABEL_PLACES)), obstacles)[None])
        _draw_label(ax, taken[-1][0], text_of(a, b), size)
    for a in np.flatnonzero(linked.diagonal()).tolist():
        _draw_loop(ax, boxes[a], text_of(a, a), size, above=places[a, 1] > places[:, 1].mean())
        taken.append(places[a] + [[0, -_LOOP_ROOM], [0, _LOOP_ROOM]])
    drawn = np.vstack([places - _CLEARANCE, places + _CLEARANCE, *paths, *taken])
    ax.set_xlim(drawn[:, 0].min() - 0.1, drawn[:, 0].max() + 0.1)
    ax.set_ylim(drawn[:, 1].min() - 0.1, drawn[:, 1].max() + 0.1)
    return ax


def _columns(linked: np.ndarray, started: np.ndarray) -> np.ndarray:
    """Each state's column: the longest way to it, where an arrow that would close a loop does not count.

    Ways are followed first from the states that the most subjects `started` in.
    """
    n = len(linked)
    finished: list[int] = []
    seen: set[int] = set()

    def visit(state: int) -> None:
        if state not in seen:
            seen.add(state)
            for following in np.flatnonzero(linked[state]).tolist():
                visit(following)
            finished.append(state)

    for state in np.argsort(-started, kind="stable").tolist():
        visit(state)
    column = np.zeros(n, dtype=int)
    for position in reversed(range(n)):
        state = finished[position]
        later = [other for other in finished[:position] if linked[state, other]]
        column[later] = np.maximum(column[later], column[state] + 1)
    return column


def _layout(moves: np.ndarray, censored: np.ndarray) -> np.ndarray:
    """States x 2: the middle of each box.

    They are in columns, where a lone box is lifted clear of any arrow that passes it. If arrows pass several columns,
    the boxes go round an ellipse instead, on which no straight arrow meets a third.
    """
    n = len(moves)
    column = _columns(moves > 0, moves.sum(axis=1) + censored - moves.sum(axis=0))
    ends = column[np.array(np.nonzero(moves))]
    passed = [((ends.min(axis=0) < c) & (ends.max(axis=0) > c)).any() for c in range(column.max() + 1)]
    if sum(passed) > 1:
        angle = np.pi - 2 * np.pi * column.argsort(kind="stable").argsort() / n
        return _ARC_BETWEEN * n / (2 * np.pi) * np.column_stack([_COLUMN * np.cos(angle), np.sin(angle)])
    places = np.column_stack([column * _COLUMN, np.zeros(n)])
    for c, is_passed in enumerate(passed):
        own = np.flatnonzero(column == c)
        places[own, 1] = (len(own) - 1) / 2 - np.arange(len(own)) + (is_passed and len(own) == 1)
    return places


def _arc(start: np.ndarray, end: np.ndarray, bend: float, shares: np.ndarray) -> np.ndarray:
    """Points along matplotlib's "arc3"."""
    dx, dy = end - start
    control = (start + end) / 2 + bend * np.array([dy, -dx])
    t = shares[:, None]
    return (1 - t) ** 2 * start + 2 * t * (1 - t) * control + t**2 * end


def _bend(places: np.ndarray, a: int, b: int, two_way: bool) -> float:
    """The least bend that takes an arrow past the other boxes, and past one that goes the other way."""
    others = np.delete(places, [a, b], axis=0)

    def crossings(bend: float) -> int:
        offsets = np.abs(_arc(places[a], places[b], bend, _ALONG)[:, None] - others)
        return int((offsets < _CLEARANCE).all(axis=2).sum())

    return min((bend for bend in _BENDS if bend > 0 or not two_way), key=crossings)


def _free_place(candidates: np.ndarray, obstacles: list[np.ndarray]) -> np.ndarray:
    """The first candidate with room around it, or else that with the most."""
    if not obstacles:
        return candidates[0]
    room = np.linalg.norm(candidates[:, None] - np.vstack(obstacles), axis=2).min(axis=1)
    return candidates[np.minimum(room, _LABEL_ROOM).argmax()]


def _draw_box(ax: Axes, place: np.ndarray, name: str, censored: int, is_left: bool, size: float) -> Any:
    """A state that nobody leaves is grey."""
    words = textwrap.fill(shorten(name, 3 * _NAME_WIDTH), _NAME_WIDTH)
    if censored:
        words += f"\n{censored:,} censored"
    colour = COLOURS[0] if is_left else GREY
    box = {"boxstyle": "round,pad=0.5", "facecolor": (colour, 0.12), "edgecolor": colour}
    text = ax.text(place[0], place[1], words, ha="center", va="center", size=size, bbox=box, zorder=2)
    as_typed([text])
    return text.get_bbox_patch()


def _draw_arrow(ax: Axes, start: np.ndarray, end: np.ndarray, bend: float, **boxes: Any) -> None:
    style = {"arrowstyle": "-|>", "color": "black", "connectionstyle": f"arc3,rad={bend}", **boxes}
    ax.annotate("", tuple(end), tuple(start), arrowprops=style, zorder=3)


def _draw_loop(ax: Axes, box: Any, words: str, size: float, above: bool) -> None:
    """An arrow from a box to itself."""
    side = 1 if above else -1
    edge = float(above)
    style = {"arrowstyle": "-|>", "color": "black", "connectionstyle": f"arc3,rad={-side}"}
    anchored = {"xycoords": box, "in_layout": False}  # the box has no place until it is drawn
    ax.annotate("", (0.7, edge), (0.3, edge), textcoords=box, arrowprops=style, zorder=3, **anchored)
    place: dict[str, Any] = {"textcoords": "offset fontsize", "ha": "center", "va": "center", **anchored}
    as_typed([ax.annotate(words, (0.5, edge), (0, 2.2 * side), size=0.9 * size, zorder=4, **place)])


def _draw_label(ax: Axes, place: np.ndarray, words: str, size: float) -> None:
    box = {"boxstyle": "round,pad=0.2", "facecolor": "white", "edgecolor": "none"}
    as_typed([ax.text(place[0], place[1], words, ha="center", va="center", size=0.9 * size, bbox=box, zorder=4)])
