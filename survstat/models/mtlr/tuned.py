"""MTLR whose penalty shrinks towards proportional hazards, by as much as the marginal likelihood says.

A feature's coefficients in the cells are a combination of a few smooth terms, whose own coefficients have a normal
prior. docs/methods/mtlr.md has the derivations.
"""

from typing import Any, NamedTuple

import numpy as np

from survstat._util.shards import Shards
from survstat.data.rows import Rows
from survstat.linear.evidence import Hyperprior, KroneckerQuadratic, Variances
from survstat.linear.penalty import Penalty
from survstat.linear.standardise import Axes, Moments, centre_shards, principal_axes, rescale
from survstat.models.mtlr import smoothing
from survstat.models.mtlr.coupling import Coupling
from survstat.models.mtlr.objective import Block, CellLoss, Stage, from_bins, to_bins
from survstat.models.mtlr.penalty import BasisRidge
from survstat.models.mtlr.problem import MTLRProblem, MTLRSolution, case_weights
from survstat.models.mtlr.start import cause_shares, estimate_life_table

# The hyperprior's centre, as the variance over rows of the log hazard that all the features together give.
_PROPORTIONAL_VARIANCE = 1.0
_TIME_VARYING_VARIANCE = 0.2
_GROUP_PRIOR_COUNT = 1.0  # as weak as one coefficient
_FEATURE_PRIOR_COUNT = 3.0  # makes the prior Student's t with 3 degrees of freedom, so that a few effects can be large
_BEND_DECAY = 4.0  # the power of its rank by which the variance of a bend of s() falls, as under its own penalty
_MOST_ROUNDS = 12
_ROUND_TOLERANCE = 0.25  # on the log of a variance. So small a move changes the curves by about 0.002
_FIRST_GAP = 1e-7  # in the log-likelihood for each event, of the first fit, which only serves to choose variances
_SAME_CURVATURE = 0.005  # the change in the log-likelihood for each event below which the curvature is kept
_TWO_VALUED_ROUNDING = 1e-9


class Mode(NamedTuple):
    """The posterior mode without bounds, in coordinates where the prior of `coefficients` is standard normal.

    A row's scores are biases + ((x - centre) * multiplier) @ coefficients @ basis.
    """

    biases: np.ndarray  # cells
    coefficients: np.ndarray  # features x terms
    basis: np.ndarray  # terms x cells, each times its `term_sd`
    term_sd: np.ndarray
    centre: np.ndarray
    multiplier: np.ndarray
    weight_scale: float  # turns case weights into numbers of rows' worth of information
    pseudo_events: np.ndarray  # in each cell
    axes: Axes  # of the features
    information: np.ndarray  # terms x terms: with `axes`, the Kronecker approximation of the Hessian
    edf: float


class _TurnedLoss(CellLoss):
    """A loss in the coefficients of `turn` @ its features, with pseudo-events at the features' centre."""

    def __init__(self, loss: CellLoss, turn: np.ndarray, pseudo_shares: np.ndarray) -> None:
        self.causes = loss.causes
        self.blocks = loss.blocks
        self.turn = turn
        self._pseudo_shares = pseudo_shares

    def unturned(self, coefficients: np.ndarray) -> np.ndarray:
        return np.concatenate([coefficients[:1], self.turn.T @ coefficients[1:]])

    def pseudo_loss(self, scores: np.ndarray) -> tuple[float, np.ndarray]:
        """The part of the loss that the pseudo-events add, and its gradient in the `scores` at the centre."""
        shares = self._pseudo_shares
        scores = scores - scores.max()
        mass = np.exp(scores)
        return float(shares @ (np.log(mass.sum()) - scores)), mass * (shares.sum() / mass.sum()) - shares

    def _sums(self, coefficients: np.ndarray, information: bool) -> tuple[Any, ...]:
        value, gradient, *curvature = super()._sums(self.unturned(coefficients), information)
        gradient[1:] = self.turn @ gradient[1:]
        extra, slope = self.pseudo_loss(coefficients[0])
        gradient[0] += slope
        return value + extra, gradient, *(matrix + np.diag(self._pseudo_shares) for matrix in curvature)


class TunedProblem(MTLRProblem):
    """All that the prior is built from adds up over a subject's follow-up, so cutting that into rows changes nothing.

    Attributes
    ----------
    events : ndarray
        Each cause's weighted events in each closed bin.
    ranges : ndarray
        The least and the greatest value of each feature that has only two, and NaN for the others.
    """

    _loss: _TurnedLoss

    def _prepare(self, rows: Shards[Any], sample: Shards[Any], n: int) -> None:
        placed = self._rows
        self.moments = centre_shards(self._x, rows.map(case_weights, self._total), n)[1]
        # Kish's effective number of events, so that sampling weights do not pass for information.
        weight, squared_weight = rows.sum(_event_weights, self._total / n)
        self._size = placed.total * weight / squared_weight
        self._event_share = weight / placed.total

        self._table = estimate_life_table(placed.ranges, placed.weights, as_uncensored=False)
        shares = cause_shares(placed.ranges, placed.weights, self.causes, smoothing.LEAST_EVENTS)
        self.events = shares * self._table.events[:-1]
        shapes = smoothing.time_shapes(self._table.events[:-1])
        self._basis = smoothing.hazard_basis(shapes, self._table, shares)
        self._point_basis = np.array([from_bins(term, self.causes) for term in self._basis])
        self._from_points = np.linalg.pinv(self._point_basis)
        # Each cause has a group for its proportional term and, if it has more, one for the rest.
        self._groups_per_cause = min(len(shapes), 2)
        within_cause = np.arange(len(shapes)) > 0
        self._groups = np.add.outer(self._groups_per_cause * np.arange(self.causes), within_cause).ravel()

        # No pseudo-events go where an event is impossible, or to a cause that was never seen.
        possible = np.outer(rows.sum(_events_by_cause, self.causes) > 0, self.time_points > sample.sum(_first_entry))
        empty = self._optional & np.append(possible, True)
        self._pseudo_events = smoothing.pseudo_events(empty, self.causes)
        self._optional = self._optional & ~empty
        self._prepare_features()

    def _prepare_features(self) -> None:
        """Centre and scale them with each row weighted by its information. One with two values gets them 2 apart."""
        placed = self._rows
        shares = placed.ranges.map(smoothing.information_weights, placed.weights, self._table)
        shares = shares.map(np.divide, shares.sum(np.sum)).keep()
        features, moments = centre_shards(self._x, shares, order=self._order)
        extremes = np.array(self._x.gather(_extremes))
        low = extremes[:, 0].min(axis=0)
        high = extremes[:, 1].max(axis=0)
        # Only a variable that is always at one of its extremes has this variance (Bhatia and Davis 2000).
        greatest_variance = (moments.mean - low) * (high - moments.mean)
        two_valued = moments.sd**2 > (1 - _TWO_VALUED_ROUNDING) * greatest_variance
        self.ranges = np.where(two_valued & (moments.sd > 0), [low, high], np.nan)
        self._scaling = Moments(moments.mean, np.where(np.isnan(self.ranges[0]), moments.sd, (high - low) / 2))
        features = features.map(rescale, self._scaling.multiplier(True))
        features, self._plain_axes = principal_axes(features, shares)
        self._plain_loss = CellLoss(placed, features)

    def _without_covariates(self) -> np.ndarray:
        weights = super()._without_covariates()
        counts = self._pseudo_events * (self._rows.total / self._size)
        scores = smoothing.with_pseudo_events(to_bins(weights[0], self.causes), counts, self._table)
        weights[0] = from_bins(scores, self.causes)
        return weights

    def _pseudo_loss(self, weights: np.ndarray) -> float:
        return self._loss.pseudo_loss(to_bins(self._inward(weights)[0], self.causes))[0]

    def _hyperprior(self, smooths: Penalty) -> Hyperprior:
        per_cause = [_PROPORTIONAL_VARIANCE, _TIME_VARYING_VARIANCE][: self._groups_per_cause]
        features = np.ones(self._width - 1)
        for term in smooths.terms:  # whose columns are a straight line, and then ever rougher bends
            features[term.positions[1:]] = np.arange(1.0, len(term.positions)) ** -_BEND_DECAY
        total = self._plain_axes.variances.sum() - (1 - features).sum()
        groups = np.tile(per_cause, self.causes) / max(total, 1.0)
        return Hyperprior(Variances(features, groups), _FEATURE_PRIOR_COUNT, _GROUP_PRIOR_COUNT)

    def _adopt(self, variances: Variances) -> BasisRidge:
        """Scale the inner features so that all have the same prior, and give the penalty that stands for it."""
        feature_sd = np.sqrt(variances.features)
        self._axes, turn = self._plain_axes.rescaled(feature_sd)
        self._loss = _TurnedLoss(self._plain_loss, turn, self._pseudo_events / self._size)
        self._relate(self._scaling.mean, self._scaling.multiplier(True) * feature_sd)
        return BasisRidge(1 / self._size, self._point_basis * self._term_sd(variances)[:, None])

    def _term_sd(self, variances: Variances) -> np.ndarray:
        return np.sqrt(variances.groups[self._groups])

    def _coefficients(self, stage: Stage, penalty: BasisRidge) -> np.ndarray:
        """Features x terms, in units of their prior's deviation."""
        return self._axes.vectors @ penalty.coordinates(stage.weights[1:])

    def _curvature(self, stage: Stage) -> tuple[np.ndarray, Coupling]:
        """The mean Hessian in the terms, and its coupling with the plain features' direction of greatest effect."""
        cells = self._loss.unturned(to_bins(stage.weights, self.causes))
        sd = np.sqrt(self._plain_axes.variances)
        effects = (cells[1:] - cells[1:].mean(axis=1, keepdims=True)) * sd[:, None]
        leading = np.linalg.svd(effects @ self._basis.T, full_matrices=False)[0][:, :1].sum(axis=1)
        mean, cross, own = self._loss.blocks.sum(Block.curvature, cells, self._basis, np.append(0, leading / sd))
        to_terms = self._from_points
        return mean, Coupling(leading * sd, cross @ to_terms.T, to_terms @ own @ to_terms.T)

    def _solve(
        self, penalty: BasisRidge, weights: np.ndarray, gap: float, used: int, coupling: Coupling | None
    ) -> Stage:
        """From the user's `weights`, after `used` iterations, which the result's count includes."""
        if coupling is not None:
            coupling = coupling._replace(covariances=self._loss.turn @ coupling.covariances)
        stage = self._solve_unbounded(penalty, self._inward(weights), gap, self._options.maxit - used, coupling)
        return stage._replace(iterations=used + stage.iterations)

    def _quadratic_model(
        self, stage: Stage, penalty: BasisRidge, variances: Variances, information: np.ndarray
    ) -> KroneckerQuadratic:
        prior_sd = np.outer(np.sqrt(variances.features), self._term_sd(variances))
        coefficients = self._coefficients(stage, penalty) * prior_sd
        return KroneckerQuadratic(
            self._plain_axes, information * self._size, self._groups, coefficients, variances, self._axes
        )

    def tune(self, smooths: Penalty) -> tuple[MTLRSolution, Mode]:
        """Fit, choose the variances that suit a quadratic model of that fit, and repeat until they settle.

        `smooths` says which features belong to terms of `s()`.
        """
        hyperprior = self._hyperprior(smooths)
        variances = earlier = hyperprior.centre
        penalty = self._adopt(variances)
        start = self._start()
        start[1:] = penalty.nearest(start[1:])
        stage = self._solve(penalty, start, max(self._tolerance, _FIRST_GAP * self._event_share), 0, None)
        loss_at_curvature = np.inf
        for count in range(_MOST_ROUNDS):
            loss = stage.value - penalty(stage.weights[1:])
            if abs(loss - loss_at_curvature) > _SAME_CURVATURE * self._event_share:
                information, coupling = self._curvature(stage)
                loss_at_curvature = loss
            model = self._quadratic_model(stage, penalty, variances, information)
            proposed = model.best_variances(hyperprior).damped(variances, earlier)
            if count and (proposed.distance(variances) < _ROUND_TOLERANCE or not stage.converged):
                break
            weights = self._outward(stage.weights)
            earlier = variances
            variances = proposed
            penalty = self._adopt(variances)
            stage = self._solve(penalty, weights, self._tolerance, stage.iterations, coupling)
        mode = self._mode(stage, penalty, variances, model)
        return self._finish(stage, penalty, start), mode

    def _mode(self, stage: Stage, penalty: BasisRidge, variances: Variances, model: KroneckerQuadratic) -> Mode:
        term_sd = self._term_sd(variances)
        return Mode(
            biases=to_bins(stage.weights[0], self.causes),
            coefficients=self._coefficients(stage, penalty),
            basis=self._basis * term_sd[:, None],
            term_sd=term_sd,
            centre=self._scaling.mean,
            multiplier=self._scaling.multiplier(True) * np.sqrt(variances.features),
            weight_scale=self._size / self._total,
            pseudo_events=self._pseudo_events,
            axes=self._axes,
            information=model.information * term_sd * term_sd[:, None],
            edf=float(model.posterior(variances)[0].sum()),
        )


def _event_weights(rows: Rows, unit: float) -> tuple[float, float]:
    weights = case_weights(rows, unit)[rows.y.event]
    return weights.sum(), weights @ weights


def _first_entry(rows: Rows) -> float:
    return 0.0 if rows.y.entry is None else max(float(rows.y.entry.min()), 0.0)


def _events_by_cause(rows: Rows, causes: int) -> np.ndarray:
    codes = rows.y.event if rows.y.cause is None else rows.y.cause
    return np.bincount(codes.astype(np.intp), minlength=causes + 1)[1:]


def _extremes(x: np.ndarray) -> np.ndarray:
    return np.array([x.min(axis=0), x.max(axis=0)])
