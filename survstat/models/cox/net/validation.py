"""Scoring a path on held-out rows, and the lambda at which a default path stands."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from survstat._util.arguments import has_fractions
from survstat._util.threads import ThreadPool
from survstat.data.holdout import validation_folds
from survstat.formula import ModelFrame
from survstat.losses.concordance import count_pairs
from survstat.models.cox.net.problem import SATURATED, NetProblem, Outcomes, PartialLikelihood, Penalty
from survstat.optimize.coordinate_steps import combine

FOLD_TOLERANCE = 3e-5  # a fold's coefficients are only scored, which needs fewer of their digits
_FOLDS = 5
_AMPLE_EVENTS = 100  # for each column. Overfitting then costs under 0.005 of log-likelihood for each event
_MOST_COPIES = 5  # of the mean row, beyond which whole weights would take too much memory as rows
_DECISIVE = 20.0  # a rise in a fold's deviance that chance gives with odds of about exp(-10)


def held_out_path(
    problem: NetProblem,
    x: np.ndarray,
    outcomes: Outcomes,
    test: np.ndarray,
    lambdas: np.ndarray,
    may_saturate: bool,
    loss: str,
) -> Iterator[tuple[float, float, bool]]:
    """The measure on the `test` rows at each lambda in turn, the weight behind it, and whether that fit converged."""
    weight = len(test) if outcomes.weights is None else float(outcomes.weights[test].sum())
    measure = _measure(loss, outcomes, problem, test, weight)
    steps = problem.path(lambdas)
    columns = np.ascontiguousarray(x.T)
    ended = False
    for _ in lambdas:
        if not ended:  # after which, as in glmnet, the fold's last fit stands for the smaller lambdas
            step = next(steps)
            scores = combine(columns, problem.centre, step.beta * problem.units)
            value = measure(scores if outcomes.offset is None else scores + outcomes.offset, step.loglik)
            ended = (may_saturate and step.explained > SATURATED) or not (step.converged or step.diverging is not None)
        yield value, weight, step.converged


def _measure(
    loss: str, outcomes: Outcomes, problem: NetProblem, test: np.ndarray, weight: float
) -> Callable[[np.ndarray, float], float]:
    """The held-out measure as a function of every row's score and the training rows' log-likelihood."""
    if not len(test):
        return lambda scores, loglik: np.nan
    if loss == "concordance":
        y, strata, weights, _ = outcomes.take(test)
        return lambda scores, loglik: count_pairs(y, scores[test], strata, weights, rounded=True, n_jobs=1).c
    rows = np.concatenate([problem.rows, test])
    least = problem.loss.least
    both = PartialLikelihood(outcomes.take(rows), problem.loss.cox.ties)
    return lambda scores, loglik: (both.deviance(scores[rows]) + 2 * (loglik + least)) / weight


def _with_weights_as_rows(frame: ModelFrame) -> ModelFrame:
    """Whole weights become copies, so that both give the same folds."""
    weights = frame.weights
    if weights is None or has_fractions(weights) or weights.mean() > _MOST_COPIES:
        return frame
    return replace(frame.take(np.repeat(np.arange(len(weights)), weights.astype(np.intp))), weights=None)


def choose_lambda(
    frame: ModelFrame, penalty: Penalty, ties: str, lambdas: np.ndarray, thread_pool: ThreadPool
) -> float:
    """The one of `lambdas` with the least cross-validated deviance, or the last if the data are too ample to overfit.

    The costly end of the path is left unscored once a fold has clearly begun to overfit.
    """
    frame = _with_weights_as_rows(frame)
    event = frame.y.event
    if len(lambdas) == 1 or np.count_nonzero(event) >= _AMPLE_EVENTS * frame.x.shape[1]:
        return float(lambdas[-1])
    outcomes = Outcomes.of(frame)
    folds = validation_folds(frame, _FOLDS, np.random.default_rng(0))
    mean_weight = 1.0 if frame.weights is None else frame.weights.mean()
    total = np.zeros(len(lambdas))
    for fold in np.unique(folds):
        train = np.flatnonzero(folds != fold)
        test = np.flatnonzero(folds == fold)
        if not event[train].any():
            continue
        problem = NetProblem(frame.x, outcomes, train, penalty, ties, thread_pool, FOLD_TOLERANCE)
        deviances = []
        for value, weight, _ in held_out_path(
            problem, frame.x, outcomes, test, lambdas[: len(total)], True, "deviance"
        ):
            deviances.append(value * weight / mean_weight)
            if deviances[-1] > min(deviances) + _DECISIVE:
                break
        total = total[: len(deviances)] + deviances
    return float(lambdas[np.nan_to_num(total, nan=np.inf).argmin()])
