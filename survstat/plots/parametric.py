"""Drawing a fitted family over the estimate that assumes none."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from survstat._util.errors import InputError
from survstat.data.columns import categorize, format_number
from survstat.data.row_arguments import read_column
from survstat.data.table import collected
from survstat.nonparametric.estimate import kaplan_meier
from survstat.nonparametric.turnbull import turnbull
from survstat.plots.style import GREY, legend, prepare, series_style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from survstat.data.rows import Rows
    from survstat.models.survreg.fit import SurvregFit
    from survstat.results.fit import Env

_MOST_GROUPS = 14  # seven colours by two kinds of dash
_MOST_PATTERNS = 6  # distinct rows of covariates that are drawn apart by default
_FIRST_LOOK = 200  # rows that are searched for more patterns than that, before all are
_MOST_AVERAGED = 1000  # curves in a group's mean
_MOST_STEPS = 3000  # of an estimate: more than the pixels across


def _label(fit: SurvregFit, names: list[str], row: np.ndarray) -> str:
    """A row of the design matrix in words. A factor with treatment contrasts shows its level."""
    values = dict(zip(names, row.tolist(), strict=True))
    words = []
    for design in (fit.design, *fit.design.extra.values()):
        for name, coding in design.codings.items():
            own = {level: values.pop(name + level) for level in coding.levels if name + level in values and level}
            if own and coding.kind != "matrix" and sum(own.values()) <= 1 and set(own.values()) <= {0, 1}:
                level = next((level for level, value in own.items() if value), coding.levels[coding.base])
                words.append(f"{name}={level}")
            else:
                words += [f"{name}{level}={format_number(value, 4)}" for level, value in own.items()]
    return ", ".join(words + [f"{name}={format_number(value, 4)}" for name, value in values.items() if ":" not in name])


def _default_groups(fit: SurvregFit, rows: Rows, used: np.ndarray) -> tuple[np.ndarray, list[str]]:
    if rows.strata is not None and len(rows.strata.levels) <= _MOST_GROUPS:
        return rows.strata.codes[used], list(rows.strata.levels)
    names = fit.design.names + [name for other in fit.design.extra.values() for name in other.names]

    def columns(some: np.ndarray) -> np.ndarray:
        return np.hstack([rows.matrix.take(some).to_dense(), *(x[some] for x in rows.extra.values())])

    if names and len(np.unique(columns(used[:_FIRST_LOOK]), axis=0)) <= _MOST_PATTERNS:
        patterns, codes = np.unique(columns(used)[:, ::-1], axis=0, return_inverse=True)
        if len(patterns) <= _MOST_PATTERNS:
            return codes.ravel(), [_label(fit, names, row[::-1]) for row in patterns]
    return np.zeros(len(used), dtype=np.intp), [""]


def plot_fit(fit: SurvregFit, by: str | None, data: Any, ax: Axes | None, env: Env) -> Axes:
    from matplotlib.lines import Line2D

    data = collected(data)
    if data is None and by is not None:
        raise InputError("by names a column of data, so give data too: a fit keeps only its design matrix")
    rows = fit._rows("plot_fit", ": give data") if data is None else fit._rows_of(data, env)
    y = fit._response_of(data, env)
    curves = fit._curves(rows)
    risk = fit._theta(rows)[0]
    column = None if by is None else categorize(read_column(by, "by", data))
    used = np.flatnonzero(~(np.isnan(risk) | y.isna() | (column is not None and column.missing())))
    if not len(used):
        raise InputError("data has no complete rows")
    if column is None:
        codes, labels = _default_groups(fit, rows, used)
    else:
        codes = column.values[used]
        labels = list(column.levels)
    present = np.flatnonzero(np.bincount(codes))
    if len(present) > _MOST_GROUPS:
        raise InputError(f"by has {len(present):,} values, and at most {_MOST_GROUPS} groups can be told apart")
    weights = np.ones(len(y)) if rows.weights is None else rows.weights
    by_intervals = bool((y.event & (y.lower < y.upper))[used].any())

    ax = prepare(ax, "Time", "Survival probability")
    lines = []
    for i, code in enumerate(present):
        members = used[codes == code]
        style = series_style(i)
        estimate = (turnbull if by_intervals else kaplan_meier)(y[members], weights[members])
        times = estimate.table.times
        survival = estimate.survival
        shown = np.unique(np.linspace(0, len(times) - 1, _MOST_STEPS).astype(int))
        start = min(curves.times[0], times[0])
        ax.step(np.r_[start, times[shown]], np.r_[1, survival[shown]], where="post", linewidth=0.9, **style)
        # A large group is represented by the rows at evenly spaced weighted quantiles of its linear predictor.
        shares = weights[members]
        if len(members) > _MOST_AVERAGED:
            members = members[np.argsort(risk[members])]
            total = weights[members].cumsum()
            members = members[total.searchsorted((np.arange(_MOST_AVERAGED) + 0.5) / _MOST_AVERAGED * total[-1])]
            shares = np.ones(_MOST_AVERAGED)
        fitted = curves[members]
        if y.entry is not None:  # the data say nothing of the time before the first entry
            fitted = fitted.conditional(y.entry[used[codes == code]].min())
        mean = shares @ fitted.survival(curves.times) / shares.sum()
        lines += ax.plot(curves.times, mean, linewidth=2.2, alpha=0.8, label=labels[code], **style)
    key = [
        Line2D([], [], color=GREY if len(lines) > 1 else lines[0].get_color(), linewidth=width, label=label)
        for label, width in ((fit._entry.title, 2.2), ("Turnbull" if by_intervals else "Kaplan-Meier", 0.9))
    ]
    legend(ax, [*lines, *key] if len(lines) > 1 else key, by if isinstance(by, str) else None, beside=len(lines) > 4)
    ax.margins(x=0)
    ax.set_ylim(0, 1.02)
    return ax
