"""The groups of rows in which a parametric fit is set beside the estimate that assumes no family."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from survstat._util.errors import InputError
from survstat.data.columns import Vector, format_number
from survstat.nonparametric.estimate import Estimate, kaplan_meier
from survstat.nonparametric.turnbull import turnbull

if TYPE_CHECKING:
    from survstat.data.rows import Rows
    from survstat.data.surv import Surv
    from survstat.models.survreg.fit import SurvregFit

_MOST_GROUPS = 14  # seven colours by two kinds of dash
_MOST_PATTERNS = 6  # distinct rows of covariates that are drawn apart by default
_FIRST_LOOK = 200  # rows that are searched for more patterns than that, before all are


class Group(NamedTuple):
    """Some rows, and what they show by themselves."""

    label: str
    members: np.ndarray  # positions among the rows
    weights: np.ndarray
    entry: float | None  # the first, before which the rows say nothing
    estimator: str
    observed: Estimate


def groups_of(fit: SurvregFit, rows: Rows, y: Surv, by: Vector | None) -> list[Group]:
    """The complete rows, by the levels of a column; or else by strata, or by their covariates if those are few."""
    used = np.flatnonzero(rows.complete & ~(y.isna() | (by is not None and by.missing())))
    if not len(used):
        raise InputError("data has no complete rows")
    codes, labels = _default_groups(fit, rows, used) if by is None else (by.values[used], list(by.levels))
    present = np.flatnonzero(np.bincount(codes))
    if len(present) > _MOST_GROUPS:
        raise InputError(f"by has {len(present):,} values, and at most {_MOST_GROUPS} groups can be told apart")
    by_intervals = bool((y.event & (y.lower < y.upper))[used].any())
    estimator = "Turnbull" if by_intervals else "Kaplan-Meier"
    groups = []
    for code in present:
        members = used[codes == code]
        weights = np.ones(len(members)) if rows.weights is None else rows.weights[members]
        entry = None if y.entry is None else float(y.entry[members].min())
        observed = (turnbull if by_intervals else kaplan_meier)(y[members], weights)
        groups.append(Group(labels[code], members, weights, entry, estimator, observed))
    return groups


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
