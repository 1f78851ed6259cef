"""The matrix layer of boosting: rounds on one set of rows, and on several folds in step."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from survstat._util.errors import InputError
from survstat._util.progress import Progress
from survstat.learners.boost.learner import Learner
from survstat.learners.boost.objective import Objective, held_out_loss
from survstat.learners.boost.unpenalised import Unpenalised
from survstat.learners.heads import BoostedScores, RankHead, Targets

MOST_ROUNDS = 5000  # that validation tries
_PATIENCE = 3.0  # rounds x the learning rate, without a gain worth having
_WORTH = 1e-3  # of the gain so far
_STALE = 0.4  # rounds x the learning rate, for which costly curvatures are kept


@dataclass(frozen=True)
class Problem:
    """What every fold shares.

    Attributes:
        mandatory: Standardised columns x rows.
        offset: Boosted scores x rows, or None.
    """

    boosted: BoostedScores
    targets: Targets
    learner: Learner
    mandatory: np.ndarray
    offset: np.ndarray | None
    rate: float


class Run:
    """Boosting on the rows in `train`, or on all, while following the scores of those in `held`.

    Attributes:
        losses: The mean training loss before the first round and after each.
        finite: Whether the mandatory coefficients have a finite optimum.
        scores: The boosted scores of the training rows, with the offset and the mandatory part.
    """

    _f: np.ndarray  # what the learner has found, and the offset
    _held: np.ndarray

    def __init__(self, problem: Problem, train: np.ndarray | None, held: np.ndarray, seed: int) -> None:
        rows = slice(None) if train is None else train
        boosted = problem.boosted
        offset = problem.offset
        targets = problem.targets if train is None else problem.targets.take(train)
        self._objective = Objective.of(boosted, targets)
        self._total = float(targets.case_weights.sum())
        self._block = Unpenalised(self._objective, problem.mandatory[:, rows])
        self.grower = problem.learner.grower(train, held, self._objective.weights, seed)
        self._offsets = None if offset is None else (offset[:, rows], offset[:, held])
        self._held_x = problem.mandatory[:, held]
        self._every = max(int(_STALE / problem.rate), 1)
        self._place(np.zeros((len(boosted.orders), len(targets.y))), np.zeros((len(boosted.orders), len(held))))
        self._at, self.finite = self._block.settle(self._f)
        self.losses = [self._at.value / self._total]
        self._thetas = [self._block.theta]
        self._require_finite()

    def _place(self, f: np.ndarray, held: np.ndarray) -> None:
        self._f, self._held = (f, held) if self._offsets is None else (f + self._offsets[0], held + self._offsets[1])

    def _require_finite(self) -> None:
        if not math.isfinite(self._at.value):
            if len(self.losses) == 1:
                raise InputError("the loss is not finite before any boosting: check the scale of times and offset()")
            raise InputError(f"the loss stopped being finite in round {len(self.losses) - 1}: lower learning_rate")

    @property
    def scores(self) -> np.ndarray:
        return self._block.scores(self._f, self._block.theta)

    @property
    def held_scores(self) -> np.ndarray:
        return self._block.scores(self._held, self._block.theta, self._held_x)

    def level(self, rounds: int = -1) -> np.ndarray:
        return self._block.level(self._thetas[rounds])

    def coefficients(self, rounds: int) -> np.ndarray:
        return self._block.coefficients(self._thetas[rounds])

    def advance(self) -> None:
        done = len(self.losses) - 1
        if self._at.curvature is not None or done % self._every == 0:
            self._curvature = self._objective.curvature(self.scores, self.level(), self._at)
        self._place(*self.grower.step(self._at.gradient, self._curvature))
        self._at = self._block.at(self._f)
        if math.isfinite(self._at.value) and (not self._block.baseline_only or (done + 1) % self._every == 0):
            self._at = self._block.step(self._f, self._at)
        self.losses.append(self._at.value / self._total)
        self._thetas.append(self._block.theta)
        self._require_finite()


def boost(problem: Problem, rounds: int, seed: int, verbose: bool | None) -> Run:
    run = Run(problem, None, np.zeros(0, dtype=np.intp), seed)
    with Progress(rounds, "survboost", verbose, "round") as progress:
        for _ in range(rounds):
            run.advance()
            progress.advance()
    return run


class Validation(NamedTuple):
    runs: list[Run]
    losses: list[float]  # held out, by round from 0
    best: int
    scores: np.ndarray  # the held rows' boosted scores at the best round, fold after fold
    finished: bool  # whether the loss had stopped falling


def validate(problem: Problem, folds: list[np.ndarray], seeds: list[int], verbose: bool | None) -> Validation:
    """Boost without each of `folds`, until their loss stops falling."""
    everything = np.arange(len(problem.targets.y))
    runs = [Run(problem, np.delete(everything, held), held, seed) for held, seed in zip(folds, seeds, strict=True)]
    judge = held_out_loss(problem.boosted, problem.targets, folds)
    patience = max(round(_PATIENCE / problem.rate), 10)
    if isinstance(problem.boosted.head, RankHead):  # rounds that only stretch the scores change no ranking
        patience *= 3
    losses = list[float]()
    best = 0
    last_gain = 0
    kept = list[np.ndarray]()
    with Progress(None, "survboost, validating", verbose, " rounds") as progress:
        for done in range(MOST_ROUNDS + 1):
            scores = [run.held_scores for run in runs]
            losses.append(judge(scores, [run.level() for run in runs]))
            if not done or losses[done] < losses[best]:
                best = done
                kept = scores
            if losses[last_gain] - losses[done] > max(_WORTH * (losses[0] - losses[done]), 0):
                last_gain = done
            finished = done - last_gain >= patience
            if finished or done == MOST_ROUNDS:
                break
            for run in runs:
                run.advance()
            progress.advance()
    return Validation(runs, losses, best, np.hstack(kept), finished)
