"""How a learner reads new rows: a new level or a newly missing value never fails the batch."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from itertools import pairwise

import numpy as np

from survstat._util.errors import UnseenValueWarning, warn
from survstat.data.rows import Rows
from survstat.data.types import Data
from survstat.formula import Design
from survstat.formula.unseen import Unseen
from survstat.results.fit import Env


def typical_values(design: Design, x: np.ndarray) -> np.ndarray:
    """For each column of the training rows, what stands in for an unknown value.

    That is a number's median. The columns of a factor or a basis take their means, which gives the mean effect. Those
    that may hold NaN need no stand-in, and have 0.
    """
    values = np.zeros(x.shape[1])
    terms = design.expanded.terms
    for j in np.flatnonzero(~takes_nan(design)):
        is_number = design.codings.keys().isdisjoint(terms[design.layout.assign[j]].variables)
        values[j] = np.median(x[:, j]) if is_number else x[:, j].mean()
    return values


def takes_nan(design: Design) -> np.ndarray:
    """The columns that the model has its own way to lack: those that could be missing at the fit, and level codes."""
    may_lack = set(design.may_lack)
    by_term = np.array([not may_lack.isdisjoint(term.variables) for term in design.expanded.terms], dtype=bool)
    by_column = by_term[design.assign]
    by_column[list(design.categories)] = True
    return by_column


def _filled(design: Design, x: np.ndarray, unknown: np.ndarray, stand_ins: np.ndarray) -> np.ndarray:
    """`x` with its stand-ins. An interaction is made again from its main effects, so what is known still counts."""
    x = np.where(unknown, stand_ins, x)
    terms = design.expanded.terms
    columns = [slice(*ends) for ends in pairwise(design.layout.starts)]
    mains = {(*term.variables, *term.contrasted): own for term, own in zip(terms, columns, strict=True)}
    for term, own in zip(terms, columns, strict=True):
        parts = list(zip(term.variables, term.contrasted, strict=True))
        if len(parts) > 1 and all(part in mains for part in parts):
            lacking = np.flatnonzero(unknown[:, own].any(axis=1))
            x[lacking, own] = reduce(_products, (x[lacking, mains[part]] for part in parts))
    return x


def _products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Each column of `first` times each of `second`, in the order of an interaction's columns."""
    return np.tile(first, second.shape[1]) * second.repeat(first.shape[1], axis=1)


def read_leniently(design: Design, newdata: Data, env: Env, stand_ins: Callable[[], np.ndarray | None]) -> Rows:
    """The rows of `newdata`, with one warning if any holds what the fit did not see.

    `stand_ins` gives a value for each column. If it gives None, the rows that need one are not `complete`.
    """
    unseen = Unseen()
    rows = design.apply(newdata, env, unseen)
    if not unseen:
        return rows
    unknown = np.isnan(rows.x) & ~takes_nan(design) & rows.complete[:, None]
    if unknown.any():
        values = stand_ins()
        if values is None:
            rows = replace(rows, complete=rows.complete & ~unknown.any(axis=1))
        else:
            rows = rows.with_x(_filled(design, rows.x, unknown, values))
    affected = unseen.rows
    lost = np.count_nonzero(affected & ~rows.complete)
    warn(
        f"{affected.sum():,} of {len(rows):,} rows have what the fit did not see: {unseen.describe()}. "
        + ("They are predicted from their other values" if lost < affected.sum() else "Their predictions are NaN")
        + (f", but {lost:,} cannot be, and get NaN" if 0 < lost < affected.sum() else ""),
        UnseenValueWarning,
    )
    return rows
