"""The steps from a formula and a table to a model frame, for data that may be one of many tables."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import cached_property, reduce
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np

from survstat._util.errors import FormulaError, InputError
from survstat.data.columns import LOGICAL_LEVELS, Vector, categorize, drop_unused, list_some, name_row
from survstat.data.row_arguments import left_out, read_subset, read_weights
from survstat.data.rows import Factor
from survstat.data.status import StatusCoding
from survstat.data.surv import Surv
from survstat.formula.coding import Coding, check_groups, choose_coding, has_blank, refuse_blank, settle_contrasts
from survstat.formula.design import Design
from survstat.formula.evaluate import evaluate_variable
from survstat.formula.functions.time_transform import check_time_transforms
from survstat.formula.groups import as_groups, as_strata, with_cluster
from survstat.formula.intent import refuse_random_effects, refuse_unnamed, remark_on_time
from survstat.formula.left_side import read_response
from survstat.formula.limits import check_columns
from survstat.formula.matrix import Covariates, Layout, lay_out
from survstat.formula.options import FrameOptions
from survstat.formula.scope import Memory, Scope
from survstat.formula.syntax import parse, walk
from survstat.formula.terms import Terms, dot_columns, expand
from survstat.linear.matrix import DesignMatrix
from survstat.linear.penalty import Penalty


class Request(NamedTuple):
    """What a fitter asks of a table, with the formulas expanded."""

    formula: str  # what a design is saved with, so it expands to `terms`
    terms: Terms
    extra: dict[str, Terms]
    options: FrameOptions

    @classmethod
    def of(cls, formula: str, columns: Collection[str], options: FrameOptions) -> Self:
        """The request to a table that has these `columns`."""
        written = expand(formula, dot_columns(formula, columns, options.reserved))
        if written.response is not None and not options.left_side:
            raise FormulaError(
                f"{options.fitter} makes its own response: write the formula as '~ {written.right.text}'"
            )
        for special, nodes in written.specials.items():
            if special not in options.specials:
                kind = "random effects" if special == "frailty" else f"{special}()"
                raise FormulaError(f"{options.fitter} does not support {kind}; remove {nodes[0].text} from the formula")
        extra = {name: _one_sided(text, written, columns, options.reserved) for name, text in options.extra.items()}
        for side in (written, *extra.values()):
            refuse_random_effects(side)
        for side in (written, *extra.values()):
            check_time_transforms(side, options.fitter, side is written and "tt" in options.specials)
        terms = written
        if options.cluster_by is not None:
            terms = with_cluster(terms, options.cluster_by)
        if options.right_side == "strata":
            terms = as_strata(terms)
        elif options.right_side == "groups":
            terms = as_groups(terms)
        remark_on_time(terms, [terms, *extra.values()], columns)
        return cls(formula if terms is written else terms.text, terms, extra, options)


class Reading:
    """A request evaluated on every row of one table.

    Parameters
    ----------
    request : Request
    scope : callable
        Makes a new scope on the table each time that it is called.
    status : StatusCoding, optional
        The coding of the status, if it has been learnt from more rows than these.

    Attributes
    ----------
    rows : numpy.ndarray
        The positions of the rows to use, which are chosen, complete and of some weight.
    take : numpy.ndarray or None
        Those, or None if they are all the rows.
    """

    def __init__(self, request: Request, scope: Callable[[], Scope], status: StatusCoding | None = None) -> None:
        self.request = request
        options = request.options
        terms = request.terms
        # Each has its own memory, so that the design keeps nothing of variables that prediction does not need.
        self.left = scope()
        right = scope()
        transient = scope()
        table = right.table
        self._chosen = None if options.subset is None else read_subset(options.subset, table)
        unused = left_out(self._chosen, table)
        right.unused = unused

        self.covariates = Covariates(terms, right)
        if options.keep_missing != "none":
            each = options.keep_missing == "each"
            strata = self.covariates.strata_calls() if each else []
            self.covariates.tolerate([*self.flexible(), *strata], even_all=each)
        self.y: Surv | Any = None  # as in `Rows`
        self.status = StatusCoding()
        if options.left_side:
            self.y, self.status = read_response(terms.response, self.left, status, unused)
        refuse_unnamed(terms)
        self.cluster = None
        for node in terms.specials.get("cluster", ()):
            self.cluster = evaluate_variable(node, transient)
        self.weights = None if options.weights is None else read_weights(options.weights, table, unused)
        self.columns = {
            name: argument.read(name, table) for name, argument in options.columns.items() if argument.kind != "unread"
        }
        self.others = {
            name: Covariates(other, replace(scope(), unused=unused)) for name, other in request.extra.items()
        }

        self._missing = list(self._missing_outside_covariates(transient))
        missing = reduce(np.logical_or, (mask for _, mask in self._missing), self.covariates.missing)
        complete = np.flatnonzero(~missing) if self._chosen is None else self._chosen[~missing[self._chosen]]
        if options.left_side and (len(complete) < table.n or self.covariates.tolerated):
            self._require_the_censored(reduce(np.logical_or, self.covariates.tolerated.values(), missing))
        self.rows = complete if self.weights is None else complete[self.weights[complete] > 0]
        self.take = None if self._chosen is None and len(self.rows) == table.n else self.rows
        self.n_missing = (table.n if self._chosen is None else len(self._chosen)) - len(complete)
        self.n_zero_weight = len(complete) - len(self.rows)
        self._check_identifiers()

    def _missing_outside_covariates(self, scope: Scope) -> Iterable[tuple[str, np.ndarray]]:
        """All else whose missing values drop rows: its name, and a mask of those rows."""
        terms = self.request.terms
        if terms.response is not None:
            yield terms.response.text, self.y.isna()
        for node in terms.removed:
            if node.kind == "name" and node.value in scope.table:
                yield node.text, scope.table.missing(node.value)
            else:
                yield node.text, evaluate_variable(node, scope).missing()
        if self.cluster is not None:
            yield terms.specials["cluster"][0].text, self.cluster.missing()
        if self.weights is not None:
            yield "weights", np.isnan(self.weights)
        for name, column in self.columns.items():
            if self.request.options.columns[name].missing == "drop":
                yield name, column.missing()
        for other in self.others.values():
            yield from other.missing_by_variable()

    def _check_identifiers(self) -> None:
        """Refuse blank clusters and subjects, and named columns that are missing, in the rows to use."""
        if self.cluster is not None and self.cluster.kind == "text":
            label = self.request.terms.specials["cluster"][0].args[0].text
            refuse_blank(label, groups_of(self.cluster, self.rows).levels)
        for name, column in self.columns.items():
            lacking = self.rows[column.missing()[self.rows]]
            if len(lacking):
                raise InputError(f"{name} is missing in {name_row(int(lacking[0]))}")
            if self.cluster is not None and self.request.options.columns[name].role == "cluster":
                given, written = (groups_of(categorize(x), self.rows) for x in (column, self.cluster))
                if given.levels != written.levels or not np.array_equal(given.codes, written.codes):
                    raise InputError("give cluster= or cluster() in the formula, not both")
            is_identifier = self.request.options.columns[name].role is not None
            if is_identifier and column.kind == "text" and has_blank(groups_of(column, self.rows).levels):
                raise InputError(
                    f"{name} has blank text in some rows, which would count as one: fill it in, or drop them"
                )

    def _require_the_censored(self, missing: np.ndarray) -> None:
        """Refuse a variable that only the events have. `missing` marks the rows that lack anything."""
        event = np.where(self.y.isna(), np.nan, self.y.event)
        if not missing[event == 0].all():
            return
        for name, mask in chain(self._missing, self.covariates.missing_by_variable()):
            if mask.any():
                harm = "it gives the outcome away" if name in self.covariates.tolerated else "only events would be left"
                self.left.require_the_censored(
                    mask,
                    event,
                    f"{name} is missing in every censored row, so {harm}. It seems to be known only after the event: "
                    "drop that column from the data, or name the covariates instead of `.`",
                )

    def why_empty(self) -> InputError:
        """The error for a reading that has no rows to use."""
        if self._chosen is not None and not len(self._chosen):
            return InputError("subset chooses no rows")
        if self.n_zero_weight:
            return InputError("no rows are left: weights is zero in every complete row")
        return _no_rows(chain(self._missing, self.covariates.missing_by_variable()), self._chosen)

    @cached_property
    def strata(self) -> Factor | None:
        crossed = self.covariates.strata()
        return None if crossed is None else groups_of(crossed, self.take)

    @cached_property
    def groups(self) -> Factor | None:
        """The crossed variables, if the request is for groups and the formula has any."""
        for node in self.request.terms.specials.get("groups", ()):
            return groups_of(self.covariates.vectors[node.text], self.take)
        return None

    def flexible(self) -> list[str]:
        """The variables that may be missing or be held as codes: those that are in none of the `linear` terms."""
        linear = self.request.options.linear
        fixed = {name for term in self.request.terms.terms if term.label in linear for name in term.variables}
        return [name for name in self.covariates.features() if name not in fixed]

    def _may_lack(self) -> tuple[str, ...]:
        if self.request.options.keep_missing == "any":
            return tuple(self.flexible())
        return tuple(label for label, missing in self.covariates.tolerated.items() if missing[self.rows].any())

    def _check_penalties(self) -> None:
        """Refuse a penalty that would be lost: the fitter takes none, or its variable is not a term by itself."""
        options = self.request.options
        for side in (self.covariates, *self.others.values()):
            for label in (label for label, x in side.vectors.items() if x.penalty is not None):
                if not options.penalties:
                    raise FormulaError(f"{options.fitter} does not support penalised terms, such as {label}")
                if side is not self.covariates:
                    raise FormulaError(f"{label} is penalised, so it belongs in the main formula")
                if any(label in term.variables and term.label != label for term in side.terms.terms):
                    raise FormulaError(f"{label} is penalised, so it cannot be part of an interaction")

    def design(self) -> Design:
        """The design that this table leads to."""
        options = self.request.options
        rows = self.take
        self._check_penalties()
        as_codes = self.flexible() if options.codes else ()
        terms, codings, layout = _code(self.covariates, rows, options.optional_intercept, as_codes)
        if options.most_columns is not None:
            check_columns(len(layout.names), options.fitter, options.most_columns)
        crossed = [*terms.specials.get("groups", ()), *terms.specials.get("strata", ())]
        check_groups(crossed, self.covariates.scope, slice(None) if rows is None else rows)
        extra = {
            name: Design(
                options.extra[name], *_code(other, rows, False, ()), (), self.status, Memory(), other.scope.memory
            )
            for name, other in self.others.items()
        }
        return Design(
            formula=self.request.formula,
            expanded=terms,
            codings=codings,
            layout=layout,
            strata_levels=self.strata.levels if self.strata else (),
            status_coding=self.status,
            left=self.left.memory,
            right=self.covariates.scope.memory,
            optional_intercept=options.optional_intercept,
            extra=extra,
            may_lack=self._may_lack(),
            cluster_column=_cluster_column(options),
            penalty=_penalty(self.covariates, layout),
        )

    def matrices(self, design: Design) -> tuple[DesignMatrix, dict[str, np.ndarray]]:
        """The columns of the rows used: the formula's, and those of each extra one."""
        x = _matrix(self.covariates, design, self.take)
        return x, {
            name: _matrix(other, design.extra[name], self.take).to_dense() for name, other in self.others.items()
        }


def _one_sided(formula: str, main: Terms, columns: Collection[str], reserved: Iterable[object]) -> Terms:
    if parse(formula).left is not None:
        raise FormulaError(f"{formula!r} must have nothing before its ~, as in '~ age'")
    sources = [*filter(None, [main.response]), *chain(*main.specials.values())]
    taken = [node.value for source in sources for node in walk(source) if node.kind == "name"]
    terms = expand(formula, dot_columns(formula, columns, (*reserved, *taken)))
    for nodes in terms.specials.values():
        raise FormulaError(f"{nodes[0].text} belongs in the main formula, not in {formula!r}")
    return terms


def _code(
    covariates: Covariates, rows: np.ndarray | None, optional_intercept: bool, codes: Collection[str]
) -> tuple[Terms, dict[str, Coding], Layout]:
    """What makes the columns. The variables in `codes` make one each, unless they are in an interaction."""
    terms = covariates.terms
    codings = {}
    dot = set(terms.dot) if covariates.vectors else set()
    singles = set(codes) - {name for term in terms.terms if len(term.variables) > 1 for name in term.variables}
    for name, x in covariates.vectors.items():
        node = terms.variables[name]
        from_dot = node.kind == "name" and node.value in dot
        coding = choose_coding(node, x, slice(None) if rows is None else rows, from_dot, name in singles)
        if coding:
            codings[name] = coding
    for block in covariates.sparse_blocks:
        if block.kind == "logical":
            codings |= {terms.terms[terms.lone[name]].label: Coding("logical", LOGICAL_LEVELS) for name in block.names}
    terms = settle_contrasts(terms, codings, optional_intercept)
    return terms, codings, lay_out(terms, codings, covariates.scope.table.n if rows is None else len(rows))


def _cluster_column(options: FrameOptions) -> str | None:
    named = (each.value for each in options.columns.values() if each.role == "cluster")
    return next((name for name in named if isinstance(name, str)), None)


def _penalty(covariates: Covariates, layout: Layout) -> Penalty:
    """The penalties that the terms carry, each moved to its term's columns."""
    penalties = []
    for position, term in enumerate(covariates.terms.terms):
        x = covariates.vectors.get(term.label)
        if x is not None and x.penalty is not None:
            columns = np.arange(layout.starts[position], layout.starts[position + 1])
            penalties.append(replace(x.penalty, name=term.label, positions=columns))
    return Penalty(tuple(penalties))


def _matrix(covariates: Covariates, design: Design, rows: np.ndarray | None) -> DesignMatrix:
    covariates.terms = design.expanded
    covariates.conform(design.codings, ignore=np.ones(covariates.scope.table.n, dtype=bool))
    x = covariates.design_matrix(design.codings, design.layout, rows)
    covariates.require_finite(x, design.layout, rows, None)
    return x


def groups_of(x: Vector, rows: np.ndarray | None) -> Factor:
    """A categorical vector in these rows (None for all), with the levels that occur there."""
    x = drop_unused(x._replace(values=x.values.copy() if rows is None else x.values[rows]))
    return Factor(x.values, x.levels)


def _no_rows(missing: Iterable[tuple[str, np.ndarray]], chosen: np.ndarray | None) -> InputError:
    shares = {name: (mask if chosen is None else mask[chosen]).mean() for name, mask in missing}
    rows = "row" if chosen is None else "row of the subset"
    empty = [name for name, share in shares.items() if share == 1]
    if empty:
        return InputError(f"no rows are left: every {rows} is missing {list_some(empty)}; drop such a column")
    worst = sorted((name for name in shares if shares[name] > 0), key=lambda name: -shares[name])
    described = list_some((f"{name} ({shares[name]:.0%})" for name in worst), 5)
    return InputError(f"no rows are left: every {rows} has a missing value, most often in {described}")
