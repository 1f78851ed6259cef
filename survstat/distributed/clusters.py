"""The middle of the sandwich, for clusters whose rows may be in any partitions."""

import numpy as np

from survstat.distributed.cuts import deal, slab_count
from survstat.distributed.frames import end_to_end
from survstat.distributed.spread import DaskShards

Totals = tuple[np.ndarray, np.ndarray]  # keys, and their scores as coefficients x keys


def by_key(keys: np.ndarray, scores: np.ndarray) -> Totals:
    distinct, codes = np.unique(keys, return_inverse=True)
    return distinct, np.array([np.bincount(codes, row) for row in scores]).reshape(len(scores), len(distinct))


def _split(totals: Totals, count: int) -> list[list]:
    return deal((totals[0] % count).astype(np.intp), count, *totals)


def _products(pieces: list[list], _: int) -> np.ndarray:
    scores = by_key(*map(end_to_end, zip(*pieces, strict=True)))[1]
    return scores @ scores.T


def cluster_spread(totals: DaskShards[Totals], size: int) -> np.ndarray:
    """The cross-products of the scores, added up by key on the workers. They take up at most `size` bytes."""
    count = slab_count(totals.count, size)
    return totals.map(_split, count).exchange(count, _products).sum(np.asarray)
