"""`aftrank`: from a formula and a frame to a fit."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from survstat._util.arguments import choice, whole
from survstat._util.errors import ConvergenceWarning, InputError, warn
from survstat._util.report import listing
from survstat._util.threads import ThreadPool
from survstat.curves.accelerated import residual_curve
from survstat.fitting.calls import describe_call
from survstat.fitting.checks import check_response
from survstat.formula import ModelFrame, codes_of, model_frame
from survstat.linear.standardise import check_magnitude
from survstat.models.aftrank import buckley_james, gehan, variance
from survstat.models.aftrank.fit import METHODS, AFTRankFit
from survstat.models.aftrank.problem import Problem, Solution
from survstat.models.aftrank.rounding import check_rounding
from survstat.results.fit import Env
from survstat.results.rows import Counts, Training
from survstat.results.variance import is_robust, sandwich

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

MOST_COLUMNS = 500


def aftrank(
    formula: str,
    data: Any,
    method: str = "gehan",
    *,
    robust: bool | None = None,
    maxit: int = 2000,
    weights: str | ArrayLike | None = None,
    subset: str | ArrayLike | None = None,
    env: Env = None,
    n_jobs: int | None = None,
) -> AFTRankFit:
    """Fit log T = x'b + error to right-censored times, with no distribution assumed for the error.

    Args:
        formula: As in R: "Surv(time, status) ~ age + sex". It may have `offset()`, in log time, and `cluster()`.
        data: A frame, a dict of columns or a list of records. Rows with missing values are dropped.
        method: "gehan", the rank estimator, or "buckley-james", least squares with censored times imputed.
        robust: Whether each row, or each cluster, is one unit in the variance whatever its weight. By default it is
            with `cluster()`, or with weights that are not whole numbers. Otherwise a weight of 2 counts as two rows.
        maxit: The most iterations: of Buckley-James, or at each stage of Gehan's minimisation.
        weights: Case weights, as a column name or an array.
        subset: The rows to use, as a column name, a mask or positions.
        env: Outside variables and functions that the formula names.
        n_jobs: The most threads; by default one for each core. Results do not depend on it.
    """
    call = describe_call(aftrank, locals())
    method = choice("method", method, list(METHODS))
    maxit = whole("maxit", maxit, least=1)
    thread_pool = ThreadPool(n_jobs)
    specials = ("cluster", "offset")
    frame = model_frame(
        formula,
        data,
        fitter="aftrank",
        specials=specials,
        weights=weights,
        subset=subset,
        env=env,
        most_columns=MOST_COLUMNS,
    )
    counts = Counts.of(frame)
    names = frame.design.names
    event = frame.y.event
    _check(frame)
    robust = is_robust(robust, frame)
    offset = 0.0 if frame.offset is None else frame.offset
    log_time = np.log(frame.y.time)

    with thread_pool:
        problem = Problem(frame.x, log_time - offset, event, frame.weights)
        solution = Solution(np.zeros(0), True, 0)
        naive = np.zeros((len(names), len(names)))
        covariance = naive
        undetermined = np.zeros(len(names), dtype=bool)
        if estimated := problem.x.shape[1]:
            if (events := counts.exact if robust else _effective_events(frame, False)) <= estimated + 1:
                raise InputError(
                    f"aftrank needs at least {estimated + 2} events for {estimated} coefficients, but has {events:g}"
                )
            solution = _solve(problem, method, maxit)
            naive, covariance = _covariances(frame, problem, solution.z, method, robust, thread_pool)
            undetermined = problem.undetermined()
        coefficients = problem.coefficients(solution.z)
        if estimated and solution.converged and not undetermined.any():
            se = np.sqrt(covariance.diagonal())
            check_rounding(frame, problem, coefficients, se, lambda other: _solve(other, method, maxit))
        scores = frame.x @ np.where(problem.aliased, 0, coefficients) + offset
    centre = float(np.average(scores, weights=frame.weights))
    residuals, survival = residual_curve(log_time - (scores - centre), event, frame.weights)

    if undetermined.any():
        columns = listing([names[j] for j in np.flatnonzero(undetermined).tolist()])
        warn(
            f"aftrank: the events do not determine {columns}, which censored rows only bound, so the estimate, "
            "standard error and Wald test mean nothing. This happens when a group has no events",
            ConvergenceWarning,
        )
    elif not solution.converged:
        warn(f"aftrank did not converge in {solution.iterations} iterations: raise maxit", ConvergenceWarning)
    return AFTRankFit(
        call=call,
        counts=counts,
        converged=solution.converged and not undetermined.any(),
        design=frame.design,
        method=method,
        cycle=solution.cycle,
        loglik=None,
        iterations=solution.iterations,
        _training=Training.of(frame).clustered(robust),
        _names=tuple(names),
        _parameters=coefficients,
        _covariance=covariance,
        _naive_covariance=naive if robust else None,
        _centre=centre,
        _residuals=residuals,
        _survival=survival,
        _last_time=float(frame.y.time.max()),
    )


def _solve(problem: Problem, method: str, maxit: int) -> Solution:
    if method == "gehan":
        return gehan.solve(problem, maxit)
    start = gehan.solve(problem, 2000, rough=True)
    return buckley_james.solve(problem, start.z, maxit)


def _effective_events(frame: ModelFrame, robust: bool) -> float:
    weights = np.ones(np.count_nonzero(frame.y.event)) if frame.weights is None else frame.weights[frame.y.event]
    return float(1 / ((weights / weights.sum()) ** 2).sum() if robust else weights.sum())


def _covariances(
    frame: ModelFrame, problem: Problem, z: np.ndarray, method: str, robust: bool, thread_pool: ThreadPool
) -> tuple[np.ndarray, np.ndarray]:
    """The covariance if weights count independent rows, and the one that the fit reports."""
    events = _effective_events(frame, robust)
    weights = frame.weights
    size = min(events, int(problem.event.sum()))  # repeats of a row add no jumps to measure a slope over
    coarse = variance.grain(np.log(frame.y.time), frame.y.event, weights) / problem.spread
    if method == "gehan":
        slope, influence = variance.gehan_parts(problem, z, size, coarse)
    else:
        slope, influence = variance.buckley_james_parts(problem, z, size, coarse, thread_pool)
    # Residuals are smaller than errors, as in least squares, and it is the events that show them.
    events = int(frame.y.event.sum()) if robust else events
    back = problem.back @ variance.bread(slope) * np.sqrt(events / (events - len(z) - 1))
    total = len(frame.y) if weights is None else weights.sum()
    identity = np.eye(len(z))
    influence /= np.sqrt(problem.shares)[:, None]
    naive = back @ sandwich(identity, influence.T, None) @ back.T / total
    if not robust:
        return naive, naive
    own = (1.0 if weights is None else weights) / total / np.sqrt(problem.shares)[problem.place]
    cluster = frame.cluster
    middle = sandwich(identity, influence[problem.place].T * own, codes_of(cluster))
    groups = np.inf if cluster is None else len(cluster.levels)
    return naive, back @ middle @ back.T / (1 - 1 / groups)


def _check(frame: ModelFrame) -> None:
    cures = dict.fromkeys(("left", "interval", "entry"), "survreg does")
    check_response(frame.y, "aftrank", (), frame.rows, cures=cures)
    if frame.offset is not None and np.abs(frame.offset).max() > 1e6:
        raise InputError("offset() is on the scale of log time, but has values beyond 1e6")
    check_magnitude(frame.x, frame.design.names)
