"""Drawing an MTLR that has splines. Their effects change with time, so each is shown as survival at one time."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from survstat._util.report import shorten
from survstat.data.rows import Rows
from survstat.formula.splines import SplineTerm
from survstat.linear.matrix import DesignMatrix
from survstat.plots.style import COLOURS, as_typed, prepare, shade

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from survstat.models.mtlr.fit import MTLRFit


def plot_survival_along(fit: MTLRFit, term: SplineTerm, ax: Axes | None, conf_int: bool | float) -> Axes:
    """Survival to the middle time point along a spline's variable, with the other columns at their means."""
    time = fit.time_points[len(fit.time_points) // 2]
    x = term.grid()
    columns = np.tile(fit._moments.mean, (len(x), 1))
    columns[:, term.columns] = term.spline.columns(x)
    curves = fit._curves(Rows(DesignMatrix.of(columns), pd.RangeIndex(len(x))))
    ax = prepare(ax, shorten(term.variable, 40), f"Survival to time {time:.4g}")
    title = ax.set_title(f"{shorten(term.label, 22)}, with the others at their means", loc="left", fontsize="small")
    as_typed([title, ax.xaxis.label])
    ax.plot(x, curves.survival([time])[:, 0], color=COLOURS[0], linewidth=1.8)
    if conf_int and fit.C1 is None:
        lower, upper = curves.bands([time], 0.95 if conf_int is True else conf_int)
        shade(ax, x, lower[:, 0], upper[:, 0], COLOURS[0])
    ax.margins(x=0)
    return ax
