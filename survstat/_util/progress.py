"""A progress bar that appears only once a job has shown itself to be long."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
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


class Progress:
    """Counts finished steps, from any thread. `verbose` is True to show the bar at once, or None to never show it.

    `total` is None if the number of steps is not known.
    """

    def __init__(self, total: int | None, label: str, verbose: bool | None, unit: str = "fit") -> None:
        verbose = None if verbose is None else flag("verbose", verbose)
        if sys.stderr is None or (is_silent() and not verbose):  # a windowed program has no standard error
            verbose = None
        self._total = total
        self._label = label
        self._unit = unit
        self._done = 0
        self._show_at = float("inf") if verbose is None else time.monotonic() + (0 if verbose else _DELAY)
        self._bar: Any = None
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        self.advance(0)
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance(self, steps: int = 1) -> None:
        with self._lock:
            self._done += steps
            if self._bar is not None:
                self._bar.update(steps)
            elif self._done != self._total and time.monotonic() >= self._show_at:
                from tqdm import tqdm

                self._bar = tqdm(total=self._total, initial=self._done, desc=self._label, unit=self._unit)
