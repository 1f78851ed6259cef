"""What is known of a call of a fitter without its data."""

import inspect
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np


@cache
def _defaults(fitter: Callable[..., Any]) -> dict[str, Any]:
    return {name: parameter.default for name, parameter in inspect.signature(fitter).parameters.items()}


def describe_call(fitter: Callable[..., Any], given: Mapping[str, Any]) -> str:
    """The call as text, with the arguments that differ from their defaults. No data goes into it."""
    parts = [f'"{given["formula"]}"' if '"' not in given["formula"] else repr(given["formula"]), "data"]
    for name, default in _defaults(fitter).items():
        value = given.get(name, default)
        if value is default or name in ("formula", "data", "n_jobs", "executor"):
            continue
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, str | int | float):
            parts += [] if value == default else [f"{name}={value!r}"]
        else:
            parts.append(f"{name}=...")
    return f"{fitter.__name__}({', '.join(parts)})"
