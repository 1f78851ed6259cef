"""From a formula and a table to what a fitter needs."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from survstat._util.errors import InputError
from survstat.data.columns import categorize, positions_in
from survstat.data.surv import Surv
from survstat.data.surv_ties import NearTies
from survstat.data.table import Table
from survstat.formula.design import Design, Factor
from survstat.formula.intent import remark_on_row_numbers, row_numbers
from survstat.formula.matrix import Covariates
from survstat.formula.reading import Reading, Request, groups_of
from survstat.formula.row_arguments import read_column as read_column
from survstat.formula.row_arguments import read_weights as read_weights
from survstat.formula.scope import Memory, Scope, check_env
from survstat.formula.syntax import parse


@dataclass(frozen=True, eq=False)
class ModelFrame:
    """The rows that a fit uses. It refers to the user's data, so a fit keeps its parts rather than the frame."""

    x: np.ndarray  # float64 in Fortran order, with no intercept column
    y: Surv
    weights: np.ndarray | None
    offset: np.ndarray | None
    strata: Factor | None
    cluster: Factor | None
    rows: np.ndarray  # positions in the data
    index: pd.Index
    n_missing: int
    n_zero_weight: int
    design: Design
    _scope: Scope = field(repr=False)
    extra: dict[str, np.ndarray] = field(default_factory=dict)  # the columns of each extra formula

    def take(self, rows: np.ndarray) -> Self:
        """The frame of these positions, with all the levels that it had."""
        strata, cluster = (f and Factor(f.codes[rows], f.levels) for f in (self.strata, self.cluster))
        weights, offset = (None if values is None else values[rows] for values in (self.weights, self.offset))
        x, *others = (columns.T.take(rows, axis=1).T for columns in (self.x, *self.extra.values()))
        picked = {name: getattr(self, name)[rows] for name in ("y", "rows", "index")}
        extra = dict(zip(self.extra, others, strict=True))
        return replace(self, **picked, x=x, weights=weights, offset=offset, strata=strata, cluster=cluster, extra=extra)

    def tied(self, ties: NearTies) -> Self:
        return replace(self, y=ties.merge(self.y)) if len(ties.firsts) else self

    def relearn(self, train: Any) -> np.ndarray:
        """`x` for all the frame's rows, with knots, centres and the like learnt from the rows in `train` alone.

        The columns and the levels of factors stay as they are. A row that becomes undefined is all NaN.
        """
        design = self.design
        if not design.right.numbers:
            return self.x
        memory = replace(design.right, numbers={})
        return fold_columns(design, Scope(self._scope.table, self._scope.env, memory, fold=self.rows[train]), self.rows)


def fold_columns(design: Design, scope: Scope, rows: np.ndarray) -> np.ndarray:
    """The columns of `rows` under what a fold's scope learns."""
    covariates = Covariates(design.expanded, scope)
    covariates.conform(design.codings, ignore=covariates.missing)
    x = covariates.matrix(design.codings, design.layout, rows)
    x[covariates.missing[rows] | ~np.isfinite(x).all(axis=1)] = np.nan
    return x


def model_frame(
    formula: str,
    data: Any,
    *,
    fitter: str,
    specials: Collection[str] = (),
    weights: Any = None,
    subset: Any = None,
    env: Mapping[str, Any] | None = None,
    optional_intercept: bool = False,
    extra: Mapping[str, str] | None = None,
    codes: bool = False,
    keep_missing: Literal["none", "seen", "any"] = "none",
    linear: Collection[str] = (),
    merge_ties: bool = True,
    most_columns: int | None = None,
) -> ModelFrame:
    """Evaluate a formula on `data`, and drop the rows with missing values or zero weight.

    `specials` are those of "strata", "cluster" and "offset" that the fitter named `fitter` can honour. `weights` and
    `subset` are column names or arrays. As in R, knots, centres and the status coding are learnt from all the rows.

    `optional_intercept` is for a model whose intercept `- 1` removes. `extra` names further, one-sided formulas, whose
    missing values drop rows too. With `codes`, a factor that is in no interaction makes one column, of its levels'
    positions. `keep_missing` keeps the rows that lack some covariates, with NaN for those; new data may then lack
    "any" of them, or those that were "seen" to be missing here. Neither option touches the variables of the
    terms in `linear`. `most_columns` is the fitter's limit, which is checked before the columns are made.

    Times that are equal but for rounding are made equal. A fitter that finds ties as it sorts, or to which they are
    nothing, saves a sort by turning `merge_ties` off.
    """
    parse(formula)
    table = Table(data)
    env = check_env(env)
    request = Request.of(
        formula, table.positions, fitter, specials, weights, subset, optional_intercept, extra, most_columns
    )
    if table.n == 0:
        raise InputError("data has no rows")
    tolerant = keep_missing != "none"
    reading = Reading(request, lambda: Scope(table, env, Memory(), fitting=True), tolerant=tolerant, linear=linear)
    if not len(reading.rows):
        raise reading.why_empty()
    seen = [label for label, gap in reading.covariates.gaps.items() if gap[reading.rows].any()]
    may_lack = tuple(reading.flexible() if keep_missing == "any" else seen)
    cluster = None if reading.cluster is None else groups_of(categorize(reading.cluster), reading.take)
    design = reading.design(codes, may_lack)
    remark_on_row_numbers(formula, row_numbers(reading.covariates))
    frame = frame_of(reading, design, cluster)
    return frame.tied(NearTies.of(frame.y)) if merge_ties else frame


def frame_of(reading: Reading, design: Design, cluster: Factor | None) -> ModelFrame:
    """The rows that a reading uses, under a design that may have more levels than they do."""
    x, extra = reading.matrices(design)
    take = reading.take
    weights = reading.weights
    strata = reading.strata
    if strata and strata.levels != design.strata_levels:
        strata = Factor(positions_in(strata.levels, design.strata_levels)[strata.codes], design.strata_levels)
    scope = reading.covariates.scope
    return ModelFrame(
        x=x,
        y=reading.y if take is None else reading.y[take],
        weights=None if weights is None else weights.copy() if take is None else weights[take],
        offset=reading.covariates.offset(take, None),
        strata=strata,
        cluster=cluster,
        rows=reading.rows,
        index=scope.table.index if take is None else scope.table.index.take(take),
        n_missing=reading.n_missing,
        n_zero_weight=reading.n_zero_weight,
        design=design,
        _scope=scope,
        extra=extra,
    )
