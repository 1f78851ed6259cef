"""What a self-tuned MTLR knows of its own uncertainty. It takes a pass over the rows, so it waits until wanted."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from survstat._util.shards import Shards
from survstat._util.threads import ThreadPool
from survstat.data.rows import Rows
from survstat.formula import Design
from survstat.linear.standardise import Moments
from survstat.models.mtlr import covariance as posterior
from survstat.models.mtlr import lack_of_fit
from survstat.models.mtlr.bins import encode
from survstat.models.mtlr.covariance import Covariance, ExactCovariance, KroneckerCovariance
from survstat.models.mtlr.curvature import Curvature, sum_over_chunks
from survstat.models.mtlr.effects import bins_to_show, hazard_slopes, typical_weights
from survstat.models.mtlr.lack_of_fit import LackOfFit
from survstat.models.mtlr.predictor import Predictor
from survstat.models.mtlr.problem import case_weights
from survstat.models.mtlr.smoothing import LEAST_EVENT_SHARE, time_shapes
from survstat.models.mtlr.term_tests import score_tests
from survstat.models.mtlr.tuned import Mode
from survstat.results.codecs import Array, Part
from survstat.results.saving import Reader, require, saved

_LEAST_LEARNT = 1e-3  # the share of a prior's variance that the data are taken to remove, if they remove less
_MOST_TESTED = 2400  # coefficients in one term: a test costs their cube


@dataclass(frozen=True, eq=False)
class Effects:
    """A log hazard ratio is for a rise by the feature's step: its SD, or its range if it has two values.

    Attributes
    ----------
    times : ndarray
        The middles of the bins that are shown.
    estimates, errors : ndarray
        Features x causes x times.
    averages : ndarray
        Features x causes: the mean over the events.
    terms : ndarray
        For each term of the formula its size, the p-value of no effect, and that of no change with time.
    """

    times: np.ndarray = field(metadata=saved(Array("times")))
    steps: np.ndarray = field(metadata=saved(Array("columns")))
    estimates: np.ndarray = field(metadata=saved(Array("columns", "event_types", "times", nan=True)))
    errors: np.ndarray = field(metadata=saved(Array("columns", "event_types", "times", least=0, nan=True)))
    averages: np.ndarray = field(metadata=saved(Array("columns", "event_types", nan=True)))
    terms: np.ndarray = field(metadata=saved(Array("terms", 3, least=0, nan=True)))

    def _check_saved(self, file: Reader) -> None:
        require(not (self.terms[:, 1:] > 1).any(), "its p-values are above 1")


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """All that is saved of a self-tuned fit's uncertainty."""

    covariance: Covariance = field(metadata=saved(Part(posterior.saved_class)))
    lack_of_fit: LackOfFit = field(metadata=saved(Part(LackOfFit)))
    effects: Effects = field(metadata=saved(Part(Effects, prefix="effect_")))

    def squared_error(self, x: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        """The variance plus the squared bias of functions of each row's scores: see `curves.binned.ScoreErrors`."""
        squared_bias = self.lack_of_fit.squared_error(x - self.covariance.centre, gradients)
        return self.covariance.squared_error(x, gradients) + squared_bias

    def directions(self, x: np.ndarray) -> Iterator[np.ndarray]:
        """Likewise, of which the last are those of the bias."""
        yield from self.covariance.directions(x)
        yield from self.lack_of_fit.deviations(x - self.covariance.centre)


@dataclass(frozen=True, eq=False)
class Tuning:
    """What the tuning found, from which the rows give the `Uncertainty`.

    Attributes
    ----------
    events : ndarray
        Each cause's weighted events in each closed bin.
    ranges : ndarray
        The least and the greatest value of each feature that has only two, and NaN for the others.
    wide_intervals : bool
        Whether some events are known only to within several bins.
    """

    mode: Mode
    time_points: np.ndarray
    events: np.ndarray
    ranges: np.ndarray
    wide_intervals: bool

    def infer(
        self, rows: Shards[Any], design: Design, predictor: Predictor, moments: Moments, thread_pool: ThreadPool
    ) -> Uncertainty:
        shown = bins_to_show(self.events.sum(axis=0))
        mode = self.mode
        causes = len(self.events)
        # Unequal weights may depend on the outcome or the covariates, which only a sandwich allows for.
        # So too the information of events in wide intervals, which their observed Hessian often overstates.
        robust = posterior.is_exact(mode) and (self.wide_intervals or np.ptp(rows.gather(_weight_range)) > 0)
        sums = _Sums(*rows.sum(_sums, mode, self.time_points, shown, robust, thread_pool))
        inverse_hessian, covariance = _covariances(mode, sums.hessian, sums.crossproduct if robust else None)
        misfit = LackOfFit.of(mode, causes, sums.misfit_gradient, sums.misfit_hessian)
        typical = mode.centre + sums.typical_rows / np.maximum(sums.typical_weight, np.finfo(float).tiny)[:, None]
        # A feature with two values is held half way between them, where its slope is that from one to the other.
        shifts = np.nan_to_num(self.ranges.mean(axis=0) - typical).T
        scores = predictor(typical).T
        slopes, gradients = hazard_slopes(scores, predictor.slopes.T, shifts, mode.basis, shown, causes)
        own = covariance.blocks(np.arange(len(slopes))[:, None])[:, None]
        variances = (gradients @ own * gradients).sum(axis=-1) * mode.multiplier[:, None, None] ** 2

        scores = scores + misfit.scores(typical - mode.centre).T
        bent, by_power = hazard_slopes(scores, predictor.slopes.T, shifts, misfit.moves[1:], shown, causes)
        bent += (by_power * misfit.power_slopes(typical - mode.centre)[:, None]).sum(axis=-1)
        variances += _shrinkage_error(mode, inverse_hessian, gradients) * mode.multiplier[:, None, None] ** 2
        errors = np.sqrt(variances + (bent - slopes) ** 2)

        events = self.events[:, shown] + np.finfo(float).tiny
        shares = events / events.sum(axis=1, keepdims=True)
        projection = _projection(time_shapes(self.events.sum(axis=0))[:, shown], shares)
        to_shapes = projection @ gradients
        per_scaled_feature = np.divide(1, mode.multiplier, out=np.zeros(len(slopes)), where=mode.multiplier > 0)
        bias = (projection @ (bent - slopes)[..., None])[..., 0] * per_scaled_feature[:, None, None]
        terms = np.full((len(design.terms), 3), np.nan)
        for positions, columns in _terms_by_width(design.assign):
            terms[positions, 0] = _sizes(rows, columns, moments, slopes, events / events.sum())
            if columns.shape[1] * len(mode.basis) <= _MOST_TESTED:
                coefficients = mode.coefficients[columns].reshape(len(columns), -1)
                blocks = inverse_hessian.blocks(columns), covariance.blocks(columns)
                terms[positions, 1:] = np.transpose(
                    score_tests(coefficients, *blocks, to_shapes[columns], bias[columns])
                )

        steps = np.where(np.isnan(self.ranges[0]), moments.sd, self.ranges[1] - self.ranges[0])
        # Nothing is known of the effects on a cause that was never seen.
        seen = self.events.sum(axis=1) > LEAST_EVENT_SHARE * self.events.sum()
        scale = np.where(seen[:, None], steps[:, None, None], np.nan)
        estimates = slopes * scale
        edges = np.append(0, self.time_points)
        times = (edges[shown] + edges[shown + 1]) / 2
        averages = (estimates * shares).sum(axis=-1)
        effects = Effects(times, steps, estimates, errors * scale, averages, terms)
        return Uncertainty(covariance, misfit, effects)


class _Sums(NamedTuple):
    """Over the rows."""

    hessian: np.ndarray
    crossproduct: np.ndarray  # the middle of the sandwich
    misfit_gradient: np.ndarray
    misfit_hessian: np.ndarray
    typical_rows: np.ndarray  # shown bins x features
    typical_weight: np.ndarray


def _covariances(mode: Mode, hessian: np.ndarray, crossproduct: np.ndarray | None) -> tuple[Covariance, Covariance]:
    """The inverse of the penalised Hessian, and the covariance, which is a sandwich if there is a `crossproduct`."""
    prior = posterior.prior_precision(mode, hessian)
    inverse = posterior.inverse(hessian + prior)
    if not posterior.is_exact(mode):
        approximate = KroneckerCovariance.of(mode, inverse)
        return approximate, approximate
    plain = ExactCovariance(mode.centre, mode.multiplier, mode.basis, inverse)
    if crossproduct is None:
        return plain, plain
    return plain, replace(plain, covariance=inverse @ (crossproduct + prior) @ inverse)


def _shrinkage_error(mode: Mode, inverse_hessian: Covariance, gradients: np.ndarray) -> np.ndarray:
    """What each effect's squared error gains when the prior on its feature's proportional term is taken out.

    The posterior alone covers on average over the features, but not the few real effects among many null ones.
    `gradients` is features x causes x times x terms.
    """
    features, causes, _, terms = gradients.shape
    proportional = np.arange(0, terms, terms // causes)
    own = inverse_hessian.blocks(np.arange(features)[:, None])
    learnt = np.maximum(1 - own[:, proportional, proportional], _LEAST_LEARNT)
    pull = gradients @ own[:, None][..., proportional]
    variance = (pull**2 / learnt[:, None, None]).sum(axis=-1)
    bias = (pull * (mode.coefficients[:, proportional] / learnt)[:, None, None]).sum(axis=-1)
    return variance + bias**2


def _weight_range(rows: Rows) -> tuple[float, float]:
    return (1.0, 1.0) if rows.weights is None else (rows.weights.min(), rows.weights.max())


def _sums(rows: Rows, mode: Mode, points: np.ndarray, shown: np.ndarray, robust: bool, thread_pool: ThreadPool) -> Any:
    ranges, order = encode(rows.y, points, r_compatible=False).sorted()
    weights = case_weights(rows, 1 / mode.weight_scale)[order]
    used = slice(None if posterior.is_exact(mode) else 0)  # without features, the Hessian is that of the biases

    def task(chunk: slice) -> _Sums:
        centred = rows.x[order[chunk]] - mode.centre
        features = np.ascontiguousarray((centred * mode.multiplier).T)
        scores = mode.basis.T @ (mode.coefficients.T @ features) + mode.biases[:, None]
        curvature = Curvature(ranges.take(chunk), weights[chunk], scores)
        hessian = curvature.hessian(features[used], mode.basis)
        crossproduct = posterior.score_crossproduct(curvature, features, mode.basis) if robust else np.zeros(())
        typical = typical_weights(curvature, ranges.take(chunk), shown)
        misfit = lack_of_fit.sums(curvature, centred, mode, ranges.n_causes)
        return _Sums(hessian, crossproduct, *misfit, typical @ centred, typical.sum(axis=1))

    parameters = ranges.n_cells + len(mode.basis) * max(len(mode.centre[used]), 2 * ranges.n_causes)
    return sum_over_chunks(task, len(order), ranges.n_cells, thread_pool, least=min(parameters, posterior.MOST_EXACT))


def _projection(shapes: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Causes x shapes x times: the least-squares fit of `shapes` to a curve, weighted by each cause's events."""
    root = np.sqrt((shares + shares.mean(axis=0)) / 2)[:, None]  # a rare cause's own events may fall in one bin
    return np.linalg.pinv((shapes * root).mT) * root


def _terms_by_width(assign: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each number of columns, the positions of the terms that have it, and those terms x their columns."""
    widths = np.bincount(assign)
    firsts = widths.cumsum() - widths
    groups = [(np.flatnonzero(widths == width), width) for width in np.unique(widths[widths > 0])]
    return [(positions, firsts[positions, None] + np.arange(width)) for positions, width in groups]


def _sizes(
    rows: Shards[Any], columns: np.ndarray, moments: Moments, slopes: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """The standard deviation over rows of each term's part of the log hazard, as a root mean square over the events."""
    own = (slopes[columns] * np.sqrt(shares)).reshape(*columns.shape, -1)
    if columns.shape[1] == 1:
        return moments.sd[columns[:, 0]] * np.linalg.norm(own[:, 0], axis=-1)
    squares, weight = rows.sum(_squared_contributions, columns, moments.mean, own)
    return np.sqrt(squares / weight)


def _squared_contributions(rows: Rows, columns: np.ndarray, mean: np.ndarray, slopes: np.ndarray) -> Any:
    weights = case_weights(rows, 1)
    squares = []
    for own, values in zip(columns, slopes, strict=True):
        few_columns = np.transpose(np.linalg.qr(values.T, mode="r"))  # with the same sum of squares in every row
        squares.append(weights @ (((rows.x[:, own] - mean[own]) @ few_columns) ** 2).sum(axis=1))
    return np.array(squares), weights.sum()
