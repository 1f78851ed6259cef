"""Drawing a fitted family over the estimate that assumes none."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from survstat._util.errors import InputError
from survstat.data.columns import categorize
from survstat.data.row_arguments import read_column
from survstat.data.table import collected
from survstat.models.survreg.groups import Group, groups_of
from survstat.plots.style import GREY, legend, prepare, series_style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from survstat.models.survreg.fit import SurvregFit
    from survstat.results.fit import Env

_MOST_AVERAGED = 1000  # curves in a group's mean
_MOST_STEPS = 3000  # of an estimate: more than the pixels across


def observed_steps(group: Group, start: float) -> tuple[np.ndarray, np.ndarray]:
    """The times and the heights of a group's own curve, from `start` on."""
    times = group.observed.table.times
    shown = np.unique(np.linspace(0, len(times) - 1, _MOST_STEPS).astype(int))
    return np.r_[min(start, times[0]), times[shown]], np.r_[1, group.observed.survival[shown]]


def plot_fit(fit: SurvregFit, by: str | None, data: Any, ax: Axes | None, env: Env) -> Axes:
    from matplotlib.lines import Line2D

    data = collected(data)
    if data is None and by is not None:
        raise InputError("by names a column of data, so give data too: a fit keeps only its design matrix")
    rows = fit._rows("plot_fit", ": give data") if data is None else fit._rows_of(data, env)
    y = fit._response_of(data, env)
    curves = fit._curves(rows)
    risk = fit._risk(rows)
    column = None if by is None else categorize(read_column(by, "by", data))
    groups = groups_of(fit, rows, y, column)

    ax = prepare(ax, "Time", "Survival probability")
    lines = []
    for i, group in enumerate(groups):
        style = series_style(i)
        ax.step(*observed_steps(group, curves.times[0]), where="post", linewidth=0.9, **style)
        # A large group is represented by the rows at evenly spaced weighted quantiles of its risk.
        members = group.members
        shares = group.weights
        if len(members) > _MOST_AVERAGED:
            order = np.argsort(risk[members])
            total = shares[order].cumsum()
            members = members[order][total.searchsorted((np.arange(_MOST_AVERAGED) + 0.5) / _MOST_AVERAGED * total[-1])]
            shares = np.ones(_MOST_AVERAGED)
        fitted = curves[members]
        if group.entry is not None:
            fitted = fitted.conditional(group.entry)
        mean = shares @ fitted.survival(curves.times) / shares.sum()
        lines += ax.plot(curves.times, mean, linewidth=2.2, alpha=0.8, label=group.label, **style)
    key = [
        Line2D([], [], color=GREY if len(lines) > 1 else lines[0].get_color(), linewidth=width, label=label)
        for label, width in ((fit._entry.title, 2.2), (groups[0].estimator, 0.9))
    ]
    legend(ax, [*lines, *key] if len(lines) > 1 else key, by if isinstance(by, str) else None, beside=len(lines) > 4)
    ax.margins(x=0)
    ax.set_ylim(0, 1.02)
    return ax
