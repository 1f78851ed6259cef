"""MTLR's matrix layer: a design and a response, prepared once and solved for any penalty."""

import math
from collections.abc import Callable
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from survstat._util.errors import InputError
from survstat._util.shards import Shards
from survstat._util.threads import ThreadPool
from survstat.data.rows import Rows
from survstat.linear.standardise import Moments, centre_shards, principal_axes, rescale
from survstat.models.mtlr.bins import Ranges, encode
from survstat.models.mtlr.bounded import solve_bounded
from survstat.models.mtlr.coupling import Coupling
from survstat.models.mtlr.grid import choose_grid
from survstat.models.mtlr.objective import CellLoss, Placed, Stage, from_bins, to_bins
from survstat.models.mtlr.options import MAX_TIME_POINTS, MAX_WEIGHTS, MTLROptions
from survstat.models.mtlr.penalty import Ridge
from survstat.models.mtlr.start import starting_scores_of
from survstat.models.mtlr.unbounded import rounds

_PATIENCE = 300  # iterations outside the bounds, after which the optimum is taken to be outside them too
_GRID_ROWS = 1_000_000  # on Dask the default grid grows no further, as each partition sends its square
_WIDE_INTERVAL_CAUTION = 100  # divides the threshold
_BOUND_ROUNDING = 1e-9
_WIDEST_STEP = 1e3  # between neighbouring bins' scores, in place of an infinite bound
# Lifting empty bins may move the curve by about the error that the threshold allows, or else by what nobody would see.
_ERRORS_ALLOWED = 3
_NEGLIGIBLE_MOVE = 1e-5


class MTLRSolution(NamedTuple):
    weights: np.ndarray  # (1 + features) x time points, biases first
    loglik: float
    converged: bool
    iterations: int


class MTLRProblem:
    """What a fit needs and its penalty does not change. All of it is learnt from `rows`; the grid, from `sample`.

    The optimiser works on inner weights, of features that are centred, scaled as the penalty wants, and uncorrelated.
    """

    def __init__(self, rows: Shards[Any], sample: Shards[Any], options: MTLROptions, thread_pool: ThreadPool) -> None:
        self._x = rows.map(attrgetter("x"))
        self._options = options
        self._thread_pool = thread_pool if rows.in_memory else ThreadPool(1)  # Dask has threads of its own
        n, self._total = rows.sum(_size)
        events = rows.sum(lambda block: np.count_nonzero(block.y.event))
        p, causes, status_name = sample.sum(lambda some: (some.x.shape[1], len(some.y.causes), some.y.status_name))
        grid_rows = n if rows.in_memory else min(n, _GRID_ROWS)
        self._asked, self.time_points = sample.sum(choose_grid, grid_rows, events, options)
        self._width = p + 1
        self.causes = max(causes, 1)
        self._columns = self.causes * len(self.time_points)
        if self.causes > 1 and self._columns > MAX_TIME_POINTS:
            raise InputError(
                f"the {self.causes:,} causes in {status_name} at {len(self.time_points):,} time points pass the "
                f"limit of {MAX_TIME_POINTS:,} for their product: lower nintervals"
            )
        if (p + 1) * self._columns > MAX_WEIGHTS:
            raise InputError(
                f"{p:,} features at {len(self.time_points):,} time points pass the limit of {MAX_WEIGHTS:,} weights: "
                "lower nintervals, or use fewer features"
            )
        self._seed = None if options.seed_weights is None else self._place(options.seed_weights)

        self._rows, self._order, self._log_share = self._on_grid(rows, n, self._total)
        in_wide_interval, confined = self._rows.ranges.sum(
            lambda r: (int(r.in_wide_interval().any()), 1 - r.optional_bins())
        )
        self.wide_intervals = in_wide_interval > 0
        # Such rows make the objective flat in some directions, in which the gradient understates the gap.
        self._tolerance = options.threshold / (_WIDE_INTERVAL_CAUTION if self.wide_intervals else 1)
        self._optional = confined == 0

        self._prepare(rows, sample, n)

    def _prepare(self, rows: Shards[Any], sample: Shards[Any], n: int) -> None:
        """Make the inner features, and the loss in their weights."""
        shares = self._rows.shares()
        features, self.moments = centre_shards(self._x, shares, n, self._order)
        multiplier = self.moments.multiplier(self._options.normalize)
        features, self._axes = principal_axes(features.map(rescale, multiplier), shares)
        self._loss = CellLoss(self._rows, features)
        self._relate(self.moments.mean, multiplier)

    def _relate(self, centre: np.ndarray, multiplier: np.ndarray) -> None:
        """Relate the user's features to the inner ones, which are (x - centre) * multiplier before they are turned."""
        moments = self.moments
        normalize = self._options.normalize
        self._varies = (moments.sd > 0) & (multiplier > 0)
        own = moments.multiplier(normalize)
        self._ratio = np.divide(multiplier, own, out=np.ones(len(own)), where=self._varies)[:, None]
        self._offset = (centre - moments.mean * normalize) * own

    def _on_grid(self, rows: Shards[Any], n: int, total: float) -> tuple[Placed, Shards[np.ndarray], float]:
        """The response as the loss reads it, the order that it puts the rows in, and their `mean_log_share`."""
        found = rows.map(_sorted, self.time_points, self._options.r_compatible, total / n).keep()
        ranges, weights, order = (found.map(itemgetter(i)) for i in range(3))
        total, log_share = ranges.sum(lambda block, w: (float(w.sum()), block.mean_log_share(w) * w.sum()), weights)
        return Placed(ranges, weights, total, self.causes, self._thread_pool), order, float(log_share / total)

    def _place(self, seed: np.ndarray) -> np.ndarray:
        """`seed_weights`, given in rising order of the time points in use or of those asked for, on the grid in use."""
        width = self._width
        causes = self.causes
        for points in (self.time_points, np.sort(self._asked)):
            if seed.shape in ((width * causes * len(points),), (causes * len(points), width)):
                placed = np.zeros((width * causes, len(self.time_points)))
                used = np.isin(points, self.time_points)
                given = seed.T.reshape(width * causes, len(points))
                placed[:, self.time_points.searchsorted(points[used])] = given[:, used]
                return np.clip(placed.reshape(width, -1), self._options.lower, self._options.upper)
        raise InputError(
            f"seed_weights has the shape {seed.shape}, but needs (features + 1) x time points = "
            f"{width} x {causes * len(self._asked)} = {width * causes * len(self._asked)} values, "
            "or a matrix like weight_matrix"
        )

    def _without_covariates(self) -> np.ndarray:
        weights = np.zeros((self._width, self._columns))
        options = self._options
        rows = self._rows
        scores = starting_scores_of(
            rows.ranges, rows.weights, self.causes, options.train_biases, options.train_uncensored
        )
        weights[0] = from_bins(scores, self.causes)
        return weights

    def _inward(self, weights: np.ndarray) -> np.ndarray:
        return np.vstack([weights[0] + self._offset @ weights[1:], self._axes.vectors.T @ (weights[1:] / self._ratio)])

    def _outward(self, weights: np.ndarray) -> np.ndarray:
        slopes = self._axes.vectors @ weights[1:] * self._ratio
        slopes[~self._varies] = 0
        return np.vstack([weights[0] - self._offset @ slopes, slopes])

    def _inside(self, weights: np.ndarray) -> bool:
        varying = weights[np.concatenate([[True], self._varies])]
        lower = self._options.lower - _BOUND_ROUNDING
        upper = self._options.upper + _BOUND_ROUNDING
        return bool(varying.min() >= lower and varying.max() <= upper)

    def _lift_empty_bins(self, weights: np.ndarray) -> np.ndarray:
        """Give empty bins the least probability that the bounds allow."""
        scores = to_bins(weights[0].reshape(self.causes, -1), 1)  # a chain for each cause, to the open bin
        k = np.arange(scores.shape[1])
        fall = k * min(self._options.upper, _WIDEST_STEP)
        rise = k * max(self._options.lower, -_WIDEST_STEP)
        if self._optional[-1]:
            scores[:, -1] = (scores + fall).max() - fall[-1]
        from_earlier = np.maximum.accumulate(scores + fall, axis=1) - fall
        from_later = np.maximum.accumulate((scores + rise)[:, ::-1], axis=1)[:, ::-1] - rise
        floor = np.maximum(from_earlier, from_later)[:, :-1].ravel()
        lifted = weights.copy()
        cells = np.where(self._optional[:-1], floor, scores[:, :-1].ravel())
        lifted[0] = from_bins(np.append(cells, scores[0, -1]), self.causes)
        return lifted

    def _within_bounds(self, stage: Stage, penalty: Ridge) -> Stage | None:
        """An unbounded stage in the user's terms, if it is inside the bounds or only its empty bins are not."""
        weights = self._outward(stage.weights)
        if self._inside(weights):
            return stage._replace(weights=weights)
        lifted = self._lift_empty_bins(weights)
        if not self._inside(lifted):
            return None
        inner = self._inward(lifted)
        before, after = (softmax(to_bins(biases, self.causes)) for biases in (stage.weights[0], inner[0]))
        value = penalty.objective(self._loss, inner)
        limit = max(_ERRORS_ALLOWED * math.sqrt(self._options.threshold), _NEGLIGIBLE_MOVE)
        slight = max(np.abs(after - before).sum() / 2, value - stage.value) <= limit
        return stage._replace(weights=lifted, value=value) if slight else None

    def _start(self) -> np.ndarray:
        return self._without_covariates() if self._seed is None else self._seed

    def _solve_unbounded(
        self, penalty: Ridge, inner: np.ndarray, tolerance: float, maxit: int, coupling: Coupling | None = None
    ) -> Stage:
        for free in rounds(
            self._loss, self._axes.variances, self._optional, penalty, inner, tolerance, maxit, coupling
        ):
            if free.iterations >= _PATIENCE and self._within_bounds(free, penalty) is None:
                break
        return free

    def _finish(self, free: Stage, penalty: Ridge, start: np.ndarray) -> MTLRSolution:
        """The solution within the bounds, from the unbounded one."""
        stage = self._within_bounds(free, penalty)
        if stage is None:
            penalty = penalty.full_rank()
            stage = self._solve_bounded(penalty, [self._outward(free.weights), start], free.iterations)
            loss = stage.value
        else:
            loss = stage.value - self._pseudo_loss(stage.weights)
        weights = np.clip(stage.weights, self._options.lower, self._options.upper)
        weights[1:][~self._varies] = 0
        mean_loglik = self._log_share - loss + penalty(weights[1:] / self._ratio)
        return MTLRSolution(weights, self._total * mean_loglik, stage.converged, stage.iterations)

    def _pseudo_loss(self, weights: np.ndarray) -> float:
        """What the unbounded objective has beside the rows' loss and the penalty."""
        return 0.0

    def solve(self, C1: float, start: np.ndarray | None = None) -> MTLRSolution:
        """The optimum for `C1`, from `start`, the seed weights, or else the fit without covariates."""
        start = self._start() if start is None else start
        penalty = Ridge(C1)
        free = self._solve_unbounded(penalty, self._inward(start), self._tolerance, self._options.maxit)
        return self._finish(free, penalty, start)

    def held_out(self, rows: Shards[Any]) -> Callable[[np.ndarray], float]:
        """The mean negative log-likelihood of other rows, as a function of a solution's weights."""
        placed, order, constant = self._on_grid(rows, *rows.sum(_size))
        loss = CellLoss(placed, rows.map(attrgetter("x")).map(_features, order, self.moments, self._options.normalize))
        return lambda weights: loss(to_bins(weights, self.causes))[0] - constant

    def _solve_bounded(self, penalty: Ridge, starts: list[np.ndarray], used: int) -> Stage:
        """The features are scaled as the penalty wants them, and each one's bounds to match."""
        options = self._options
        varying = np.concatenate([[True], self._varies])
        ratio = np.vstack([1, self._ratio])[varying]
        starts = [self._lift_empty_bins(start)[varying] / ratio for start in starts]
        bounds = np.array([options.lower / ratio, options.upper / ratio])
        features = self._x.map(_features, self._order, self.moments, options.normalize)
        features = features.map(lambda block: block[varying] * ratio)
        stage = solve_bounded(self._rows, features, penalty, starts, bounds, self._tolerance, options.maxit - used)
        weights = np.zeros((len(varying), self._columns))
        weights[varying] = stage.weights * ratio
        return stage._replace(weights=weights, iterations=used + stage.iterations)


def _size(rows: Rows) -> tuple[int, float]:
    return len(rows.y), float(len(rows.y) if rows.weights is None else rows.weights.sum())


def case_weights(rows: Rows, unit: float) -> np.ndarray:
    return np.full(len(rows.y), 1 / unit) if rows.weights is None else rows.weights / unit


def _sorted(rows: Rows, points: np.ndarray, as_r: bool, unit: float) -> tuple[Ranges, np.ndarray, np.ndarray]:
    ranges, order = encode(rows.y, points, as_r).sorted()
    return ranges, case_weights(rows, unit)[order], order


def _features(x: np.ndarray, order: np.ndarray, moments: Moments, normalize: bool) -> np.ndarray:
    """What the user's weights multiply: (1 + features) x rows."""
    features = np.ones((x.shape[1] + 1, len(x)))
    features[1:] = moments.features(x.T.take(order, axis=1).T, normalize).T
    return features
