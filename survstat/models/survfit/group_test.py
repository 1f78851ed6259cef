"""What the results of survdiff and maxcombo share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from survstat._util.arguments import choice, numbers
from survstat._util.errors import InputError
from survstat._util.report import Reported, format_column, format_each, listing, shorten
from survstat.data.columns import is_sorted
from survstat.fitting.declaration import Call
from survstat.formula import ModelFrame
from survstat.models.survfit.comparison import Comparison, groups_of
from survstat.models.survfit.groups import Groups, as_number
from survstat.nonparametric.logrank import LogRank, Weighting
from survstat.results.counts import Counts
from survstat.results.hypotheses import ChiSquare

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

MOST_SHOWN = 60  # groups: as many rows as pandas shows
_MOST_PAIRED = 100  # groups, which make 4,950 tests
_ROUNDING = 1e-11  # of the terms of a trend's variance: less than this is only their rounding
# R's names for the adjustments, and statsmodels'.
_ADJUSTMENTS = {
    "holm": "holm",
    "hochberg": "simes-hochberg",
    "hommel": "hommel",
    "bonferroni": "bonferroni",
    "sidak": "sidak",
    "BH": "fdr_bh",
    "fdr": "fdr_bh",
    "BY": "fdr_by",
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RankTest(Reported):
    """A test of groups, by the order of their events.

    Attributes
    ----------
    call : str
        The call that made it, as text.
    counts : Counts
        The rows used, by kind of censoring, and those dropped.
    n_strata : int
        The number of strata; 1 without any.
    robust : bool
        Whether the variance holds for sampling weights and clusters.
    censored : str or None
        The value of the status that was taken to mean censored.
    """

    call: str
    counts: Counts
    n_strata: int
    robust: bool
    censored: str | None
    _groups: Groups

    @property
    @abstractmethod
    def name(self) -> str:
        """What the test is called, such as "log-rank"."""

    def _facts(self) -> dict[str, str]:
        facts = {"Call": shorten(self.call, 300), **self.counts.facts(self.censored)}
        if self.n_strata > 1:
            facts["Strata"] = f"{self.n_strata:,}"
        if self.robust:
            facts["Variance"] = "robust"
        return facts


def described(call: Call, frame: ModelFrame) -> dict[str, Any]:
    """The fields of a `RankTest` that come from its rows."""
    return {
        "call": call.text,
        "counts": Counts.of(frame),
        "n_strata": len(frame.strata.levels) if frame.strata else 1,
        "censored": frame.y.censored,
        "_groups": groups_of(frame),
    }


def has_own_order(frame: ModelFrame) -> bool:
    """Whether the groups come from one variable whose levels someone put in order, which sorting does not do."""
    variables = frame.design.expanded.grouping
    if len(variables) != 1:
        return False
    source = variables[0].value if variables[0].kind in ("name", "call") else None  # a column, or a function
    if source in ("cut", "ordered") or frame.design.right.columns.get(source or "") == "ordered":
        return True
    return source != "relevel" and not is_sorted([levels[0] for levels in groups_of(frame).levels])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GroupTest(RankTest):
    """A test that groups are alike, from the events that each has and would expect."""

    _weighting: Weighting
    _sizes: np.ndarray
    _tests: list[LogRank]  # one, or one for each cause
    _comparison: Comparison | None  # None if the groups were tested against given curves
    _is_ordered: bool

    @property
    def rho(self) -> float:
        """As given to `survdiff`."""
        return self._weighting.rho

    @property
    def _index(self) -> pd.Index:
        return pd.Index(self._groups.labels, name="group")

    @property
    def n(self) -> pd.Series:
        """Each group's number of rows, or their total weight."""
        return pd.Series(self._sizes, self._index, name="n", copy=True)

    def _format_observed(self, events: np.ndarray) -> list[str]:
        return format_each(events, "%.0f") if (events == events.round()).all() else format_column(events)

    def _compared(self, wanted: str) -> Comparison:
        if self._comparison is None:
            raise InputError(f"{wanted} compares groups with each other, so it cannot go with offset()")
        return self._comparison

    def pairwise(self, adjust: str = "holm") -> pd.DataFrame:
        """The same test for each pair of groups, on their rows alone.

        Parameters
        ----------
        adjust : {"holm", "hochberg", "hommel", "bonferroni", "sidak", "BH", "BY", "none"}
            How the p-values allow for the number of pairs. "BH", or "fdr", and "BY" bound the false discovery rate,
            and the others the chance of any false finding.

        Returns
        -------
        DataFrame
            A row for each pair, in the order 1-2, 1-3, 2-3: `chisq`, `p_unadjusted` and the adjusted `p`. A pair that
            is never at risk together has NaN, and is not counted. With competing risks, each cause has its own rows and
            its own adjustment.

        Examples
        --------
        >>> import survstat as ss
        >>> test = ss.survdiff("Surv(time, status) ~ celltype", ss.datasets.load("veteran"))
        >>> test.pairwise()["p"].round(4).tolist()
        [0.0002, 0.7557, 0.0026, 0.0066, 0.7288, 0.0027]
        """
        adjust = choice("adjust", adjust, [*_ADJUSTMENTS, "none"])
        comparison = self._compared("pairwise")
        if len(self._groups) > _MOST_PAIRED:
            raise InputError(f"pairwise takes up to {_MOST_PAIRED} groups, not {len(self._groups):,}")
        by_pair = [comparison.pair(*pair).tests(self._weighting) for pair in combinations(range(len(self._groups)), 2)]
        labels = [text.rstrip() for text in self._groups.labels]
        index = pd.MultiIndex.from_tuples(list(combinations(labels, 2)), names=["first", "second"])
        tables = []
        for tests in zip(*by_pair, strict=True):
            chisq = [test.chisq if test.df else np.nan for test in tests]
            p = np.array([ChiSquare(test.chisq, test.df).pvalue for test in tests])
            tables.append(pd.DataFrame({"chisq": chisq, "p_unadjusted": p, "p": _adjusted(p, adjust)}, index))
        causes = comparison.y.causes
        return pd.concat(tables, keys=causes, names=["cause"]) if causes else tables[0]

    def trend(self, scores: ArrayLike | Mapping[Any, float] | None = None) -> pd.DataFrame:
        """The test for a trend across groups that have an order, such as doses or stages.

        Parameters
        ----------
        scores : array-like or mapping, optional
            A number for each group, in order or by level. By default they are the levels if those are numbers, and
            otherwise 1, 2, 3 and so on. Levels that are merely in alphabetical order need them.

        Returns
        -------
        DataFrame
            One row, or one for each cause: `z`, which is positive if higher scores have more events, its square
            `chisq`, on 1 degree of freedom, and the two-sided `p`.

        References
        ----------
        Tarone, R. E. (1975). Tests for trend in life table analysis. Biometrika 62, 679-682.

        Examples
        --------
        >>> import survstat as ss
        >>> ss.survdiff("Surv(time, status) ~ ph.ecog", ss.datasets.load("lung")).trend().round(4)
                    z    chisq    p
        trend  4.2279  17.8751  0.0
        """
        causes = self._compared("trend").y.causes
        values = self._scores(scores)
        centred = values - values.mean()
        z = np.full(len(self._tests), np.nan)
        for k, test in enumerate(self._tests):
            variance = centred @ test.variance @ centred
            if test.df and variance > _ROUNDING * (centred**2 @ test.variance.diagonal()):
                z[k] = centred @ (test.observed - test.expected) / np.sqrt(variance)
        index = pd.Index(causes, name="cause") if causes else pd.Index(["trend"])
        return pd.DataFrame({"z": z, "chisq": z**2, "p": 2 * ndtr(-np.abs(z))}, index)

    def _scores(self, scores: Any) -> np.ndarray:
        groups = self._groups
        if scores is None:
            scores = [as_number(", ".join(levels)) for levels in groups.levels]
            if None in scores and not self._is_ordered:
                raise InputError(
                    f"the groups ({listing(groups.labels)}) have no order of their own: give scores, as a mapping from "
                    "each level to a number, or make one ordered categorical variable"
                )
            if None in scores:
                scores = range(len(groups))
        elif isinstance(scores, Mapping | pd.Series):
            scores = [score for score in groups.each("scores", dict(scores), [None] * len(groups)) if score is not None]
        values = numbers("scores", scores)
        if values.shape != (len(groups),) or np.ptp(values) == 0:
            raise InputError(f"scores must have a number for each of the {len(groups)} groups, and not all the same")
        return values


def _adjusted(p: np.ndarray, adjust: str) -> np.ndarray:
    adjusted = p.copy()
    tested = ~np.isnan(p)
    if adjust != "none" and tested.any():
        from statsmodels.stats.multitest import multipletests

        with np.errstate(divide="ignore"):  # Sidak's takes the logarithm of 1 - p
            adjusted[tested] = multipletests(p[tested], method=_ADJUSTMENTS[adjust])[1]
    return adjusted
