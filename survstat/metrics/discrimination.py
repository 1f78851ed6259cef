"""How well predictions order the rows: concordance and the AUC."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from survstat._util.arguments import choice, some_times
from survstat._util.errors import InputError, UnsuitedError
from survstat._util.ordering import order_of
from survstat.curves import SurvivalCurves
from survstat.losses import concordance as pairs
from survstat.losses.concordance import Concordance, Timeline
from survstat.losses.pairs import Boundary, Mark
from survstat.metrics.brier_auc_kernels import areas_under_roc
from survstat.metrics.censoring import by_time_series, outcome_weights
from survstat.metrics.predictions import by_time
from survstat.metrics.sample import (
    Sample,
    as_response,
    from_arrays,
    from_either,
    from_fit,
    read_tau,
    read_train,
)
from survstat.nonparametric.censoring import Censoring
from survstat.results.fit import Env, Fit
from survstat.results.variance import check_clusters

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_EXACT_WORK = 1_000_000  # rows x event times up to which Antolini's concordance looks at every event time
_GRID = 50


def concordance(
    y: Any,
    risk: Any = None,
    method: str = "harrell",
    tau: float | None = None,
    *,
    newdata: Any = None,
    weights: Any = None,
    strata: ArrayLike | None = None,
    cluster: ArrayLike | None = None,
    train: Any = None,
    times: ArrayLike | None = None,
    cause: object = None,
    env: Env = None,
    n_jobs: int | None = None,
) -> Concordance:
    """The share of comparable pairs in which the earlier event has the higher risk: `.c`, and its `.se`.

    Call it as `concordance(y, risk)` or `concordance(fit, newdata=None)`. Rows with a missing value are left out.

    Args:
        y: A `Surv`, or a fit.
        risk: Higher for an earlier event; or curves, for "antolini". After a fit, this place is for `newdata`.
        method: "harrell"; "uno", which weights pairs so that the amount of censoring does not matter; or "antolini",
            which compares the curves at the time of the earlier event, so that they may cross.
        tau: Only pairs whose earlier event is at or before this time count.
        newdata: The rows on which to score a fit; by default, its training rows.
        weights: Case weights.
        strata: Only pairs within a stratum count. A fit brings its own.
        cluster: Rows that are not independent, such as those of one subject, for the standard error.
        train: For "uno", the `Surv` that censoring weights come from; by default, the rows scored.
        times: For "antolini", a grid: each event is judged at the next of these times.
        cause: With competing risks, the one that the risks are for.
        env: Outside variables and functions that a fit's formula names.
        n_jobs: The number of threads.
    """
    method = choice("method", method, ("harrell", "uno", "antolini"))
    for name, value, owner in (("train", train, "uno"), ("times", times, "antolini")):
        if value is not None and method != owner:
            raise InputError(f"{name} is only for method={owner!r}")
    grid = None if times is None else some_times("times", times)
    limit = read_tau(tau, np.inf)
    if isinstance(y, Fit):
        if strata is not None or cluster is not None:
            raise InputError("a fit brings its own strata and clusters; to choose them, pass y and risk instead")
        newdata = risk if newdata is None else newdata
        if newdata is None and method == "harrell" and tau is weights is cause is None:
            return _require_pairs(y.concordance)  # which a saved fit also knows
        sample = from_fit(y, newdata, weights, env, cause)
        sample = replace(sample, censoring_from=read_train(train))
    elif method == "antolini":
        sample = from_arrays(y, curves=risk, times=grid, weights=weights, strata=strata, cluster=cluster, cause=cause)
    elif isinstance(risk, SurvivalCurves):
        raise InputError("risk is a set of curves: use method='antolini', or give fit.predict(type='risk')")
    else:
        sample = from_arrays(y, risk=risk, weights=weights, strata=strata, cluster=cluster, train=train, cause=cause)
    if cluster is not None and sample.cluster is not None:
        check_clusters(len(np.unique(sample.cluster)))
    if method == "antolini":
        return antolini(sample if strata is not None else replace(sample, strata=None), limit, grid, n_jobs)
    return harrell_or_uno(sample, method == "uno", limit, n_jobs)


def _require_pairs(result: Concordance) -> Concordance:
    if np.isnan(result.c):
        raise UnsuitedError("concordance needs a comparable pair of rows: no event is known to precede another row's")
    return result


def harrell_or_uno(sample: Sample, uno: bool, tau: float, n_jobs: int | None = None) -> Concordance:
    def inverse_censoring(line: Timeline) -> np.ndarray:
        if sample.strata is None or sample.censoring_from is not None:
            uncensored = sample.censoring.before(line.times)
        else:
            strata = np.unique(sample.strata, return_inverse=True)[1]
            uncensored = Censoring(sample.y, sample.weights, strata).before(line.times, strata[line.rows])
        # Past the end of train's follow-up there are no weights, so those events are left out, as are those past tau.
        return 1 / np.where(uncensored > 0, uncensored, np.inf)

    assert sample.risk is not None
    if uno:
        sample.require_right_censoring("Uno's concordance")
    rows = sample.y, sample.risk, sample.strata, sample.weights, sample.cluster
    options: dict[str, Any] = {
        "cause": sample.cause,
        "tau": tau,
        "inverse_censoring": inverse_censoring if uno else None,
    }
    return _require_pairs(pairs.count_pairs(*rows, rounded=sample.from_fit, n_jobs=n_jobs, **options))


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
    used, firsts = (part[int(not events.all()) :] for part in np.unique(judged_at, return_index=True))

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
            found = pairs.tally(rest, ranks, weights[first:], weights[first:] * (judged_at[first:] == k), thread_pool)
            counts += found.counts()
            shares[0, first:] += found.influence(1, 0)
            shares[1, first:] += found.influence(0, 1)
            del found  # before the next is made
    cluster = pairs.clusters_of(line, len(sample.y), sample.cluster)
    return _require_pairs(pairs.conclude(counts, lambda a, b: a * shares[0] + b * shares[1], line, cluster))


def auc(
    y: Any, risk: Any, times: ArrayLike, train: Any = None, *, weights: Any = None, cause: object = None
) -> pd.Series:
    """The cumulative/dynamic area under the ROC curve, by time.

    It is the chance that a row with an event by that time has a higher risk than a row still free of it.

    Args:
        y: A right-censored `Surv`; or a fit, with its `newdata` in the place of `risk`.
        risk: A value for each row, an array of rows x times, or curves, whose risk at t is 1 - S(t).
        times: When to judge.
        train: The `Surv` that censoring weights come from; by default, the rows scored.
        weights: Case weights.
        cause: With competing risks, the one that makes a case. A row that has had another is a control.
    """
    at = some_times("times", times)
    is_table = isinstance(risk, pd.DataFrame) and not isinstance(y, Fit)
    is_table = is_table and risk.shape not in [(len(as_response(y)), width) for width in (1, len(at))]
    if isinstance(y, Fit) or isinstance(risk, SurvivalCurves) or is_table or "steps" in getattr(risk, "attrs", ()):
        sample = replace(from_either(y, risk, weights, train, cause=cause), risk=None)
    else:
        sample = from_arrays(y, risk=risk, times=at, weights=weights, train=train, cause=cause)
    return by_time_series("auc", at, areas(sample, at), "an event by then and a row followed past it")


def areas(sample: Sample, times: np.ndarray) -> np.ndarray:
    """The AUC at each time, from the sample's risks, or else from its curves. NaN where there is none."""
    outcomes, scales = outcome_weights(sample, times, "the AUC")

    def under_roc(risk: np.ndarray, at: slice) -> np.ndarray:
        order, ordered = order_of(risk)
        last_tied = np.append(pairs.rises(ordered, sample.from_fit), True).view(np.uint8)
        return areas_under_roc(order.astype(np.int64, copy=False), last_tied, times[at], scales[at], outcomes)

    if sample.risk is not None and sample.risk.ndim == 1:
        values = under_roc(sample.risk, slice(None))
    else:
        assert sample.risk is not None or sample.curves is not None
        risks = sample.risk.T if sample.risk is not None else (-s for s in by_time(sample.curves, times))  # type: ignore[arg-type]
        values = np.concatenate([under_roc(risk, slice(k, k + 1)) for k, risk in enumerate(risks)])
    return np.where(np.isnan(scales), np.nan, values)
