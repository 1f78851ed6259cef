"""An order of the rows that owes nothing to the data's, and rows held out for validation."""

import numpy as np

from survstat._util.ordering import distinct_rows, order_of, scramble
from survstat.data.rows import Rows

_ABOVE_CHANCE = 5  # how many times as often rows with equal covariates must share an outcome, for copies
_MOST_COPIES = 10  # of the mean row; beyond it they are the cells of a table


def canonical_order(frame: Rows) -> np.ndarray:
    """The rows by time, with ties broken by what the rows hold. Draws made in this order ignore the data's own."""
    y = frame.y
    order, times = order_of(y.time)
    equal = times[1:] == times[:-1]
    places = np.flatnonzero(np.append(equal, False) | np.append(False, equal))
    tied = order[places]
    mixed = np.zeros(len(places))
    if len(tied):
        groups = [factor.codes for factor in (frame.strata, frame.cluster) if factor is not None]
        for k, column in enumerate([*frame.x.T, *(a for a in (frame.weights, frame.offset, *groups) if a is not None)]):
            values = column[tied] / 2
            values -= np.fmin.reduce(values)  # from 0 to 1, so that no column's unit matters or drowns the others
            values /= np.fmax.reduce(values) or 1
            values[np.isnan(values)] = -np.pi
            mixed += values * np.sqrt(k + np.e)
        keys = (mixed, *(a[tied] for a in (y.entry, y.cause, y.upper, y.lower) if a is not None), times[places])
        order[places] = tied[np.lexsort(keys)]
    return order


def _kinds(columns: list[np.ndarray]) -> tuple[np.ndarray, float]:
    """A code that equal rows share, and the number of ordered pairs of them."""
    codes = distinct_rows(columns)[1]
    counts = np.bincount(codes)
    return codes, float(counts @ (counts - 1))


def _copies(frame: Rows) -> np.ndarray | None:
    """A code for each row and its copies, if the data have been resampled. Rows that agree by chance are no copies."""
    y = frame.y
    n = len(frame.y)
    outcomes, same_y = _kinds([y.lower, y.upper, y.status])
    if not same_y or not frame.x.size:
        return None
    covariates, same_x = _kinds([np.fmax(column, -np.inf) for column in frame.x.T])  # missing values agree
    codes, same = _kinds([outcomes, covariates])
    chance = same_y / (n * (n - 1))
    copied = same > same_x * min(_ABOVE_CHANCE * chance, (1 + chance) / 2)
    return codes if copied and n < _MOST_COPIES * (codes.max() + 1) else None


def validation_folds(frame: Rows, nfolds: int, random: np.random.Generator) -> np.ndarray:
    """A fold from 0 for each row. The folds are alike in status and time.

    A `cluster()` stays in one, and so do the copies of a row, which would otherwise reward learning it by heart.
    """
    order = canonical_order(frame)
    status = frame.y.status
    if not (new := np.diff(frame.y.time[order], prepend=-np.inf) > 0).all():
        # Folds dealt from sorted ties would match in their covariates, and reward overfitting.
        order = order[order_of(new.cumsum() + scramble(np.arange(len(order))))[0]]
    codes = _copies(frame) if frame.cluster is None else frame.cluster.codes
    if codes is not None:  # a cluster is dealt out by its last row
        last = np.zeros(codes.max() + 1, dtype=np.intp)
        np.maximum.at(last, codes[order], np.arange(len(order)))
        order = order[np.sort(last)]
    order = order[status[order].astype(np.int16).argsort(kind="stable")]
    deals = random.permuted(np.tile(np.arange(nfolds), (-(-len(order) // nfolds), 1)), axis=1).ravel()
    if codes is None:
        folds = np.empty(len(order), dtype=np.intp)
        folds[order] = deals[: len(order)]
        return folds
    last[codes[order]] = deals[: len(order)]
    return last[codes]
