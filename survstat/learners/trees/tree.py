"""A fitted survival tree."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd

from survstat._util.arguments import whole
from survstat._util.report import Sheet, Summary, format_column
from survstat.data.rows import Rows
from survstat.data.types import Data
from survstat.learners.trees.base import TreesFit
from survstat.learners.trees.conditions import brief, conditions
from survstat.learners.trees.leaves import LeafCurves, Leaves
from survstat.learners.trees.pruning import PrunableTree
from survstat.learners.trees.structure import SPLITS
from survstat.results.codecs import (
    Array,
    Nullable,
    Number,
    Part,
    Whole,
)
from survstat.results.fit import Env
from survstat.results.saving import saved

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_PRINTED = 60  # nodes
_MOST_INDENTS = 8  # and the widest condition, with which a node's line fits a page
_CONDITION_WIDTH = 42
_PRIOR_EVENTS = 0.5  # added to those observed and expected, so that a node without events has a finite risk
_MOST_COUNTED = 1e15  # in a saved file, so that a count is exact


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TreeFit(TreesFit):
    """What `survtree` returns. Nodes are numbered from 0 in the order in which they print.

    `nodes` has each node's `parent`, `depth` and `condition`, whether it is a `leaf`, its `n` rows and `events`, its
    `risk`, a leaf's `median`, and an inner node's split `statistic`.

    Attributes
    ----------
    split : str
        "logrank" or "kl".
    max_depth : int or None
        As given.
    min_leaf : int
        The fewest rows that a leaf could have.
    penalty : float or None
        The statistic that a split had to earn, on average, to survive pruning; None if there was no pruning.
    smoothing : float or None
        How many rows of its parent's curve joined each node's; None for Kaplan-Meier leaves.
    cv : DataFrame or None
        The held-out loss of each penalty and smoothing tried. None if there was no choice, or after loading.

    See Also
    --------
    survtree

    References
    ----------
    LeBlanc and Crowley (1993). Survival trees by goodness of split. Journal of the American Statistical Association 88.

    Examples
    --------
    >>> import survstat as ss
    >>> veteran = ss.datasets.load("veteran")
    >>> fit = ss.survtree("Surv(time, status) ~ karno + celltype", veteran, max_depth=2, min_leaf=15)
    >>> fit.n_leaves, fit.depth
    (4, 2)
    >>> fit.nodes.loc[1, ["condition", "n", "events"]].astype(str).tolist()
    ['karno <= 45', '38', '37']
    """

    kind: ClassVar[str] = "survtree"

    min_leaf: int = field(metadata=saved(Whole(least=1)))
    penalty: float | None = field(metadata=saved(Nullable(Number(least=0, infinite=True))))
    smoothing: float | None = field(metadata=saved(Nullable(Number(least=0))))
    cv: pd.DataFrame | None = None
    _tree: PrunableTree = field(metadata=saved(Part(PrunableTree)))
    _leaves: Leaves = field(metadata=saved(Part(Leaves)))
    # By node: rows, events, and with weights, events observed and expected
    _totals: np.ndarray = field(metadata=saved(Array("nodes", 4, least=0, most=_MOST_COUNTED)))

    @property
    def n_leaves(self) -> int:
        """The number of leaves."""
        return len(self._leaves.starts) - 1

    @property
    def depth(self) -> int:
        """The most splits on the way to a leaf."""
        return len(self._tree.generations) - 1

    @property
    def nodes(self) -> pd.DataFrame:
        """A table with a row for each node."""
        return self._sheet().frame()

    def _sheet(self) -> Sheet:
        tree = self._tree
        index = range(len(self._totals))
        depth = np.zeros(len(index), int)
        median = np.full(len(index), np.nan)
        for k, nodes in enumerate(tree.generations):
            depth[nodes] = k
        median[tree.is_leaf] = self.leaf_curves().median()
        texts = np.array(conditions(tree, self._binning, self.design), object)
        columns = {"parent": tree.parents, "depth": depth, "condition": texts}
        columns |= {"leaf": tree.is_leaf, "n": self._totals[:, 0].astype(int), "events": self._totals[:, 1].astype(int)}
        columns |= {"risk": self._risks, "median": median, "statistic": np.where(tree.is_leaf, np.nan, tree.gains)}
        return Sheet(columns, index, "node")

    @cached_property
    def _risks(self) -> np.ndarray:
        observed, expected = self._totals[:, 2:].T + _PRIOR_EVENTS
        return np.log(observed / expected)

    def _nodes_of(self, rows: Rows) -> np.ndarray:
        return np.where(rows.complete, self._tree.route(self._binning.apply(rows.x))[0], -1)

    def leaf(self, newdata: Data | None = None, *, env: Env = None) -> pd.Series:
        """The node in which each row ends.

        Parameters
        ----------
        newdata : DataFrame, optional
            The rows to predict for; by default those that were fitted.
        env : mapping, optional
            Outside variables and functions that the formula names.

        Returns
        -------
        Series
            The number of the node, or NA for a row with a missing covariate.

        Examples
        --------
        >>> import survstat as ss
        >>> veteran = ss.datasets.load("veteran")
        >>> fit = ss.survtree("Surv(time, status) ~ karno + celltype", veteran, max_depth=2, min_leaf=15)
        >>> fit.leaf({"karno": [80, 80], "celltype": ["adeno", "large"]}).tolist()
        [5, 6]
        """
        rows = self._rows_of(newdata, env)
        nodes = self._nodes_of(rows).astype(np.int64)
        return pd.Series(pd.arrays.IntegerArray(nodes, nodes < 0), rows.index, name="leaf")

    def leaf_curves(self) -> LeafCurves:
        """The curve of each leaf.

        Returns
        -------
        SurvivalCurves
            Labelled by node.

        Examples
        --------
        >>> import survstat as ss
        >>> veteran = ss.datasets.load("veteran")
        >>> fit = ss.survtree("Surv(time, status) ~ karno + celltype", veteran, max_depth=2, min_leaf=15)
        >>> fit.leaf_curves().index.tolist()
        [2, 3, 5, 6]
        """
        index = pd.Index(np.flatnonzero(self._tree.is_leaf), name="node")
        return LeafCurves(self._leaves, np.arange(len(index)), index, self.causes)

    def _curves(self, rows: Rows) -> LeafCurves:
        position = np.append(self._tree.is_leaf.cumsum() - 1, -1)
        return LeafCurves(self._leaves, position[self._nodes_of(rows)], rows.index, self.causes)

    def _risk(self, rows: Rows) -> np.ndarray:
        return np.append(self._risks, np.nan)[self._nodes_of(rows)]

    def _facts(self) -> dict[str, str]:
        size = f"{self.n_leaves:,} {'leaf' if self.n_leaves == 1 else 'leaves'} of at least {self.min_leaf:,} rows"
        facts = {"Splits": SPLITS[self.split], "Size": f"{size}, depth {self.depth}"}
        if self.penalty is not None:
            facts["Pruning"] = (
                f"penalty {self.penalty:g}" if self.penalty < np.inf else "no split helps on held-out rows"
            )
        curve = "Aalen-Johansen" if self.causes else "Kaplan-Meier"
        facts["Leaves"] = curve + ("" if self.smoothing is None else f", smoothed by {self.smoothing:g} rows")
        return super()._facts() | facts

    def summary(self) -> Summary:
        """Describe the nodes and the importances.

        Returns
        -------
        Summary
            It prints as text, HTML or LaTeX. `.nodes` and `.importance` have the numbers.

        Examples
        --------
        >>> import survstat as ss
        >>> veteran = ss.datasets.load("veteran")
        >>> fit = ss.survtree("Surv(time, status) ~ karno + celltype", veteran, max_depth=2, min_leaf=15)
        >>> fit.summary().nodes["n"].tolist()
        [137, 38, 22, 16, 99, 48, 51]
        """
        nodes = self._sheet()
        importance, notes = self._importance_parts(zeros=False)
        depth = int(np.searchsorted(np.bincount(nodes["depth"]).cumsum(), _MOST_PRINTED, "right")) - 1
        shown = nodes.take(np.flatnonzero(nodes["depth"] <= depth))
        labels = [
            f"{'| ' * min(level, _MOST_INDENTS)}{node}) {brief(text, _CONDITION_WIDTH)}{' *' if leaf else ''}"
            for node, level, text, leaf in zip(
                shown.index, *(shown[name].tolist() for name in ("depth", "condition", "leaf")), strict=True
            )
        ]
        cells = {name: [f"{count:,}" for count in shown[name]] for name in ("n", "events")}
        cells["ratio"] = [f"{ratio:.2f}" for ratio in np.exp(shown["risk"])]
        cells["median"] = [_median_text(median) for median in shown["median"]]
        cells["statistic"] = [text.replace("NA", "") for text in format_column(shown["statistic"], 2)]
        notes.insert(0, "* marks a leaf. The ratio is of observed events to those expected at the hazard of all rows.")
        if len(shown) < len(nodes):
            notes.insert(1, f"Nodes to depth {depth} are shown; .nodes has all {len(nodes):,}.")
        tables = [Sheet(cells, labels), importance]
        return Summary("Survival tree", self._facts(), tables, notes, nodes=nodes, importance=self.importance)

    def plot(self, ax: Axes | None = None, max_depth: int | None = None) -> Axes:
        """Draw the tree, with a curve in each leaf.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a new figure is made.
        max_depth : int, optional
            The depth below which a branch is drawn as one panel, with the curves of all its leaves. By default the 12
            panels are those that the strongest splits make.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import survstat as ss
        >>> veteran = ss.datasets.load("veteran")
        >>> fit = ss.survtree("Surv(time, status) ~ karno + celltype", veteran, max_depth=2, min_leaf=15)
        >>> ax = fit.plot(max_depth=1)
        """
        from survstat.plots.tree import plot_tree

        depth = None if max_depth is None else whole("max_depth", max_depth, least=0)
        return plot_tree(self.nodes, self.leaf_curves(), depth, ax)


def _median_text(median: float) -> str:
    if np.isnan(median):
        return ""
    return "not reached" if median == np.inf else f"{median:.5g}"
