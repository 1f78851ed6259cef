"""The lines of a regression's table and of its forest plot: a ratio for each level, and a test for each variable."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from survstat.data.rows import Rows, codes_of
from survstat.effects.linear import LinearRatios
from survstat.effects.rubin import pool_estimates
from survstat.effects.variables import CURVE_SHARES, QUARTILES, Points, Variable, variables_of
from survstat.formula.parts import term_columns
from survstat.formula.term_columns import write_term
from survstat.formula.terms import special_of
from survstat.linear.matrix import DesignMatrix
from survstat.results.hypotheses import wald_limits
from survstat.results.profile import ProfiledContrasts, unmet_need
from survstat.results.regression import Equation, RegressionFit

REFERENCE = "Reference"
TIME = "time"
_UNCOUNTED = (math.nan, math.nan)
_MOST_SETTINGS = 12  # of several modifiers together, beyond which each is shown only at its reference
_MOST_PROFILED = 2_000_000  # rows x parameters squared: the profiles of a table then take some seconds

Given = tuple[tuple[str, str], ...]  # the name and the value of each variable that is held


@dataclass(frozen=True)
class Line:
    """A heading has only `variables`, or those and `given`. An interaction has several `variables`.

    `estimate` is a log ratio or a difference, and `lower` and `upper` are on its scale.
    """

    variables: tuple[str, ...]
    given: Given = ()
    level: str | None = None
    n: float = math.nan
    events: float = math.nan
    estimate: float = math.nan
    se: float = math.nan
    lower: float = math.nan
    upper: float = math.nan
    p: float = math.nan
    note: str = ""

    @property
    def key(self) -> tuple[tuple[str, ...], Given, str | None]:
        """What the lines of different models share if they belong in one row."""
        return self.variables, self.given, self.level

    def shown(self, ratio_name: str | None) -> tuple[float, float, float]:
        """The estimate and its limits as they are printed: as ratios, if they are such."""
        values = np.array([self.estimate, self.lower, self.upper])
        with np.errstate(over="ignore"):
            estimate, lower, upper = (np.exp(values) if ratio_name else values).tolist()
        return estimate, lower, upper


@dataclass(frozen=True)
class Model:
    """A regression, or the same one in several imputations.

    `pvalue` is that of the test that the parameters at some positions, or a matrix times them all, are 0.
    With a `profile`, that gives the limits and the tests, which are otherwise Wald's.
    """

    fits: Sequence[RegressionFit]
    pvalue: Callable[[np.ndarray], float]
    complete_df: float = math.inf
    profile: ProfiledContrasts | None = None

    @classmethod
    def of(cls, fit: RegressionFit) -> Model:
        is_small = fit._training is not None and fit.n * len(fit._names) ** 2 <= _MOST_PROFILED
        if fit._prefers_profile and is_small and not unmet_need(fit):
            profile = ProfiledContrasts(fit)
            return cls([fit], lambda constraints: profile.test(constraints).pvalue, profile=profile)
        return cls([fit], lambda constraints: fit.inference._test_of(constraints, np.zeros(len(constraints))).pvalue)


class Tabulator:
    """Makes the lines of one `equation` of a model.

    `chosen` has the values at which to show numbers, by their names. `usual` gains those that were not chosen, so
    that other models can show the same.
    """

    def __init__(
        self, model: Model, equation: Equation, level: float, chosen: dict[str, Points], usual: dict[object, Points]
    ) -> None:
        self._model = model
        self._fit = model.fits[0]
        self._design = self._fit.design if equation.part is None else self._fit.design.extra[equation.part]
        self._equation = equation
        self._level = level
        self._chosen = chosen
        self._usual = usual
        self._variables = variables_of(self._design)
        self._owners = {label: variable for variable in self._variables for label in variable.labels}
        self._terms: dict[Variable, list[int]] = defaultdict(list)
        self._ratios = [LinearRatios(fit, equation) for fit in model.fits]
        used = np.unique(self._design.assign[np.intersect1d(equation.columns, np.arange(len(self._design.names)))])
        self._interactions: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for position in used.tolist():  # a transition may do without some terms
            owners = dict.fromkeys(self._owners[label] for label in self._design.expanded.terms[position].variables)
            for variable in owners:
                self._terms[variable].append(position)
            if len(owners) > 1:
                self._interactions[tuple(variable.name for variable in owners)].append(position)
        has_rows = all(fit._training is not None for fit in model.fits)
        self._outcomes = [fit._outcomes(equation) for fit in model.fits] if has_rows else []
        self._total = self._counts([])

    def lines(self) -> list[Line]:
        """Each variable's, then one for each interaction, and for each ratio of baselines."""
        if not self._fit._has_contrasts:
            return self._coefficient_lines(self._fit.inference.shown(self._fit.inference.ratio_positions))
        varied = [each for each in self._variables if each in self._terms and not special_of(each.node)]
        lines = [line for variable in varied for line in self._lines_of(variable)]
        lines += [Line(names, p=self._test(terms, None)[0]) for names, terms in self._interactions.items()]
        constants = np.flatnonzero(self._equation.columns == len(self._design.names))
        return lines + self._coefficient_lines(constants.tolist())

    def _rows_of(self, fit: RegressionFit) -> Rows | None:
        """Its training rows, if it has them, with the columns of the equation."""
        rows = fit._training
        if rows is None or self._equation.part is None:
            return rows
        return replace(rows, matrix=DesignMatrix.of(rows.extra[self._equation.part]))

    def _parameters(self, terms: Sequence[int]) -> np.ndarray:
        return np.flatnonzero(np.isin(self._equation.columns, term_columns(self._design, terms)))

    def _test(self, terms: Sequence[int], variable: Variable | None) -> tuple[float, int]:
        """The p-value that some terms do not depend on a variable, or else have no interaction; and its constraints.

        Where a factor has a column for every level, as in `g / x`, those must be equal rather than 0.
        """
        estimated = self._fit.inference.estimated
        positions = self._parameters(terms)
        if any(ratios.any_diverges(positions) for ratios in self._ratios):
            return math.nan, len(positions)
        blocks = [self._differences(term, variable) for term in terms]
        if all(block is None for block in blocks):
            return self._model.pvalue(positions[estimated[positions]]), len(positions)
        parts = []
        for term, block in zip(terms, blocks, strict=True):
            own = self._parameters([term])
            part = np.zeros((len(own if block is None else block), len(estimated)))
            part[:, own] = np.eye(len(own)) if block is None else block
            parts.append(part)
        constraints = np.vstack(parts) * estimated
        return self._model.pvalue(constraints), len(constraints)

    def _differences(self, term: int, variable: Variable | None) -> np.ndarray | None:
        """Those between a term's columns, along the `variable` or every factor that has no reference level there."""
        own = self._design.expanded.terms[term]
        widths = []
        axes = []
        for axis, (label, contrasted) in enumerate(zip(own.variables, own.contrasted, strict=True)):
            coding = self._design.codings.get(label)
            widths.append(coding.width(contrasted) if coding else 1)
            is_whole = coding and coding.kind != "matrix" and coding.contrast != "none" and not contrasted
            axes += [axis] if is_whole and variable in (None, self._owners[label]) else []
        if not axes:
            return None
        matrix: np.ndarray = np.ones((1, 1))
        for axis, width in enumerate(widths):  # the first variable varies fastest
            matrix = np.kron(np.diff(np.eye(width), axis=0) if axis in axes else np.eye(width), matrix)
        return matrix

    def _coefficient_lines(self, positions: list[int]) -> list[Line]:
        names = self._fit.inference.names
        slopes = np.eye(len(names))[positions] if positions else np.empty((0, len(names)))
        return list(self._estimated([Line((names[j],)) for j in positions], slopes))

    def _lines_of(self, variable: Variable) -> Iterator[Line]:
        """Each of its values against the reference, at each setting of the others: a cell holds their positions."""
        terms = self._terms[variable]
        own, is_per_unit = self._own_points(variable)
        others = self._modifiers(variable)
        names = [TIME if other is None else other.name for other in others]
        settings = list(product(*(range(len(points.values)) for points in others.values())))
        shown = range(1 if is_per_unit or variable.has_columns else 0, len(own.values))
        cells = np.array([(*setting, k) for setting in settings for k in shown])

        counted = [*others.items(), *([] if is_per_unit else [(variable, own)])]
        counts = self._counts(counted) if counted else self._total
        lines = []
        for position, (*setting, k) in enumerate(cells.tolist()):
            given = tuple((name, p.names[i]) for name, p, i in zip(names, others.values(), setting, strict=True))
            n, events = counts[:, position] if counts.shape[1] == len(cells) else _UNCOUNTED
            note = REFERENCE if k == own.base else ""
            lines.append(Line((variable.name,), given, None if is_per_unit else own.names[k], n, events, note=note))

        held = {other: points.values[cells[:, j]] for j, (other, points) in enumerate(others.items())}
        times = held.pop(None, None)
        first = self._columns(terms, held | {variable: own.values[cells[:, -1]]})
        second = self._columns(terms, held | {variable: own.values[[own.base] * len(cells)]})
        lines = list(self._estimated(lines, self._fit._ratio_slopes(self._equation, first, second, times)))

        if others or not is_per_unit:
            yield self._heading(variable, with_total=bool(np.isnan(counts).all()))
        for position, line in enumerate(lines):
            if line.given and line.level is not None and not position % len(shown):
                yield Line(line.variables, line.given)
            yield line

    def _heading(self, variable: Variable, with_total: bool) -> Line:
        """It has the variable's test, unless a single line below has the same."""
        p, constraints = self._test(self._terms[variable], variable)
        n, events = self._total[:, 0] if with_total else _UNCOUNTED
        return Line((variable.name,), n=n, events=events, p=p if constraints > 1 else math.nan)

    def _own_points(self, variable: Variable) -> tuple[Points, bool]:
        """The values to compare, and whether they are just two that are one unit apart."""
        if not variable.is_straight or variable.name in self._chosen:
            return self._points(variable, CURVE_SHARES), False
        start = 0.0
        if variable.varies_with_time:  # the transform need not be linear
            typical = self._points(variable, QUARTILES)
            start = typical.values[typical.base]
        return Points.of_numbers(np.array([start, start + 1]), 0), True

    def _points(self, variable: Variable, shares: Sequence[float]) -> Points:
        if variable.coding:
            return variable.points(self._rows_of(self._fit), shares)
        if variable.name in self._chosen:
            return self._chosen[variable.name]
        points = variable.points(self._rows_of(self._fit), shares)
        return self._usual.setdefault((variable.name, shares), points)

    def _modifiers(self, variable: Variable) -> dict[Variable | None, Points]:
        """The variables that it interacts with, and the values to hold them at. None stands for time."""
        terms = self._design.expanded.terms
        partners = {self._owners[label] for term in self._terms[variable] for label in terms[term].variables}
        others: dict[Variable | None, Points] = {}
        for other in self._variables if len(partners) > 1 else ():
            if other in partners and other is not variable:
                others[other] = self._points(other, QUARTILES)
        if variable.varies_with_time:
            others[None] = self._chosen.get(TIME) or Points.typical_of(self._fit._ratio_times, QUARTILES)
        too_many = len(others) > 1 and math.prod(len(points.values) for points in others.values()) > _MOST_SETTINGS
        for held, points in others.items():
            if too_many or (held and held.has_columns):
                others[held] = Points(points.values[[points.base]], [points.names[points.base]])
        return others

    def _columns(self, terms: Sequence[int], points: dict[Variable | None, np.ndarray]) -> np.ndarray:
        """Rows x the design's columns, where the variables take these values. Other terms than these have zeros."""
        design = self._design
        values = {label: x for each, own in points.items() if each for label, x in each.values(own).items()}
        columns = np.zeros((len(design.names), len(next(iter(points.values())))))
        for term in terms:
            out = columns[slice(*design.layout.starts[term : term + 2])]
            write_term(design.expanded.terms[term], values, design.codings, out)
        return columns.T

    def _estimated(self, lines: Sequence[Line], slopes: np.ndarray) -> Iterator[Line]:
        each = [ratios.estimates(slopes) for ratios in self._ratios]
        found = each[0] if len(each) == 1 else pool_estimates(each, self._model.complete_df)
        table = np.array([found.values, found.se, *wald_limits(found.values, found.se, self._level, found.df)])
        if profile := self._model.profile:
            for k in np.flatnonzero(found.se > 0):
                table[2:, k] = *profile.limits(slopes[k], self._level), self._model.pvalue(slopes[[k]])
        varying = self._ratios[0].not_constant(slopes)
        for line, (estimate, se, lower, upper, p), varies in zip(lines, table.T.tolist(), varying, strict=True):
            if line.note:
                yield replace(line, estimate=0.0)
            elif varies or math.isnan(estimate):
                yield replace(line, note="Not constant" if varies else "Not estimable")
            else:
                yield replace(line, estimate=estimate, se=se, lower=lower, upper=upper, p=p)

    def _counts(self, groups: Sequence[tuple[Variable | None, Points]]) -> np.ndarray:
        """The subjects and the events (2 x cells) in the cross of some variables, or NaN if rows fall in no cell."""
        shape = [len(points.values) for _, points in groups]
        found = []
        for fit, (members, events) in zip(self._model.fits, self._outcomes, strict=False):
            rows = self._rows_of(fit)
            assert rows is not None
            cells = np.zeros(len(rows), dtype=np.intp)
            for variable, points in groups:
                own = None if variable is None or points.codes is None else variable.points(rows, QUARTILES)
                if own is None or own.codes is None or own.names != points.names:
                    return np.full((2, 1), np.nan)
                cells = cells * len(own.values) + own.codes
            found.append(_count(rows, members, events, cells, math.prod(shape)))
        return np.mean(found, axis=0) if found else np.full((2, 1), np.nan)


def _count(rows: Rows, members: np.ndarray, events: np.ndarray, cells: np.ndarray, size: int) -> np.ndarray:
    """A subject who has several rows in a cell counts once."""
    cells = cells[members]
    subjects = codes_of(rows.factor("id"))
    distinct = cells if subjects is None else np.unique(subjects[members].astype(np.int64) * size + cells) % size
    return np.array([np.bincount(distinct, minlength=size), np.bincount(cells, events, size)])
