"""The matrix layer of survreg: a family, a response and a layout of columns become estimates."""

from collections.abc import Iterator
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from survstat._util.errors import InputError
from survstat._util.threads import ThreadPool
from survstat.data.rows import Rows
from survstat.data.surv import Surv
from survstat.linear.penalty import Penalty
from survstat.losses.parametric.likelihood import ParametricLoss
from survstat.models.survreg.families import Entry
from survstat.models.survreg.layout import Component, ParameterLayout
from survstat.models.survreg.start import crude_constants
from survstat.models.survreg.sums import Centring, SurvregSums
from survstat.optimize.cholesky import Cholesky, aliased_columns
from survstat.optimize.likelihood import Optimum, PenalisedFit, fit_penalised
from survstat.optimize.profile import Likelihood
from survstat.results.variance import robust_covariance

MAXIT = 500
BACKGROUND = "bhazard"  # the name of the background hazard, among the columns of `Rows`
_SAMPLE_ROWS = 2000  # whose mean curvature is near enough for a preconditioner
_FEW_ROWS = 2000  # with fewer, the optimiser's last small step can show in the sixth digit of the standard errors
_LARGEST_CURVATURE = 1e300  # beyond which a Hessian cannot be factored without overflow
_NO_CURVATURE = 1e-14  # the share of the curvature expected, below which what is left is rounding
_HIGHER_PEAK = 1e-4  # a gain in log-likelihood that is more than two searches for one peak differ by
_NO_PENALTY = Penalty()


def loss_of(entry: Entry, y: Surv, weights: np.ndarray | None, background: np.ndarray | None = None) -> ParametricLoss:
    distribution = entry.distribution
    return ParametricLoss(distribution.kernel, distribution.positive, y.lower, y.upper, y.entry, weights, background)


def row_cost(entry: Entry) -> int:
    """Roughly the work in a row's likelihood, in multiplications."""
    return 12 if entry.classic and entry.uncured is None else 96


def fit_constants(entry: Entry, y: Surv, weights: np.ndarray | None, base: np.ndarray, count: int) -> np.ndarray:
    """The best values to add to the first `count` of the parameters `base`; rough ones if there is no finite best."""
    null = ParameterLayout([Component(k, 1) for k in range(count)], base, None, len(y))
    with ThreadPool(1) as pool:
        problem = SurvregProblem(entry, y, weights, null, pool)
        return problem.null.parameters if _is_finite_peak(problem.null) else problem.crude


class Estimates(NamedTuple):
    """A fit, for the columns as they were given."""

    fit: PenalisedFit
    robust_covariance: np.ndarray | None


class SurvregProblem:
    """One family and one response, to be fitted with any columns.

    Attributes
    ----------
    null_layout : ParameterLayout
        The model with nothing but constants.
    crude : ndarray
        Rough values for those.
    rivals : list of ndarray
        Others, which may lead to a higher peak.
    one_peak : bool
        Whether the likelihood is known to have one maximum at most, which `crude` is then a good enough start for.
    """

    def __init__(
        self,
        entry: Entry,
        y: Surv,
        weights: np.ndarray | None,
        null_layout: ParameterLayout,
        pool: ThreadPool,
        maxit: int = MAXIT,
        background: np.ndarray | None = None,
    ) -> None:
        self._entry = entry
        self._y = y
        self._background = background
        self._loss = loss_of(entry, y, weights, background)
        self._pool = pool
        self.maxit = maxit
        self.null_layout = null_layout
        self.n = len(y)
        self.unit = float(self._loss.weights.mean())
        self.crude, *self.rivals = crude_constants(entry, y, null_layout)
        is_plain = y.entry is None and background is None
        self.one_peak = entry.single_peak and is_plain and null_layout.size <= len(entry.names)

    @staticmethod
    def of(entry: Entry, rows: Rows, layout: ParameterLayout, pool: ThreadPool, maxit: int = MAXIT) -> "SurvregProblem":
        """That of some rows, for a `layout` or any part of it."""
        return SurvregProblem(entry, rows.y, rows.weights, layout.null(), pool, maxit, rows.numbers(BACKGROUND))

    @cached_property
    def null(self) -> Optimum:
        """The fit of the null model."""
        layout = self.null_layout
        sums = self._sums(layout)
        gram = sums.gram()
        starts = (self.crude, *self.rivals)
        fits = (self._fit_from(start, start, sums, layout, gram, _NO_PENALTY, MAXIT) for start in starts)
        return reduce(self._better, fits).optimum

    def null_result(self) -> tuple[float, int]:
        """The null model's log-likelihood and degrees of freedom."""
        return -float(self.null.value), int(np.count_nonzero(~self.null.aliased))

    def solve(
        self,
        layout: ParameterLayout,
        init: np.ndarray | None = None,
        robust: bool = False,
        cluster: np.ndarray | None = None,
        penalty: Penalty = _NO_PENALTY,
    ) -> Estimates:
        """Fit a layout. `init` replaces the first of the starting coefficients. The `penalty` is not for constants."""
        sums = self._sums(layout)
        gram = sums.gram()
        best = None
        has_anc = any(component.parameter and component.x is not None for component in layout.components)

        def fit_near(constants: np.ndarray) -> PenalisedFit:
            start = self._start(layout, constants, sums, gram)
            if init is not None:
                start[: len(init)] = init
                start = sums.centring.for_centred(start)
            return self._fit_from(start, constants, sums, layout, gram, penalty, self.maxit)

        for constants in self._constants(self.one_peak and not has_anc and init is None and self.maxit > 0):
            found = fit_near(constants)
            if best is None or found.optimum.value < best.optimum.value:
                best = found
            # A run that spends its iterations on a ridge may have passed a peak, which the next start can find.
            spent = not self.maxit or (init is not None and best.optimum.iterations >= self.maxit)
            if best.optimum.converged or spent:
                break
        assert best is not None
        if self.rivals and init is None and self.maxit:
            best = reduce(self._better, map(fit_near, (self.crude, *self.rivals)), best)

        optimum = best.optimum
        covariance = optimum.covariance
        if self.n <= _FEW_ROWS and _is_finite_peak(optimum) and self.maxit:
            factor = Cholesky.of(best.penalty.added_to(sums.hessian(optimum.parameters)), ~optimum.aliased)
            covariance = covariance if factor is None else factor.inverse()
        centring = sums.centring
        sandwich = None
        if robust:
            sandwich = robust_covariance(covariance, sums.score_crossproduct(optimum.parameters, cluster))
            sandwich = centring.covariance_for_given(sandwich)
        optimum = optimum._replace(
            parameters=centring.for_given(optimum.parameters), covariance=centring.covariance_for_given(covariance)
        )
        return Estimates(best._replace(optimum=optimum), sandwich)

    def likelihood(self, layout: ParameterLayout) -> Likelihood:
        """That of a layout's coefficients, for its columns as given."""
        sums = self._sums(layout)
        to_centred = sums.centring.for_centred(np.eye(layout.size))

        def objective(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = sums.objective(to_centred @ coefficients)
            return value, gradient @ to_centred

        def curvature(coefficients: np.ndarray) -> np.ndarray:
            return to_centred.T @ sums.hessian(to_centred @ coefficients) @ to_centred

        guess = self._guess(layout, next(self._constants(False)), sums.gram())
        return Likelihood(objective, curvature, to_centred.T @ guess @ to_centred, self.unit)

    def _better(self, first: PenalisedFit, second: PenalisedFit) -> PenalisedFit:
        return second if second.optimum.value < first.optimum.value - _HIGHER_PEAK * self.unit else first

    def _sums(self, layout: ParameterLayout) -> SurvregSums:
        return SurvregSums(self._loss, layout, Centring(layout), self._pool, row_cost(self._entry))

    def _constants(self, crude_first: bool) -> Iterator[np.ndarray]:
        """The constants to start from, in the order in which they are tried."""
        if crude_first:
            yield self.crude
        if _is_finite_peak(self.null):  # one that ran off to a boundary is a poor start for a model that may not
            yield self.null.parameters
        if not crude_first:
            yield self.crude

    def _start(self, layout: ParameterLayout, constants: np.ndarray, sums: SurvregSums, gram: np.ndarray) -> np.ndarray:
        """The null model's coefficients in another layout."""
        known = {component.parameter: constants[span] for component, span in self.null_layout.spans}
        start = np.zeros(layout.size)
        for component, span in layout.spans:
            if component.x is None:
                start[span] = known.pop(component.parameter)
        if 0 in known and layout.components and layout.components[0].parameter == 0:
            # There is no intercept, so the columns stand in for it: this is the regression of a constant on them.
            component, span = layout.spans[0]
            factor = Cholesky.forced(gram[span, span], ~aliased_columns(gram[span, span], np.zeros(component.size)))
            start[span] = known[0].mean() * factor.unwhiten(factor.whiten(sums.column_sums()[span]))
        return start

    def mean_curvature(self, constants: np.ndarray) -> np.ndarray:
        """Roughly the mean curvature in a row's parameters, at the null model with these coefficients."""
        loss = self._loss
        layout = self.null_layout
        if self.n >= _SAMPLE_ROWS:
            sample = slice(None, None, self.n // _SAMPLE_ROWS + 1)
            background = None if self._background is None else self._background[sample]
            loss = loss_of(self._entry, self._y[sample], loss.weights[sample], background)
            layout = layout.take(sample)
        with np.errstate(all="ignore"):
            curvature = loss.curvature(layout.scores(constants)).sum(axis=2) / loss.weights.sum()
        if not np.isfinite(curvature).all():
            curvature = np.nan_to_num(curvature)
        factor = Cholesky.of(curvature)
        if factor is not None and factor.has_full_rank(curvature.diagonal()):
            return curvature
        size = np.abs(curvature.diagonal())
        return np.diag(np.where(size > 0, size, 1 / self.n))

    def _guess(self, layout: ParameterLayout, constants: np.ndarray, gram: np.ndarray) -> np.ndarray:
        """Roughly the Hessian, near the null model with these `constants`."""
        sizes = [component.size for component in layout.components]
        parameter = np.repeat([component.parameter for component in layout.components], sizes).astype(np.intp)
        guess = self.mean_curvature(constants).take(parameter, axis=0).take(parameter, axis=1)
        guess *= gram
        return guess

    def _fit_from(
        self,
        start: np.ndarray,
        constants: np.ndarray,
        sums: SurvregSums,
        layout: ParameterLayout,
        gram: np.ndarray,
        penalty: Penalty,
        maxit: int,
    ) -> PenalisedFit:
        """The fit from one `start`, which is near the null model with these `constants`."""
        guess = self._guess(layout, constants, gram)
        aliased = _aliased(layout, penalty.added_to(gram))
        start = np.where(aliased, 0.0, start)
        last_diagonal = np.zeros(len(start))

        def curvature(coefficients: np.ndarray) -> np.ndarray:
            hessian = sums.hessian(coefficients)
            # The optimiser may come back to the start to compare, but it is the end that is wanted.
            if not np.array_equal(coefficients, start) or not last_diagonal.any():
                last_diagonal[:] = hessian.diagonal()
            # It overflows as a scale collapses. A negative definite stand-in says that this is no optimum.
            return hessian if max(hessian.max(), -hessian.min()) < _LARGEST_CURVATURE else -guess

        try:
            with np.errstate(all="ignore"):
                fit = fit_penalised(sums.objective, curvature, start, guess, penalty, maxit, self.unit, aliased)
        except (FloatingPointError, np.linalg.LinAlgError):
            raise InputError(
                "the likelihood overflows: check that the times vary, and that offset(), scale and init suit them"
            ) from None
        # At the edge of a family, such as Q far from 0, a group with no events can leave its coefficient no curvature.
        optimum = fit.optimum
        flat = optimum.converged & ~optimum.aliased & (np.abs(last_diagonal) < _NO_CURVATURE * guess.diagonal())
        for term in penalty.terms:
            flat[term.positions] = False
        diverging = optimum.diverging | flat
        if maxit:
            diverging |= _past_limits(self._entry, layout, optimum.parameters)
        return fit._replace(optimum=optimum._replace(diverging=diverging))


def _is_finite_peak(optimum: Optimum) -> bool:
    return optimum.converged and not optimum.diverging.any()


def _past_limits(entry: Entry, layout: ParameterLayout, coefficients: np.ndarray) -> np.ndarray:
    """The constants that are beyond the family's `limits`. Columns would make them no row's own, so those have none."""
    past = np.zeros(len(coefficients), dtype=bool)
    with_columns = {component.parameter for component in layout.components if component.x is not None}
    for component, span in layout.spans:
        if component.parameter in entry.limits.keys() - with_columns:
            past[span] = np.abs(coefficients[span]) > entry.limits[component.parameter]
    return past


def _aliased(layout: ParameterLayout, gram: np.ndarray) -> np.ndarray:
    """The columns that add nothing to their parameter's constants, or to its columns before them."""
    aliased = np.zeros(len(gram), dtype=bool)
    constants_first = sorted(layout.spans, key=lambda pair: pair[0].x is not None)
    for parameter in {component.parameter for component in layout.components if component.x is not None}:
        spans = [span for component, span in constants_first if component.parameter == parameter]
        own = np.concatenate([np.arange(span.start, span.stop) for span in spans])
        aliased[own] = aliased_columns(gram.take(own, axis=0).take(own, axis=1), np.zeros(len(own)))
    return aliased
