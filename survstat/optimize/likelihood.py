"""Maximum likelihood, plain or penalised, for models with few enough parameters to have a covariance matrix.

This file decides when a fit has converged, which parameters are aliased, and which are heading for infinity.
docs/methods/likelihood.md gives the reasoning. Every threshold on the objective is in units of the mean case weight.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from survstat.linear.penalty import Penalty, StrengthSearch
from survstat.optimize.bordered import BorderedFactor
from survstat.optimize.cholesky import Cholesky, aliased_columns
from survstat.optimize.lbfgs import Objective, descend

Curvature = Callable[[np.ndarray], np.ndarray]

# Iterating
_ROUND_LENGTH = 30  # iterations of L-BFGS-B, after which a fresh Hessian is worth its cost
_MEMORY = 10  # the steps that L-BFGS-B remembers
_DAMPING = 1e-9  # lets a guess with aliased columns be factored, and is too small to slow the others
_WALL = 1e3  # a rise of this many times the expected fall is treated as infinite
_SHORTEST_STEP = 1e-150  # whose square can still be divided by

# Converging. The "decrement" is the fall in the objective that Newton's step promises: g' H^-1 g / 2.
_FINISHED = 1e-11  # the decrement at which parameters are within 5e-6 standard errors of the optimum
_ROUNDING = 16 * math.ulp(1)  # the relative error of a sum over many rows
_BELOW_ROUNDING = 100  # the gradient gives the decrement this much more finely than the objective can show it
_ROUND_SLACK = 10  # a round judges the decrement by an older Hessian, so the exact one may be this much larger
_STALLED_SLACK = 100  # and this much, once rounding keeps the objective from falling further

# Diverging
_LONG_STEP = 0.01  # of a standard error at the start; a converged step is 5e-6 of one at the optimum
_MOVING_STEP = 1e-4  # of the parameter itself; on the way to infinity, steps are 1/20 to 1/700 of it
_FAR = 10  # standard errors at the start, from which a parameter has gone a long way
_UNCERTAIN = 2  # standard errors at the end, within which that way is not even significant
_COLLAPSE = 1e7  # a variance that has grown this many times since the start has lost its information
_FLAT = 1e-3  # one standard error past a true optimum, the objective has risen by about 0.5, far more than this

_MOST_REFITS = 100  # in the search for a penalty's strengths, which usually takes under 10


class Optimum(NamedTuple):
    """Where a fit ended."""

    parameters: np.ndarray  # 0 where aliased
    value: float  # of the objective
    covariance: np.ndarray  # the inverse Hessian, with zeros where aliased
    aliased: np.ndarray  # which parameters the earlier ones already account for
    diverging: np.ndarray  # which are heading for infinity
    converged: bool  # the objective stopped falling, which it also does as parameters diverge
    iterations: int


class PenalisedFit(NamedTuple):
    """Where a penalised fit ended."""

    optimum: Optimum  # of minus the log-likelihood plus the penalty
    loglik: float  # without the penalty
    df: float  # the effective degrees of freedom of all the parameters
    term_df: np.ndarray  # those of each of the penalty's terms
    penalty: Penalty  # with the strengths that were chosen

    @classmethod
    def of(cls, optimum: Optimum, penalty: Penalty) -> "PenalisedFit":
        """The fit whose `optimum` is under this `penalty`."""
        shrinkage = penalty.lost_df(optimum.covariance)
        estimated = np.array([np.count_nonzero(~optimum.aliased[term.positions]) for term in penalty.terms])
        return cls(
            optimum=optimum,
            loglik=float(penalty.value(optimum.parameters) - optimum.value),
            df=float(np.count_nonzero(~optimum.aliased) - shrinkage.sum()),
            term_df=estimated - shrinkage,
            penalty=penalty,
        )


class Point(NamedTuple):
    parameters: np.ndarray
    value: float
    gradient: np.ndarray


def fit_likelihood(
    objective: Objective,
    curvature: Curvature,
    start: np.ndarray,
    guess: np.ndarray,
    maxit: int = 500,
    unit: float = 1.0,
    aliased: np.ndarray | None = None,
) -> Optimum:
    """Minimise a negative log-likelihood by rounds of L-BFGS-B, preconditioned by `guess` and then by the Hessian.

    Most fits take one round. The Hessian is then formed and factored once, which shows that the fit has converged
    and gives the covariance.

    Parameters
    ----------
    objective : callable
        From parameters to the value and the gradient. Outside its domain it may return infinity.
    curvature : callable
        From parameters to the exact Hessian.
    start : ndarray
        The first parameters. With `maxit=0` they are the result.
    guess : ndarray
        A positive semi-definite matrix that is roughly the Hessian, say from a sample of the rows. Its diagonal is
        the scale on which aliasing is judged, so it must be positive for a column that varies.
    maxit : int
        The most iterations.
    unit : float
        The mean case weight, so that stopping does not depend on the weights' scale.
    aliased : ndarray of bool, optional
        Parameters that are already known to be aliased. They are held at 0.

    Returns
    -------
    Optimum

    Raises
    ------
    FloatingPointError
        If the objective or its gradient is not finite at `start`.
    """
    aliased = np.zeros(len(start), dtype=bool) if aliased is None else aliased
    start = np.where(aliased, 0.0, start)
    point = Point(start, *objective(start))
    if not math.isfinite(point.value + point.gradient.sum()):
        raise FloatingPointError("the likelihood is not finite at the starting point")
    if not len(start):
        return Optimum(start, point.value, np.zeros((0, 0)), aliased, aliased, True, 0)

    scale = guess.diagonal()
    preconditioner = Cholesky.forced(guess, ~aliased & (scale > 0), _DAMPING)
    aliasing_settled = False
    iterations = 0
    while True:
        rounding = _ROUNDING * max(abs(point.value), unit)
        tolerance = max(_FINISHED * unit, rounding / _BELOW_ROUNDING)
        value_before = point.value
        first_round = iterations == 0
        point, taken = run_round(objective, point, preconditioner, tolerance, min(_ROUND_LENGTH, maxit - iterations))
        iterations += max(taken, 1)

        del preconditioner  # with thousands of parameters, each such matrix is much of the memory
        hessian = curvature(point.parameters)
        factor = Cholesky.of(hessian, ~aliased)
        if not aliasing_settled and (factor is None or not factor.has_full_rank(scale)):
            suspects = _further_aliased(hessian, scale, aliased)
            if suspects.any():
                # Information also vanishes as a parameter diverges, but only aliasing has none at the start.
                point, aliased = _drop_aliased(objective, point, curvature(start), scale, aliased, suspects)
                aliasing_settled = True
                factor = None
        preconditioner = factor or Cholesky.forced(hessian, ~aliased)
        del hessian, factor

        whitened = preconditioner.whiten(point.gradient)
        decrement = float(whitened @ whitened) / 2
        stalled = not first_round and value_before - point.value <= rounding
        allowed = _STALLED_SLACK * (tolerance + rounding) if stalled else _ROUND_SLACK * tolerance
        converged = bool(preconditioner.definite and decrement <= allowed)
        if converged or stalled or iterations >= maxit:
            break

    newton_step = -preconditioner.unwhiten(whitened)
    diverging = np.zeros(len(start), dtype=bool)
    covariance = preconditioner.inverse()
    optimum = Optimum(point.parameters, point.value, covariance, aliased, diverging, converged, min(iterations, maxit))
    if converged:
        diverging = _still_moving(optimum, newton_step, guess, unit)
    if maxit and (converged or stalled):
        diverging = _lost_information(objective, curvature, optimum, start, scale, unit, diverging)
    if maxit and converged and not diverging.any():
        return optimum._replace(parameters=point.parameters + newton_step, value=point.value - decrement)
    return optimum._replace(diverging=diverging)


def fit_penalised(
    objective: Objective,
    curvature: Curvature,
    start: np.ndarray,
    guess: np.ndarray,
    penalty: Penalty,
    maxit: int = 500,
    unit: float = 1.0,
    aliased: np.ndarray | None = None,
) -> PenalisedFit:
    """Minimise a negative log-likelihood plus a `penalty`, and choose those of its strengths that are not fixed.

    The other arguments are those of `fit_likelihood`, and leave the penalty out. With a penalty of no terms the
    optimum is that function's. `maxit` is for each set of strengths, and `iterations` counts them all.
    """
    latest = guess  # the last Hessian, which preconditions the next fit

    def penalised_objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = objective(parameters)
        return value + penalty.value(parameters), gradient + penalty.gradient(parameters)

    def penalised_curvature(parameters: np.ndarray) -> np.ndarray:
        nonlocal latest
        hessian = curvature(parameters)
        if not all(term.is_fixed for term in penalty.terms):
            latest = hessian
        return penalty.added_to(hessian)

    penalty = penalty.started(guess)
    search = StrengthSearch()
    iterations = 0
    for refits_left in reversed(range(_MOST_REFITS)):
        minimised = penalised_objective if penalty else objective
        optimum = fit_likelihood(minimised, penalised_curvature, start, penalty.added_to(guess), maxit, unit, aliased)
        iterations += optimum.iterations
        if not (maxit and optimum.converged):
            break
        retuned = search.next_penalty(penalty, optimum.parameters, optimum.covariance)
        if retuned is None:
            break
        if not refits_left:
            optimum = optimum._replace(converged=False)
            break
        penalty = retuned
        # A parameter that is heading for infinity begins again, since only the way there shows that it is.
        start = np.where(optimum.diverging, start, optimum.parameters)
        if not optimum.diverging.any():
            guess = latest

    return PenalisedFit.of(optimum._replace(iterations=iterations), penalty)


def run_round(
    objective: Objective, point: Point, preconditioner: Cholesky | BorderedFactor, tolerance: float, maxit: int
) -> tuple[Point, int]:
    """One run of L-BFGS-B in whitened coordinates: the best point that it found, and its iterations."""
    slope = preconditioner.whiten(point.gradient)
    # In units of this length Newton's step is 1 long, which is the most that `descend` first tries.
    length = max(math.sqrt(slope @ slope), _SHORTEST_STEP)
    wall = point.value + _WALL * length**2
    gradients: dict[float, np.ndarray] = {}  # by the rescaled value, which is how `descend` reports its best point

    def parameters_at(z: np.ndarray) -> np.ndarray:
        return point.parameters + preconditioner.unwhiten(z * length)

    def rescaled(z: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = objective(parameters_at(z))
        if not (-math.inf < value <= wall and np.isfinite(gradient).all()):
            # A bowl that lies above the start makes the line search back away, as infinity would not.
            return point.value / length**2 + 1 + z @ z, 2 * z
        gradients[value / length**2] = gradient
        return value / length**2, preconditioner.whiten(gradient) / length

    run = descend(rescaled, point.value / length**2, slope / length, tolerance / length**2, maxit, memory=_MEMORY)
    if not run.z.any():
        return point, run.iterations
    return Point(parameters_at(run.z), run.value * length**2, gradients[run.value]), run.iterations


def _further_aliased(information: np.ndarray, scale: np.ndarray, aliased: np.ndarray) -> np.ndarray:
    """The `aliased_columns` among those that are not yet known to be `aliased`."""
    if not aliased.any():
        return aliased_columns(information, scale)
    found = np.zeros_like(aliased)
    found[~aliased] = aliased_columns(information[np.ix_(~aliased, ~aliased)], scale[~aliased])
    return found


def _drop_aliased(
    objective: Objective,
    point: Point,
    information: np.ndarray,
    scale: np.ndarray,
    aliased: np.ndarray,
    suspects: np.ndarray,
) -> tuple[Point, np.ndarray]:
    """Set to 0 those `suspects` that `information` shows to be aliased, and let the other parameters do their work.

    It returns a point with the same likelihood, and all the parameters that are now known to be aliased.
    """
    dropped = suspects & _further_aliased(information, scale, aliased)
    if not dropped.any():
        return point, aliased
    kept = ~(aliased | dropped)
    parameters = np.where(dropped, 0.0, point.parameters)
    if point.parameters[dropped].any():
        # The regression of the dropped columns' share of the scores on the kept columns.
        products = information[:, dropped] @ point.parameters[dropped]
        factor = Cholesky.of(information, kept)
        if factor is not None:
            parameters += factor.unwhiten(factor.whiten(products))
        else:
            parameters[kept] += _least_squares(information[np.ix_(kept, kept)], products[kept])
    return Point(parameters, *objective(parameters)), ~kept


def _least_squares(matrix: np.ndarray, products: np.ndarray) -> np.ndarray:
    units = np.sqrt(np.abs(matrix.diagonal()) + np.finfo(float).tiny)
    return np.linalg.lstsq(matrix / units / units[:, None], products / units)[0] / units


def _variances(information: np.ndarray, aliased: np.ndarray) -> np.ndarray:
    return Cholesky.forced(information, ~aliased).inverse().diagonal()


def _still_moving(optimum: Optimum, step: np.ndarray, guess: np.ndarray, unit: float) -> np.ndarray:
    """The first sign of divergence: Newton's `step` stays long, although the objective has stopped falling.

    On the way to infinity the objective decays exponentially, so the step does not shrink however flat it gets.
    """
    least_square = _LONG_STEP**2 * unit
    moving = step**2 * guess.diagonal() > least_square
    moving &= np.abs(step) > _MOVING_STEP * np.abs(optimum.parameters)
    if moving.any():
        # Nearly collinear columns have long steps too, but not beside their standard errors.
        moving &= step**2 > least_square * _variances(guess, optimum.aliased)
    return moving


def _lost_information(
    objective: Objective,
    curvature: Curvature,
    optimum: Optimum,
    start: np.ndarray,
    scale: np.ndarray,
    unit: float,
    known: np.ndarray,
) -> np.ndarray:
    """The second sign of divergence: a parameter went a long way, and lost the information that it had at the start.

    Far enough out, slope and curvature are lost in rounding, so the fit stalls or seems done and the first sign is
    gone. The result includes the parameters that are `known` to diverge.
    """
    distance = optimum.parameters - start
    variance = optimum.covariance.diagonal()
    suspects = ~optimum.aliased & ~known & (distance**2 * scale > _FAR**2 * unit)
    if optimum.converged:
        suspects &= distance**2 < _UNCERTAIN**2 * variance * unit
    if not suspects.any():
        return known
    diverging = known | (suspects & (variance > _COLLAPSE * _variances(curvature(start), optimum.aliased)))
    # An outlier can hide that loss, by leaving little information at the start. The likelihood itself still tells:
    # it is flat for one more standard error, with the other parameters following as their covariances say.
    for j in np.flatnonzero(suspects & ~diverging):
        onwards = np.sign(distance[j]) * math.sqrt(unit / variance[j]) * optimum.covariance[j]
        diverging[j] = objective(optimum.parameters + onwards)[0] < optimum.value + _FLAT * unit
    return diverging
