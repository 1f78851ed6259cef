"""How well a sample's predictions order its rows: the kinds of concordance, and the AUC."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from survstat._util.arguments import some_times
from survstat._util.errors import UnsuitedError
from survstat._util.ordering import order_of
from survstat.curves import SurvivalCurves
from survstat.curves.arguments import Cause
from survstat.data.surv import Surv
from survstat.losses import concordance as pairs
from survstat.losses.concordance import Concordance, Timeline
from survstat.losses.pairs import Boundary, Mark
from survstat.losses.risk_sets import running_sums
from survstat.metrics.brier_auc_kernels import areas_under_roc
from survstat.metrics.censoring import by_time_series, outcome_weights
from survstat.metrics.predictions import by_time
from survstat.metrics.sample import (
    Predictions,
    Sample,
    Weights,
    as_response,
    from_arrays,
    from_either,
)
from survstat.nonparametric.censoring import Censoring
from survstat.results.fit import Fit

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

TIME_WEIGHTS = ("n", "S", "S/G", "n/G2", "I")
_EXACT_WORK = 1_000_000  # rows x event times up to which Antolini's concordance looks at every event time
_GRID = 50  # past that, the quantiles of the event times at which it looks, each of which costs a sort of the rows


def require_pairs(result: Concordance) -> Concordance:
    if np.isnan(result.c):
        raise UnsuitedError("concordance needs a comparable pair of rows: no event is known to precede another row's")
    return result


def harrell_or_uno(sample: Sample, uno: bool, tau: float, n_jobs: int | None = None) -> Concordance:
    """The concordance of the sample's risks, over pairs whose earlier event is by `tau`."""
    return require_pairs(weighted_pairs(sample, "n/G2" if uno else "n", tau, n_jobs).concordance())


def weighted_pairs(sample: Sample, timewt: str, tau: float, n_jobs: int | None = None) -> pairs.Pairs:
    """The pairs whose earlier event is by `tau`, under one of `TIME_WEIGHTS`."""

    def inverse_censoring(line: Timeline) -> np.ndarray:
        if sample.strata is None or sample.censoring_from is not None:
            uncensored = sample.censoring.before(line.times)
        else:
            strata = np.unique(sample.strata, return_inverse=True)[1]
            uncensored = Censoring(sample.y, sample.weights, strata).before(line.times, strata[line.rows])
        # Past the end of train's follow-up there are no weights, so those events are left out, as are those past tau.
        return 1 / np.where(uncensored > 0, uncensored, np.inf)

    assert sample.risk is not None
    uno = timewt in ("S/G", "n/G2")  # which are the same, since n is proportional to S G
    by_risk_set = timewt in ("S", "I")
    if uno:
        sample.require_right_censoring("Uno's concordance")
    if by_risk_set:
        sample.require_any_event(f"timewt={timewt!r}")
        if (sample.y.event & (sample.y.lower < sample.y.upper)).any():
            raise UnsuitedError(f"timewt={timewt!r} needs risk sets, which left- or interval-censored rows do not give")
    return pairs.compare_pairs(
        sample.y,
        sample.risk,
        sample.strata,
        sample.weights,
        sample.cluster,
        rounded=sample.from_fit,
        cause=sample.cause,
        tau=tau,
        inverse_censoring=inverse_censoring if uno else None,
        time_weights=partial(_risk_set_weights, timewt == "S") if by_risk_set else None,
        n_jobs=n_jobs,
    )


def _risk_set_weights(by_survival: bool, line: Timeline, weights: np.ndarray) -> np.ndarray:
    """For each mark, 1 over the weight at risk; `by_survival`, times its stratum's weight and Kaplan-Meier's S(t-)."""
    new = line.boundaries != Boundary.TIED
    time = new.cumsum() - 1
    starts = np.append(time[line.boundaries == Boundary.NEW_STRATUM], time[-1] + 1)
    entering = line.kinds == Mark.ENTRY
    at_risk = np.bincount(time, np.where(entering, -weights, weights))[::-1].copy()
    running_sums(at_risk, starts[-1] - starts[::-1])
    events = np.bincount(time, weights * (line.kinds == Mark.EXACT))
    at_risk = np.where(events > 0, np.maximum(at_risk[::-1], events), np.inf)
    if not by_survival:
        return (1 / at_risk)[time]
    with np.errstate(divide="ignore"):
        log_survival = np.roll(np.log1p(-events / at_risk), 1)
    log_survival[starts[:-1]] = 0
    running_sums(log_survival, starts)
    totals = np.add.reduceat(np.bincount(time, weights * ~entering), starts[:-1])
    return (totals.repeat(np.diff(starts)) * np.exp(log_survival) / at_risk)[time]


def antolini_grid(sample: Sample, tau: float, grid: np.ndarray | None) -> tuple[Timeline, np.ndarray, np.ndarray]:
    """The timeline, which of its marks are events to judge, and the times at which to judge them."""
    line = pairs.for_cause(pairs.timeline(sample.y, sample.strata), sample.y, sample.cause)
    events = ((line.kinds == Mark.EXACT) | (line.kinds == Mark.BOUND)) & (line.times <= tau)
    if grid is None and events.any():
        grid = np.unique(line.times[events])
        if len(grid) > max(_GRID, _EXACT_WORK // len(sample.y)):
            grid = np.quantile(line.times[events], np.arange(1, _GRID + 1) / _GRID, method="inverted_cdf")
    return line, events, np.unique([0.0] if grid is None else grid)


def antolini(sample: Sample, tau: float, grid: np.ndarray | None, n_jobs: int | None = None) -> Concordance:
    """Each event is compared with the rows that outlast it, by S at the first time of the grid at or after it."""
    assert sample.curves is not None
    line, events, grid = antolini_grid(sample, tau, grid)
    judged_at = np.where(events, np.minimum(grid.searchsorted(line.times), len(grid) - 1), -1)
    used, firsts = np.unique(judged_at, return_index=True)
    firsts = firsts[used >= 0]
    used = used[used >= 0]

    weights = sample.case_weights[line.rows]
    counts = np.zeros(3)
    shares = np.zeros((2, len(line.rows)))
    with pairs.thread_pool_for(len(sample.y), n_jobs) as thread_pool:
        for k, first, survival in zip(used, firsts, by_time(sample.curves, grid[used]), strict=True):
            while line.boundaries[first] == Boundary.TIED:
                first -= 1
            rest = Timeline(*(part[first:] for part in line))
            rest = rest._replace(boundaries=np.r_[np.uint8(Boundary.NEW_STRATUM), rest.boundaries[1:]])
            ranks = pairs.risk_ranks(-survival[rest.rows], sample.from_fit)
            found = pairs.total_pairs(
                rest, ranks, weights[first:], weights[first:] * (judged_at[first:] == k), thread_pool
            )
            counts += found.counts()
            shares[0, first:] += found.influence(1, 0)
            shares[1, first:] += found.influence(0, 1)
            del found  # before the next is made
    cluster = pairs.clusters_of(line, len(sample.y), sample.cluster)
    return require_pairs(pairs.from_counts(counts, lambda a, b: a * shares[0] + b * shares[1], line, cluster))


def auc(
    y: Surv | Fit,
    risk: Predictions,
    times: ArrayLike,
    train: Surv | None = None,
    *,
    weights: Weights = None,
    cause: Cause = None,
) -> pd.Series:
    """The cumulative/dynamic area under the ROC curve, by time.

    It is the chance that a row with an event by that time has a higher risk than a row still free of it. The outcomes
    must be right-censored, without delayed entry.

    Parameters
    ----------
    y : Surv or Fit
        The outcomes; or a fit, with its `newdata` in the place of `risk`.
    risk : array-like, DataFrame or SurvivalCurves
        A value for each row, an array of rows x times, or curves, whose risk at t is 1 - S(t).
    times : array-like
        When to judge.
    train : Surv, optional
        The outcomes that censoring weights come from; by default, the rows scored.
    weights : array-like or str, optional
        Case weights. With a fit, they may be the name of a column of `newdata`.
    cause : str or number, optional
        With competing risks, the one that makes a case. A row that has had another is a control.

    Returns
    -------
    Series
        The area at each time. It is NaN, with a warning, where there are no cases or no controls.

    See Also
    --------
    concordance : One number for all times.
    brier : Discrimination and calibration together.

    References
    ----------
    Uno, H., Cai, T., Tian, L. and Wei, L. J. (2007). Evaluating prediction rules for t-year survivors with censored
    regression models. Journal of the American Statistical Association, 102, 527-537.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> fit = ss.coxph("Surv(time, status) ~ age + sex", lung[::2])
    >>> ss.auc(fit, lung[1::2], [180, 365]).round(2).tolist()
    [0.62, 0.56]
    """
    at = some_times("times", times)
    if isinstance(y, Fit) or _holds_curves(risk, len(as_response(y)), len(at)):
        sample = replace(from_either(y, risk, weights, train, cause=cause), risk=None)
    else:
        sample = from_arrays(y, risk=risk, times=at, weights=weights, train=train, cause=cause)
    return by_time_series("auc", at, areas(sample, at), "an event by then and a row followed past it")


def _holds_curves(risk: Predictions, rows: int, times: int) -> bool:
    """Whether `risk` is a set of curves. A frame is, if `predict` made it so, or if its shape is not that of risks."""
    if isinstance(risk, pd.DataFrame):
        return "steps" in risk.attrs or risk.shape not in ((rows, 1), (rows, times))
    return isinstance(risk, SurvivalCurves) or "steps" in getattr(risk, "attrs", ())


def areas(sample: Sample, times: np.ndarray) -> np.ndarray:
    """The AUC at each time, from the sample's risks, or else from its curves. NaN where there is none."""
    outcomes, scales = outcome_weights(sample, times, "the AUC")

    def under_roc(risk: np.ndarray, at: slice) -> np.ndarray:
        order, ordered = order_of(risk)
        last_tied = np.append(pairs.is_below_next(ordered, sample.from_fit), True).view(np.uint8)
        return areas_under_roc(order.astype(np.int64, copy=False), last_tied, times[at], scales[at], outcomes)

    if sample.risk is not None and sample.risk.ndim == 1:
        values = under_roc(sample.risk, slice(None))
    else:
        assert sample.risk is not None or sample.curves is not None
        risks = sample.risk.T if sample.risk is not None else (-s for s in by_time(sample.curves, times))  # type: ignore[arg-type]
        values = np.concatenate([under_roc(risk, slice(k, k + 1)) for k, risk in enumerate(risks)])
    return np.where(np.isnan(scales), np.nan, values)
