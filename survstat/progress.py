"""A progress bar that appears only once a job has shown itself to be long."""

import threading
import time
from typing import Any, Self

from survstat.arguments import flag

_DELAY = 2.0  # seconds


class Progress:
    """Counts finished steps, from any thread. `verbose` is True to show the bar at once, or None to never show it.

    `total` is None if the number of steps is not known.
    """

    def __init__(self, total: int | None, label: str, verbose: bool | None, unit: str = "fit") -> None:
        verbose = None if verbose is None else flag("verbose", verbose)
        self._total, self._label, self._unit, self._done = total, label, unit, 0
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
