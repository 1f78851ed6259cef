"""Drawing the incidence of competing risks."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from survstat._util.arguments import flag, whole
from survstat._util.errors import InputError
from survstat.plots.style import COLOURS, legend, prepare, series_style, shade

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from survstat.curves import SurvivalCurves


def plot_incidence(curves: SurvivalCurves, ax: Axes | None, index: int, stacked: bool, conf_int: bool | float) -> Axes:
    curve = curves[whole("index", index, least=0, most=len(curves) - 1)]
    times = curve.times
    stacked = flag("stacked", stacked) and not conf_int
    incidence = {cause or "Event": curve.incidence(times, cause)[0] for cause in curve.causes or [None]}
    if np.isnan(list(incidence.values())).all():
        raise InputError(f"row {index} has missing data, and so no curves")
    level = 0.95 if conf_int is True else conf_int
    bands = [curve.incidence_bands(times, cause, level) for cause in curve.causes or [None] if conf_int]
    ax = prepare(ax, "Time", "Cumulative incidence")
    below = np.zeros(len(times))
    drawn: list[Any] = []
    for i, (cause, values) in enumerate(incidence.items()):
        if stacked:
            look = {"facecolor": COLOURS[i % len(COLOURS)], "hatch": "//" * (i // len(COLOURS)), "edgecolor": "white"}
            step = "post" if curve.steps else None
            drawn.insert(0, ax.fill_between(times, below, below + values, step=step, label=cause, linewidth=0, **look))  # type: ignore[arg-type]
            below = below + values
        else:
            drawn += ax.plot(
                times, values, drawstyle="steps-post" if curve.steps else None, label=cause, **series_style(i)
            )
        if bands:
            shade(ax, times, bands[i][0][0], bands[i][1][0], series_style(i)["color"], curve.steps)
    ax.margins(x=0)
    ax.set_ylim(0, 1 if stacked else None)
    legend(ax, drawn, "Cause")
    return ax
