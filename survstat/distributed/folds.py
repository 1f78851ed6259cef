"""Folds of rows that stay in their partitions."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import cast

import numpy as np

from survstat.arguments import generator
from survstat.distributed.cuts import Cuts, deal, slab_count
from survstat.distributed.frames import SpreadFrames, end_to_end
from survstat.distributed.slab import ranks_of
from survstat.distributed.spread import Spread
from survstat.errors import InputError
from survstat.formula import ModelFrame
from survstat.models.frames import Frames
from survstat.shards import Fold


def _marks(frame: ModelFrame, foldtype: str, entropy: int) -> tuple[np.ndarray, np.ndarray]:
    """The status and the time by which rows are put in order, as in `create_folds`."""
    status = frame.y.status.astype(np.intp) * (foldtype != "random")
    if foldtype == "fullstrat":
        return status, frame.y.time
    return status, np.random.default_rng([entropy, int(frame.rows[0])]).random(len(status))


def _cuts(sample: ModelFrame, foldtype: str, entropy: int, last_row: int, count: int) -> Cuts:
    return Cuts.of(*_marks(sample, foldtype, entropy), ranks_of(sample.rows, last_row), count, 0.0)


def _out(frame: ModelFrame, foldtype: str, entropy: int, last_row: int, cuts: Cuts) -> list[list]:
    status, time = _marks(frame, foldtype, entropy)
    return deal(cuts.place(status, time, ranks_of(frame.rows, last_row))[0], cuts.slabs, frame.rows, time, status)


def _in_order(pieces: list[list], _: int) -> np.ndarray:
    keys = [end_to_end(parts) for parts in zip(*pieces, strict=True)]
    return keys[0][np.lexsort(keys)]


def _back(rows: np.ndarray, first: int, nfolds: int, ends: np.ndarray) -> list[list]:
    folds = (first + np.arange(len(rows))) % nfolds
    return deal(ends.searchsorted(rows), len(ends), rows, folds.astype(np.min_scalar_type(nfolds)))


def _by_row(pieces: list[list], _: int) -> np.ndarray:
    rows, folds = map(end_to_end, zip(*pieces, strict=True))
    return folds[rows.argsort()]


def divider(frames: Frames, nfolds: int, foldtype: str, seed: int | None) -> Callable[[int], tuple[Fold, Fold | None]]:
    """A function from a fold's number to its training and its test rows. Only the response is sorted and moved."""
    frames = cast(SpreadFrames, frames)
    parts, n, entropy = frames.parts, frames.counts.used, int(generator(seed).integers(2**63))
    if nfolds > n:
        raise InputError(f"nfolds is {nfolds:,}, but there are only {n:,} rows")
    ends = np.array(frames.last_rows)
    cuts = frames.ask(_cuts, foldtype, entropy, ends[-1], slab_count(parts.count, 24 * n))
    slabs = parts.map(_out, foldtype, entropy, ends[-1], cuts).exchange(cuts.slabs, _in_order)
    firsts = slabs.each(np.cumsum([0, *slabs.gather(len)])[:-1])
    return partial(_divide, frames, slabs.map(_back, firsts, nfolds, ends).exchange(parts.count, _by_row))


def _divide(frames: SpreadFrames, folds: Spread[np.ndarray], fold: int) -> tuple[Fold, Fold | None]:
    training = folds.map(np.not_equal, fold)
    parts = frames.source.relearn(frames.parts, training)
    relearnt = frames if parts is frames.parts else SpreadFrames(frames.source, parts, frames.counts.used)
    train, test = (relearnt.only(_defined, training, side) for side in (True, False))
    if train is None or train.counts.right == train.counts.used:
        raise InputError("one fold holds every event, which leaves none to train on: there are too few for nfolds")
    return Fold(train.parts, train.sample(True)), None if test is None else Fold(test.parts, test.sample(True))


def _defined(frame: ModelFrame, training: np.ndarray, side: bool) -> np.ndarray:
    return np.flatnonzero((training == side) & ~np.isnan(frame.x[:, :1]).any(axis=1))
