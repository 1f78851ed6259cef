"""What a parametric fit holds, and what it supplies to the rest of the package. `fit.py` adds what users call."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from survstat._util.errors import InputError
from survstat._util.threads import ThreadPool
from survstat.curves.parametric import ParametricCurves
from survstat.data.rows import Rows
from survstat.data.surv import Surv
from survstat.formula import Design
from survstat.formula.syntax import walk
from survstat.linear.blocks import RowChoice
from survstat.losses.parametric.family import Kind
from survstat.models.survreg.families import CURE, FAMILIES, Entry, entry_of
from survstat.models.survreg.layout import ParameterLayout, lay_out
from survstat.models.survreg.mixed import covariance_with_effects
from survstat.models.survreg.moves import ParameterMoves, held_at_edges
from survstat.models.survreg.problem import SurvregProblem
from survstat.models.survreg.saved import LEAST_SCALE, checked_settings
from survstat.optimize.profile import Likelihood
from survstat.results.codecs import Array, Flag, Json, ListOf, Nullable, Number, Text
from survstat.results.fit import Env
from survstat.results.random import MixedRegressionFit
from survstat.results.regression import Equation
from survstat.results.saving import saved

if TYPE_CHECKING:
    from survstat.data.types import Data

_RISK_TIMES = 20  # enough to rank curves that cross
_DEFAULT_TIMES = 201  # at which curves are shown, which is enough for them to look smooth


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ParametricFit(MixedRegressionFit):
    """A family, and the coefficients that give each row its parameters."""

    dist: str = field(metadata=saved(Text(FAMILIES)))
    loglik: float
    _settings: dict[str, Any] = field(metadata=saved(Json(checked_settings)))
    _fixed_scale: float | None = field(metadata=saved(Nullable(Number(least=LEAST_SCALE)), "scale"))
    # The first and the last time of the default curves.
    _span: tuple[float, float] = field(metadata=saved(ListOf(Number(), 2)))
    # Of the formula's columns.
    _means: np.ndarray = field(metadata=saved(Array("columns")))
    # The effective number of parameters, if a term has a penalty.
    _penalised_df: float | None = field(metadata=saved(Number(least=0), "df", absent=None))
    # Whether the family is that of the excess over a background hazard.
    _excess: bool = field(metadata=saved(Flag(), absent=False))

    @property
    def _format_version(self) -> int:
        is_new = self._excess or CURE in self.design.extra or self.dist == "genf"
        return max(super()._format_version, 4 if is_new else 1)

    @property
    def _likelihood_name(self) -> str:
        return f"{self.kind} with bhazard" if self._excess else self.kind

    @property
    def _column_means(self) -> np.ndarray:
        return self._means

    @property
    def _effective_df(self) -> float | None:
        return self._penalised_df

    @property
    def _entry(self) -> Entry:
        return entry_of(self.dist, self._settings, CURE in self.design.extra)

    @property
    def _anc(self) -> dict[str, Design]:
        """The designs of the family's other parameters."""
        return {name: other for name, other in self.design.extra.items() if name != CURE}

    def _response_of(self, newdata: Data | None, env: Env) -> Surv:
        if self._excess:
            raise InputError(
                "with bhazard the curves are relative survival, which cannot be set against deaths from all causes: "
                "score fit.all_cause_curves(...), or draw compare_families(..., ratetable=...)"
            )
        return super()._response_of(newdata, env)

    def _layout(self, rows: Rows | None) -> ParameterLayout:
        return lay_out(self._entry, self.design, self._fixed_scale, rows)[0]

    @property
    def _columns(self) -> slice:
        """Where the formula's columns are among the parameters."""
        return self._layout(None).columns_of(self.design)

    @property
    def _n_coefficients(self) -> int:
        if self._entry.classic and self._fixed_scale is None:
            return len(self._names) - max(len(self.design.strata_levels), 1)
        return len(self._names)

    @property
    def _parameter_settings(self) -> dict[str, object]:
        return {"dist": self.dist, "scale": self._fixed_scale, "ratio": self.ratio_name, **self._settings}

    @property
    def _ratio_rows(self) -> list[int]:
        """A column whose variables also act on another parameter has no constant ratio."""
        design = self.design
        rows = range(len(self._names))[self._columns]
        shared = {name for other in self._anc.values() for name in other.variables}
        if not shared:
            return list(rows)
        nodes = design.expanded.variables
        varying = [
            any(node.kind == "name" and node.value in shared for label in term.variables for node in walk(nodes[label]))
            for term in design.expanded.terms
        ]
        return [j for j, term in zip(rows, design.assign, strict=True) if not varying[term]]

    @property
    def _cure_rows(self) -> list[int]:
        """Where the cured fraction's intercept and columns are among the parameters."""
        if self._entry.uncured is None:
            return []
        last = len(self._entry.names) - 1
        spans = [span for component, span in self._layout(None).spans if component.parameter == last]
        return list(range(spans[0].start, spans[-1].stop))

    @property
    def _tabled_equations(self) -> list[Equation]:
        odds_ratios = self._cure_rows[1:]
        if not odds_ratios:
            return self._equations
        columns = np.full(len(self._names), -1)
        columns[odds_ratios] = np.arange(len(odds_ratios))
        uncured = [each._replace(name="Uncured") for each in self._equations if self.design.names]
        return [*uncured, Equation("Cure", columns, part=CURE, ratio_name="odds ratio of cure")]

    def _theta(self, rows: Rows) -> np.ndarray:
        """The family's parameters x rows, all NaN in an incomplete row."""
        theta = self._layout(rows).scores(np.nan_to_num(self._parameters))
        theta[:, ~rows.complete] = np.nan
        return theta

    def _row_covariance(self, rows: Rows, covariance: np.ndarray) -> Callable[[RowChoice], np.ndarray]:
        """From a choice of the `rows` to the covariance of their parameters, given the coefficients'."""
        if self._random:
            return partial(covariance_with_effects, self._layout(rows), covariance, self._effect_errors(rows))
        return partial(self._layout(rows).covariance, covariance)

    def _curves(self, rows: Rows) -> ParametricCurves:
        entry = self._entry
        times = np.union1d(np.linspace(*self._span, _DEFAULT_TIMES), entry.bends[entry.bends < self._span[1]])
        layout = self._layout(rows)
        covariance = self._covariance
        if not self.converged:
            covariance = held_at_edges(entry, layout, self._parameters, covariance)
        slopes = self._effect_errors(rows).slopes if self._random else None
        moves = ParameterMoves(layout, covariance, slopes, self._group_errors(rows))
        by_row = self._row_covariance(rows, covariance)
        return ParametricCurves(rows.index, times, entry.distribution, self._theta(rows), by_row, moves=moves)

    def _risk(self, rows: Rows) -> np.ndarray:
        entry = self._entry
        theta = self._theta(rows)
        has_anc = any(other.names for other in self.design.extra.values())
        if not has_anc and not (self.design.strata_levels and entry.direction > 0):
            return entry.direction * theta[0]
        # The first parameter no longer orders the curves.
        if entry.uncured is not None:  # many have no median, so their risk is the mean incidence over follow-up
            times = np.linspace(*self._span, _RISK_TIMES + 1)[1:, None]
            return -np.expm1(entry.distribution.logs(Kind.SURVIVAL, times, theta)).mean(axis=0)
        # The median does, and if it is infinite, the plateau.
        median = entry.distribution.quantile(np.log([[0.5]]), theta)[0]
        if not entry.plateau:
            return -median
        with np.errstate(divide="ignore"):
            plateau = entry.distribution.logs(Kind.SURVIVAL, np.array([[np.inf]]), theta)[0]
            return np.where(np.isinf(median), 0.5 - np.exp(plateau), 1 / median)

    @contextmanager
    def _likelihood(self) -> Iterator[Likelihood]:
        rows = self._rows("a profile likelihood")
        layout = self._layout(rows)
        with ThreadPool() as pool:
            yield SurvregProblem.of(self._entry, rows, layout, pool).likelihood(layout)

    def _nested_logliks(self) -> list[tuple[float, float]]:
        rows = self._rows("anova")
        layout = self._layout(rows)
        place = int(self.design.intercept)  # of the formula's columns among the components
        results = []
        with ThreadPool() as pool:
            problem = SurvregProblem.of(self._entry, rows, layout, pool)
            for width in self.design.layout.starts[:-1]:
                components = list(layout.components)
                if width:
                    components[place] = replace(components[place], size=width, x=rows.matrix.select(np.arange(width)))
                else:
                    del components[place]
                penalty = self.design.penalty.before(width).shifted(self._columns.start)
                nested = problem.solve(replace(layout, components=components), penalty=penalty).fit
                results.append((nested.loglik, nested.df))
        return [*results, (self.loglik, self.df)]
