"""Running a sequence of fits on each fold, in parallel and with a progress bar."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, as_completed
from itertools import islice, pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from survstat._util.errors import InputError, Note, holding_warnings, warn
from survstat._util.progress import Progress, is_silent, silence
from survstat._util.threads import ThreadPool
from survstat.data.surv import Surv
from survstat.formula import ModelFrame

F = TypeVar("F")
T = TypeVar("T")

# Up to this many rows x features the folds run side by side. Past it, threads share one fit well enough, and
# only one fold is in memory at a time.
_SMALL = 200_000
_MOST_AT_ONCE = 16  # folds in memory, unless there are more threads
_MOST_TASKS = 64  # for an executor: each carries a copy of the data


class Rows(NamedTuple):
    x: np.ndarray
    y: Surv
    weights: np.ndarray | None


def divide(frame: ModelFrame, held_out: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`x`, with knots and centres learnt from a fold's training rows alone; those rows' positions; the test rows'.

    A row that the fold's formula leaves undefined, such as one outside the breaks of `cut`, is in neither.
    """
    training = np.ones(len(frame.y), dtype=bool)
    training[held_out] = False
    try:
        x = frame.relearn(training.nonzero()[0])
    except InputError as error:
        raise InputError(f"on the training rows of one fold, {error}") from error
    defined = ~np.isnan(x[:, :1]).any(axis=1)
    if not frame.y.event[training & defined].any():
        raise InputError("one fold holds every event, which leaves none to train on: there are too few for nfolds")
    return x, (training & defined).nonzero()[0], (~training & defined).nonzero()[0]


def split(frame: ModelFrame, held_out: np.ndarray) -> tuple[Rows, Rows]:
    """The training and the test rows of a fold, as `divide` makes them."""
    x, *parts = divide(frame, held_out)
    train, test = (
        Rows(x.T.take(rows, axis=1).T, frame.y[rows], None if frame.weights is None else frame.weights[rows])
        for rows in parts
    )
    return train, test


def size_of(frame: ModelFrame) -> int:
    """Roughly the work in a pass over the data."""
    return frame.x.size + 10 * len(frame.y)


def check_executor(executor: object) -> Executor | None:
    if executor is not None and not isinstance(executor, Executor):
        cure = "; give client.get_executor()" * hasattr(executor, "get_executor")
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
    small = size <= _SMALL
    outer, inner, at_once = (
        (thread_pool, ThreadPool(1), max(_MOST_AT_ONCE, thread_pool.size)) if small else (ThreadPool(1), thread_pool, 1)
    )

    def run(batch: Sequence[F]) -> list[list[T]]:
        paths = [path(fold, inner) for fold in batch]
        locks = [threading.Lock() for _ in batch]
        results: list[list[T]] = [[] for _ in batch]

        def step(i: int) -> None:
            """Folds take turns, a step at a time, so that no thread is left with a whole fold at the end."""
            fold = i % len(batch)
            with locks[fold]:
                results[fold].extend(islice(paths[fold], 1))
            progress.advance()

        outer.map(step, steps * len(batch))
        return results

    with Progress(len(folds) * steps, label, verbose) as progress:
        return [result for first in range(0, len(folds), at_once) for result in run(folds[first : first + at_once])]
