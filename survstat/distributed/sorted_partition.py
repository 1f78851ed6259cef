"""A run of Cox's rows in order of stratum and time, as an ordinary Cox problem: see "On Dask" in docs/methods/cox.md.

The rows of later partitions that are at risk all through this one's last stratum are one extra row here, which has
their total risk and their risk-weighted mean. That leaves each denominator and its derivatives as they are in all the
data. In return, a row is told the hazard that it met in earlier partitions. A row that enters in an earlier partition
also leaves a copy there, which is censored at that partition's end.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from survstat._util.threads import ThreadPool
from survstat._util.ties import slack
from survstat.data.surv import Surv
from survstat.distributed.cuts import Cuts, deal, tie_ranks
from survstat.distributed.frames import end_to_end
from survstat.formula import ModelFrame
from survstat.linear.matrix import DesignMatrix
from survstat.losses.cox import CoxLoss, Evaluation
from survstat.models.cox.problem import CoxProblem


class Pooled(NamedTuple):
    """Amounts of risk or of hazard, as logarithms, each with the mean of the centred columns under it."""

    logs: np.ndarray
    means: np.ndarray  # amounts x columns

    @classmethod
    def nothing(cls, count: int, columns: int) -> Pooled:
        return cls(np.full(count, -np.inf), np.zeros((count, columns)))

    def take(self, which: np.ndarray | slice) -> Pooled:
        return Pooled(self.logs[which], self.means[which])

    def plus(self, other: Pooled) -> Pooled:
        """Each amount together with that of `other`."""
        logs = np.logaddexp(self.logs, other.logs)
        share = np.exp(other.logs - np.where(logs == -np.inf, 0, logs))
        return Pooled(logs, self.means + share[:, None] * (other.means - self.means))

    def total(self) -> Pooled:
        """All the amounts as one."""
        log_total = np.logaddexp.reduce(self.logs, keepdims=True)
        shares = np.exp(self.logs - (0 if log_total[0] == -np.inf else log_total))
        return Pooled(log_total, shares[None] @ self.means)


class SortPlan(NamedTuple):
    """What all the sorted partitions share."""

    cuts: Cuts
    first_event: float  # its time
    last_row: int  # its position in the data
    centre: np.ndarray
    mean_offset: float
    ties: str
    keyed: bool  # whether rows are given keys, by which the scores of a cluster, or of a row's copies, are added up


def late_entries(y: Surv, first_event: float, rounding: float) -> np.ndarray:
    """The rows that enter late enough to miss an event."""
    if y.entry is None:
        return np.zeros(0, dtype=np.intp)
    return np.flatnonzero(y.entry >= first_event - slack(np.array([first_event]), rounding))


def divide(frame: ModelFrame, plan: SortPlan) -> list[list]:
    """A frame's piece of each sorted partition."""
    cuts = plan.cuts
    y = frame.y
    event = y.event
    strata = frame.stratum_codes()
    ranks = tie_ranks(frame.rows, plan.last_row)
    partition, time = cuts.place(0 if frame.strata is None else strata, y.lower, ranks * ~event)
    # The first partition all through which a row is at risk. For most, that is where their stratum begins.
    at_risk_from = cuts.groups.searchsorted(np.arange(strata.max() + 1)).astype(np.int32).take(strata)
    keys = None
    if plan.keyed:
        keys = frame.rows if frame.cluster is None else frame.cluster.codes
    others = [None if frame.strata is None else strata, frame.weights, frame.offset, keys]
    entry = None
    rows = None
    if y.entry is not None:
        late = late_entries(y, plan.first_event, cuts.rounding)
        entry = np.full(len(y), -np.inf)
        enters_in, entry[late] = cuts.place(strata[late], y.entry[late], ranks[late])
        at_risk_from[late] = np.minimum(enters_in + 1, partition[late])
        earlier = enters_in < partition[late]
        copied = late[earlier]
        rows = np.concatenate([np.arange(len(y)), copied])
        partition = np.append(partition, enters_in[earlier])
        at_risk_from = np.append(at_risk_from, enters_in[earlier].astype(np.int32))
        entry = entry[rows]
        entry[copied] = -np.inf  # the entry is now the copy's
        time = np.append(time, np.full(len(copied), np.inf))
        event = np.append(event, np.zeros(len(copied), dtype=bool))
        others = [None if values is None else values[rows] for values in others]
    columns = frame.matrix.to_dense().T
    return deal(partition, cuts.n_partitions, columns, time, event, entry, at_risk_from, *others, rows=rows)


class SortedPartition:
    """Partition k. Its last row stands for the later ones: a task writes its columns and offset before reading them.

    Attributes
    ----------
    columns : ndarray
        Columns x rows.
    stratum_numbers, strata : ndarray
        The strata that occur here, and each row's position among them.
    at_risk_from : ndarray
        The first partition all through which each row is at risk.
    origins : ndarray
        The distinct values of `at_risk_from` that are before this partition.
    """

    def __init__(self, pieces: list[list], k: int, plan: SortPlan) -> None:
        self.k = k
        self.plan = plan
        cut_strata = plan.cuts.groups
        last_stratum = cut_strata[k] if k < len(cut_strata) else cut_strata.max(initial=0)
        columns, time, event, entry, at_risk_from, strata, weights, offset, keys = zip(*pieces, strict=True)
        self.columns = end_to_end([*columns, plan.centre[:, None]])
        self.time = end_to_end([*time, [np.inf]])
        self.event = end_to_end([*event, [False]])
        self.entry = end_to_end([*entry, [-np.inf]])
        self.at_risk_from = end_to_end([*at_risk_from, np.array([k], np.int32)])
        self.stratum_numbers, self.strata = _renumbered(end_to_end([*strata, [last_stratum]]))
        self.weights = end_to_end([*weights, [1.0]])
        self.offset = np.zeros(len(self.time)) if offset[0] is None else end_to_end([*offset, [0.0]]) - plan.mean_offset
        self.keys = end_to_end(keys)
        self.origins = np.flatnonzero(np.bincount(self.at_risk_from)[:k])
        self._losses: dict[bool, CoxLoss] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_losses": {}}

    def loss(self, has_later_risk: bool) -> CoxLoss:
        """The last row ends after any other, or without risk from later partitions, before any other."""
        if has_later_risk not in self._losses:
            rounding = self.plan.cuts.rounding
            largest = max(np.abs(t[np.isfinite(t)]).max(initial=0) for t in (self.time, self.entry) if t is not None)
            beyond = 2 * (largest + rounding) + 1
            lower = np.minimum(self.time, beyond)
            lower[-1] = beyond if has_later_risk else -beyond
            entry = self.entry if self.entry is not None and self.entry.max() > -np.inf else None
            y = Surv._from_fields(lower=lower, upper=np.where(self.event, lower, np.inf), entry=entry)
            self._losses[has_later_risk] = CoxLoss(y, self.strata, self.weights, self.plan.ties, rounding)
        return self._losses[has_later_risk]

    def risks(self, beta: np.ndarray) -> tuple[np.ndarray, Pooled]:
        """Its `origins`, and the risk of the rows that are at risk from each of those partitions on."""
        centre = self.plan.centre
        origins = self.origins
        if not len(origins):
            return origins, Pooled.nothing(0, len(centre))
        matrix = DesignMatrix.of(self.columns.T).centred(centre)
        scores = matrix.matvec(beta) + self.offset
        highest = np.full(self.k + 1, -np.inf)
        np.maximum.at(highest, self.at_risk_from, scores)
        risk = np.exp(scores - highest.take(self.at_risk_from)) * (self.at_risk_from < self.k)
        if self.weights is not None:
            risk *= self.weights
        if len(origins) == 1:
            totals = risk.sum(keepdims=True)
            sums = matrix.rmatvec(risk)[None]
        else:
            codes = self.at_risk_from.astype(np.intp)
            totals = np.bincount(codes, risk)[origins]
            by_column = [np.bincount(codes, (x - c) * risk) for x, c in zip(self.columns, centre, strict=True)]
            sums = np.reshape(by_column, (len(centre), self.k + 1)).T[origins]
        return origins, Pooled(np.log(totals) + highest[origins], sums / totals[:, None])


def _renumbered(codes: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
    """The strata that occur, and codes for those."""
    if codes is None:
        return np.zeros(1, dtype=np.intp), None
    used = np.bincount(codes) > 0
    return np.flatnonzero(used), (used.cumsum() - 1)[codes]


class PartitionProblem(CoxProblem):
    """A sorted partition at one `beta`, given the `later` risk as one amount.

    Given also the `earlier` hazard from each partition up to this one, each row has its expected events in all the
    partitions, and the last row has none.
    """

    def __init__(
        self, partition: SortedPartition, beta: np.ndarray, later: Pooled, earlier: Pooled | None = None
    ) -> None:
        self.partition = partition
        self.beta = beta
        self._log_later_risk = float(later.logs[0])
        self._earlier = earlier
        has_later_risk = self._log_later_risk != -np.inf
        centre = partition.plan.centre
        columns = partition.columns
        columns[:, -1] = centre + later.means[0]
        partition.offset[-1] = self._log_later_risk - (columns[:, -1] - centre) @ beta if has_later_risk else 0
        super().__init__(partition.loss(has_later_risk), DesignMatrix.of(columns.T), None, ThreadPool(1), centre)
        self._offset = partition.offset  # already less the mean of all the rows

    def _expected_earlier(self, at: Evaluation) -> np.ndarray:
        """Each row's expected events in earlier partitions."""
        assert self._earlier is not None
        return np.exp(at.scores + self._earlier.logs.take(self.partition.at_risk_from))

    def at(self, beta: np.ndarray) -> Evaluation:
        fresh = self._last is None
        at = super().at(beta)
        if fresh and self._earlier is not None:
            at.expected[:] += self._expected_earlier(at)
            at.expected[-1] = 0
        return at

    def objective_and_hazard(self) -> tuple[float, np.ndarray, float]:
        """The loss, its gradient, and the logarithm of the hazard that the later rows meet here."""
        expected = self.at(self.beta).expected[-1]
        log_hazard = np.log(expected) - self._log_later_risk if expected > 0 else -np.inf
        return *self.objective(self.beta), log_hazard

    def hazard_means(self) -> np.ndarray:
        """The mean, under that hazard, of the risk sets' means."""
        loss = self.loss
        at = self.at(self.beta)
        if not at.expected[-1] > 0:
            return np.zeros(len(self.beta))
        last_row = np.zeros(len(at.scores))
        last_row[-1] = 1
        by_row = loss.means_adjoint(loss.weighted(at), loss.exposure_adjoint(at, last_row))
        return self.matrix.rmatvec(by_row) / at.expected[-1]

    def row_scores(self) -> np.ndarray:
        """The weighted score of each real row, as columns x rows."""
        assert self._earlier is not None
        scores = self.score_residuals(self.beta)
        expected = self._expected_earlier(self.at(self.beta))
        for column, means in zip(scores, self._earlier.means.T, strict=True):
            column += expected * means.take(self.partition.at_risk_from)
        scores *= self.loss.weights
        return scores[:, :-1]
