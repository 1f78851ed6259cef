"""From a partial likelihood to a fit, for `coxph`, each of its causes, `crr` and Dask alike."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from survstat._util.errors import InputError
from survstat.data.rows import Rows, codes_of
from survstat.formula import Design, ModelFrame
from survstat.losses.cox import CoxLoss
from survstat.models.cox.base import PartialLikelihoodFit
from survstat.models.cox.mixed import MixedCoxProblem
from survstat.models.cox.problem import CoxLikelihood, CoxProblem, thread_pool_for
from survstat.optimize.likelihood import PenalisedFit
from survstat.results.counts import Counts
from survstat.results.random import with_effects
from survstat.results.regression import report_trouble
from survstat.results.smooths import Shrinkage
from survstat.results.variance import robust_covariance

Model = TypeVar("Model", bound=PartialLikelihoodFit)

MOST_COLUMNS = 5000  # at which each of the several matrices of columns x columns takes 200 MB
_LARGEST_VARIANCE = 1e200  # sums of squares stay finite below this


class CoxOptions(NamedTuple):
    """The checked options of a fit."""

    call: str
    label: str  # names the fit in warnings
    ties: str
    robust: bool
    ridge: float
    maxit: int
    n_jobs: int | None


def fit_frame(
    model: Callable[..., Model],
    frame: ModelFrame,
    training: Rows,
    loss: CoxLoss,
    start: np.ndarray,
    options: CoxOptions,
) -> Model:
    """Fit a checked frame in memory. The fit keeps the `training` rows, whose `loss` this is."""
    with thread_pool_for(frame.matrix, options.n_jobs) as pool, np.errstate(over="ignore", invalid="ignore"):
        if frame.design.random_terms:
            problem: CoxProblem = MixedCoxProblem(loss, frame, pool)
        else:
            problem = CoxProblem(loss, frame.matrix, frame.offset, pool, cluster=codes_of(frame.cluster))
        fit = fit_partial_likelihood(model, problem, frame.design, Counts.of(frame), training, start, options)
    if isinstance(problem, MixedCoxProblem):
        fit = replace(fit, _training=with_effects(training, problem.found.effects), _random=problem.found.effects)
    if options.ties != "exact":
        PartialLikelihoodFit._loss.give(fit, loss)
    return fit


def fit_partial_likelihood(
    model: Callable[..., Model],
    likelihood: CoxLikelihood,
    design: Design,
    counts: Counts,
    training: Rows | None,
    start: np.ndarray,
    options: CoxOptions,
) -> Model:
    """Find the optimum and its covariance. `model` is the class of the fit, with any fields of its own filled in."""
    names = design.names
    too_large = ~(likelihood.variances < _LARGEST_VARIANCE)
    if too_large.any():
        raise InputError(f"{names[too_large.argmax()]} is too large to be squared: rescale it")
    null_loglik = -likelihood.value(start)
    if not np.isfinite(null_loglik):
        raise InputError("the likelihood cannot be evaluated at the start: init or the offset is too extreme")
    found = likelihood.fit(start, likelihood.with_ridge(design.penalty, options.ridge), options.maxit)
    meat = likelihood.score_crossproduct(found.optimum.parameters) if options.robust else None
    return model(
        **fitted_fields(found, meat, design, names, start, options),
        counts=counts,
        ridge=options.ridge,
        null_loglik=null_loglik,
        _training=training,
        _centre=likelihood.centre,
        _penalty=found.penalty,
    )


def fitted_fields(
    found: PenalisedFit,
    meat: np.ndarray | None,
    design: Design,
    names: list[str],
    start: np.ndarray,
    options: CoxOptions,
) -> dict[str, Any]:
    """Those that a fit has with `tt()` or without. `meat` is the middle of the sandwich, if the fit is robust."""
    optimum = found.optimum
    return {
        "call": options.call,
        "converged": report_trouble(options.label, optimum, names) if options.maxit else optimum.converged,
        "design": design,
        "ties": options.ties,
        "loglik": found.loglik,
        "iterations": optimum.iterations,
        "_names": tuple(names),
        "_parameters": np.where(optimum.aliased, np.nan, optimum.parameters),
        "_covariance": optimum.covariance if meat is None else robust_covariance(optimum.covariance, meat),
        "_naive_covariance": None if meat is None else optimum.covariance,
        "_init": start,
        "_df": found.df,
        "_shrinkage": Shrinkage.of(design, found),
        "_n_jobs": options.n_jobs,
    }
