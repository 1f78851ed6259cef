"""The elastic net along a path of penalties, for any loss of one score a row.

Each step minimises a quadratic model of the loss, plus the penalty, over a working set of columns. The gradient is
always exact, so the model may be old or rough: that costs steps, but does not move the optimum. Anderson's
extrapolation makes up for most of its error, and it is made anew once the steps lost would have paid for that.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dposv

from survstat.optimize.coordinate_steps import Product, Quadratic, descend
from survstat.threads import Team

TOLERANCE = 1e-6  # the longest last step of a standardised coefficient
# Up to this many columns in the working set, the model keeps their cross-products. Ridge needs them less.
MOST_GRAM, MOST_RIDGE_GRAM = 4000, 1000
_MOST_STEPS = 1000
_MEMORY = 8  # steps that the extrapolation draws on
_PIECE_CELLS = 60_000
_BLOCK_CELLS = 4_000_000
_STALE = 4  # the fall in lambda that a model with a ridge may outlast
_SCREENED_CELLS = 250_000
_WIDEST_STRIDE = 0.25  # in log lambda: past it, the path is followed through values in between


class ScoreLoss(ABC):
    """What the solver needs of a loss. `total` is what its value is divided by."""

    total: float

    @abstractmethod
    def evaluate(self, scores: np.ndarray) -> Any:
        """Anything with the `value`, which may be infinite, and its `gradient` in the scores."""

    @abstractmethod
    def curvature(self, at: Any) -> np.ndarray:
        """The diagonal of the Hessian in the scores."""

    def hessian_times(self, at: Any, columns: np.ndarray) -> np.ndarray:
        """Each of `columns` times the Hessian in the scores. A loss that is no sum over rows gains by being exact."""
        return columns * self.curvature(at)


class Point(NamedTuple):
    beta: np.ndarray  # of the working set
    at: Any
    objective: float


class Solution(NamedTuple):
    beta: np.ndarray
    value: float  # the loss, without the penalty, and not divided by its total
    converged: bool
    diverging: np.ndarray | None  # the columns along which the objective falls for ever


class ElasticNet:
    """Minimises loss(beta @ columns + offset) / total + lam * sum(l1 * |beta| + l2 * beta^2 / 2).

    Args:
        columns: Columns x rows, standardised. They are rearranged in place, to keep the working set at the front.
        l1, l2: Each column's share of the two penalties. A column of zeros stays at zero.

    Attributes:
        null: The solution with only the unpenalised columns.
        pull: The size of each column's gradient there.
    """

    def __init__(
        self,
        loss: ScoreLoss,
        columns: np.ndarray,
        offset: np.ndarray | None,
        l1: np.ndarray,
        l2: np.ndarray,
        team: Team,
        tolerance: float = TOLERANCE,
    ) -> None:
        self._loss, self._columns, self._offset, self._l1, self._l2, self._team = loss, columns, offset, l1, l2, team
        self._tolerance = tolerance
        # Checking the columns outside the working set is bound by memory, and single precision can clear most.
        wide = l1.any() and columns.size > _SCREENED_CELLS and len(columns) > columns.shape[1] // 10
        self._rough = columns.astype(np.float32) if wide else None
        self._order, self._size = np.arange(len(columns)), 0
        self._room = min(len(columns), MOST_GRAM if l1.any() else MOST_RIDGE_GRAM)
        self._model = Quadratic()
        self._model_at: Any = None
        self._model_lam = 0.0
        self._diagonal: tuple[np.ndarray, np.ndarray] | None = None
        self._lost, self._pull = 0.0, np.zeros(len(columns))
        self._history: list[tuple[float, np.ndarray]] = []
        self._admit(np.flatnonzero((l1 == 0) & (l2 == 0)))
        self.null = self._minimise(0.0, np.zeros(len(columns)))
        self._last, self._lam = self.null, np.inf
        self._pull[self._order[self._size :]] = self._outside_pull()
        self.pull = self._pull.copy()
        self._entry = float(np.max(self.pull[l1 > 0] / l1[l1 > 0], initial=0))
        self._lasso_only = not ((l1 == 0) & (l2 > 0)).any()

    def solve(self, lam: float) -> Solution:
        """The optimum at `lam`, which must be below that of the call before."""
        if self._lasso_only and lam >= self._entry * (1 - 1e-12):
            return self.null
        top = min(self._lam, self._entry)
        if self._lasso_only and len(self._columns) > 50:  # a leap would let in far too many columns
            span = np.log(top / max(lam, top * 1e-3))
            for between in top * np.exp(-np.arange(_WIDEST_STRIDE, span - 0.1, _WIDEST_STRIDE)):
                self._advance(float(between))
        return self._advance(lam)

    def _advance(self, lam: float) -> Solution:
        guess = self._guess(lam)
        # Tibshirani's strong rule guesses the columns that will enter. The optimality of the rest is then checked.
        level = max(2 * lam - min(self._lam, self._entry), 0.8 * lam)
        if self._lost > self._model_cost():
            self._prune(self._last.beta)
        outside = self._order[self._size :]
        wanted = self._pull[outside] > level * self._l1[outside]
        while True:
            self._admit(self._size + np.flatnonzero(wanted))
            solution = self._minimise(lam, guess)
            outside = self._order[self._size :]
            self._pull[outside] = pull = self._outside_pull(lam)
            wanted, guess = pull > lam * self._l1[outside] + 1e-14, solution.beta
            if not wanted.any():
                break
        if lam > 0:
            self._history = [*self._history[-3:], (np.log(lam), solution.beta)]
        self._last, self._lam = solution, lam
        return solution

    def _guess(self, lam: float) -> np.ndarray:
        """The last solutions, extended as a polynomial in log lambda: a line, if a column has just come or gone."""
        known, last = self._history, self._last.beta
        if len(known) < 2 or lam == 0 or not self._last.converged:
            return last
        at, signs = np.log(lam), np.sign(last)
        if known[-1][0] - at > 2 * (known[-2][0] - known[-1][0]):
            return last
        while len(known) > 2 and (np.sign(known[0][1]) != signs).any():
            known = known[1:]
        guess = np.zeros(len(last))
        for here, beta in known:
            share = 1.0
            for other, _ in known:
                share *= 1.0 if other == here else (at - other) / (here - other)
            guess += share * beta
        guess[guess * signs <= 0] = 0
        return guess

    def _swap(self, first: np.ndarray, second: np.ndarray) -> None:
        size = max(_PIECE_CELLS // self._columns.shape[1], 1)
        for start in range(0, len(first), size):
            i, j = first[start : start + size], second[start : start + size]
            self._columns[i], self._columns[j] = self._columns[j], self._columns[i]
        self._order[first], self._order[second] = self._order[second], self._order[first]

    def _admit(self, places: np.ndarray) -> None:
        if len(places):
            size = self._size + len(places)
            vacant = np.ones(len(places), dtype=bool)
            vacant[places[places < size] - self._size] = False
            self._swap(self._size + np.flatnonzero(vacant), places[places >= size])
            self._size, self._diagonal = size, None

    def _prune(self, beta: np.ndarray) -> None:
        """Send the columns that are at zero out of the working set, and forget the model."""
        members = self._order[: self._size]
        kept = (beta[members] != 0) | (self._l1[members] == 0)
        self._size = size = int(np.count_nonzero(kept))
        self._swap(np.flatnonzero(~kept[:size]), size + np.flatnonzero(kept[size:]))
        self._forget()

    def _forget(self) -> None:
        self._model.clear()
        self._model_at, self._diagonal, self._lost, self._model_lam = None, None, 0.0, 0.0

    def _model_cost(self) -> float:
        """The time to make a model, in steps."""
        k, n = self._size, self._columns.shape[1]
        if k > self._room:
            return 10.0
        return 0.5 + k * (n * (5 + 0.03 * k) + 3000) / (n * (15 + 0.4 * k) + 60_000)

    def _product(self, columns: np.ndarray, vector: np.ndarray, across: bool) -> np.ndarray:
        if columns.size < 2 * _PIECE_CELLS:
            return vector.dot(columns) if across else columns.dot(vector)
        length = columns.shape[across]  # the pieces depend on the data alone, not on the threads
        count = 1 << (max(min(columns.size // _PIECE_CELLS, length // (500 if across else 4), 16), 1).bit_length() - 1)
        self._team.run(job := Product(columns, vector, across, count), count)
        return job.result

    def _gradient(self, columns: np.ndarray, at: Any) -> np.ndarray:
        return self._product(columns, at.gradient, False) / self._loss.total

    def _cross_products(self, first: int, stop: int) -> np.ndarray:
        """The model's Hessian between these columns and all up to `stop`."""
        new, old = self._columns[first:stop], self._columns[:stop]
        count = 2 if old.size > 2 * _PIECE_CELLS else 1
        if old.shape[1] > 10_000:  # on fewer rows, the threads would only wait for the GIL
            parts = np.array_split(new, min(len(new), 8))
            bent = np.vstack(self._team.map(lambda i: self._loss.hessian_times(self._model_at, parts[i]), len(parts)))
        else:
            bent = self._loss.hessian_times(self._model_at, new)
        halves = np.array_split(old, count)
        return np.hstack(self._team.map(lambda i: bent @ halves[i].T, count)) / self._loss.total

    def _outside_pull(self, lam: float = 0.0) -> np.ndarray:
        """The size of the gradient outside the working set. It is exact wherever it could reach lam * l1."""
        if self._rough is None or not lam:
            return np.abs(self._gradient(self._columns[self._size :], self._at))
        slopes, outside = self._at.gradient / self._loss.total, self._order[self._size :]
        parts, single = np.array_split(self._rough, 2 if self._rough.size > 1_000_000 else 1), slopes.astype(np.float32)
        pull = np.abs(np.concatenate(self._team.map(lambda i: parts[i] @ single, len(parts)))[outside], dtype=float)
        # Rounding is about 1e-7 of the sum of the products' sizes, and standardised columns are about 1.
        near = np.flatnonzero(pull + 1e-4 * np.abs(slopes).sum() > lam * self._l1[outside])
        pull[near] = np.abs(self._columns[self._size + near] @ slopes)
        return pull

    def _point(self, beta: np.ndarray, l1: np.ndarray, l2: np.ndarray) -> Point:
        scores = self._product(self._columns[: self._size], beta, True)
        if self._offset is not None:
            scores += self._offset
        at = self._loss.evaluate(scores)
        return Point(beta, at, at.value / self._loss.total + l1.dot(np.abs(beta)) + l2.dot(beta * beta) / 2)

    def _target(self, point: Point, gradient: np.ndarray, l1: np.ndarray, l2: np.ndarray) -> np.ndarray:
        """The minimum of the model, which is first extended to any columns that it lacks."""
        loss, size, columns = self._loss, self._size, self._columns[: self._size]
        if self._model_at is None:
            self._model_at = point.at
        if size > self._room:
            if self._diagonal is None:
                curvature = loss.curvature(point.at) / loss.total
                self._diagonal = curvature, np.einsum("ij,ij,j->i", columns, columns, curvature)
            return descend(columns, *self._diagonal, point.beta, gradient, l1, l2, 2)
        while (first := self._model.size) < size:
            stop = min(size, first + max(min(_BLOCK_CELLS // columns.shape[1], 128), 8))
            self._model.extend(np.ascontiguousarray(self._cross_products(first, stop)), l2[first:stop])
        return self._model.minimise(point.beta, gradient, l1)

    def _minimise(self, lam: float, start: np.ndarray) -> Solution:
        """Solve on the working set."""
        members, columns = self._order[: self._size], self._columns[: self._size]
        l1, l2 = lam * self._l1[members], lam * self._l2[members]
        # A model that holds a much stronger ridge takes steps so short that they would pass for convergence.
        if self._model_lam > _STALE * lam and self._l2[members].any():
            self._forget()
        self._model_lam = max(self._model_lam, lam)
        point = self._point(start[members], l1, l2)
        if not np.isfinite(point.objective):
            point = self._point(0 * point.beta, l1, l2)
        mixer, diverging, converged = _Anderson(len(members)), None, not len(members)
        slope, target, before = np.zeros(len(members)), point.beta, np.inf
        for count in range(_MOST_STEPS if len(members) and np.isfinite(point.objective) else 0):
            slope = self._gradient(columns, point.at)
            gradient = slope + l2 * point.beta
            target = self._target(point, gradient, l1, l2)
            step = target - point.beta
            length = np.abs(step).max()
            # Descent alone understates the way left to go along correlated columns.
            if length < self._tolerance / (1 if self._size <= self._room else 200):
                converged = True
                break
            noise = 1e-14 * (abs(point.objective) + np.abs(point.beta).sum())
            if length > 1e-2 and -(gradient.dot(step) + l1.dot(np.abs(target) - np.abs(point.beta))) < noise:
                running = (np.abs(step) > 0.1 * length) & (l1 + l2 == 0)  # far along a slope that has all but gone
                if running.any():
                    diverging, target = members[running], point.beta
                    break
            fresh, trial = self._model_at is point.at, None
            if (mixed := mixer.mix(target, step, l1)) is not None:
                trial = self._point(mixed, l1, l2)
            share = min(1.0, 5 / length)
            while (trial is None or not trial.objective <= point.objective + noise) and share > 1e-9:
                trial = self._point(target if share == 1 else point.beta + share * step, l1, l2)
                share /= 2
            if trial is not None and trial.objective <= point.objective + noise:
                point = trial
            elif fresh:
                target = point.beta
                break
            self._lost += count > 1 and (length > 0.05 * before)
            before, target = length, point.beta
            patience = 2 * self._model_cost()
            if share < 0.5 or (self._lost > patience and length > 30 * self._tolerance):
                self._forget()
                mixer, self._model_lam = _Anderson(len(members)), lam
        self._at, beta = point.at, np.zeros(len(start))
        beta[members], self._pull[members] = target, np.abs(slope)
        value = point.at.value + self._loss.total * float(slope.dot(target - point.beta))
        return Solution(beta, value, converged, diverging)


class _Anderson:
    """Mixes the last few targets, so that their steps would cancel."""

    def __init__(self, size: int) -> None:
        self._targets, self._steps = np.empty((2, _MEMORY, size))
        self._count = -1
        self._last: tuple[np.ndarray, np.ndarray]

    def mix(self, target: np.ndarray, step: np.ndarray, l1: np.ndarray) -> np.ndarray | None:
        if self._count >= 0:
            np.subtract(target, self._last[0], out=self._targets[self._count % _MEMORY])
            np.subtract(step, self._last[1], out=self._steps[self._count % _MEMORY])
        self._last, self._count = (target, step), self._count + 1
        if not self._count:
            return None
        steps = self._steps[: self._count]
        cross = steps.dot(steps.T)
        cross.flat[:: len(cross) + 1] *= 1 + 1e-8
        _, shares, failed = dposv(cross, steps.dot(step))
        if failed:
            return None
        mixed = target - shares.dot(self._targets[: self._count])
        mixed[(mixed * target <= 0) & (l1 > 0)] = 0
        return mixed
