"""Checks of plain arguments. Each returns the clean value, or raises an error that names the argument."""

import math
import reprlib
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from survstat._util.errors import InputError


def _refuse(name: str, wanted: str, value: object) -> InputError:
    return InputError(f"{name} must be {wanted}, not {reprlib.repr(value)}")


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_ | int) or value not in (0, 1):
        raise _refuse(name, "True or False", value)
    return bool(value)


def number(name: str, value: Any, *, least: float = -math.inf, most: float = math.inf, finite: bool = True) -> float:
    if not isinstance(value, Real) or math.isnan(value) or (finite and math.isinf(value)):
        raise _refuse(name, "a finite number" if finite else "a number", value)
    if not least <= float(value) <= most:
        raise _refuse(name, f"at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}", float(value))
    return float(value)


def whole(name: str, value: Any, *, least: int, most: float = math.inf) -> int:
    if not isinstance(value, Real) or not float(value).is_integer() or not least <= float(value) <= most:
        span = f"of at least {least}" if most == math.inf else f"from {least} to {most:,.0f}"
        raise _refuse(name, f"a whole number {span}", value)
    return int(value)  # type: ignore[call-overload]


def numbers(
    name: str, values: Any, *, least: float = -math.inf, finite: bool = True, durations: bool = False
) -> np.ndarray:
    """A fresh float array. With `durations`, timedeltas count as days. Unless `finite`, NaN and infinity pass."""
    require_in_memory(values, name)
    try:
        array = np.asarray(values)
        if durations and array.dtype == object and pd.api.types.infer_dtype(array.ravel()).startswith("timedelta"):
            array = pd.to_timedelta(array.ravel()).to_numpy().reshape(array.shape)
        if durations and array.dtype.kind == "m":
            array = np.asarray(array / np.timedelta64(1, "D"))
        if array.dtype.kind not in "biufO":
            raise TypeError
        array = array.astype(float)
    except (TypeError, ValueError):
        raise _refuse(name, "numbers or timedeltas" if durations else "numbers", values) from None
    if finite and not np.isfinite(array).all():
        raise InputError(f"{name} must be finite, but holds {array[~np.isfinite(array)][0]}")
    if least > -math.inf and (array < least).any():
        raise InputError(f"{name} must be at least {least:g}, but holds {array[array < least][0]:g}")
    return array


def some_times(name: str, values: Any) -> np.ndarray:
    times = np.atleast_1d(numbers(name, values, durations=True))
    if times.ndim > 1 or not times.size:
        raise InputError(f"{name} must be one time or a flat list of them")
    return times


def probabilities(name: str, values: Any) -> np.ndarray:
    shares = np.atleast_1d(numbers(name, values))
    if shares.ndim > 1 or not shares.size or shares.min() < 0 or shares.max() > 1:
        raise InputError(f"{name} must be one probability or a flat list of them, between 0 and 1")
    return shares


def as_list(value: Any) -> list[Any]:
    """An argument that may be one value, such as a name, or several."""
    return list(value) if np.iterable(value) and not isinstance(value, str) else [value]


def choice(name: str, value: Any, choices: Sequence[str]) -> str:
    """One of `choices`, which as in R may be given by a beginning that fits no other."""
    fitting = [c for c in choices if isinstance(value, str) and c.startswith(value)]
    if len(fitting) == 1 or (fitting and value in fitting):
        return value if value in fitting else fitting[0]
    raise _refuse(name, "one of " + ", ".join(map(repr, choices)), value)


def generator(seed: Any) -> np.random.Generator:
    """Random numbers from a whole-number `seed`, or with None, other ones each time."""
    return np.random.default_rng(None if seed is None else whole("seed", seed, least=0))


def has_fractions(weights: np.ndarray | None) -> bool:
    """Whether weights cannot be numbers of subjects."""
    return weights is not None and bool((weights != np.floor(weights)).any())


def is_dask(value: object) -> bool:
    """Whether `value` is a lazy Dask collection, which NumPy would load without a word."""
    return hasattr(type(value), "__dask_graph__")


def require_in_memory(value: object, name: str) -> None:
    if is_dask(value):
        raise InputError(
            f"{name} is a Dask {type(value).__name__}, but this needs the data in memory: load it, or a sample of it, "
            "with .compute(). The manual's page on Dask lists the calls that take one"
        )
