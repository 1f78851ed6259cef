"""`survboost`: from a formula and a frame to a fit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from survstat._util.arguments import generator
from survstat._util.errors import ConvergenceWarning, InputError, warn
from survstat._util.threads import serial_blas, thread_count
from survstat.data.holdout import canonical_order, validation_folds
from survstat.fitting.calls import describe_call, keeps_gaps
from survstat.formula import ModelFrame, model_frame
from survstat.learners.boost.componentwise import LinearLearner, Lines
from survstat.learners.boost.fit import BoostFit, read_learner
from survstat.learners.boost.growing import TreeLearner
from survstat.learners.boost.learner import Learner
from survstat.learners.boost.options import (
    Options,
    check_frame,
    default_loss,
    event_units,
    is_large,
    mandatory_columns,
    read_names,
    read_options,
)
from survstat.learners.boost.problem import MOST_ROUNDS, Problem, boost, validate
from survstat.learners.boost.splines import SplineLearner
from survstat.learners.boost.trend import WithTrend
from survstat.learners.heads import BoostedScores, BoostingLossSpec, CoxHead, LogTimeHead, RankHead, Targets
from survstat.linear.standardise import standardise
from survstat.results.fit import Env
from survstat.results.rows import Counts, Training

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_FOLDS = 5
_TREND_EVERY = 5  # rounds, on large data
_DECAY = 0.5  # of the learning rate, with each degree in time


@keeps_gaps(lambda given: read_names(given["mandatory"]) if read_learner(given["learner"]) == "tree" else None)
def survboost(
    formula: str,
    data: Any,
    loss: str | None = None,
    learner: str = "tree",
    *,
    mandatory: str | Sequence[str] | None = None,
    n_rounds: int | None = None,
    learning_rate: float = 0.1,
    nfolds: int | None = None,
    max_depth: int | None = None,
    min_leaf: int | None = None,
    subsample: float | None = None,
    colsample: float | None = None,
    ridge: float | None = None,
    splits: str | None = None,
    trend: bool | None = None,
    df: float | None = None,
    breaks: ArrayLike | None = None,
    time_degree: int | None = None,
    weights: str | ArrayLike | None = None,
    subset: str | ArrayLike | None = None,
    env: Env = None,
    seed: int | None = 0,
    n_jobs: int | None = None,
    verbose: bool | None = False,
) -> BoostFit:
    """Fit a survival model by gradient boosting.

    Args:
        formula: As in R: "Surv(time, status) ~ .". `cluster()` keeps a subject's rows in one validation fold.
        data: A frame, a dict of columns or a list of records. Trees keep the rows that lack some covariates.
        loss: "cox", "weibull", "lognormal", "loglogistic", "ipcw", "buckley-james", "cindex", "mtlr" or "piecewise".
            By default it is "piecewise" for trees and "cox" for the other learners, unless the data need another.
        learner: "tree", which needs LightGBM; or "linear" or "spline", which change one column's effect in a round.
        mandatory: Terms of the formula that get linear effects without any shrinkage.
        n_rounds: By default it is chosen by validation.
        learning_rate: The share of a full step that a round takes.
        nfolds: The folds of validation: by default 5, or on large data, a single tenth of the rows.
        max_depth: Of a tree; by default 3.
        min_leaf: The fewest rows in a leaf, as LightGBM estimates them from their curvature; by default 20.
        subsample: The share of the rows that a round's trees see; by default 1.
        colsample: The share of the columns that a tree sees: by default 1, or on large data a third, but at least 8.
        ridge: The penalty on a leaf's squared value, as a number of events; by default 30.
        splits: "random" tries one threshold of each column, which gives smoother fits. "best" tries them all, and is
            the default on large data, which means over 20,000 rows and 5,000 events (or clusters with one).
        trend: Whether trees are joined by linear steps in the numeric columns, as they are by default.
        df: The degrees of freedom of a round's spline; by default 4.
        breaks: For "piecewise" and "mtlr", the times between bins. By default they are quantiles of the events.
        time_degree: For those losses, the degree of the polynomial by which effects change with time; by default 3.
        weights: Case weights, as a column name or an array. Only their ratios matter.
        subset: The rows to use, as a column name, a mask or positions.
        env: Outside variables and functions that the formula names.
        seed: For the folds and the trees' draws.
        n_jobs: The most threads; by default one for each core. Results do not depend on it.
        verbose: True shows progress at once, False once the fit has taken two seconds, and None never.
    """
    call = describe_call(survboost, locals())
    given = dict(locals())
    learner = read_learner(learner)
    names = read_names(mandatory)
    spec = None if loss is None else BoostingLossSpec.named(loss)
    random = generator(seed)
    threads = thread_count(n_jobs)
    trees = learner == "tree"
    frame = model_frame(
        formula,
        data,
        fitter="survboost",
        specials=("strata", "cluster", "offset"),
        weights=weights,
        subset=subset,
        env=env,
        codes=trees,
        keep_missing="seen" if trees else "none",
        linear=names,
    )
    spec = spec or BoostingLossSpec.named(default_loss(Targets.of(frame), frame.offset is not None, trees))
    options = read_options(given, spec, learner, frame)
    check_frame(frame, spec, trees)

    with serial_blas(), np.errstate(over="ignore", under="ignore", invalid="ignore"):  # each round checks its loss
        order = canonical_order(frame)
        targets = Targets.of(frame).take(order)
        if targets.weights is not None:
            targets = targets._replace(weights=targets.weights / targets.weights.mean())
        boosted = spec.head.boosted_scores(spec.name, targets, **options.of_loss)
        forced = mandatory_columns(frame, names, spec)
        features, moments = standardise(frame.x[:, forced][order], targets.case_weights, True)
        offset, shift = _offset(frame, order, boosted)
        base = _learner(learner, frame, order, forced, boosted, options, threads)
        problem = Problem(boosted, targets, base, features[1:], offset, options.rate)

        rounds = options.rounds
        held = []
        found = None
        if rounds is None:
            held = _folds(frame, order, options.nfolds, random)
            found = validate(problem, held, random.integers(2**31, size=len(held)).tolist(), verbose)
            rounds = found.best
        runs = found.runs if found and trees else [boost(problem, rounds, int(random.integers(2**31)), verbose)]
        parts, gains = zip(*(run.grower.result(rounds) for run in runs), strict=True)
        functions = tuple(type(same[0]).mean(list(same)) for same in zip(*parts, strict=True))
        level = np.mean([run.level(rounds) for run in runs], axis=0)
        lines = Lines(forced, moments.mean, np.mean([run.coefficients(rounds) for run in runs], axis=0) / moments.sd)

        head = boosted.head
        if head.finishes:
            if found and len(held) > 1 and isinstance(head, LogTimeHead | RankHead):
                # Fitted scores flatter themselves, and would give curves that are too sure.
                scores = found.scores
                targets = targets.take(np.concatenate(held))
            elif found and trees:
                scores = np.zeros((len(boosted.orders), len(order)))
                for part in (*functions, lines):
                    part.add(frame.x, scores)
                scores = scores[:, order] + (0 if offset is None else offset)
            else:
                scores = runs[0].scores
            head = head.finish(boosted.scores(scores, level), targets)

    history = [np.mean([run.losses for run in (found.runs if found else runs)], axis=0)]
    if found:  # Cox's loss has a constant that grows with the rows, and would keep the two curves apart
        history.append(np.array(found.losses) + (history[0][0] - found.losses[0] if isinstance(head, CoxHead) else 0))
    finite = any(run.finite for run in runs)
    finished = found is None or found.finished
    if not finite:
        warn("survboost: a mandatory coefficient may be infinite, as when a group has no events", ConvergenceWarning)
    if not finished:
        warn(f"survboost was still improving after {MOST_ROUNDS:,} rounds: raise learning_rate", ConvergenceWarning)
    return BoostFit(
        call=call,
        counts=Counts.of(frame),
        converged=finite and finished,
        design=frame.design,
        loss=spec.name,
        n_rounds=rounds,
        learning_rate=options.rate,
        nfolds=len(held),
        _training=Training.of(frame),
        _stored_importance=np.bincount(frame.design.assign, np.sum(gains, axis=0), len(frame.design.terms)),
        _head=head,
        _level=level - shift,
        _basis=boosted.basis,
        _functions=functions,
        _mandatory=lines,
        _history=np.array(history),
    )


def _offset(
    frame: ModelFrame, order: np.ndarray, boosted: BoostedScores
) -> tuple[np.ndarray | None, np.ndarray | float]:
    """The offset less its mean, as boosted scores, and what that mean is worth in the level."""
    if frame.offset is None:
        return None, 0.0
    offset = np.zeros((len(boosted.orders), len(order)))
    offset[0] = frame.offset[order] / boosted.basis[0, 0]
    mean = offset[0].mean()
    offset[0] -= mean
    return offset, mean * boosted.basis[:, 0]


def _learner(
    name: str,
    frame: ModelFrame,
    order: np.ndarray,
    forced: np.ndarray,
    boosted: BoostedScores,
    options: Options,
    threads: int,
) -> Learner:
    columns = np.delete(np.arange(frame.x.shape[1]), forced)
    rates = options.rate * _DECAY**boosted.orders
    if name == "linear":
        return LinearLearner(frame.x, order, columns, rates)
    if name == "spline":
        return SplineLearner(frame.x, order, columns, rates, options.df)
    guarded = not boosted.head.squares
    categories = frame.design.categories
    trees = TreeLearner(frame.x, order, columns, categories, rates, guarded, options.trees, threads)
    numeric = np.setdiff1d(columns, [j for j, levels in categories.items() if len(levels) > 2])
    every = _TREND_EVERY if is_large(frame) else 1
    return WithTrend(trees, frame.x, order, numeric, rates, every) if options.trees.trend else trees


def _folds(frame: ModelFrame, order: np.ndarray, asked: int | None, random: np.random.Generator) -> list[np.ndarray]:
    """The positions, in `order`, of the rows of each fold that is held out."""
    units = event_units(frame)
    event = frame.y.event[order]
    what = "events" if frame.cluster is None else "clusters with events"
    if units < (asked or 2):
        cure = "lower nfolds" if units > 1 else "give n_rounds"
        raise InputError(f"validation needs {asked or 2} or more {what}, but there are {units}: {cure}")
    large = asked is None and is_large(frame)
    count = 10 if large else asked or min(_FOLDS, units)
    folds = validation_folds(frame, count, random)[order]
    held = [np.flatnonzero(folds == k) for k in range(1 if large else count)]
    if any(np.count_nonzero(event[rows]) == np.count_nonzero(event) for rows in held):
        raise InputError(f"there are too few {what} for validation: give n_rounds")
    return [rows for rows in held if len(rows)]
