"""What the plots of a survfit share, with one cause or several: options, steps and the numbers at risk."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from survstat._util.arguments import flag
from survstat._util.errors import InputError
from survstat._util.report import shorten
from survstat.models.survfit.fit import SurvFit
from survstat.nonparametric.risk import RiskTable
from survstat.plots.style import HEIGHT, as_typed, prepare

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_BANDS = 4  # lines that get bands by default: more overlap too much to be read
MOST_IN_TABLE = 8  # groups that get numbers at risk by default: more would be taller than the curves
MOST_NAMED = 28  # lines: seven colours by four kinds of dash
MOST_DRAWN = 500  # lines: more would only darken the picture
_RESOLUTION = 2000  # of each axis: steps closer than this are drawn as one
_LINE = 13  # points between rows of the table


def group_names(strata: Sequence[str], labels: Sequence[str] | None) -> list[str]:
    names = list(strata) if labels is None else [str(label) for label in np.atleast_1d(labels)]
    if len(names) != len(strata):
        raise InputError(f"labels must have one label for each of the {len(strata)} groups")
    return names


def flag_or(name: str, value: Any, default: bool) -> bool:
    return default if value is None else flag(name, value)


def wants_bands(fit: SurvFit, conf_int: Any, default: bool) -> bool:
    if conf_int and fit.conf_type == "none":
        raise InputError("conf_int needs confidence limits, but the fit has conf_type='none'")
    return flag_or("conf_int", conf_int, default and fit.conf_type != "none")


def time_axes(ax: Axes | None, ylabel: str, table_rows: int) -> Axes:
    """With room below for the numbers at risk in this many groups."""
    table_inches = (table_rows + 1.5) * _LINE / 72 if table_rows else 0
    return prepare(ax, "Time", ylabel, HEIGHT + table_inches)


def visible_steps(times: np.ndarray, values: np.ndarray, span: np.ndarray, fun: str) -> tuple[np.ndarray, np.ndarray]:
    """One group's steps, less those that nobody could tell from the next."""
    if len(times) > 2 * _RESOLUTION:
        x, (low, high) = (np.log(np.maximum(t, 1e-300)) if fun == "cloglog" else t for t in (times, span))
        column = np.clip(np.floor((x - low) / (high - low) * _RESOLUTION), -1, _RESOLUTION + 1)
        kept = np.concatenate([[True], column[1:-1] != column[2:], [True]])
        return times[kept], values[:, kept]
    return times, values


def time_span(table: RiskTable, origin: float, linear: bool, ticks: np.ndarray | None) -> np.ndarray:
    last = max(table.last_times.max(), -np.inf if ticks is None else ticks[-1])
    if linear:
        first = origin if table.entered is None else max(origin, table.entered.times.min())
        return np.array([first, last + (0.02 * (last - first) or 1)])
    events = table.times[(table.n_event > 0) & (table.times > 0)]
    if not len(events):
        raise InputError("fun='cloglog' needs events at positive times")
    return np.array([events.min() / 1.2, last * 1.2])


def draw_risk_table(
    ax: Axes, table: RiskTable, names: list[str], styles: list[dict[str, Any]], span: np.ndarray
) -> None:
    """Text that hangs from the axes, so that it follows them into any figure, and the layout makes room for it."""
    ticks = np.array([tick for tick in ax.get_xticks() if span[0] <= tick <= span[1]])
    ax.set_xticks(ticks)  # or resizing the figure could move the ticks away from the numbers
    counts = [[f"{n:,.0f}" for n in row] for row in table.at_risk(ticks)]
    margin = 10 + 3 * max((len(row[0]) for row in counts if row), default=0)

    def write(text: str, x: float | None, row: float, shift: float = 0, **style: Any) -> None:
        system = ax.transAxes if x is None else ax.get_xaxis_transform()
        place: dict[str, Any] = {"xytext": (shift, -42 - row * _LINE), "textcoords": "offset points", "va": "top"}
        note = ax.annotate(text, (x or 0, 0), xycoords=system, annotation_clip=False, size="small", **place, **style)
        as_typed([note])

    write("Number at risk", None, 0, -margin + 10, weight="bold")
    for row, (name, style, numbers) in enumerate(zip(names, styles, counts, strict=True), 1):
        write(shorten(name, 30), None, row, -margin, ha="right", color=style["color"])
        for tick, number in zip(ticks, numbers, strict=True):
            write(number, tick, row, ha="center")
