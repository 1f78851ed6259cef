"""`survtree`: from a formula and a frame to a fit."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from survstat._util.arguments import choice, generator, number
from survstat._util.progress import Progress
from survstat._util.threads import ThreadPool
from survstat.data.holdout import validation_folds
from survstat.data.types import Data, PerRow
from survstat.fitting.declaration import Call
from survstat.formula import ModelFrame
from survstat.learners.trees.growing import SEED_RANGE
from survstat.learners.trees.inputs import TREES, read_max_time, read_rows, read_rule, shared_fields
from survstat.learners.trees.leaves import Leaves
from survstat.learners.trees.pruning import PENALTIES, SMOOTHINGS, PrunableTree, choose, cross_validate
from survstat.learners.trees.smoothing import price_grid
from survstat.learners.trees.tree import TreeFit
from survstat.results.fit import Env

if TYPE_CHECKING:
    pass

_BINS = {"logrank": 1024, "kl": 128}  # of a number. A KL cut has up to 15 logs to take, so it gets fewer
_FOLDS = 5
_ENOUGH_HELD_OUT = 10_000  # rows, after which no further fold is used
_LEAST_LEAF = 10  # rows, by default
# Kaplan-Meier leaves have a likelihood only when coarse and smoothed: by so many events' worth of their parent's curve.
_SCORED_SLOTS = 8
_SCORED_EVENTS = 20


@TREES
def survtree(
    call: Call,
    formula: str,
    data: Data,
    split: str = "logrank",
    *,
    min_leaf: int | None = None,
    max_depth: int | None = None,
    penalty: float | str | None = None,
    smoothing: float | None = None,
    max_time: float | None = None,
    crossing: float | None = None,
    keep_missing: bool = False,
    weights: PerRow | None = None,
    subset: PerRow | None = None,
    env: Env = None,
    seed: int | None = 0,
    n_jobs: int | None = None,
    verbose: bool | None = False,
) -> TreeFit:
    """Grow a survival tree on right-censored times, with or without delayed entry and competing risks.

    Parameters
    ----------
    formula : str
        As in R: "Surv(time, status) ~ age + sex". `cluster()` keeps rows together in cross-validation.
    data : DataFrame
        A frame, a dict of columns or a list of records.
    split : {"logrank", "kl"}
        The statistic of a split. "kl" groups categories by k-means on Kullback-Leibler divergence.
    min_leaf : int, optional
        The fewest rows in a leaf, whatever their weights. By default it grows with the rows and the censoring.
    max_depth : int, optional
        The most splits on the way to a leaf.
    penalty : float or "cv", optional
        Prune the branches whose splits earn less than this, on average, on the scale of a chi-square. "cv" chooses it
        by cross-validation, and is the default unless `min_leaf` or `max_depth` is given.
    smoothing : float, optional
        How many rows' worth of its parent's curve joins each node's. 0 gives Kaplan-Meier leaves, the default for
        "logrank". For "kl" it is chosen by cross-validation.
    max_time : float, optional
        With smoothing, the largest possible time or price. What follow-up leaves over is spread up to it.
    crossing : float, optional
        The weight, beside the log-rank statistic's 1, of differences that change with time. By default 0.
    keep_missing : bool
        Whether to use rows with missing covariates, and to predict for those: each split learns where they go. A new
        level then counts as missing.
    weights : str or array-like, optional
        Case weights, as a column name or an array. They are sampling weights, whose scale does not matter.
    subset : str or array-like, optional
        The rows to use, as a column name, a mask or positions.
    env : mapping, optional
        Outside variables and functions that the formula names.
    seed : int or None
        For the folds and the starts of k-means.
    n_jobs : int, optional
        The most threads; by default one for each core. Results do not depend on it.
    verbose : bool or None
        True shows progress at once, False once the work has taken two seconds, and None never.

    Returns
    -------
    TreeFit
        It has `summary`, `plot`, `nodes`, `leaf`, `predict`, `curves` and `save`.

    See Also
    --------
    survforest : Hundreds of trees, which predict better.

    References
    ----------
    LeBlanc and Crowley (1993). Survival trees by goodness of split. Journal of the American Statistical Association 88.

    Wang, Ren, Zhang, Wang and Yu (2016). Functional bid landscape forecasting for display advertising. ECML PKDD.

    Examples
    --------
    >>> import survstat as ss
    >>> veteran = ss.datasets.load("veteran")
    >>> fit = ss.survtree("Surv(time, status) ~ karno + age", veteran, max_depth=1)
    >>> fit.nodes["condition"].tolist()
    ['all', 'karno <= 45', 'karno > 45']
    """
    rule = read_rule(split, min_leaf, max_depth, crossing, 0)
    random = generator(seed)
    thread_pool = ThreadPool(n_jobs)
    penalties = _penalties("cv" if penalty is None and min_leaf is None and max_depth is None else penalty)
    if smoothing is not None:
        smoothings: tuple[float, ...] = (number("smoothing", smoothing, least=0),)
    else:
        smoothings = SMOOTHINGS if rule.split == "kl" else (0.0,)
    frame, sample = read_rows(call, _BINS[rule.split])
    smoothed = smoothings[0] > 0
    competing = bool(frame.y.causes)
    everyone = np.ones(len(sample), bool)
    end = read_max_time(max_time, smoothed, sample)
    stream = int(random.integers(SEED_RANGE))
    rows_per_event = len(sample) / np.count_nonzero(sample.cause)
    if min_leaf is None:
        rule = replace(rule, min_leaf=max(_LEAST_LEAF, round(np.sqrt(len(sample) * rows_per_event) / 2)))
    scored = price_grid(sample, end) if smoothed else sample.coarsened(_SCORED_SLOTS)
    held_out = _held_out(frame, random, sample.order) if len(penalties) * len(smoothings) > 1 else []

    cv = None
    penalty = penalties[-1]
    smoothing = smoothings[0]
    with thread_pool, Progress(len(held_out) + 1, "survtree", verbose, "tree") as progress:

        def grow(bag: np.ndarray) -> PrunableTree:
            tree = PrunableTree.grow(sample, rule, bag, stream)
            progress.advance()
            return tree

        bags = [everyone, *(~out for out in held_out)]
        tree, *others = thread_pool.map(lambda k: grow(bags[k]), len(bags))
        if others:
            scoring = smoothings if smoothed else [_SCORED_EVENTS * rows_per_event]
            losses = cross_validate(others, scored, held_out, penalties, scoring, thread_pool)
            held_weight = float(sum(sample.weight[out].sum() for out in held_out))
            row, column = choose(losses, held_weight, penalties, frame.x.shape[1])
            smoothing = smoothings[row]
            penalty = penalties[column]
            cv = pd.DataFrame(losses.T, pd.Index(penalties, name="penalty"), pd.Index(smoothings, name="smoothing"))

    tree = tree if penalty is None else tree.pruned(penalty)
    nodes = tree.route(sample.bins)[0]
    if smoothed:
        hazards = tree.hazards(tree.tallies(scored, nodes), smoothing, end is not None)
        leaves = Leaves.from_hazards(scored.times, hazards[tree.is_leaf], competing)
    else:
        leaves = Leaves.product_limit(sample, (tree.is_leaf.cumsum() - 1)[nodes], competing)
    event = sample.cause > 0
    parts = (everyone, event, sample.weight * event, sample.weight * sample.expected.sum(axis=1))
    gains = np.bincount(tree.splits[:, 0] + 1, np.maximum(tree.gains, 0), frame.x.shape[1] + 1)[1:]
    return TreeFit(
        call=call.text,
        min_leaf=rule.min_leaf,
        penalty=penalty,
        smoothing=smoothing or None,
        cv=cv,
        _tree=tree,
        _leaves=leaves,
        _totals=tree.add_up(np.column_stack([np.bincount(nodes, part, len(tree.splits)) for part in parts])),
        **shared_fields(frame, sample, rule, gains),
    )


def _penalties(penalty: float | str | None) -> tuple[float | None, ...]:
    """The penalties to choose among. None is no pruning."""
    if isinstance(penalty, str):
        choice("penalty", penalty, ["cv"])
        return PENALTIES
    return (None if penalty is None else number("penalty", penalty, least=0, finite=False),)


def _held_out(frame: ModelFrame, random: np.random.Generator, order: np.ndarray) -> list[np.ndarray]:
    """A mask for each fold that is used, in the order of the sample."""
    folds = validation_folds(frame, _FOLDS, random)[order]
    masks = [folds == k for k in range(_FOLDS)]
    usable = [mask for mask in masks if mask.any() and not mask.all()]
    return usable[: math.ceil(_ENOUGH_HELD_OUT * _FOLDS / len(folds))]
