"""`survboost`: from a formula and a frame to a fit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from survstat._util.arguments import generator
from survstat._util.errors import ConvergenceWarning, warn
from survstat._util.threads import serial_blas, thread_count
from survstat.data.holdout import canonical_order
from survstat.data.rows import Rows
from survstat.data.types import Data, PerRow
from survstat.fitting.declaration import Arguments, Call, Declaration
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
    default_loss,
    is_large,
    mandatory_columns,
    read_names,
    read_options,
)
from survstat.learners.boost.problem import BoostProblem, BoostRun, boost
from survstat.learners.boost.splines import SplineLearner
from survstat.learners.boost.trend import WithTrend
from survstat.learners.boost.validation import MOST_ROUNDS, BoostValidation, held_out_folds, validate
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
from survstat.results.fit import Env

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_TREND_EVERY = 5  # rounds, on large data, where trees learn lines well enough and a step costs a pass over the columns
_STRETCH = 1.25  # of the rounds that are best for one fold. The mean of the folds has less noise, and can take more
_SLOWER = 2  # times, with each degree in time, so that steady effects are learnt first. Trees come that much less often


def _grows_trees(given: Arguments) -> bool:
    return read_learner(given["learner"]) == "tree"


@Declaration(
    specials=("strata", "cluster", "offset"),
    codes=_grows_trees,
    keep_missing=lambda given: "seen" if _grows_trees(given) else "none",
    linear=lambda given: read_names(given["mandatory"]),
)
def survboost(
    call: Call,
    formula: str,
    data: Data,
    loss: str | None = None,
    learner: str = "tree",
    *,
    mandatory: str | Sequence[str] | None = None,
    monotone: Mapping[str, int] | None = None,
    n_rounds: int | None = None,
    learning_rate: float | None = None,
    nfolds: int | None = None,
    validation: Data | None = None,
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
    weights: PerRow | None = None,
    subset: PerRow | None = None,
    env: Env = None,
    seed: int | None = 0,
    n_jobs: int | None = None,
    verbose: bool | None = False,
) -> BoostFit:
    """Fit a survival model by gradient boosting: many small steps down the gradient of a loss.

    The steps are regression trees, straight lines or splines, and validation chooses their number. Some defaults change
    on large data, which have over 10,000 rows and 5,000 events (or clusters with an event). An argument that belongs to
    another loss or learner is refused.

    Parameters
    ----------
    formula : str
        As in R: "Surv(time, status) ~ .". `cluster()` keeps a subject's rows in one validation fold.
    data : DataFrame
        A frame, a dict of columns or a list of records. Trees keep the rows that lack some covariates.
    loss : str, optional
        "piecewise" and "mtlr" let effects change with time. "cox" boosts a log hazard ratio; "weibull", "lognormal",
        "loglogistic", "ipcw" and "buckley-james" a log time; and "cindex" a rank. By default it is "piecewise" for
        trees, or "mtlr" with up to 300 events, and "cox" for the other learners, unless the data need another.
    learner : {"tree", "linear", "spline"}
        Trees need LightGBM. The other two change one column's effect in a round.
    mandatory : str or list of str, optional
        Terms of the formula that get linear effects without any shrinkage.
    monotone : dict, optional
        For trees: by term, 1 if the risk may never fall as the term rises, or -1 if it may never rise.
    n_rounds : int, optional
        By default it is chosen by validation.
    learning_rate : float, optional
        The share of a full step that a round takes: by default 0.1, or 0.35 for trees on large data.
    nfolds : int, optional
        The folds of validation: by default 5, or on large data, a single tenth of the rows.
    validation : DataFrame, optional
        Other rows, with their outcomes, by which to choose the rounds in place of folds. They are not fitted.
    max_depth : int, optional
        Of a tree; by default 3, or 4 on large data. A tree also has at most 255 leaves.
    min_leaf : int, optional
        The fewest rows in a leaf, as LightGBM estimates them from their curvature. By default it is 20, or a tenth of
        the rows if that is less.
    subsample : float, optional
        The share of the rows that a round's trees see; by default 1.
    colsample : float, optional
        The share of the columns that a tree sees: by default 1, or on large data a third, but at least 32 columns.
    ridge : float, optional
        The penalty on a leaf's squared value: a leaf with this many events is shrunk by half. By default 10, or 150
        on large data.
    splits : {"random", "best"}, optional
        "random" tries one threshold of each column, which gives smoother fits. "best" tries all of its bins, and is
        the default on large data.
    trend : bool, optional
        Whether trees are joined by linear steps in the numeric columns, as they are by default. On large data, after
        the first rounds, there is one in every fifth.
    df : float, optional
        The degrees of freedom of a round's spline; by default 4.
    breaks : array-like, optional
        For "piecewise" and "mtlr", the times between bins. By default they are quantiles of the events.
    time_degree : int, optional
        For those losses, the degree of the polynomial by which effects change with time; by default 3.
    weights : str or array-like, optional
        Case weights, as a column name or an array. Only their ratios matter.
    subset : str or array-like, optional
        The rows to use, as a column name, a mask or positions.
    env : mapping, optional
        Outside variables and functions that the formula names.
    seed : int or None
        For the folds and the trees' draws.
    n_jobs : int, optional
        The most threads; by default one for each core. Results do not depend on it.
    verbose : bool or None
        True shows progress at once, False once the work has taken two seconds, and None never.

    Returns
    -------
    BoostFit
        It has `summary`, `predict`, `curves`, `importance`, `partial_dependence`, `history` and `save`.

    See Also
    --------
    survforest : Trees that are averaged, not boosted.
    coxnet : A sparse linear model by the lasso.

    References
    ----------
    Friedman (2001). Greedy function approximation: a gradient boosting machine. Annals of Statistics 29.

    Bühlmann and Hothorn (2007). Boosting algorithms: regularization, prediction and model fitting. Statistical Science
    22.

    Binder and Schumacher (2008). Allowing for mandatory covariates in boosting estimation of sparse high-dimensional
    survival models. BMC Bioinformatics 9.

    Examples
    --------
    >>> import survstat as ss
    >>> veteran = ss.datasets.load("veteran")
    >>> fit = ss.survboost("Surv(time, status) ~ karno + age", veteran, learner="spline", n_rounds=30)
    >>> fit.curves({"karno": [30, 80], "age": [60, 60]}).survival([60]).round(1).tolist()
    [[0.2], [0.7]]
    """
    learner = read_learner(learner)
    names = read_names(mandatory)
    spec = None if loss is None else BoostingLossSpec.named(loss)
    random = generator(seed)
    threads = thread_count(n_jobs)
    trees = learner == "tree"
    frame = call.read()
    spec = spec or BoostingLossSpec.named(default_loss(frame, trees, bool(names)))
    options = read_options(call, learner, spec, frame)
    check_frame(frame, spec, trees)
    forced = mandatory_columns(frame, names, spec)
    directions = read_monotone(monotone, frame.design, forced)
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

    return BoostFit(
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
