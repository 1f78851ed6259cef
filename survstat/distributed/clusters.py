"""The middle of the sandwich, for clusters whose rows may be in any partitions."""

import numpy as np

from survstat.distributed.cuts import deal, sorted_partition_count
from survstat.distributed.frames import end_to_end
from survstat.distributed.shards import DaskShards
from survstat.results.variance import score_crossproduct

Totals = tuple[np.ndarray, np.ndarray]  # distinct keys, and their scores as coefficients x keys


def by_key(keys: np.ndarray, scores: np.ndarray) -> Totals:
    """The `scores` (coefficients x rows) added up within each of the rows' `keys`."""
    distinct, codes = np.unique(keys, return_inverse=True)
    return distinct, np.array([np.bincount(codes, row) for row in scores]).reshape(len(scores), len(distinct))


def _split(totals: Totals, count: int) -> list[list]:
    return deal((totals[0] % count).astype(np.intp), count, *totals)


def _products(pieces: list[list], _: int) -> np.ndarray:
    keys, scores = map(end_to_end, zip(*pieces, strict=True))
    return score_crossproduct(by_key(keys, scores)[1])


def cluster_crossproduct(totals: DaskShards[Totals], size: int) -> np.ndarray:
    """The cross-products of the scores, added up by key on the workers. They take up at most `size` bytes."""
    count = sorted_partition_count(totals.count, size)
    return totals.map(_split, count).exchange(count, _products).sum(np.asarray)
