"""Drawing a max-combo test."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy.optimize import brentq

from survstat._util.errors import InputError
from survstat.curves.bands import normal_quantile
from survstat.plots.style import COLOURS, GREY, as_typed, name_rows, prepare

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from survstat.models.survfit.maxcombo import MaxCombo

_FARTHEST_Z = 10  # beyond the critical value of any level that a double can hold


def plot_maxcombo(test: MaxCombo, ax: Axes | None, level: float) -> Axes:
    normal_quantile("level", level)
    if np.isnan(test.pvalue):
        raise InputError("the groups are never at risk together at an event, so there is nothing to draw")
    least = 0 if test.alternative == "two-sided" else -_FARTHEST_Z
    critical = brentq(lambda z: test._maximum.tail(z) - (1 - level), least, _FARTHEST_Z, xtol=1e-4)
    ax = prepare(ax, f"z of {test._contrast}", "", height=1.3 + 0.35 * len(test._z))
    ax.barh(name_rows(ax, test._names), test._z, height=0.5, color=COLOURS[0])
    ax.axvline(0, color="black", linewidth=0.8)
    for sign in {"two-sided": (-1, 1), "less": (-1,), "greater": (1,)}[test.alternative]:
        ax.axvline(sign * critical, color=GREY, linestyle="--", linewidth=1)
    ax.set_title(f"Dashed: max-combo p = {1 - level:.3g}", loc="right", fontsize="small")
    as_typed([ax.xaxis.label])
    return ax
