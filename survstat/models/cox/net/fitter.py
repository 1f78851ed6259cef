"""`coxnet`: from a formula and a frame to a path of fits."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from survstat._util.errors import ConvergenceWarning, InputError, warn
from survstat._util.report import listing
from survstat._util.threads import ThreadPool
from survstat.data.types import Data, PerRow
from survstat.fitting.checks import KINDS
from survstat.fitting.declaration import Call, Declaration
from survstat.formula import ModelFrame
from survstat.models.cox.net.fit import CoxnetFit
from survstat.models.cox.net.options import PathOptions
from survstat.models.cox.net.problem import SATURATED, NetModel, NetProblem, PathPoint
from survstat.models.cox.net.validation import choose_lambda
from survstat.results.counts import Counts
from survstat.results.fit import Env

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

COXNET_DECLARATION = Declaration(
    specials=("strata", "offset"),
    responses=KINDS - {"left", "interval", "causes"},
    cures=dict.fromkeys(("left", "interval"), "mtlr does, with a ridge penalty"),
)

_LARGEST_SD = 1e100  # sums of squares stay finite below this
# As in glmnet, a default path is flat once so many steps have raised the deviance explained by so little of itself.
_FLAT_STEPS = 4
_FLAT_GAIN = 1e-3


@COXNET_DECLARATION
def coxnet(
    call: Call,
    formula: str,
    data: Data,
    *,
    alpha: float = 1.0,
    lambdas: ArrayLike | None = None,
    nlambda: int = 100,
    lambda_min_ratio: float | None = None,
    penalty_factor: ArrayLike | Mapping[str, float] | None = None,
    standardize: bool = True,
    ties: str = "efron",
    weights: PerRow | None = None,
    subset: PerRow | None = None,
    env: Env = None,
    n_jobs: int | None = None,
) -> CoxnetFit:
    """Fit Cox's model with a lasso or elastic-net penalty, at each of a path of lambdas.

    As in glmnet, it minimises -loglik / total weight + lambda * sum(factor * (alpha * |b| + (1 - alpha) * b^2 / 2)).
    The result stands at the lambda that five-fold cross-validation prefers, or at the smallest of any `lambdas` given.
    There may be far more columns than rows, and the cost of sparse columns and factors follows their non-zeros.

    Parameters
    ----------
    formula : str
        `Surv(time, status)` or `Surv(start, stop, status)` on the left. The right may have `strata()` and `offset()`.
    data : DataFrame
        A frame, a dict of columns or a list of records. Rows with missing values are dropped.
    alpha : float
        1 is the lasso, and 0 is ridge.
    lambdas : array-like, optional
        The penalties, which are taken from the largest down; 0 gives `coxph`'s fit. By default they fall geometrically
        from the least that zeroes every coefficient, and stop early if the fit saturates or no longer improves.
    nlambda : int
        The most default lambdas.
    lambda_min_ratio : float, optional
        The last default lambda over the first: 0.01 with fewer rows than columns, or else 0.0001.
    penalty_factor : array-like or mapping, optional
        A number for each column, or a dict by column or term in which the others have 1. 0 leaves a column
        unpenalised, and infinity excludes it. They are rescaled to a mean of 1, with an excluded column counting as 1.
    standardize : bool
        Whether the penalty is on the coefficients of standardised columns. Either way they are reported in the
        data's units.
    ties : {"efron", "breslow"}
        The rule for tied times.
    weights : str or array-like, optional
        Case weights, as a column name or an array.
    subset : str or array-like, optional
        The rows to use, as a column name, a mask or positions.
    env : mapping, optional
        Outside variables and functions that the formula names.
    n_jobs : int, optional
        The number of threads; by default, every core. Results do not depend on it.

    Returns
    -------
    CoxnetFit
        It has `coef`, `selected`, `path`, `summary`, `plot`, `predict`, `curves` and `save`. `at` moves it to another
        lambda.

    See Also
    --------
    coxnet_cv : Gives control of the cross-validation, and its results.
    coxph : The model without selection, with standard errors.

    References
    ----------
    Simon, N., Friedman, J., Hastie, T. and Tibshirani, R. (2011). Regularization paths for Cox's proportional hazards
    model via coordinate descent. Journal of Statistical Software 39(5), 1-13.

    Examples
    --------
    >>> import survstat as ss
    >>> fit = ss.coxnet("Surv(time, status) ~ .", ss.datasets.load("veteran"))
    >>> fit.at(0.3).selected
    ['karno']
    """
    options = call.fill(PathOptions)
    frame = call.read()
    model = options.model(frame.design, call.name)
    with ThreadPool(n_jobs) as thread_pool:
        fit = fit_path(frame, model, options, thread_pool, call.text)
        if lambdas is not None:
            return fit
        return fit.at(choose_lambda(frame, model, fit.lambdas, thread_pool))


def fit_path(frame: ModelFrame, model: NetModel, options: PathOptions, thread_pool: ThreadPool, call: str) -> CoxnetFit:
    """The path of all the rows, standing at its last lambda."""
    names = frame.design.names
    problem = NetProblem(frame, np.arange(len(frame)), model, thread_pool)
    is_sized = problem.moments.sd < _LARGEST_SD
    if not is_sized.all():
        raise InputError(f"{names[is_sized.argmin()]} is too large to be squared: rescale it")
    lambdas = options.sequence(problem.lambda_max, frame.matrix.shape)

    points: list[PathPoint] = []
    supports = []  # each point keeps only its coefficients that are not zero, which are in these columns
    stopped = ""
    for point in problem.path(lambdas):
        supports.append(np.flatnonzero(point.beta))
        points.append(point._replace(beta=point.beta[supports[-1]]))
        if len(points) < len(lambdas):
            stopped = _reason_to_stop(points, may_end_early=options.lambdas is None)
        if stopped:
            break
    lambdas = lambdas[: len(points)]
    columns = np.flatnonzero(np.bincount(np.concatenate(supports)))
    betas = np.zeros((len(points), len(columns)))
    for row, support, point in zip(betas, supports, points, strict=True):
        row[columns.searchsorted(support)] = point.beta

    return CoxnetFit(
        call=call,
        counts=Counts.of(frame),
        converged=_report_trouble(points, lambdas, names),
        design=frame.design,
        alpha=model.alpha,
        ties=model.ties,
        standardize=model.standardize,
        lambdas=lambdas,
        lam=float(lambdas[-1]),
        lambda_max=problem.lambda_max,
        stopped=stopped,
        null_loglik=problem.null_loglik,
        _training=frame.detached(),
        _columns=columns,
        _betas=betas,
        _logliks=np.array([point.loglik for point in points]),
        _explained=np.array([point.explained for point in points]),
        _centre=problem.moments.mean,
        _sd=problem.moments.sd,
        _factors=model.factors,
        _offset_mean=0.0 if frame.offset is None else float(frame.offset.mean()),
    )


def _reason_to_stop(points: list[PathPoint], may_end_early: bool) -> str:
    """One of `display.STOPS`, or "" to go on."""
    last = points[-1]
    if last.failed:
        return "unconverged"
    if not may_end_early:
        return ""
    if last.explained > SATURATED:
        return "saturated"
    if len(points) > _FLAT_STEPS and last.explained - points[-1 - _FLAT_STEPS].explained < _FLAT_GAIN * last.explained:
        return "flat"
    return ""


def _report_trouble(points: list[PathPoint], lambdas: np.ndarray, names: list[str]) -> bool:
    """Warn of the first lambda at which the fit did not converge. Returns whether there is none."""
    for point, lam in zip(points, lambdas.tolist(), strict=True):
        if point.diverging is not None:
            warn(
                f"coxnet: at lambda = {lam:.4g} the likelihood keeps rising as "
                f"{listing([names[j] for j in np.sort(point.diverging)])} heads for infinity: it needs a penalty",
                ConvergenceWarning,
            )
            return False
        if not point.converged:
            warn(f"coxnet did not converge at lambda = {lam:.4g}, so the path ends there", ConvergenceWarning)
            return False
    return True
