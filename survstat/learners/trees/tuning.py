"""Choosing a forest's settings from the out-of-bag loss of small trial forests.

On small data the best trial is often best by luck. So the forest is a mixture: each trial's settings get a share of
the trees that falls with its distance from the best, in standard errors.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from survstat._util.progress import Progress
from survstat._util.threads import ThreadPool
from survstat.learners.trees.brier import HeldOutBrier
from survstat.learners.trees.ensemble import Ensemble
from survstat.learners.trees.growing import ForestGrower, GrownForest
from survstat.learners.trees.sample import BinnedSample
from survstat.learners.trees.structure import GrowthRule

TRIAL_ROWS = 10_000  # in a trial forest, which is enough to rank settings
LEAF_GROWTH = 1 / 3  # the best leaf grows about as this power of the rows
_TEMPERATURE = 0.7  # standard errors from the best loss, at which a setting's share of the trees falls by e
_LEAST_SHARE = 0.04  # of the trees, below which a setting gets none
_LEAST_ERROR = 1e-9  # of a Brier score, for trials that all give the same forest
# Trees in a trial. Few rows give a noisier loss, and cheaper trees.
_TRIAL_TREES = 32
_TRIAL_TREES_FOR_FEW = 64
_FEW_ROWS = 3000
_PERIODS = (1, 4, 12)  # the numbers that are tried
_SMOOTHING_ROWS = 1500  # that judge them
_NUDGE = 1e-9  # so that rounding does not decide a slot's period
_REFINED = 2  # the best styles, whose leaves are then tuned


@dataclass(frozen=True)
class SplitStyle:
    """How greedy the splits are."""

    breadth: float  # mtry, in square roots of the number of columns
    n_cuts: int
    oblique: float


USUAL = SplitStyle(1, 3, 0.5)
_INDEX_ONLY = SplitStyle(0, 3, 1)  # for effects that are nearly linear
STYLES = (_INDEX_ONLY, SplitStyle(0.5, 2, 0.5), SplitStyle(2, 6, 0.5), SplitStyle(1, 2, 0), SplitStyle(2.5, 6, 0))


def usual_leaf(sample: BinnedSample) -> int:
    """The `min_leaf` from which the search starts. It is larger where events are rare."""
    leaf = len(sample) ** LEAF_GROWTH * np.sqrt(len(sample) / np.count_nonzero(sample.cause))
    return max(round(min(leaf, len(sample) / 8)), 2)


def _row_losses(
    grown: GrownForest,
    sample: BinnedSample,
    brier: HeldOutBrier,
    thread_pool: ThreadPool,
    variants: Sequence[Ensemble] = (),
) -> np.ndarray:
    """What each row would lose with endless trees: the product of its errors under two halves of the forest.

    The result has a row for the forest, and then one for each of its `variants`, which have the same trees.
    """
    size = grown.ensemble.block

    def block(k: int) -> list[np.ndarray]:
        part = slice(k * size, (k + 1) * size)
        leaves = grown.ensemble.leaves(sample.bins[brier.rows[part]], grown.bags[brier.rows[part]])
        losses = []
        for ensemble in (grown.ensemble, *variants):
            even = brier.errors(part, partial(ensemble.pool, leaves[::2]))
            odd = brier.errors(part, partial(ensemble.pool, leaves[1::2]))
            losses.append((even * odd).sum(axis=(0, 2)))
        return losses

    return np.hstack(thread_pool.map(block, math.ceil(len(brier.rows) / size)))


def search(
    grower: ForestGrower, rules: list[GrowthRule], n_trees: int, thread_pool: ThreadPool, progress: Progress
) -> tuple[list[GrowthRule], np.ndarray, np.ndarray]:
    """Try `rules`, then the best two with leaves doubled or halved for as long as that helps.

    Returns all that were tried, their shares of `n_trees`, and their losses.
    """
    sample = grower.sample
    tried = dict[GrowthRule, np.ndarray]()
    brier = HeldOutBrier(sample, TRIAL_ROWS)
    size = _TRIAL_TREES_FOR_FEW if len(sample) <= _FEW_ROWS else _TRIAL_TREES
    largest_leaf = len(sample) * grower.fraction / 3  # so that a tree can still split

    @cache
    def loss(rule: GrowthRule) -> float:
        grown = grower.grow([(rule, size)], thread_pool, lambda _: None)
        tried[rule] = _row_losses(grown, sample, brier, thread_pool)[0]
        progress.advance(0)
        return float(np.float32(tried[rule].sum()))  # rounded, so that equal forests tie

    for start in sorted(dict.fromkeys(rules), key=loss)[:_REFINED]:
        for factor in (2, 0.5):
            rule = start
            while True:
                following = replace(rule, min_leaf=round(rule.min_leaf * factor))
                if not 2 <= following.min_leaf <= largest_leaf or loss(following) >= loss(rule):
                    break
                rule = following
            if rule != start:
                break
    losses = np.array(list(tried.values()))
    return list(tried), _share_out(losses, sample.unit[brier.rows], n_trees), losses.sum(axis=1)


def _share_out(losses: np.ndarray, units: np.ndarray, n_trees: int) -> np.ndarray:
    """The trees for each trial. `losses` is trials x rows, and rows in one of `units` are not independent."""
    excess = losses - losses[losses.sum(axis=1).astype(np.float32).argmin()]
    by_unit = np.array([np.bincount(units, own) for own in excess])
    error = max(float(np.median(by_unit.std(axis=1))) * np.sqrt(by_unit.shape[1]), _LEAST_ERROR)
    shares = np.exp(-np.maximum(excess.sum(axis=1), 0) / error / _TEMPERATURE)
    shares[shares < min(_LEAST_SHARE * shares.sum(), shares.max())] = 0
    running = np.floor(shares.cumsum() / shares.sum() * n_trees + 0.5001)  # an exact half always rounds up
    return np.diff(running, prepend=0).astype(int)


def smoothed(grown: GrownForest, sample: BinnedSample, thread_pool: ThreadPool) -> GrownForest:
    """The forest with the number of periods that has the least out-of-bag loss, or as it is if that has less."""
    variants = [replace(grown.ensemble, periods=_periods(sample, count)) for count in _PERIODS]
    losses = _row_losses(grown, sample, HeldOutBrier(sample, _SMOOTHING_ROWS), thread_pool, variants).sum(axis=1)
    return replace(grown, ensemble=[grown.ensemble, *variants][losses.astype(np.float32).argmin()])


def _periods(sample: BinnedSample, count: int) -> np.ndarray:
    """Runs of slots with about equal events, as `Ensemble` takes them."""
    events = sample.tally()[:, 1:].sum(axis=1)
    period = np.minimum(np.floor((events.cumsum() - events / 2) / events.sum() * count + _NUDGE), count - 1)
    return np.flatnonzero(np.r_[True, np.diff(period) > 0, True]).astype(np.intc)
