"""The matrix layer of survreg: a family, a response and a layout of columns become estimates."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from survstat._util.errors import InputError
from survstat._util.ordering import middles
from survstat._util.threads import ThreadPool
from survstat.data.surv import Surv
from survstat.losses.parametric.likelihood import ParametricLoss
from survstat.models.survreg.families import Entry, Guess
from survstat.models.survreg.layout import Layout, Part
from survstat.models.survreg.products import Passes
from survstat.models.survreg.sums import Sums
from survstat.optimize.cholesky import Cholesky
from survstat.optimize.likelihood import Optimum, aliased_columns, fit_likelihood

_SAMPLE = 2000
_FEW = 2000


def loss_of(entry: Entry, y: Surv, weights: np.ndarray | None) -> ParametricLoss:
    return ParametricLoss(entry.distribution.kernel, entry.distribution.positive, y.lower, y.upper, y.entry, weights)


def cost_of(entry: Entry) -> int:
    """Roughly the work in a row."""
    return 1 if entry.classic else 8


def typical_times(y: Surv, positive: bool) -> np.ndarray:
    """One time for each row: its own, or the middle of its interval."""
    if y.type not in ("left", "interval"):
        return y.lower
    lower = np.maximum(y.lower, 0) if positive else np.where(y.lower == -np.inf, y.upper, y.lower)
    return middles(lower, np.where(y.upper == np.inf, lower, y.upper))


class Solution(NamedTuple):
    optimum: Optimum  # for the columns as given
    robust: np.ndarray | None


class Problem:
    """One family and one response, to be fitted with any columns. `null` has a constant for each parameter."""

    def __init__(
        self, entry: Entry, y: Surv, weights: np.ndarray | None, null: Layout, thread_pool: ThreadPool, maxit: int = 500
    ) -> None:
        self.loss = loss_of(entry, y, weights)
        self.thread_pool = thread_pool
        self.maxit = maxit
        self.layout = null
        self.n = len(y)
        self.unit = float(np.add.reduce(self.loss.weights)) / len(y)
        self.cost = cost_of(entry)
        step = slice(None, None, len(y) // _SAMPLE + 1)
        self.sample = self.loss, null
        if step.step > 1:
            self.sample = loss_of(entry, y[step], None if weights is None else weights[step]), null.take(step)
        theta = np.array(entry.start(_guess(entry, y, null)), dtype=float)
        if null.offset is not None:
            theta[0] -= np.median(null.offset[step])
        self.crude = np.concatenate([np.full(part.size, theta[part.parameter]) for part in null.parts])
        # With few rows, the null model costs as much as the model itself. These likelihoods have one peak without it.
        self.direct = entry.single_peak and len(y) <= _FEW and y.entry is None and null.size <= 2

    @cached_property
    def null(self) -> Optimum:
        return self._descend(self._sums(self.layout), self.layout, self.crude, self.crude, 500)

    def _sums(self, layout: Layout) -> Sums:
        return Sums(self.loss, layout, self.thread_pool, self.cost)

    def _products(self, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
        """The weighted inner products of the first part's columns, and their weighted sums."""
        gram = Passes(replace(layout, parts=[layout.parts[0], Part(0, 1)])).gram(self.loss.weights)
        return gram[:-1, :-1], gram[:-1, -1]

    def null_result(self) -> tuple[float, int]:
        """The null model's log-likelihood and degrees of freedom."""
        return -float(self.null.value), int(np.count_nonzero(~self.null.aliased))

    def _constants(self, direct: bool) -> Iterator[np.ndarray]:
        """The constants to start from, in the order in which they are tried."""
        if direct:
            yield self.crude
        if _settled(self.null):  # one that ran off to a boundary is a poor start for a model that may not
            yield self.null.parameters
        if not direct:
            yield self.crude

    def _information(self, constants: np.ndarray) -> np.ndarray:
        """Roughly the mean curvature in a row's parameters, at the null model with these coefficients."""
        loss, layout = self.sample
        with np.errstate(all="ignore"):
            curvature = np.add.reduce(loss.curvature(layout.scores(constants)), 2) / np.add.reduce(loss.weights)
        curvature = curvature if np.isfinite(curvature).all() else np.nan_to_num(curvature)
        factor = Cholesky.of(curvature)
        if factor is not None and factor.has_full_rank(curvature.diagonal(), 1e-12):
            return curvature
        size = np.abs(curvature.diagonal())
        return np.diag(np.where(size > 0, size, 1 / self.loss.n_rows))

    def _descend(self, sums: Sums, layout: Layout, start: np.ndarray, constants: np.ndarray, maxit: int) -> Optimum:
        gram = sums.gram()
        owner = np.array([part.parameter for part in layout.parts for _ in range(part.size)], dtype=np.intp)
        aliased = _aliased(layout, gram)
        free = (~aliased).nonzero()[0]
        whole = len(free) == len(start)
        last = np.zeros(len(free))

        def full(values: np.ndarray) -> np.ndarray:
            if whole:
                return values
            result = np.zeros((len(start),) * values.ndim, values.dtype)
            result[np.ix_(*[free] * values.ndim)] = values
            return result

        def square(matrix: np.ndarray) -> np.ndarray:
            return matrix if whole else matrix[np.ix_(free, free)]

        def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = sums.objective(full(values))
            return value, gradient[free]

        def curvature(values: np.ndarray) -> np.ndarray:
            hessian = square(sums.hessian(full(values)))
            if not np.array_equal(values, first) or not last.any():
                last[:] = hessian.diagonal()
            # It overflows as a scale collapses. A negative definite stand-in says that this is no optimum.
            return hessian if np.abs(hessian).max() < 1e300 else -guess

        first = start[free]
        guess = square(gram * self._information(constants).take(owner, 0).take(owner, 1))
        try:
            with np.errstate(all="ignore"):
                best = fit_likelihood(sums.objective if whole else objective, curvature, first, guess, maxit, self.unit)
        except (FloatingPointError, np.linalg.LinAlgError):
            raise InputError(
                "the likelihood overflows: check that the times vary, and that offset(), scale and init suit them"
            ) from None
        # At the edge of a family, such as Q far from 0, a group with no events can leave its coefficient no curvature.
        flat = best.converged & ~best.aliased & (np.abs(last) < 1e-14 * guess.diagonal())
        return best._replace(
            parameters=full(best.parameters),
            covariance=full(best.covariance),
            aliased=aliased | full(best.aliased),
            diverging=full(best.diverging | flat),
        )

    def _start(self, layout: Layout, constants: np.ndarray) -> np.ndarray:
        """The null model's coefficients in another layout."""
        known = {part.parameter: constants[span] for part, span in self.layout.spans()}
        start = np.zeros(layout.size)
        for part, span in layout.spans():
            if part.x is None:
                start[span] = known.pop(part.parameter)
        if 0 in known and layout.parts and layout.parts[0].parameter == 0:  # columns stand in for the intercept
            part, span = layout.spans()[0]
            gram, sums = self._products(layout)
            kept = ~aliased_columns(gram, np.zeros(part.size))
            start[span][kept] = known[0].mean() * np.linalg.solve(gram[np.ix_(kept, kept)], sums[kept])
        return start

    def solve(
        self, layout: Layout, init: np.ndarray | None = None, robust: bool = False, cluster: np.ndarray | None = None
    ) -> Solution:
        """Fit a layout. `init` replaces the first of the starting coefficients."""
        sums = self._sums(layout)
        best = None
        ancillary = any(part.parameter and part.x is not None for part in layout.parts)
        for constants in self._constants(self.direct and not ancillary and init is None and self.maxit > 0):
            start = self._start(layout, constants)
            if init is not None:
                start[: len(init)] = init
                start = start if sums.back is None else np.linalg.solve(sums.back, start)
            found = self._descend(sums, layout, start, constants, self.maxit)
            best = found if best is None or found.value < best.value else best
            # A run that spends its iterations on a ridge may have passed a peak, which the next start can find.
            if best.converged or not self.maxit or (init is not None and best.iterations >= self.maxit):
                break
        assert best is not None
        if self.n <= _FEW and _settled(best) and self.maxit:
            # With few rows, the optimiser's last small step shows in the sixth digit of the standard errors.
            # One step of Schulz's iteration takes the covariance to the inverse of the new Hessian.
            change = best.covariance - best.covariance @ sums.hessian(best.parameters) @ best.covariance
            if (np.abs(change.diagonal()) <= 1e-3 * best.covariance.diagonal()).all():
                best = best._replace(covariance=best.covariance + (change + change.T) / 2)
        spread = best.covariance @ sums.spread(best.parameters, cluster) @ best.covariance if robust else None
        if (back := sums.back) is not None:
            best = best._replace(parameters=back @ best.parameters, covariance=back @ best.covariance @ back.T)
            spread = None if spread is None else back @ spread @ back.T
        return Solution(best, spread)


def _settled(optimum: Optimum) -> bool:
    return optimum.converged and not np.count_nonzero(optimum.diverging)


def _aliased(layout: Layout, gram: np.ndarray) -> np.ndarray:
    """The columns that add nothing to their parameter's constants, or to its columns before them."""
    aliased = np.zeros(len(gram), dtype=bool)
    for k in {part.parameter for part in layout.parts if part.x is not None}:
        spans = sorted([s for s in layout.spans() if s[0].parameter == k], key=lambda s: s[0].x is not None)
        own = np.array([j for _, span in spans for j in range(span.start, span.stop)], dtype=np.intp)
        aliased[own] = aliased_columns(gram.take(own, 0).take(own, 1), np.zeros(len(own)))
    return aliased


def _guess(entry: Entry, y: Surv, null: Layout) -> Guess:
    distribution = entry.distribution
    times = typical_times(y, distribution.positive)
    exposure = float(times.sum() - (0 if y.entry is None else np.minimum(y.entry, times).sum()))
    rate = np.count_nonzero(y.event) / exposure if exposure > 0 else 1.0
    inner = distribution.inner(times[times > 0] if distribution.kernel.logarithmic and times.min() <= 0 else times)
    if null.offset is not None and entry.direction < 0 and len(inner) == len(times):
        inner = inner - (null.offset - np.median(null.offset))
    centre = float(np.add.reduce(inner)) / len(inner)
    top = float(np.maximum.reduce(inner))
    # No row starts so far out that it overflows, or outweighs all the others.
    spread = max(math.sqrt(np.add.reduce(np.square(inner - centre)) / len(inner)), (top - centre) / 8)
    spread = spread if spread > 1e-12 * abs(centre) else 1.0
    fixed = float(np.exp(null.base[1])) if entry.classic and len(null.parts) == 1 else None
    if entry.extreme and y.entry is None:
        # At this location the law expects as many events as there were, however many rows are censored.
        scale = fixed or spread * math.sqrt(6) / math.pi
        events = int(np.count_nonzero(y.event)) or 1
        expected = float(np.add.reduce(np.exp((inner - top) / scale)))
        return Guess(top + scale * (math.log(expected / events) - 0.5), scale, rate)
    return Guess(centre, spread, rate) if fixed is None else Guess(max(centre, top - 8 * fixed), fixed, rate)


def null_layout(layout: Layout) -> Layout:
    """`layout` with no columns. As in R, it has an intercept even if the model has none."""
    parts = [part for part in layout.parts if part.x is None]
    return replace(layout, parts=parts if parts and parts[0].parameter == 0 else [Part(0, 1), *parts])
