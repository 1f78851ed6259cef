"""How well a sample's predictions order its rows: the kinds of concordance."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from survstat._util.errors import UnsuitedError
from survstat.losses import concordance as pairs
from survstat.losses.concordance import Concordance, Timeline
from survstat.losses.pairs import Boundary, Mark, partners
from survstat.losses.risk_sets import running_sums
from survstat.metrics.predictions import by_time
from survstat.metrics.sample import Sample
from survstat.nonparametric.censoring import Censoring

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


def harrell_by_weights(line: Timeline, risk: np.ndarray) -> Callable[[np.ndarray], float]:
    """Harrell's concordance of a fit's risks as a function of case weights, which may be 0. NaN if there is no pair."""
    ranks = pairs.risk_ranks(risk, True)[line.rows]
    n_ranks = int(ranks.max()) + 1

    def concordance(weights: np.ndarray) -> float:
        weights = weights[line.rows]
        concordant, discordant, total = weights @ partners(line.kinds, line.boundaries, ranks, weights, n_ranks, True)
        return 0.5 + (concordant - discordant) / total / 2 if total > 0 else np.nan

    return concordance


def weighted_pairs(sample: Sample, timewt: str, tau: float, n_jobs: int | None = None) -> pairs.Pairs:
    """The pairs whose earlier event is by `tau`, under one of `TIME_WEIGHTS`."""

    def inverse_censoring(line: Timeline) -> np.ndarray:
        if sample.strata is None or sample.censoring_from is not None or sample.censoring.late.any():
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
        sample.require_shared_censoring("Uno's concordance")
    if by_risk_set:
        sample.require_any_event(f"timewt={timewt!r}")
        if sample.has_intervals:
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
