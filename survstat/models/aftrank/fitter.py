"""`aftrank`: from a formula and a frame to a fit."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from survstat._util.arguments import choice, whole
from survstat._util.errors import ConvergenceWarning, InputError, warn
from survstat._util.report import listing
from survstat._util.threads import ThreadPool
from survstat.curves.accelerated import residual_curve
from survstat.data.rows import Rows
from survstat.data.types import Data, PerRow
from survstat.fitting.declaration import Call, Declaration
from survstat.fitting.subjects import CLUSTER
from survstat.linear.standardise import check_magnitude
from survstat.models.aftrank import buckley_james, gehan, variance
from survstat.models.aftrank.fit import METHODS, AFTRankFit
from survstat.models.aftrank.problem import RankProblem, RankSolution
from survstat.models.aftrank.rounding import check_rounding
from survstat.results.counts import Counts
from survstat.results.fit import Env
from survstat.results.variance import is_robust

if TYPE_CHECKING:
    pass

MOST_COLUMNS = 500  # each step of Gehan's minimisation takes their eigenvectors
_LARGEST_OFFSET = 1e6  # beyond it, log time is lost in the rounding of a residual


@Declaration(
    specials=("cluster", "offset"),
    columns=CLUSTER,
    responses=(),
    cures=dict.fromkeys(("left", "interval", "entry"), "survreg does"),
    most_columns=MOST_COLUMNS,
)
def aftrank(
    call: Call,
    formula: str,
    data: Data,
    method: str = "gehan",
    *,
    robust: bool | None = None,
    maxit: int = 2000,
    weights: PerRow | None = None,
    subset: PerRow | None = None,
    cluster: PerRow | None = None,
    env: Env = None,
    n_jobs: int | None = None,
) -> AFTRankFit:
    """Fit log T = x'b + error to right-censored times, with no distribution assumed for the error.

    exp(coef) is a time ratio: above 1, events come later. Times that are rounded so coarsely as to bias the estimate
    by well over its standard error are refused.

    Parameters
    ----------
    formula : str
        As in R: "Surv(time, status) ~ age + sex". It may have `offset()`, a known part of log time, and `cluster()`.
    data : DataFrame
        A frame, a dict of columns or a list of records. Rows with missing values are dropped.
    method : {"gehan", "buckley-james"}
        Gehan's rank estimator resists outlying times. Buckley and James's is least squares with the censored times
        imputed, which suits errors that are near normal.
    robust : bool, optional
        Whether each row, or each cluster, is one unit in the variance whatever its weight. By default it is with
        `cluster()`, or with weights that are not whole numbers. Otherwise a weight of 2 counts as two rows.
    maxit : int
        The most iterations: of Buckley-James, or at each stage of Gehan's minimisation.
    weights : str or array-like, optional
        Case weights, as a column name or an array. The scale of sampling weights does not matter.
    subset : str or array-like, optional
        The rows to use, as a column name, a mask or positions.
    cluster : str or array-like, optional
        Each row's cluster, which is the same as ``cluster()`` in the formula.
    env : mapping, optional
        Outside variables and functions that the formula names.
    n_jobs : int, optional
        The number of threads; by default, every core. Results do not depend on it.

    Returns
    -------
    AFTRankFit
        It has `summary`, `coef`, `se`, `wald_test`, `plot`, `predict`, `curves`, `residuals` and `save`.

    See Also
    --------
    survreg : The same model with a distribution for the error, and for any censoring.

    References
    ----------
    Jin, Z., Lin, D. Y., Wei, L. J. and Ying, Z. (2003). Rank-based inference for the accelerated failure time model.
    Biometrika 90, 341-353.

    Buckley, J. and James, I. (1979). Linear regression with censored data. Biometrika 66, 429-436.

    Examples
    --------
    >>> import survstat as ss
    >>> fit = ss.aftrank("Surv(time, status) ~ age + sex + ph.ecog", ss.datasets.load("lung"))
    >>> fit.coef.round(2).to_dict()
    {'age': -0.01, 'sex': 0.48, 'ph.ecog': -0.4}
    """
    method = choice("method", method, list(METHODS))
    solve = partial(_solve, method=method, maxit=whole("maxit", maxit, least=1))
    thread_pool = ThreadPool(n_jobs)
    frame = call.read()
    names = frame.design.names
    _check_sizes(frame, names)
    robust = is_robust(robust, frame)
    offset = 0.0 if frame.offset is None else frame.offset
    log_time = np.log(frame.y.time)

    with thread_pool:
        problem = RankProblem(frame.x, log_time - offset, frame.y.event, frame.weights)
        solution = RankSolution(np.zeros(0), True, 0)
        naive = covariance = np.zeros((len(names), len(names)))
        undetermined = np.zeros(len(names), dtype=bool)
        if problem.rank:
            _check_events(variance.counted_events(frame, robust), problem.rank)
            solution = solve(problem)
            naive, covariance = variance.covariances(frame, problem, solution.z, method, robust, thread_pool)
            undetermined = problem.undetermined()
        coefficients = problem.coefficients(solution.z)
        converged = solution.converged and not undetermined.any()
        if problem.rank and converged:
            errors = variance.cautious_errors(frame, problem, covariance, robust)
            check_rounding(frame, problem, coefficients, errors, solve)
        scores = frame.matrix.matvec(np.nan_to_num(coefficients)) + offset
    centre = float(np.average(scores, weights=frame.weights))
    residuals, survival = residual_curve(log_time - (scores - centre), frame.y.event, frame.weights)

    _report_trouble(solution, [names[j] for j in np.flatnonzero(undetermined)])
    return AFTRankFit(
        call=call.text,
        counts=Counts.of(frame),
        converged=converged,
        design=frame.design,
        method=method,
        cycle=solution.cycle,
        loglik=None,
        iterations=solution.iterations,
        _training=frame.detached().clustered(robust),
        _names=tuple(names),
        _parameters=coefficients,
        _covariance=covariance,
        _naive_covariance=naive if robust else None,
        _centre=centre,
        _residuals=residuals,
        _survival=survival,
        _last_time=float(frame.y.time.max()),
    )


def _solve(problem: RankProblem, method: str, maxit: int) -> RankSolution:
    if method == "gehan":
        return gehan.solve(problem, maxit)
    return buckley_james.solve(problem, gehan.rough_solution(problem), maxit)


def _check_sizes(rows: Rows, names: list[str]) -> None:
    if rows.offset is not None and np.abs(rows.offset).max() > _LARGEST_OFFSET:
        raise InputError("offset() is on the scale of log time, but has values beyond 1e6")
    check_magnitude(rows.matrix, names)


def _check_events(events: float, rank: int) -> None:
    if events <= rank + 1:
        raise InputError(f"aftrank needs at least {rank + 2} events for {rank} coefficients, but has {events:g}")


def _report_trouble(solution: RankSolution, undetermined: list[str]) -> None:
    if undetermined:
        warn(
            f"aftrank: the events do not determine {listing(undetermined)}, which censored rows only bound, so the "
            "estimate, standard error and Wald test mean nothing. This happens when a group has no events",
            ConvergenceWarning,
        )
    elif not solution.converged:
        warn(f"aftrank did not converge in {solution.iterations} iterations: raise maxit", ConvergenceWarning)
