"""Maximum likelihood for models with few enough parameters to have a covariance matrix."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from survstat.optimize.lbfgs import Objective, descend

Curvature = Callable[[np.ndarray], np.ndarray]

_ALIASED = 1.8e-12  # the share of a column's information that must be its own: R's toler.chol
_FINISHED = 1e-11  # the gap in log-likelihood at which parameters are within 5e-6 standard errors of the optimum
_COLLAPSE = 1e7  # a variance that has grown this many times since the start has lost its information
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
    root = np.sqrt(np.maximum(np.maximum(scale, information.diagonal()), 1e-300))
    rest = information / root / root[:, None]
    factor, failed = lapack.dpotrf(rest)
    aliased = np.zeros(len(rest), dtype=bool)
    if failed or (factor.diagonal() ** 2 <= _ALIASED).any():
        lower = np.zeros_like(rest)
        for j in range(len(rest)):
            column = rest[j:, j] - lower[j:, :j] @ lower[j, :j]
            aliased[j] = abs(column[0]) <= _ALIASED
            if column[0] > _ALIASED:  # away from an optimum a pivot can be negative, which is no aliasing
                lower[j:, j] = column / np.sqrt(column[0])
    return aliased


def _inverse_root(curvature: np.ndarray, damping: float) -> tuple[np.ndarray, bool]:
    """R with R R' the inverse of `curvature`, and whether that was positive definite. If not, it is made so."""
    root = np.sqrt(np.abs(curvature.diagonal()))
    root[root == 0] = 1
    scaled = curvature / root / root[:, None]
    scaled.flat[:: len(root) + 1] += damping
    factor, failed = lapack.dpotrf(scaled)
    if not failed:
        return lapack.dtrtri(factor)[0] / root[:, None], True
    values, vectors = np.linalg.eigh(scaled)
    return vectors / np.sqrt(np.maximum(np.abs(values), 1e-10)) / root[:, None], bool(values[0] > -1e-10)


def _variances(curvature: np.ndarray) -> np.ndarray:
    return (_inverse_root(curvature, 0)[0] ** 2).sum(axis=1)


def maximise(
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
    theta, aliased, iterations = np.array(start, dtype=float), np.zeros(size, dtype=bool), 0
    value, gradient = objective(theta)
    if not math.isfinite(value + gradient.sum()):
        raise FloatingPointError("the likelihood is not finite at the starting point")
    if not size:
        return Optimum(theta, value, np.zeros((0, 0)), aliased, aliased, True, 0)

    scale = guess.diagonal()
    free, checked = (scale > 0).nonzero()[0], False
    root = np.zeros((size, len(free)))
    root[free] = _inverse_root(guess[free[:, None], free], 1e-9)[0] if len(free) else 0
    while True:
        # Below this, changes in a sum over many rows are rounding.
        noise = 16 * math.ulp(1) * max(abs(value), unit)
        tolerance, before = max(_FINISHED * unit, noise / 100), value
        run = _run(objective, theta, value, gradient, root, tolerance, min(_ROUND_LENGTH, maxit - iterations))
        theta, value, gradient, iterations = *run[:3], iterations + max(run[3], 1)
        hessian = curvature(theta)
        if not checked and aliased_columns(hessian, scale).any():
            # Information also vanishes as a parameter diverges, but only aliasing has none at the start.
            at_start, checked = curvature(start), True
            aliased = aliased_columns(at_start, scale) & aliased_columns(hessian, scale)
            if aliased.any():
                theta = _without_aliased(theta, at_start, aliased)
                value, gradient = objective(theta)
        free = (~aliased).nonzero()[0]
        root, definite = np.zeros((size, len(free))), True
        if len(free):
            root[free], definite = _inverse_root(hessian[free[:, None], free], 0)
        whitened = gradient @ root
        gap, stalled = float(whitened @ whitened) / 2, before - value <= noise and iterations > max(run[3], 1)
        converged = definite and gap <= (100 * (tolerance + noise) if stalled else 10 * tolerance)
        if converged or stalled or iterations >= maxit:
            break

    step = -root @ whitened
    # On the way to infinity the objective decays exponentially, so Newton's steps stay long however flat it gets.
    diverging = converged & (np.abs(step) * np.sqrt(scale / unit) > 1e-2) & (np.abs(step) > 1e-4 * np.abs(theta))
    if diverging.any():  # nearly collinear columns have long steps too, but not beside their errors
        diverging[free] &= step[free] ** 2 > 1e-4 * unit * _variances(guess[np.ix_(free, free)])
    covariance = root @ root.T
    if maxit and (converged or stalled):
        # Further on, slope and curvature are lost in rounding, so the fit stalls or seems done. What remains is a
        # parameter that went a long way and lost the information that it had at the start.
        variance = covariance.diagonal()
        lost = ((theta - start) ** 2 * scale > 100 * unit) & ~aliased
        if converged:
            lost &= (theta - start) ** 2 < 4 * variance * unit
        if lost.any():
            first = _variances(curvature(start)[np.ix_(free, free)])
            diverging[free] |= lost[free] & (variance[free] > _COLLAPSE * first)
    if converged and maxit and not diverging.any():
        theta, value = theta + step, value - gap
    return Optimum(theta, value, covariance, aliased, diverging, bool(converged), min(iterations, maxit))


def _without_aliased(theta: np.ndarray, information: np.ndarray, aliased: np.ndarray) -> np.ndarray:
    """Parameters with the same likelihood, in which the others do the work of the aliased ones."""
    kept, result = ~aliased, np.where(aliased, 0.0, theta)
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

    def whitened(z: np.ndarray) -> tuple[float, np.ndarray]:
        trial, full = objective(theta + root.dot(z) * size)
        if not math.isfinite(trial + np.add.reduce(full)) or trial > wall:  # the line search backs away from this
            return value / size**2 + 1 + z @ z, 2 * z
        gradients[trial / size**2] = full
        return trial / size**2, full.dot(root) / size

    run = descend(whitened, value / size**2, slope / size, tolerance / size**2, maxit, memory=10)
    if not run.z.any():
        return theta, value, gradient, run.iterations
    return theta + root.dot(run.z) * size, run.value * size**2, gradients[run.value], run.iterations
