"""Cox's sums over partitions. Rows are dealt out by stratum and time to slabs, which `slab.py` describes."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from survstat._util.errors import InputError
from survstat._util.threads import ThreadPool
from survstat.distributed.clusters import Totals, by_key, cluster_spread
from survstat.distributed.cox_baseline import baseline_of
from survstat.distributed.cuts import Cuts, rounding_in, slab_count, strata_of
from survstat.distributed.frames import DaskFrames
from survstat.distributed.slab import Plan, Pools, Slab, SlabProblem, late_entries, ranks_of, split
from survstat.distributed.spread import DaskShards, spread
from survstat.fitting.frames import Frames
from survstat.formula import ModelFrame
from survstat.linear.products import Products
from survstat.models.cox.fit import Centres, CoxFit, centre_sums
from survstat.models.cox.fitter import fit_sums
from survstat.models.cox.problem import CoxSums, rough_information
from survstat.results.regression import read_init
from survstat.results.variance import cluster_effect


def fit_spread(frames: Frames, init: Any, *, robust: bool, ties: str, **options: Any) -> CoxFit:
    """The fit, with all that it would otherwise work out from its rows when asked."""
    counts = frames.counts
    design = frames.design
    for name, asked in (
        ("left- or interval-censored rows", counts.left or counts.interval),
        ("competing risks (a categorical status)", design.status_coding.levels),
        ("ties='exact'", ties == "exact"),
    ):
        if asked:
            raise InputError(f"coxph does not support {name} with a Dask DataFrame: it needs the data in memory")
    start = read_init(init, design.names)
    with np.errstate(over="ignore", invalid="ignore"):
        sums = SlabSums(frames, ties, robust)
        fields: dict[str, Any] = {"counts": counts, "ties": ties, "_training": None}
        fit = fit_sums(sums, design, None, CoxFit, robust=robust, start=start, label="coxph", **fields, **options)
        n_strata = max(len(design.strata_levels), 1)
        effect = sums.design_effect(fit._beta) if robust else None
        baseline, drift = baseline_of(sums.problems(fit._beta), n_strata, len(start), effect)
        knots = baseline.knots(len(start))
        known = {
            "_baseline": baseline,
            "_saved_drift": (knots, drift[:, knots]),
            "_score_tests": sums.score_tests(start, ~np.isnan(fit._parameters), robust, None),
            "_centres": sums.centres,
        }
    return frames.finish(replace(fit, _loaded=known))


def _moments(frame: ModelFrame, near: np.ndarray) -> tuple[Any, ...]:
    """The sums of the columns less `near` and of their squares; the events' weight; and the `centre_sums`."""
    columns = np.ascontiguousarray(frame.x.T)
    n = len(frame.y)
    event = frame.y.event
    jobs = [Products(columns, near, vector, 1) for vector in (np.ones(n), None)]
    for job in jobs:
        ThreadPool(1).run(job, 1)
    events = np.count_nonzero(event) if frame.weights is None else frame.weights @ event
    return *(job.result[0] for job in jobs), events, centre_sums(frame)


def _sampled(sample: ModelFrame) -> tuple[np.ndarray, np.ndarray, int]:
    """The columns' means, which are exact for a constant column; their centred cross-products; and the rows."""
    mean = sample.x[0] + (sample.x - sample.x[0]).mean(axis=0)
    centred = sample.x - mean
    return mean, centred.T @ centred, len(centred)


def _cuts(sample: ModelFrame, last_row: int, partitions: int, size: int) -> tuple[Cuts, float]:
    y = sample.y
    strata = strata_of(sample)
    rounding = rounding_in(sample)
    ranks = ranks_of(sample.rows, last_row)
    first_event = float(y.upper.min())
    late = late_entries(y, first_event, rounding)
    times = y.lower if y.entry is None else np.append(y.lower, y.entry[late])
    marks = np.append(strata, strata[late]), times, np.append(ranks * ~y.event, ranks[late])
    return Cuts.of(*marks, slab_count(partitions, size * len(times) // len(y)), rounding), first_event


def _pooled(a: Pools, b: Pools) -> Pools:
    """Each pool of `a` together with that of `b`."""
    logs = np.logaddexp(a.logs, b.logs)
    share = np.exp(b.logs - np.where(logs == -np.inf, 0, logs))
    return Pools(logs, a.means + share[:, None] * (b.means - a.means))


def _nothing(count: int, width: int) -> Pools:
    return Pools(np.full(count, -np.inf), np.zeros((count, width)))


def _later(risks: list[tuple[np.ndarray, Pools]], width: int) -> list[Pools]:
    """For each slab, the pooled risk of the later rows that are at risk from it or from an earlier slab."""
    by_since = _nothing(len(risks), width)
    result = []
    for k in reversed(range(len(risks))):
        logs = by_since.logs[: k + 1]
        since, own = risks[k]
        total = np.logaddexp.reduce(logs, keepdims=True)
        shares = np.exp(logs - (0 if total[0] == -np.inf else total))
        result.append(Pools(total, shares[None] @ by_since.means[: k + 1]))
        by_since.logs[since], by_since.means[since] = _pooled(Pools(by_since.logs[since], by_since.means[since]), own)
    return result[::-1]


def _earlier(hazards: Pools) -> list[Pools]:
    """For each slab k, the pooled hazard of the slabs from j to k - 1, for every j up to k."""
    result = [none := _nothing(1, hazards.means.shape[1])]
    for k in range(len(hazards.logs) - 1):
        logs, means = _pooled(result[-1], Pools(hazards.logs[k : k + 1], hazards.means[k : k + 1]))
        result.append(Pools(np.append(logs, none.logs), np.concatenate([means, none.means])))
    return result


def _cluster_totals(problem: SlabProblem) -> Totals:
    """Each cluster's weighted martingale residual in a slab, and its number of events there."""
    loss = problem.loss
    slab = problem.slab
    residuals = loss.observed - loss.weights * problem.at(problem.beta).expected
    return by_key(slab.keys, np.array([residuals, loss.event])[:, :-1])


class _Point(NamedTuple):
    value: float
    gradient: np.ndarray
    later: list[Pools]
    hazards: np.ndarray  # the logarithm of each slab's


class SlabSums(CoxSums):
    """An evaluation takes two passes: one for each slab's total risk, and one for its terms of the likelihood."""

    def __init__(self, frames: Frames, ties: str, robust: bool) -> None:
        parts = spread(frames.parts)
        counts = frames.counts
        n = frames.counts.used
        near, cross, sampled = frames.ask(_sampled)
        sums, squares, events, others = parts.sum(_moments, near)
        self.centre = near + sums / n
        self.variances = np.maximum(squares - sums**2 / n, 0) / max(n - 1, 1)
        self.centres = Centres.of(others, self.centre)
        self._guess = rough_information(cross, sampled, self.variances, events)
        self._unit = (counts.total_weight or n) / n
        self._size = 8 * n * (len(near) + 4)

        last_row = cast(DaskFrames, frames).last_rows[-1]
        cuts, first_event = frames.ask(_cuts, last_row, parts.count, self._size)
        delayed = frames.ask(lambda sample: sample.y.entry is not None)
        self._events = counts.exact
        self._clustered = "cluster" in frames.design.expanded.specials
        self._keyed = robust and (delayed or self._clustered)
        plan = Plan(cuts, first_event, last_row, self.centre, self.centres.offset[0], ties, self._keyed)
        self._slabs = parts.map(split, plan).exchange(cuts.slabs, Slab, plan)
        self._points: dict[bytes, _Point] = {}

    @property
    def unit(self) -> float:
        return self._unit

    def rough_information(self) -> np.ndarray:
        return self._guess

    def _at(self, beta: np.ndarray) -> _Point:
        if (key := beta.tobytes()) not in self._points:
            slabs = self._slabs
            later = _later(slabs.gather(Slab.risks, beta), len(beta))
            found = slabs.map(SlabProblem, beta, slabs.each(later)).gather(SlabProblem.sums)
            values, gradients, hazards = map(np.array, zip(*found, strict=True))
            self._points[key] = _Point(float(values.sum()), gradients.sum(axis=0), later, hazards)
        return self._points[key]

    def problems(self, beta: np.ndarray, means: np.ndarray | None = None) -> DaskShards[SlabProblem]:
        """The slabs at `beta`. With the `means` under each one's hazard, they also know the earlier hazards."""
        slabs = self._slabs
        known = beta.tobytes() in self._points or means is not None
        later = self._at(beta).later if known else _later(slabs.gather(Slab.risks, beta), len(beta))
        earlier = None if means is None else slabs.each(_earlier(Pools(self._at(beta).hazards, means)))
        return slabs.map(SlabProblem, beta, slabs.each(later), earlier)

    def objective(self, beta: np.ndarray) -> tuple[float, np.ndarray]:
        return self._at(beta)[:2]

    def information(self, beta: np.ndarray) -> np.ndarray:
        return self.problems(beta, np.zeros((self._slabs.count, 0))).sum(SlabProblem.information, beta)

    def design_effect(self, beta: np.ndarray) -> float:
        """As `CoxFit._design_effect`."""
        if not self._clustered:
            return 1.0
        problems = self.problems(beta, np.zeros((self._slabs.count, 0)))
        spread, squared_events = cluster_spread(problems.map(_cluster_totals), self._size).diagonal()
        if squared_events == self._events:  # no cluster has several
            return 1.0
        return cluster_effect(spread, problems.sum(lambda own: own.loss.observed @ own.loss.observed))

    def score_spread(self, beta: np.ndarray, cluster: np.ndarray | None) -> np.ndarray:
        """The slabs have the clusters."""
        self._at(beta)
        problems = self.problems(beta, np.array(self.problems(beta).gather(SlabProblem.hazard_means)))
        if self._keyed:
            return cluster_spread(problems.map(lambda own: by_key(own.slab.keys, own.scores())), self._size)
        return problems.sum(lambda own: (scores := own.scores()) @ scores.T)
