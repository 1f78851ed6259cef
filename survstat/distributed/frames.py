"""Model frames on Dask's workers, and the sample that stands for them where no sum will do."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple, replace
from typing import Any

import numpy as np
import pandas as pd

from survstat.data.surv_ties import NearTies
from survstat.distributed.scheduler import Scheduler
from survstat.distributed.shards import DaskShards
from survstat.distributed.source import Source
from survstat.fitting.frames import F, Frames, matrices
from survstat.formula import Design, Factor, ModelFrame
from survstat.formula.options import FrameOptions
from survstat.losses.concordance import Concordance, SampledConcordance
from survstat.results.fit import Fit
from survstat.results.rows import Counts

SAMPLE_ROWS = 100_000
_SAMPLE_CELLS = 10_000_000


@contextmanager
def read_partitions(formula: str, data: Any, options: FrameOptions, n_jobs: int | None) -> Iterator[Frames]:
    with Scheduler(options.fitter, n_jobs) as scheduler:
        source = Source(scheduler, formula, data, options)
        frames = DaskFrames(source, source.frames(), source.used)
        if options.merge_ties:
            frames.merge_ties()
        yield frames


class DaskFrames(Frames):
    """A frame for each partition. The sample is made and used on a worker, and never comes to the client."""

    parts: DaskShards[ModelFrame]

    def __init__(self, source: Source, parts: DaskShards[ModelFrame], used: int) -> None:
        self.source = source
        self.parts = parts
        self.design = source.design
        self.training = None
        self._size = min(SAMPLE_ROWS, max(_SAMPLE_CELLS // (len(self.design.names) + 1), SAMPLE_ROWS // 10))
        # Asked for at once, these find each frame as a worker makes it, before it goes to disk.
        self._samples = {False: self._drawn(used, used)}
        counts, self.last_rows, self._sums, self._largest = zip(*parts.gather(_overview), strict=True)
        *kinds, weight = zip(*counts, strict=True)
        self.counts = Counts(*map(sum, kinds[:5]), *source.dropped, None if weight[0] is None else sum(weight))  # type: ignore[call-arg]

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

    def _sizes(self) -> Iterable[Iterable[np.ndarray]]:
        return self._largest

    def largest(self) -> np.ndarray:
        """The largest magnitude in each of the formula's columns."""
        return np.max([own[0][0] for own in self._largest], axis=0)

    def means(self) -> np.ndarray:
        return np.sum(self._sums, axis=0) / self.counts.used

    def sample(self, balanced: bool = False) -> DaskShards[ModelFrame]:
        used = self.counts.used
        right = self.counts.right
        events = used - right
        # Where events are common, a plain sample has enough.
        balanced = balanced and used > self._size and 10 * events < used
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
        vars(fit)["concordance"] = found if self.counts.used <= self._size else SampledConcordance(*astuple(found))
        return fit


def _overview(frame: ModelFrame) -> tuple[Any, ...]:
    """Its counts, its last row, the sums of its columns, and the largest size in each column of each matrix."""
    largest = [np.maximum(x.max(axis=0), -x.min(axis=0))[None] for x in matrices(frame)]
    return astuple(Counts.of(frame)), int(frame.rows[-1]), frame.x.sum(axis=0), largest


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
        rows = None if mask is None else np.flatnonzero(mask)
        if len(values := values if rows is None else values[rows]):
            ends = [values.argmin(), values.argmax()]
            found += ends if rows is None else rows[ends].tolist()
    return np.array(found, dtype=np.intp)


def _draw(frame: ModelFrame, rates: np.ndarray) -> tuple[ModelFrame, int]:
    """Rows drawn at the `rates` of censored rows and of events, then the extreme ones; and the number drawn."""
    n = len(frame.y)
    if rates.min() == 1:
        return frame, n
    # The seed comes from the rows, so that the order of the partitions does not matter.
    random = np.random.default_rng(zlib.crc32(frame.y.lower[:1000].tobytes() + frame.x[:10].tobytes(), n))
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
