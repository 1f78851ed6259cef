"""What `concordance` returns: R's further fields of one concordance, and the comparison of several."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import astuple
from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

from survstat._util.errors import InputError
from survstat._util.report import Reported, Sheet, Summary, format_column, format_each, format_p
from survstat.losses.concordance import Concordance, Pairs
from survstat.losses.pairs import Mark
from survstat.losses.risk_set_ranks import risk_set_ranks

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COUNTS = ("concordant", "discordant", "tied.x", "tied.y", "tied.xy")


class Labels(NamedTuple):
    """The names of the rows that were scored, and of their strata and clusters by code."""

    rows: pd.Index
    strata: Sequence[object] | None = None
    clusters: Sequence[object] | None = None


class Counted(NamedTuple):
    """The pairs of some rows, with what is needed to report on them."""

    pairs: Pairs
    labels: Labels
    strata: np.ndarray | None
    cluster: np.ndarray | None


class Wanted(NamedTuple):
    """Which of R's optional fields to give."""

    influence: int
    ranks: bool
    most_strata: float


class DetailedConcordance(Concordance, Reported):
    """A `Concordance` with the further fields of R's, which are worked out when they are first read.

    Attributes
    ----------
    c, se, concordant, discordant, tied : float
        As in `Concordance`.

    See Also
    --------
    concordance : Computes it.
    Concordances : Those of several predictors.

    References
    ----------
    Therneau, T. M. and Watson, D. A. (2017). The concordance statistic and the Cox model. Technical Report 85,
    Department of Health Sciences Research, Mayo Clinic.

    Examples
    --------
    >>> import survstat as ss
    >>> result = ss.concordance("Surv(time, status) ~ age", ss.datasets.load("lung"), reverse=True)
    >>> result.n, result.count.tolist()
    (228, [10717.0, 8706.0, 591.0, 27.0, 1.0])
    """

    _count: Callable[[], Counted]
    _wanted: Wanted

    def __init__(self, result: Concordance, count: Callable[[], Counted], wanted: Wanted) -> None:
        super().__init__(*astuple(result))
        vars(self).update(_count=count, _wanted=wanted)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Concordance) and astuple(self) == astuple(other)

    __hash__ = Concordance.__hash__

    @cached_property
    def _counted(self) -> Counted:
        return self._count()

    @property
    def n(self) -> int:
        """The number of rows scored."""
        return len(self._counted.labels.rows)

    @cached_property
    def count(self) -> pd.Series | pd.DataFrame:
        """The pairs that are concordant, discordant, and tied in x, y or both: by stratum, if `keepstrata` allows."""
        pairs, labels, strata, _ = self._counted
        by_mark = self._tied_in_time * pairs.weights / 2
        by_mark = np.vstack([sum(_split(part.later) * part.as_earlier for part in pairs.parts), by_mark])
        used = np.flatnonzero(np.bincount(strata)) if strata is not None else np.empty(0, dtype=np.intp)
        if strata is None or not 1 < len(used) <= self._wanted.most_strata:
            return pd.Series(by_mark.sum(axis=1), COUNTS, name="count")
        totals = [np.bincount(strata[pairs.line.rows], values)[used] for values in by_mark]
        return pd.DataFrame(dict(zip(COUNTS, totals, strict=True)), _named(labels.strata, used, "strata"))

    @property
    def cvar(self) -> float:
        """The variance of `c` if the predictor has no effect, as in the score test of a Cox model."""
        pairs = self._counted.pairs
        if len(pairs.parts) > 1 or (pairs.line.kinds == Mark.BOUND).any():
            return np.nan
        at_risk, _, squares = self._risk_sets[:3]
        events = pairs.line.kinds == Mark.EXACT
        spread = pairs.parts[0].as_earlier[events] @ (squares[events] / at_risk[events])
        return float(spread / (4 * self._comparable**2))

    @property
    def dfbeta(self) -> pd.Series | None:
        """With `influence` of 1 or 3, each row's or cluster's influence on `c`. Their sum of squares is `var`."""
        return self._dfbeta if self._wanted.influence in (1, 3) else None

    @cached_property
    def influence(self) -> pd.DataFrame | None:
        """With `influence` of 2 or 3, the derivative of each count in each row's weight."""
        if self._wanted.influence < 2:
            return None
        pairs, labels = self._counted[:2]
        by_mark = sum(
            _split(part.later) * part.as_earlier + _split(part.earlier)[[1, 0, 2]] * part.as_later
            for part in pairs.parts
        )
        by_mark = np.vstack([by_mark / pairs.weights, self._tied_in_time])
        by_row = [np.bincount(pairs.line.rows, values, self.n) for values in by_mark]
        return pd.DataFrame(dict(zip(COUNTS, by_row, strict=True)), labels.rows)

    @cached_property
    def ranks(self) -> pd.DataFrame | None:
        """With `ranks`, each event's `time`, its `rank` in its risk set from -1 to 1, `timewt` and `casewt`."""
        return self._ranks() if self._wanted.ranks else None

    @property
    def table(self) -> pd.DataFrame:
        """One row, with `c`, `se` and the counts of all the strata together."""
        return pd.DataFrame([{"c": self.c, "se": self.se, **self._totals}])

    def summary(self) -> Summary:
        """The concordance with its counts of pairs.

        Returns
        -------
        Summary

        Examples
        --------
        >>> import survstat as ss
        >>> ss.concordance(ss.Surv([1, 2, 3, 4]), [9, 7, 8, 7]).summary().facts["Rows"]
        '4'
        """
        counts = self.count.to_frame("all").T if isinstance(self.count, pd.Series) else self.count
        cells = Sheet({name: _format_counts(counts[name].to_numpy()) for name in COUNTS}, list(counts.index))
        return Summary("Concordance", {"Rows": f"{self.n:,}", "Concordance": str(self)}, [cells])

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each event's rank in its risk set against its time, which shows when the predictor does well.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on; by default those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import survstat as ss
        >>> ss.concordance("Surv(time, status) ~ sex", ss.datasets.load("lung")).plot().get_xlabel()
        'Time'
        """
        from survstat.plots.concordance import plot_ranks

        return plot_ranks(self._ranks(), ax)

    @property
    def _comparable(self) -> float:
        return self.concordant + self.discordant + self.tied

    @property
    def _totals(self) -> dict[str, float]:
        totals = self.count if isinstance(self.count, pd.Series) else self.count.sum()
        return dict(zip(COUNTS, totals.tolist(), strict=True))

    @cached_property
    def _risk_sets(self) -> np.ndarray:
        pairs = self._counted.pairs
        line = pairs.line
        return risk_set_ranks(line.kinds, line.boundaries, pairs.ranks, pairs.weights, int(pairs.ranks.max()) + 1)

    @property
    def _time_weights(self) -> np.ndarray:
        pairs = self._counted.pairs
        return pairs.parts[0].as_earlier / pairs.weights

    @property
    def _tied_in_time(self) -> np.ndarray:
        """Each mark's partners that have their event at the same time: with another risk, and with the same."""
        return self._risk_sets[3:] * self._time_weights

    @cached_property
    def _dfbeta(self) -> pd.Series:
        pairs, labels, _, cluster = self._counted
        shares = pairs.influence(1, 1 - 2 * self.c) / (2 * self._comparable)
        if cluster is None:
            return pd.Series(np.bincount(pairs.line.rows, shares, self.n), labels.rows, name="dfbeta")
        used = np.flatnonzero(np.bincount(cluster))
        totals = np.bincount(cluster[pairs.line.rows], shares, used[-1] + 1)[used]
        return pd.Series(totals, _named(labels.clusters, used, "cluster"), name="dfbeta")

    def _ranks(self) -> pd.DataFrame:
        pairs, labels = self._counted[:2]
        if len(pairs.parts) > 1 or (pairs.line.kinds == Mark.BOUND).any():
            raise InputError("ranks need risk sets, which competing risks and left or interval censoring do not give")
        time_weights = self._time_weights
        events = np.flatnonzero((pairs.line.kinds == Mark.EXACT) & (time_weights > 0))
        at_risk, lead = self._risk_sets[:2, events]
        columns = {
            "time": pairs.line.times[events],
            "rank": lead / at_risk,
            "timewt": at_risk * time_weights[events],
            "casewt": pairs.weights[events],
        }
        return pd.DataFrame(columns, labels.rows.take(pairs.line.rows[events]))


def _split(partners: np.ndarray) -> np.ndarray:
    """Marks x (lower, higher, all) as (lower, higher, equal) x marks."""
    lower, higher, every = partners.T
    return np.array([lower, higher, every - lower - higher])


def _named(levels: Sequence[object] | None, codes: np.ndarray, name: str) -> pd.Index:
    return pd.Index(codes if levels is None else [levels[code] for code in codes.tolist()], name=name)


def _format_counts(counts: np.ndarray) -> list[str]:
    return format_column(counts) if (counts % 1).any() else format_each(counts, "%.0f")


class Concordances(Reported):
    """The concordances of several fits or predictors on the same rows, with their covariance.

    Parameters
    ----------
    each : dict of str to DetailedConcordance
        The result for each, by name.

    Attributes
    ----------
    each : dict of str to DetailedConcordance
        Those, with their own `influence` and `ranks`.
    c, concordance, se, cvar : Series
        The estimates under two names, their standard errors, and their variances under no effect.
    var : DataFrame
        Their covariance, by the infinitesimal jackknife.
    n : int
        The number of rows.

    See Also
    --------
    concordance : Computes it.
    compare : Compares fits on other metrics too.

    References
    ----------
    DeLong, E. R., DeLong, D. M. and Clarke-Pearson, D. L. (1988). Comparing the areas under two or more correlated
    receiver operating characteristic curves: a nonparametric approach. Biometrics, 44, 837-845.

    Examples
    --------
    >>> import survstat as ss
    >>> both = ss.concordance("Surv(time, status) ~ I(-age) + sex", ss.datasets.load("lung"))
    >>> both.c.round(2).tolist()
    [0.55, 0.58]
    """

    def __init__(self, each: dict[str, DetailedConcordance]) -> None:
        self.each = each
        self.c = self.concordance = pd.Series({name: result.c for name, result in each.items()}, name="c")
        self.se = pd.Series({name: result.se for name, result in each.items()}, name="se")
        self._first = next(iter(each.values()))
        self.n = self._first.n
        self._shares = np.column_stack([result._dfbeta for result in each.values()])
        self.var = pd.DataFrame(self._shares.T @ self._shares, self.c.index, self.c.index)

    @property
    def cvar(self) -> pd.Series:
        """The variance of each if it has no effect."""
        return pd.Series({name: result.cvar for name, result in self.each.items()}, name="cvar")

    @property
    def count(self) -> pd.DataFrame:
        """The five counts of pairs, with a row for each predictor."""
        return pd.DataFrame([result._totals for result in self.each.values()], self.c.index)

    @property
    def dfbeta(self) -> pd.DataFrame | None:
        """With `influence` of 1 or 3, each row's or cluster's influence, with a column for each predictor."""
        first = self._first.dfbeta
        return None if first is None else pd.DataFrame(self._shares, first.index, self.c.index, copy=True)

    @property
    def influence(self) -> pd.DataFrame | None:
        """With `influence` of 2 or 3, each predictor's five columns of influence on the counts, side by side."""
        found = {name: frame for name, result in self.each.items() if (frame := result.influence) is not None}
        return pd.concat(found, axis=1) if found else None

    @property
    def ranks(self) -> pd.DataFrame | None:
        """With `ranks`, those of each predictor in turn, which the column `fit` names."""
        found = [frame.assign(fit=name) for name, result in self.each.items() if (frame := result.ranks) is not None]
        return pd.concat(found) if found else None

    @property
    def table(self) -> pd.DataFrame:
        """A row for each predictor, with `c`, `se` and the counts."""
        return pd.concat([self.c, self.se, self.count], axis=1)

    @property
    def differences(self) -> pd.DataFrame:
        """Each concordance less each earlier one: `difference`, `se` and the two-sided `p`."""
        names = list(self.each)
        earlier, later = np.array(list(combinations(range(len(names)), 2))).T
        c = self.c.to_numpy()
        var = self.var.to_numpy()
        difference = c[later] - c[earlier]
        se = np.sqrt(np.maximum(var[later, later] + var[earlier, earlier] - 2 * var[earlier, later], 0))
        with np.errstate(divide="ignore", invalid="ignore"):
            p = 2 * ndtr(-np.abs(difference) / se)
        index = [f"{names[j]} - {names[i]}" for i, j in zip(earlier, later, strict=True)]
        return pd.DataFrame({"difference": difference, "se": se, "p": p}, index)

    def summary(self) -> Summary:
        """The concordances, and their differences.

        Returns
        -------
        Summary

        Examples
        --------
        >>> import survstat as ss
        >>> ss.concordance("Surv(time, status) ~ age + sex", ss.datasets.load("lung")).summary().facts["Rows"]
        '228'
        """
        counts = self.count
        cells = {"concordance": format_each(self.c.to_numpy(), "%.4f"), "se": format_each(self.se.to_numpy(), "%.4f")}
        cells |= {name: _format_counts(counts[name].to_numpy()) for name in COUNTS}
        differences = self.differences
        tests = {name: format_each(differences[name].to_numpy(), "%.4f") for name in ("difference", "se")}
        tests["p"] = [format_p(p) for p in differences["p"]]
        tables = [Sheet(cells, list(self.each)), Sheet(tests, list(differences.index))]
        return Summary("Concordances", {"Rows": f"{self.n:,}"}, tables)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each concordance with its 95% interval.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on; by default those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import survstat as ss
        >>> ss.concordance("Surv(time, status) ~ age + sex", ss.datasets.load("lung")).plot().get_xlabel()
        'Concordance (95% interval)'
        """
        from survstat.plots.concordance import plot_concordances

        return plot_concordances(self.c, self.se, ax)
