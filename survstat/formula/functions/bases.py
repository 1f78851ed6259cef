"""Centring, polynomials and splines, with R's columns. What they learn from the data is frozen at the fit."""

from functools import partial
from typing import Any

import numpy as np

from survstat._util.errors import InputError
from survstat.data.columns import Vector
from survstat.formula.call import Function, FunctionCall
from survstat.formula.limits import MAX_BASIS, MAX_DEGREE, check_size

_ROUNDING = 1e-12  # the relative error that the mean of equal values may have
KNOT_MARGIN = 1 / 8  # of the distance to the next knot, by which R moves one off a boundary


def variable_of(call: FunctionCall, columns: int) -> Vector:
    """The argument `x` of a basis that has so many `columns`."""
    x = call.numbers("x")
    if not x.per_row:
        raise call.error(f"{call.node('x').text} is not a column")
    check_size(len(x.values), columns, call.text)
    return x


def _basis(x: Vector, columns: np.ndarray) -> Vector:
    # An infinite input stays infinite, so that it is reported rather than dropped as missing.
    undefined = ~np.isfinite(x.values)
    columns[undefined] = x.values[undefined, None]
    if columns.shape[1] == 1:
        return Vector("number", columns[:, 0])
    return Vector("matrix", columns, tuple(str(i + 1) for i in range(columns.shape[1])))


def _scale(call: FunctionCall) -> Vector:
    x = variable_of(call, 1)

    def setting(name: str, neutral: float, compute: Any) -> float:
        if name in call and call.constant(name).kind != "logical":
            return call.number(name, neutral)
        return call.learn(name, x, compute, 1)[0] if call.flag(name, True) else neutral

    def deviation(values: np.ndarray) -> float:
        if values.min() == values.max() and np.isclose(values[0], center, rtol=_ROUNDING, atol=0):
            return 0.0 if call.scope.fold is None else 1.0  # a rare indicator may be constant within one fold
        squares, count = call.total(x, lambda own: np.square(own - center))
        return np.sqrt(squares / max(1, count - 1))

    center = setting("center", 0.0, lambda _: call.mean(x))
    scale = setting("scale", 1.0, deviation)
    if scale == 0:
        raise InputError(f"in {call.text}: the scale is zero, as it is when {call.node('x').text} is constant")
    return x._replace(values=(x.values - center) / scale)


def _center(call: FunctionCall) -> Vector:
    x = variable_of(call, 1)
    return x._replace(values=x.values - call.learn("center", x, lambda _: call.mean(x), 1))


def _orthogonal(
    call: FunctionCall, x: np.ndarray, degree: int, known: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal polynomials by their three-term recurrence, and its coefficients, which are computed unless `known`.

    The coefficients are `degree` shifts a, then `degree + 1` norms b:
    p[0] = 1 / b[0], and b[k + 1] p[k + 1] = (x - a[k]) p[k] - b[k] p[k - 1].
    """
    total = partial(call.scope.total, call.text)
    coefficients = np.full(2 * degree + 1, np.sqrt(total(len(x)))) if known is None else known
    shifts = coefficients[:degree]
    norms = coefficients[degree:]
    columns = np.empty((len(x), degree), order="F")
    previous = np.zeros(len(x))
    current = np.full(len(x), 1 / norms[0])
    for k in range(degree):
        if known is None:
            shifts[k] = total((x * current * current).sum())
        following = (x - shifts[k]) * current - norms[k] * previous
        if known is None:
            norms[k + 1] = np.sqrt(total(np.square(following).sum()))
        previous = current
        current = following / norms[k + 1]
        columns[:, k] = current
    return columns, coefficients


def _poly(call: FunctionCall) -> Vector:
    degree = call.whole("degree", 1, 1, MAX_DEGREE)
    x = variable_of(call, degree)
    if call.flag("raw", False):
        return _basis(x, x.values[:, None] ** np.arange(1, degree + 1))

    def recurrence(values: np.ndarray) -> np.ndarray:
        distinct = len(np.unique(values))
        if distinct <= degree:
            raise InputError(f"in {call.text}: the degree must be below the number of distinct values, {distinct}")
        return _orthogonal(call, call.training(x), degree)[1]

    return _basis(x, _orthogonal(call, x.values, degree, call.learn("recurrence", x, recurrence, 2 * degree + 1))[0])


def quantile_knots(call: FunctionCall, count: int, low: float, high: float, values: np.ndarray) -> np.ndarray:
    """`count` knots at even quantiles of the `values` between two boundary knots."""
    values = values[(values >= low) & (values <= high)]
    knots = np.quantile(values, np.linspace(0, 1, count + 2)[1:-1]) if len(values) else np.full(count, low)
    for boundary in (low, high):
        tied = knots == boundary
        if tied.all():
            raise InputError(f"in {call.text}: too many values are tied to place the knots; give them with knots =")
        if tied.any():
            nearest = knots[~tied][0 if boundary == low else -1]
            knots[tied] += (nearest - boundary) * KNOT_MARGIN
            call.scope.warn(f"in {call.text}: knots that fell on a boundary knot were moved inside")
    return knots


def _spline(call: FunctionCall, degree: int, without_knots: int) -> tuple[Vector, Any, np.ndarray]:
    """The variable, all the B-splines on its knots as one callable, and the boundary knots.

    `without_knots` is the number of columns that there would be with no interior knot.
    """
    from scipy.interpolate import BSpline

    knots = np.sort(call.finite("knots")) if "knots" in call else None
    count = call.whole("df", without_knots, without_knots, MAX_BASIS) - without_knots if knots is None else len(knots)
    if count > MAX_BASIS:
        raise call.error(f"it has more than {MAX_BASIS:,} knots")
    x = variable_of(call, count + without_knots)
    if knots is None and count:  # knots that a subset does not reach would make columns that cannot be estimated
        x = call.spanning(x, count + 1)
    if "Boundary.knots" in call:
        boundary = np.sort(call.finite("Boundary.knots", 2))
    else:
        boundary = call.learn("boundary", x, lambda values: (values.min(), values.max()), 2)
    low, high = boundary
    if not low < high:
        raise InputError(f"in {call.text}: the boundary knots coincide, as when {call.node('x').text} is constant")
    if knots is None:
        compute = partial(quantile_knots, call, count, low, high)
        knots = np.sort(call.learn("knots", x, compute, count)) if count else np.empty(0)
    if count and (knots[0] <= low or knots[-1] >= high):
        if call.scope.fold is None:
            raise InputError(f"in {call.text}: the knots must lie strictly between {low:g} and {high:g}")
        # A fold need not reach past the knots that the user gave.
        margin = (max(high, knots[-1]) - min(low, knots[0])) * KNOT_MARGIN
        low = low if low < knots[0] else knots[0] - margin
        high = high if high > knots[-1] else knots[-1] + margin
    sequence = np.concatenate([[low] * (degree + 1), knots, [high] * (degree + 1)])
    return x, BSpline(sequence, np.eye(count + degree + 1), degree), np.array([low, high])


def _bs(call: FunctionCall) -> Vector:
    degree = call.whole("degree", 3, 1, MAX_DEGREE)
    intercept = call.flag("intercept", False)
    x, splines, (low, high) = _spline(call, degree, degree + intercept)
    finite = np.where(np.isfinite(x.values), x.values, low)
    outside = (finite < low) | (finite > high)
    if outside.any():
        call.scope.warn(
            f"{call.text} is extrapolated beyond its boundary knots, {low:g} and {high:g}, in {call.scope.row(outside)}"
        )
    return _basis(x, splines(finite)[:, 1 - intercept :])


def _ns(call: FunctionCall) -> Vector:
    intercept = call.flag("intercept", False)
    x, splines, boundary = _spline(call, 3, 1 + intercept)
    finite = np.where(np.isfinite(x.values), x.values, boundary[0])
    inside = np.clip(finite, *boundary)
    columns = splines(inside)
    outside = np.flatnonzero(finite != inside)
    columns[outside] += (finite - inside)[outside, None] * splines(inside[outside], nu=1)
    # Natural splines are the combinations of B-splines that have no curvature at either boundary.
    curvature = splines(boundary, nu=2)[:, 1 - intercept :]
    if not np.isfinite(curvature).all():
        raise InputError(f"in {call.text}: the knots are too close together")
    return _basis(x, columns[:, 1 - intercept :] @ np.linalg.qr(curvature.T, mode="complete")[0][:, 2:])


FUNCTIONS = {
    "scale": Function("x center scale", _scale),
    "center": Function("x", _center),
    "poly": Function("x degree raw", _poly),
    "bs": Function("x df knots degree intercept Boundary.knots", _bs),
    "ns": Function("x df knots intercept Boundary.knots", _ns),
}
