"""Choosing the number of rounds, by boosting several folds in step."""

from typing import NamedTuple

import numpy as np

from survstat._util.errors import InputError
from survstat._util.progress import Progress
from survstat.data.holdout import validation_folds
from survstat.data.rows import Rows
from survstat.learners.boost.objective import held_out_loss
from survstat.learners.boost.options import event_units, is_large
from survstat.learners.boost.problem import BoostProblem, BoostRun
from survstat.learners.heads import RankHead

MOST_ROUNDS = 5000  # that validation tries
_FOLDS = 5
_LARGE_DATA_FOLDS = 10  # of which only one is held out
_PATIENCE = 3.0  # rounds x the learning rate, without a gain worth having
_LEAST_PATIENCE = 10  # rounds
_RANKING_PATIENCE = 3  # times as long, since rounds that only stretch the scores change no ranking
_WORTH = 1e-3  # of the gain so far


def held_out_folds(rows: Rows, order: np.ndarray, asked: int | None, random: np.random.Generator) -> list[np.ndarray]:
    """The positions, in `order`, of the rows of each fold that is held out."""
    units = event_units(rows)
    event = rows.y.event[order]
    what = "events" if rows.cluster is None else "clusters with events"
    if units < (asked or 2):
        cure = "lower nfolds" if units > 1 else "give n_rounds"
        raise InputError(f"validation needs {asked or 2} or more {what}, but there are {units}: {cure}")
    large = asked is None and is_large(rows)
    count = _LARGE_DATA_FOLDS if large else asked or min(_FOLDS, units)
    folds = validation_folds(rows, count, random)[order]
    held = [np.flatnonzero(folds == k) for k in range(1 if large else count)]
    if any(np.count_nonzero(event[fold]) == np.count_nonzero(event) for fold in held):
        raise InputError(f"there are too few {what} for validation: give n_rounds")
    return [fold for fold in held if len(fold)]


class BoostValidation(NamedTuple):
    """What validation found."""

    folds: list[np.ndarray]
    runs: list[BoostRun]
    losses: list[float]  # held out, by round from 0
    best: int
    rounds: int  # to keep
    scores: np.ndarray  # the held rows' boosted scores at the best round, fold after fold
    finished: bool  # whether the loss had stopped falling


def validate(
    problem: BoostProblem, folds: list[np.ndarray], seeds: list[int], stretch: float, verbose: bool | None
) -> BoostValidation:
    """Boost without each of `folds`, until their loss stops falling. `stretch` times the best rounds are to be kept."""
    everything = np.arange(len(problem.outcomes.y))
    runs = [BoostRun(problem, np.delete(everything, held), held, seed) for held, seed in zip(folds, seeds, strict=True)]
    judge = held_out_loss(problem.boosted, problem.outcomes, folds)
    patience = max(round(_PATIENCE / problem.rate), _LEAST_PATIENCE)
    if isinstance(problem.boosted.head, RankHead):
        patience *= _RANKING_PATIENCE
    kept = [run.held_scores for run in runs]
    losses = [judge(kept, [run.level() for run in runs])]
    best = 0
    last_gain = 0

    def advance() -> None:
        for run in runs:
            run.advance()
        progress.advance()
        losses.append(judge([run.held_scores for run in runs], [run.level() for run in runs]))

    with Progress(None, "survboost, validating", verbose, " rounds") as progress:
        for done in range(1, MOST_ROUNDS + 1):
            advance()
            if losses[done] < losses[best]:
                best = done
                kept = [run.held_scores for run in runs]
            if losses[last_gain] - losses[done] > max(_WORTH * (losses[0] - losses[done]), 0):
                last_gain = done
            finished = done - last_gain >= patience
            if finished:
                break
        rounds = round(stretch * best)
        while len(losses) <= rounds:
            advance()
    return BoostValidation(folds, runs, losses, best, rounds, np.hstack(kept), finished)
