"""Running a sequence of fits on each fold, in parallel and with a progress bar."""

import threading
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, TypeVar

import numpy as np

from survstat.errors import InputError
from survstat.formula import ModelFrame
from survstat.progress import Progress
from survstat.response import Surv
from survstat.threads import Team

F = TypeVar("F")
T = TypeVar("T")

# Up to this many rows x features the folds run side by side. Past it, threads share one fit well enough, and
# only one fold is in memory at a time.
_SMALL = 200_000
_MOST_AT_ONCE = 16  # folds in memory, unless there are more threads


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


def run_folds(
    folds: Sequence[F],
    path: Callable[[F, Team], Iterator[T]],
    steps: int,
    size: int,
    team: Team,
    label: str,
    verbose: bool | None,
) -> list[list[T]]:
    """For each fold, the first `steps` results of path(fold, threads for one fit). `size` is `size_of` the data."""
    small = size <= _SMALL
    outer, inner, at_once = (team, Team(1), max(_MOST_AT_ONCE, team.size)) if small else (Team(1), team, 1)

    def run(batch: Sequence[F]) -> list[list[T]]:
        paths, locks = [path(fold, inner) for fold in batch], [threading.Lock() for _ in batch]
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
