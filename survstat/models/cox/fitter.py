"""`coxph`: from a formula and a frame to a fit."""

from collections.abc import Mapping
from functools import partial
from typing import Any, TypeVar

import numpy as np

from survstat._util.arguments import choice, number, whole
from survstat._util.errors import InputError
from survstat.fitting.calls import describe_call
from survstat.fitting.checks import KINDS, check_response
from survstat.fitting.frames import read_frames
from survstat.formula import Design, ModelFrame, codes_of
from survstat.losses.cox import TIES, CoxLoss
from survstat.models.cox.cause_specific import CauseSpecificFit, coefficient_names, fit_causes, observed_causes
from survstat.models.cox.fit import CoxFit
from survstat.models.cox.problem import CoxSums, thread_pool_for
from survstat.models.transformation.estimate import estimate
from survstat.models.transformation.fit import IntervalCoxFit
from survstat.results.regression import read_init, report_trouble
from survstat.results.rows import Counts, Training
from survstat.results.variance import has_sampling_weights, is_robust

MOST_COLUMNS = 5000
Model = TypeVar("Model", bound=CoxFit)


def coxph(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    subset: Any = None,
    ties: str | None = None,
    robust: bool | None = None,
    init: Any = None,
    ridge: float = 0.0,
    maxit: int = 500,
    env: Mapping[str, Any] | None = None,
    n_jobs: int | None = None,
) -> CoxFit | IntervalCoxFit | CauseSpecificFit:
    """Fit Cox's proportional hazards model, or with a categorical status, one for the hazard of each cause.

    With left- or interval-censored rows there is no partial likelihood, so the full one is maximised.

    Args:
        formula: A `Surv` of any censoring type on the left. The right may have `strata()`, `cluster()` and `offset()`.
        data: A frame (Dask's too), a dict of columns or records.
        weights: Case weights: a column's name or an array.
        subset: The rows to use: a column's name, a mask or positions.
        ties: "efron", "breslow", or "exact" for the conditional likelihood of discrete time. As in R, the default
            is "efron", but "breslow" with competing risks.
        robust: Whether to use the sandwich variance. By default it is used with `cluster()`, with weights that
            are not whole numbers, and with competing risks.
        init: The coefficients to start from, and to test against; by default zeros.
        ridge: Subtracts ridge / 2 * sum((coefficient * its column's standard deviation)^2) from the log-likelihood,
            as R's `ridge(..., theta=ridge)` around all the columns does.
        maxit: The most iterations. With 0, the model is evaluated at `init`.
        env: Outside variables and functions that the formula names.
        n_jobs: The most threads; by default one for each core.
    """
    call = describe_call(coxph, locals())
    ridge = number("ridge", ridge, least=0)
    maxit = whole("maxit", maxit, least=0)
    specials = ("strata", "cluster", "offset")
    passed = {"specials": specials, "weights": weights, "subset": subset, "env": env}
    with read_frames(formula, data, n_jobs, fitter="coxph", most_columns=MOST_COLUMNS, **passed) as frames:
        counts = frames.counts
        names = frames.design.names
        competing = frames.ask(lambda frame: bool(frame.y.causes))
        ties = choice("ties", ("breslow" if competing else "efron") if ties is None else ties, TIES)
        robust = frames.ask(_check, ties, robust, has_sampling_weights(frames))
        if not frames.parts.in_memory:
            from survstat.distributed.cox import fit_spread

            return fit_spread(frames, init, robust=robust, call=call, ties=ties, ridge=ridge, maxit=maxit)
    frame = frames.parts.block
    training = Training.of(frame).clustered(robust)
    if counts.left or counts.interval:
        return estimate(IntervalCoxFit, frame, call, robust, read_init(init, names), ridge, maxit)
    fit_one = partial(fit_frame, call=call, ties=ties, ridge=ridge, maxit=maxit, n_jobs=n_jobs, model=CoxFit)
    if frame.y.cause is not None:
        start = read_init(init, coefficient_names(names, observed_causes(frame)))
        return fit_causes(frame, training, robust, start, fit_one)
    return fit_one(frame, training, robust=robust, start=read_init(init, names), label="coxph")


def fit_frame(
    frame: ModelFrame,
    training: Training,
    *,
    ties: str,
    n_jobs: int | None,
    model: type[Model],
    loss: CoxLoss | None = None,
    **options: Any,
) -> Model:
    """Fit a checked frame. A subclass has its own `loss`. The `options` are those of `fit_sums`."""
    with thread_pool_for(frame.x, n_jobs) as thread_pool, np.errstate(over="ignore", invalid="ignore"):
        loss = loss or CoxLoss(frame.y, codes_of(frame.strata), frame.weights, ties)
        problem = model._problem_type(loss, frame.x, frame.offset, thread_pool)
        cluster = codes_of(frame.cluster)
        fields: dict[str, Any] = {"counts": Counts.of(frame), "_training": training, "_n_jobs": n_jobs, "ties": ties}
        fit = fit_sums(problem, frame.design, cluster, model, **fields, **options)
    if ties != "exact":
        vars(fit)["_loss"] = loss
    return fit


def fit_sums(
    problem: CoxSums,
    design: Design,
    cluster: np.ndarray | None,
    model: type[Model],
    *,
    robust: bool,
    start: np.ndarray,
    label: str,
    ridge: float,
    maxit: int,
    **fields: Any,
) -> Model:
    """Find the optimum and its covariance. `label` names the fit in warnings, and `fields` go to the `model`."""
    names = design.names
    if not (sized := problem.variances < 1e200).all():
        raise InputError(f"{names[sized.argmin()]} is too large to be squared: rescale it")
    initial = problem.value(start)
    if not np.isfinite(initial):
        raise InputError("the likelihood cannot be evaluated at the start: init or the offset is too extreme")
    optimum, loglik, df = problem.fit(start, ridge, maxit)
    beta = optimum.parameters
    covariance = optimum.covariance
    if robust:
        covariance = covariance @ problem.score_spread(beta, cluster) @ covariance
    return model(
        converged=report_trouble(label, optimum, names) if maxit else optimum.converged,
        design=design,
        ridge=ridge,
        loglik=loglik,
        null_loglik=-initial,
        iterations=optimum.iterations,
        _names=tuple(names),
        _parameters=np.where(optimum.aliased, np.nan, beta),
        _covariance=covariance,
        _naive_covariance=optimum.covariance if robust else None,
        _init=start,
        _centre=problem.centre,
        _df=df,
        **fields,
    )


def _check(frame: ModelFrame, ties: str, robust: bool | None, sampled: bool) -> bool:
    """Refuse what `ties` cannot do. Returns whether the variance is robust, with R's default."""
    y = frame.y
    counts = frame.y.counts()
    exact = ties == "exact"
    if (counts["left"] or counts["interval"]) and ties != "efron":
        raise InputError(f"ties={ties!r} has no meaning with left- or interval-censored rows: leave it out")
    check_response(y, "coxph", KINDS, frame.rows, cluster=frame.cluster)
    if exact and frame.weights is not None and (frame.weights != 1).any():
        raise InputError("ties='exact' does not support weights")
    robust = is_robust(robust, frame, sampled or (y.cause is not None and not exact))
    if robust and exact:
        raise InputError("ties='exact' has no robust variance, so it supports neither cluster() nor robust=True")
    return robust
