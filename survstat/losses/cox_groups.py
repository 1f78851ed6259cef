"""Each group's share of Cox's risk sets, in time that does not grow with the number of groups."""

import numpy as np

from survstat.losses.cox import CoxLoss, Layer
from survstat.losses.risk_sets import running_sums


class GroupRiskSets:
    """The points at which each group's total risk changes, going back in time. `codes` run from 0, with none unused.

    A row joins at its last slot and leaves before its first. Under Efron's rule a tied event first joins with a share
    of its risk, for the slots of its own time, and then in full.
    """

    def __init__(self, loss: CoxLoss, codes: np.ndarray) -> None:
        self._loss = loss
        n = len(codes)
        slots = np.diff(loss.slot_starts)
        is_tied = loss.event & (slots[loss.cell] > 1)
        tied = np.flatnonzero(is_tied)
        self._shares = (loss.slot_starts[1:].repeat(slots) - np.arange(loss.sums.n_slots)) / slots.repeat(slots)
        last = loss.slot_starts[loss.cell + ~is_tied]
        leaving = np.zeros(0, dtype=np.intp)
        first = leaving
        if not loss.nested or loss.strata is not None:
            in_full = loss.sums.sum_over_slots(np.ones(loss.sums.n_slots)) - is_tied * (slots[loss.cell] + 1) / 2
            leaving = np.arange(n)
            first = last - np.rint(in_full).astype(np.intp)

        rows = np.concatenate([np.arange(n), leaving, tied])
        slot = np.concatenate([last, first, loss.slot_starts[loss.cell[tied] + 1]])
        counts = [n, len(leaving), len(tied)]
        order = np.argsort(codes[rows] * (loss.sums.n_slots + 1) - slot)
        self._rows = rows[order]
        self._full_change = np.repeat([1.0, -1.0, 0.0], counts)[order]
        self._shared_change = np.concatenate([-1.0 * is_tied, np.zeros(len(leaving)), np.ones(len(tied))])[order]
        self._has_ties = bool(len(tied))
        self._starts = np.append(0, np.bincount(codes[rows]).cumsum())
        # After each point, the totals hold for the slots from `_low` up to `_high`.
        self._high = slot[order]
        self._low = np.append(self._high[1:], 0)
        self._low[self._starts[1:] - 1] = 0

    def squared_shares(self, layers: list[Layer]) -> np.ndarray:
        """For each group, the sum over the slots of their events times the square of its share of their risk."""
        result = np.zeros(len(self._rows))
        for risk, inverse, _ in layers:
            per_slot = self._loss.slot_events * inverse**2
            full = self._totals(risk, self._full_change)
            result += full**2 * self._between(per_slot)
            if self._has_ties:
                shared = self._totals(risk, self._shared_change)
                result += 2 * full * shared * self._between(per_slot * self._shares)
                result += shared**2 * self._between(per_slot * self._shares**2)
        return np.add.reduceat(result, self._starts[:-1])

    def _totals(self, risk: np.ndarray, change: np.ndarray) -> np.ndarray:
        totals = risk[self._rows] * change
        running_sums(totals, self._starts)
        return totals

    def _between(self, per_slot: np.ndarray) -> np.ndarray:
        cumulative = np.append(0, per_slot.cumsum())
        return cumulative[self._high] - cumulative[self._low]
