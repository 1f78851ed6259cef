"""The scheduler that runs a fit's tasks, and the results that they hand back."""

from __future__ import annotations

import pickle
from typing import Any, Self

import numpy as np

from survstat._util.errors import InputError, Note, warn
from survstat._util.progress import Progress
from survstat._util.threads import serial_blas, thread_count
from survstat.distributed.graph import Batch, Task, library

_ALIGNMENT = 8  # bytes: NumPy copies an array of doubles at every use unless its address is a multiple of this


class TaskResult:
    """A task's value, with the warnings or the error that came with it. Dask does not search it for further tasks."""

    def __init__(self, value: Any, notes: tuple[Note, ...] = (), error: InputError | None = None) -> None:
        self.value = value
        self.notes = notes
        self.error = error

    def _serialised(self) -> tuple[bytes, list[np.ndarray]]:
        """The value as a pickle and the bytes of its arrays, which are not copied."""
        buffers: list[pickle.PickleBuffer] = []
        header = pickle.dumps(self.value, 5, buffer_callback=buffers.append)
        return header, [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers]

    def __sizeof__(self) -> int:
        """By this, workers decide what to spill to disk."""
        header, buffers = self._serialised()
        return len(header) + sum(map(len, buffers))

    def __reduce__(self) -> tuple[Any, ...]:
        return _deserialised, (*self._serialised(), self.notes, self.error)


def _deserialised(
    header: bytes, buffers: list[np.ndarray], notes: tuple[Note, ...], error: InputError | None
) -> TaskResult:
    value = pickle.loads(header, buffers=map(_aligned, buffers))  # noqa: S301  (part of a pickle that Dask trusts)
    return TaskResult(value, notes, error)


def _aligned(buffer: np.ndarray) -> np.ndarray:
    """From a worker's disk or the network, bytes come at any address, and may be read-only."""
    usable = buffer.ctypes.data % _ALIGNMENT == 0 and buffer.flags.writeable
    return buffer if usable else buffer.copy()


class Scheduler:
    """Runs the tasks of one fit: on the open client or a task's own cluster, or else on `n_jobs` local threads.

    `label` names the count of passes over the data that a long fit shows.

    Attributes
    ----------
    is_local : bool
        Whether tasks run in this process, which then holds their results in memory.
    """

    def __init__(self, label: str, n_jobs: int | None) -> None:
        self._dask = library()
        self._warned = set[str]()
        scheduler = self._dask.base.get_scheduler()  # inside a task, that of the worker's cluster
        local = self._dask.base.named_schedulers
        self.is_local = scheduler is None or scheduler in local.values()
        self._options: dict[str, Any] = {"optimize_graph": False}
        if n_jobs is not None:
            self._options["num_workers"] = thread_count(n_jobs)
            if not self.is_local:
                raise InputError("n_jobs is for Dask's local threads; a cluster uses all its workers, so leave it out")
        if scheduler is local["processes"]:  # they keep nothing, so every pass would send the rows through the client
            self._options["scheduler"] = "threads"
        if self.is_local and self._dask.config.get("survstat.memory", None) is not None:
            warn(
                "the setting survstat.memory has no effect, since Dask's local threads keep all the rows in memory. "
                "To spill them to disk, open a dask.distributed.Client(memory_limit=...) before the fit"
            )
        self._progress = Progress(None, label, False, " passes")

    def __enter__(self) -> Self:
        serial_blas().__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        serial_blas().__exit__()
        self._progress.__exit__()

    def persist(self, tasks: list[Task]) -> list[Any]:
        """Run tasks, and leave their results where they are. On a cluster, this gives their futures."""
        return self._dask.persist(Batch(tasks), **self._options)[0]

    def fetch(self, tasks: list[Task]) -> list[Any]:
        """Run tasks, and bring their values here. Nothing else comes to the client."""
        results = self._dask.compute(Batch(tasks), **self._options)[0]
        self._progress.advance()
        for result in results:
            for note in result.notes:
                self._warn_once(*note)
            if result.error is not None:
                raise result.error
        return [result.value for result in results]

    def _warn_once(self, message: str, category: type[Warning]) -> None:
        """Partitions repeat a warning, each with a row of its own, and so does every pass over them."""
        gist = message.partition(" in row ")[0]
        if gist not in self._warned:
            self._warned.add(gist)
            warn(message, category)
