"""The profile likelihood of proportional hazards or odds, under any censoring, as a function of the rows' scores.

The baseline is a step function that may rise in each of Turnbull's intervals. An exact event is the interval from
just before its time, so every row has a probability, and there is one likelihood for all kinds of censoring.

The unknowns are the jumps in the cumulative hazard of a reference row. In them the likelihood is concave: always for
hazards, and for odds if the reference has the highest risk and there is no delayed entry. They are as many as the
rows, and with intervals nearly all end at 0, so they are found by Newton's method on a changing support.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from survstat.data.surv import Surv
from survstat.losses.baseline_hessian import Network
from survstat.losses.transformation_rows import RowTerms
from survstat.nonparametric.intervals import cover, stab
from survstat.nonparametric.npmle import most_promising, nodes_of
from survstat.nonparametric.product_limit import running_sum
from survstat.nonparametric.turnbull import intersections, tied_bounds

T = TypeVar("T")
_FINISHED = 1e-13  # the gap in log-likelihood; a hundredth of that at which the coefficients are finished
_CLOSE = 1e-8  # a gap that will do when it no longer shrinks
_MOST_STEPS = 100
_RIDGE = 1e-12  # with delayed entry two jumps can be covered by the same rows, which makes the curvature singular
_HIGHEST_LEVEL = 150.0  # a row with a higher score is too far from the rest to be their reference
_WIDEST = 300.0  # log risks beyond this would overflow when squared


class Jumps(NamedTuple):
    """Where the baseline may rise, in order of stratum and time."""

    stratum: np.ndarray
    left: np.ndarray
    right: np.ndarray
    node: np.ndarray  # the node after each
    certain: np.ndarray  # nobody is seen to survive it, so it is infinite, and has no node of its own


class State(NamedTuple):
    """The loss at some scores and baseline."""

    value: float
    gradient: np.ndarray  # in the scores
    jumps: np.ndarray  # into each node
    cumhaz: np.ndarray  # at each node
    risk: np.ndarray
    level: float  # the score of the reference row
    terms: RowTerms
    by_node: np.ndarray
    by_row: np.ndarray
    converged: bool = False


class TransformationLoss:
    """Minus the log-likelihood at the best baseline. Scores should be centred, and rows in order of time are fastest.

    Attributes:
        starts: Stratum g has the nodes from `starts[g]`, where the baseline is 0, up to `starts[g + 1]`.
        nodes: Each row's node at entry, at its lower bound, and at its upper (or again its lower) bound.
    """

    def __init__(self, y: Surv, strata: np.ndarray | None, weights: np.ndarray | None, odds: bool) -> None:
        self.odds = odds
        self.weights = np.ones(len(y)) if weights is None else np.ascontiguousarray(weights)
        self._lay_out(y, strata)
        _, a, b = self.nodes
        self.size = int(self.starts[-1])
        self._wide = np.flatnonzero(b > a + 1)
        self._a = a[self._wide]
        self._b = b[self._wide]
        self._held, self._forced = np.zeros((2, self.size), dtype=bool)
        self._held[self.starts[:-1]] = True
        self._forced[b[b == a + 1]] = True
        self._unit = float(self.weights.mean())
        self._best: State | np.ndarray = self._first_jumps()

    def _lay_out(self, y: Surv, strata: np.ndarray | None) -> None:
        left, right, e, a, b = intersections(tied_bounds(y), strata)
        group = np.zeros(len(y), np.intp) if strata is None else strata
        m = len(left)
        count = int(group.max()) + 1
        b = np.where(y.event, b, a)
        covered, survived = (cover(first, last, np.ones(len(y)), m) > 0 for first, last in ((a, b), (e, a)))
        ends, latest = np.zeros((2, count), np.intp)
        np.maximum.at(ends, group, b)
        owner = np.maximum.accumulate(ends).searchsorted(np.arange(m), "right")
        if self.odds:  # the odds matter to those who enter later, so only a jump after them all is surely infinite
            np.maximum.at(latest, group, a)
            survived = np.arange(m) < np.append(latest, 0)[owner]
        certain = covered & ~survived
        free = covered & survived
        passed = nodes_of(certain)
        node = nodes_of(free)
        self.nodes = node[np.stack([e, a, np.where(passed[a] == passed[b], b, a)])] + group
        self.starts = np.append(0, (np.bincount(owner[free], minlength=count) + 1).cumsum())
        self.places = Jumps(*(part[covered] for part in (owner, left, right, node[1:] + owner, certain)))

    def _first_jumps(self) -> np.ndarray:
        """A rough estimate without covariates, on the fewest jumps that give every row a chance."""
        e, a, b = self.nodes
        w = self.weights
        event = b > a
        jumps = np.zeros(self.size)
        support = np.flatnonzero(stab(a[event], b[event], self.size - 1))
        if len(support):
            middle = support[(support.searchsorted(a[event]) + support.searchsorted(b[event]) - 1) // 2]
            leave = a.copy()
            leave[event] = middle
            exposure = np.maximum(cover(e, leave, w, self.size - 1)[support], w.min())
            jumps[support + 1] = np.log1p(np.bincount(middle, w[event])[support] / exposure)
        return jumps

    def _at(self, risk: np.ndarray, level: float, jumps: np.ndarray) -> State:
        cumhaz = running_sum(jumps, self.starts)
        terms = RowTerms(self.nodes, self.weights, self.odds, risk, jumps, cumhaz)
        value, gradient, by_node, by_row = terms.sums(len(self._wide))
        return State(value, gradient, jumps, cumhaz, risk, level, terms, by_node, by_row)

    def _spread(self, state: State, which: int) -> np.ndarray:
        """For each jump, the total force (0) or stiffness (1) of the rows that span it."""
        total = state.by_node[2 + which]
        if len(self._wide):
            total = total + np.append(0, np.maximum(cover(self._a, self._b, state.by_row[which], self.size - 1), 0))
        return total

    def _moved(self, jumps: np.ndarray, shift: float) -> np.ndarray:
        """The same odds, for a reference row whose score is higher by `shift`."""
        before = np.append(0, running_sum(jumps, self.starts)[:-1])
        return np.log1p(np.expm1(jumps) / (1 + np.expm1(-shift) * np.exp(-before)))

    def evaluate(self, scores: np.ndarray) -> State:
        """The state at the best baseline. The search begins from the best state so far."""
        level = float(scores.max(where=scores < _HIGHEST_LEVEL, initial=0)) if self.odds else 0.0
        best = self._best
        jumps, old, lowest = (best.jumps, best.level, best.value) if isinstance(best, State) else (best, 0.0, np.inf)
        with np.errstate(all="ignore"):
            risk = np.exp(np.clip(scores - level, -_WIDEST, _WIDEST))
            state = self._at(risk, level, self._moved(jumps, level - old) if self.odds else jumps)
            if not self.odds:  # a step of self-consistency finds the scale, which Newton's method only doubles
                ratio = self._spread(state, 0) / running_sum(state.by_node[0], self.starts, True)
                trial = self._at(risk, level, jumps * np.where((ratio > 0) & (ratio < np.inf), ratio, 1))
                state = trial if trial.value < state.value else state
            try:
                state = self._descend(state) if np.isfinite(state.value) else state
            except np.linalg.LinAlgError:  # scores so extreme that the curvature is lost in rounding
                state = state._replace(value=np.inf)
        if state.value < lowest:
            self._best = state
        return state

    def _descend(self, state: State) -> State:
        least = np.inf
        stalls = 0
        for _ in range(_MOST_STEPS):
            slope = self._spread(state, 0) - running_sum(state.by_node[0], self.starts, True)
            slope[self._held] = 0
            working = (state.jumps > 0) | self._held
            if not working.all():
                working[most_promising(np.where(working, 0, slope), slope > 0, working)] = True
            # Far from the optimum the curvature can vanish. This keeps a step within 1,000 times its jump.
            step = np.zeros(self.size)
            damping = np.where(state.jumps > 0, 1e-3 * np.abs(slope) / state.jumps, 0)
            step[working] = self._definite(state, working, damping, self._direction, state.jumps, slope, self._forced)
            promised = float(slope @ step)
            leaving = ((step == -state.jumps) & (step < 0)).any()
            if promised <= 2 * _FINISHED * self._unit and not leaving:
                return state._replace(converged=True)
            # Where the likelihood is all but flat, as when a coefficient diverges, rounding sets the steps.
            close = promised <= _CLOSE * self._unit
            least, stalls = min(least, promised), stalls + (close and promised > least / 2)
            trial = self._search(state, step, promised) if stalls < 3 else None
            if trial is None:
                return state._replace(converged=close)
            state = trial
        return state

    def _definite(
        self, state: State, kept: np.ndarray, damping: np.ndarray | float, task: Callable[..., T], *columns: np.ndarray
    ) -> T:
        """`task` on the curvature within `kept`, softened as little as will make that positive definite."""
        chain = state.by_node[3] + damping
        if len(self._wide):
            chain = chain + np.where(
                self._forced | self._held, 0, _RIDGE * self._spread(state, 1) + 1e-100 * self._unit
            )
        whole = Network(self.starts, chain, state.by_node[1], self._a, self._b, state.by_row[1])
        columns = columns if kept.all() else tuple(column[kept] for column in columns)
        for softening in (0, 0.003, 0.03, 0.3):
            try:
                return task(whole.within(kept, softening), *columns)
            except np.linalg.LinAlgError:
                continue
        return task(whole.within(kept, 1), *columns)

    def support(self, state: State) -> np.ndarray:
        """The first node of each stratum, and those at which the baseline rises by more than the search's error."""
        return self._held | self._forced | (state.jumps > 1e-7 * np.minimum(state.cumhaz, 1))

    def on_support(self, state: State, task: Callable[[Network, np.ndarray], T]) -> T:
        """`task` of the curvature in the nodes where the baseline rises, and of each node's place among those."""
        kept = self.support(state)
        return self._definite(state, kept, 0.0, lambda network: task(network, kept.cumsum() - 1))

    @staticmethod
    def _direction(network: Network, jumps: np.ndarray, slope: np.ndarray, forced: np.ndarray) -> np.ndarray:
        """Newton's step in the jumps, with those that it would take below 0 stopped there and the rest solved again."""
        step = np.zeros(len(jumps))
        free = np.ones(len(jumps), dtype=bool)
        part = network
        for _ in range(30):
            target = slope[free]
            move = np.zeros(len(jumps))
            target[:-1] -= target[1:].copy()
            change = np.diff(part.solve(target, 1e-3), prepend=0)
            change[part.starts[:-1]] = 0
            move[free] = change
            room = jumps + step
            blocked = np.flatnonzero((room + move < 0) & ~forced)
            if not len(blocked):
                return step + move
            reach = room[blocked] / -move[blocked]
            for length in np.maximum([1, 0.25, 0.05, 0], reach.min()):  # the nearest bound is always a gain
                trial = length * move
                dropped = blocked[reach <= length]
                trial[dropped] = -room[dropped]
                bend = running_sum(network.times(running_sum(trial, network.starts)), network.starts, True)
                bend[network.starts[:-1]] = 0
                if trial @ (slope - bend / 2) > 0:
                    break
            step = step + trial
            slope = slope - bend
            step[dropped] = -jumps[dropped]
            free[dropped] = False
            part = network.within(free)
        return step

    def _search(self, state: State, step: np.ndarray, promised: float) -> State | None:
        # A jump that is some row's only chance has a logarithm to keep it positive, for which this path is exact.
        braking = np.where(self._forced, np.maximum(-step / state.jumps, 0), 0)
        least = 0.02 * (state.cumhaz[self._b] - state.cumhaz[self._a])
        noise = 1e-14 * (abs(state.value) + self._unit * len(self.weights))
        for length in 0.5 ** np.arange(60):
            jumps = np.maximum(state.jumps + length * step / (1 + length * braking), 0)
            if len(least):  # a row whose chance collapses would win it back only by doubling
                cumhaz = running_sum(jumps, self.starts)
                if (cumhaz[self._b] - cumhaz[self._a] < least).any():
                    continue
            trial = self._at(state.risk, state.level, jumps)
            if -np.inf < trial.value <= state.value - 1e-4 * length * promised + noise:
                return trial
        return None

    def baseline(self, state: State) -> tuple[np.ndarray, np.ndarray]:
        """At each node, the cumulative hazard or odds for a score of 0, and its logarithm's derivative in `cumhaz`."""
        with np.errstate(divide="ignore", over="ignore"):
            if self.odds:
                return np.expm1(state.cumhaz) * np.exp(-state.level), -1 / np.expm1(-state.cumhaz)
            return state.cumhaz, 1 / state.cumhaz

    def martingale(self, state: State) -> np.ndarray:
        """Each row's events less its cumulative hazard, averaged over the times that its bounds allow."""
        if not self.odds:
            return -state.gradient / self.weights
        e, a, b = np.log1p(state.risk * np.expm1(state.cumhaz)[self.nodes])
        with np.errstate(over="ignore", invalid="ignore"):
            return e - a + np.where(b > a, (b - a) / np.expm1(b - a), self.nodes[2] > self.nodes[1])
