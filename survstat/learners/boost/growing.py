"""Regression trees, which LightGBM grows from our gradients and curvatures."""

import multiprocessing
import os
import sys
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from survstat._util.extras import require
from survstat.learners.boost.binning import (
    LEAST_IN_BIN,
    RARE,
    HiddenGroups,
    ValueCounts,
    bin_count,
    bin_sample,
    count_values,
    rare_groups,
)
from survstat.learners.boost.learner import AdditiveFunction, BaseLearner, Booster
from survstat.learners.boost.levels import MANY_LEVELS, LevelGate
from survstat.learners.boost.trees import BoostedTrees

SEEDS = 2**31  # LightGBM takes those below this
_MOST_LEAVES = 255
_LONGEST_LEAF_STEP = 3  # on the scale of a log hazard: beyond it, the loss is far from its quadratic approximation
_CELLS_PER_THREAD = 250_000  # that a tree reads. With fewer, threads save little, and lose much on a busy machine
# LightGBM takes what is below 1e-35 for 0, so a column whose largest value is outside this range is rescaled.
_SAFE_SIZES = (1e-10, 1e30)
_IMPORTED_BY = os.getpid()
_LARGEST = np.finfo(float).max


class TreeOptions(NamedTuple):
    """`survboost`'s arguments for trees, checked and with their defaults."""

    max_depth: int
    min_leaf: int
    subsample: float
    colsample: float
    ridge: float
    splits: str
    trend: bool


class Schedule(NamedTuple):
    """Each score gets a tree in one of `every` so many rounds. Those that act alike at all times get one in each."""

    rate: float
    every: np.ndarray


def _may_use_threads() -> bool:
    """Whether LightGBM's OpenMP can start threads safely.

    In a forked process it waits for ever for its parent's threads, and a worker of `multiprocessing` may have been
    forked before this module was imported. On macOS, PyTorch brings a second OpenMP, and the two crash together.
    """
    forked = os.getpid() != _IMPORTED_BY or multiprocessing.parent_process() is not None
    return not forked and sys.platform != "darwin"


class TreeLearner(BaseLearner):
    """The columns in LightGBM's bins, which owe nothing to the response, so that every fold can use them.

    Parameters
    ----------
    x : ndarray
        The design matrix.
    order, columns : ndarray
        Its rows and columns to use.
    categories : collection of int
        Its columns that hold the codes of levels.
    schedule : Schedule
    directions : ndarray
        By column of `x`, the way in which the steady scores must move as it rises, or 0. The other scores ignore such
        a column, since they raise the hazard at some times and lower it at others.
    guarded : bool
        Whether to limit each leaf's Newton step.

    Attributes
    ----------
    exponents : ndarray
        By column of `x`, the power of two by which it was divided, which changes no comparison.
    missing_codes : dict
        For a factor that is rarely missing, the code of the level that stands for that. LightGBM can split off a
        level, but a missing value only joins what is left.
    level_codes : dict
        By position in `columns`, for each factor that has many levels, the level of each row. 0 is missing.
    """

    def __init__(
        self,
        x: np.ndarray,
        order: np.ndarray,
        columns: np.ndarray,
        categories: Collection[int],
        schedule: Schedule,
        directions: np.ndarray,
        guarded: bool,
        options: TreeOptions,
        threads: int,
    ) -> None:
        self.lightgbm = require("lightgbm", "survboost with learner='tree'")
        self.columns = columns
        self.schedule = schedule
        self.directions = directions[columns]
        categories = {j for j in categories if not directions[j]}  # two levels, which can as well be numbers
        self.min_leaf = options.min_leaf
        cells = len(order) * options.subsample * len(columns) * options.colsample
        self.parameters = {
            "objective": "none",
            "metric": "none",
            "learning_rate": 1,
            "max_depth": options.max_depth,
            "num_leaves": min(2**options.max_depth, _MOST_LEAVES),
            "min_data_in_leaf": options.min_leaf,
            "min_data_per_group": options.min_leaf,
            "lambda_l2": options.ridge,
            "max_delta_step": _LONGEST_LEAF_STEP if guarded else 0,
            "bagging_fraction": options.subsample,
            "bagging_freq": int(options.subsample < 1),
            "feature_fraction": options.colsample,
            "extra_trees": options.splits == "random",
            "min_data_in_bin": LEAST_IN_BIN,
            "enable_bundle": False,  # which would judge from the sample alone that two rare flags never meet
            "feature_pre_filter": False,
            "data_random_seed": 1,
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": int(np.clip(cells // _CELLS_PER_THREAD, 1, threads)) if _may_use_threads() else 1,
            "verbosity": -1,
        }
        self.exponents = np.zeros(x.shape[1], dtype=int)
        self.missing_codes: dict[int, int] = {}
        values = np.empty((len(columns), len(order)))
        for j, column in zip(columns.tolist(), values, strict=True):
            x[:, j].take(order, out=column, mode="clip")
            size = max(np.fmax.reduce(column, initial=0), -np.fmin.reduce(column, initial=0))
            if j in categories:
                missing = np.isnan(column)
                if options.min_leaf <= np.count_nonzero(missing) < RARE * len(column):
                    self.missing_codes[j] = int(size) + 1
                    column[missing] = self.missing_codes[j]
            elif size and not _SAFE_SIZES[0] < size < _SAFE_SIZES[1]:
                self.exponents[j] = np.frexp(size)[1]
                np.ldexp(column, -self.exponents[j], out=column)

        coded = [k for k, j in enumerate(columns.tolist()) if j in categories]
        counted = count_values(values, coded)
        self.level_codes = {
            k: np.nan_to_num(values[k] + 1).astype(np.intp) for k in coded if len(counted[k][0]) > MANY_LEVELS
        }
        self.rare_groups = rare_groups(values, counted, options.min_leaf)
        self.data = self._binned(values, counted, coded) if len(columns) else None

    def _binned(self, values: np.ndarray, counted: list[ValueCounts], coded: list[int]) -> Any:
        """LightGBM's data set for `values`, which is columns x rows, or None if no column can be split."""
        sample = bin_sample(values, counted, coded)
        bins = [bin_count(values.shape[1])] * len(values)
        for k in coded:  # with fewer bins than levels, LightGBM pools the rarest
            bins[k] = max(len(np.unique(sample[k])) + 1, bins[k])
        self.parameters |= {"max_bin_by_feature": bins, "bin_construct_sample_cnt": sample.shape[1]}
        options = {"categorical_feature": coded, "params": self.parameters}
        reference = None if sample is values else self.lightgbm.Dataset(sample.T, **options)
        data = self.lightgbm.Dataset(values.T, reference=reference, **options).construct()
        return data if any(data.feature_num_bin(k) > 1 for k in range(len(values))) else None

    def booster(self, train: np.ndarray | None, held: np.ndarray, weights: np.ndarray, seed: int) -> Booster:
        return _TreeBooster(self, train, held, seed)


def _running_scores(evaluate: Callable[..., Any]) -> np.ndarray:
    """The running sums that LightGBM keeps, which it shows only to a metric."""
    seen = []

    def metric(scores: np.ndarray, data: Any) -> list[Any]:
        seen.append(scores)
        return []

    evaluate(metric)
    return seen[0]


def _positions_among(train: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Where those of `rows` that are among the rising `train` stand in it."""
    places = train.searchsorted(rows).clip(max=len(train) - 1)
    return places[train[places] == rows]


class _TreeSplit(NamedTuple):
    """A split as `BoostedTrees` describes it."""

    leaf: int
    column: int
    missing_moves: bool
    threshold: float
    staying: list[int]
    gain: float


class _ScoreTrees:
    """The trees of one score. `rows` and `held` are LightGBM's data sets, and `train` the positions of the first."""

    def __init__(
        self, learner: TreeLearner, score: int, rows: Any, held: Any, train: np.ndarray | slice, seed: int
    ) -> None:
        self._learner = learner
        self._train = train
        steady = learner.schedule.every[score] == 1
        self._usable = np.ones(len(learner.columns), bool) if steady else learner.directions == 0
        self._in_use = np.ones(len(learner.columns), bool)
        self._gates: dict[int, LevelGate] | None = None
        parameters = learner.parameters | {"seed": seed}
        if steady and learner.directions.any():
            parameters["monotone_constraints"] = learner.directions.tolist()
        self.booster = learner.lightgbm.Booster(parameters, rows)
        if held is not None:
            self.booster.add_valid(held, "held")

    def grow(self, gradient: np.ndarray, curvature: np.ndarray) -> None:
        """Add a tree, unless LightGBM finds no split."""
        if self._gates is None:
            codes = self._learner.level_codes
            self._gates = {k: LevelGate(own[self._train], gradient, curvature) for k, own in codes.items()}
        in_use = self._usable.copy()
        for k, gate in self._gates.items():
            in_use[k] &= gate.is_open(gradient)
        if (in_use != self._in_use).any():
            self.booster.reset_parameter({"feature_contri": in_use.astype(int).tolist()})
            self._in_use = in_use
        self.booster.update(fobj=lambda *_: (gradient, curvature))


class _TreeBooster(Booster):
    def __init__(self, learner: TreeLearner, train: np.ndarray | None, held: np.ndarray, seed: int) -> None:
        self._learner = learner
        n_scores = len(learner.schedule.every)
        self._own: np.ndarray | None = None
        self._held = np.zeros((n_scores, len(held)))
        self._rare_groups = [rows if train is None else _positions_among(train, rows) for rows in learner.rare_groups]
        self._hidden: HiddenGroups | None = None
        self._by_score = []
        data = learner.data
        if data is not None:
            rows = data if train is None else data.subset(train.tolist())
            others = data.subset(held.tolist()) if len(held) else None
            positions = slice(None) if train is None else train
            self._by_score = [
                _ScoreTrees(learner, k, rows, others, positions, (seed + k) % SEEDS) for k in range(n_scores)
            ]
        # Each score's trees after each round. LightGBM drops one that finds no split.
        self._kept = [[0] * len(self._by_score)]

    def step(self, gradient: np.ndarray, curvature: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        schedule = self._learner.schedule
        if self._hidden is None or self._own is None:
            self._hidden = HiddenGroups(self._rare_groups, curvature, self._learner.min_leaf)
            self._own = np.zeros_like(gradient)
        curvature = self._hidden.shown(curvature)
        own = self._own = self._own.copy()
        held = self._held = self._held.copy()
        kept = self._kept[-1].copy()
        for k, trees in enumerate(self._by_score):
            if (len(self._kept) - 1) % schedule.every[k] == schedule.every[k] // 2:
                trees.grow(gradient[k], curvature[k])
                kept[k] = trees.booster.current_iteration()
                np.multiply(_running_scores(trees.booster.eval_train), schedule.rate, out=own[k])
                if held.size:
                    np.multiply(_running_scores(trees.booster.eval_valid), schedule.rate, out=held[k])
        self._kept.append(kept)
        return own, held

    def _splits(self, nodes: list[dict[str, Any]]) -> Iterator[_TreeSplit]:
        """The splits of one of LightGBM's trees. `nodes` begins with its root, and is left holding its leaves."""
        learner = self._learner
        for leaf, node in enumerate(nodes):
            while "split_feature" in node:
                column = int(learner.columns[node["split_feature"]])
                stays = node["left_child"]
                moves = node["right_child"]
                if node["decision_type"] == "==":
                    levels = set(map(int, str(node["threshold"]).split("||")))
                    missing_code = learner.missing_codes.get(column)
                    if missing_code in levels:  # a missing value always moves, so the sides change places
                        levels = set(range(missing_code)) - levels
                        stays, moves = moves, stays
                    yield _TreeSplit(leaf, column, True, 0.0, sorted(levels), node["split_gain"])
                else:
                    threshold = node["threshold"]
                    missing_moves = not node["default_left"] if node["missing_type"] == "NaN" else threshold < 0
                    yield _TreeSplit(leaf, column, missing_moves, threshold, [], node["split_gain"])
                nodes.append(moves)
                node = nodes[leaf] = stays

    def result(self, rounds: int) -> tuple[list[AdditiveFunction], np.ndarray]:
        learner = self._learner
        rate = learner.schedule.rate
        dumped = [
            (score, tree)
            for score, (own, kept) in enumerate(zip(self._by_score, self._kept[rounds], strict=True))
            for tree in (own.booster.dump_model(kept)["tree_info"] if kept else [])
        ]
        trees = []
        splits = []
        leaves = []
        gains = np.zeros(len(learner.exponents))
        for score, tree in dumped:
            nodes = [tree["tree_structure"]]
            for split in self._splits(nodes):
                splits.append(split)
                gains[split.column] += split.gain * rate
            if len(nodes) > 1:
                trees.append((score, len(nodes) - 1))
                leaves += [node["leaf_value"] * rate for node in nodes]
        table = np.array([(s.leaf, s.column, s.missing_moves, len(s.staying)) for s in splits], np.intp).reshape(-1, 4)
        with np.errstate(over="ignore"):
            thresholds = np.ldexp(np.array([s.threshold for s in splits], float), learner.exponents[table[:, 1]])
        function = BoostedTrees(
            trees=np.array(trees, np.intp).reshape(-1, 2),
            splits=table,
            thresholds=thresholds.clip(-_LARGEST, _LARGEST),
            levels=np.array([level for split in splits for level in split.staying], float),
            leaves=np.array(leaves, float),
        )
        return [function], gains
