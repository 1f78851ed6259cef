"""A multi-state model's counts by step, the product of its transition matrices, and each row's influence on that.

See "Aalen-Johansen" in docs/methods/nonparametric.md.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from survstat._util.errors import InputError
from survstat._util.ordering import order_of
from survstat.data.surv import Surv
from survstat.nonparametric.aalen_johansen_variance import StateJackknife
from survstat.nonparametric.counting import tally
from survstat.nonparametric.product_integral import backwards, forwards
from survstat.nonparametric.product_limit import running_sum
from survstat.nonparametric.risk import risk_table

START = "(s0)"  # R's name for the state before any event
MOST_CELLS = 50_000_000  # rows x states, or times x transitions: there are five doubles for each, which is 2 GB
MOST_OCCUPIED = 40  # states with rows at risk: the work for each row grows with their cube


def states_of(causes: tuple[str, ...], start: str = START) -> tuple[str, ...]:
    """The states of competing risks."""
    return (f"{start} " if start in causes else start, *causes)


@dataclass(frozen=True, eq=False)
class Course:
    """The states of a model, and how its curves begin. The response's causes are the last of the `states`.

    Attributes
    ----------
    states : tuple of str
    absorbing : numpy.ndarray of bool
        The states that end survival.
    origin : float
        The time from which areas are taken.
    p0 : numpy.ndarray or None
        The initial probabilities. If None, they are the shares of the rows at risk when each group `begins`.
    begins : numpy.ndarray or None
        A time for each group. No row may end before it.
    """

    states: tuple[str, ...]
    absorbing: np.ndarray
    origin: float
    p0: np.ndarray | None
    begins: np.ndarray | None = None

    @classmethod
    def competing(cls, causes: tuple[str, ...], origin: float) -> Course:
        """Everyone starts in the first state, and stays in the one that they leave it for."""
        position = np.arange(len(causes) + 1)
        return cls(states_of(causes), position > 0, origin, 1.0 * (position == 0))


def is_competing(absorbing: np.ndarray, occupied: np.ndarray, initial: np.ndarray) -> bool:
    """Whether everyone starts in the first state, and is followed only until they leave it."""
    return bool(not occupied.any() and not absorbing[0] and absorbing[1:].all() and (initial[0] == 1).all())


class Chain:
    """Rows, none missing, each of which is at risk in its `source` state. Every code of `group` from 0 must occur.

    Attributes
    ----------
    table : RiskTable
        The counts in all the states together.
    occupied : numpy.ndarray of int
        The states that have rows.
    at_risk, censored : numpy.ndarray
        Occupied states x steps.
    pairs : numpy.ndarray of int
        2 x transitions: the state that each leaves, in rising order, and the one that it enters.
    events : numpy.ndarray
        Transitions x steps.
    initial : numpy.ndarray
        States x groups.
    curves : numpy.ndarray
        Each state's probability at each step; and last, unless these are competing risks, that of no absorbing state.
    surviving : int
        The position of that curve, which for competing risks is the first.
    members : numpy.ndarray
        Curves x states: 1 for the states that each curve adds up.
    shares : numpy.ndarray
        Occupied states x steps: the probability that each unit of weight at risk stands for.
    """

    def __init__(
        self, y: Surv, weights: np.ndarray | None, group: np.ndarray | None, course: Course, source: np.ndarray | None
    ) -> None:
        assert y.cause is not None
        n_states = len(course.states)
        _check_size(len(y), "rows", n_states, f"states of {y.status_name}")
        self.origin = course.origin
        self.table, (self.first, self.last, event) = risk_table(y.lower, y.event, weights, group, y.entry)
        self.weights = weights
        self.source = np.zeros(len(y), dtype=np.intp) if source is None else source.astype(np.intp, copy=False)
        self.target = np.append(-1, np.arange(n_states - len(y.causes), n_states))[y.cause]
        self.occupied = np.flatnonzero([1] if source is None else np.bincount(source))
        if len(self.occupied) > MOST_OCCUPIED:
            raise InputError(f"rows are at risk in {len(self.occupied):,} states, above the limit of {MOST_OCCUPIED}")
        self._count_states(event)
        self._count_transitions(n_states, course.absorbing)
        self.initial, self.opening = self._opening(y, course)
        leaves, enters = self.pairs
        self.curves, self.shares = forwards(
            self.initial, self.occupied, leaves, enters, self.events, self.at_risk, self._leaving(), self.table.starts
        )
        self.members = np.eye(n_states)
        self.surviving = 0
        self._complete(course)

    def _leaving(self) -> np.ndarray:
        """Occupied states x steps: the weight that takes probability away from each."""
        return self._ending

    def _complete(self, course: Course) -> None:
        """Take any rounding above 1 off the `curves`, and add that of survival."""
        np.minimum(self.curves, 1, out=self.curves)
        if not is_competing(course.absorbing, self.occupied, self.initial):
            self.surviving = len(self.curves)
            self.members = np.vstack([self.members, ~course.absorbing])
            self.curves = np.vstack([self.curves, self._survival(course.absorbing)])

    def _count_states(self, event: np.ndarray) -> None:
        table = self.table
        if len(self.occupied) == 1:
            self.at_risk, self.censored, self._ending = table.n_risk[None], table.n_censor[None], table.n_event[None]
            return
        counts = []
        for state in self.occupied:
            rows = np.flatnonzero(self.source == state)
            first, weights = (None if values is None else values[rows] for values in (self.first, self.weights))
            counts.append(tally(self.last[rows], first, event[rows].view(np.uint8), weights, table.starts)[:3])
        self.at_risk, self.censored, self._ending = (np.array(each) for each in zip(*counts, strict=True))

    def _count_transitions(self, n_states: int, absorbing: np.ndarray) -> None:
        """With one occupied state, every absorbing one has its transition, even if nobody makes it."""
        size = len(self.table.times)
        kind = self.source * (n_states + 1) + self.target + 1
        seen = np.bincount(kind, minlength=n_states * (n_states + 1)).reshape(n_states, -1) > 0
        seen[:, 0] = False
        if len(self.occupied) == 1:
            seen[self.occupied[0], 1:] |= absorbing
        self.pairs = np.ascontiguousarray(np.nonzero(seen[:, 1:]))
        count = self.pairs.shape[1]
        _check_size(size, "times", count, "kinds of transition")
        place = np.where(seen.ravel(), seen.cumsum() * size, 0)
        totals = np.bincount(place[kind] + self.last, self.weights, (count + 1) * size)
        self.events = totals[size:].astype(float, copy=False).reshape(count, size)

    def _opening(self, y: Surv, course: Course) -> tuple[np.ndarray, np.ndarray | None]:
        """The initial probabilities and, if those are estimated, each row's share in them."""
        table = self.table
        if course.p0 is not None:
            return np.repeat(course.p0[:, None], table.n_groups, axis=1), None
        assert course.begins is not None
        weights = np.ones(len(y)) if self.weights is None else self.weights
        group = self.group
        if y.entry is not None:
            earliest = np.full(table.n_groups, np.inf)
            np.minimum.at(earliest, group, y.entry)
            present = (y.entry < course.begins[group]) | (y.entry == earliest[group])
            weights = weights * (present & (self.first == table.starts[group]))
        n_states = len(course.states)
        totals = np.bincount(self.source * table.n_groups + group, weights, n_states * table.n_groups)
        totals = totals.reshape(n_states, -1)
        return totals / totals.sum(axis=0), weights / totals.sum(axis=0)[group]

    def _survival(self, absorbing: np.ndarray) -> np.ndarray:
        """The chance of no absorbing state. Rounding must not move it at a step at which nobody enters one."""
        table = self.table
        falls = self.events[absorbing[self.pairs[1]]].any(axis=0)
        initial = np.minimum(self.initial[~absorbing].sum(axis=0), 1)
        survival = np.where(falls, self.curves[~absorbing].sum(axis=0), initial[table.groups])
        for part in np.split(survival, table.starts[1:-1]):
            np.minimum.accumulate(part, out=part)
        return np.minimum(survival, initial[table.groups])

    @cached_property
    def group(self) -> np.ndarray:
        """Each row's."""
        return self.table.groups[self.last]

    def entered(self, entry: np.ndarray | None) -> np.ndarray | None:
        """For each occupied state, the weight that has entered by each of the times of `table.entered`."""
        steps = self.table.entered
        if steps is None or entry is None:
            return None
        if len(self.occupied) == 1:
            return steps.cumhaz[None]
        place = np.maximum(steps.search(steps.times, self.group, entry, "right") - 1, steps.starts[self.group])
        size = len(steps.times)
        arriving = np.bincount(self._row_of * size + place, self.weights, len(self.occupied) * size).astype(float)
        return np.array([running_sum(row, steps.starts) for row in arriving.reshape(-1, size)])

    def errors(self, cluster: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Those of `StateJackknife`. By default each row is a cluster."""
        table = self.table
        n = len(self.last)
        order = order_of(self.last.astype(float))[0]
        last = self.last[order]
        units = None if cluster is None else cluster[order].astype(np.intp, copy=False)
        if self.first is None:
            first = table.starts[table.groups[last]]
            entering = np.arange(n)
        else:
            first = self.first[order]
            entering = order_of(first.astype(float))[0]
            units = np.arange(n) if units is None else units
        source = self.source if len(self.occupied) == 1 else self.source[order]
        weights = np.ones(n) if self.weights is None else self.weights[order]
        opening = None if self.opening is None else self.opening[order]
        jackknife = StateJackknife(self, first, last, entering, units, source, self.target[order], weights, opening)
        return jackknife.errors()

    @cached_property
    def _row_of(self) -> np.ndarray:
        """The position of each row's state among those that are occupied."""
        return self.occupied.searchsorted(self.source)

    def _while_at_risk(self, terms: np.ndarray) -> np.ndarray:
        """For each row, the sum of `terms` (occupied states x steps) over the steps at which it is at risk."""
        table = self.table
        sums = np.array([running_sum(row, table.starts) for row in terms])
        totals = sums[self._row_of, self.last]
        if self.first is not None:
            totals -= (sums - terms)[self._row_of, self.first]
        return totals

    def influence(self, curve: int, slopes: np.ndarray, initial_slopes: np.ndarray) -> np.ndarray:
        """Each row's influence on its group's sum of `slopes` x a curve, and `initial_slopes` x its initial value."""
        members = self.members[curve]
        leaves, enters = self.pairs
        worth, drift, at_first = backwards(
            slopes, members, self.occupied, leaves, enters, self.events, self.at_risk, self.table.starts
        )
        gain = np.where(self.target < 0, 0, worth[self.target, self.last] - worth[self.source, self.last])
        influence = gain * self.shares[self._row_of, self.last] - self._while_at_risk(self.shares * drift)
        if self.weights is not None:
            influence *= self.weights
        if self.opening is not None:
            at_first += np.outer(members, initial_slopes)
            influence += self.opening * (at_first - (at_first * self.initial).sum(axis=0))[self.source, self.group]
        return influence

    def hazard(self, transition: int) -> np.ndarray:
        """The share of those at risk who make a transition at each step."""
        return hazards_of(self.events[transition], self.at_risk[self.occupied.searchsorted(self.pairs[0, transition])])

    def hazard_influence(self, transition: int, slopes: np.ndarray) -> np.ndarray:
        """Each row's influence on its group's sum of `slopes` x a transition's cumulative hazard."""
        leaves, enters = self.pairs[:, transition]
        row = self.occupied.searchsorted(leaves)
        by_event = hazards_of(running_sum(slopes, self.table.starts, True), self.at_risk[row])
        terms = np.zeros(self.at_risk.shape)
        terms[row] = by_event * self.hazard(transition)
        influence = ((self.source == leaves) & (self.target == enters)) * by_event[self.last]
        influence -= self._while_at_risk(terms)
        return influence if self.weights is None else influence * self.weights


def hazards_of(events: np.ndarray, at_risk: np.ndarray) -> np.ndarray:
    """Their ratio, which is 0 where nobody is at risk."""
    return events / np.where(at_risk > 0, at_risk, np.inf)


def _check_size(count: int, what: str, width: int, columns: str) -> None:
    if count * width > MOST_CELLS:
        raise InputError(f"{count:,} {what} with the {width:,} {columns} pass the limit of {MOST_CELLS:,} values")
