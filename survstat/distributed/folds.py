"""Folds of rows that stay in their partitions."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np

from survstat._util.arguments import generator
from survstat._util.errors import InputError
from survstat._util.ordering import scramble
from survstat._util.shards import Fold
from survstat.data.folds import fingerprints
from survstat.distributed.cuts import Cuts, deal, slab_count
from survstat.distributed.frames import DaskFrames, end_to_end
from survstat.distributed.shards import DaskShards
from survstat.distributed.slab import ranks_of
from survstat.fitting.frames import Frames
from survstat.formula import ModelFrame

Marks = list[np.ndarray]  # rows, keys from 0 to 1/2 that order tied rows, times and statuses


def _marks(frame: ModelFrame, foldtype: str, entropy: int, keys_of: Callable[[ModelFrame], np.ndarray]) -> Marks:
    """What puts rows in order, as in `create_folds`."""
    status = frame.y.status.astype(np.intp) * (foldtype != "random")
    time = frame.y.time
    if foldtype != "fullstrat":
        time = np.random.default_rng([entropy, int(frame.rows[0])]).random(len(status))
    return [frame.rows, keys_of(frame), time, status]


def _positions(frame: ModelFrame, last_row: int) -> np.ndarray:
    return ranks_of(frame.rows, last_row)


def _scrambled(marks: Marks, first: int) -> Marks:
    return [marks[0], scramble(first + np.arange(len(marks[0]))), *marks[2:]]


def _cuts(sample: ModelFrame, marks_of: Callable[[ModelFrame], Marks], count: int) -> list[Cuts]:
    """For the marks as they are, and once their keys are scrambled."""
    both = (marks := marks_of(sample)), _scrambled(marks, 0)
    return [Cuts.of(status, time, keys, count, 0.0) for _, keys, time, status in both]


def _out(marks: Marks, cuts: Cuts) -> list[list]:
    _, keys, time, status = marks
    return deal(cuts.place(status, time, keys)[0], cuts.slabs, *marks)


def _in_order(pieces: list[list], _: int) -> Marks:
    marks = [end_to_end(parts) for parts in zip(*pieces, strict=True)]
    order = np.lexsort(marks)
    return [part[order] for part in marks]


def _sorted(marks: DaskShards[Marks], cuts: Cuts) -> tuple[DaskShards[Marks], Any]:
    """The marks in slabs, and each slab's first position."""
    slabs = marks.map(_out, cuts).exchange(cuts.slabs, _in_order)
    return slabs, slabs.each(np.cumsum([0, *slabs.gather(lambda marks: len(marks[0]))])[:-1])


def _back(marks: Marks, first: int, nfolds: int, ends: np.ndarray) -> list[list]:
    rows = marks[0]
    folds = (first + np.arange(len(rows))) % nfolds
    return deal(ends.searchsorted(rows), len(ends), rows, folds.astype(np.min_scalar_type(nfolds)))


def _by_row(pieces: list[list], _: int) -> np.ndarray:
    rows, folds = map(end_to_end, zip(*pieces, strict=True))
    return folds[rows.argsort()]


def divider(
    frames: Frames, nfolds: int, foldtype: str, seed: int | None, by_position: bool
) -> Callable[[int], tuple[Fold, Fold | None]]:
    """A function from a fold's number to its training and its test rows. Only the response is sorted and moved."""
    frames = cast(DaskFrames, frames)
    parts = frames.parts
    n = frames.counts.used
    entropy = int(generator(seed).integers(2**63))
    if nfolds > n:
        raise InputError(f"nfolds is {nfolds:,}, but there are only {n:,} rows")
    ends = np.array(frames.last_rows)
    keys_of = partial(_positions, last_row=ends[-1]) if by_position else partial(fingerprints, sizes=frames.largest())
    marks_of = partial(_marks, foldtype=foldtype, entropy=entropy, keys_of=keys_of)
    cuts, again = frames.ask(_cuts, marks_of, slab_count(parts.count, 32 * n))
    slabs, firsts = _sorted(parts.map(marks_of), cuts)
    if foldtype == "fullstrat" and not by_position:  # as in `order_by_outcome`
        slabs, firsts = _sorted(slabs.map(_scrambled, firsts), again)
    return partial(_divide, frames, slabs.map(_back, firsts, nfolds, ends).exchange(parts.count, _by_row))


def _divide(frames: DaskFrames, folds: DaskShards[np.ndarray], fold: int) -> tuple[Fold, Fold | None]:
    training = folds.map(np.not_equal, fold)
    parts = frames.source.relearn(frames.parts, training)
    relearnt = frames if parts is frames.parts else DaskFrames(frames.source, parts, frames.counts.used)
    train, test = (relearnt.only(_defined, training, side) for side in (True, False))
    if train is None or train.counts.right == train.counts.used:
        raise InputError("one fold holds every event, which leaves none to train on: there are too few for nfolds")
    return Fold(train.parts, train.sample(True)), None if test is None else Fold(test.parts, test.sample(True))


def _defined(frame: ModelFrame, training: np.ndarray, side: bool) -> np.ndarray:
    return np.flatnonzero((training == side) & frame.complete)
