"""A fitted survival forest."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from survstat._util.arguments import generator, number
from survstat._util.errors import InputError
from survstat._util.progress import Progress
from survstat._util.report import Sheet, Summary
from survstat._util.threads import ThreadPool
from survstat.curves.tabled import TabledCurves
from survstat.formula import Design
from survstat.learners.trees.base import TreesFit
from survstat.learners.trees.ensemble import Ensemble, Routed
from survstat.learners.trees.holdout import Brier
from survstat.learners.trees.index import Columns
from survstat.learners.trees.sample import Sample
from survstat.learners.trees.structure import SPLITS, Trees
from survstat.losses.concordance import Concordance, count_pairs
from survstat.results.restoring import shaped, whole_numbers
from survstat.results.rows import Rows

SETTINGS = {"min_leaf": int, "mtry": int, "n_cuts": int, "oblique": float, "trees": int, "trial_brier": float}
_SCORED_ROWS = 20_000
_SHUFFLED_ROWS = 3000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ForestFit(TreesFit):
    """What `survforest` returns. A row is out of bag for the trees that were grown without it or its cluster."""

    kind: ClassVar[str] = "survforest"
    _importance_is: ClassVar[str] = "how far the statistics of the term's splits pass the 5% level"

    _ensemble: Ensemble
    _settings: np.ndarray
    _sample: Sample | None = None
    _bags: np.ndarray | None = None  # in the order of the sample
    _n_jobs: int | None = None
    _saved_scores: tuple[Concordance, float] | None = None

    @property
    def n_trees(self) -> int:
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
        return self._tabled(source, np.where(self._complete(rows), np.arange(len(rows.x)), -1), rows.index)

    def _risk(self, rows: Rows) -> np.ndarray:
        risk = Routed(self._ensemble, self._binning.apply(rows.x)).risk(self._n_jobs)
        return np.where(self._complete(rows), risk, np.nan)

    def _out_of_bag(self, wanted: str) -> tuple[Sample, Routed, np.ndarray]:
        """The sample, its rows without their own trees, and whether each has any others."""
        self._rows(wanted)
        assert self._sample is not None and self._bags is not None
        in_all = np.packbits(np.ones(self.n_trees, bool))
        return self._sample, Routed(self._ensemble, self._sample.bins, self._bags), (self._bags != in_all).any(axis=1)

    def oob_curves(self) -> TabledCurves:
        """The curve of each row used, from the trees for which it is out of bag; NaN if there are none."""
        sample, source, left_out = self._out_of_bag("oob_curves")
        rows = np.empty(len(sample), np.intp)
        rows[sample.order] = np.where(left_out, np.arange(len(sample)), -1)
        return self._tabled(source, rows, self._rows("oob_curves").index)

    def oob_risk(self) -> pd.Series:
        """As `oob_curves`, for the risk."""
        sample, source, left_out = self._out_of_bag("oob_risk")
        risk = np.empty(len(sample))
        risk[sample.order] = np.where(left_out, source.risk(self._n_jobs), np.nan)
        return pd.Series(risk, self._rows("oob_risk").index, name="risk")

    @cached_property
    def oob_concordance(self) -> Concordance:
        """Harrell's concordance of `oob_risk`: `.c` and `.se`. Unlike `concordance`, it is a guide to new rows."""
        if self._saved_scores is not None:
            return self._saved_scores[0]
        rows = self._rows("oob_concordance")
        risk = self.oob_risk().to_numpy()
        known = ~np.isnan(risk)
        if not known.any():
            return Concordance(np.nan, np.nan, 0.0, 0.0, 0.0)
        weights = None if rows.weights is None else rows.weights[known]
        cluster = None if rows.cluster is None else rows.cluster.codes[known]
        return count_pairs(rows.y[known], risk[known], None, weights, cluster, n_jobs=self._n_jobs)

    @cached_property
    def oob_brier(self) -> float:
        """The Brier score of `oob_curves`, averaged from the first event to the 90th percentile of follow-up."""
        if self._saved_scores is not None:
            return self._saved_scores[1]
        sample, source, left_out = self._out_of_bag("oob_brier")
        brier = Brier(sample, _SCORED_ROWS, left_out)
        with ThreadPool(self._n_jobs) as thread_pool:
            return self._brier(brier, sample.bins[brier.rows], source, thread_pool)

    def _brier(self, brier: Brier, bins: np.ndarray, source: Routed, thread_pool: ThreadPool) -> float:
        assert source.bags is not None
        ensemble = self._ensemble
        bags = source.bags[brier.rows]
        size = source.block

        def block(k: int) -> float:
            part = slice(k * size, (k + 1) * size)
            return float(
                (brier.errors(part, partial(ensemble.pool, ensemble.leaves(bins[part], bags[part]))) ** 2).sum()
            )

        return sum(thread_pool.map(block, -(-len(bins) // size))) if len(bins) else np.nan

    def oob_importance(self, *, seed: int | None = 0, verbose: bool | None = False) -> pd.Series:
        """How much `oob_brier` rises when a term is shuffled, on at most 3,000 rows. It is near 0 for a useless one."""
        sample, source, left_out = self._out_of_bag("oob_importance")
        if not left_out.any():
            raise InputError("oob_importance needs rows that are out of bag: lower sample_fraction")
        brier = Brier(sample, _SHUFFLED_ROWS, left_out)
        rises = np.zeros(len(self.terms))
        bins = sample.bins[brier.rows]
        shuffled = generator(seed).permutation(bins)
        with ThreadPool(self._n_jobs) as thread_pool, Progress(len(rises), "importance", verbose, "term") as progress:
            for term in range(len(rises)):
                rises[term] = self._brier(
                    brier, np.where(self.design.assign == term, shuffled, bins), source, thread_pool
                )
                progress.advance()
            rises -= self._brier(brier, bins, source, thread_pool)
        series = pd.Series(rises, pd.Index(self.terms, name="term"), name="importance")
        return series.sort_values(ascending=False, kind="stable")

    def summary(self) -> Summary:
        """The settings, out-of-bag scores and importances."""
        trials = self._trials()
        importance, notes = self._importance_parts()

        def span(name: str) -> str:
            used = trials[name][trials["trees"] > 0]
            return " to ".join(dict.fromkeys(f"{value:,}" for value in (used.min(), used.max())))

        leaves = np.count_nonzero(self._ensemble.trees.is_leaf) / self.n_trees
        chosen = f"; chosen out of bag from {len(self._settings)} trials" * (len(self._settings) > 1)
        scores = f"concordance {self.oob_concordance}, Brier score {self.oob_brier:.4f}"
        facts = self._facts() | {
            "Trees": f"{self.n_trees:,}, with {SPLITS[self.split]} splits and on average {leaves:,.1f} leaves",
            "Settings": f"min_leaf {span('min_leaf')}, mtry {span('mtry')}{chosen}",
            "Out of bag": "no rows" if np.isnan(self.oob_brier) else scores,
        }
        return Summary("Survival forest", facts, [importance], notes, importance=self.importance, settings=trials)

    def _state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        values, arrays = super()._state()
        ensemble = self._ensemble
        scores = asdict(self.oob_concordance) | {"brier": self.oob_brier}
        values["out_of_bag"] = {name: None if np.isnan(value) else value for name, value in scores.items()}
        leaf = ensemble.trees.is_leaf
        arrays |= {"settings": self._settings, "splits": ensemble.trees.splits, "listed": ensemble.trees.listed}
        arrays |= {name: getattr(ensemble, name) for name in ("times", "prior", "codes", "shares")}
        arrays |= {"counts": ensemble.counts[leaf], "rates": ensemble.rates[leaf]}
        if ensemble.columns is not None and ensemble.coefficients is not None:
            arrays |= {"scores": ensemble.columns.scores, "coefficients": ensemble.coefficients}
        return values, arrays

    @classmethod
    def _restore(cls, values: dict[str, Any], arrays: dict[str, np.ndarray], design: Design) -> dict[str, Any]:
        fields = super()._restore(values, arrays, design)
        indexed = "coefficients" in arrays
        binning = fields["_binning"]
        kinds = max(len(design.status_coding.levels), 2)
        splits = whole_numbers(arrays, "splits", -1)
        listed = whole_numbers(arrays, "listed")
        trees = Trees.restore(splits, listed, binning.levels, indexed)
        times = shaped(arrays, "times", arrays["times"].size)
        if not len(times) or (np.diff(times) <= 0).any():
            raise ValueError("its times are not in order")
        columns = coefficients = None
        if indexed:
            columns = Columns(binning, shaped(arrays, "scores", binning.sizes.sum(), least=-100, most=100))
            shape = len(trees.roots), columns.widths.sum() + 1
            coefficients = shaped(arrays, "coefficients", *shape, least=-1e30, most=1e30).astype(np.float32)
        leaf = trees.is_leaf
        counts = np.zeros(len(splits), np.intc)
        rates = np.zeros((len(splits), 2), np.float32)
        shaped(arrays, "counts", leaf.sum())
        counts[leaf], rates[leaf] = (
            whole_numbers(arrays, "counts"),
            shaped(arrays, "rates", leaf.sum(), 2, least=0, most=1e30),
        )
        shaped(arrays, "codes", size := counts.sum(dtype=np.int64))
        codes = whole_numbers(arrays, "codes", most=len(times) * kinds - 1)
        shares = shaped(arrays, "shares", size, least=-1.001, most=1.001).astype(np.float32)
        prior = shaped(arrays, "prior", len(times), kinds, least=0, most=1)
        if (codes[shares < 0] % kinds).any() or not prior[:, 1:].any():
            raise ValueError("its leaves do not make survival curves")
        settings = arrays["settings"]
        if settings.shape[1:] != (len(SETTINGS),) or not ((settings[:, :5] >= 0) & (settings[:, :5] < 2**31)).all():
            raise ValueError("its settings make no sense")
        if not (settings[:, 4] >= 1).any():
            raise ValueError("none of its settings has a tree")
        scores = {k: np.nan if v is None else number(k, v) for k, v in dict(values["out_of_bag"]).items()}
        brier = scores.pop("brier")
        return fields | {
            "_ensemble": Ensemble(trees, columns, coefficients, times, prior, counts, codes, shares, rates),
            "_settings": settings,
            "_saved_scores": (Concordance(**scores), brier),
        }
