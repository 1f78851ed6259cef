"""Running a sequence of fits on each fold, in parallel and with a progress bar."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, as_completed
from itertools import islice, pairwise
from typing import TypeVar

import numpy as np

from survstat._util.errors import InputError, Note, holding_warnings, warn
from survstat._util.progress import Progress, is_silent, silence
from survstat._util.threads import ThreadPool
from survstat.data.rows import Rows
from survstat.formula import ModelFrame

F = TypeVar("F")
T = TypeVar("T")

# Up to this many rows x features the folds run side by side. Past it, threads share one fit well enough, and
# only one fold is in memory at a time.
_SMALL = 200_000
LEAST_THREADED = 2000  # rows: a score of fewer spends its time in Python, where threads only wait for each other
_MOST_AT_ONCE = 16  # folds in memory, unless there are more threads
_MOST_TASKS = 64  # for an executor: each carries a copy of the data
_COLUMNS_PER_RESPONSE = 10  # a row's response costs about as much as this many of its columns


def divide(frame: ModelFrame, held_out: np.ndarray) -> tuple[ModelFrame, np.ndarray, np.ndarray]:
    """The frame with knots and centres learnt from a fold's training rows; those rows' positions; the test rows'.

    A row that the fold's formula leaves undefined, such as one outside the breaks of `cut`, is in neither.
    """
    training = np.ones(len(frame), dtype=bool)
    training[held_out] = False
    try:
        relearnt = frame.relearnt(np.flatnonzero(training))
    except InputError as error:
        raise InputError(f"on the training rows of one fold, {error}") from error
    train = np.flatnonzero(training & relearnt.complete)
    if not frame.y.event[train].any():
        raise InputError("one fold holds every event, which leaves none to train on: there are too few for nfolds")
    return relearnt, train, np.flatnonzero(~training & relearnt.complete)


def size_of(rows: Rows) -> int:
    """Roughly the work in a pass over the data."""
    return len(rows) * (rows.matrix.shape[1] + _COLUMNS_PER_RESPONSE)


def check_executor(executor: object) -> Executor | None:
    if executor is not None and not isinstance(executor, Executor):
        cure = "; give client.get_executor()" if hasattr(executor, "get_executor") else ""
        raise InputError(f"executor must be a concurrent.futures.Executor, not {type(executor).__name__}{cure}")
    return executor


class _Batch:
    """Some folds as one task. It takes no arguments, since Dask would search them for futures and tasks."""

    def __init__(self, folds: Sequence[F], path: Callable[[F, ThreadPool], Iterator[object]], steps: int) -> None:
        self.folds = folds
        self.path = path
        self.steps = steps
        self.silent = is_silent()

    def __call__(self) -> tuple[list[list], list[Note]]:
        with ThreadPool(1) as thread_pool, holding_warnings() as notes, silence(self.silent):
            return [list(islice(self.path(fold, thread_pool), self.steps)) for fold in self.folds], notes


def _submit(
    executor: Executor, folds: Sequence[F], path: Callable[[F, ThreadPool], Iterator[T]], steps: int, progress: Progress
) -> list[list[T]]:
    count = min(len(folds), _MOST_TASKS)
    edges = pairwise(len(folds) * i // count for i in range(count + 1))
    futures = [executor.submit(_Batch(folds[a:b], path, steps)) for a, b in edges]
    try:
        for future in as_completed(futures):
            progress.advance(steps * len(future.result()[0]))
    finally:  # after an error or Ctrl-C
        for future in futures:
            future.cancel()
    batches = [future.result() for future in futures]
    for note in dict.fromkeys(note for _, notes in batches for note in notes):
        warn(*note)
    return [result for results, _ in batches for result in results]


def run_folds(
    folds: Sequence[F],
    path: Callable[[F, ThreadPool], Iterator[T]],
    steps: int,
    size: int,
    thread_pool: ThreadPool,
    label: str,
    verbose: bool | None,
    executor: Executor | None = None,
) -> list[list[T]]:
    """For each fold, the first `steps` results of path(fold, threads for one fit). `size` is `size_of` the data.

    With an `executor` each fit has one thread, and `path` and its results may have to pickle.
    """
    if executor is not None:
        with Progress(len(folds) * steps, label, verbose) as progress:
            return _submit(executor, folds, path, steps, progress)
    if size <= _SMALL:
        across_folds = thread_pool
        within_fit = ThreadPool(1)
        at_once = max(_MOST_AT_ONCE, thread_pool.size)
    else:
        across_folds = ThreadPool(1)
        within_fit = thread_pool
        at_once = 1

    def run(batch: Sequence[F]) -> list[list[T]]:
        paths = [path(fold, within_fit) for fold in batch]
        locks = [threading.Lock() for _ in batch]
        results: list[list[T]] = [[] for _ in batch]

        def step(i: int) -> None:
            """Folds take turns, a step at a time, so that no thread is left with a whole fold at the end."""
            fold = i % len(batch)
            with locks[fold]:
                results[fold].extend(islice(paths[fold], 1))
            progress.advance()

        across_folds.map(step, steps * len(batch))
        return results

    with Progress(len(folds) * steps, label, verbose) as progress:
        return [result for first in range(0, len(folds), at_once) for result in run(folds[first : first + at_once])]
