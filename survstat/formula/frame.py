"""From a formula and a table to what a fitter needs."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from survstat._util.errors import InputError
from survstat.data.columns import Vector, categorize, positions_in
from survstat.data.rows import Factor, Rows
from survstat.data.surv_ties import NearTies
from survstat.data.table import Table
from survstat.formula.design import Design
from survstat.formula.intent import remark_on_row_numbers, row_numbers
from survstat.formula.matrix import Covariates
from survstat.formula.options import FrameOptions
from survstat.formula.reading import Reading, Request, groups_of
from survstat.formula.scope import Memory, Scope, check_env
from survstat.formula.syntax import parse


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModelFrame(Rows):
    """The rows that a fit uses, with what was learnt in reading them. It refers to the user's data.

    Attributes
    ----------
    rows : numpy.ndarray
        The rows' positions in the data.
    n_missing, n_zero_weight : int
        The numbers of rows that were dropped.
    design : Design
    scope : Scope or None
        Where the variables can be evaluated again. A Dask partition's frame has none.
    """

    rows: np.ndarray
    n_missing: int
    n_zero_weight: int
    design: Design
    scope: Scope | None

    def _per_row(self) -> list[str]:
        return [*super()._per_row(), "rows"]

    def detached(self) -> Rows:
        """The rows alone, which a fit can keep without holding on to the user's data."""
        return Rows(**{each.name: getattr(self, each.name) for each in fields(Rows)})

    def tied(self, ties: NearTies) -> Self:
        return replace(self, y=ties.merge(self.y)) if len(ties.firsts) else self

    def relearnt(self, train: Any) -> Self:
        """All these rows, with knots, centres and the like learnt from those at the positions `train` alone.

        The columns and the levels of factors stay as they are. A row that becomes undefined is not `complete`.
        """
        if self.scope is None or not self.design.right.numbers:
            return self
        memory = replace(self.design.right, numbers={})
        return self.under(Scope(self.scope.table, self.scope.env, memory, fold=self.rows[train]), self.rows)

    def under(self, scope: Scope, positions: np.ndarray) -> Self:
        """These rows, which are at `positions` in the table of a fold's `scope`, with the columns that it gives."""
        design = self.design
        covariates = Covariates(design.expanded, scope)
        covariates.conform(design.codings, ignore=covariates.missing)
        matrix = covariates.design_matrix(design.codings, design.layout, positions)
        is_finite = np.isfinite(matrix.matvec(np.full(matrix.shape[1], np.finfo(float).eps)))  # too small to overflow
        return replace(self, matrix=matrix, complete=is_finite & ~covariates.missing[positions])


def model_frame(formula: str, data: Any, **options: Any) -> ModelFrame:
    """`read_frame`, given the fields of `FrameOptions`."""
    return read_frame(formula, data, FrameOptions(**options))


def read_frame(formula: str, data: Any, options: FrameOptions) -> ModelFrame:
    """Evaluate a formula on `data`, and drop the rows with missing values or zero weight.

    As in R, knots, centres and the status coding are learnt from all the rows.
    """
    parse(formula)
    table = Table(data)
    env = check_env(options.env)
    request = Request.of(formula, table.positions, options)
    if table.n == 0:
        raise InputError("data has no rows")
    reading = Reading(request, lambda: Scope(table, env, Memory(), fitting=True))
    if not len(reading.rows):
        raise reading.why_empty()
    design = reading.design()
    remark_on_row_numbers(formula, row_numbers(reading.covariates))
    frame = frame_of(reading, design, lambda x: groups_of(categorize(x), reading.take))
    return frame.tied(NearTies.of(frame.y)) if options.merge_ties and options.left_side else frame


def frame_of(reading: Reading, design: Design, as_factor: Callable[[Vector], Factor]) -> ModelFrame:
    """The rows that a reading uses, under a design that may have more levels than they do.

    `as_factor` gives the codes, in those rows, of the clusters or of another column of labels.
    """
    x, extra = reading.matrices(design)
    take = reading.take
    strata = reading.strata
    if strata and strata.levels != design.strata_levels:
        strata = Factor(positions_in(strata.levels, design.strata_levels)[strata.codes], design.strata_levels)
    kinds = reading.request.options.columns
    columns: dict[str, Factor | np.ndarray] = {
        name: as_factor(column) if kinds[name].kind == "labels" else column.values[reading.rows]
        for name, column in reading.columns.items()
        if kinds[name].role != "cluster"
    }
    columns |= reading.covariates.random_groups(take)
    if reading.groups is not None:
        columns["groups"] = reading.groups
    cluster = None if reading.cluster is None else as_factor(reading.cluster)
    for name, argument in kinds.items():
        if argument.role == "cluster":
            cluster = as_factor(reading.columns[name])
    scope = reading.covariates.scope
    return ModelFrame(
        matrix=x,
        index=scope.table.index if take is None else scope.table.index.take(take),
        y=reading.y if take is None or reading.y is None else reading.y[take],
        weights=None if reading.weights is None else reading.weights[reading.rows],
        offset=reading.covariates.offset(take, None),
        strata=strata,
        cluster=cluster,
        columns=columns,
        extra=extra,
        rows=reading.rows,
        n_missing=reading.n_missing,
        n_zero_weight=reading.n_zero_weight,
        design=design,
        scope=scope,
    )
