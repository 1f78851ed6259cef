"""Fine and Gray's weighted partial likelihood: Cox's, with other risk sets.

See "Fine and Gray's model" in docs/methods/cox.md.
"""

import numpy as np

from survstat._util.arguments import has_fractions
from survstat._util.errors import InputError
from survstat._util.ordering import group_order
from survstat.data.surv import Surv
from survstat.losses.cox import CoxLoss, Evaluation
from survstat.losses.cox_residuals import ScoreResiduals
from survstat.losses.fine_gray_risk_sets import FineGraySums
from survstat.losses.risk_sets import running_sums

MOST_CELLS = 20_000_000  # censoring groups x distinct times


def only_cause(y: Surv, cause: int) -> Surv:
    """The response in which every cause but one (numbered from 1) is censoring."""
    upper = np.where(y.cause == cause, y.upper, np.inf)
    return Surv._from_fields(**vars(y) | {"type": y.type[1:], "upper": upper, "cause": None, "causes": ()})


class CensoringCurves:
    """G, the Kaplan-Meier curve of censoring, in each censoring group and stratum. Events come before censorings.

    A *point* is a cell of the `loss` in one censoring group. The points of one curve are adjacent, in order of time.

    Attributes
    ----------
    point : ndarray
        The point at which each row ends.
    slot_points : ndarray
        The point of each slot, as groups x slots.
    censored : ndarray
        The rows that are censored.
    inverse_at_risk, hazard, survival : ndarray
        At each point: 1 over the weight at risk, the hazard of censoring, and G just before it.
    """

    def __init__(self, loss: CoxLoss, any_event: np.ndarray, groups: np.ndarray | None) -> None:
        n_cells = len(loss.times)
        n_groups = 1 if groups is None else int(groups.max()) + 1
        if n_groups > 1 and n_groups * n_cells > MOST_CELLS:
            raise InputError(
                f"cengroup has {n_groups:,} groups at {n_cells:,} times, above the limit of {MOST_CELLS:,} in all"
            )
        first_points = np.arange(n_groups) * n_cells
        self.n_points = n_groups * n_cells
        self._starts = np.append(np.add.outer(first_points, loss.cell_starts[:-1]), self.n_points)
        self.point = loss.cell.astype(np.intp) if groups is None else first_points[groups] + loss.cell
        self.slot_points = np.add.outer(first_points, loss.slot_cell)
        self.censored = np.flatnonzero(~any_event)
        at_risk = self.sum_from(self.by_point(slice(None), loss.weights))
        self.inverse_at_risk = 1 / np.where(at_risk > 0, at_risk, np.inf)
        self.hazard = self.by_point(self.censored, loss.weights[self.censored]) * self.inverse_at_risk
        with np.errstate(divide="ignore"):
            self.survival = np.exp(self.sum_before(np.log1p(-np.minimum(self.hazard, 1))))
        self.survival[at_risk == 0] = 0  # as in cmprsk, a group is not followed past its last time

    def by_point(self, rows: np.ndarray | slice, values: np.ndarray) -> np.ndarray:
        """The sum of the `values` of some `rows` at each point."""
        return np.bincount(self.point[rows], values, self.n_points).astype(float, copy=False)

    def sum_through(self, values: np.ndarray) -> np.ndarray:
        """The sum over each point and those before it on its curve."""
        totals = values.copy()
        running_sums(totals, self._starts)
        return totals

    def sum_before(self, values: np.ndarray) -> np.ndarray:
        """The sum over the points before each on its curve."""
        totals = np.roll(values, 1)
        totals[self._starts[:-1]] = 0
        running_sums(totals, self._starts)
        return totals

    def sum_from(self, values: np.ndarray) -> np.ndarray:
        """The sum over each point and those after it on its curve."""
        totals = values[::-1].copy()
        running_sums(totals, self.n_points - self._starts[::-1])
        return totals[::-1]

    def sum_after(self, values: np.ndarray) -> np.ndarray:
        """The sum over the points after each on its curve."""
        following = np.roll(values, -1)
        following[self._starts[1:] - 1] = 0
        return self.sum_from(following)


class FineGrayLoss(CoxLoss):
    """After a competing event at s, a row stays at risk at t with the share G(t-) / G(s-). Ties are Breslow's.

    Parameters
    ----------
    y : Surv
        Rows with a categorical status, none missing and none with delayed entry.
    cause : int
        The cause of interest, numbered from 1.
    strata, groups : ndarray, optional
        Codes from 0, with none unused. Each stratum of each group has its own curve of censoring, G.
    weights : ndarray, optional
        Positive case weights.

    Attributes
    ----------
    staying, inverse_survival : ndarray
        The rows that stay at risk after a competing event, and their 1 / G(s-).
    slot_survival : ndarray
        G(t-) as the variance takes it, as groups x slots.
    """

    def __init__(
        self,
        y: Surv,
        cause: int,
        strata: np.ndarray | None = None,
        weights: np.ndarray | None = None,
        groups: np.ndarray | None = None,
    ) -> None:
        super().__init__(only_cause(y, cause), strata, weights, "breslow")
        censoring = CensoringCurves(self, y.event, groups)
        n_groups = len(censoring.slot_points)
        rows = np.flatnonzero(y.event & ~self.event)
        next_slots = self.slot_starts[1:][self.cell[rows]].astype(np.intp)
        before_an_event = next_slots < self._starts[1 if strata is None else strata[rows] + 1]
        rows = rows[before_an_event]
        next_slots = next_slots[before_an_event]
        if groups is not None:
            order = group_order(np.arange(len(rows)), groups[rows])
            rows = rows[order]
            next_slots = next_slots[order]
        group_starts = (censoring.point[rows] // len(self.times)).searchsorted(np.arange(n_groups + 1))
        self.censoring = censoring
        self.staying = rows
        self.inverse_survival = 1 / censoring.survival[censoring.point[rows]]
        self.slot_survival = censoring.survival[censoring.slot_points]
        self.nested = False
        self.sums = FineGraySums(self.sums, rows, next_slots, self.inverse_survival, group_starts, self.slot_survival)
        if n_groups > 1:  # cmprsk's variance takes a group's G to bear on the group's own events only
            own_events = censoring.by_point(self.events, self.weights[self.events])[censoring.slot_points]
            self.slot_survival = self.slot_survival * own_events / self.slot_events

    def score_residuals(self, at: Evaluation) -> ScoreResiduals:
        return FineGrayResiduals(self, at)

    def sandwich_weights(self, clustered: bool) -> np.ndarray:
        """Without clusters, whole weights count subjects, so a row's squared score counts that many times."""
        return self.weights if clustered or has_fractions(self.weights) else np.sqrt(self.weights)


class FineGrayResiduals(ScoreResiduals):
    """Score residuals that include each row's part in estimating G: the eta + psi of Fine and Gray (1999).

    Their q(u) is a sum over pairs, of a competing event before u and an event from u on, so a product of two sums.
    """

    _loss: FineGrayLoss

    def __init__(self, loss: FineGrayLoss, at: Evaluation) -> None:
        super().__init__(loss, at)
        self._terms = []
        for risk, inverse, _ in self._layers:
            staying_risk = risk[loss.staying] * loss.inverse_survival
            hazard = loss.slot_events * inverse
            self._terms.append((staying_risk, hazard, self._earlier_rows(staying_risk), self._later_slots(hazard)))

    def _earlier_rows(self, values: np.ndarray) -> np.ndarray:
        """The sum of the staying rows' `values` before each point."""
        censoring = self._loss.censoring
        return censoring.sum_before(censoring.by_point(self._loss.staying, values))

    def _later_slots(self, by_slot: np.ndarray) -> np.ndarray:
        """The sum of `by_slot` x G over the slots from each point on."""
        censoring = self._loss.censoring
        values = np.zeros(censoring.n_points)
        values[censoring.slot_points] = by_slot * self._loss.slot_survival
        return censoring.sum_from(values)

    def _from_means(self, column: np.ndarray, centre: float, means: np.ndarray) -> np.ndarray:
        censoring = self._loss.censoring
        x = column[self._loss.staying] - centre
        q = np.zeros(censoring.n_points)
        for staying_risk, hazard, earlier_risk, later_hazard in self._terms:
            q += self._earlier_rows(staying_risk * x) * later_hazard - earlier_risk * self._later_slots(hazard * means)
        q *= censoring.inverse_at_risk
        # psi is the integral of q against the row's martingale of censoring.
        psi = censoring.sum_through(q * -censoring.hazard)[censoring.point]
        psi[censoring.censored] += q[censoring.point[censoring.censored]]
        psi += super()._from_means(column, centre, means)
        return psi

    def adjoint(self, values: np.ndarray) -> np.ndarray:
        loss = self._loss
        censoring = loss.censoring
        by_point = censoring.by_point(censoring.censored, values[censoring.censored])
        by_point -= censoring.hazard * censoring.sum_from(censoring.by_point(slice(None), values))
        by_point *= censoring.inverse_at_risk
        result = super().adjoint(values)
        by_slot = np.zeros(loss.sums.n_slots)
        for staying_risk, hazard, earlier_risk, later_hazard in self._terms:
            later = censoring.sum_after(by_point * later_hazard)
            result[loss.staying] += staying_risk * later[censoring.point[loss.staying]]
            earlier = censoring.sum_through(by_point * earlier_risk)
            by_slot -= hazard * (earlier[censoring.slot_points] * loss.slot_survival).sum(axis=0)
        return result + loss.means_adjoint(self._layers, by_slot)
