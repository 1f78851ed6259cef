"""From the rows of a call, and a loss, to a boosted fit."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from survstat._util.errors import ConvergenceWarning, warn
from survstat._util.threads import serial_blas, thread_count
from survstat.data.holdout import canonical_order
from survstat.data.rows import Rows
from survstat.fitting.declaration import Call
from survstat.formula import ModelFrame
from survstat.learners.boost.componentwise import LinearLearner, Lines
from survstat.learners.boost.fit import BoostFit, read_learner
from survstat.learners.boost.growing import SEEDS, Schedule, TreeLearner
from survstat.learners.boost.held_rows import read_validation
from survstat.learners.boost.learner import BaseLearner, boosted_sum
from survstat.learners.boost.monotone import read_monotone, risk_direction
from survstat.learners.boost.options import (
    BoostOptions,
    check_frame,
    is_large,
    mandatory_columns,
    read_names,
    read_options,
)
from survstat.learners.boost.problem import BoostProblem, BoostRun, boost
from survstat.learners.boost.splines import SplineLearner
from survstat.learners.boost.trend import WithTrend
from survstat.learners.boost.validation import MOST_ROUNDS, BoostValidation, held_out_folds, validate
from survstat.learners.chances import chances, mean_loss, period_ends
from survstat.learners.heads import (
    BoostedScores,
    BoostingLossSpec,
    CoxHead,
    LogTimeHead,
    LossHead,
    RankHead,
    case_weights,
    outcomes_of,
    with_unit_weights,
)
from survstat.linear.standardise import standardise
from survstat.results.counts import Counts

_TREND_EVERY = 5  # rounds, on large data, where trees learn lines well enough and a step costs a pass over the columns
_STRETCH = 1.25  # of the rounds that are best for one fold. The mean of the folds has less noise, and can take more
_SLOWER = 2  # times, with each degree in time, so that steady effects are learnt first. Trees come that much less often


def fit_loss(
    call: Call, frame: ModelFrame, spec: BoostingLossSpec, random: np.random.Generator, compared: bool
) -> tuple[BoostFit, float]:
    """The fit and, if it is to be `compared` with another loss's, its held-out loss."""
    given = call.arguments
    learner = read_learner(given["learner"])
    trees = learner == "tree"
    validation = given["validation"]
    verbose = given["verbose"]
    threads = thread_count(given["n_jobs"])
    options = read_options(call, learner, spec, frame)
    check_frame(frame, spec, trees)
    forced = mandatory_columns(frame, read_names(given["mandatory"]), spec)
    directions = read_monotone(given["monotone"], frame.design, forced)
    rows, order = _all_rows(frame, None if validation is None else read_validation(call, frame, spec))
    n = len(frame)

    with serial_blas(), np.errstate(over="ignore", under="ignore", invalid="ignore"):  # each round checks its loss
        outcomes = with_unit_weights(outcomes_of(rows).take(order))
        fitted = outcomes if validation is None else outcomes.take(np.arange(n))
        boosted = spec.head.boosted_scores(spec.name, fitted, **options.of_loss)
        features, moments = standardise(rows.x[:, forced][order], case_weights(outcomes), True)
        offset, shift = _offset(rows, order, boosted)
        base = _learner(frame, rows.x, order, forced, directions, boosted, options, threads)
        problem = BoostProblem(boosted, outcomes, base, features[1:], offset, options.learning_rate)

        # These heads take their curves from held-out scores. Fitted ones flatter themselves, and would be too sure.
        rescored = isinstance(boosted.head, LogTimeHead | RankHead)
        rounds = options.n_rounds
        search = None
        if rounds is None:
            own = None if validation is None else [np.arange(n, len(rows))]
            folds = own or held_out_folds(frame, order, options.nfolds, random)
            seeds = random.integers(SEEDS, size=len(folds)).tolist()
            stretch = _STRETCH if trees and len(folds) > 1 and not rescored else 1
            search = validate(problem, folds, seeds, stretch, verbose)
            rounds = search.rounds
        # The mean of the folds' trees is smoother than a refit, and a validation set is never fitted.
        keeps_runs = trees or validation is not None
        if search is not None and keeps_runs:
            runs = search.runs
        else:
            runs = [boost(problem, rounds, int(random.integers(SEEDS)), verbose)]
        parts, gains = zip(*(run.booster.result(rounds) for run in runs), strict=True)
        learnt, *trends = (type(same[0]).mean(list(same)) for same in zip(*parts, strict=True))
        level = np.mean([run.level(rounds) for run in runs], axis=0)
        lines = Lines(forced, moments.mean, np.mean([run.coefficients(rounds) for run in runs], axis=0) / moments.sd)

        head = boosted.head
        if head.finishes:
            if search is not None and len(search.folds) > 1 and rescored:
                scores = search.scores
                fitted = outcomes.take(np.concatenate(search.folds))
            elif search is not None and keeps_runs:
                scores = boosted_sum([learnt, *trends, lines], frame.x, len(boosted.orders))[:, order[:n]]
                scores += 0 if offset is None else offset[:, :n]
            else:
                scores = runs[0].scores
            head = head.finish(boosted.scores(scores, level), fitted)

    fit = BoostFit(
        call=call.text,
        counts=Counts.of(frame),
        converged=_report_convergence(runs, search),
        design=frame.design,
        loss=spec.name,
        learner=learner,
        n_rounds=rounds,
        learning_rate=options.learning_rate,
        nfolds=0 if search is None else len(search.folds),
        _own_validation=validation is not None,
        _training=frame.detached(),
        _gains=np.bincount(frame.design.assign, np.sum(gains, axis=0), len(frame.design.terms)),
        _head=head,
        _level=level - shift,
        _basis=boosted.basis,
        _learnt=learnt,
        _trend=trends[0] if trends else None,
        _mandatory=lines,
        _history=_history(runs, search, head),
    )
    if not compared or search is None:
        return fit, 0.0
    return fit, _comparable_loss(boosted, search, outcomes)


def _comparable_loss(boosted: BoostedScores, search: BoostValidation, outcomes: Rows) -> float:
    """The held-out rows' loss at the best round, on a scale that owes nothing to the head or its bins."""
    held = outcomes.take(np.concatenate(search.folds))
    levels = np.array([run.level(search.best) for run in search.runs]).repeat(list(map(len, search.folds)), axis=0)
    curves = boosted.head.curves(boosted.basis @ search.scores + levels.T, held.index)
    return mean_loss(chances([curves], held.y, period_ends(held.y)), np.ones(1), case_weights(held))


def _all_rows(frame: ModelFrame, held: Rows | None) -> tuple[Rows, np.ndarray]:
    """The rows to fit and then any that are `held` for validation, and the order in which boosting takes them."""
    order = canonical_order(frame)
    if held is None:
        return frame, order
    parts = [replace(part.with_x(part.x), cluster=None) for part in (frame.detached(), held)]
    return Rows.concatenate(parts), np.append(order, len(frame) + canonical_order(held))


def _history(runs: list[BoostRun], validation: BoostValidation | None, head: LossHead) -> np.ndarray:
    """The training loss by round, and then any held-out loss."""
    if validation is None:
        return np.array([runs[0].losses])
    training = np.mean([run.losses for run in validation.runs], axis=0)
    held_out = np.array(validation.losses)
    if isinstance(head, CoxHead):  # its loss has a constant that grows with the rows, and would keep the two apart
        held_out += training[0] - held_out[0]
    return np.array([training, held_out])


def _report_convergence(runs: list[BoostRun], validation: BoostValidation | None) -> bool:
    """Whether the fit converged, with a warning if it did not."""
    finite = any(run.finite for run in runs)
    finished = validation is None or validation.finished
    if not finite:
        warn("survboost: a mandatory coefficient may be infinite, as when a group has no events", ConvergenceWarning)
    if not finished:
        warn(f"survboost was still improving after {MOST_ROUNDS:,} rounds: raise learning_rate", ConvergenceWarning)
    return finite and finished


def _offset(rows: Rows, order: np.ndarray, boosted: BoostedScores) -> tuple[np.ndarray | None, np.ndarray | float]:
    """The offset less its mean, as boosted scores, and what that mean is worth in the level."""
    if rows.offset is None:
        return None, 0.0
    offset = np.zeros((len(boosted.orders), len(order)))
    offset[0] = rows.offset[order] / boosted.basis[0, 0]
    mean = offset[0].mean()
    offset[0] -= mean
    return offset, mean * boosted.basis[:, 0]


def _learner(
    frame: ModelFrame,
    x: np.ndarray,
    order: np.ndarray,
    forced: np.ndarray,
    directions: np.ndarray,
    boosted: BoostedScores,
    options: BoostOptions,
    threads: int,
) -> BaseLearner:
    """The base learner, on the columns of `x` that are not `forced` into the mandatory part."""
    columns = np.delete(np.arange(x.shape[1]), forced)
    every = _SLOWER**boosted.orders
    rates = options.learning_rate / every
    if options.learner == "linear":
        return LinearLearner(x, order, columns, rates)
    if options.learner == "spline":
        return SplineLearner(x, order, columns, rates, options.df)
    if directions.any():
        directions = directions * risk_direction(boosted)
    guarded = not boosted.head.squares
    categories = frame.design.categories
    schedule = Schedule(options.learning_rate, every)
    trees = TreeLearner(x, order, columns, categories, schedule, directions, guarded, options.trees, threads)
    if not options.trees.trend:
        return trees
    numeric = np.setdiff1d(columns, [j for j, levels in categories.items() if len(levels) > 2])
    return WithTrend(trees, x, order, numeric, rates, _TREND_EVERY if is_large(frame) else 1, directions)
