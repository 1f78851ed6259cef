"""The rows of a regression's table as a forest plot."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, NamedTuple

from survstat._util.errors import InputError
from survstat.effects.columns import Column, Labels, columns_of, depth_of, format_count
from survstat.effects.lines import Line, Model
from survstat.plots.forest import ForestRow, draw_forest, forest_height

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ROWS = 40  # what fits on a page


class Forest(NamedTuple):
    """Rows that are ready to draw, and a `title` if some had to be left out."""

    rows: list[ForestRow]
    ratio_name: str | None
    level: float
    digits: int
    title: str = ""

    @classmethod
    def of(cls, columns: Sequence[Column], labels: Labels, level: float, digits: int = 2) -> Forest:
        """Every line of the columns. Several go one below another, each under its name."""
        # Ratios cannot share the axis of a main formula's differences.
        columns = [column for column in columns if bool(column.ratio_name) == bool(columns[0].ratio_name)]
        is_mixed = len({column.ratio_name for column in columns}) > 1
        rows = []
        is_stacked = len(columns) > 1
        for column in columns:
            heading = f"{column.name} ({_kind(column)})" if is_mixed else column.name
            rows += [ForestRow(heading)] if is_stacked and column.lines else []
            for key, line in column.lines.items():
                rows.append(_row(column, line, labels.row(key), depth_of(key) + is_stacked))
        return cls(rows, "ratio" if is_mixed else columns[0].ratio_name, level, digits)

    @classmethod
    def of_model(cls, model: Model, level: float, without: Collection[str] = ()) -> Forest:
        """A model's lines, `without` some variables. If they are too many for a page, those with the largest |z|."""
        columns = [
            column
            if column.is_further
            else column._replace(lines={key: line for key, line in column.lines.items() if set(key[0]) - set(without)})
            for column in columns_of({"": [model]}, level, {})
        ]
        labels = Labels()
        forest = cls.of(columns, labels, level)
        estimates = [(column, line) for column in columns for line in column.lines.values() if line.se > 0]
        if len(estimates) <= _MOST_ROWS:
            return forest
        sizes = [abs(line.estimate / line.se) for _, line in estimates]
        largest = sorted(sorted(range(len(sizes)), key=sizes.__getitem__, reverse=True)[:_MOST_ROWS])
        rows = [
            _row(column, line, ": ".join(filter(None, [column.name, labels.in_full(line.key)])), 0)
            for column, line in map(estimates.__getitem__, largest)
        ]
        return forest._replace(rows=rows, title=f"The {len(rows)} of {len(estimates):,} with the largest |z|")

    @property
    def height(self) -> float:
        """In inches."""
        return forest_height(len(self.rows)) if self.rows else 0

    def draw(self, ax: Axes | None) -> Axes:
        if not self.rows:
            raise InputError("the model has no coefficients to plot; for its curve, use fit.curves()[0].plot()")
        ax = draw_forest(self.rows, ax, self.ratio_name, self.level, digits=self.digits)
        if self.title:
            ax.set_title(self.title, loc="left", fontsize="small")
        return ax


def _kind(column: Column) -> str:
    """Such as "time ratio", without the words that its heading has said."""
    return "".join((column.ratio_name or "").partition("ratio")[:2])


def _row(column: Column, line: Line, label: str, depth: int) -> ForestRow:
    counts = "" if math.isnan(line.n) else f"{format_count(line.events)}/{format_count(line.n)}"
    return ForestRow(label, *line.shown(column.ratio_name), line.p, counts, line.note, depth)
