"""Summaries of a column. They skip missing values, and are frozen at the fit."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from survstat.data.columns import Vector
from survstat.formula.call import Function, FunctionCall, as_numbers
from survstat.formula.scope import constant


def _summarise(
    compute: Callable[..., Any], call: FunctionCall, size: int = 1, located: bool = True, summed: bool = False
) -> Vector:
    """`located` summaries are on the scale of the values, so that of dates is a date.

    `compute` takes the values, or if it is `summed`, the call and the vector.
    """
    if call.rest:
        raise call.error("it summarises one column; for row-wise extremes use pmin or pmax")
    call.flag("na.rm", True)
    x = call.vector("x")
    numeric = x._replace(values=as_numbers(x, call.node("x").text))
    values = call.learn("value", numeric, (lambda _: compute(call, numeric)) if summed else compute, size)
    return constant(values, "date" if located and x.kind == "date" else "number")


def _variance(call: FunctionCall, x: Vector, ddof: int = 1) -> float:
    mean = call.mean(x)
    squares, count = call.total(x, lambda values: np.square(values - mean))
    return squares / (count - ddof) if count > ddof else np.nan


def _quantile(call: FunctionCall) -> Vector:
    probs = call.finite("probs") if "probs" in call else np.linspace(0, 1, 5)
    if not len(probs) or probs.min() < 0 or probs.max() > 1:
        raise call.error("probs must lie between 0 and 1")
    return _summarise(lambda values: np.quantile(values, probs), call, len(probs))


def _summary(compute: Callable[..., Any], **options: Any) -> Function:
    return Function("x ... na.rm", partial(_summarise, compute, **options))


FUNCTIONS = {
    **dict.fromkeys(("mean", "np.mean"), _summary(FunctionCall.mean, summed=True)),
    **dict.fromkeys(("median", "np.median"), _summary(np.median)),
    **dict.fromkeys(("min", "np.min"), _summary(np.min)),
    **dict.fromkeys(("max", "np.max"), _summary(np.max)),
    "range": _summary(lambda values: (values.min(), values.max()), size=2),
    "var": _summary(_variance, located=False, summed=True),
    "sd": _summary(lambda call, x: np.sqrt(_variance(call, x)), located=False, summed=True),
    "np.std": _summary(lambda call, x: np.sqrt(_variance(call, x, 0)), located=False, summed=True),
    "IQR": _summary(lambda values: np.diff(np.quantile(values, (0.25, 0.75))), located=False),
    **dict.fromkeys(("quantile", "np.quantile"), Function("x probs na.rm", _quantile)),
}
