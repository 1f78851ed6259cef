"""The groups of rows in which a parametric fit is set beside the estimate that assumes no family."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from survstat._util.errors import InputError
from survstat.data.columns import Vector, format_number
from survstat.data.rows import Factor, Rows
from survstat.nonparametric.estimate import Estimate, kaplan_meier
from survstat.nonparametric.turnbull import turnbull

if TYPE_CHECKING:
    from survstat.data.surv import Surv
    from survstat.formula import Design
    from survstat.models.survreg.fit import SurvregFit

_MOST_GROUPS = 14  # seven colours by two kinds of dash
_MOST_PATTERNS = 6  # distinct rows of covariates that are drawn apart by default
_FIRST_LOOK = 200  # rows that are searched for more patterns than that, before all are


class Group(NamedTuple):
    """Some rows, and what they show by themselves."""

    label: str
    members: np.ndarray  # positions among the rows, of which a subject has only its earliest
    weights: np.ndarray
    entry: float | None  # the first, before which the rows say nothing
    estimator: str
    observed: Estimate


def groups_of(fit: SurvregFit, rows: Rows, y: Surv, by: Vector | None) -> list[Group]:
    """The complete rows, by the levels of a column; or else by their covariates if those are few, or by strata."""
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
        once = _earliest(rows, y, members)
        groups.append(Group(labels[code], members[once], weights[once], entry, estimator, observed))
    return groups


def _earliest(rows: Rows, y: Surv, members: np.ndarray) -> np.ndarray:
    """Each subject's first row among the `members`. Those who live longer have more, and must not count for more."""
    subject = rows.factor("id")
    if subject is None or y.entry is None:
        return np.arange(len(members))
    order = y.entry[members].argsort(kind="stable")
    return order[np.unique(subject.codes[members][order], return_index=True)[1]]


def _described(designs: Sequence[Design], row: np.ndarray) -> dict[str, tuple[float, str]]:
    """From a row of the designs' columns: for each factor and each other column, its rank and its value in words."""
    described = {}
    for design in designs:
        alone = {term.label for term in design.expanded.terms if len(term.variables) == 1}
        for position, term in enumerate(design.expanded.terms):
            columns = np.flatnonzero(design.assign == position)
            coding = design.codings.get(term.label)
            if coding and coding.kind != "matrix":
                each = np.empty((len(columns), len(coding.levels)))
                coding.write(np.arange(len(coding.levels)), term.contrasted[0], each)
                code = int(np.abs(each - row[columns, None]).sum(axis=0).argmin())
                described[design.shown(term.label)] = (-1.0 if code == coding.base else code, coding.levels[code])
            elif term.label in alone or not alone.issuperset(term.variables):
                described |= {design.names[j]: (row[j], format_number(row[j], 4)) for j in columns}
        row = row[len(design.names) :]
    return described


def _default_groups(fit: SurvregFit, rows: Rows, used: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """They are in the order of their levels, with the reference first, and the first variable changes fastest."""
    designs = [fit.design, *fit.design.extra.values()]
    strata = rows.strata or Factor(np.zeros(len(rows), dtype=np.intp), ("",))

    def patterns_of(some: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        blocks = [rows.matrix.take(some).to_dense(), *(x[some] for x in rows.extra.values()), strata.codes[some, None]]
        patterns, codes = np.unique(np.hstack(blocks), axis=0, return_inverse=True)
        return patterns, codes.ravel()

    patterns, codes = patterns_of(used[:_FIRST_LOOK])
    if len(patterns) <= _MOST_PATTERNS:
        patterns, codes = patterns_of(used)
    if len(patterns) > _MOST_PATTERNS:
        if len(strata.levels) > _MOST_GROUPS:
            return np.zeros(len(used), dtype=np.intp), [""]
        return strata.codes[used], list(strata.levels)
    described = [_described(designs, row) for row in patterns]
    labels = [", ".join(f"{name}={words}" for name, (_, words) in each.items()) for each in described]
    ranks = [[rank for rank, _ in each.values()] for each in described]
    stratum = patterns[:, -1].astype(np.intp)
    if len(set(labels)) < len(labels):  # the strata say something that the covariates do not
        labels = [", ".join(filter(None, [text, strata.levels[s]])) for text, s in zip(labels, stratum, strict=True)]
    order = np.lexsort(np.column_stack([ranks, stratum]).T)
    return order.argsort()[codes], [labels[k] for k in order]
