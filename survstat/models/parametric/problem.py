"""The matrix layer of survreg: a family, a response and a layout of columns become estimates."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from survstat.errors import InputError
from survstat.losses.parametric.likelihood import ParametricLoss
from survstat.models.parametric.families import Entry, Guess
from survstat.models.parametric.layout import Layout, Part
from survstat.optimize.likelihood import Optimum, aliased_columns, maximise
from survstat.response import Surv
from survstat.threads import Team

_CELLS = 400_000  # in a slice of rows, which then stays in the cache between its two matrix products
_MOST_PIECES = 16
_SAMPLE = 2000
_FEW = 2000
_FAR = 30  # standard deviations from 0, beyond which a column is centred

Centres = list[np.ndarray | None]  # for each part of a layout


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
    return np.where(y.upper == np.inf, lower, (lower + y.upper) / 2)


class Sums:
    """The loss as a function of a layout's coefficients, with columns that are far from 0 centred on the way.

    The rows are cut into pieces that depend on the problem alone and are summed in order, so that results do not
    depend on the number of threads. No copy of the columns is kept.
    """

    def __init__(
        self, loss: ParametricLoss, layout: Layout, team: Team, cost: int, centres: Centres | None = None
    ) -> None:
        self.loss, self.team, n, size = loss, team, layout.n, layout.size
        self._centre_on(layout, centres_of(layout) if centres is None else centres)
        width = sum(part.size for part in layout.parts if part.x is not None) + loss.n_scores**2 + 12
        slices = -(-n // max(_CELLS // width, 1000))
        slices = max(slices + (slices > 1) * (slices % 2), 2 * (n * cost >= 20_000))
        edges = [n * i // slices for i in range(slices + 1)]
        self.slices = [(a, layout.take(slice(a, b))) for a, b in pairwise(edges)]
        self.pieces = max(min(slices, _MOST_PIECES, 20_000_000 // max(size, 1) ** 2), 1)

    def _centre_on(self, layout: Layout, centres: Centres) -> None:
        self.centres, self.shifted = centres, any(centre is not None for centre in centres)
        # The coefficients of the columns as given are `back` times those of the centred ones.
        self.back, spans = np.eye(layout.size), layout.spans()
        for (part, across), centre in zip(spans, self.centres, strict=True):
            for other, down in spans:
                if centre is not None and other.x is None and other.parameter == part.parameter:
                    self.back[down, across] = -part.sign * centre

    def centred(self, layout: Layout) -> Layout:
        if not self.shifted:
            return layout
        parts = zip(layout.parts, self.centres, strict=True)
        return replace(layout, parts=[part if c is None else part._replace(x=part.x - c) for part, c in parts])

    def total(self, task: Callable[[Layout, int], np.ndarray]) -> np.ndarray:
        """The sum of task(layout, first row) over slices of the rows."""

        def piece(i: int) -> np.ndarray:
            with np.errstate(all="ignore"):
                return sum(task(self.centred(layout), first) for first, layout in self.slices[i :: self.pieces])  # type: ignore[return-value]

        with np.errstate(all="ignore"):
            if len(self.slices) == 1:
                return task(self.centred(self.slices[0][1]), 0)
            if self.pieces == 1:
                return piece(0)
            return sum(self.team.map(piece, self.pieces))  # type: ignore[return-value]

    def objective(self, coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        def task(layout: Layout, first: int) -> np.ndarray:
            values, slopes = self.loss.rows(layout.scores(coefficients), first)
            return np.concatenate([values.sum(keepdims=True), layout.gradient(slopes)])

        sums = self.total(task)
        return float(sums[0]), sums[1:]

    def hessian(self, coefficients: np.ndarray) -> np.ndarray:
        return self.total(lambda layout, first: layout.hessian(self.loss.curvature(layout.scores(coefficients), first)))

    def gram(self) -> np.ndarray:
        """The weighted inner products of all the columns."""
        shape = (self.loss.n_scores, self.loss.n_scores)

        def task(layout: Layout, first: int) -> np.ndarray:
            return layout.hessian(np.broadcast_to(self.loss.weights[first : first + layout.n], (*shape, layout.n)))

        return self.total(task)

    def _scores(self, coefficients: np.ndarray, layout: Layout, first: int) -> np.ndarray:
        return layout.by_row(self.loss.rows(layout.scores(coefficients), first)[1])

    def score_totals(self, coefficients: np.ndarray, cluster: np.ndarray) -> np.ndarray:
        """The weighted score of each cluster (codes from 0), as coefficients x clusters."""
        sums = np.zeros((len(coefficients), int(cluster.max()) + 1))
        for first, layout in self.slices:
            for total, row in zip(sums, self._scores(coefficients, self.centred(layout), first), strict=True):
                np.add.at(total, cluster[first : first + layout.n], row)
        return sums

    def spread(self, coefficients: np.ndarray, cluster: np.ndarray | None) -> np.ndarray:
        """The cross-products of the clusters' scores, or else the rows': the middle of the sandwich."""
        if cluster is None:
            return self.total(lambda *where: (rows := self._scores(coefficients, *where)) @ rows.T)
        return (totals := self.score_totals(coefficients, cluster)) @ totals.T


def centres_of(layout: Layout) -> Centres:
    return [_centre(part, layout) for part in layout.parts]


def _centre(part: Part, layout: Layout) -> np.ndarray | None:
    """What to subtract from a part's columns, if a constant can make up for it and precision would otherwise suffer."""
    if part.x is None or not any(other.x is None and other.parameter == part.parameter for other in layout.parts):
        return None
    sample = part.x[:: layout.n // 100 + 1]
    far = np.abs(sample[0]) > _FAR * (sample.max(axis=0) - sample.min(axis=0)) / 4
    return np.where(far, sample[0], 0) if far.any() else None


class Solution(NamedTuple):
    optimum: Optimum  # for the columns as given
    robust: np.ndarray | None


class Problem:
    """One family and one response, to be fitted with any columns. `null` has a constant for each parameter."""

    def __init__(
        self, entry: Entry, y: Surv, weights: np.ndarray | None, null: Layout, team: Team, maxit: int = 500
    ) -> None:
        self.loss, self.team, self.maxit, self.layout = loss_of(entry, y, weights), team, maxit, null
        self.n, self.unit, self.cost = len(y), float(self.loss.weights.mean()), cost_of(entry)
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
        return Sums(self.loss, layout, self.team, self.cost)

    def _products(self, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
        """The weighted inner products of the first part's columns, and their weighted sums."""
        part = layout.parts[0]
        return part.cross(part, self.loss.weights), part.gather(self.loss.weights)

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
        theta, total = layout.scores(constants), loss.weights.sum()
        with np.errstate(all="ignore"):
            curvature = loss.curvature(theta).sum(axis=2) / total
            curvature = curvature if np.isfinite(curvature).all() else np.nan_to_num(curvature)
            if _definite(curvature):
                return curvature
        size = np.abs(curvature.diagonal())
        return np.diag(np.where(size > 0, size, 1 / self.loss.n_rows))

    def _descend(self, sums: Sums, layout: Layout, start: np.ndarray, constants: np.ndarray, maxit: int) -> Optimum:
        owner = np.repeat([part.parameter for part in layout.parts], [part.size for part in layout.parts]).astype(int)
        gram, aliased = sums.gram(), np.zeros(len(start), dtype=bool)
        for k in {part.parameter for part in layout.parts if part.x is not None}:
            spans = sorted((s for s in layout.spans() if s[0].parameter == k), key=lambda s: s[0].x is not None)
            own = np.concatenate([np.arange(span.start, span.stop) for _, span in spans])
            aliased[own] = aliased_columns(gram[own[:, None], own], np.zeros(len(own)))
        free = np.flatnonzero(~aliased)
        square = free[:, None], free
        whole, last = len(free) == len(start), np.zeros(len(free))

        def full(values: np.ndarray) -> np.ndarray:
            result = np.zeros(len(start), values.dtype)
            result[free] = values
            return result

        def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
            if whole:
                return sums.objective(values)
            value, gradient = sums.objective(full(values))
            return value, gradient[free]

        def curvature(values: np.ndarray) -> np.ndarray:
            hessian = sums.hessian(full(values))[square]
            if not np.array_equal(values, start[free]) or not last.any():
                last[:] = hessian.diagonal()
            # It overflows as a scale collapses. A negative definite stand-in says that this is no optimum.
            return hessian if np.abs(hessian).max() < 1e300 else -guess

        guess = (gram * self._information(constants)[owner[:, None], owner])[square]
        try:
            with np.errstate(all="ignore"):
                best = maximise(objective, curvature, start[free], guess, maxit, self.unit)
        except (FloatingPointError, np.linalg.LinAlgError):
            raise InputError(
                "the likelihood overflows: check that the times vary, and that offset(), scale and init suit them"
            ) from None
        # At the edge of a family, such as Q far from 0, a group with no events can leave its coefficient no curvature.
        flat = best.converged & ~best.aliased & (np.abs(last) < 1e-14 * guess.diagonal())
        covariance = np.zeros(gram.shape)
        covariance[square] = best.covariance
        return best._replace(
            parameters=full(best.parameters),
            covariance=covariance,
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
        sums, best = self._sums(layout), None
        ancillary = any(part.parameter and part.x is not None for part in layout.parts)
        for constants in self._constants(self.direct and not ancillary and init is None and self.maxit > 0):
            start = self._start(layout, constants)
            if init is not None:
                start = np.linalg.solve(sums.back, np.r_[init, start[len(init) :]])
            found = self._descend(sums, layout, start, constants, self.maxit)
            best = found if best is None or found.value < best.value else best
            if best.converged or best.iterations >= self.maxit:
                break
        assert best is not None
        if self.n <= _FEW and _settled(best) and self.maxit:
            # With few rows, the optimiser's last small step shows in the sixth digit of the standard errors.
            # One step of Schulz's iteration takes the covariance to the inverse of the new Hessian.
            change = best.covariance - best.covariance @ sums.hessian(best.parameters) @ best.covariance
            if (np.abs(change.diagonal()) <= 1e-3 * best.covariance.diagonal()).all():
                best = best._replace(covariance=best.covariance + (change + change.T) / 2)
        spread = best.covariance @ sums.spread(best.parameters, cluster) @ best.covariance if robust else None
        if sums.shifted:
            back = sums.back
            best = best._replace(parameters=back @ best.parameters, covariance=back @ best.covariance @ back.T)
            spread = None if spread is None else back @ spread @ back.T
        return Solution(best, spread)


def _settled(optimum: Optimum) -> bool:
    return optimum.converged and not optimum.diverging.any()


def _definite(matrix: np.ndarray) -> bool:
    root = np.sqrt(np.abs(matrix.diagonal()))
    return bool(matrix.diagonal().min() > 0 and np.linalg.eigvalsh(matrix / root / root[:, None])[0] > 1e-12)


def _guess(entry: Entry, y: Surv, null: Layout) -> Guess:
    distribution = entry.distribution
    times = typical_times(y, distribution.positive)
    exposure = float(times.sum() - (0 if y.entry is None else np.minimum(y.entry, times).sum()))
    rate = np.count_nonzero(y.event) / exposure if exposure > 0 else 1.0
    inner = distribution.inner(times[times > 0] if distribution.kernel.logarithmic and times.min() <= 0 else times)
    if null.offset is not None and entry.direction < 0 and len(inner) == len(times):
        inner = inner - (null.offset - np.median(null.offset))
    centre, top = float(inner.mean()), float(inner.max())
    # No row starts so far out that it overflows, or outweighs all the others.
    spread = max(float(inner.std()), (top - centre) / 8)
    spread = spread if spread > 1e-12 * abs(centre) else 1.0
    if entry.classic and len(null.parts) == 1:  # the scale is fixed
        scale = float(np.exp(null.base[1]))
        return Guess(max(centre, top - 8 * scale), scale, rate)
    return Guess(centre, spread, rate)


def null_layout(layout: Layout) -> Layout:
    """`layout` with no columns. As in R, it has an intercept even if the model has none."""
    parts = [part for part in layout.parts if part.x is None]
    return replace(layout, parts=parts if parts and parts[0].parameter == 0 else [Part(0, 1), *parts])
