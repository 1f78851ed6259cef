"""A spline as a function of its variable, which gives a term both its columns and its plot."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from survstat._util.errors import InputError
from survstat.data.columns import Vector
from survstat.formula.call import Function, FunctionCall
from survstat.linear.penalty import TermPenalty

NAMED = "named"  # in place of a contrast: the levels of a matrix are the whole names of its columns
_FIRST_VALUES = 1000  # which usually show that a variable has enough distinct values, so that no more need sorting


class Spline(NamedTuple):
    """A basis whose knots are settled.

    Attributes
    ----------
    columns : callable
        From finite values of the variable to their rows of the basis.
    names : tuple of str
        What each column adds to the term's label; or, if `named`, its whole name.
    span : ndarray
        The least and the greatest training value.
    line : ndarray
        Columns x 1 or 2. Its last column has the coefficients of a straight line with slope 1. A first one is a
        further direction that the regression for the linear trend allows for.
    penalty : TermPenalty, optional
    named : bool
    """

    columns: Callable[[np.ndarray], np.ndarray]
    names: tuple[str, ...]
    span: np.ndarray
    line: np.ndarray
    penalty: TermPenalty | None = None
    named: bool = False


class SplineFunction(NamedTuple):
    """A function of formulas whose first argument is `x`, and which makes a `Spline` of it."""

    parameters: str
    build: Callable[[FunctionCall], Spline]

    @property
    def function(self) -> Function:
        return Function(self.parameters, self._run)

    def _run(self, call: FunctionCall) -> Vector:
        spline = self.build(call)
        values = call.numbers("x").values
        undefined = ~np.isfinite(values)
        columns = spline.columns(np.where(undefined, spline.span[0], values))
        # An infinite input stays infinite, so that it is reported rather than dropped as missing.
        columns[undefined] = values[undefined, None]
        if spline.names == ("",):
            return Vector("number", columns[:, 0])
        contrast = (NAMED, 0) if spline.named else None
        return Vector("matrix", columns, spline.names, contrast=contrast, penalty=spline.penalty)


def numbered(count: int, separator: str = "") -> tuple[str, ...]:
    """R's names for the columns of a basis, of which a single one has no number."""
    return ("",) if count == 1 else tuple(f"{separator}{j + 1}" for j in range(count))


def learn_span(call: FunctionCall, x: Vector, least_distinct: int = 2, cure: str = "") -> np.ndarray:
    """The least and the greatest training value of `x`, which must take so many distinct values."""
    variable = call.node("x").text

    def span(values: np.ndarray) -> tuple[float, float]:
        if values.min() == values.max():
            raise InputError(f"in {call.text}: {variable} is constant, so it can have no effect")
        if call.scope.fold is None and len(np.unique(values[:_FIRST_VALUES])) < least_distinct:
            distinct = len(np.unique(values))
            if distinct < least_distinct:
                raise InputError(
                    f"in {call.text}: {variable} has only {distinct} distinct values, and this needs {least_distinct}; "
                    f"{cure}use {variable} or factor({variable})"
                )
        return values.min(), values.max()

    return require_rising(call, call.learn("span", x, span, 2))


def require_rising(call: FunctionCall, knots: np.ndarray) -> np.ndarray:
    if not (np.diff(knots) > 0).all():
        raise InputError(f"in {call.text}: the knots must be distinct, but are {', '.join(f'{k:g}' for k in knots)}")
    return knots


def distinct_quantiles(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Quantiles of the distinct values, which differ however many values are tied."""
    distinct = np.unique(values)
    return np.interp(shares * (len(distinct) - 1), np.arange(len(distinct)), distinct)


def natural_splines(knots: np.ndarray, heights: np.ndarray, x: np.ndarray) -> np.ndarray:
    """At `x`, the natural cubic splines that have the columns of `heights` at the `knots`, and are straight beyond."""
    from scipy.interpolate import CubicSpline

    splines = CubicSpline(knots, heights, bc_type="natural")
    inside = np.clip(x, knots[0], knots[-1])
    columns = splines(inside)
    outside = np.flatnonzero(x != inside)
    columns[outside] += (x - inside)[outside, None] * splines(inside[outside], nu=1)
    return columns
