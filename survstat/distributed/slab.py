"""A stretch of Cox's rows in order of stratum and time, as an ordinary Cox problem.

Rows of later slabs that are at risk all through a slab's last stratum are one extra row there, which has their total
risk and their risk-weighted mean. That leaves each denominator and its derivatives as they are in all the data. In
return, a row is told the hazard that it met in earlier slabs. A row that enters in an earlier slab also leaves a
copy, its *head*, in that slab, censored at its end.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from survstat._util.threads import ThreadPool
from survstat._util.ties import slack
from survstat.data.surv import Surv
from survstat.distributed.cuts import Cuts, deal, strata_of
from survstat.distributed.frames import end_to_end
from survstat.formula import ModelFrame
from survstat.linear.products import Products, Scores
from survstat.losses.cox import CoxLoss, Evaluation
from survstat.models.cox.problem import CoxProblem


class Pools(NamedTuple):
    """Amounts of risk or of hazard, as logarithms, each with the mean of the centred columns under it."""

    logs: np.ndarray
    means: np.ndarray  # pools x columns


class Plan(NamedTuple):
    """What all slabs share."""

    cuts: Cuts
    first_event: float
    last_row: int
    centre: np.ndarray
    offset: float  # its mean
    ties: str
    keyed: bool  # whether rows are given keys, by which their scores can be added up


def ranks_of(rows: np.ndarray, last_row: int) -> np.ndarray:
    """Tied events stay together, at rank 0. The censorings and entries at their time may run on into later slabs."""
    return (rows + 1) / (2 * last_row + 4)


def late_entries(y: Surv, first_event: float, rounding: float) -> np.ndarray:
    """The rows that enter late enough to miss an event."""
    if y.entry is None:
        return np.zeros(0, dtype=np.intp)
    return np.flatnonzero(y.entry >= first_event - slack(np.array([first_event]), rounding))


def split(frame: ModelFrame, plan: Plan) -> list[list]:
    """A partition's piece of each slab."""
    cuts = plan.cuts
    y = frame.y
    strata = strata_of(frame)
    event = frame.y.event
    ranks = ranks_of(frame.rows, plan.last_row)
    slab, time = cuts.place(0 if frame.strata is None else strata, y.lower, ranks * ~event)
    # The first slab all through which a row is at risk. For most, that is where their stratum begins.
    since = cuts.groups.searchsorted(np.arange(strata.max() + 1)).astype(np.int32).take(strata)
    keys = None if not plan.keyed else frame.rows if frame.cluster is None else frame.cluster.codes
    others = [None if frame.strata is None else strata, frame.weights, frame.offset, keys]
    entry = None
    rows = None
    if y.entry is not None:
        late = late_entries(y, plan.first_event, cuts.rounding)
        entry = np.full(len(y), -np.inf)
        home, entry[late] = cuts.place(strata[late], y.entry[late], ranks[late])
        since[late] = np.minimum(home + 1, slab[late])
        heads = late[home < slab[late]]
        home = home[home < slab[late]]
        rows = np.concatenate([np.arange(len(y)), heads])
        slab = np.append(slab, home)
        since = np.append(since, home.astype(np.int32))
        entry = entry[rows]
        entry[heads] = -np.inf
        time = np.append(time, np.full(len(heads), np.inf))
        event = np.append(event, np.zeros(len(heads), dtype=bool))
        others = [None if values is None else values[rows] for values in others]
    return deal(slab, cuts.slabs, frame.x.T, time, event, entry, since, *others, rows=rows)


class Slab:
    """The last row stands for the later slabs. Each task writes its columns and offset before it reads them."""

    def __init__(self, pieces: list[list], k: int, plan: Plan) -> None:
        cuts = plan.cuts
        self.k = k
        self.plan = plan
        stratum = cuts.groups[k] if k < len(cuts.groups) else cuts.groups.max(initial=0)
        extra = [plan.centre[:, None], [np.inf], [False], [-np.inf], np.array([k], np.int32), [stratum], [1.0], [0.0]]
        *parts, keys = zip(*pieces, strict=True)
        joined = [end_to_end([*part, last]) for part, last in zip(parts, extra, strict=True)]
        self.columns, self.time, self.event, self.entry, self.since, strata, self.weights, offset = joined
        self.keys = end_to_end(keys)
        self.offset = np.zeros(len(self.time)) if offset is None else offset - plan.offset
        self.levels, self.strata = _dense(strata)
        self._losses: dict[bool, CoxLoss] = {}
        self.reaches = np.flatnonzero(np.bincount(self.since)[:k])  # the distinct `since` before this slab

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_losses": {}}

    def loss(self, carried: bool) -> CoxLoss:
        """If nothing is `carried` from later slabs, the last row ends before any other."""
        if carried not in self._losses:
            finite = [np.abs(t[np.isfinite(t)]).max(initial=0) for t in (self.time, self.entry) if t is not None]
            beyond = 2 * (max(finite) + self.plan.cuts.rounding) + 1
            lower = np.minimum(self.time, beyond)
            lower[-1] = beyond if carried else -beyond
            entry = self.entry if self.entry is not None and self.entry.max() > -np.inf else None
            y = Surv._from_fields(lower=lower, upper=np.where(self.event, lower, np.inf), entry=entry)
            self._losses[carried] = CoxLoss(y, self.strata, self.weights, self.plan.ties, self.plan.cuts.rounding)
        return self._losses[carried]

    def risks(self, beta: np.ndarray) -> tuple[np.ndarray, Pools]:
        """Its `reaches`, and the risk of the rows that are at risk from each of those slabs on."""
        centre = self.plan.centre
        count = len(self.reaches)
        if not count:
            return self.reaches, Pools(np.zeros(0), np.zeros((0, len(centre))))
        ThreadPool(1).run(job := Scores(self.columns, centre, beta, 1), 1)
        scores = job.result + self.offset
        tops = np.full(self.k + 1, -np.inf)
        np.maximum.at(tops, self.since, scores)
        risk = np.exp(scores - tops.take(self.since)) * (self.since < self.k)
        risk *= 1 if self.weights is None else self.weights
        if count == 1:
            ThreadPool(1).run(products := Products(self.columns, centre, risk, 1), 1)
            totals = risk.sum(keepdims=True)
            sums = products.result
        else:
            since = self.since.astype(np.intp)
            totals = np.bincount(since, risk)[self.reaches]
            by_column = [np.bincount(since, (x - c) * risk) for x, c in zip(self.columns, centre, strict=True)]
            sums = np.reshape(by_column, (len(centre), self.k + 1)).T[self.reaches]
        return self.reaches, Pools(np.log(totals) + tops[self.reaches], sums / totals[:, None])


def _dense(codes: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
    """The strata that occur, and codes for those."""
    if codes is None:
        return np.zeros(1, dtype=np.intp), None
    used = np.bincount(codes) > 0
    return np.flatnonzero(used), (used.cumsum() - 1)[codes]


class SlabProblem(CoxProblem):
    """A slab at one `beta`, given the `later` risk, as one pool.

    Given also the `earlier` hazard from each slab up to this one, each row has its own expected events in all slabs,
    and the last row has none.
    """

    def __init__(self, slab: Slab, beta: np.ndarray, later: Pools, earlier: Pools | None = None) -> None:
        self.slab = slab
        self.beta = beta
        self._later = float(later.logs[0])
        self._earlier = earlier
        carried = self._later != -np.inf
        centre = slab.plan.centre
        slab.columns[:, -1] = centre + later.means[0]
        slab.offset[-1] = self._later - (slab.columns[:, -1] - centre) @ beta if carried else 0
        super().__init__(slab.loss(carried), slab.columns.T, None, ThreadPool(1), centre)
        self._offset = slab.offset

    def _before(self, at: Evaluation) -> np.ndarray:
        """Each row's expected events in earlier slabs."""
        assert self._earlier is not None
        return np.exp(at.scores + self._earlier.logs.take(self.slab.since))

    def at(self, beta: np.ndarray) -> Evaluation:
        fresh = self._last is None
        at = super().at(beta)
        if fresh and self._earlier is not None:
            at.expected[:] += self._before(at)
            at.expected[-1] = 0
        return at

    def sums(self) -> tuple[float, np.ndarray, float]:
        """The loss, its gradient, and the logarithm of the hazard that the later rows meet here."""
        expected = self.at(self.beta).expected[-1]
        return *self.objective(self.beta), np.log(expected) - self._later if expected > 0 else -np.inf

    def hazard_means(self) -> np.ndarray:
        """The mean, under that hazard, of the risk sets' means."""
        at = self.at(self.beta)
        sums = np.array([self.loss.exposure(at, means)[-1] for means in self.slot_means(at)])
        return sums / at.expected[-1] if at.expected[-1] > 0 else np.zeros(len(sums))

    def scores(self) -> np.ndarray:
        """The weighted score of each real row, as columns x rows."""
        assert self._earlier is not None
        scores = self.score_residuals(self.beta)
        before = self._before(self.at(self.beta))
        for column, means in zip(scores, self._earlier.means.T, strict=True):
            column += before * means.take(self.slab.since)
        scores *= self.loss.weights
        return scores[:, :-1]
