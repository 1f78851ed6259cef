"""Summaries of a column. They skip missing values, and are frozen at the fit."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from survstat.columns import Vector
from survstat.formula.call import Call, Function, as_numbers
from survstat.formula.scope import constant


def _summarise(compute: Callable[[np.ndarray], Any], call: Call, size: int = 1, located: bool = True) -> Vector:
    """`located` summaries are on the scale of the values, so that of dates is a date."""
    if call.rest:
        raise call.error("it summarises one column; for row-wise extremes use pmin or pmax")
    call.flag("na.rm", True)
    x = call.vector("x")
    values = call.learn("value", x._replace(values=as_numbers(x, call.node("x").text)), compute, size)
    return constant(values, "date" if located and x.kind == "date" else "number")


def _variance(values: np.ndarray) -> float:
    return float(values.var(ddof=1)) if len(values) > 1 else np.nan


def _quantile(call: Call) -> Vector:
    probs = call.finite("probs") if "probs" in call else np.linspace(0, 1, 5)
    if not len(probs) or probs.min() < 0 or probs.max() > 1:
        raise call.error("probs must lie between 0 and 1")
    return _summarise(lambda values: np.quantile(values, probs), call, len(probs))


def _summary(compute: Callable[[np.ndarray], Any], **options: Any) -> Function:
    return Function("x ... na.rm", partial(_summarise, compute, **options))


FUNCTIONS = {
    **dict.fromkeys(("mean", "np.mean"), _summary(np.mean)),
    **dict.fromkeys(("median", "np.median"), _summary(np.median)),
    **dict.fromkeys(("min", "np.min"), _summary(np.min)),
    **dict.fromkeys(("max", "np.max"), _summary(np.max)),
    "range": _summary(lambda values: (values.min(), values.max()), size=2),
    "var": _summary(_variance, located=False),
    "sd": _summary(lambda values: np.sqrt(_variance(values)), located=False),
    "np.std": _summary(np.std, located=False),
    "IQR": _summary(lambda values: np.diff(np.quantile(values, (0.25, 0.75))), located=False),
    **dict.fromkeys(("quantile", "np.quantile"), Function("x probs na.rm", _quantile)),
}
