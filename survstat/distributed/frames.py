"""Model frames on Dask's workers, and the sample that stands for them where no sum will do."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from survstat.data.surv_ties import NearTies
from survstat.distributed.scheduler import Scheduler
from survstat.distributed.shards import DaskShards
from survstat.distributed.source import PartitionedData
from survstat.fitting.frames import F, Frames, magnitudes
from survstat.formula import Design, Factor, ModelFrame
from survstat.formula.options import FrameOptions
from survstat.losses.concordance import Concordance, SampledConcordance
from survstat.results.counts import Counts
from survstat.results.fit import Fit

SAMPLE_ROWS = 100_000  # enough for quantiles and a concordance to about three decimals
_SAMPLE_CELLS = 10_000_000  # 80 MB on one worker, so a wide sample has fewer rows
_LEAST_SAMPLE_SHARE = 0.1  # of SAMPLE_ROWS, however wide the rows are
_RARE_EVENTS = 0.1  # the share of the rows below which a plain sample may have too few


@contextmanager
def read_partitions(formula: str, data: Any, options: FrameOptions, n_jobs: int | None) -> Iterator[Frames]:
    with Scheduler(options.fitter, n_jobs) as scheduler:
        source = PartitionedData(scheduler, formula, data, options)
        frames = DaskFrames(source, source.frames(), source.used)
        if options.merge_ties:
            frames.merge_ties()
        yield frames


class DaskFrames(Frames):
    """A frame for each partition. The sample is made and used on a worker, and never comes to the client."""

    parts: DaskShards[ModelFrame]

    def __init__(self, source: PartitionedData, parts: DaskShards[ModelFrame], used: int) -> None:
        self.source = source
        self.parts = parts
        self.design = source.design
        self.training = None
        self._size = min(
            SAMPLE_ROWS, max(_SAMPLE_CELLS // (len(self.design.names) + 1), int(_LEAST_SAMPLE_SHARE * SAMPLE_ROWS))
        )
        # Asked for at once, these find each frame as a worker makes it, before it goes to disk.
        self._samples = {False: self._drawn(used, used)}
        self._overviews = parts.gather(_overview)
        self.last_rows = [overview.last_row for overview in self._overviews]
        counts = Counts.total([overview.counts for overview in self._overviews])
        self.counts = replace(counts, missing=source.n_missing, zero_weight=source.n_zero_weight)

    def merge_ties(self) -> None:
        """Make the times equal that the sample shows to differ by rounding."""
        ties = self.ask(lambda sample: NearTies.of(sample.y))
        if len(ties.firsts):
            self.source.ties = ties
            self.parts = self.parts.map(ModelFrame.tied, ties)
            self._samples = {False: self.sample().map(ModelFrame.tied, ties).keep()}

    def _drawn(self, *counts: int) -> DaskShards[ModelFrame]:
        rates = np.minimum(self._size / np.maximum(counts, 1), 1)
        return self.parts.map(_draw, rates).join(_pool, rates)

    def _magnitudes(self) -> list[np.ndarray]:
        by_formula = zip(*(overview.magnitudes for overview in self._overviews), strict=True)
        return [np.max(sizes, axis=0) for sizes in by_formula]

    def largest(self) -> np.ndarray:
        """The largest magnitude in each of the formula's columns."""
        return self._magnitudes()[0]

    def means(self) -> np.ndarray:
        return np.sum([overview.sums for overview in self._overviews], axis=0) / self.counts.used

    def sample(self, balanced: bool = False) -> DaskShards[ModelFrame]:
        used = self.counts.used
        right = self.counts.right
        events = used - right
        balanced = balanced and used > self._size and events < _RARE_EVENTS * used
        if balanced not in self._samples:
            self._samples[balanced] = self._drawn(right, events)
        return self._samples[balanced]

    def only(self, choose: Callable[..., np.ndarray], *arguments: Any) -> DaskFrames | None:
        """Each frame's rows at the positions choose(frame, *arguments)."""
        chosen = self.parts.map(lambda frame, *rest: frame.take(choose(frame, *rest)), *arguments).keep()
        sizes = chosen.gather(lambda frame: len(frame.y))
        return DaskFrames(self.source, chosen.choose(sizes), sum(sizes)) if any(sizes) else None

    def redesigned(self, design: Design, change: Callable[[ModelFrame], ModelFrame]) -> DaskFrames:
        frames = DaskFrames(self.source, self.parts.map(change), self.counts.used)
        frames.design = design
        return frames

    def finish(self, fit: F) -> F:
        """Pairs of rows cannot be summed by partition, so the concordance is the sample's."""
        found = self.ask(_concordance, fit, balanced=True)
        Fit.concordance.give(fit, found if self.counts.used <= self._size else SampledConcordance(*astuple(found)))
        return fit


class _Overview(NamedTuple):
    """What the client learns of a partition's frame."""

    counts: Counts
    last_row: int  # its position in all the data
    sums: np.ndarray  # of the formula's columns
    magnitudes: list[np.ndarray]


def _overview(frame: ModelFrame) -> _Overview:
    sums = frame.matrix.rmatvec(np.ones(len(frame)))
    return _Overview(Counts.of(frame), int(frame.rows[-1]), sums, magnitudes(frame))


def _concordance(sample: ModelFrame, fit: Fit) -> Concordance:
    return fit._concordance_of(sample.detached().clustered(getattr(fit, "robust", True)))


def _extremes(frame: ModelFrame) -> np.ndarray:
    """The positions of the rows that settle the range of the response, and the checks that fitters make of it."""
    y = frame.y
    event = frame.y.event
    columns = [(y.time, None), (y.upper, event)]
    if y.type in ("left", "interval"):
        columns += [(y.upper, event & (y.lower < y.upper)), (y.lower, None)]
    if y.entry is not None:
        columns += [(y.entry, None), (y.entry, y.entry > -np.inf)]
    if frame.weights is not None:
        columns.append((frame.weights - np.floor(frame.weights), None))
    if frame.cluster is not None:
        columns.append((frame.cluster.codes, None))
    found: list[Any] = []
    for values, mask in columns:
        if mask is None:
            found += [values.argmin(), values.argmax()]
        elif mask.any():
            rows = np.flatnonzero(mask)
            among = values[rows]
            found += [rows[among.argmin()], rows[among.argmax()]]
    return np.array(found, dtype=np.intp)


def _draw(frame: ModelFrame, rates: np.ndarray) -> tuple[ModelFrame, int]:
    """Rows drawn at the `rates` of censored rows and of events, then the extreme ones; and the number drawn."""
    n = len(frame.y)
    if rates.min() == 1:
        return frame, n
    # The seed comes from the rows, so that the order of the partitions does not matter.
    first_rows = frame.y.lower[:1000].tobytes() + frame.matrix.take(slice(10)).to_dense().tobytes()
    random = np.random.default_rng(zlib.crc32(first_rows, n))
    if rates[0] == rates[1]:
        drawn = np.sort(random.choice(n, random.binomial(n, rates[0]), replace=False, shuffle=False))
    else:
        drawn = np.flatnonzero(random.random(n) < np.where(frame.y.event, rates[1], rates[0]))
    others = np.setdiff1d(np.unique(_extremes(frame)), drawn, assume_unique=True)
    return frame.take(np.concatenate([drawn, others])), len(drawn)


def _pool(draws: list[tuple[ModelFrame, int]], rates: np.ndarray) -> ModelFrame:
    frame = ModelFrame.concatenate([frame for frame, _ in draws])
    kept = np.concatenate([np.arange(len(frame.y)) < drawn for frame, drawn in draws])
    kept[_extremes(frame)] = True
    frame = frame if kept.all() else frame.take(np.flatnonzero(kept))
    if rates[0] != rates[1]:
        weights = 1 / np.where(frame.y.event, rates[1], rates[0])
        frame = replace(frame, weights=weights if frame.weights is None else weights * frame.weights)
    return replace(
        frame,
        index=pd.RangeIndex(len(frame)),
        cluster=None if frame.cluster is None else _numbered(frame.cluster),
        columns={name: _numbered(x) if isinstance(x, Factor) else x for name, x in frame.columns.items()},
    )


def _numbered(hashed: Factor) -> Factor:
    """Codes from 0 in place of hashes. The labels are not known."""
    keys, codes = np.unique(hashed.codes, return_inverse=True)
    return Factor(codes, ("",) * len(keys))


def end_to_end(arrays: Sequence[Any]) -> Any:
    """Arrays joined along their last axis, or None if they are None."""
    return None if arrays[0] is None else np.concatenate(arrays, axis=-1)
