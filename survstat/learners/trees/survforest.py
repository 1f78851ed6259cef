"""`survforest`: from a formula and a frame to a fit."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from survstat._util.arguments import generator, number, whole
from survstat._util.errors import InputError
from survstat._util.progress import Progress
from survstat._util.threads import ThreadPool
from survstat.data.types import Data, PerRow
from survstat.fitting.declaration import Call
from survstat.learners.trees import smoothing, tuning
from survstat.learners.trees.bins import MOST_BINS
from survstat.learners.trees.forest import ForestFit
from survstat.learners.trees.growing import SEED_RANGE, ForestGrower
from survstat.learners.trees.index import IndexFitter
from survstat.learners.trees.inputs import TREES, read_max_time, read_rows, read_rule, shared_fields
from survstat.learners.trees.sample import BinnedSample, hazards
from survstat.learners.trees.structure import GrowthRule
from survstat.results.fit import Env

if TYPE_CHECKING:
    pass

MOST_TREES = 100_000
MOST_ENTRIES = 500_000_000  # rows x trees, which set a forest's memory
_USUAL_ENTRIES = 5_000_000  # the same by default, within these numbers of trees
_USUAL_TREES = (100, 500)
_BINS = 255  # of a number. Cuts are random, so more would add nothing
_SLOTS = 1000  # times at which curves step
_TRIAL_SLOTS = 100  # the same in a trial forest, whose Brier score reads only 20
_CROSSING = 0.3
_PRIOR = {"logrank": 0.002, "kl": 0.03}  # the weight of all the rows' curve in a leaf, whose own rows have 1


@TREES
def survforest(
    call: Call,
    formula: str,
    data: Data,
    split: str = "logrank",
    *,
    n_trees: int | None = None,
    mtry: int | None = None,
    min_leaf: int | None = None,
    max_depth: int | None = None,
    n_cuts: int | None = None,
    oblique: float | None = None,
    crossing: float | None = None,
    sample_fraction: float = 0.6,
    max_time: float | None = None,
    keep_missing: bool = False,
    weights: PerRow | None = None,
    subset: PerRow | None = None,
    env: Env = None,
    seed: int | None = 0,
    n_jobs: int | None = None,
    verbose: bool | None = False,
) -> ForestFit:
    """Grow a random survival forest on right-censored times, with or without delayed entry and competing risks.

    Unless `min_leaf` is given, it is chosen out of bag, with whichever of `mtry`, `n_cuts` and `oblique` are not given.
    So is the smoothness of the curves.

    Parameters
    ----------
    formula : str
        As in R: "Surv(time, status) ~ age + sex". With `cluster()`, whole clusters are drawn for each tree.
    data : DataFrame
        A frame, a dict of columns or a list of records.
    split : {"logrank", "kl"}
        The statistic of a split. "kl" groups categories by k-means on Kullback-Leibler divergence.
    n_trees : int, optional
        By default 500, falling to 100 between 10,000 and 50,000 rows.
    mtry : int, optional
        The columns tried at each node, a factor being one. Without a search, the root of their number. With
        `oblique=1` it may be 0, so that every split is on the index.
    min_leaf : int, optional
        The fewest of a tree's rows in a leaf, whatever their weights.
    max_depth : int, optional
        The most splits on the way to a leaf.
    n_cuts : int, optional
        The random cuts tried on each number; 255 tries them all. Without a search, 3.
    oblique : float, optional
        The chance that a node also tries its tree's linear index of all columns. Without a search, 0.5.
    crossing : float, optional
        The weight, beside the log-rank statistic's 1, of differences that change with time. By default 0.3.
    sample_fraction : float
        The share of the rows, or clusters, that each tree draws without replacement.
    max_time : float, optional
        With "kl", the largest possible time or price. What follow-up leaves over is spread up to it.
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
        For every random draw.
    n_jobs : int, optional
        The most threads, in predicting too; by default one for each core. Results do not depend on it.
    verbose : bool or None
        True shows progress at once, False once the work has taken two seconds, and None never.

    Returns
    -------
    ForestFit
        It has `summary`, `predict`, `curves`, `importance`, out-of-bag scores such as `oob_concordance`, and `save`.

    See Also
    --------
    survtree : One tree, which can be read.
    survboost : Trees that are boosted, not averaged.

    References
    ----------
    Ishwaran, Kogalur, Blackstone and Lauer (2008). Random survival forests. Annals of Applied Statistics 2.

    Hothorn, Lausen, Benner and Radespiel-Tröger (2004). Bagging survival trees. Statistics in Medicine 23.

    Examples
    --------
    >>> import survstat as ss
    >>> veteran = ss.datasets.load("veteran")
    >>> fit = ss.survforest("Surv(time, status) ~ karno + age", veteran, n_trees=100, min_leaf=10)
    >>> fit.curves({"karno": [30, 80], "age": [60, 60]}).survival([30]).round(1).tolist()
    [[0.3], [1.0]]
    """
    rule = read_rule(split, min_leaf, max_depth, crossing, _CROSSING)
    random = generator(seed)
    thread_pool = ThreadPool(n_jobs)
    fraction = number("sample_fraction", sample_fraction, least=0, most=1)
    if not fraction:
        raise InputError("sample_fraction must be above 0")
    if fraction == 1 and min_leaf is None:
        raise InputError("sample_fraction=1 leaves no rows out of bag to choose min_leaf by: give min_leaf")
    frame, sample = read_rows(call, _BINS)
    n, p = frame.x.shape
    end = read_max_time(max_time, rule.split == "kl", sample)
    if n_trees is None:
        n_trees = int(np.clip(_USUAL_ENTRIES // n, *_USUAL_TREES))
    n_trees = whole("n_trees", n_trees, least=1, most=MOST_TREES)
    if n * n_trees > MOST_ENTRIES:
        raise InputError(f"{n:,} rows x {n_trees:,} trees pass the limit of {MOST_ENTRIES:,}: lower n_trees")

    def styled(style: tuning.SplitStyle) -> GrowthRule:
        """The style, with whatever the user gave in its place."""
        chance = style.oblique if oblique is None else number("oblique", oblique, least=0, most=1)
        chance = chance if p > 1 else 0.0
        least = int(chance < 1)  # a node that may not try the index must try a column
        columns = min(max(int(np.ceil(style.breadth * p**0.5)), least), p)
        return replace(
            rule,
            mtry=columns if mtry is None else whole("mtry", mtry, least=min(int(oblique != 1 or p < 2), p), most=p),
            n_cuts=style.n_cuts if n_cuts is None else whole("n_cuts", n_cuts, least=1, most=MOST_BINS),
            oblique=chance,
        )

    def grower_for(sample: BinnedSample, rules: list[GrowthRule], rough: bool = False) -> ForestGrower:
        tally = sample.tally()
        overall = smoothing.root_hazards(tally, end is not None) if rule.split == "kl" else hazards(tally)
        index_fitter = IndexFitter(sample) if any(rule.oblique for rule in rules) else None
        prior = _PRIOR[rule.split] * smoothing.as_tally(overall)
        return ForestGrower(sample, prior, fraction, int(random.integers(SEED_RANGE)), index_fitter, rough)

    rules = [styled(tuning.USUAL)]
    counts = np.array([n_trees])
    losses = np.full(1, np.nan)
    with thread_pool, Progress(n_trees, "survforest", verbose, "tree") as progress:
        if min_leaf is None:
            trial = sample.thinned(tuning.TRIAL_ROWS).coarsened(_TRIAL_SLOTS)
            rules = [replace(styled(style), min_leaf=tuning.usual_leaf(trial)) for style in tuning.STYLES]
            rules, counts, losses = tuning.search(grower_for(trial, rules), rules, n_trees, thread_pool, progress)
            growth = (n / len(trial)) ** tuning.LEAF_GROWTH
            rules = [replace(rule, min_leaf=round(rule.min_leaf * growth)) for rule in rules]
        plan = [(rule, int(count)) for rule, count in zip(rules, counts, strict=True) if count]
        rough = rule.split == "logrank" and len(sample.times) > _SLOTS
        sample = smoothing.price_grid(sample, end) if rule.split == "kl" else sample.coarsened(_SLOTS)
        grown = grower_for(sample, [rule for rule, _ in plan], rough).grow(plan, thread_pool, progress.advance)
        if min_leaf is None and rule.split == "logrank":
            grown = tuning.smoothed(grown, sample, thread_pool)
    return ForestFit(
        call=call.text,
        _ensemble=grown.ensemble,
        _settings=np.column_stack([[(r.min_leaf, r.mtry, r.n_cuts, r.oblique) for r in rules], counts, losses]),
        _sample=sample,
        _bags=grown.bags,
        _n_jobs=n_jobs,
        **shared_fields(frame, sample, rule, grown.gains),
    )
