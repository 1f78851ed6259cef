"""The matrix layer: an elastic-net path of Cox's likelihood, on glmnet's scale."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from survstat._util.errors import InputError
from survstat._util.ordering import group_order, order_of
from survstat._util.threads import ThreadPool
from survstat.data.surv import Surv
from survstat.formula import ModelFrame, codes_of
from survstat.losses.cox import CoxLoss, Evaluation
from survstat.optimize.coordinate import TOLERANCE, ElasticNet, ScoreLoss
from survstat.optimize.coordinate_steps import standardise
from survstat.optimize.wide_ridge import WideRidge

SATURATED = 0.99  # of the null deviance
_LEAST_ALPHA = 1e-3  # ridge has no lambda that zeroes everything, so its path starts where this alpha's would


@dataclass(frozen=True)
class Penalty:
    """glmnet's `alpha`, each column's factor (rescaled; infinite if it is excluded), and what the penalty is on."""

    alpha: float
    factors: np.ndarray
    standardize: bool


class Outcomes(NamedTuple):
    """All that the likelihood needs of some rows, but for their columns."""

    y: Surv
    strata: np.ndarray | None
    weights: np.ndarray | None
    offset: np.ndarray | None

    @classmethod
    def of(cls, frame: ModelFrame) -> Self:
        offset = None if frame.offset is None else frame.offset - frame.offset.mean()
        return cls(frame.y, codes_of(frame.strata), frame.weights, offset)

    def take(self, rows: np.ndarray) -> "Outcomes":
        strata, weights, offset = (None if values is None else values[rows] for values in self[1:])
        if strata is not None:
            strata = ((np.bincount(strata) > 0).cumsum() - 1)[strata]
        return Outcomes(self.y[rows], strata, weights, offset)


class PartialLikelihood(ScoreLoss):
    """Cox's loss, for the solver.

    Attributes:
        least: The lowest that the loss can go: that of a model which predicts the order of events without fail.
    """

    def __init__(self, outcomes: Outcomes, ties: str) -> None:
        self.cox = cox = CoxLoss(outcomes.y, outcomes.strata, outcomes.weights, ties)
        self.total = float(cox.weights.sum())
        self.kernel = cox.kernel
        left = cox.slot_starts[1:][cox.slot_cell] - np.arange(len(cox.slot_events))  # of the slots of its time
        self.least = float(cox.slot_events @ np.log(cox.slot_events * left))

    def evaluate(self, scores: np.ndarray) -> Evaluation:
        return self.cox.evaluate(scores)

    def deviance(self, scores: np.ndarray) -> float:
        return 2 * (self.cox.evaluate(scores).value - self.least)

    def curvature(self, at: Evaluation) -> np.ndarray:
        return self.cox.curvature(at)

    def hessian_times(self, at: Evaluation, columns: np.ndarray) -> np.ndarray:
        cox = self.cox
        result = columns * at.expected
        for layer, weighted in zip(at.layers, cox.weighted(at), strict=True):
            per_slot = cox.slot_events * layer.inverse * layer.inverse
            cox.sums.subtract_means(columns, weighted.risk, per_slot, layer.risk, result)
        result *= cox.weights
        return result


class Step(NamedTuple):
    """The fit at one lambda."""

    beta: np.ndarray  # of the standardised columns
    loglik: float
    explained: float  # the share of the null deviance
    converged: bool
    diverging: np.ndarray | None


class NetProblem:
    """The path of these `rows` of `x` and `outcomes`. Nothing is learnt from the other rows.

    Attributes:
        rows: The rows, in the order that the loss has them.
        centre, sd: Each column's weighted mean and standard deviation, with divisor n.
        units: What turns a step's coefficients into the user's units.
        largest: The least lambda at which every penalised coefficient is zero.
    """

    def __init__(
        self,
        x: np.ndarray,
        outcomes: Outcomes,
        rows: np.ndarray,
        penalty: Penalty,
        ties: str,
        thread_pool: ThreadPool,
        tolerance: float = TOLERANCE,
    ) -> None:
        rows = rows[order_of(outcomes.y.lower[rows])[0]]  # in order of time, the loss reads its memory in sequence
        if outcomes.strata is not None:
            rows = rows[group_order(rows, outcomes.strata)]
        outcomes = outcomes.take(rows)
        source = np.ascontiguousarray(x.T, dtype=float)
        self.rows = rows
        self.loss = loss = PartialLikelihood(outcomes, ties)
        self.null_loglik = -loss.evaluate(np.zeros(len(rows)) if outcomes.offset is None else outcomes.offset).value
        if not np.isfinite(self.null_loglik):
            raise InputError("the likelihood cannot be evaluated: the offset is too extreme")

        p = len(source)
        shares = loss.cox.weights / loss.total
        columns = np.empty((p, len(rows)))
        count = min(p, 1 + source.size // 500_000)
        parts = [slice(p * i // count, p * (i + 1) // count) for i in range(count)]
        moments = thread_pool.map(lambda i: standardise(source[parts[i]], rows, shares, columns[parts[i]]), count)
        self.centre, self.sd = np.concatenate(moments, axis=1)
        used = (self.sd > 0) & (self.sd < np.inf) & (penalty.factors < np.inf)
        columns[~used] = 0
        self.units = used / np.where(used, self.sd, 1)

        # The solver's columns are always standardised. A penalty on the user's units is a factor for each of them.
        scale = np.where(used & (not penalty.standardize), self.units, 1.0)
        factors = np.where(used, penalty.factors, 1.0) * scale
        l1 = penalty.alpha * factors
        l2 = (1 - penalty.alpha) * factors * scale
        solver = WideRidge if not penalty.alpha and np.count_nonzero(l2) > len(rows) else ElasticNet
        self.solver = solver(loss, columns, outcomes.offset, l1, l2, thread_pool, tolerance)
        pull = np.where(self.solver.pull > 1e-13, self.solver.pull, 0)[factors > 0] / factors[factors > 0]
        self.largest = float(pull.max(initial=0)) / max(penalty.alpha, _LEAST_ALPHA)

    def path(self, lambdas: np.ndarray) -> Iterator[Step]:
        """The fit at each of the falling `lambdas`."""
        room = -self.null_loglik - self.loss.least
        for lam in lambdas.tolist():
            beta, value, converged, diverging = self.solver.solve(lam)
            explained = (-self.null_loglik - value) / room if room > 1e-12 * self.loss.total else 0.0
            yield Step(beta, -value, explained, converged, diverging)
