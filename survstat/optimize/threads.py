"""Threads: ours run fixed pieces of work, while BLAS is held to one."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from numbers import Integral
from typing import Any, Self, TypeVar

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the controller finds it)
from threadpoolctl import ThreadpoolController

from survstat.errors import InputError

T = TypeVar("T")


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


class _SerialBlas:
    """Holds BLAS to one thread, since NumPy's and SciPy's pools otherwise fight each other and ours.

    The limit is process-wide, so overlapping fits share it and the last one out lifts it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._limit: Any = None

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._limit = _blas().limit(limits=1)
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._limit.restore_original_limits()


serial_blas = _SerialBlas()


def thread_count(n_jobs: int | None) -> int:
    """The threads that `n_jobs` asks for: None and -1 mean every core that the process may use."""
    if n_jobs is None or n_jobs == -1:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not isinstance(n_jobs, Integral) or n_jobs < 1:
        raise InputError(f"n_jobs must be a positive whole number, or None or -1 for all cores, not {n_jobs!r}")
    return int(n_jobs)


class Team:
    """The calling thread and up to `size` - 1 others, which start when first needed and end with the `with` block."""

    def __init__(self, n_jobs: int | None = None) -> None:
        self.size = thread_count(n_jobs)
        self._pool: ThreadPoolExecutor | None = None

    def __enter__(self) -> Self:
        self._blas = serial_blas()
        self._blas.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        try:
            if self._pool is not None:
                self._pool.shutdown()
        finally:
            self._blas.__exit__(None, None, None)

    def map(self, task: Callable[[int], T], count: int) -> list[T]:
        """[task(0), ..., task(count - 1)]. Whoever is free takes the next; after an error nobody starts another."""
        others = min(self.size, count) - 1
        if others < 1:
            return [task(i) for i in range(count)]
        results: list[Any] = [None] * count
        waiting = list(range(count - 1, -1, -1))

        def work() -> None:
            try:
                while True:
                    try:
                        i = waiting.pop()
                    except IndexError:
                        return
                    results[i] = task(i)
            finally:
                waiting.clear()

        if self._pool is None:
            self._pool = ThreadPoolExecutor(self.size - 1, "survstat")
        futures = [self._pool.submit(work) for _ in range(others)]
        work()
        for future in futures:
            if not future.cancel():
                future.result()
        return results
