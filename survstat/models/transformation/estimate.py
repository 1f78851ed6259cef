"""From a model frame to a fit, for both links."""

from typing import TypeVar

import numpy as np

from survstat._util.errors import InputError
from survstat.data.rows import Rows, codes_of
from survstat.fitting.checks import KINDS, check_response
from survstat.formula import ModelFrame
from survstat.formula.limits import check_columns
from survstat.linear.standardise import check_magnitude
from survstat.models.transformation.baseline import IntervalBaseline
from survstat.models.transformation.fit import TransformationFit
from survstat.models.transformation.mixed import add_effects
from survstat.models.transformation.problem import TransformationProblem, problem_of, with_ridge
from survstat.results.counts import Counts
from survstat.results.random import NO_EFFECTS, with_effects
from survstat.results.regression import report_trouble
from survstat.results.smooths import Shrinkage
from survstat.results.variance import cluster_effect, sandwich

F = TypeVar("F", bound=TransformationFit)
MOST_COLUMNS = 2000  # the columns are held dense, and each costs a solve in the baseline
_STRATA_ALWAYS_ALLOWED = 2


def _check(frame: ModelFrame, fitter: str) -> None:
    y = frame.y
    strata = len(frame.design.strata_levels)
    check_response(y, fitter, KINDS - {"causes"}, frame.rows)
    check_columns(frame.matrix.shape[1], fitter, MOST_COLUMNS)
    # The bias grows as strata / rows and the standard error shrinks as 1 / sqrt(rows). Here they are about equal.
    size = len(y) if frame.weights is None else max(len(y), frame.weights.sum())
    most = max(int(np.sqrt(size) / 2), _STRATA_ALWAYS_ALLOWED)
    if strata > most and frame.matrix.shape[1]:
        raise InputError(
            f"strata() makes {strata:,} strata, but these rows allow {most:,}. {fitter} estimates a baseline for each "
            "here, and so many would inflate the coefficients: merge them, or use cluster()"
        )
    check_magnitude(frame.matrix, frame.design.names)


def _design_effects(problem: TransformationProblem, beta: np.ndarray, rows: Rows) -> np.ndarray:
    """How many times sampling weights and clusters raise the variance of each stratum's baseline."""
    strata = rows.stratum_codes()
    scores = np.empty(len(rows))
    scores[problem.order] = problem.at(beta).gradient
    sampled = np.bincount(strata, scores**2)
    counted = sampled if rows.weights is None else np.bincount(strata, scores**2 / rows.weights)
    effects = np.divide(sampled, counted, out=np.ones(len(sampled)), where=counted > 0)
    if rows.cluster is None:
        return effects
    totals = np.bincount(rows.cluster.codes, scores)
    return effects * cluster_effect(float(totals @ totals), sampled.sum())


def estimate(
    model: type[F], frame: ModelFrame, call: str, robust: bool, start: np.ndarray, ridge: float, maxit: int
) -> F:
    """Fit `model`, whose arguments have been checked."""
    names = frame.design.names
    _check(frame, model._fitter_name)
    with problem_of(frame, model.odds) as problem:
        null_loglik = -problem.at(np.zeros(len(names))).value
        if not np.isfinite(null_loglik - problem.at(start).value):
            raise InputError("the likelihood cannot be evaluated at the start: init or the offset is too extreme")
        result = problem.fit(start, with_ridge(frame.design.penalty, ridge, frame), maxit)
        effects = NO_EFFECTS
        if frame.design.random_terms:
            result, effects = add_effects(frame, model.odds, result, maxit)[:2]
            frame = with_effects(frame, effects)
            problem = TransformationProblem(frame, model.odds)
        optimum = result.optimum
        beta = optimum.parameters
        covariance = optimum.covariance
        design_effects = None
        if robust:
            scores = problem.score_residuals(beta)
            if frame.weights is not None:
                scores *= frame.weights
            covariance = sandwich(covariance, scores, codes_of(frame.cluster))
            design_effects = _design_effects(problem, beta, frame)
        baseline = IntervalBaseline.of(problem, beta, design_effects)

    return model(
        call=call,
        counts=Counts.of(frame),
        converged=report_trouble(model._fitter_name, optimum, names) if maxit else optimum.converged,
        design=frame.design,
        ridge=ridge,
        loglik=result.loglik,
        null_loglik=null_loglik,
        iterations=optimum.iterations,
        _training=frame.detached().clustered(robust),
        _names=tuple(names),
        _parameters=np.where(optimum.aliased, np.nan, beta),
        _covariance=covariance,
        _naive_covariance=optimum.covariance if robust else None,
        _df=result.df,
        _shrinkage=Shrinkage.of(frame.design, result),
        _means=np.where(frame.matrix.indicators(), 0.0, frame.matrix.means(frame.weights)),
        _centres=problem.centres,
        _baseline=baseline,
        _random=effects,
    )
