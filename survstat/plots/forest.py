"""The forest plot: a table of estimates, with their intervals drawn between its columns."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from survstat._util.publication import format_interval, format_p_value
from survstat._util.report import shorten
from survstat.plots.ratios import LARGEST_RATIO, MARGIN, ratio_axis
from survstat.plots.style import COLOURS, GREY, WIDTH, as_typed, prepare

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_WIDEST_LABEL = 44  # characters
_INDENT = "    "
_GAP = 12  # points between columns
_LEAST_AXIS = 2.2  # inches: a new figure is widened rather than leave the intervals less
_FONT_SIZE = "small"


class ForestRow(NamedTuple):
    """One line of a forest plot. Whatever is left out stays blank, as in a heading.

    Attributes
    ----------
    label : str
    estimate, lower, upper : float
        Ratios, or else differences. An estimate without limits is a reference, and gets an open marker.
    p : float
    counts : str
        Such as "31/69".
    note : str
        Words in place of the estimate and its limits, such as "Reference".
    depth : int
        How far the label is indented. A label with deeper ones below it is bold.
    """

    label: str
    estimate: float = math.nan
    lower: float = math.nan
    upper: float = math.nan
    p: float = math.nan
    counts: str = ""
    note: str = ""
    depth: int = 0


def forest_height(count: int) -> float:
    """The inches that so many rows take."""
    return 1.1 + 0.24 * count


def draw_forest(
    rows: Sequence[ForestRow],
    ax: Axes | None,
    ratio_name: str | None,
    level: float,
    *,
    counts_heading: str = "Events/N",
    p_heading: str = "p",
    digits: int = 2,
) -> Axes:
    """Draw `rows` from the top down, on a log axis if they have a `ratio_name`. A blank column is left out."""
    coverage = f"({100 * level:g}% CI)"
    is_new = ax is None
    name = ratio_name or "coefficient"
    ax = prepare(ax, f"{name[0].upper()}{name[1:]} {coverage}", "", height=forest_height(len(rows)))
    _draw_intervals(ax, rows, is_ratio=bool(ratio_name))

    intervals = [row.note or format_interval(row.estimate, row.lower, row.upper, digits) for row in rows]
    left = 0.0
    if any(row.counts for row in rows):
        left = _GAP + _write_column(ax, counts_heading, [row.counts for row in rows], -_GAP)
    left += _GAP + _write_labels(ax, rows, left + _GAP)
    right = _GAP + _write_column(ax, f"Estimate {coverage}", intervals, _GAP)
    if not all(math.isnan(row.p) for row in rows):
        right += _GAP + _write_column(ax, p_heading, [format_p_value(row.p) for row in rows], right + _GAP)
    if is_new:
        ax.figure.figure.set_figwidth(max(WIDTH, (left + right) / 72 + _LEAST_AXIS))
    return ax


def _draw_intervals(ax: Axes, rows: Sequence[ForestRow], is_ratio: bool) -> None:
    estimate, lower, upper = np.array([(row.estimate, row.lower, row.upper) for row in rows], dtype=float).T
    null = 1.0 if is_ratio else 0.0
    # An estimate on its way to infinity would squash all the others, so it does not set the range.
    bounded = (lower > 1 / LARGEST_RATIO) & (upper < LARGEST_RATIO) if is_ratio else np.isfinite(upper - lower)
    low = lower[bounded].min(initial=null)
    high = upper[bounded].max(initial=null)
    if is_ratio:
        if low == high:
            low = 0.5
            high = 2
        margin = (high / low) ** MARGIN
        low /= margin
        high *= margin
        ax.set_xscale("log")
        ratio_axis(ax.xaxis, low, high)
    else:
        margin = MARGIN * (high - low or 1)
        low -= margin
        high += margin

    places = np.arange(len(rows))
    is_reference = np.isnan(lower) & np.isnan(upper)
    ax.axvline(null, color=GREY, linewidth=0.8, linestyle="--")
    ax.hlines(places, np.clip(lower, low, high), np.clip(upper, low, high), color=COLOURS[0], linewidth=1.6)
    ax.plot(np.where(is_reference, np.nan, estimate), places, "s", color=COLOURS[0], markersize=5)
    ax.plot(estimate[is_reference], places[is_reference], "s", color=GREY, markerfacecolor="white", markersize=5)
    for edge, beyond, arrow in ((low, lower < low, "<"), (high, upper > high, ">")):
        if beyond.any():
            ax.plot(np.full(beyond.sum(), edge), places[beyond], arrow, color=COLOURS[0], markersize=5, clip_on=False)
    ax.set_xlim(low, high)
    ax.set_ylim(len(rows) - 0.5, -0.5)


def _width(text: str, bold: bool = False) -> float:
    """In points."""
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    font = FontProperties(size=_FONT_SIZE, weight="bold" if bold else "normal")
    return text_to_path.get_text_width_height_descent(text, font, ismath=False)[0]


def _write_labels(ax: Axes, rows: Sequence[ForestRow], gap: float) -> float:
    """Make the labels the ticks of the vertical axis, flush left and `gap` points from it. Returns their width."""
    labels = [_INDENT * row.depth + shorten(row.label, _WIDEST_LABEL) for row in rows]
    depths = [row.depth for row in rows]
    headings = [below > depth for depth, below in zip(depths, [*depths[1:], 0], strict=True)]
    width = max(map(_width, labels, headings))
    ax.set_yticks(range(len(rows)), labels, horizontalalignment="left", fontsize=_FONT_SIZE)
    ax.tick_params(axis="y", length=0, pad=gap + width)
    ax.spines["left"].set_visible(False)
    as_typed(ax.get_yticklabels())
    for text, is_heading in zip(ax.get_yticklabels(), headings, strict=True):
        text.set_fontweight("bold" if is_heading else "normal")
    return width


def _write_column(ax: Axes, heading: str, cells: Sequence[str], shift: float) -> float:
    """Write a column `shift` points right of the axes, or if that is negative, left of them. Returns its width."""
    edge = int(shift > 0)

    def write(text: str, row: float, lift: float, weight: str) -> None:
        note = ax.annotate(
            text,
            (edge, row),
            (shift, lift),
            xycoords=ax.get_yaxis_transform(),
            textcoords="offset points",
            annotation_clip=False,
            horizontalalignment="left" if edge else "right",
            verticalalignment="center_baseline",
            fontsize=_FONT_SIZE,
            fontweight=weight,
        )
        as_typed([note])

    write(heading, -0.5, 6, "bold")  # a fixed distance above the axes, so that the layout can make room for it
    for row, cell in enumerate(cells):
        if cell:
            write(cell, row, 0, "normal")
    return max(_width(heading, bold=True), *map(_width, cells))
