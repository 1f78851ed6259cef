"""Drawing the incidence of competing risks, and the occupancy of states, for one row."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from survstat._util.arguments import flag, whole
from survstat._util.errors import InputError
from survstat._util.report import shorten
from survstat.plots.style import COLOURS, as_typed, legend, prepare, series_style, shade

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from survstat.curves import SurvivalCurves
    from survstat.curves.occupancy import OccupancyCurves


def plot_incidence(curves: SurvivalCurves, ax: Axes | None, index: int, stacked: bool, conf_int: bool | float) -> Axes:
    curve = curves[whole("index", index, least=0, most=len(curves) - 1)]
    shares = {cause or "Event": cause for cause in curve.causes or [None]}
    titles = ("Cumulative incidence", "Cause")
    ax = _plot_shares(curve, shares, curve.incidence, curve.incidence_bands, titles, ax, index, stacked, conf_int)
    return _name_row(ax, curves, index)


def plot_occupancy(curves: OccupancyCurves, ax: Axes | None, index: int, stacked: bool, conf_int: bool | float) -> Axes:
    curve: Any = curves[whole("index", index, least=0, most=len(curves) - 1)]
    shares = {state: state for state in curve.states}
    titles = ("Probability in state", "State")
    ax = _plot_shares(curve, shares, curve.occupancy, curve.occupancy_bands, titles, ax, index, stacked, conf_int)
    return _name_row(ax, curves, index)


def _name_row(ax: Axes, curves: SurvivalCurves, index: int) -> Axes:
    """Say which row is drawn, if there are others that it could be taken for."""
    if len(curves) > 1:
        title = f"Row {shorten(str(curves.index[index]), 40)}, one of {len(curves):,}"
        as_typed([ax.set_title(title, loc="right", fontsize="small")])
    return ax


def _plot_shares(
    curve: SurvivalCurves,
    shares: dict[str, Any],
    chance: Callable[[np.ndarray, Any], np.ndarray],
    limits: Callable[[np.ndarray, Any, float], tuple[np.ndarray, np.ndarray]],
    titles: tuple[str, str],
    ax: Axes | None,
    index: int,
    stacked: bool,
    conf_int: bool | float,
) -> Axes:
    """Draw the `chance` of each of `shares`, under its key. `titles` are those of the axis and of the legend."""
    times = curve.times
    stacked = flag("stacked", stacked) and not conf_int
    chances = {name: chance(times, share)[0] for name, share in shares.items()}
    if np.isnan(list(chances.values())).all():
        raise InputError(f"row {index} has missing data, and so no curves")
    level = 0.95 if conf_int is True else conf_int
    bands = [limits(times, share, level) for share in shares.values() if conf_int]
    ax = prepare(ax, "Time", titles[0])
    below = np.zeros(len(times))
    drawn: list[Any] = []
    for i, (name, values) in enumerate(chances.items()):
        if stacked:
            look = {"facecolor": COLOURS[i % len(COLOURS)], "hatch": "//" * (i // len(COLOURS)), "edgecolor": "white"}
            step = "post" if curve.steps else None
            drawn.insert(0, ax.fill_between(times, below, below + values, step=step, label=name, linewidth=0, **look))  # type: ignore[arg-type]
            below = below + values
        else:
            drawn += ax.plot(
                times, values, drawstyle="steps-post" if curve.steps else None, label=name, **series_style(i)
            )
        if bands:
            shade(ax, times, bands[i][0][0], bands[i][1][0], series_style(i)["color"], curve.steps)
    ax.margins(x=0)
    ax.set_ylim(0, 1 if stacked else None)
    legend(ax, drawn, titles[1])
    return ax
