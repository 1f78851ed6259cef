"""SciPy's L-BFGS-B on a preconditioned problem, with a stopping rule of our own."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy import optimize

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]
Box = tuple[np.ndarray, np.ndarray]  # the lower and the upper bounds

_ROUNDING = 8 * math.ulp(1)  # two values this close cannot be ranked, so the smaller gradient decides between them
_LINE_SEARCH_STEPS = 30  # SciPy's 20 can run out while backing away from an overflow
_NO_LIMIT = 2**30  # on evaluations, since `maxit` limits the iterations


class Descent(NamedTuple):
    """The best point that a run of L-BFGS-B found."""

    z: np.ndarray
    value: float
    gap: float  # how much lower the objective can go, were its Hessian the identity
    iterations: int


class _CloseEnough(Exception):
    """Stops SciPy from inside the objective."""


def _gap(z: np.ndarray, gradient: np.ndarray, box: Box | None) -> float:
    """The fall that the projected gradient step promises, if the Hessian is the identity: Newton's decrement."""
    if box is None:
        return 0.5 * float(gradient.dot(gradient))
    step = np.clip(z - gradient, *box) - z
    return -float(step @ (gradient + 0.5 * step))


def descend(
    objective: Objective,
    value: float,
    gradient: np.ndarray,
    tolerance: float,
    maxit: int,
    box: Box | None = None,
    memory: int = 5,
) -> Descent:
    """Minimise `objective` from z = 0, where it has `value` and `gradient`, until the gap is within `tolerance`.

    The caller scales z so that the Hessian is near the identity. The gap is judged here, from the projected
    gradient: SciPy's own tests depend on the objective's offset and scale, and pass at points that are no optimum.
    """
    origin = np.zeros(len(gradient))
    best = Descent(origin, value, _gap(origin, gradient, box), 0)
    if best.gap <= tolerance or maxit < 1:
        return best
    # L-BFGS-B's first trial step has length 1. In these units that is Newton's step, or a safe part of it.
    unit = min(math.sqrt(2 * best.gap), 1.0)
    rounding = _ROUNDING * max(abs(value), 1)
    started = False
    slope = gradient

    def scaled(y: np.ndarray) -> float:
        nonlocal best, started, slope
        if not started:  # SciPy begins at the origin, whose value and gradient are known
            started = True
            return 0.0
        z = y * unit
        trial, slope = objective(z)
        gap = _gap(z, slope, box)
        if not math.isfinite(trial + gap):
            raise FloatingPointError("the objective or its gradient is not finite")
        if trial < best.value or (trial <= best.value + rounding and gap < best.gap):
            best = Descent(z, trial, gap, best.iterations + 1)
            if gap <= tolerance:
                raise _CloseEnough
        return (trial - value) / unit**2

    def scaled_slope(y: np.ndarray) -> np.ndarray:
        # SciPy asks for this right after the value at y. Its own pairing of the two costs more than a small loss.
        return slope / unit

    bounds = None if box is None else np.column_stack(box) / unit
    options = {"maxiter": maxit, "maxfun": _NO_LIMIT, "factr": 0, "pgtol": 0, "m": memory, "maxls": _LINE_SEARCH_STEPS}
    with suppress(_CloseEnough):
        report = optimize.fmin_l_bfgs_b(scaled, best.z, scaled_slope, bounds=bounds, **options)[2]
        best = best._replace(iterations=report["nit"])
    return best
