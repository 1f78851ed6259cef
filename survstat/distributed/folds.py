"""Folds of rows that stay in their partitions."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from survstat._util.arguments import generator
from survstat._util.errors import InputError
from survstat._util.ordering import scramble
from survstat._util.shards import Fold
from survstat.data.folds import fingerprints
from survstat.distributed.cuts import Cuts, deal, sorted_partition_count, tie_ranks
from survstat.distributed.frames import DaskFrames
from survstat.distributed.shards import DaskShards
from survstat.fitting.frames import Frames
from survstat.formula import ModelFrame

_BYTES_PER_ROW = 32  # of `_SortKeys`


class _SortKeys(NamedTuple):
    """What puts some rows in order, as in `create_folds`. The last key counts most."""

    position: np.ndarray  # in the data
    tie_break: np.ndarray  # from 0 to 1/2
    time: np.ndarray
    status: np.ndarray


def divider(
    frames: Frames, nfolds: int, foldtype: str, seed: int | None, by_position: bool
) -> Callable[[int], tuple[Fold, Fold | None]]:
    """A function from a fold's number to its training and its test rows.

    Only the response is sorted and moved. The folds are dealt out in that order, and go back to the rows' partitions.
    """
    frames = cast(DaskFrames, frames)
    parts = frames.parts
    n = frames.counts.used
    entropy = int(generator(seed).integers(2**63))
    if nfolds > n:
        raise InputError(f"nfolds is {nfolds:,}, but there are only {n:,} rows")
    last_rows = np.array(frames.last_rows)
    if by_position:
        tie_break_of = partial(_by_position, last_row=last_rows[-1])
    else:
        tie_break_of = partial(fingerprints, sizes=frames.largest())
    keys_of = partial(_sort_keys, foldtype=foldtype, entropy=entropy, tie_break_of=tie_break_of)
    cuts, scrambled_cuts = frames.ask(_cuts, keys_of, sorted_partition_count(parts.count, _BYTES_PER_ROW * n))
    blocks, firsts = _sorted(parts.map(keys_of), cuts)
    if foldtype == "fullstrat" and not by_position:  # as in `order_by_outcome`
        blocks, firsts = _sorted(blocks.map(_scrambled, firsts), scrambled_cuts)
    folds = blocks.map(_folds_by_partition, firsts, nfolds, last_rows).exchange(parts.count, _in_order_of_rows)
    return partial(_divide, frames, folds)


def _sort_keys(
    frame: ModelFrame, foldtype: str, entropy: int, tie_break_of: Callable[[ModelFrame], np.ndarray]
) -> _SortKeys:
    n = len(frame)
    status = np.zeros(n, dtype=np.intp) if foldtype == "random" else frame.y.status.astype(np.intp)
    time = frame.y.time
    if foldtype != "fullstrat":
        time = np.random.default_rng([entropy, int(frame.rows[0])]).random(n)
    return _SortKeys(frame.rows, tie_break_of(frame), time, status)


def _by_position(frame: ModelFrame, last_row: int) -> np.ndarray:
    return tie_ranks(frame.rows, last_row)


def _scrambled(keys: _SortKeys, first: int) -> _SortKeys:
    """Sorted keys, of which the first is number `first` of all, with their ties shuffled."""
    return keys._replace(tie_break=scramble(first + np.arange(len(keys.position))))


def _cuts(sample: ModelFrame, keys_of: Callable[[ModelFrame], _SortKeys], count: int) -> list[Cuts]:
    """For the keys as they are, and once they are scrambled."""
    keys = keys_of(sample)
    return [Cuts.of(own.status, own.time, own.tie_break, count, 0.0) for own in (keys, _scrambled(keys, 0))]


def _sorted(keys: DaskShards[_SortKeys], cuts: Cuts) -> tuple[DaskShards[_SortKeys], DaskShards[int]]:
    """The keys in sorted blocks, and the number of rows before each block."""
    blocks = keys.map(_split, cuts).exchange(cuts.n_partitions, _merge)
    sizes = blocks.gather(lambda block: len(block.position))
    return blocks, blocks.each(np.cumsum([0, *sizes])[:-1])


def _split(keys: _SortKeys, cuts: Cuts) -> list[list]:
    return deal(cuts.place(keys.status, keys.time, keys.tie_break)[0], cuts.n_partitions, *keys)


def _merge(pieces: list[list], _: int) -> _SortKeys:
    keys = [np.concatenate(parts) for parts in zip(*pieces, strict=True)]
    order = np.lexsort(keys)
    return _SortKeys(*(key[order] for key in keys))


def _folds_by_partition(keys: _SortKeys, first: int, nfolds: int, last_rows: np.ndarray) -> list[list]:
    """For each partition, the positions of its rows that are in this sorted block, and their folds."""
    folds = (first + np.arange(len(keys.position))) % nfolds
    partitions = last_rows.searchsorted(keys.position)
    return deal(partitions, len(last_rows), keys.position, folds.astype(np.min_scalar_type(nfolds)))


def _in_order_of_rows(pieces: list[list], _: int) -> np.ndarray:
    positions, folds = map(np.concatenate, zip(*pieces, strict=True))
    return folds[positions.argsort()]


def _divide(frames: DaskFrames, folds: DaskShards[np.ndarray], fold: int) -> tuple[Fold, Fold | None]:
    training = folds.map(np.not_equal, fold)
    parts = frames.source.relearn(frames.parts, training)
    relearnt = frames if parts is frames.parts else DaskFrames(frames.source, parts, frames.counts.used)
    train = relearnt.only(_defined, training, True)
    test = relearnt.only(_defined, training, False)
    if train is None or train.counts.right == train.counts.used:
        raise InputError("one fold holds every event, which leaves none to train on: there are too few for nfolds")
    return Fold(train.parts, train.sample(balanced=True)), None if test is None else Fold(
        test.parts, test.sample(balanced=True)
    )


def _defined(frame: ModelFrame, training: np.ndarray, side: bool) -> np.ndarray:
    """The training rows, or the others, less any that the fold's formula leaves undefined."""
    return np.flatnonzero((training == side) & frame.complete)
