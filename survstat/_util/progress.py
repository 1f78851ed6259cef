"""A progress bar that appears only once a job has shown itself to be long."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any, ParamSpec, Self, TypeVar

from survstat._util.arguments import flag

P = ParamSpec("P")
T = TypeVar("T")

_DELAY = 2.0  # seconds
_SILENT: ContextVar[bool] = ContextVar("silent", default=False)


def is_silent() -> bool:
    return _SILENT.get()


@contextmanager
def silence(wanted: bool) -> Iterator[None]:
    """If `wanted`, a block in which no bar appears unless its own `verbose` is True."""
    token = _SILENT.set(wanted or is_silent())
    try:
        yield
    finally:
        _SILENT.reset(token)


def silences_nested(function: Callable[P, T]) -> Callable[P, T]:
    """For a function that runs other fits: its keyword `verbose=None` silences those too."""

    @wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> T:
        with silence(options.get("verbose", False) is None):
            return function(*arguments, **options)

    return call


@cache
def _bar_class() -> Any:
    """tqdm without its monitor thread, which would outlive the fit. It is imported on first use."""
    from tqdm import tqdm

    return type("Bar", (tqdm,), {"monitor_interval": 0})


class Progress:
    """Counts finished steps, from any thread. `verbose` is True to show the bar at once, or None to never show it.

    `total` is None if the number of steps is not known.
    """

    def __init__(self, total: int | None, label: str, verbose: bool | None, unit: str = "fit") -> None:
        at_once = verbose is not None and flag("verbose", verbose)
        silent = verbose is None or (is_silent() and not at_once)
        hidden = silent or sys.stderr is None  # a windowed program has no standard error
        delay = 0 if at_once else _DELAY
        self._bar = _bar_class()(total=total, desc=label, unit=unit, delay=delay, disable=hidden)
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._bar.close()

    def advance(self, steps: int = 1) -> None:
        with self._lock:
            self._bar.update(steps)
