"""Maximum likelihood for models with few enough parameters to have a covariance matrix."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from survstat.data.column_passes import all_finite
from survstat.optimize.cholesky import has_full_rank, inverse_root
from survstat.optimize.lbfgs import Objective, descend

Curvature = Callable[[np.ndarray], np.ndarray]

_ALIASED = 1.8e-12  # the share of a column's information that must be its own: R's toler.chol
_FINISHED = 1e-11  # the gap in log-likelihood at which parameters are within 5e-6 standard errors of the optimum
_COLLAPSE = 1e7  # a variance that has grown this many times since the start has lost its information
_FLAT = 1e-3  # one standard error past a true optimum, the objective has risen by about 0.5, far more than this
_ROUND_LENGTH = 30
_WALL = 1e3  # a rise of this many times the expected fall is treated as infinite


class Optimum(NamedTuple):
    parameters: np.ndarray  # 0 where aliased
    value: float  # of the objective
    covariance: np.ndarray  # the inverse curvature, with zeros where aliased
    aliased: np.ndarray  # which parameters the earlier ones already account for
    diverging: np.ndarray  # which are heading for infinity
    converged: bool  # the objective stopped falling, which it also does as parameters diverge
    iterations: int


def aliased_columns(information: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """As in R, the columns that add nothing to those before them. `scale` is a typical diagonal."""
    aliased = np.zeros(len(information), dtype=bool)
    if has_full_rank(information, np.asarray(scale, dtype=float), _ALIASED):
        return aliased
    root = np.sqrt(np.maximum(np.maximum(scale, information.diagonal()), 1e-300))
    rest = information / root / root[:, None]
    lower = np.zeros(information.shape)
    for j in range(len(rest)):
        column = rest[j:, j] - lower[j:, :j] @ lower[j, :j]
        aliased[j] = abs(column[0]) <= _ALIASED
        if column[0] > _ALIASED:  # away from an optimum a pivot can be negative, which is no aliasing
            lower[j:, j] = column / np.sqrt(column[0])
    return aliased


def _inverse_root(curvature: np.ndarray, free: np.ndarray, damping: float = 0) -> tuple[np.ndarray, bool]:
    """As `inverse_root`, and whether the curvature was positive definite. If not, it is made so."""
    if (root := inverse_root(curvature, free, damping)) is not None:
        return root, True
    units = np.sqrt(np.abs(curvature.diagonal()[free]))
    root = np.zeros((len(curvature), len(free)))
    units[units == 0] = 1
    values, vectors = np.linalg.eigh(
        curvature[np.ix_(free, free)] / units / units[:, None] + damping * np.eye(len(free))
    )
    root[free] = vectors / np.sqrt(np.maximum(np.abs(values), 1e-10)) / units[:, None]
    return root, bool(values[0] > -1e-10)


def _variances(curvature: np.ndarray, free: np.ndarray) -> np.ndarray:
    return np.square(_inverse_root(curvature, free)[0]).sum(axis=1)


def fit_likelihood(
    objective: Objective,
    curvature: Curvature,
    start: np.ndarray,
    guess: np.ndarray,
    maxit: int = 500,
    unit: float = 1.0,
) -> Optimum:
    """Minimise a negative log-likelihood by L-BFGS-B, preconditioned by `guess` and then by the exact Hessian.

    Normally the Hessian is formed once, at the end, where it gives the covariance and shows that the fit is finished.

    Args:
        objective: The value and the gradient. Outside its domain it may return infinity.
        curvature: The exact Hessian.
        start: The first parameters. With `maxit=0` they are the result.
        guess: A positive semi-definite matrix that is roughly the Hessian, say from a sample of the rows. Its
            diagonal is the scale on which aliasing is judged, so it must be positive for a column that varies.
        maxit: The most iterations.
        unit: The mean case weight, so that stopping does not depend on the weights' scale.
    """
    size = len(start)
    theta = np.array(start, dtype=float)
    aliased = np.zeros(size, dtype=bool)
    iterations = 0
    value, gradient = objective(theta)
    if not math.isfinite(value + np.add.reduce(gradient)):
        raise FloatingPointError("the likelihood is not finite at the starting point")
    if not size:
        return Optimum(theta, value, np.zeros((0, 0)), aliased, aliased, True, 0)

    scale = guess.diagonal()
    free = (scale > 0).nonzero()[0]
    checked = False
    root = _inverse_root(guess, free, 1e-9)[0]
    while True:
        # Below this, changes in a sum over many rows are rounding.
        noise = 16 * math.ulp(1) * max(abs(value), unit)
        tolerance = max(_FINISHED * unit, noise / 100)
        before = value
        run = _run(objective, theta, value, gradient, root, tolerance, min(_ROUND_LENGTH, maxit - iterations))
        theta, value, gradient, iterations = *run[:3], iterations + max(run[3], 1)
        hessian = curvature(theta)
        if not checked and np.count_nonzero(aliased_columns(hessian, scale)):
            # Information also vanishes as a parameter diverges, but only aliasing has none at the start.
            at_start = curvature(start)
            checked = True
            aliased = aliased_columns(at_start, scale) & aliased_columns(hessian, scale)
            if aliased.any():
                theta = _without_aliased(theta, at_start, aliased)
                value, gradient = objective(theta)
        free = (~aliased).nonzero()[0]
        root, definite = _inverse_root(hessian, free)
        whitened = gradient.dot(root)
        gap = float(whitened.dot(whitened)) / 2
        stalled = before - value <= noise and iterations > max(run[3], 1)
        converged = definite and gap <= (100 * (tolerance + noise) if stalled else 10 * tolerance)
        if converged or stalled or iterations >= maxit:
            break

    step = -root.dot(whitened)
    covariance = root.dot(root.T)
    diverging = np.zeros(size, dtype=bool)
    # On the way to infinity the objective decays exponentially, so Newton's steps stay long however flat it gets.
    if converged and np.count_nonzero(long := step * step * scale > 1e-4 * unit):
        diverging = long & (np.abs(step) > 1e-4 * np.abs(theta))
        # Nearly collinear columns have long steps too, but not beside their errors.
        diverging &= step**2 > 1e-4 * unit * _variances(guess, free)
    # Further on, slope and curvature are lost in rounding, so the fit stalls or seems done. What remains is a
    # parameter that went a long way and lost the information that it had at the start.
    moved = np.square(theta - start)
    if maxit and (converged or stalled) and np.count_nonzero(lost := moved * scale > 100 * unit):
        variance = covariance.diagonal()
        lost &= ~aliased & (moved < 4 * variance * unit) if converged else ~aliased
        if np.count_nonzero(lost):
            diverging |= lost & (variance > _COLLAPSE * _variances(curvature(start), free))
        # An outlier can hide that loss, by leaving little information at the start. The likelihood itself still tells.
        for j in np.flatnonzero(lost & ~diverging):
            onwards = np.sign(theta[j] - start[j]) * math.sqrt(unit / variance[j]) * covariance[j]
            diverging[j] = objective(theta + onwards)[0] < value + _FLAT * unit
    if converged and maxit and not np.count_nonzero(diverging):
        theta = theta + step
        value = value - gap
    return Optimum(theta, value, covariance, aliased, diverging, bool(converged), min(iterations, maxit))


def _without_aliased(theta: np.ndarray, information: np.ndarray, aliased: np.ndarray) -> np.ndarray:
    """Parameters with the same likelihood, in which the others do the work of the aliased ones."""
    kept = ~aliased
    result = np.where(aliased, 0.0, theta)
    root = np.sqrt(np.abs(information.diagonal()[kept]) + 1e-300)
    pull = information[np.ix_(kept, aliased)] @ theta[aliased]
    result[kept] += np.linalg.lstsq(information[np.ix_(kept, kept)] / root / root[:, None], pull / root)[0] / root
    return result


def _run(
    objective: Objective,
    theta: np.ndarray,
    value: float,
    gradient: np.ndarray,
    root: np.ndarray,
    tolerance: float,
    maxit: int,
) -> tuple[np.ndarray, float, np.ndarray, int]:
    """One run of L-BFGS-B on theta + root z: the parameters, value, gradient and iterations at its end."""
    gradients: dict[float, np.ndarray] = {}
    slope = gradient.dot(root)
    # Dividing the objective makes Newton's step no longer than 1, which is the most that `descend` first tries.
    size = max(math.sqrt(slope.dot(slope)), 1e-150)
    wall = value + _WALL * size**2
    forwards = root * size
    backwards = root / size

    def whitened(z: np.ndarray) -> tuple[float, np.ndarray]:
        trial, full = objective(theta + forwards.dot(z))
        if not -math.inf < trial <= wall or not all_finite(full[None]):  # the line search backs away from this
            return value / size**2 + 1 + z @ z, 2 * z
        gradients[trial / size**2] = full
        return trial / size**2, full.dot(backwards)

    run = descend(whitened, value / size**2, slope / size, tolerance / size**2, maxit, memory=10)
    if not np.count_nonzero(run.z):
        return theta, value, gradient, run.iterations
    return theta + forwards.dot(run.z), run.value * size**2, gradients[run.value], run.iterations
