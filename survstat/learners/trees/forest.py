"""A fitted survival forest."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd

from survstat._util.arguments import generator
from survstat._util.errors import InputError
from survstat._util.progress import Progress
from survstat._util.report import Sheet, Summary
from survstat._util.threads import ThreadPool
from survstat.curves.tabled import TabledCurves
from survstat.data.rows import Rows
from survstat.learners.trees.base import TreesFit
from survstat.learners.trees.brier import HeldOutBrier
from survstat.learners.trees.ensemble import Ensemble, Routed
from survstat.learners.trees.sample import BinnedSample
from survstat.learners.trees.structure import NO_LIMIT, SPLITS
from survstat.losses.concordance import Concordance, count_pairs
from survstat.results.codecs import (
    CONCORDANCE,
    Array,
    Converted,
    Number,
    Part,
)
from survstat.results.saving import Reader, require, saved, stored

SETTINGS = {"min_leaf": int, "mtry": int, "n_cuts": int, "oblique": float, "trees": int, "trial_brier": float}
_SCORED_ROWS = 20_000  # behind the out-of-bag Brier score, which they give to about three decimals
_SHUFFLED_ROWS = 3000  # that are scored again for each term


class _BrierScore(NamedTuple):
    """A file keeps it in one JSON object with the out-of-bag concordance."""

    brier: float


_SAVED_BRIER = Converted(
    Part(_BrierScore, {"brier": Number(nan=True)}, nested=True), _BrierScore, lambda score, _: score.brier
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ForestFit(TreesFit):
    """What `survforest` returns. A row is out of bag for the trees that were grown without it or its cluster.

    A loaded forest keeps `oob_concordance` and `oob_brier`, but has none of the out-of-bag methods.

    Attributes
    ----------
    split : str
        "logrank" or "kl".
    max_depth : int or None
        As given.

    See Also
    --------
    survforest

    References
    ----------
    Ishwaran, Kogalur, Blackstone and Lauer (2008). Random survival forests. Annals of Applied Statistics 2.

    Examples
    --------
    >>> import survstat as ss
    >>> veteran = ss.datasets.load("veteran")
    >>> fit = ss.survforest("Surv(time, status) ~ karno + age", veteran, n_trees=100, min_leaf=10)
    >>> fit.n_trees, fit.settings["min_leaf"].tolist()
    (100, [10])
    >>> round(float(fit.oob_concordance.c), 1), round(fit.oob_brier, 1)
    (0.7, 0.2)
    """

    kind: ClassVar[str] = "survforest"
    _importance_is: ClassVar[str] = "how far the statistics of the term's splits pass the 5% level"

    _ensemble: Ensemble = field(metadata=saved(Part(Ensemble)))
    _settings: np.ndarray = field(metadata=saved(Array(None, len(SETTINGS), nan=True)))
    _sample: BinnedSample | None = None
    _bags: np.ndarray | None = None  # in the order of the sample
    _n_jobs: int | None = None

    @property
    def n_trees(self) -> int:
        """The number of trees."""
        return self._ensemble.n_trees

    @property
    def settings(self) -> pd.DataFrame:
        """A row for each setting tried: how many `trees` it got, and its trial forest's out-of-bag Brier score."""
        return self._trials().frame()

    def _trials(self) -> Sheet:
        kinds = enumerate(SETTINGS.items())
        columns: dict[str, np.ndarray] = {name: self._settings[:, j].astype(kind) for j, (name, kind) in kinds}
        return Sheet(columns, range(len(self._settings)))

    def _tabled(self, source: Routed, rows: np.ndarray, index: pd.Index) -> TabledCurves:
        return TabledCurves(source, rows, index, self.causes, self._n_jobs)

    def _curves(self, rows: Rows) -> TabledCurves:
        source = Routed(self._ensemble, np.ascontiguousarray(self._binning.apply(rows.x)))
        return self._tabled(source, np.where(rows.complete, np.arange(len(rows)), -1), rows.index)

    def _risk(self, rows: Rows) -> np.ndarray:
        risk = Routed(self._ensemble, self._binning.apply(rows.x)).risk(self._n_jobs)
        return np.where(rows.complete, risk, np.nan)

    def _out_of_bag(self, wanted: str) -> tuple[BinnedSample, Routed, np.ndarray]:
        """The sample, its rows without their own trees, and whether each has any others."""
        self._rows(wanted)
        assert self._sample is not None and self._bags is not None
        in_all = np.packbits(np.ones(self.n_trees, bool))
        return self._sample, Routed(self._ensemble, self._sample.bins, self._bags), (self._bags != in_all).any(axis=1)

    def oob_curves(self) -> TabledCurves:
        """The curve of each row used, from the trees for which it is out of bag.

        Returns
        -------
        SurvivalCurves
            NaN for a row that helped to grow every tree.

        Examples
        --------
        >>> import survstat as ss
        >>> veteran = ss.datasets.load("veteran")
        >>> fit = ss.survforest("Surv(time, status) ~ karno + age", veteran, n_trees=100, min_leaf=10)
        >>> fit.oob_curves().survival([30, 100]).shape
        (137, 2)
        """
        sample, source, left_out = self._out_of_bag("oob_curves")
        rows = np.empty(len(sample), np.intp)
        rows[sample.order] = np.where(left_out, np.arange(len(sample)), -1)
        return self._tabled(source, rows, self._rows("oob_curves").index)

    def oob_risk(self) -> pd.Series:
        """The risk of each row used, from the trees for which it is out of bag.

        Returns
        -------
        Series
            The log of observed over expected events in its leaves, or NaN for a row that helped to grow every tree.

        Examples
        --------
        >>> import survstat as ss
        >>> veteran = ss.datasets.load("veteran")
        >>> fit = ss.survforest("Surv(time, status) ~ karno + age", veteran, n_trees=100, min_leaf=10)
        >>> bool(fit.oob_risk().corr(veteran["karno"]) < -0.8)
        True
        """
        sample, source, left_out = self._out_of_bag("oob_risk")
        risk = np.empty(len(sample))
        risk[sample.order] = np.where(left_out, source.risk(self._n_jobs), np.nan)
        return pd.Series(risk, self._rows("oob_risk").index, name="risk")

    @stored(CONCORDANCE, "out_of_bag")
    def oob_concordance(self) -> Concordance:
        """Harrell's concordance of `oob_risk`: `.c` and `.se`. Unlike `concordance`, it is a guide to new rows."""
        rows = self._rows("oob_concordance")
        risk = self.oob_risk().to_numpy()
        known = ~np.isnan(risk)
        if not known.any():
            return Concordance(np.nan, np.nan, 0.0, 0.0, 0.0)
        weights = None if rows.weights is None else rows.weights[known]
        cluster = None if rows.cluster is None else rows.cluster.codes[known]
        return count_pairs(rows.y[known], risk[known], None, weights, cluster, n_jobs=self._n_jobs)

    @stored(_SAVED_BRIER, "out_of_bag")
    def oob_brier(self) -> float:
        """The Brier score of `oob_curves`, averaged from the first event to the 90th percentile of follow-up."""
        sample, source, left_out = self._out_of_bag("oob_brier")
        brier = HeldOutBrier(sample, _SCORED_ROWS, left_out)
        with ThreadPool(self._n_jobs) as thread_pool:
            return self._brier(brier, sample.bins[brier.rows], source, thread_pool)

    def _brier(self, brier: HeldOutBrier, bins: np.ndarray, source: Routed, thread_pool: ThreadPool) -> float:
        assert source.bags is not None
        ensemble = self._ensemble
        bags = source.bags[brier.rows]
        size = source.block

        def block(k: int) -> float:
            part = slice(k * size, (k + 1) * size)
            leaves = ensemble.leaves(bins[part], bags[part])
            return float((brier.errors(part, partial(ensemble.pool, leaves)) ** 2).sum())

        return sum(thread_pool.map(block, math.ceil(len(bins) / size))) if len(bins) else np.nan

    def oob_importance(self, *, seed: int | None = 0, verbose: bool | None = False) -> pd.Series:
        """How much `oob_brier` rises when each term is shuffled, on at most 3,000 rows.

        Parameters
        ----------
        seed : int or None
            For the shuffle.
        verbose : bool or None
            True shows progress at once, False once the work has taken two seconds, and None never.

        Returns
        -------
        Series
            By term, from the largest. It is near 0 for a useless term.

        Examples
        --------
        >>> import survstat as ss
        >>> veteran = ss.datasets.load("veteran")
        >>> fit = ss.survforest("Surv(time, status) ~ karno + age", veteran, n_trees=100, min_leaf=10)
        >>> fit.oob_importance().index.tolist()
        ['karno', 'age']
        """
        sample, source, left_out = self._out_of_bag("oob_importance")
        if not left_out.any():
            raise InputError("oob_importance needs rows that are out of bag: lower sample_fraction")
        brier = HeldOutBrier(sample, _SHUFFLED_ROWS, left_out)
        rises = np.zeros(len(self.terms))
        bins = sample.bins[brier.rows]
        shuffled = generator(seed).permutation(bins)
        with ThreadPool(self._n_jobs) as thread_pool, Progress(len(rises), "importance", verbose, "term") as progress:
            for term in range(len(rises)):
                mixed = np.where(self.design.assign == term, shuffled, bins)
                rises[term] = self._brier(brier, mixed, source, thread_pool)
                progress.advance()
            rises -= self._brier(brier, bins, source, thread_pool)
        series = pd.Series(rises, pd.Index(self.terms, name="term"), name="importance")
        return series.sort_values(ascending=False, kind="stable")

    def summary(self) -> Summary:
        """Describe the settings, out-of-bag scores and importances.

        Returns
        -------
        Summary
            It prints as text, HTML or LaTeX. `.settings` and `.importance` have the numbers.

        Examples
        --------
        >>> import survstat as ss
        >>> veteran = ss.datasets.load("veteran")
        >>> fit = ss.survforest("Surv(time, status) ~ karno + age", veteran, n_trees=100, min_leaf=10)
        >>> fit.summary().importance.index.tolist()
        ['karno', 'age']
        """
        trials = self._trials()
        importance, notes = self._importance_parts()

        def span(name: str) -> str:
            used = trials[name][trials["trees"] > 0]
            return " to ".join(dict.fromkeys(f"{value:,}" for value in (used.min(), used.max())))

        leaves = np.count_nonzero(self._ensemble.trees.is_leaf) / self.n_trees
        chosen = f"; chosen out of bag from {len(self._settings)} trials" if len(trials) > 1 else ""
        scores = f"concordance {self.oob_concordance}, Brier score {self.oob_brier:.4f}"
        facts = self._facts() | {
            "Trees": f"{self.n_trees:,}, with {SPLITS[self.split]} splits and on average {leaves:,.1f} leaves",
            "Settings": f"min_leaf {span('min_leaf')}, mtry {span('mtry')}{chosen}",
            "Out of bag": "no rows" if np.isnan(self.oob_brier) else scores,
        }
        periods = self._ensemble.periods
        if periods is not None:
            count = len(periods) - 1
            facts["Curves"] = "proportional hazards" + (f" within each of {count} periods" if count > 1 else "")
        return Summary("Survival forest", facts, [importance], notes, importance=self.importance, settings=trials)

    def _check_saved(self, file: Reader) -> None:
        super()._check_saved(file)
        settings = self._settings[:, :-1]  # the last column is a trial's score, if there was one
        n_trees = settings[:, -1]
        require(((settings >= 0) & (settings <= NO_LIMIT)).all(), "its settings make no sense")
        require((n_trees >= 1).any(), "none of its settings has a tree")
