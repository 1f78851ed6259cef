"""Natural cubic splines whose coefficients can be read: rms's `rcs`, and survival's `nsk`."""

from functools import partial

import numpy as np

from survstat._util.errors import InputError
from survstat.data.columns import Vector
from survstat.formula.call import FunctionCall
from survstat.formula.functions.bases import KNOT_MARGIN, quantile_knots, variable_of
from survstat.formula.functions.spline import (
    Spline,
    SplineFunction,
    distinct_quantiles,
    learn_span,
    natural_splines,
    numbered,
    require_rising,
)
from survstat.formula.limits import MAX_BASIS

# Where rms puts knots: Harrell (2015), Regression Modeling Strategies, section 2.4.6.
_KNOTS = 5
_LEAST_KNOTS = 3
_OUTER_SHARES = {3: 0.1, 4: 0.05, 5: 0.05, 6: 0.05}  # of the values beyond each outer knot, by the number of knots
_LEAST_OUTER_SHARE = 0.025
_SMALL_SAMPLE = 100  # below which the outer knots are the fifth values from each end
_OUTER_RANK = 5
_HEAPED = 0.05  # the share of the values from which a tie at one end, such as a dose of 0, is set aside
_BOUNDARY_SHARE = 0.05  # nsk's default


def _harrell_knots(values: np.ndarray, count: int, outer: float) -> np.ndarray:
    """The knots that rms gives, which may be tied."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) == count + 2:
        return distinct[1:-1]
    heaped = counts >= _HEAPED * len(values)
    if heaped[1:-1].any():
        heaped[:] = False
    first = distinct[1:2] if heaped[0] else np.empty(0)
    last = distinct[-2:-1] if heaped[-1] else np.empty(0)
    values = values[(values > first.max(initial=-np.inf)) & (values < last.min(initial=np.inf))]
    if len(values) < _OUTER_RANK:
        return np.zeros(count)
    left = count - len(first) - len(last)
    knots = np.quantile(values, np.linspace(outer if left > 2 else 0.5, 1 - outer, left))
    if len(values) < _SMALL_SAMPLE and left > 1:
        ordered = np.sort(values)
        knots[0] = knots[0] if heaped[0] else ordered[_OUTER_RANK - 1]
        knots[-1] = knots[-1] if heaped[-1] else ordered[-_OUTER_RANK]
    return np.sort(np.concatenate([first, knots, last]))


def _rcs_knots(call: FunctionCall, x: Vector, count: int) -> np.ndarray:
    """`count` knots; or, as in rms, fewer if ties make some coincide."""
    outer = _OUTER_SHARES.get(count, _LEAST_OUTER_SHARE)
    knots = np.unique(call.learn("knots", x, partial(_harrell_knots, count=count, outer=outer), count))
    # A fold must have the columns of the whole fit, however its own knots are tied.
    names = tuple(map(str, range(len(knots) if len(knots) >= _LEAST_KNOTS else count)))
    count = len(call.scope.learn_levels(f"knots of {call.text}", lambda: names))
    if count < _LEAST_KNOTS:
        raise InputError(f"the model has no valid record of the knots of {call.text}")
    if len(knots) == count:
        return knots
    if call.scope.fitting:
        call.scope.warn(f"in {call.text}: ties made knots coincide, so they are at quantiles of the distinct values")
    spread = partial(distinct_quantiles, shares=np.linspace(outer, 1 - outer, count))
    return call.learn("untied knots", x, spread, count)


def _truncated_powers(knots: np.ndarray, x: np.ndarray) -> np.ndarray:
    """x, and for each knot but the last two a cubic that begins there and is straight beyond the last."""
    width = knots[-1] - knots[0]
    beyond = np.maximum(np.minimum(x, knots[-1]) - knots[:-1, None], 0)
    # Past the last knot each cube goes on along its tangent, since the cubes themselves would cancel.
    cubes = beyond * beyond * (beyond + 3 * np.maximum(x - knots[-1], 0)) / width**2
    shares = (knots[-1] - knots[:-2]) / (knots[-1] - knots[-2])
    return np.vstack([x, cubes[:-1] - shares[:, None] * cubes[-1]]).T


def _rcs(call: FunctionCall) -> Spline:
    if "k" in call and "parms" in call:
        raise call.error("give k or parms, which mean the same, not both")
    name = "parms" if "parms" in call else "k"
    if name in call and len(call.finite(name)) > 1:
        knots = np.sort(call.finite(name))
        if not _LEAST_KNOTS <= len(knots) <= MAX_BASIS:
            raise call.error(f"it needs from {_LEAST_KNOTS} to {MAX_BASIS:,} knots")
        span = learn_span(call, variable_of(call, len(knots) - 1))
    else:
        count = call.whole(name, _KNOTS, _LEAST_KNOTS, MAX_BASIS)
        x = call.spanning(variable_of(call, count - 1), count - 1)
        span = learn_span(call, x, count, "give fewer knots, or " if count > _LEAST_KNOTS else "")
        knots = _rcs_knots(call, x, count)
    require_rising(call, knots)
    names = tuple(call.node("x").text + "'" * j for j in range(len(knots) - 1))
    return Spline(partial(_truncated_powers, knots), names, span, np.eye(len(names), 1))


def _nsk_boundary(call: FunctionCall, x: Vector, span: np.ndarray) -> np.ndarray:
    """The boundary knots that are asked for. FALSE and NULL ask for none."""
    if "Boundary.knots" in call and call.constant("Boundary.knots").kind != "logical":
        return np.sort(call.finite("Boundary.knots", 2))
    if "Boundary.knots" in call or call.is_null("Boundary.knots"):
        return span if call.flag("Boundary.knots", False) else np.empty(0)
    share = call.number("b", _BOUNDARY_SHARE)
    if not 0 <= share < 1 / 2:
        raise call.error("b must be at least 0, and below 0.5")
    return call.learn("boundary", x, lambda values: np.quantile(values, [share, 1 - share]), 2)


def _with_boundary(call: FunctionCall, knots: np.ndarray, boundary: np.ndarray) -> np.ndarray:
    """The user's `knots`, and those of the `boundary` that lie outside them."""
    if not len(boundary):
        return knots
    outside = {"lower": boundary[0] < knots[0], "upper": boundary[1] > knots[-1]}
    # A fold must have the columns of the whole fit, wherever its own boundary lies.
    ends = call.scope.learn_levels(f"ends of {call.text}", lambda: tuple(end for end in outside if outside[end]))
    margin = np.ptp(np.append(knots, boundary)) * KNOT_MARGIN
    lower = [boundary[0] if outside["lower"] else knots[0] - margin] if "lower" in ends else []
    upper = [boundary[1] if outside["upper"] else knots[-1] + margin] if "upper" in ends else []
    return np.concatenate([lower, knots, upper])


def _nsk(call: FunctionCall) -> Spline:
    intercept = call.flag("intercept", False)
    given = np.sort(call.finite("knots")) if "knots" in call else np.empty(0)
    if len(given) > MAX_BASIS:
        raise call.error(f"it has more than {MAX_BASIS:,} knots")
    inner = len(given) or call.whole("df", 1 + intercept, 1 + intercept, MAX_BASIS) - 1 - intercept
    x = variable_of(call, inner + 2)
    if inner and not len(given):
        x = call.spanning(x, inner + 1)
    span = learn_span(call, x)
    knots = _nsk_boundary(call, x, span)
    if len(given):
        knots = _with_boundary(call, given, knots)
    if len(knots) < 2:
        raise call.error("without boundary knots it needs at least 2 knots")
    require_rising(call, knots)
    if inner and not len(given):
        between = np.sort(call.learn("knots", x, partial(quantile_knots, call, inner, *knots), inner))
        knots = require_rising(call, np.insert(knots, 1, between))
    heights = np.eye(len(knots))[:, 1 - intercept :]
    line = np.column_stack([np.ones(len(knots)), knots]) if intercept else (knots[1:] - knots[0])[:, None]
    return Spline(partial(natural_splines, knots, heights), numbered(heights.shape[1]), span, line)


SPLINES = {
    "rcs": SplineFunction("x k parms", _rcs),
    "nsk": SplineFunction("x df knots intercept b Boundary.knots", _nsk),
}
