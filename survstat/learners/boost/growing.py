"""Regression trees, which LightGBM grows from our gradients and curvatures."""

import multiprocessing
import os
import sys
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np

from survstat._util.extras import require
from survstat.learners.boost.binning import BINS, LEAST_IN_BIN, bin_sample, with_missing_level
from survstat.learners.boost.learner import Function, Grower, Learner
from survstat.learners.boost.trees import Trees

_MOST_LEAVES = 255
_CELLS_PER_THREAD = 250_000  # that a tree reads. With fewer, threads save little, and lose much on a busy machine
_IMPORTED_BY = os.getpid()
_LARGEST = np.finfo(float).max


class TreeOptions(NamedTuple):
    max_depth: int
    min_leaf: int
    subsample: float
    colsample: float
    ridge: float
    splits: str
    trend: bool


def _may_use_threads() -> bool:
    """Whether LightGBM's OpenMP can start threads safely.

    In a forked process it waits for ever for its parent's threads, and a worker of `multiprocessing` may have been
    forked before this module was imported. On macOS, PyTorch brings a second OpenMP, and the two crash together.
    """
    forked = os.getpid() != _IMPORTED_BY or multiprocessing.parent_process() is not None
    return not forked and sys.platform != "darwin"


class TreeLearner(Learner):
    """The columns in LightGBM's bins, which owe nothing to the response, so that every fold can use them.

    Args:
        x: The design. `order` has its rows to use, and `columns` its columns, of which `categories` hold codes.
        rates: The learning rate of each score.
        guarded: Whether to limit each leaf's Newton step.
    """

    def __init__(
        self,
        x: np.ndarray,
        order: np.ndarray,
        columns: np.ndarray,
        categories: Collection[int],
        rates: np.ndarray,
        guarded: bool,
        options: TreeOptions,
        threads: int,
    ) -> None:
        self.lightgbm = require("lightgbm", "survboost with learner='tree'")
        self.columns = columns
        self.rates = rates[:, None]
        self.width = x.shape[1]
        cells = len(order) * options.subsample * len(columns) * options.colsample
        self.parameters = {
            "objective": "none",
            "metric": "none",
            "num_class": len(rates),
            "learning_rate": 1,
            "max_depth": options.max_depth,
            "num_leaves": min(2**options.max_depth, _MOST_LEAVES),
            "min_data_in_leaf": options.min_leaf,
            "min_data_per_group": options.min_leaf,
            "lambda_l2": options.ridge,
            "max_delta_step": 3 if guarded else 0,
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
        # LightGBM takes what is below 1e-35 for 0. Scaling by a power of two changes no comparison.
        values = np.empty((len(columns), len(order)))
        self.exponents = np.zeros(len(columns), dtype=int)
        for k, (j, column) in enumerate(zip(columns.tolist(), values, strict=True)):
            x[:, j].take(order, out=column, mode="clip")
            size = max(np.fmax.reduce(column, initial=0), -np.fmin.reduce(column, initial=0))
            if j not in categories and size and not 1e-10 < size < 1e30:
                self.exponents[k] = np.frexp(size)[1]
                np.ldexp(column, -self.exponents[k], out=column)
        self.data = None
        self.n = len(order)
        if len(columns):
            coded = [k for k, j in enumerate(columns.tolist()) if j in categories]
            data = self._binned(values, coded)
            self.data = data if any(data.feature_num_bin(k) > 1 for k in range(len(columns))) else None

    def _binned(self, values: np.ndarray, coded: list[int]) -> Any:
        """LightGBM's data set for `values`, which is columns x rows."""
        sample = bin_sample(values, coded)
        if coded:
            sample = with_missing_level(sample, coded)
        bins = [BINS] * len(values)
        for k in coded:  # with fewer bins than levels, LightGBM pools the rarest
            bins[k] = max(len(np.unique(sample[k])) + 1, BINS)
        self.parameters |= {"max_bin_by_feature": bins, "bin_construct_sample_cnt": sample.shape[1]}
        options = {"categorical_feature": coded, "params": self.parameters}
        reference = None if sample is values else self.lightgbm.Dataset(sample.T, **options)
        return self.lightgbm.Dataset(values.T, reference=reference, **options).construct()

    def grower(self, train: np.ndarray | None, held: np.ndarray, weights: np.ndarray, seed: int) -> Grower:
        return _Booster(self, train, held, seed)


def _scores(evaluate: Callable[..., Any]) -> np.ndarray:
    """The running sums that LightGBM keeps, which it shows only to a metric."""
    seen = []
    evaluate(lambda scores, _: seen.append(scores) or [])  # type: ignore[func-returns-value]
    return seen[0].T


class _Booster(Grower):
    def __init__(self, learner: TreeLearner, train: np.ndarray | None, held: np.ndarray, seed: int) -> None:
        self._learner = learner
        self._booster = None
        data = learner.data
        self._held = np.zeros((len(learner.rates), len(held)))
        self._kept = [0]  # LightGBM's count of rounds after each of ours: it drops one that finds no split
        if data is not None:
            rows = data if train is None else data.subset(train.tolist())
            self._booster = learner.lightgbm.Booster(learner.parameters | {"seed": seed}, rows)
            if len(held):
                self._booster.add_valid(data.subset(held.tolist()), "held")

    def step(self, gradient: np.ndarray, curvature: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        booster = self._booster
        rates = self._learner.rates
        if booster is None:
            return np.zeros_like(gradient), self._held
        given = (gradient[0], curvature[0]) if len(rates) == 1 else (gradient.T, curvature.T)
        booster.update(fobj=lambda *_: given)
        self._kept.append(booster.current_iteration())
        held = rates * _scores(booster.eval_valid) if self._held.size else self._held
        return rates * _scores(booster.eval_train), held

    def result(self, rounds: int) -> tuple[list[Function], np.ndarray]:
        learner = self._learner
        trees = []
        splits = []
        thresholds = []
        levels = []
        leaves = []
        kept = 0 if self._booster is None else self._kept[rounds]
        gains = [0.0] * learner.width
        columns = learner.columns.tolist()
        rates = learner.rates[:, 0].tolist()
        dumped = self._booster.dump_model(kept)["tree_info"] if self._booster and kept else []
        for k, tree in enumerate(dumped):
            # The node at which each of our leaves stands
            score = k % len(rates)
            nodes = [tree["tree_structure"]]
            for leaf, node in enumerate(nodes):
                while "split_feature" in node:
                    staying = []
                    threshold = 0.0
                    moves = True
                    if node["decision_type"] == "==":
                        staying = sorted(map(int, str(node["threshold"]).split("||")))
                    else:
                        threshold = node["threshold"]
                        moves = not node["default_left"] if node["missing_type"] == "NaN" else threshold < 0
                    column = columns[node["split_feature"]]
                    splits.append((leaf, column, moves, len(staying)))
                    thresholds.append(threshold)
                    levels += staying
                    gains[column] += node["split_gain"] * rates[score]
                    nodes.append(node["right_child"])
                    node = nodes[leaf] = node["left_child"]
            if len(nodes) > 1:
                trees.append((score, len(nodes) - 1))
                leaves += [node["leaf_value"] * rates[score] for node in nodes]
        table = np.array(splits, np.intp).reshape(-1, 4)
        exponents = np.zeros(learner.width, dtype=int)
        exponents[learner.columns] = learner.exponents
        with np.errstate(over="ignore"):
            cuts = np.ldexp(np.array(thresholds, float), exponents[table[:, 1]]).clip(-_LARGEST, _LARGEST)
        sizes = np.array(trees, np.intp).reshape(-1, 2)
        return [Trees(sizes, table, cuts, np.array(levels, float), np.array(leaves, float))], np.array(gains)
