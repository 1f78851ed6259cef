"""Dividing rows into folds, and resampling them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from survstat._util.arguments import choice, generator, numbers, require_in_memory, whole
from survstat._util.errors import InputError
from survstat._util.grouping import members_by_group
from survstat._util.ordering import scramble
from survstat.data.columns import categorize
from survstat.data.row_arguments import read_column
from survstat.data.rows import Rows, codes_of
from survstat.data.surv import Surv

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

FOLD_TYPES = ("fullstrat", "censorstrat", "random")
MISSING_MARK = -np.pi  # stands for a missing value among values that have been scaled to at most 1 in size
_LARGEST_LOG = 745  # in size, of any float


def create_folds(
    time: ArrayLike,
    delta: ArrayLike,
    nfolds: int,
    foldtype: str = "fullstrat",
    *,
    groups: ArrayLike | None = None,
    seed: int | None = 0,
) -> list[np.ndarray]:
    """Divide rows into folds that are alike in status and time.

    Parameters
    ----------
    time : array-like
        The observed times.
    delta : array-like
        The status, in any coding. Each distinct value is a stratum.
    nfolds : int
        The number of folds.
    foldtype : {"fullstrat", "censorstrat", "random"}
        "fullstrat" deals out the rows in order of status and time, with no randomness. "censorstrat" deals out each
        status in random order. "random" ignores both.
    groups : array-like, optional
        Rows that share a value stay in one fold. A group is dealt out by its last row in time.
    seed : int or None
        For the random orders. None gives other folds each time.

    Returns
    -------
    list of ndarray
        The test rows of each fold, as positions from 0. Every row is in exactly one.

    See Also
    --------
    cross_validate : Score any fitter on held-out folds.
    mtlr_cv : Choose MTLR's penalty by cross-validation.

    References
    ----------
    Haider, Hoehn, Davis and Greiner (2020). Effective ways to build and evaluate individual survival distributions.
    Journal of Machine Learning Research 21(85).

    Examples
    --------
    >>> import survstat as ss
    >>> folds = ss.create_folds([5, 1, 4, 2, 6, 3], [1, 1, 0, 0, 1, 1], 2)
    >>> [fold.tolist() for fold in folds]
    [[3, 1, 0], [2, 5, 4]]
    """
    foldtype = choice("foldtype", foldtype, FOLD_TYPES)
    require_in_memory(delta, "delta")
    time = numbers("time", time, finite=False, durations=True)
    delta = np.asarray(delta)
    if time.ndim != 1 or time.shape != delta.shape:
        raise InputError(f"time and delta must be two columns of one length, not of shapes {time.shape}, {delta.shape}")
    nfolds = whole("nfolds", nfolds, least=1)
    if groups is not None:
        codes = read_groups(groups, {"time": time}, slice(None))
        if nfolds > codes.max(initial=-1) + 1:
            raise InputError(f"nfolds is {nfolds:,}, but there are only {codes.max(initial=-1) + 1:,} groups")
        last = np.lexsort((time, codes))[np.bincount(codes).cumsum() - 1]
        fold = np.empty(len(last), dtype=np.intp)
        for i, members in enumerate(create_folds(time[last], delta[last], nfolds, foldtype, seed=seed)):
            fold[members] = i
        return members_by_group(fold[codes])
    if nfolds > len(time):
        raise InputError(f"nfolds is {nfolds:,}, but there are only {len(time):,} rows")
    status = pd.factorize(delta, sort=True, use_na_sentinel=False)[0]
    if foldtype == "fullstrat":
        order = np.lexsort((time, status))
    else:
        order = generator(seed).permutation(len(time))
        if foldtype == "censorstrat":
            order = order[np.argsort(status[order], kind="stable")]
    return [order[i::nfolds].copy() for i in range(nfolds)]


def mixing_factors(count: int) -> np.ndarray:
    """Multipliers that mix a row's values into one number. No whole multiples of these irrationals cancel."""
    return np.sqrt(np.arange(count) + np.e)


def _log_span(start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """Between -1 and 1, and 0 for a span that is empty or endless. A change of unit adds the same to every other."""
    span = stop - start
    return np.log(span, out=np.zeros(len(span)), where=(span > 0) & (span < np.inf)) / _LARGEST_LOG


def fingerprints(rows: Rows, sizes: np.ndarray | None = None) -> np.ndarray:
    """For each row a number between 0 and 1/2, from what it holds, which orders rows of one time and status.

    It owes nothing to the row's position, nor the order to any unit or origin. For a part of the data, give the `sizes`
    of the whole: each column's largest magnitude.
    """
    y = rows.y
    sizes = rows.magnitudes() if sizes is None else sizes
    others = [np.arctan(values) for values in (rows.weights, rows.offset, codes_of(rows.strata)) if values is not None]
    if y.type == "interval":
        others.append(_log_span(y.lower, y.upper))
    if y.entry is not None:
        others.append(_log_span(y.entry, y.time))
    factors = mixing_factors(len(sizes) + len(others))
    own = factors[: len(sizes)]
    slopes = own / np.where(sizes > 0, sizes, 1)
    mixed = rows.matrix.matvec(slopes)
    lacking = np.flatnonzero(np.isnan(mixed))
    if len(lacking):
        x = rows.matrix.take(lacking).to_dense()
        mixed[lacking] = np.where(np.isnan(x), MISSING_MARK * own, x * slopes).sum(axis=1)
    mixed += sum(factor * values for factor, values in zip(factors[len(sizes) :], others, strict=True))
    # No value that was mixed is beyond 4 in size, so this is within 1/4 of 1/4.
    return 0.25 + mixed / (16 * factors.sum() or 1)


def order_by_outcome(y: Surv, keys: np.ndarray) -> np.ndarray:
    """The rows by status and time. With `fingerprints` as the `keys`, draws in this order ignore the data's own.

    Ties are sorted, then shuffled. Folds dealt from sorted ties would match in covariates, and reward overfitting.
    """
    status = y.status
    time = y.time
    order = np.lexsort((keys, time, status))
    return order[np.lexsort((scramble(np.arange(len(y))), time[order], status[order]))]


def folds_of(
    y: Surv, keys: np.ndarray, nfolds: int, foldtype: str, groups: np.ndarray | None, seed: int | None
) -> list[np.ndarray]:
    """`create_folds` on the rows in `order_by_outcome`."""
    order = order_by_outcome(y, keys)
    groups = None if groups is None else groups[order]
    folds = create_folds(y.time[order], y.status[order], nfolds, foldtype, groups=groups, seed=seed)
    return [order[rows] for rows in folds]


def read_groups(groups: Any, data: Any, rows: np.ndarray | slice, name: str = "groups") -> np.ndarray:
    """Codes from 0 for `groups`, a column of `data` or an array, in the `rows` chosen."""
    codes = categorize(read_column(groups, name, data)).values
    if (codes[rows] < 0).any():
        raise InputError(f"{name} is missing in row {np.arange(len(codes))[rows][codes[rows] < 0][0]}")
    return np.unique(codes[rows], return_inverse=True)[1]


class Resampler:
    """Draws `n` rows with replacement, or else whole `groups` of them."""

    def __init__(self, n: int, groups: np.ndarray | None) -> None:
        self._groups = groups
        self._units = n if groups is None else int(groups.max()) + 1

    def counts(self, random: np.random.Generator) -> np.ndarray:
        """How often each row is drawn."""
        counts = np.bincount(random.integers(self._units, size=self._units), minlength=self._units)
        return counts if self._groups is None else counts[self._groups]
