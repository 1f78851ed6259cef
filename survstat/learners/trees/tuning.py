"""Choosing a forest's settings from the out-of-bag loss of small trial forests.

On small data the best trial is often best by luck. So the forest is a mixture: each trial's settings get a share of
the trees that falls with its distance from the best, in standard errors.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from survstat._util.progress import Progress
from survstat._util.threads import ThreadPool
from survstat.learners.trees.ensemble import Nursery
from survstat.learners.trees.holdout import Brier
from survstat.learners.trees.sample import Sample
from survstat.learners.trees.structure import Rule

TRIAL_ROWS = 10_000
LEAF_GROWTH = 1 / 3  # the best leaf grows about as this power of the rows
_TEMPERATURE = 0.7  # standard errors
_LEAST_SHARE = 0.04


@dataclass(frozen=True)
class Style:
    """How greedy the splits are."""

    breadth: float  # mtry, in square roots of the number of columns
    n_cuts: int
    oblique: float


USUAL = Style(1, 3, 0.5)
STYLES = (Style(0.5, 2, 0.5), Style(2, 6, 0.5), Style(1, 2, 0), Style(2.5, 6, 0))


def usual_leaf(sample: Sample) -> int:
    """It is larger where events are rare."""
    leaf = len(sample) ** LEAF_GROWTH * np.sqrt(len(sample) / np.count_nonzero(sample.cause))
    return max(round(min(leaf, len(sample) / 8)), 2)


def _row_losses(nursery: Nursery, brier: Brier, n_trees: int, thread_pool: ThreadPool, rule: Rule) -> np.ndarray:
    """What each row would lose with endless trees: the product of its errors under two halves of the forest."""
    grown = nursery.grow([(rule, n_trees)], thread_pool, lambda _: None)
    ensemble = grown.ensemble
    size = grown.ensemble.block

    def block(k: int) -> np.ndarray:
        part = slice(k * size, (k + 1) * size)
        leaves = ensemble.leaves(nursery.sample.bins[brier.rows[part]], grown.bags[brier.rows[part]])
        one, other = (brier.errors(part, partial(ensemble.pool, half)) for half in (leaves[::2], leaves[1::2]))
        return (one * other).sum(axis=(0, 2))

    return np.concatenate(thread_pool.map(block, -(-len(brier.rows) // size)))


def search(
    nursery: Nursery, rules: list[Rule], n_trees: int, thread_pool: ThreadPool, progress: Progress
) -> tuple[list[Rule], np.ndarray, np.ndarray]:
    """Try `rules`, then the best two with leaves doubled or halved for as long as that helps.

    Returns all that were tried, their shares of `n_trees`, and their losses.
    """
    sample = nursery.sample
    tried = dict[Rule, np.ndarray]()
    brier = Brier(sample, TRIAL_ROWS)
    size = 64 if len(sample) <= 3000 else 32

    @cache
    def loss(rule: Rule) -> float:
        tried[rule] = _row_losses(nursery, brier, size, thread_pool, rule)
        progress.advance(0)
        return float(np.float32(tried[rule].sum()))  # rounded, so that equal forests tie

    for start in sorted(dict.fromkeys(rules), key=loss)[:2]:
        for factor in (2, 0.5):
            rule = start
            while 2 <= (leaf := round(rule.min_leaf * factor)) <= len(sample) * nursery.fraction / 3:
                if loss(following := replace(rule, min_leaf=leaf)) >= loss(rule):
                    break
                rule = following
            if rule != start:
                break
    losses = np.array(list(tried.values()))
    return list(tried), _share_out(losses, sample.unit[brier.rows], n_trees), losses.sum(axis=1)


def _share_out(losses: np.ndarray, units: np.ndarray, n_trees: int) -> np.ndarray:
    """The trees for each trial. `losses` is trials x rows, and rows in one of `units` are not independent."""
    gaps = losses - losses[losses.sum(axis=1).astype(np.float32).argmin()]
    by_unit = np.array([np.bincount(units, gap) for gap in gaps])
    error = max(float(np.median(by_unit.std(axis=1))) * np.sqrt(by_unit.shape[1]), 1e-9)
    shares = np.exp(-np.maximum(gaps.sum(axis=1), 0) / error / _TEMPERATURE)
    shares[shares < min(_LEAST_SHARE * shares.sum(), shares.max())] = 0
    return np.diff(np.floor(shares.cumsum() / shares.sum() * n_trees + 0.5001), prepend=0).astype(int)
