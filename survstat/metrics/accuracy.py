"""How close predicted distributions and times are to what happened."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy.ndimage import convolve1d

from survstat._util.arguments import choice, numbers, some_times
from survstat._util.errors import InputError, UnsuitedError
from survstat.curves import SurvivalCurves
from survstat.data.surv import Surv
from survstat.metrics.observed import observed_curves
from survstat.metrics.predictions import by_rows, row_blocks
from survstat.metrics.sample import (
    Predictions,
    Sample,
    Weights,
    any_event,
    as_response,
    from_arrays,
    from_either,
    read_tau,
)
from survstat.results.fit import Fit

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_LEAST = 1e-15  # a difference of two values of S cannot be known to be smaller
# Falls to a third with each bin, so it has a standard deviation of 1.2 bins. Beyond its ends it would be under _LEAST.
_KERNEL = 3.0 ** -np.abs(np.arange(-32, 33)) / 2
_LOGLIK_TEMPORARIES = 20  # about how many values the log-likelihood holds for each row


def log_likelihood(
    y: Surv | Fit, curves: Predictions = None, tau: float | None = None, *, weights: Weights = None
) -> float:
    """The mean log-likelihood of held-out rows, for any censoring and delayed entry. Higher is better.

    Parameters
    ----------
    y : Surv or Fit
        The outcomes; or a fit, with its `newdata` in the place of `curves`.
    curves : SurvivalCurves
        A curve for each row. It must have a density, which step curves lack.
    tau : float, optional
        Rows count as censored at this time. By default it is MTLR's last time point, and otherwise infinite.
    weights : array-like or str, optional
        Case weights. With a fit, they may be the name of a column of `newdata`.

    Returns
    -------
    float

    See Also
    --------
    anlp : The same idea on bins, which suits every model.

    References
    ----------
    Gneiting, T. and Raftery, A. E. (2007). Strictly proper scoring rules, prediction, and estimation. Journal of the
    American Statistical Association, 102, 359-378.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> fit = ss.survreg("Surv(time, status) ~ age + sex", lung[::2])
    >>> round(ss.log_likelihood(fit, lung[1::2]), 1)
    -5.0
    """
    sample = from_either(y, curves, weights)
    return float(np.average(row_logliks(sample, tau), weights=sample.weights))


def row_logliks(sample: Sample, tau: float | None) -> np.ndarray:
    """Each row's log-likelihood, given its entry, and censored at `tau`."""
    sample.require_any_event("the log-likelihood")
    y = sample.y
    curves = sample.whole_curves
    if curves is None or curves.steps:
        raise UnsuitedError("the log-likelihood needs a density, which step curves and tables lack; use anlp")
    tau = read_tau(tau, curves._end().min())
    # Choosing among curves copies their covariates, which may be many.
    return np.concatenate([_logliks(y[rows], curves[rows], tau) for rows in row_blocks(len(y), _LOGLIK_TEMPORARIES)])


def _logliks(y: Surv, curves: SurvivalCurves, tau: float) -> np.ndarray:
    entry = np.full(len(y), -np.inf) if y.entry is None else np.minimum(y.entry, tau)
    lower = np.clip(y.lower, entry, tau)
    upper = np.where(y.upper > tau, np.inf, y.upper)

    def cumhaz(times: np.ndarray, rows: np.ndarray) -> np.ndarray:
        values = np.zeros(len(y))
        if rows.any():
            values[rows] = curves[rows]._cumhaz(times[rows][None, :])[0]
        return values

    # In cumulative hazards, so that rows far out in a tail keep their digits.
    exact = lower == upper
    bounded = (lower < upper) & (upper < np.inf)
    start = cumhaz(lower, lower > -np.inf)
    with np.errstate(divide="ignore", invalid="ignore"):
        values = cumhaz(entry, entry > -np.inf) - start
        values[bounded] += np.log(-np.expm1(start - cumhaz(upper, bounded))[bounded])
        if exact.any():
            values[exact] += np.log(curves[exact]._hazard(upper[exact][None, :])[0])
    return np.where(np.isnan(values), -np.inf, values)  # NaN comes from a curve that had already reached zero


def anlp(y: Surv | Fit, curves: Predictions, times: ArrayLike, *, weights: Weights = None) -> float:
    """The average negative log probability of the outcomes, on the bins (a, b] that `times` make. Lower is better.

    An event scores the probability of its bin; a last bin is open. A censored row scores the probability of its
    interval, with each bin's spread evenly. Any model and response will do, and scores on one grid are comparable.
    A step curve that is flat over a bin which holds an event is first smoothed over the neighbouring bins.

    Parameters
    ----------
    y : Surv or Fit
        The outcomes; or a fit, with its `newdata` in the place of `curves`.
    curves : SurvivalCurves, DataFrame or array-like
        A curve for each row; a frame with time as its index and a column for each row; or S as rows x `times`.
    times : array-like
        The upper ends of the bins.
    weights : array-like or str, optional
        Case weights. With a fit, they may be the name of a column of `newdata`.

    Returns
    -------
    float

    See Also
    --------
    log_likelihood : The same without bins, for curves with a density.

    References
    ----------
    Gneiting, T. and Raftery, A. E. (2007). Strictly proper scoring rules, prediction, and estimation. Journal of the
    American Statistical Association, 102, 359-378.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> fit = ss.coxph("Surv(time, status) ~ age + sex", lung[::2])
    >>> round(ss.anlp(fit, lung[1::2], [100, 200, 400]), 2)
    1.35
    """
    at = some_times("times", times)
    sample = from_either(y, curves, weights, times=at)
    return float(np.average(row_anlp(sample, at), weights=sample.weights))


def row_anlp(sample: Sample, times: np.ndarray) -> np.ndarray:
    """Each row's negative log probability, given its entry, on the bins that end at `times`."""
    assert sample.curves is not None
    sample.require_any_event("anlp")
    y = sample.y
    grid = np.unique(times)
    m = len(grid)
    origin = min(0.0, float(y.time.min()), grid[0])

    def position(t: np.ndarray) -> np.ndarray:
        """On an axis where S is 1 at 0, S(grid[k]) at k + 1, and 0 at m + 1."""
        if origin < grid[0]:
            inside = np.interp(t, np.r_[origin, grid], np.arange(m + 1))
        else:
            inside = np.interp(t, grid, np.arange(1, m + 1))
        return np.where(t == -np.inf, 0, inside)

    exact = y.lower == y.upper
    own_bin = grid.searchsorted(y.upper)
    entry = np.zeros(len(y)) if y.entry is None else position(y.entry)
    start = np.maximum(np.where(exact, own_bin, position(y.lower)), entry)
    stop = np.where(exact | (own_bin == m), own_bin + 1, position(y.upper))
    reached = np.bincount(np.where(y.event, start, m).astype(np.intp), minlength=m + 1) > 0
    values = np.empty(len(y))
    for rows, survival in by_rows(sample.curves, grid):
        levels = np.c_[np.ones(len(survival)), survival, np.zeros(len(survival))]
        each = np.arange(len(survival))
        if sample.curves.steps:
            _smooth_sparse_steps(levels, reached)
        positions = np.array([entry[rows], start[rows], stop[rows]])
        k = np.minimum(positions.astype(np.intp), m)
        alive, after, beyond = levels[each, k] + (positions - k) * (levels[each, k + 1] - levels[each, k])
        values[rows] = np.log(np.maximum(alive, _LEAST) / np.maximum(after - beyond, _LEAST))
    return values


def _smooth_sparse_steps(levels: np.ndarray, reached: np.ndarray) -> None:
    """Smooth, over the bins, each step curve that is flat in one which some outcome has `reached`.

    Such a curve was estimated from too few events to fill the bins, and does not claim that the outcome is impossible.
    `levels` is S at the bins' edges, as rows x edges, and is changed in place.
    """
    mass = -np.diff(levels, axis=1)
    sparse = ((mass <= 0) & reached).any(axis=1)
    mass = mass[sparse]
    kept = np.maximum(mass[:, -1] - 1 / len(reached), 0)  # the open bin shares no more than an average bin holds
    mass[:, -1] -= kept
    mass = convolve1d(mass, _KERNEL, axis=1, mode="reflect")
    mass[:, -1] += kept
    levels[sparse, :-1] = mass[:, ::-1].cumsum(axis=1)[:, ::-1]


def time_error(
    y: Surv | Fit,
    predicted: Predictions = None,
    method: str = "ipcw",
    tau: float | None = None,
    train: Surv | None = None,
    *,
    weights: Weights = None,
    squared: bool = False,
) -> float:
    """The mean absolute error of predicted times, allowing for censoring. Lower is better.

    Parameters
    ----------
    y : Surv or Fit
        The outcomes; or a fit, with its `newdata` in the place of `predicted`, whose median times are then scored.
    predicted : array-like
        A time for each row.
    method : {"ipcw", "margin", "hinge"}
        "ipcw" uses the rows whose time is known, with censoring weights. "margin" gives a censored row its
        Kaplan-Meier expected time, with weight 1 - KM at its censoring. "hinge" is the distance to the row's
        interval: a lower bound of the error, but one that takes any response.
    tau : float, optional
        True and predicted times are cut off here. By default, at the largest observed time.
    train : Surv, optional
        The outcomes that censoring weights or Kaplan-Meier come from; by default, the rows scored.
    weights : array-like or str, optional
        Case weights. With a fit, they may be the name of a column of `newdata`.
    squared : bool
        Whether to give the root mean squared error instead.

    Returns
    -------
    float
        In the unit of the times.

    See Also
    --------
    brier : The error of the predicted probabilities.

    References
    ----------
    Haider, H., Hoehn, B., Davis, S. and Greiner, R. (2020). Effective ways to build and evaluate individual survival
    distributions. Journal of Machine Learning Research, 21(85), 1-63.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> fit = ss.coxph("Surv(time, status) ~ age + sex", lung[::2])
    >>> round(ss.time_error(fit, lung[1::2], tau=365))
    114
    """
    method = choice("method", method, ("ipcw", "margin", "hinge"))
    if isinstance(y, Fit):
        own = from_either(y, predicted, weights)
        own.require_any_event("time_error")
        assert isinstance(own.curves, SurvivalCurves)
        y = own.y
        predicted = own.curves._median()
        weights = own.weights
    if predicted is None:
        raise InputError("predicted is missing")
    predicted = numbers("predicted", predicted, finite=False, durations=True)
    sample = from_arrays(any_event(as_response(y)), risk=predicted, weights=weights, train=train)
    assert sample.risk is not None
    errors, shares = row_time_errors(sample, sample.risk, method, tau)
    mean = float(np.average(errors ** (2 if squared else 1), weights=shares * sample.case_weights))
    return mean**0.5 if squared else mean


def row_time_errors(
    sample: Sample, predicted: np.ndarray, method: str, tau: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's absolute error, and how much it counts beside its case weight."""
    y = sample.y
    tau = read_tau(tau, float(np.where(y.event, y.upper, y.lower).max()))
    predicted = np.minimum(predicted, tau)
    time = np.minimum(y.lower, tau)
    if method == "hinge":
        return np.abs(predicted - np.clip(predicted, time, y.upper)), np.ones(len(y))
    sample.require_right_censoring(f"the {method} error of predicted times")
    known = y.event | (y.lower >= tau)
    if method == "ipcw":
        uncensored = sample.censoring.before(time)
        shares = np.divide(known, uncensored, out=np.zeros(len(y)), where=uncensored > 0)
    else:
        source = sample.censoring_from or (y, sample.weights)
        marginal = observed_curves(*source, None)[np.zeros(len(y), dtype=int)]
        shares = np.where(known, 1, 1 - marginal.survival_at(time))
        time = np.where(known, time, np.fmax(marginal.conditional(time)._rmst(np.full((1, 1), tau))[0], time))
    if not shares.any():
        raise UnsuitedError(f"the error of predicted times needs a row with an event, or followed up to tau={tau:g}")
    return np.abs(predicted - time), shares
