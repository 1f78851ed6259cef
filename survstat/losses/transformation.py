"""The profile likelihood of proportional hazards or odds, under any censoring, as a function of the rows' scores.

The baseline is a step function that may rise in each of Turnbull's intervals. An exact event is the interval from
just before its time, so every row has a probability, and there is one likelihood for all kinds of censoring.

The unknowns are the jumps in the cumulative hazard of a reference row. In them the likelihood is concave: always for
hazards, and for odds if the reference has the highest risk and there is no delayed entry. They are as many as the
rows, and with intervals nearly all end at 0, so they are found by Newton's method on a changing support.
See "The search for the baseline" in docs/methods/transformation.md.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from survstat.data.surv import Surv
from survstat.losses.baseline_hessian import BaselineHessian
from survstat.losses.transformation_rows import RowTerms
from survstat.nonparametric.intervals import cover, stab
from survstat.nonparametric.npmle import most_promising, nodes_of
from survstat.nonparametric.product_limit import running_sum
from survstat.nonparametric.turnbull import intersections, tied_bounds

T = TypeVar("T")

# Convergence. Gains are in log-likelihood, for a mean weight of 1.
_FINISHED = 1e-13  # the gain still to come; a hundredth of that at which the coefficients are finished
_CLOSE = 1e-8  # one that will do when it no longer shrinks
_MOST_STALLS = 3  # steps in which it has not halved
_MOST_STEPS = 100
_LEAST_JUMP = 1e-7  # as a share of the cumulative hazard, or of 1. A smaller one is the search's error

# Newton's direction
_RIDGE = 1e-12  # with delayed entry two jumps can be covered by the same rows, which makes the curvature singular
_LEAST_CURVATURE = 1e-100  # for a jump whose rows are all but certain
_DAMPING = 1e-3  # far from the optimum the curvature can vanish. This keeps a step within 1,000 times its jump
_CLIPPINGS = (0, 0.003, 0.03, 0.3)  # the shares of negative curvature to try leaving out, before all of it
_DIRECTION_TOLERANCE = 1e-3  # of conjugate gradients: an inexact direction costs less than the steps that it adds
_MOST_PROJECTIONS = 30  # times that jumps are stopped at 0 and the rest solved again
_PROJECTED_LENGTHS = (1, 0.25, 0.05, 0)  # to try in turn. The last means up to the nearest bound, which always gains

# The line search
_MOST_HALVINGS = 60  # after which a step is lost in rounding
_ARMIJO = 1e-4  # the share of the promised gain that a step must make
_ROUNDING = 1e-14  # of the loss
_LEAST_SPAN_SHARE = 0.02  # a row whose chance collapsed further would win it back only by doubling

_HIGHEST_REFERENCE = 150.0  # a row with a higher score is too far from the rest to be their reference
_MOST_LOG_RISK = 300.0  # beyond it a risk would overflow when squared


class Jumps(NamedTuple):
    """Where the baseline may rise, in order of stratum and time."""

    stratum: np.ndarray
    left: np.ndarray
    right: np.ndarray
    node: np.ndarray  # the node after each
    certain: np.ndarray  # nobody is seen to survive it, so it is infinite, and has no node of its own


class Derivatives(NamedTuple):
    """The loss and its derivatives. A row's span is the rise in the cumulative hazard over its event's interval."""

    value: float
    gradient: np.ndarray  # in the scores
    node_gradient: np.ndarray  # in the cumulative hazard at each node, apart from the spans
    node_curvature: np.ndarray
    jump_score: np.ndarray  # minus the derivative in the span, summed by node over the rows that span just its jump
    jump_curvature: np.ndarray
    wide_score: np.ndarray  # the same for each row that spans more
    wide_curvature: np.ndarray


class State(NamedTuple):
    """The loss at some scores and baseline."""

    derivatives: Derivatives
    jumps: np.ndarray  # into each node
    cumhaz: np.ndarray  # at each node
    risk: np.ndarray
    reference: float  # the score of the row whose cumulative hazard that is
    terms: RowTerms
    converged: bool = False

    @property
    def value(self) -> float:
        return self.derivatives.value

    @property
    def gradient(self) -> np.ndarray:
        return self.derivatives.gradient


class TransformationLoss:
    """Minus the log-likelihood at the best baseline. Scores should be centred, and rows in order of time are fastest.

    Attributes
    ----------
    starts : ndarray
        Stratum g has the nodes from `starts[g]`, its origin, where the baseline is 0, up to `starts[g + 1]`.
    nodes : ndarray
        Each row's node at entry, at its lower bound, and at its upper (or again its lower) bound.
    places : Jumps
        The intervals in which the baseline may rise.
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
        self._is_origin = np.zeros(self.size, dtype=bool)
        self._is_origin[self.starts[:-1]] = True
        self._is_required = np.zeros(self.size, dtype=bool)  # the jumps that are some row's only chance
        self._is_required[b[b == a + 1]] = True
        self._unit = float(self.weights.mean())
        self._best_value = np.inf
        self._best_jumps = self._first_jumps()
        self._best_reference = 0.0

    def _lay_out(self, y: Surv, strata: np.ndarray | None) -> None:
        """Find Turnbull's intervals, and give a node to each whose jump is neither surely 0 nor surely infinite."""
        left, right, e, a, b = intersections(tied_bounds(y), strata)
        group = np.zeros(len(y), np.intp) if strata is None else strata
        m = len(left)
        count = int(group.max()) + 1
        b = np.where(y.event, b, a)
        covered = cover(a, b, np.ones(len(y)), m) > 0
        survived = cover(e, a, np.ones(len(y)), m) > 0
        ends = np.zeros(count, np.intp)
        np.maximum.at(ends, group, b)
        owner = np.maximum.accumulate(ends).searchsorted(np.arange(m), "right")
        if self.odds:  # the odds matter to those who enter later, so only a jump after them all is surely infinite
            latest = np.zeros(count, np.intp)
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

    def _at(self, risk: np.ndarray, reference: float, jumps: np.ndarray) -> State:
        cumhaz = running_sum(jumps, self.starts)
        terms = RowTerms(self.nodes, self.weights, self.odds, risk, jumps, cumhaz)
        return State(Derivatives(*terms.sums(len(self._wide))), jumps, cumhaz, risk, reference, terms)

    def _over_spans(self, by_jump: np.ndarray, by_wide_row: np.ndarray) -> np.ndarray:
        """For each jump, a total over the rows whose intervals include it."""
        if not len(self._wide):
            return by_jump
        return by_jump + np.append(0, np.maximum(cover(self._a, self._b, by_wide_row, self.size - 1), 0))

    def _score_parts(self, state: State) -> tuple[np.ndarray, np.ndarray]:
        """The log-likelihood's derivative in each jump is the first of these, from events, less the second."""
        parts = state.derivatives
        return self._over_spans(parts.jump_score, parts.wide_score), running_sum(parts.node_gradient, self.starts, True)

    def _rereferenced(self, jumps: np.ndarray, shift: float) -> np.ndarray:
        """The same odds, for a reference row whose score is higher by `shift`."""
        before = np.append(0, running_sum(jumps, self.starts)[:-1])
        return np.log1p(np.expm1(jumps) / (1 + np.expm1(-shift) * np.exp(-before)))

    def evaluate(self, scores: np.ndarray) -> State:
        """The state at the best baseline. The search begins from the best state so far."""
        with np.errstate(all="ignore"):
            state = self._start(scores)
            try:
                state = self._descend(state) if np.isfinite(state.value) else state
            except np.linalg.LinAlgError:  # scores so extreme that the curvature is lost in rounding
                state = state._replace(derivatives=state.derivatives._replace(value=np.inf))
        if state.value < self._best_value:
            self._best_value = state.value
            self._best_jumps = state.jumps
            self._best_reference = state.reference
        return state

    def _start(self, scores: np.ndarray) -> State:
        reference = float(scores.max(where=scores < _HIGHEST_REFERENCE, initial=0)) if self.odds else 0.0
        risk = np.exp(np.clip(scores - reference, -_MOST_LOG_RISK, _MOST_LOG_RISK))
        if self.odds:
            return self._at(risk, reference, self._rereferenced(self._best_jumps, reference - self._best_reference))
        # A step of self-consistency finds the scale, which Newton's method only doubles.
        state = self._at(risk, reference, self._best_jumps)
        events, exposure = self._score_parts(state)
        ratio = events / exposure
        trial = self._at(risk, reference, state.jumps * np.where((ratio > 0) & (ratio < np.inf), ratio, 1))
        return trial if trial.value < state.value else state

    def _descend(self, state: State) -> State:
        """Newton's method on the jumps that are positive, and on the most promising of the others."""
        least_promised = np.inf
        stalls = 0
        for _ in range(_MOST_STEPS):
            events, exposure = self._score_parts(state)
            score = events - exposure
            score[self._is_origin] = 0
            step = self._newton_step(state, score)
            promised = float(score @ step)  # twice the gain of a quadratic
            leaving = ((step == -state.jumps) & (step < 0)).any()
            if promised <= 2 * _FINISHED * self._unit and not leaving:
                return state._replace(converged=True)
            # Where the likelihood is all but flat, as when a coefficient diverges, rounding sets the steps.
            close = promised <= _CLOSE * self._unit
            if close and promised > least_promised / 2:
                stalls += 1
            least_promised = min(least_promised, promised)
            trial = self._line_search(state, step, promised) if stalls < _MOST_STALLS else None
            if trial is None:
                return state._replace(converged=close)
            state = trial
        return state

    def _newton_step(self, state: State, score: np.ndarray) -> np.ndarray:
        working = (state.jumps > 0) | self._is_origin
        if not working.all():
            working[most_promising(np.where(working, 0, score), score > 0, working)] = True
        damping = np.where(state.jumps > 0, _DAMPING * np.abs(score) / state.jumps, 0)
        kept = slice(None) if working.all() else working

        def solve(hessian: BaselineHessian) -> np.ndarray:
            return _projected_step(hessian, state.jumps[kept], score[kept], self._is_required[kept])

        step = np.zeros(self.size)
        step[kept] = self._with_definite_hessian(state, working, damping, solve)
        return step

    def _with_definite_hessian(
        self, state: State, kept: np.ndarray, damping: np.ndarray | float, task: Callable[[BaselineHessian], T]
    ) -> T:
        """`task` of the Hessian in the `kept` nodes, clipped as little as will make it positive definite."""
        parts = state.derivatives
        adjacent = parts.jump_curvature + damping
        if len(self._wide):
            ridge = _RIDGE * self._over_spans(parts.jump_curvature, parts.wide_curvature)
            adjacent = adjacent + np.where(
                self._is_required | self._is_origin, 0, ridge + _LEAST_CURVATURE * self._unit
            )
        whole = BaselineHessian(self.starts, adjacent, parts.node_curvature, self._a, self._b, parts.wide_curvature)
        for clipping in _CLIPPINGS:
            try:
                return task(whole.restricted(kept, clipping))
            except np.linalg.LinAlgError:
                continue
        return task(whole.restricted(kept, 1))

    def support(self, state: State) -> np.ndarray:
        """The origin of each stratum, and the nodes at which the baseline rises by more than the search's error."""
        return self._is_origin | self._is_required | (state.jumps > _LEAST_JUMP * np.minimum(state.cumhaz, 1))

    def on_support(self, state: State, task: Callable[[BaselineHessian, np.ndarray], T]) -> T:
        """`task` of the Hessian in the nodes where the baseline rises, and of each node's place among those."""
        kept = self.support(state)
        return self._with_definite_hessian(state, kept, 0.0, lambda hessian: task(hessian, kept.cumsum() - 1))

    def _line_search(self, state: State, step: np.ndarray, promised: float) -> State | None:
        # A jump that is some row's only chance has a logarithm to keep it positive, for which this path is exact.
        shrinking = np.where(self._is_required, np.maximum(-step / state.jumps, 0), 0)
        least_spans = _LEAST_SPAN_SHARE * (state.cumhaz[self._b] - state.cumhaz[self._a])
        noise = _ROUNDING * (abs(state.value) + self._unit * len(self.weights))
        for length in 0.5 ** np.arange(_MOST_HALVINGS):
            jumps = np.maximum(state.jumps + length * step / (1 + length * shrinking), 0)
            if len(least_spans):
                cumhaz = running_sum(jumps, self.starts)
                if (cumhaz[self._b] - cumhaz[self._a] < least_spans).any():
                    continue
            trial = self._at(state.risk, state.reference, jumps)
            if -np.inf < trial.value <= state.value - _ARMIJO * length * promised + noise:
                return trial
        return None

    def baseline(self, state: State) -> tuple[np.ndarray, np.ndarray]:
        """At each node, the cumulative hazard or odds for a score of 0, and its logarithm's derivative in `cumhaz`."""
        with np.errstate(divide="ignore", over="ignore"):
            if self.odds:
                return np.expm1(state.cumhaz) * np.exp(-state.reference), -1 / np.expm1(-state.cumhaz)
            return state.cumhaz, 1 / state.cumhaz

    def martingale(self, state: State) -> np.ndarray:
        """Each row's events less its cumulative hazard, averaged over the times that its bounds allow."""
        if not self.odds:
            return -state.gradient / self.weights
        e, a, b = np.log1p(state.risk * np.expm1(state.cumhaz)[self.nodes])
        with np.errstate(over="ignore", invalid="ignore"):
            return e - a + np.where(b > a, (b - a) / np.expm1(b - a), self.nodes[2] > self.nodes[1])


def _projected_step(hessian: BaselineHessian, jumps: np.ndarray, score: np.ndarray, required: np.ndarray) -> np.ndarray:
    """Newton's step in the jumps, with those that it would take below 0 stopped there and the rest solved again."""
    step = np.zeros(len(jumps))
    free = np.ones(len(jumps), dtype=bool)
    free_hessian = hessian
    for _ in range(_MOST_PROJECTIONS):
        by_node = score[free]
        by_node[:-1] -= by_node[1:].copy()
        change = np.diff(free_hessian.solve(by_node, _DIRECTION_TOLERANCE), prepend=0)
        change[free_hessian.starts[:-1]] = 0
        move = np.zeros(len(jumps))
        move[free] = change
        room = jumps + step
        blocked = np.flatnonzero((room + move < 0) & ~required)
        if not len(blocked):
            return step + move
        reach = room[blocked] / -move[blocked]
        for length in np.maximum(_PROJECTED_LENGTHS, reach.min()):
            trial = length * move
            dropped = blocked[reach <= length]
            trial[dropped] = -room[dropped]
            score_change = running_sum(hessian.matvec(running_sum(trial, hessian.starts)), hessian.starts, True)
            score_change[hessian.starts[:-1]] = 0
            if trial @ (score - score_change / 2) > 0:  # the quadratic model gains
                break
        step = step + trial
        score = score - score_change
        step[dropped] = -jumps[dropped]
        free[dropped] = False
        free_hessian = hessian.restricted(free)
    return step
