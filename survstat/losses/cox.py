"""Cox's partial likelihood as a function of one raw score a row. Rows stay in the caller's order.

The formulas are in docs/methods/cox.md.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from survstat._util.errors import InputError
from survstat._util.ordering import group_order, new_times, order_of
from survstat._util.ordering_kernels import rank_ordered
from survstat.data.surv import Surv
from survstat.losses.cox_exact import Chains
from survstat.losses.cox_kernel import OneScale
from survstat.losses.cox_residuals import ScoreResiduals
from survstat.losses.risk_sets import RiskSums

TIES = ("efron", "breslow", "exact")
MOST_EXACT_WORK = 200_000_000  # rows at risk x tied events
MOST_EXACT_ROWS = 20_000_000  # in the risk sets of tied times, with delayed entry
_LEAST_DENOMINATOR = 1e-100  # in units of the least weight; the square of its inverse is still finite
# Scores that would need more layers than these allow count as infinitely far apart.
_LAYER_CELLS = 4_000_000  # rows x layers
_LAYERS_ALLOWED = (16, 1000)  # whatever the rows, at least and at most


class Layer(NamedTuple):
    """The slots whose denominators fit in floating point on one scale. Usually that is all of them."""

    risk: np.ndarray  # exp(score - shift), by row
    inverse: np.ndarray  # 1 / the sum of weight * risk, by slot; 0 in other layers' slots
    shift: float | np.ndarray  # by slot


class Evaluation(NamedTuple):
    """The loss at some scores."""

    value: float  # minus the log partial likelihood; infinite if the scores are too far apart to evaluate
    gradient: np.ndarray  # by row: weight * (expected - event)
    expected: np.ndarray  # each row's expected number of events
    scores: np.ndarray
    layers: list[Layer]


class CoxLoss:
    """What depends on the response alone. It does not change, so threads may share it.

    A *cell* is a distinct time of a stratum, in order of stratum and time. A *slot* is one denominator: a cell with
    events has one, or under Efron's rule one for each event.

    Parameters
    ----------
    y : Surv
        Right-censored rows, perhaps with delayed entry, and none missing.
    strata : ndarray, optional
        Codes from 0, with none unused.
    weights : ndarray, optional
        Positive case weights. Exact ties take none.
    ties : str
        One of `TIES`.
    rounding : float, optional
        As for `new_times`.

    Attributes
    ----------
    observed : ndarray
        Each row's weight if it has an event, or else 0.
    cell : ndarray
        The cell in which each row ends.
    times, deaths : ndarray
        The time of each cell, and its number of events.
    cell_starts : ndarray
        The first cell of each stratum, then the number of cells.
    slot_starts : ndarray
        The first slot of each cell, then the number of slots.
    slot_events : ndarray
        The weight of the events in each slot.
    sums : RiskSums
        Sums over the rows in each slot, and over the slots of each row.
    nested : bool
        Whether each risk set holds all the later ones of its stratum.
    """

    def __init__(
        self,
        y: Surv,
        strata: np.ndarray | None = None,
        weights: np.ndarray | None = None,
        ties: str = "efron",
        rounding: float | None = None,
    ) -> None:
        n = len(y)
        self.ties = ties
        self.strata = strata
        self.event = y.event
        self.weights = np.ones(n) if weights is None else np.ascontiguousarray(weights, dtype=float)
        self.observed = self.event * self.weights
        self._unweighted = weights is None
        self._least = _LEAST_DENOMINATOR * (1.0 if weights is None else float(self.weights.min()))
        times = y.lower if y.entry is None else np.concatenate([y.lower, y.entry])
        codes = strata if strata is None or y.entry is None else np.tile(strata, 2)
        cells, self.times, self.cell_starts = cells_of(times, codes, rounding)
        self.cell = cells[:n]
        dead = self.event.nonzero()[0]
        dead_cells = self.cell[dead]
        self.deaths = np.bincount(dead_cells, minlength=len(self.times)).astype(np.int32)
        slots = self.deaths if ties == "efron" else np.minimum(self.deaths, 1)
        self.slot_starts = np.zeros(len(slots) + 1, dtype=np.int32)
        np.add.accumulate(slots, out=self.slot_starts[1:])
        n_slots = int(self.slot_starts[-1])
        if weights is None and ties == "efron":
            self.slot_events = np.ones(n_slots)
        else:
            totals = np.bincount(dead_cells, self.weights[dead], len(slots))
            self.slot_events = (totals / np.maximum(slots, 1)).repeat(slots)

        # Row i is at risk in the slots from first[i] up to last[i].
        self._starts = self.slot_starts[self.cell_starts].astype(np.intp)
        last = self.slot_starts[1:].take(self.cell)
        opening = 0 if strata is None else self._starts[strata]
        first = None
        if y.entry is not None:
            # Rounding must not close a row's own interval.
            first = self.slot_starts[np.minimum(cells[n:] + 1, self.cell)]
            first = None if (first == opening).all() else first
        self._chains = self._tied_sets(first, last) if ties == "exact" and self.deaths.max() > 1 else None

        tied = np.empty(0, dtype=np.int32)
        tied_slots = np.empty(0, dtype=np.int32)
        shares = None
        if ties == "efron" and n_slots > np.count_nonzero(slots):
            tied = dead[self.deaths[dead_cells] > 1].astype(np.int32)
            tied_slots = self.slot_starts[self.cell[tied]]
            last[tied] = tied_slots
            shares = (self.slot_starts[1:].repeat(slots) - np.arange(n_slots)) / slots.repeat(slots)
        if first is None and strata is not None:
            last[last == opening] = 0
        self.nested = first is None
        self.sums = RiskSums(first, last, self._starts, tied, tied_slots, shares)

    def _tied_sets(self, first: np.ndarray | None, last: np.ndarray) -> Chains:
        """Hand the slots that have tied events over to the exact recursion."""
        is_tied = self.slot_events > 1
        deaths = self.slot_events[is_tied].astype(np.intp)
        self.slot_events[is_tied] = 0
        rank = np.concatenate([[0], is_tied.cumsum()])  # tied slots before each slot
        low = rank[self._starts[0 if self.strata is None else self.strata] if first is None else first]
        count = rank[last] - low
        rows = np.flatnonzero(count)
        if first is None:  # a stratum's sets are nested, so its rows join one chain from the latest to the earliest
            sets = rank[last[rows]] - 1
        else:
            _require_within(int(count.sum()), MOST_EXACT_ROWS, "rows at risk, summed over the tied times")
            rows = np.repeat(np.arange(len(last)), count)
            sets = np.arange(len(rows)) - (count.cumsum() - count - low)[rows]
        rows = rows[group_order(np.arange(len(rows)), sets)[::-1]]
        members = np.bincount(sets, minlength=len(deaths))
        ends = np.append(members[::-1].cumsum()[::-1], 0)
        sizes = np.zeros(len(rows), dtype=np.intp)
        sizes[ends[:-1] - 1] = deaths
        starts = np.unique(ends[rank[self._starts]] if first is None else ends)
        work = int(np.maximum.reduceat(sizes, starts[:-1]) @ np.diff(starts))
        _require_within(work, MOST_EXACT_WORK, "rows at risk x tied events")
        return Chains(rows, starts, sizes, len(last))

    @cached_property
    def slot_cell(self) -> np.ndarray:
        """The cell of each slot."""
        return np.repeat(np.arange(len(self.times), dtype=np.int32), np.diff(self.slot_starts))

    @cached_property
    def events(self) -> np.ndarray:
        """The rows that have events."""
        return np.flatnonzero(self.event)

    def __call__(self, scores: np.ndarray) -> tuple[float, np.ndarray]:
        """The value and the gradient."""
        return self.evaluate(scores)[:2]

    def evaluate(self, scores: np.ndarray) -> Evaluation:
        """The value, the gradient, and what other quantities at these scores are made from."""
        scores = np.ascontiguousarray(scores, dtype=float)
        value, gradient, expected, risk, inverse, top = self.kernel(scores)
        layers = [Layer(risk, inverse, top)]
        if math.isnan(value):
            value, expected, layers = self._in_layers(scores)
            value -= float(self.observed @ scores) if value < np.inf else 0
            gradient = expected * self.weights - self.observed
        if self._chains is not None and value < np.inf:
            more, chosen, _ = self._chains.evaluate(scores)
            value = value + more
            expected = expected + chosen
            gradient = gradient + chosen
        return Evaluation(value, gradient, expected, scores, layers)

    @cached_property
    def kernel(self) -> OneScale:
        """The value and gradient for compiled callers, less the terms of exact ties."""
        return OneScale(self.sums, self.weights, self.observed, self.slot_events)

    def _in_layers(self, scores: np.ndarray) -> tuple[float, np.ndarray, list[Layer]]:
        """Scale by each stratum's highest score, and repeat for the slots in which every risk then underflows."""
        n = len(scores)
        layers = list[Layer]()
        value = 0.0
        expected = np.zeros(n)
        events = self.slot_events.copy()
        strata = np.zeros(n, dtype=np.intp) if self.strata is None else self.strata
        most_layers = np.clip(_LAYER_CELLS // n, *_LAYERS_ALLOWED)
        while events.any():
            if len(layers) >= most_layers or not np.isfinite(scores).all():
                return np.inf, expected, []
            live = np.where(self.sums.sum_over_slots(events) > 0, scores, -np.inf)
            tops = np.full(len(self._starts) - 1, scores.min())
            np.maximum.at(tops, strata, live)
            more, risk, inverse, part = self.sums.denominators(
                live - tops[strata], 0, self.weights, events, self._least
            )
            shift = np.repeat(tops, np.diff(self._starts))
            layers.append(Layer(risk, inverse, shift))
            done = inverse > 0
            value = value + more + float(events[done] @ shift[done])
            expected = expected + part
            events[done] = 0
        return value, expected, layers

    def exposure(self, at: Evaluation, values: np.ndarray) -> np.ndarray:
        """For each row, the sum over its slots of its expected events there times the slot's value."""
        total = None
        for risk, inverse, _ in at.layers:
            part = self.sums.sum_over_slots(values * self.slot_events * inverse)
            part *= risk
            total = part if total is None else total + part
        return np.zeros(len(at.scores)) if total is None else total

    def exposure_adjoint(self, at: Evaluation, by_row: np.ndarray) -> np.ndarray:
        """The transpose of `exposure`: for each slot, the sum of its rows' expected events there times `by_row`."""
        total = np.zeros(self.sums.n_slots)
        sums = np.empty(self.sums.n_slots)
        for risk, inverse, _ in at.layers:
            self.sums.risk_set_sum(by_row, 0, risk, sums)
            total += self.slot_events * inverse * sums
        return total

    def curvature(self, at: Evaluation) -> np.ndarray:
        """The diagonal of the Hessian in the scores. With exact ties it is an upper bound."""
        diagonal = at.expected * self.weights
        for risk, inverse, _ in at.layers:
            diagonal -= (risk * self.weights) ** 2 * self.sums.sum_over_slots(self.slot_events * inverse**2, True)
        return np.maximum(diagonal, 0)

    def weighted(self, at: Evaluation) -> list[Layer]:
        """The layers with the case weights in their risks, as `means` takes them."""
        if self._unweighted:
            return at.layers
        return [layer._replace(risk=layer.risk * self.weights) for layer in at.layers]

    def means(self, layers: list[Layer], column: np.ndarray, centre: float, out: np.ndarray) -> None:
        """Write the risk-weighted mean of column - centre in each slot.

        For columns x and z with means m and n, the Hessian is sum(weights * expected * x * z) less
        sum(slot_events * m * n), and with exact ties also has `exact_terms`.
        """
        for i, (risk, inverse, _) in enumerate(layers):
            part = np.empty_like(out) if i else out
            self.sums.risk_set_sum(column, centre, risk, part)
            part *= inverse
            if i:
                out += part
        if not layers:
            out[:] = 0

    def means_adjoint(self, layers: list[Layer], by_slot: np.ndarray) -> np.ndarray:
        """The transpose of `means`, as a linear map of the column, applied to a value for each slot."""
        total = np.zeros(len(self.event))
        for risk, inverse, _ in layers:
            total += risk * self.sums.sum_over_slots(by_slot * inverse)
        return total

    def score_residuals(self, at: Evaluation) -> ScoreResiduals:
        """The map from a column to its score residuals."""
        return ScoreResiduals(self, at)

    def sandwich_weights(self, clustered: bool) -> np.ndarray:
        """What multiplies each row's score residual in a robust variance."""
        return self.weights

    @property
    def n_tied_sets(self) -> int:
        """How many risk sets the exact recursion has."""
        return 0 if self._chains is None else int(np.count_nonzero(self.deaths > 1))

    def exact_terms(self, at: Evaluation, column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(c, t) for a column x. With (d, u) for z, exact ties add x @ d + z @ c - t @ u to the Hessian."""
        if self._chains is None:
            return np.zeros(len(column)), np.zeros(0)
        return self._chains.evaluate(at.scores, column)[1:]


def _require_within(size: int, limit: int, what: str) -> None:
    if size > limit:
        raise InputError(f"ties='exact' would need {size:,} {what}, above the limit of {limit:,}: use ties='efron'")


def cells_of(
    times: np.ndarray, codes: np.ndarray | None, rounding: float | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The cell of each time, the cells' times, and where the cells of each stratum (`codes` from 0) start."""
    order, times = order_of(times)
    early = int(times.searchsorted(-np.inf, "right"))  # an entry at minus infinity
    new = new_times(times[early:], rounding)
    if early:
        new = np.concatenate([np.arange(early) == 0, new])
    if codes is not None:
        by_stratum = group_order(order, codes)
        order = order[by_stratum]
        times = times[new][new.cumsum() - 1][by_stratum]
        openings = np.concatenate([[0], np.bincount(codes).cumsum()[:-1]])
        np.not_equal(times[1:], times[:-1], out=new[1:])
        new[openings] = True
    distinct, cells = rank_ordered(order, times, new)
    starts = [0, len(distinct)] if codes is None else np.append(cells[order[openings]], len(distinct))
    return cells.astype(np.int32), distinct, np.array(starts, dtype=np.intp)
