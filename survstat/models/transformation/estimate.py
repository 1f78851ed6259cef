"""From a model frame to a fit, for both links."""

from typing import TypeVar

import numpy as np

from survstat._util.errors import InputError
from survstat.fitting.checks import KINDS, check_response
from survstat.formula import ModelFrame, codes_of
from survstat.formula.limits import check_columns
from survstat.linear.products import indicators
from survstat.linear.standardise import check_magnitude
from survstat.models.transformation.baseline import Baseline
from survstat.models.transformation.fit import TransformationFit, penalty_of, problem_of
from survstat.models.transformation.problem import TransformationProblem
from survstat.results.regression import report_trouble
from survstat.results.rows import Counts, Training
from survstat.results.variance import cluster_effect, sandwich

F = TypeVar("F", bound=TransformationFit)
MOST_COLUMNS = 2000


def _check(frame: ModelFrame, fitter: str) -> None:
    y = frame.y
    strata = len(frame.design.strata_levels)
    check_response(y, fitter, KINDS - {"causes"}, frame.rows)
    check_columns(frame.x.shape[1], fitter, MOST_COLUMNS)
    # The bias grows as strata / rows and the standard error shrinks as 1 / sqrt(rows). Here they are about equal.
    most = max(int(np.sqrt(max(len(y), 0 if frame.weights is None else frame.weights.sum())) / 2), 2)
    if strata > most and frame.x.shape[1]:
        raise InputError(
            f"strata() makes {strata:,} strata, but these rows allow {most:,}. {fitter} estimates a baseline for each "
            "here, and so many would inflate the coefficients: merge them, or use cluster()"
        )
    check_magnitude(frame.x, frame.design.names)


def _design_effects(
    problem: TransformationProblem, beta: np.ndarray, frame: ModelFrame, strata: np.ndarray
) -> np.ndarray:
    """How many times sampling weights and clusters raise the variance of each stratum's baseline."""
    scores = np.empty(len(strata))
    scores[problem.order] = problem.at(beta).gradient
    sampled = np.bincount(strata, scores**2)
    counted = sampled if frame.weights is None else np.bincount(strata, scores**2 / frame.weights)
    effects = np.divide(sampled, counted, out=np.ones(len(sampled)), where=counted > 0)
    if frame.cluster is None:
        return effects
    totals = np.bincount(frame.cluster.codes, scores)
    return effects * cluster_effect(float(totals @ totals), sampled.sum())


def estimate(
    model: type[F], frame: ModelFrame, call: str, robust: bool, start: np.ndarray, ridge: float, maxit: int
) -> F:
    """Fit `model`, whose arguments have been checked."""
    fitter = "propodds" if model.odds else "coxph"
    names = frame.design.names
    y = frame.y
    _check(frame, fitter)
    ends = np.full(max(len(frame.design.strata_levels), 1), -np.inf)
    strata = np.zeros(len(y), np.intp) if frame.strata is None else frame.strata.codes
    np.maximum.at(ends, strata, np.where(y.event, y.upper, y.lower))

    with problem_of(frame, model.odds) as problem:
        null = problem.at(np.zeros(len(names))).value
        if not np.isfinite(null + problem.at(start).value):
            raise InputError("the likelihood cannot be evaluated at the start: init or the offset is too extreme")
        optimum, loglik, df = problem.fit(start, penalty_of(frame.x, ridge), maxit)
        beta = optimum.parameters
        covariance = optimum.covariance
        if robust:
            scores = problem.score_residuals(beta)
            scores *= 1 if frame.weights is None else frame.weights
            covariance = sandwich(covariance, scores, codes_of(frame.cluster))
        effects = _design_effects(problem, beta, frame, strata) if robust else np.ones(len(ends))
        baseline = Baseline.of(problem, beta, ends, effects)
        columns = np.ascontiguousarray(frame.x.T)
        weights = np.ones(len(y)) if frame.weights is None else frame.weights
        means = np.where(indicators(columns), 0.0, columns @ weights / weights.sum())

    return model(
        call=call,
        counts=Counts.of(frame),
        converged=report_trouble(fitter, optimum, names) if maxit else optimum.converged,
        design=frame.design,
        ridge=ridge,
        loglik=loglik,
        null_loglik=-null,
        iterations=optimum.iterations,
        _training=Training.of(frame).clustered(robust),
        _names=tuple(names),
        _parameters=np.where(optimum.aliased, np.nan, beta),
        _covariance=covariance,
        _naive_covariance=optimum.covariance if robust else None,
        _df=float(df),
        _means=means,
        _centres=problem.centres,
        _baseline=baseline,
    )
