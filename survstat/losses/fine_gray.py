"""Fine and Gray's weighted partial likelihood: Cox's, with other risk sets."""

import numpy as np

from survstat._util.errors import InputError
from survstat._util.ordering import group_order
from survstat.data.surv import Surv
from survstat.losses.cox import CoxLoss, Evaluation
from survstat.losses.fine_gray_risk_sets import FadingSums
from survstat.losses.risk_sets import running_sums

MOST_CELLS = 20_000_000  # censoring groups x distinct times


def only_cause(y: Surv, cause: int) -> Surv:
    """The response in which every cause but one (numbered from 1) is censoring."""
    upper = np.where(y.cause == cause, y.upper, np.inf)
    return Surv._from_fields(**vars(y) | {"type": y.type[1:], "upper": upper, "cause": None, "causes": ()})


class FineGrayLoss(CoxLoss):
    """After a competing event at s, a row stays at risk at t with the share G(t-) / G(s-). Ties are Breslow's.

    G is the Kaplan-Meier curve of censoring, in the row's stratum and censoring group.

    Args:
        y: Rows with a categorical status, none missing and none with delayed entry.
        cause: The cause of interest, numbered from 1.
        strata, groups: Codes from 0, with none unused.
        weights: Positive case weights.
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
        size = len(self.times)
        count = 1 if groups is None else int(groups.max()) + 1
        if count > 1 and count * size > MOST_CELLS:
            raise InputError(
                f"cengroup has {count:,} groups at {size:,} times, above the limit of {MOST_CELLS:,} in all"
            )
        # A *place* is a cell of a censoring group, and a *run* is the places of one stratum there.
        place = self.cell.astype(np.intp) if groups is None else groups * np.intp(size) + self.cell
        self._runs = np.append(np.add.outer(np.arange(count) * size, self.cell_starts[:-1]), count * size)
        self._place = place
        self._censored = np.flatnonzero(~y.event)
        at_risk = self._from_now(np.bincount(place, self.weights, count * size))
        self._per_risk = 1 / np.where(at_risk > 0, at_risk, np.inf)
        self._censoring = self._by_place(self._censored, self.weights[self._censored]) * self._per_risk
        with np.errstate(divide="ignore"):
            uncensored = np.exp(self._until_now(np.log1p(-np.minimum(self._censoring, 1))))
        uncensored[at_risk == 0] = 0  # as in cmprsk, a group is not followed past its last time

        rows = np.flatnonzero(y.event & ~self.event)
        slots = self.slot_starts[1:][self.cell[rows]].astype(np.intp)
        staying = slots < self._starts[1 if strata is None else strata[rows] + 1]
        rows = rows[staying]
        slots = slots[staying]
        if groups is not None:
            order = group_order(np.arange(len(rows)), groups[rows])
            rows = rows[order]
            slots = slots[order]
        ends = (place[rows] // size).searchsorted(np.arange(count + 1))
        self._staying = rows
        self._factors = 1 / uncensored[place[rows]]
        self._slot_places = np.add.outer(np.arange(count) * size, self.slot_cell)
        self._fading = uncensored[self._slot_places]
        self.sums = FadingSums(self.sums, rows, slots, self._factors, ends, self._fading)
        if count > 1:  # cmprsk's variance takes a group's G to bear on the group's own events only
            own = self._by_place(np.flatnonzero(self.event), self.weights[self.event])[self._slot_places]
            self._fading = self._fading * own / self.slot_events

    def _by_place(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._place[rows], values, self._runs[-1]).astype(float, copy=False)

    def _until_now(self, values: np.ndarray) -> np.ndarray:
        """The sum over the run's places before each."""
        totals = np.roll(values, 1)
        totals[self._runs[:-1]] = 0
        running_sums(totals, self._runs)
        return totals

    def _from_now(self, values: np.ndarray) -> np.ndarray:
        """The sum over each place and those after it in its run."""
        totals = values[::-1].copy()
        running_sums(totals, self._runs[-1] - self._runs[::-1])
        return totals[::-1]

    def _ahead(self, by_slot: np.ndarray) -> np.ndarray:
        """The sum of `by_slot` x G over the slots from each place on."""
        values = np.zeros(self._runs[-1])
        values[self._slot_places] = by_slot * self._fading
        return self._from_now(values)


class CensoringInfluence:
    """Each row's share of the score that comes from its part in estimating G: the psi of Fine and Gray (1999).

    Its sum over pairs, of a competing event before a time and an event from that time on, is a product of two sums.
    """

    def __init__(self, loss: FineGrayLoss, at: Evaluation) -> None:
        self._loss = loss
        self._layers = []
        for risk, inverse, _ in loss.weighted(at):
            held = risk[loss._staying] * loss._factors
            hazard = loss.slot_events * inverse
            self._layers.append((held, hazard, self._behind(held), loss._ahead(hazard)))

    def _behind(self, values: np.ndarray) -> np.ndarray:
        return self._loss._until_now(self._loss._by_place(self._loss._staying, values))

    def __call__(self, column: np.ndarray, centre: float, means: np.ndarray) -> np.ndarray:
        """For one column, whose `means` in the slots are about `centre`. It is before the row's weight."""
        loss = self._loss
        x = column[self._loss._staying] - centre
        pull = np.zeros(loss._runs[-1])
        for held, hazard, behind, ahead in self._layers:
            pull += self._behind(held * x) * ahead - behind * loss._ahead(hazard * means)
        pull *= loss._per_risk
        drift = pull * -loss._censoring
        running_sums(drift, loss._runs)
        shares = drift[loss._place]
        shares[loss._censored] += pull[loss._place[loss._censored]]
        return shares
