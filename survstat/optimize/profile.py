"""Profile-likelihood limits: see "Profile limits" in docs/methods/likelihood.md."""

import math
from dataclasses import dataclass

import numpy as np

from survstat.linear.penalty import Penalty
from survstat.optimize.cholesky import Cholesky
from survstat.optimize.lbfgs import Objective
from survstat.optimize.likelihood import Curvature, fit_likelihood

_CLOSE = 1e-4  # of the root of the likelihood ratio, in standard errors; Newton's last step leaves about its square
_FIRST_STEP = 3  # standard errors of the guess: a diverging parameter's own say nothing of where its limit is
_MOST_STEPS = 60  # of the search for a limit, which usually takes 2 or 3
_MOST_DOUBLINGS = 10  # of the first step, after which a limit is taken to be infinite
_FLAT = 1e-6  # a rise in the objective, were the distance doubled, that would never reach a limit


@dataclass(frozen=True)
class Likelihood:
    """Minus a log-likelihood, with the arguments of `fit_likelihood` that describe it."""

    objective: Objective
    curvature: Curvature
    guess: np.ndarray
    unit: float

    def penalised(self, penalty: Penalty) -> "Likelihood":
        """With a `penalty` added, at its present strengths."""

        def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self.objective(parameters)
            return value + penalty.value(parameters), gradient + penalty.gradient(parameters)

        def curvature(parameters: np.ndarray) -> np.ndarray:
            return penalty.added_to(self.curvature(parameters))

        return Likelihood(objective, curvature, penalty.added_to(self.guess), self.unit) if penalty else self

    def along(self, basis: np.ndarray) -> "Likelihood":
        """As a function of other parameters, which give these when multiplied by `basis`."""

        def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self.objective(basis @ parameters)
            return value, gradient @ basis

        def curvature(parameters: np.ndarray) -> np.ndarray:
            return basis.T @ self.curvature(basis @ parameters) @ basis

        return Likelihood(objective, curvature, basis.T @ self.guess @ basis, self.unit)


def profile_limits(
    likelihood: Likelihood, estimates: np.ndarray, covariance: np.ndarray, z: float, count: int
) -> np.ndarray:
    """The lower and upper limits of the first `count` parameters, at which twice the fall in the profile is z squared.

    `estimates` are NaN where aliased, and so are their limits. A limit that the profile never reaches is infinite, and
    one that cannot be found is NaN.
    """
    estimated = ~np.isnan(estimates)
    limits = np.full((count, 2), np.nan)
    if not estimated.any():
        return limits
    optimum = np.nan_to_num(estimates)
    with np.errstate(over="ignore", invalid="ignore"):
        least = likelihood.objective(optimum)[0]
        rough = Cholesky.forced(likelihood.guess, estimated).inverse().diagonal()
        for j in np.flatnonzero(estimated[:count]).tolist():
            first = z * math.sqrt(min(covariance[j, j], _FIRST_STEP**2 * rough[j]))
            for side, sign in enumerate((-1, 1)):
                profile = _Profile(likelihood, optimum, least, estimated, j, sign, covariance[j] / covariance[j, j])
                limits[j, side] = optimum[j] + sign * profile.distance_to(z, first)
    return limits


@dataclass
class _Profile:
    """The least objective as parameter j moves from the `optimum` to one side. The others `follow` it roughly."""

    likelihood: Likelihood
    optimum: np.ndarray
    least: float
    estimated: np.ndarray
    j: int
    sign: int
    follow: np.ndarray

    def at(self, distance: float, near: np.ndarray) -> tuple[float, float, np.ndarray]:
        """The rise in the objective, its slope in the distance, and the parameters, found from some that are `near`."""
        likelihood = self.likelihood
        free = self.estimated.copy()
        free[self.j] = False
        held = near.copy()
        held[self.j] = self.optimum[self.j] + self.sign * distance
        followed = near + self.follow * (held[self.j] - near[self.j])
        # Where parameters diverge, the covariance is a poor guide, and the others may do best to start from 0.
        reset = np.where(free, 0.0, held)
        values = [likelihood.objective(each)[0] for each in (followed, held, reset)]
        values = [value if math.isfinite(value) else math.inf for value in values]
        if min(values) == math.inf:
            return math.inf, math.nan, near
        parameters = (followed, held, reset)[int(np.argmin(values))]

        def whole(others: np.ndarray) -> np.ndarray:
            result = parameters.copy()
            result[free] = others
            return result

        def objective(others: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = likelihood.objective(whole(others))
            return value, gradient[free]

        def curvature(others: np.ndarray) -> np.ndarray:
            return likelihood.curvature(whole(others))[np.ix_(free, free)]

        guess = likelihood.guess[np.ix_(free, free)]
        try:
            nested = fit_likelihood(objective, curvature, parameters[free], guess, unit=likelihood.unit)
        except (FloatingPointError, np.linalg.LinAlgError):  # so far out that the likelihood overflows
            return math.inf, math.nan, near
        found = whole(nested.parameters)
        value, gradient = likelihood.objective(found)
        return value - self.least, self.sign * float(gradient[self.j]), found

    def distance_to(self, z: float, first: float) -> float:
        """Where the root of twice the rise is z, by Newton's method within a bracket, from a `first` try."""
        inside = 0.0
        outside = math.inf
        distance = first
        near = self.optimum
        for _ in range(_MOST_STEPS):
            rise, slope, found = self.at(distance, near)
            root = math.sqrt(2 * max(rise, 0)) if math.isfinite(rise) else math.inf
            newton = distance + (z - root) * root / slope if slope > 0 and 0 < root < math.inf else math.nan
            if abs(root - z) < _CLOSE and math.isfinite(newton):
                return newton
            if root < z:
                inside = distance
                near = found
            else:
                outside = distance
            if outside < math.inf:
                distance = newton if inside < newton < outside else (inside + outside) / 2
            elif distance > first * 2**_MOST_DOUBLINGS or self._has_levelled(distance, slope):
                return math.inf
            else:
                distance = newton if distance < newton < 2 * distance else 2 * distance
        return math.nan

    def _has_levelled(self, distance: float, slope: float) -> bool:
        """Whether the profile is flat on the way out from 0. On the way back from infinity it is flat at first too."""
        start = self.sign * self.optimum[self.j]
        return start >= 0 and slope * distance < _FLAT
