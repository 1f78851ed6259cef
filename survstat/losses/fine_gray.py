"""Fine and Gray's weighted partial likelihood: Cox's, with other risk sets.

See "Fine and Gray's model" in docs/methods/cox.md.
"""

import numpy as np

from survstat._util.arguments import has_fractions
from survstat._util.errors import InputError
from survstat._util.ordering import group_order
from survstat.data.surv import Surv
from survstat.losses.cox import CoxLoss, Evaluation, cells_of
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
    survival : ndarray
        G just before each point.
    """

    def __init__(self, loss: CoxLoss, y: Surv, groups: np.ndarray | None) -> None:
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
        self.survival = self._estimate(loss, y)

    def _estimate(self, loss: CoxLoss, y: Surv) -> np.ndarray:
        self._censored = np.flatnonzero(~y.event)
        at_risk = self.sum_from(self.by_point(slice(None), loss.weights))
        self._inverse_at_risk = _inverse(at_risk)
        self._hazard = self.by_point(self._censored, loss.weights[self._censored]) * self._inverse_at_risk
        with np.errstate(divide="ignore"):
            survival = np.exp(self.sum_before(np.log1p(-np.minimum(self._hazard, 1))))
        survival[at_risk == 0] = 0  # as in cmprsk, a group is not followed past its last time
        return survival

    def influence(self, q: np.ndarray) -> np.ndarray:
        """For each row, the derivative in its weight of the sum over the points of `q` x the fall in log G there."""
        q = q * self._inverse_at_risk
        psi = self.sum_through(q * -self._hazard)[self.point]  # against the row's martingale of censoring
        psi[self._censored] += q[self.point[self._censored]]
        return psi

    def influence_adjoint(self, values: np.ndarray) -> np.ndarray:
        """The transpose of `influence`."""
        by_point = self.by_point(self._censored, values[self._censored])
        by_point -= self._hazard * self.sum_from(self.by_point(slice(None), values))
        return by_point * self._inverse_at_risk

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


def _inverse(values: np.ndarray) -> np.ndarray:
    return 1 / np.where(values > 0, values, np.inf)


class ObservationCurves(CensoringCurves):
    """With delayed entry, G is the chance of being under observation: of having entered, and not been censored.

    Geskus (2011) shows that this is proportional to the weight at risk over Kaplan-Meier's S(t-) for any event.

    Attributes
    ----------
    first_point : ndarray
        The first point at which each row is at risk.
    """

    def __init__(self, loss: CoxLoss, y: Surv, groups: np.ndarray | None, rounding: float | None = None) -> None:
        self._rounding = rounding
        super().__init__(loss, y, groups)

    def _estimate(self, loss: CoxLoss, y: Surv) -> np.ndarray:
        assert y.entry is not None
        strata = None if loss.strata is None else np.tile(loss.strata, 2)
        entered = cells_of(np.concatenate([y.lower, y.entry]), strata, self._rounding)[0][len(y) :]
        self.first_point = self.point - np.maximum(loss.cell - entered - 1, 0)
        self._events = np.flatnonzero(y.event)
        rows_at_risk, rows_left = self._at_risk_and_left(np.ones(len(y)))
        at_risk, left = self._at_risk_and_left(loss.weights)
        at_risk[rows_at_risk == 0] = 0  # exactly, whatever rounding the weights have had
        left[rows_left == 0] = 0
        self._refuse_a_dead_end(loss, y, rows_at_risk, rows_left)
        self._inverse_at_risk = _inverse(at_risk)
        self._inverse_left = _inverse(left)
        return at_risk * np.exp(self.sum_before(np.log(np.where(left > 0, at_risk * self._inverse_left, 1))))

    def _at_risk_and_left(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The sum of `values` over the rows at risk at each point, and over those of them that have no event there."""
        entered = self.sum_through(np.bincount(self.first_point, values, self.n_points))
        at_risk = entered - self.sum_before(self.by_point(slice(None), values))
        return at_risk, at_risk - self.by_point(self._events, values[self._events])

    def _refuse_a_dead_end(self, loss: CoxLoss, y: Surv, at_risk: np.ndarray, left: np.ndarray) -> None:
        """Once S is 0, a row that has had a competing event would outweigh every later entrant without bound."""
        competing = self.sum_through(np.bincount(self.point, y.event & ~loss.event, self.n_points))
        later_events = self.sum_after(np.resize(loss.deaths, self.n_points) * at_risk)
        dead_ends = np.flatnonzero((at_risk > 0) & (left == 0) & (competing > 0) & (later_events > 0))
        if len(dead_ends):
            time = loss.times[dead_ends % len(loss.times)].max()
            raise InputError(
                f"everyone at risk at time {time:g} has an event then, and others enter only later, so no incidence "
                f"can be estimated across it. Start follow-up after {time:g}, by raising the entry times and "
                "dropping the rows that end by then"
            )

    def influence(self, q: np.ndarray) -> np.ndarray:
        """G's rise into a point is the weight at risk there over that left at the one before. A first `q` is 0."""
        on_left = np.roll(q, -1) * self._inverse_left
        steps = on_left - q * self._inverse_at_risk
        psi = self.sum_through(steps)[self.point] - self.sum_before(steps)[self.first_point]
        psi[self._events] -= on_left[self.point[self._events]]
        return psi

    def influence_adjoint(self, values: np.ndarray) -> np.ndarray:
        at_risk, left = self._at_risk_and_left(values)
        result = np.roll(left * self._inverse_left, 1) - at_risk * self._inverse_at_risk
        result[self._starts[:-1]] = 0
        return result


class FineGrayLoss(CoxLoss):
    """After a competing event at s, a row stays at risk at t with the share G(t-) / G(s-). Ties are Breslow's.

    Parameters
    ----------
    y : Surv
        Rows with a categorical status, none missing. A subject's rows end at its first event.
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
        delayed = y.entry is not None and y.entry.max() >= y.lower.min()
        censoring = (ObservationCurves if delayed else CensoringCurves)(self, y, groups)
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
        if n_groups > 1 and not delayed:  # cmprsk's variance takes a group's G to bear on the group's own events only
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
        psi = censoring.influence(q)
        psi += super()._from_means(column, centre, means)
        return psi

    def adjoint(self, values: np.ndarray) -> np.ndarray:
        loss = self._loss
        censoring = loss.censoring
        by_point = censoring.influence_adjoint(values)
        result = super().adjoint(values)
        by_slot = np.zeros(loss.sums.n_slots)
        for staying_risk, hazard, earlier_risk, later_hazard in self._terms:
            later = censoring.sum_after(by_point * later_hazard)
            result[loss.staying] += staying_risk * later[censoring.point[loss.staying]]
            earlier = censoring.sum_through(by_point * earlier_risk)
            by_slot -= hazard * (earlier[censoring.slot_points] * loss.slot_survival).sum(axis=0)
        return result + loss.means_adjoint(self._layers, by_slot)
