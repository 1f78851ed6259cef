"""Temporary: `survstat.fitting.declaration` replaces all of this."""

import inspect
from collections.abc import Callable, Collection, Mapping
from functools import cache, partial
from typing import Any, TypeVar

from survstat.fitting.declaration import Call, Declaration

Fitter = TypeVar("Fitter", bound=Callable[..., Any])
# From a fitter's arguments to the terms that a row must still have, or to None if it must have them all.
GapRule = Callable[[Mapping[str, Any]], Collection[str] | None]
_GAP_RULES: dict[Callable[..., Any], GapRule] = {}


@cache
def _defaults(fitter: Callable[..., Any]) -> dict[str, Any]:
    return {name: parameter.default for name, parameter in inspect.signature(fitter).parameters.items()}


def describe_call(fitter: Callable[..., Any], given: Mapping[str, Any]) -> str:
    """The call as text, with the arguments that differ from their defaults. No data goes into it."""
    return Call(fitter.__name__, Declaration(), _defaults(fitter), {**_defaults(fitter), **given}).text


def keeps_gaps(rule: GapRule) -> Callable[[Fitter], Fitter]:
    """Declares that a fitter can use rows that lack some covariates. The package's other fitters drop them."""

    def declare(fitter: Fitter) -> Fitter:
        _GAP_RULES[fitter] = rule
        return fitter

    return declare


def gap_rule(fitter: Callable[..., Any]) -> GapRule | None:
    """The rule of one of the package's fitters, for any of its options. Nothing is known of a user's function."""
    call = Call.of(fitter)
    if call is not None:

        def declared(options: Mapping[str, Any]) -> Collection[str] | None:
            reading = call.changed(**options).frame_options
            return None if reading.keep_missing == "none" else reading.linear

        return declared
    preset: dict[str, Any] = {}
    if isinstance(fitter, partial) and not fitter.args:
        preset = fitter.keywords
        fitter = fitter.func
    if not inspect.isfunction(fitter) or not fitter.__globals__.get("__name__", "").startswith("survstat."):
        return None
    rule = _GAP_RULES.get(fitter, lambda given: None)
    usual = _defaults(fitter) | preset
    return lambda options: rule({**usual, **options})
