"""Hazard ratios as functions of time."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from survstat._util.errors import InputError
from survstat.data.rows import Rows
from survstat.formula import Design
from survstat.formula.syntax import walk
from survstat.models.cox.tt_transforms import Grid
from survstat.results.hypotheses import wald_limits
from survstat.results.variance import linear_errors

if TYPE_CHECKING:
    from survstat.models.cox.tt_fit import TimeVaryingCoxFit

# By label: times x coefficients, whose product with those is a log hazard ratio, and what an offset adds to it.
Contrasts = dict[str, tuple[np.ndarray, float]]


def unit_contrasts(fit: TimeVaryingCoxFit, times: np.ndarray) -> Contrasts:
    """For each column in `tt()`: one unit more than its reference value, in the transform and in its own term."""
    columns = fit._columns
    fill = columns.bound(fit._references + np.array([[1.0], [0.0]]), times)
    values = np.empty((len(columns.varying), 2 * len(times)))
    fill(Grid(np.arange(2), np.arange(len(times))), values)
    change = values[:, : len(times)] - values[:, len(times) :]
    contrasts: Contrasts = {}
    for j in columns.transformed.tolist():
        label, main = _main_column(fit.design, j)
        contrast = np.zeros((len(times), len(columns.names)))
        own = columns.source[columns.varying] == j
        contrast[:, columns.varying[own]] = change[own].T
        contrast[:, columns.source == main] = 1
        contrasts[label] = contrast, 0.0
    return contrasts


def _main_column(design: Design, j: int) -> tuple[str, int]:
    """The name of what column j transforms, and the column that holds that by itself, or -1."""
    expanded = design.expanded
    term = expanded.terms[design.assign[j]]
    inner = expanded.variables[term.label].args[0]
    needed = {node.value for node in walk(inner) if node.kind == "name"}
    label = design.shown(inner.text) + design.names[j].removeprefix(design.terms[design.assign[j]])
    main = -1
    for position, other in enumerate(expanded.terms):
        used = {
            node.value for name in other.variables for node in walk(expanded.variables[name]) if node.kind == "name"
        }
        if other is term or not used & needed:
            continue
        same = [k for k in np.flatnonzero(design.assign == position) if design.names[k] in (label, label + "TRUE")]
        if other.label != inner.text or not same:
            raise InputError(
                f"{inner.text} is in {other.label} too, so it has no single hazard ratio: give the two rows to "
                "compare, as a= and b="
            )
        main = int(same[0])
    return label, main


def row_contrasts(fit: TimeVaryingCoxFit, a: Rows, b: Rows, times: np.ndarray) -> Contrasts:
    """Each row of `a` against that of `b`, or against its only one."""
    if not len(a) or len(b) not in (1, len(a)):
        raise InputError(f"b must have one row, or one for each of a's, but they have {len(b):,} and {len(a):,}")
    if not (a.complete.all() and b.complete.all()):
        raise InputError("a and b must have no missing values in the model's variables")
    if (a.stratum_codes() != b.stratum_codes()).any():
        raise InputError("a and b must be in the same stratum, since strata have no hazard ratio")

    first, second = (np.broadcast_to(rows.x, a.x.shape).repeat(len(times), axis=0) for rows in (a, b))
    slopes = fit._ratio_slopes(fit._equations[0], first, second, np.tile(times, len(a)))
    shifts = np.zeros(len(a)) if a.offset is None or b.offset is None else a.offset - b.offset
    labels = a.index if a.index.is_unique else range(len(a))
    names = ["a against b"] if len(a) == 1 else [f"row {label} against b" for label in labels]
    return dict(zip(names, zip(np.split(slopes, len(a)), shifts.tolist(), strict=True), strict=True))


def transformed_differences(fit: TimeVaryingCoxFit, a: np.ndarray, b: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The transforms of each row of the design's columns `a`, less those of `b`, at its time: rows x transforms."""
    columns = fit._columns
    sides = np.array([a, b])[..., columns.transformed]
    # A column that is held equal adds nothing, but the 0 that may stand in for it need not have a transform.
    x = np.where(sides[0] == sides[1], fit._references, sides).reshape(2 * len(a), -1)
    distinct, places = np.unique(times, return_inverse=True)
    fill = columns.bound(x, distinct)
    differences = np.empty((len(a), len(columns.varying)))
    for k in range(len(distinct)):
        rows = np.flatnonzero(places == k)
        values = np.empty((len(columns.varying), 2 * len(rows)))
        fill(Grid(np.append(rows, rows + len(a)), np.array([k])), values)
        differences[rows] = (values[:, : len(rows)] - values[:, len(rows) :]).T
    return differences


def ratio_table(fit: TimeVaryingCoxFit, contrasts: Contrasts, times: np.ndarray, level: float) -> pd.DataFrame:
    """The estimates and their pointwise intervals, by contrast and time."""
    stacked = np.vstack([contrast for contrast, _ in contrasts.values()])
    estimate = stacked @ fit._beta + np.repeat([shift for _, shift in contrasts.values()], len(times))
    se = linear_errors(stacked, fit._covariance)
    limits = wald_limits(estimate, se, level)[:2]
    with np.errstate(over="ignore"):
        ratio, lower, upper = np.exp([estimate, *limits])
    table = {"term": np.repeat(list(contrasts), len(times)), "time": np.tile(times, len(contrasts))}
    return pd.DataFrame(table | {"estimate": estimate, "se": se, "ratio": ratio, "lower": lower, "upper": upper})
