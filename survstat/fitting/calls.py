"""What is known of a call of a fitter without its data."""

import inspect
from collections.abc import Callable, Collection, Mapping
from functools import cache, partial
from typing import Any, TypeVar

import numpy as np

Fitter = TypeVar("Fitter", bound=Callable[..., Any])
# From a fitter's arguments to the terms that a row must still have, or to None if it must have them all.
GapRule = Callable[[Mapping[str, Any]], Collection[str] | None]
_GAP_RULES: dict[Callable[..., Any], GapRule] = {}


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


def keeps_gaps(rule: GapRule) -> Callable[[Fitter], Fitter]:
    """Declares that a fitter can use rows that lack some covariates. The package's other fitters drop them."""

    def declare(fitter: Fitter) -> Fitter:
        _GAP_RULES[fitter] = rule
        return fitter

    return declare


def gap_rule(fitter: Callable[..., Any]) -> GapRule | None:
    """The rule of one of the package's fitters, for any of its options. Nothing is known of a user's function."""
    preset: dict[str, Any] = {}
    if isinstance(fitter, partial) and not fitter.args:
        preset = fitter.keywords
        fitter = fitter.func
    if not inspect.isfunction(fitter) or not fitter.__globals__.get("__name__", "").startswith("survstat."):
        return None
    rule = _GAP_RULES.get(fitter, lambda given: None)
    usual = _defaults(fitter) | preset
    return lambda options: rule({**usual, **options})
