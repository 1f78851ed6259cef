"""Concordance between risks and any kind of response, with R's standard error: docs/methods/metrics.md."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from survstat._util.ordering import group_order, new_times, order_of
from survstat._util.threads import ThreadPool
from survstat.data.surv import Surv
from survstat.losses.pairs import Boundary, Mark, partners

_WORTH_THREADS = 20_000  # rows: fewer are counted in a few milliseconds
_RISK_ROUNDING = 1e-14  # the share of a typical risk by which a matrix product can part equal rows
_TRIMMED = 20  # one in this many risks at each end is passed over, so that no outlier sets what is typical
_NO_PAIRS = 1e-9  # a total below this share of the lightest pair is left by adding and removing entrants' weights


@dataclass(frozen=True, repr=False)
class Concordance:
    """The share of comparable pairs in which the earlier event has the higher risk, with tied risks counting half.

    Attributes
    ----------
    c : float
        That share, or NaN if no pair is comparable.
    se : float
        Its standard error, by the infinitesimal jackknife, as in R.
    concordant, discordant, tied : float
        The weighted numbers of pairs.

    See Also
    --------
    concordance : Computes it for any risks.

    References
    ----------
    Harrell, F. E., Lee, K. L. and Mark, D. B. (1996). Multivariable prognostic models. Statistics in Medicine, 15,
    361-387.

    Examples
    --------
    >>> import survstat as ss
    >>> result = ss.concordance(ss.Surv([1, 2, 3, 4]), [9, 7, 8, 7])
    >>> result.c, result.concordant, result.discordant, result.tied
    (0.75, 4.0, 1.0, 1.0)
    """

    c: float
    se: float
    concordant: float
    discordant: float
    tied: float

    @property
    def concordance(self) -> float:
        """`c`, under R's name."""
        return self.c

    @property
    def var(self) -> float:
        """The variance of `c`."""
        return self.se**2

    def __float__(self) -> float:
        return self.c

    def __str__(self) -> str:
        return "no comparable pairs" if np.isnan(self.c) else f"{self.c:.3f} (se {self.se:.3f})"

    def __repr__(self) -> str:
        pairs = f"{self.concordant:,.0f} concordant, {self.discordant:,.0f} discordant, {self.tied:,.0f} tied in risk"
        return f"Concordance {self}: {pairs}"


class SampledConcordance(Concordance):
    """The concordance of a random sample of the rows."""

    def __str__(self) -> str:
        return f"{super().__str__()}, from a sample"


class Timeline(NamedTuple):
    """What is known of each row, as marks in order of stratum and time. pairs.pyx defines the codes."""

    rows: np.ndarray
    times: np.ndarray
    kinds: np.ndarray
    boundaries: np.ndarray


def timeline(y: Surv, strata: np.ndarray | None) -> Timeline:
    """The marks of the rows: one for an exact or right-censored time, and others for an upper bound and an entry."""
    exact = y.lower == y.upper
    times = y.lower
    kinds = exact.view(np.uint8)
    rows = None
    if y.entry is not None or y.type in ("left", "interval"):
        times = times if y.entry is None else np.maximum(times, y.entry)
        seen = np.flatnonzero(times > -np.inf)
        bounded = np.flatnonzero(y.event & ~exact)
        parts = [(seen, times[seen], kinds[seen]), (bounded, y.upper[bounded], np.full(len(bounded), Mark.BOUND))]
        if y.entry is not None:
            late = np.flatnonzero(y.entry >= y.upper.min())
            parts.append((late, y.entry[late], np.full(len(late), Mark.ENTRY)))
        rows, times, kinds = map(np.concatenate, zip(*parts, strict=True))
    order, times = order_of(times)
    new = new_times(times)
    if rows is not None:
        # Rounding must not close a row's own interval, which would make the row outlast itself.
        group = np.empty(len(order), dtype=np.intp)
        ends = np.full(len(y), -1)
        group[order] = new.cumsum()
        final = (kinds == Mark.EXACT) | (kinds == Mark.BOUND)
        ends[rows[final]] = group[final]
        if (ends[rows[~final]] == group[~final]).any():
            new[1:] = times[1:] > times[:-1]
    boundaries = new.view(np.uint8)
    if strata is not None:
        strata = strata if rows is None else strata[rows]
        by_stratum = group_order(order, strata)
        order = order[by_stratum]
        times = times[by_stratum]
        group = new.cumsum()[by_stratum]
        boundaries[1:] = np.where(np.diff(strata[order]), Boundary.NEW_STRATUM, np.diff(group) != 0)
    boundaries[0] = Boundary.NEW_STRATUM
    marked_rows = order if rows is None else rows[order]
    return Timeline(marked_rows, times, kinds[order].astype(np.uint8, copy=False), boundaries)


def for_cause(line: Timeline, y: Surv, cause: int | None) -> Timeline:
    """The timeline on which the events of other causes are censorings."""
    if cause is None or y.cause is None:
        return line
    competing = (y.cause[line.rows] != cause) & (line.kinds == Mark.EXACT)
    return line._replace(kinds=np.where(competing, np.uint8(Mark.CENSORED), line.kinds))


def is_below_next(ordered: np.ndarray, rounded: bool) -> np.ndarray:
    """Whether each sorted risk is below the next: with `rounded`, by more than rounding could account for."""
    finite = ordered[np.isfinite(ordered)] if np.isinf(ordered[[0, -1]]).any() else ordered
    if not rounded or not len(finite):
        return ordered[1:] > ordered[:-1]
    typical = np.abs(finite[[len(finite) // _TRIMMED, -1 - len(finite) // _TRIMMED]]).max()
    return ordered[1:] > ordered[:-1] + _RISK_ROUNDING * typical


def risk_ranks(risk: np.ndarray, rounded: bool) -> np.ndarray:
    """Dense ranks from 0."""
    order, ordered = order_of(risk)
    dense = np.zeros(len(risk), dtype=np.int32)
    np.cumsum(is_below_next(ordered, rounded), out=dense[1:])
    ranks = np.empty_like(dense)
    ranks[order] = dense
    return ranks


class PairTotals(NamedTuple):
    """The pairs along a timeline. `later` and `earlier` are each mark's partners, as `partners` gives them."""

    later: np.ndarray
    earlier: np.ndarray
    as_later: np.ndarray  # each mark's weight as the later of a pair
    as_earlier: np.ndarray

    def counts(self) -> np.ndarray:
        """The weight of the concordant pairs, the discordant ones, and all."""
        return self.as_earlier @ self.later

    def influence(self, on_score: float, on_pairs: float) -> np.ndarray:
        """For each mark, a mix of its share in concordant less discordant pairs, and its share in all pairs."""
        influence = self.later @ [on_score, -on_score, on_pairs]
        influence *= self.as_earlier
        return np.add(influence, self.earlier @ [-on_score, on_score, on_pairs] * self.as_later, out=influence)


def total_pairs(
    line: Timeline, ranks: np.ndarray, as_later: np.ndarray, as_earlier: np.ndarray, thread_pool: ThreadPool
) -> PairTotals:
    """`ranks` and the weights have a value for each mark."""
    n_ranks = int(ranks.max()) + 1
    weights = (as_later, as_earlier)
    later, earlier = thread_pool.map(
        lambda i: partners(line.kinds, line.boundaries, ranks, weights[i], n_ranks, i == 0), 2
    )
    return PairTotals(later, earlier, as_later, as_earlier)


def from_counts(
    counts: np.ndarray, influence: Callable[[float, float], np.ndarray], line: Timeline, cluster: np.ndarray | None
) -> Concordance:
    """The concordance of these counts. `cluster` has a code for each row; None will do if each has one mark."""
    concordant, discordant, pairs = map(float, counts)
    if not pairs > 0:
        return Concordance(np.nan, np.nan, 0.0, 0.0, 0.0)
    somers = (concordant - discordant) / pairs
    shares = influence(1, -somers)
    if cluster is not None:
        shares = np.bincount(cluster[line.rows], shares)
    se = float(np.sqrt(shares @ shares)) / pairs / 2
    return Concordance((somers + 1) / 2, se, concordant, discordant, max(pairs - concordant - discordant, 0.0))


def thread_pool_for(n: int, n_jobs: int | None) -> ThreadPool:
    return ThreadPool(n_jobs if n >= _WORTH_THREADS else 1)


def clusters_of(line: Timeline, n: int, cluster: np.ndarray | None) -> np.ndarray | None:
    """The groups within which influences are summed: the clusters, or else the rows, if any has several marks."""
    return np.arange(n) if cluster is None and len(line.rows) > n else cluster


class Pairs(NamedTuple):
    """All that counting the pairs finds. The arrays have a value for each mark of the `line`."""

    line: Timeline
    ranks: np.ndarray
    weights: np.ndarray
    parts: list[PairTotals]  # the pairs with rows that are still at risk; then any with those that had another cause
    groups: np.ndarray | None  # as from `clusters_of`

    def influence(self, on_score: float, on_pairs: float) -> np.ndarray:
        return reduce(np.add, (part.influence(on_score, on_pairs) for part in self.parts))

    def concordance(self) -> Concordance:
        counts = np.sum([part.counts() for part in self.parts], axis=0)
        if counts[2] <= _NO_PAIRS * self.weights.min() ** 2:
            counts[:] = 0
        return from_counts(counts, self.influence, self.line, self.groups)


def count_pairs(y: Surv, risk: np.ndarray, *arguments: Any, **options: Any) -> Concordance:
    """The concordance of rows with no missing values. The arguments are those of `compare_pairs`."""
    return compare_pairs(y, risk, *arguments, **options).concordance()


def compare_pairs(
    y: Surv,
    risk: np.ndarray,
    strata: np.ndarray | None = None,
    weights: np.ndarray | None = None,
    cluster: np.ndarray | None = None,
    *,
    rounded: bool = False,
    cause: int | None = None,
    tau: float = np.inf,
    inverse_censoring: Callable[[Timeline], np.ndarray] | None = None,
    time_weights: Callable[[Timeline, np.ndarray], np.ndarray] | None = None,
    n_jobs: int | None = None,
) -> Pairs:
    """Count the pairs of rows that have no missing values.

    A pair is comparable if it shares a stratum, one event is known to precede the other, and the later row had
    entered by then. Only events up to `tau` count as the earlier one. With a `cause` (from 1), they must be of that
    cause, and they also precede the rows that have had another (Wolbers et al. 2014). `inverse_censoring` gives
    1 / G just before each mark. `rounded` is for risks from a matrix product, which can round equal rows differently.
    `time_weights` gives a further weight to the pairs of each event, from the marks and their case weights.
    """
    with thread_pool_for(len(y), n_jobs) as thread_pool:
        tasks: list[Callable[[], Any]] = [lambda: timeline(y, strata), lambda: risk_ranks(risk, rounded)]
        line, ranks = thread_pool.map(lambda i: tasks[i](), 2)
        ranks = ranks[line.rows]
        weights = np.ones(len(line.rows)) if weights is None else weights[line.rows]
        censoring_weight = 1.0 if inverse_censoring is None else inverse_censoring(line)
        cases = (
            weights if tau == np.inf and inverse_censoring is None else weights * censoring_weight * (line.times <= tau)
        )
        if time_weights is not None:
            cases = cases * time_weights(line, weights)
        own = for_cause(line, y, cause)
        parts = [
            total_pairs(
                own, ranks, weights, cases if inverse_censoring is None else cases * censoring_weight, thread_pool
            )
        ]
        if cause is not None:
            later = cases * (own.kinds == Mark.EXACT)
            competing = own.kinds != line.kinds
            if inverse_censoring is not None:  # whose weights make up for a case that had not yet entered
                line = line._replace(kinds=np.where(line.kinds == Mark.ENTRY, np.uint8(Mark.CENSORED), line.kinds))
            parts.append(
                total_pairs(line, ranks.max() - ranks, later, weights * censoring_weight * competing, thread_pool)
            )
    return Pairs(own, ranks, weights, parts, clusters_of(line, len(y), cluster))
