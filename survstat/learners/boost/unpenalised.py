"""What is estimated in full as boosting goes: the level, such as a scale or a baseline, and mandatory coefficients."""

import numpy as np

from survstat.learners.boost.objective import Objective, Point

_STEP = 1e-5
_LONGEST = 2.0  # of a Newton step, in any parameter
_FARTHEST = 12.0  # of the level from its start, so that a scale stays above 0 when the rows are fitted exactly
_NEAR = 0.5  # after a step shorter than this, the Hessian of a baseline is kept
_TOLERANCE = 1e-7
_MOST_STEPS = 30


class Unpenalised:
    """Newton's method on these parameters, with the boosted scores as an offset.

    Attributes:
        theta: The moves of the level, then for each score that acts alike at all times, a coefficient for each column.
        baseline_only: Whether these are just the bins' levels. They are many, and their Hessian hardly changes.
    """

    def __init__(self, objective: Objective, x: np.ndarray) -> None:
        """`x` is the mandatory columns x rows, standardised."""
        self._objective = objective
        self._x = x
        boosted = objective.boosted
        self._boosted = boosted
        self._free = boosted.free.shape[1]
        self._steady = np.flatnonzero(boosted.orders == 0)
        self.theta = np.zeros(self._free + len(self._steady) * len(x))
        self._prior = boosted.prior * (np.arange(len(self.theta)) < self._free)
        self._inverse = np.zeros((0, 0))
        self._steps = 0
        self.baseline_only = boosted.prior > 0 and not len(x)

    def level(self, theta: np.ndarray) -> np.ndarray:
        return self._boosted.start + self._boosted.free @ theta[: self._free]

    def coefficients(self, theta: np.ndarray) -> np.ndarray:
        """Boosted scores x mandatory columns."""
        coefficients = np.zeros((len(self._boosted.orders), len(self._x)))
        coefficients[self._steady] = theta[self._free :].reshape(len(self._steady), -1)
        return coefficients

    def scores(self, f: np.ndarray, theta: np.ndarray, x: np.ndarray | None = None) -> np.ndarray:
        return f + self.coefficients(theta) @ (self._x if x is None else x) if len(self._x) else f

    def at(self, f: np.ndarray, theta: np.ndarray | None = None) -> Point:
        theta = self.theta if theta is None else theta
        return self._objective(self.scores(f, theta), self.level(theta))

    def _slope(self, at: Point, theta: np.ndarray) -> np.ndarray:
        parts = at.level_gradient @ self._boosted.free, (at.gradient[self._steady] @ self._x.T).ravel()
        return np.concatenate(parts) + self._prior * theta

    def _invert(self, f: np.ndarray, at: Point, slope: np.ndarray) -> None:
        if self._objective.squares:
            columns = np.vstack([np.ones((self._free, f.shape[1])), self._x])
            hessian = (columns * at.curvature) @ columns.T
        else:
            moved = self.theta + _STEP * np.eye(len(slope))
            hessian = np.array([self._slope(self.at(f, theta), theta) - slope for theta in moved]) / _STEP
        values, vectors = np.linalg.eigh(np.nan_to_num(hessian + hessian.T, posinf=0, neginf=0) / 2)
        self._inverse = vectors / np.maximum(np.abs(values), 1e-10 * np.abs(values).max() + 1e-12) @ vectors.T

    def step(self, f: np.ndarray, at: Point, exact: bool = False) -> Point:
        """One step from `at`. Unless `exact`, the Hessian is renewed only as the steps double, or if it fails."""
        if not len(self.theta):
            return at
        self._steps += not (exact or self.baseline_only)
        slope = self._slope(at, self.theta)
        fresh = exact or self._steps.bit_count() == 1
        if fresh:
            self._invert(f, at, slope)
        move = -self._inverse @ slope
        value = at.value + self._prior @ self.theta**2 / 2
        move /= 1 if self._objective.squares else max(np.abs(move).max() / _LONGEST, 1)
        for _ in range(12 if fresh else 1):
            theta = self.theta + move
            if not self._objective.squares:
                theta[: self._free] = theta[: self._free].clip(-_FARTHEST, _FARTHEST)
            new = self.at(f, theta)
            if self._objective.squares or new.value + self._prior @ theta**2 / 2 <= value + 1e-12 * abs(value):
                self.theta = theta
                return new
            move /= 2
        return at if fresh else self.step(f, at, exact=True)

    def settle(self, f: np.ndarray) -> tuple[Point, bool]:
        """Step to the optimum, and say whether the mandatory coefficients stayed finite."""
        at = self.at(f)
        moves = np.zeros(len(self.theta))
        for _ in range(_MOST_STEPS if len(moves) else 0):
            before = self.theta
            value = at.value
            at = self.step(f, at, exact=not self.baseline_only or not 0 < moves.max() < _NEAR)
            moves = np.abs(self.theta - before)
            flat = not self._objective.squares and abs(value - at.value) < 1e-9 * abs(value)
            if flat or moves.max() < _TOLERANCE:
                break
        return at, self._objective.squares or moves[self._free :].max(initial=0) < 0.02
