"""What is estimated in full as boosting goes: the level, such as a scale or a baseline, and mandatory coefficients."""

import numpy as np

from survstat.learners.boost.objective import BoostObjective, LossAtScores

_STEP = 1e-5  # in a parameter, for a forward difference of the gradient
_LONGEST = 2.0  # of a Newton step in any parameter, beyond which the quadratic approximation is not trusted
_FARTHEST = 12.0  # of the level from its start, so that a scale stays above 0 when the rows are fitted exactly
_NEAR = 0.5  # after a step shorter than this, the Hessian of a baseline is kept
_MOST_HALVINGS = 12  # of a step that does not lower the loss
_ROUNDING = 1e-12  # of the loss, by which a step may raise it
# The least eigenvalue of the Hessian, as a share of the largest and in itself, so that every step is finite
_LEAST_SHARE = 1e-10
_LEAST_EIGENVALUE = 1e-12
# The optimum is reached when a step is this short, or lowers the loss by this share.
_STEP_TOLERANCE = 1e-7
_LOSS_TOLERANCE = 1e-9
_MOST_STEPS = 30
_DIVERGING_STEP = 0.02  # a coefficient that still moves so far when the loss is flat is on its way to infinity


class UnpenalisedPart:
    """Newton's method on these parameters, with the boosted scores as an offset.

    Attributes
    ----------
    theta : ndarray
        The moves of the level, then for each score that acts alike at all times, a coefficient for each column.
    baseline_only : bool
        Whether these are just the bins' levels. They are many, and their Hessian hardly changes.
    """

    def __init__(self, objective: BoostObjective, x: np.ndarray) -> None:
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
        """The head's scores where the boosted ones are 0."""
        return self._boosted.start + self._boosted.free @ theta[: self._free]

    def coefficients(self, theta: np.ndarray) -> np.ndarray:
        """Boosted scores x mandatory columns."""
        coefficients = np.zeros((len(self._boosted.orders), len(self._x)))
        coefficients[self._steady] = theta[self._free :].reshape(len(self._steady), -1)
        return coefficients

    def scores(self, f: np.ndarray, theta: np.ndarray, x: np.ndarray | None = None) -> np.ndarray:
        """`f` plus the mandatory part: of the training rows, or of those whose columns are `x`."""
        if not len(self._x):
            return f
        return f + self.coefficients(theta) @ (self._x if x is None else x)

    def at(self, f: np.ndarray, theta: np.ndarray | None = None) -> LossAtScores:
        theta = self.theta if theta is None else theta
        return self._objective(self.scores(f, theta), self.level(theta))

    def _slope(self, at: LossAtScores, theta: np.ndarray) -> np.ndarray:
        """The gradient in `theta`."""
        of_level = at.level_gradient @ self._boosted.free
        of_coefficients = at.gradient[self._steady] @ self._x.T
        return np.append(of_level, of_coefficients) + self._prior * theta

    def _invert(self, f: np.ndarray, at: LossAtScores, slope: np.ndarray) -> None:
        if self._objective.squares:
            columns = np.vstack([np.ones((self._free, f.shape[1])), self._x])
            hessian = (columns * at.curvature) @ columns.T
        else:
            moved = self.theta + _STEP * np.eye(len(slope))
            hessian = np.array([self._slope(self.at(f, theta), theta) - slope for theta in moved]) / _STEP
        values, vectors = np.linalg.eigh(np.nan_to_num(hessian + hessian.T, posinf=0, neginf=0) / 2)
        values = np.abs(values)  # so that a step goes downhill where the loss is not convex
        self._inverse = vectors / np.maximum(values, _LEAST_SHARE * values.max() + _LEAST_EIGENVALUE) @ vectors.T

    def step(self, f: np.ndarray, at: LossAtScores, exact: bool = False) -> LossAtScores:
        """One step from `at`. Unless `exact`, the Hessian is renewed only as the steps double, or if it fails."""
        if not len(self.theta):
            return at
        if not (exact or self.baseline_only):
            self._steps += 1
        squares = self._objective.squares  # whose full step is exact
        slope = self._slope(at, self.theta)
        fresh = exact or self._steps.bit_count() == 1
        if fresh:
            self._invert(f, at, slope)
        move = -self._inverse @ slope
        value = at.value + self._prior @ self.theta**2 / 2
        if not squares:
            move /= max(np.abs(move).max() / _LONGEST, 1)
        for _ in range(_MOST_HALVINGS if fresh else 1):
            theta = self.theta + move
            if not squares:
                theta[: self._free] = theta[: self._free].clip(-_FARTHEST, _FARTHEST)
            new = self.at(f, theta)
            if squares or new.value + self._prior @ theta**2 / 2 <= value + _ROUNDING * abs(value):
                self.theta = theta
                return new
            move /= 2
        return at if fresh else self.step(f, at, exact=True)

    def settle(self, f: np.ndarray) -> tuple[LossAtScores, bool]:
        """Step to the optimum, and say whether the mandatory coefficients stayed finite."""
        at = self.at(f)
        moves = np.zeros(len(self.theta))
        for _ in range(_MOST_STEPS if len(moves) else 0):
            before = self.theta
            value = at.value
            keep_hessian = self.baseline_only and 0 < moves.max() < _NEAR
            at = self.step(f, at, exact=not keep_hessian)
            moves = np.abs(self.theta - before)
            flat = not self._objective.squares and abs(value - at.value) < _LOSS_TOLERANCE * abs(value)
            if flat or moves.max() < _STEP_TOLERANCE:
                break
        return at, self._objective.squares or moves[self._free :].max(initial=0) < _DIVERGING_STEP
