"""Threads: ours run fixed pieces of work, while BLAS is held to one."""

import _thread
import os
import sys
import threading
from collections.abc import Callable
from contextvars import copy_context
from functools import cache
from numbers import Integral
from typing import Any, Self, TypeVar

import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the controller finds it)
from threadpoolctl import ThreadpoolController

from survstat._util.errors import InputError
from survstat._util.task_queue import Calls, Task, TaskQueue

T = TypeVar("T")
_MOST_THREADS = 1024


def _is_per_thread(library: Any) -> bool:
    """Whether threadpoolctl's limit holds for the calling thread alone. Windows' OpenMP has one for the process."""
    if library.internal_api == "openblas":
        return library.threading_layer == "openmp" and sys.platform != "win32"
    return library.internal_api == "mkl"


@cache
def _blas(per_thread: bool) -> list[Any]:
    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    return [library for library in libraries if _is_per_thread(library) == per_thread]


class _Limit:
    """A limit of one thread on some libraries, which the first of its users sets and the last one lifts."""

    def __init__(self, per_thread: bool) -> None:
        self._per_thread = per_thread
        self._users = 0
        self._before: list[int] = []

    def hold(self) -> None:
        if not self._users:
            self._before = [library.get_num_threads() for library in _blas(self._per_thread)]
            self._set([1] * len(self._before))
        self._users += 1

    def release(self) -> None:
        self._users -= 1
        if not self._users:
            self._set(self._before)

    def _set(self, counts: list[int]) -> None:
        for library, count in zip(_blas(self._per_thread), counts, strict=True):
            library.set_num_threads(count)
            if library.internal_api == "openblas":  # which obeys only the thread that set its limit, until that lets go
                library.clear_controlling_thread()


class _ThreadLimit(_Limit, threading.local):
    """Each thread has its own."""


class _SerialBlas:
    """Holds BLAS to one thread, since NumPy's and SciPy's pools otherwise fight each other and ours.

    Overlapping fits share the limit of a library that has one for the process. Under OpenMP and MKL, each thread that
    works sets its own.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._shared = _Limit(per_thread=False)
        self.own = _ThreadLimit(per_thread=True)

    def __enter__(self) -> None:
        with self._lock:
            self._shared.hold()
        self.own.hold()

    def __exit__(self, *error: object) -> None:
        self.own.release()
        with self._lock:
            self._shared.release()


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


def _serve(queue: TaskQueue, thread: int) -> None:
    _SERIAL_BLAS.own.hold()  # which ends with the thread
    queue.serve(thread)


class ThreadPool:
    """The calling thread and up to `size` - 1 others, which start when first needed and end with the `with` block.

    A pool of one needs no `with` block, and any number of threads may use it at once.
    """

    def __init__(self, n_jobs: int | None = None) -> None:
        self.size = thread_count(n_jobs)
        self._started = 1

    def __enter__(self) -> Self:
        self._queue = TaskQueue(self.size)
        _SERIAL_BLAS.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self._queue.dismiss()
        _SERIAL_BLAS.__exit__()

    def run(self, task: Task, count: int) -> None:
        """Do the `count` pieces of a compiled task. Whoever is free takes the next."""
        if self.size == 1 or count == 1:
            return task.run_alone(count)
        while self._started < min(self.size, count):
            # Unlike Thread.start, this does not wait for the thread, which can take longer than the task.
            _thread.start_new_thread(_serve, (self._queue, self._started))
            self._started += 1
        self._queue.run(task, count)

    def map(self, function: Callable[[int], T], count: int) -> list[T]:
        """[function(0), ..., function(count - 1)]. After an error no further call starts. It must not use this pool.

        In any thread, a call has the caller's context: its silence, its held warnings and NumPy's error state.
        """
        context = copy_context()
        calls = Calls(function if self.size == 1 else lambda i: context.copy().run(function, i), count)
        self.run(calls, count)
        if calls.error is not None:
            raise calls.error
        return calls.results
