"""The steps from a formula and a table to a model frame, for data that may be one of many tables."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import cached_property, reduce
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np

from survstat._util.errors import FormulaError, InputError
from survstat.data.columns import Vector, drop_unused, list_some
from survstat.data.status import StatusCoding
from survstat.formula.coding import Coding, check_groups, choose_coding, drop_intercept, refuse_blank
from survstat.formula.design import Design, Factor
from survstat.formula.evaluate import evaluate_variable
from survstat.formula.intent import refuse_random_effects, refuse_unnamed, remark_on_time
from survstat.formula.left_side import read_response
from survstat.formula.limits import check_columns
from survstat.formula.matrix import Covariates, Layout, lay_out
from survstat.formula.row_arguments import left_out, read_subset, read_weights
from survstat.formula.scope import Memory, Scope
from survstat.formula.syntax import parse, walk
from survstat.formula.terms import Terms, dot_columns, expand


class Request(NamedTuple):
    """What a fitter asks of a table: `model_frame`'s arguments, with the formulas expanded."""

    formula: str
    terms: Terms
    extra: dict[str, tuple[str, Terms]]
    weights: Any
    subset: Any
    optional_intercept: bool
    fitter: str
    most_columns: int | None

    @classmethod
    def of(
        cls,
        formula: str,
        columns: Collection[str],
        fitter: str,
        specials: Collection[str] = (),
        weights: Any = None,
        subset: Any = None,
        optional_intercept: bool = False,
        extra: Mapping[str, str] | None = None,
        most_columns: int | None = None,
    ) -> Self:
        terms = expand(formula, dot_columns(formula, columns, (weights, subset)))
        for special, nodes in terms.specials.items():
            if special not in specials:
                raise FormulaError(f"{fitter} does not support {special}(); remove {nodes[0].text} from the formula")
        others = {k: (text, _one_sided(text, terms, columns, (weights, subset))) for k, text in (extra or {}).items()}
        sides = [terms, *(other for _, other in others.values())]
        for side in sides:
            refuse_random_effects(side)
        remark_on_time(terms, sides, columns)
        return cls(formula, terms, others, weights, subset, optional_intercept, fitter, most_columns)


class Reading:
    """A request evaluated on every row of one table, whose `scope` makes a new scope each time that it is called.

    Attributes:
        rows: The positions of the rows to use, which are chosen, complete and of some weight.
        take: Those, or None if they are all the rows.
    """

    def __init__(
        self,
        request: Request,
        scope: Callable[[], Scope],
        status: StatusCoding | None = None,
        tolerant: bool = False,
        linear: Collection[str] = (),
    ) -> None:
        # Each has its own memory, so that the design keeps nothing of variables that prediction does not need.
        self.request = request
        self.left = scope()
        right = scope()
        transient = scope()
        table = right.table
        terms = request.terms
        self._chosen = chosen = None if request.subset is None else read_subset(request.subset, table)
        right.unused = unused = left_out(chosen, table)

        self.covariates = covariates = Covariates(terms, right)
        self._linear = {name for term in terms.terms if term.label in linear for name in term.variables}
        covariates.tolerate(self.flexible() if tolerant else ())
        self.y, self.status = read_response(terms.response, self.left, status, unused)
        refuse_unnamed(terms)
        self._gaps = gaps = [(terms.response.text if terms.response else "", self.y.isna())]
        for node in terms.removed:
            is_column = node.kind == "name" and node.value in table
            gaps.append(
                (node.text, table.missing(node.value) if is_column else evaluate_variable(node, transient).missing())
            )
        self.cluster = None
        for node in terms.specials.get("cluster", ()):
            self.cluster = evaluate_variable(node, transient)
            gaps.append((node.text, self.cluster.missing()))
        self.weights = weights = None if request.weights is None else read_weights(request.weights, table, unused)
        if weights is not None:
            gaps.append(("weights", np.isnan(weights)))
        self.others = {
            name: Covariates(other, replace(scope(), unused=unused)) for name, (_, other) in request.extra.items()
        }
        gaps += [gap for other in self.others.values() for gap in other.missing_by_variable()]

        missing = covariates.missing
        for _, gap in gaps:
            missing = missing | gap
        if chosen is None:
            rows = np.flatnonzero(~missing) if np.count_nonzero(missing) else np.arange(table.n)
        else:
            rows = chosen[~missing[chosen]]
        if len(rows) < table.n or covariates.gaps:
            self._require_the_censored(reduce(np.logical_or, covariates.gaps.values(), missing))
        n_complete = len(rows)
        if weights is not None and not (weights > 0).all():
            rows = rows[weights[rows] > 0]
        self.n_missing = (table.n if chosen is None else len(chosen)) - n_complete
        self.rows = rows
        self.n_zero_weight = n_complete - len(rows)
        self.take = None if chosen is None and len(rows) == table.n else rows
        if self.cluster is not None and self.cluster.kind == "text":
            refuse_blank(
                terms.specials["cluster"][0].args[0].text,
                drop_unused(self.cluster._replace(values=self.cluster.values[rows])).levels,
            )

    def _require_the_censored(self, missing: np.ndarray) -> None:
        event = np.where(self.y.isna(), np.nan, self.y.event)
        for name, gap in chain(self._gaps, self.covariates.missing_by_variable()) if missing[event == 0].all() else ():
            if gap.any():
                harm = "it gives the outcome away" if name in self.covariates.gaps else "only events would be left"
                self.left.require_the_censored(
                    gap,
                    event,
                    f"{name} is missing in every censored row, so {harm}. It seems to be known only after the event: "
                    "drop that column from the data, or name the covariates instead of `.`",
                )

    def why_empty(self) -> InputError:
        if self._chosen is not None and not len(self._chosen):
            return InputError("subset chooses no rows")
        if self.n_zero_weight:
            return InputError("no rows are left: weights is zero in every complete row")
        return _no_rows(chain(self._gaps, self.covariates.missing_by_variable()), self._chosen)

    @cached_property
    def strata(self) -> Factor | None:
        return groups_of(self.covariates.strata(), self.take)

    def flexible(self) -> list[str]:
        """The variables that may be missing or be held as codes: those that are in none of the `linear` terms."""
        return [name for name in self.covariates.features() if name not in self._linear]

    def design(self, codes: bool = False, may_lack: tuple[str, ...] = ()) -> Design:
        """The design that this table leads to."""
        request = self.request
        rows = self.take
        extra = {}
        coded = _code(self.covariates, rows, request.optional_intercept, self.flexible() if codes else ())
        if request.most_columns is not None:
            check_columns(len(coded[2].names), request.fitter, request.most_columns)
        strata = request.terms.specials.get("strata", ())
        check_groups(strata, self.covariates.scope, slice(None) if rows is None else rows)
        for name, other in self.others.items():
            parts = _code(other, rows, False, ())
            extra[name] = Design(request.extra[name][0], *parts, (), self.status, Memory(), other.scope.memory)
        memories = (self.left.memory, self.covariates.scope.memory)
        levels = self.strata.levels if self.strata else ()
        return Design(
            request.formula, *coded, levels, self.status, *memories, request.optional_intercept, extra, may_lack
        )

    def matrices(self, design: Design) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The columns of the rows used: the formula's, and those of each extra one."""
        x = _matrix(self.covariates, design, self.take)
        return x, {name: _matrix(other, design.extra[name], self.take) for name, other in self.others.items()}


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
    """What makes the columns."""
    terms = covariates.terms
    codings = {}
    dot = set(terms.dot) if covariates.vectors else set()
    singles = set(codes)
    singles -= {name for term in terms.terms if codes and len(term.variables) > 1 for name in term.variables}
    for name, x in covariates.vectors.items():
        node = terms.variables[name]
        from_dot = node.kind == "name" and node.value in dot
        if coding := choose_coding(node, x, slice(None) if rows is None else rows, from_dot, name in singles):
            codings[name] = coding
    terms = drop_intercept(terms, codings) if optional_intercept else terms
    return terms, codings, lay_out(terms, codings, covariates.scope.table.n if rows is None else len(rows))


def _matrix(covariates: Covariates, design: Design, rows: np.ndarray | None) -> np.ndarray:
    covariates.terms = design.expanded
    covariates.conform(design.codings, ignore=np.ones(covariates.scope.table.n, dtype=bool))
    x = covariates.matrix(design.codings, design.layout, rows)
    covariates.require_finite(x, design.layout, rows, None)
    return x


def groups_of(x: Vector | None, rows: np.ndarray | None) -> Factor | None:
    if x is None:
        return None
    x = drop_unused(x._replace(values=x.values.copy() if rows is None else x.values[rows]))
    return Factor(x.values, x.levels)


def _no_rows(gaps: Iterable[tuple[str, np.ndarray]], chosen: np.ndarray | None) -> InputError:
    shares = {name: (gap if chosen is None else gap[chosen]).mean() for name, gap in gaps}
    rows = "row" if chosen is None else "row of the subset"
    if empty := [name for name, share in shares.items() if share == 1]:
        return InputError(f"no rows are left: every {rows} is missing {list_some(empty)}; drop such a column")
    worst = sorted((name for name in shares if shares[name] > 0), key=lambda name: -shares[name])
    described = list_some((f"{name} ({shares[name]:.0%})" for name in worst), 5)
    return InputError(f"no rows are left: every {rows} has a missing value, most often in {described}")
