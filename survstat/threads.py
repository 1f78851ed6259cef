"""Threads: ours run fixed pieces of work, while BLAS is held to one."""

import _thread
import os
import threading
from collections.abc import Callable
from functools import cache
from numbers import Integral
from typing import Any, Self, TypeVar

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the controller finds it)
from threadpoolctl import ThreadpoolController

from survstat.crew import Calls, Crew, Job
from survstat.errors import InputError

T = TypeVar("T")
_MOST_THREADS = 1024


@cache
def _blas() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


class _SerialBlas:
    """Holds BLAS to one thread, since NumPy's and SciPy's pools otherwise fight each other and ours.

    The limit is process-wide, so overlapping fits share it and the last one out lifts it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._before: list[int] = []

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._before = [library.get_num_threads() for library in _blas()]
                self._set([1] * len(self._before))
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._set(self._before)

    def _set(self, counts: list[int]) -> None:
        for library, count in zip(_blas(), counts, strict=True):
            library.set_num_threads(count)
            # threadpoolctl 3.8 obeys only the thread that first set a limit, until that thread lets go.
            if hasattr(library, "clear_controlling_thread"):
                library.clear_controlling_thread()


_SERIAL_BLAS = _SerialBlas()


def serial_blas() -> _SerialBlas:
    """For a `with` block in which BLAS has one thread."""
    return _SERIAL_BLAS


def thread_count(n_jobs: int | None) -> int:
    """The threads that `n_jobs` asks for: None and -1 mean every core that the process may use."""
    if n_jobs is None or n_jobs == -1:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not isinstance(n_jobs, Integral) or n_jobs < 1:
        raise InputError(f"n_jobs must be a positive whole number, or None or -1 for all cores, not {n_jobs!r}")
    return min(int(n_jobs), _MOST_THREADS)


class Team:
    """The calling thread and up to `size` - 1 others, which start when first needed and end with the `with` block.

    A team of one needs no `with` block, and any number of threads may use it at once.
    """

    def __init__(self, n_jobs: int | None = None) -> None:
        self.size = thread_count(n_jobs)
        self._started = 1

    def __enter__(self) -> Self:
        self._crew = Crew(self.size)
        _SERIAL_BLAS.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self._crew.dismiss()
        _SERIAL_BLAS.__exit__()

    def run(self, job: Job, count: int) -> None:
        """Do the `count` pieces of a compiled job. Whoever is free takes the next."""
        if self.size == 1 or count == 1:
            return job.run_alone(count)
        while self._started < min(self.size, count):
            # Unlike Thread.start, this does not wait for the thread, which can take longer than the job.
            _thread.start_new_thread(self._crew.serve, (self._started,))
            self._started += 1
        self._crew.run(job, count)

    def map(self, task: Callable[[int], T], count: int) -> list[T]:
        """[task(0), ..., task(count - 1)]. After an error no further task starts. A task must not use this team."""
        calls = Calls(task, count)
        self.run(calls, count)
        if calls.error is not None:
            raise calls.error
        return calls.results
