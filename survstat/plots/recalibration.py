"""Drawing what a recalibration changed, and how often a fit's quantiles hold as lower bounds."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from survstat._util.arguments import some_times
from survstat.curves import SurvivalCurves
from survstat.curves.arguments import Cause
from survstat.plots.style import COLOURS, GREY, as_typed, prepare, series_style

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

_MOST_ROWS = 1000  # that are drawn: more would only darken the same places


def plot_recalibration(
    before: SurvivalCurves, after: SurvivalCurves, times: ArrayLike, cause: Cause, ax: Axes | None
) -> Axes:
    """A point for each row at each time."""
    at = some_times("times", times)
    shown = slice(None, None, max(-(-len(before) // _MOST_ROWS), 1))
    old, new = (curves[shown].incidence(at, cause) for curves in (before, after))
    event = "an event" if cause is None else cause
    ax = prepare(ax, f"Original probability of {event}", "Recalibrated probability")
    as_typed([ax.xaxis.label])
    ax.axline((0, 0), slope=1, color=GREY, linewidth=0.8, linestyle="--")
    for i, time in enumerate(at):
        ax.plot(old[:, i], new[:, i], ".", markersize=4, color=series_style(i)["color"], label=f"{time:.3g}")
    highest = min(1.05 * np.nanmax([old, new], initial=0), 1) or 1
    ax.set(xlim=(0, highest), ylim=(0, highest))
    ax.legend(title="By time", frameon=False, markerscale=2.5)
    return ax


def plot_coverage(nominal: np.ndarray, covered: np.ndarray, chosen: float, level: float, ax: Axes | None) -> Axes:
    """The bound is where the predicted survival is `chosen`, which makes the coverage `level`."""
    ax = prepare(ax, "Predicted survival at the bound", "Share of held-out rows that reach it")
    ax.axline((1, 1), slope=1, color=GREY, linewidth=0.8, linestyle="--")
    ax.plot(nominal, covered, color=COLOURS[0], label="the original's quantiles")
    ax.plot(chosen, level, "o", color=COLOURS[1], label=f"the {100 * level:g}% conformal bound")
    ax.legend(frameon=False)
    return ax
