"""Where tasks run, and the boxes in which their results wait and travel."""

from __future__ import annotations

import os
import pickle
import tempfile
import threading
import weakref
from contextlib import suppress
from typing import Any, Self

import numpy as np

from survstat._util.errors import InputError, Note, warn
from survstat._util.progress import Progress
from survstat._util.threads import serial_blas, thread_count
from survstat.distributed.graph import Batch, Task, library


class Box:
    """A task's result, which Dask does not look into, with the warnings or the error that came with it."""

    def __init__(self, value: Any, notes: tuple[Note, ...] = (), error: InputError | None = None) -> None:
        self._value = value
        self.notes = notes
        self.error = error

    def open(self) -> Any:
        return self._value

    def _taken_apart(self) -> tuple[bytes, list[np.ndarray]]:
        """The value as a pickle and the bytes of its arrays, which are not copied."""
        buffers: list[pickle.PickleBuffer] = []
        header = pickle.dumps(self.open(), 5, buffer_callback=buffers.append)
        return header, [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers]

    def __sizeof__(self) -> int:
        """By this, workers decide what to spill to disk."""
        header, buffers = self._taken_apart()
        return len(header) + sum(map(len, buffers))

    def __reduce__(self) -> tuple[Any, ...]:
        return _put_together, (*self._taken_apart(), self.notes, self.error)


def _put_together(header: bytes, buffers: list[np.ndarray], notes: tuple[Note, ...], error: InputError | None) -> Box:
    """From a worker's disk or the network, arrays come at any address. NumPy would copy them at every use."""
    aligned = [buffer.copy() if buffer.ctypes.data % 8 or not buffer.flags.writeable else buffer for buffer in buffers]
    return Box(pickle.loads(header, buffers=aligned), notes, error)  # noqa: S301  (part of a pickle that Dask trusts)


def _remove(path: str) -> None:
    with suppress(FileNotFoundError):
        os.remove(path)


class _Filed(Box):
    """A box whose value is in a private temporary file, for as long as the box lasts."""

    def __init__(self, box: Box, handle: int, path: str) -> None:
        super().__init__(None, box.notes, box.error)
        self._path = path
        weakref.finalize(self, _remove, self._path)
        with open(handle, "wb") as file:
            pickle.dump(box.open(), file, 5)

    def open(self) -> Any:
        with open(self._path, "rb") as file:
            return pickle.load(file)  # noqa: S301  (this process wrote it)


class Store:
    """Holds boxes in memory up to a limit, and then on disk. Unlike a cluster, Dask's local scheduler never spills."""

    def __init__(self) -> None:
        config = library().config
        self._lock = threading.RLock()
        limit = config.get("survstat.memory", None)
        self._parent = config.get("temporary-directory", None)
        self._closed = False
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._room = (
            library("psutil").virtual_memory().available // 2
            if limit is None
            else library("dask.utils").parse_bytes(limit)
        )

    def _reserve(self, size: int) -> bool:
        with self._lock:
            fits = size < 0 or size <= self._room
            self._room -= size * fits
            return fits

    def hold(self, box: Box) -> Box:
        if self._reserve(size := box.__sizeof__()):
            weakref.finalize(box, self._reserve, -size)
            return box
        with self._lock:
            if self._closed:  # after an error or Ctrl-C, Dask's threads finish the tasks that they have begun
                return box
            if self._folder is None:
                os.makedirs(self._parent or os.curdir, exist_ok=True)
                self._folder = tempfile.TemporaryDirectory("", "survstat-", self._parent, ignore_cleanup_errors=True)
            file = tempfile.mkstemp(dir=self._folder.name)
        return _Filed(box, *file)

    def close(self) -> None:
        """Remove the files, even those of boxes that a traceback keeps alive."""
        with self._lock:
            self._closed = True
            if self._folder is not None:
                self._folder.cleanup()


class Site:
    """The scheduler of one fit: the open client or a task's own cluster, or else `n_jobs` local threads."""

    def __init__(self, label: str, n_jobs: int | None) -> None:
        self._dask = library()
        self._seen = set[str]()
        scheduler = self._dask.base.get_scheduler()  # inside a task, that of the worker's cluster
        local = self._dask.base.named_schedulers
        self.store = Store() if scheduler is None or scheduler in local.values() else None
        self._options: dict[str, Any] = {} if n_jobs is None else {"num_workers": thread_count(n_jobs)}
        if self._options and not self.store:
            raise InputError("n_jobs is for Dask's local threads; a cluster uses all its workers, so leave it out")
        if scheduler is local["processes"]:  # they keep nothing, so every pass would send the rows through the client
            self._options["scheduler"] = "threads"
        self._progress = Progress(None, label, None if label == "mtlr_cv" else False, " passes")  # it has its own

    def __enter__(self) -> Self:
        serial_blas().__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        serial_blas().__exit__()
        self._progress.__exit__()
        if self.store:
            self.store.close()

    def persist(self, tasks: list[Task]) -> list[Any]:
        """Run tasks, and leave their results where they are: the boxes, or on a cluster their futures."""
        return self._dask.persist(Batch(tasks), optimize_graph=False, **self._options)[0]

    def fetch(self, tasks: list[Task]) -> list[Any]:
        """Run tasks, and bring their results here. Nothing else comes to the client."""
        boxes = self._dask.compute(Batch(tasks), optimize_graph=False, **self._options)[0]
        self._progress.advance()
        for box in boxes:
            for message, category in box.notes:
                # Partitions repeat a warning, each with a row of its own, and so does every pass over them.
                if (gist := message.partition(" in row ")[0]) not in self._seen:
                    self._seen.add(gist)
                    warn(message, category)
            if box.error is not None:
                raise box.error
        return [box.open() for box in boxes]
