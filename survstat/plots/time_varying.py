"""Drawing effects that change with time."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pandas as pd

from survstat._util.report import shorten
from survstat.plots.style import COLOURS, GREY, as_typed, panels, prepare, shade

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_WIDEST_RATIO = 1e3  # a band that goes further from 1 than this is cut off, lest it flatten the estimate


def _by_term(table: pd.DataFrame, ax: Any, ylabel: str, null: float, line: str, steps: bool) -> list[Axes]:
    """A panel for each `term`, with the column `line` and its band against `time`."""
    terms = table.groupby("term", sort=False)
    drawn = []
    for (term, rows), given in zip(terms, panels(ax, terms.ngroups), strict=True):
        panel = prepare(given, "Time", ylabel)
        as_typed([panel.set_title(shorten(str(term), 36), loc="left", fontsize="medium")])
        time, estimate, lower, upper = (
            rows.sort_values("time", kind="stable")[["time", line, "lower", "upper"]].to_numpy().T
        )
        panel.axhline(null, color=GREY, linewidth=0.8, linestyle="--")
        shade(panel, time, lower, upper, COLOURS[0], steps)
        panel.plot(time, estimate, color=COLOURS[0], linewidth=1.6, drawstyle="steps-post" if steps else "default")
        drawn.append(panel)
    return drawn


def plot_ratios(table: pd.DataFrame, ax: Any, level: float) -> Axes:
    """Draw the table of `TimeVaryingCoxFit.hazard_ratio`, on a log scale."""
    from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

    table = table.assign(**{name: table[name].clip(1 / _WIDEST_RATIO, _WIDEST_RATIO) for name in ("lower", "upper")})
    drawn = _by_term(table, ax, f"Hazard ratio ({level * 100:g}% CI)", 1.0, "ratio", steps=False)
    for panel in drawn:
        panel.set_yscale("log")
        low, high = panel.get_ylim()
        marks = (1.0,) if high > 300 * low else (1.0, 2.0, 5.0)
        panel.yaxis.set_major_locator(LogLocator(subs=marks) if high > 6 * low else MaxNLocator(6))
        panel.yaxis.set_minor_locator(NullLocator())
        panel.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    return drawn[0]


def plot_cumulative(table: pd.DataFrame, ax: Any) -> Axes:
    """Draw the table of `AalenFit.cumulative`."""
    return _by_term(table, ax, "Cumulative coefficient", 0.0, "estimate", steps=True)[0]
