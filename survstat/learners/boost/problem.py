"""The matrix layer of boosting: rounds on one set of rows."""

import math
from dataclasses import dataclass

import numpy as np

from survstat._util.errors import InputError
from survstat._util.progress import Progress
from survstat.data.rows import Rows
from survstat.learners.boost.learner import BaseLearner
from survstat.learners.boost.objective import BoostObjective
from survstat.learners.boost.unpenalised import UnpenalisedPart
from survstat.learners.heads import BoostedScores, case_weights

_STALE = 0.4  # rounds x the learning rate, for which costly curvatures are kept
_SETTLING = 2.0  # rounds x the learning rate, after which the scores move slowly
_SETTLED_STALE = 4  # the fewest rounds for which curvatures are then kept


@dataclass(frozen=True)
class BoostProblem:
    """What every fold shares.

    Attributes
    ----------
    mandatory : ndarray
        Standardised columns x rows.
    offset : ndarray or None
        Boosted scores x rows.
    """

    boosted: BoostedScores
    outcomes: Rows
    learner: BaseLearner
    mandatory: np.ndarray
    offset: np.ndarray | None
    rate: float


class BoostRun:
    """Boosting on the rows in `train`, or on all, while following the scores of those in `held`.

    Attributes
    ----------
    losses : list of float
        The mean training loss before the first round and after each.
    finite : bool
        Whether the mandatory coefficients have a finite optimum.
    """

    _f: np.ndarray  # what the learner has found, and the offset
    _held: np.ndarray

    def __init__(self, problem: BoostProblem, train: np.ndarray | None, held: np.ndarray, seed: int) -> None:
        rows = slice(None) if train is None else train
        boosted = problem.boosted
        offset = problem.offset
        outcomes = problem.outcomes if train is None else problem.outcomes.take(train)
        self._objective = BoostObjective.of(boosted, outcomes)
        self._total = float(case_weights(outcomes).sum())
        self._unpenalised = UnpenalisedPart(self._objective, problem.mandatory[:, rows])
        self.booster = problem.learner.booster(train, held, self._objective.weights, seed)
        self._offsets = None if offset is None else (offset[:, rows], offset[:, held])
        self._held_x = problem.mandatory[:, held]
        self._rate = problem.rate
        self._place(np.zeros((len(boosted.orders), len(outcomes.y))), np.zeros((len(boosted.orders), len(held))))
        self._at, self.finite = self._unpenalised.settle(self._f)
        self.losses = [self._at.value / self._total]
        self._thetas = [self._unpenalised.theta]
        self._require_finite()

    def _place(self, f: np.ndarray, held: np.ndarray) -> None:
        self._f = f if self._offsets is None else f + self._offsets[0]
        self._held = held if self._offsets is None else held + self._offsets[1]

    def _require_finite(self) -> None:
        if not math.isfinite(self._at.value):
            if len(self.losses) == 1:
                raise InputError("the loss is not finite before any boosting: check the scale of times and offset()")
            raise InputError(f"the loss stopped being finite in round {len(self.losses) - 1}: lower learning_rate")

    @property
    def scores(self) -> np.ndarray:
        """The boosted scores of the training rows, with the offset and the mandatory part."""
        return self._unpenalised.scores(self._f, self._unpenalised.theta)

    @property
    def held_scores(self) -> np.ndarray:
        return self._unpenalised.scores(self._held, self._unpenalised.theta, self._held_x)

    def level(self, rounds: int = -1) -> np.ndarray:
        return self._unpenalised.level(self._thetas[rounds])

    def coefficients(self, rounds: int) -> np.ndarray:
        return self._unpenalised.coefficients(self._thetas[rounds])

    def advance(self) -> None:
        """One round: a step of the learner, and then one of the unpenalised part."""
        done = len(self.losses) - 1
        every = max(int(_STALE / self._rate), _SETTLED_STALE if done * self._rate > _SETTLING else 1)
        if self._at.curvature is not None or done % every == 0:
            self._curvature = self._objective.curvature(self.scores, self.level(), self._at)
        self._place(*self.booster.step(self._at.gradient, self._curvature))
        self._at = self._unpenalised.at(self._f)
        if math.isfinite(self._at.value) and (not self._unpenalised.baseline_only or (done + 1) % every == 0):
            self._at = self._unpenalised.step(self._f, self._at)
        self.losses.append(self._at.value / self._total)
        self._thetas.append(self._unpenalised.theta)
        self._require_finite()


def boost(problem: BoostProblem, rounds: int, seed: int, verbose: bool | None) -> BoostRun:
    """So many rounds on all the rows."""
    run = BoostRun(problem, None, np.zeros(0, dtype=np.intp), seed)
    with Progress(rounds, "survboost", verbose, "round") as progress:
        for _ in range(rounds):
            run.advance()
            progress.advance()
    return run
