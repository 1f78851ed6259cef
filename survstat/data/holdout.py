"""An order of the rows that owes nothing to the data's, and rows held out for validation."""

from math import ceil

import numpy as np

from survstat._util.ordering import distinct_rows, order_of, scramble
from survstat.data.folds import MISSING_MARK, mixing_factors
from survstat.data.rows import Rows, codes_of
from survstat.linear.matrix import DesignMatrix

_ABOVE_CHANCE = 5  # how many times as often rows with equal covariates must share an outcome, for copies
_MOST_COPIES = 10  # of the mean row; beyond it they are the cells of a table
_LARGEST_MATCHED_SET = 20  # rows in the mean stratum. A fold's share of a smaller one has hardly a pair to compare
_FEWEST_MATCHED_SETS = 20  # to share among the folds


def canonical_order(rows: Rows) -> np.ndarray:
    """The rows by time, with ties broken by what the rows hold. Draws made in this order ignore the data's own."""
    y = rows.y
    order, times = order_of(y.time)
    equal = times[1:] == times[:-1]
    places = np.flatnonzero(np.append(equal, False) | np.append(False, equal))
    if len(places):
        tied = order[places]
        outcomes = [values[tied] for values in (y.entry, y.cause, y.upper, y.lower) if values is not None]
        order[places] = tied[np.lexsort((_mixed(rows, tied), *outcomes, times[places]))]
    return order


def _mixed(rows: Rows, chosen: np.ndarray) -> np.ndarray:
    """One number for each chosen row. Each column is scaled to a range of 1, so that no unit drowns the others."""
    dense, compact = rows.matrix.split
    width = rows.matrix.shape[1]
    others = [
        each for each in (rows.weights, rows.offset, codes_of(rows.strata), codes_of(rows.cluster)) if each is not None
    ]
    factors = mixing_factors(width + len(others))
    mixed = np.zeros(len(chosen))
    for column, factor in zip([*dense.values.T, *others], [*factors[dense.positions], *factors[width:]], strict=True):
        values = column[chosen] / 2  # so that the range cannot overflow
        values -= np.fmin.reduce(values)
        values /= np.fmax.reduce(values) or 1
        values[np.isnan(values)] = MISSING_MARK
        mixed += values * factor
    if compact is not None:
        part = compact[chosen]
        least, greatest = DesignMatrix.of(part).extremes()
        ranges = np.where(greatest > least, greatest - least, np.inf)
        part.data = np.nan_to_num(part.data / ranges[part.indices], nan=MISSING_MARK)
        mixed += part @ factors[:width]
    return mixed


def _kinds(columns: list[np.ndarray]) -> tuple[np.ndarray, float]:
    """A code that equal rows share, and the number of ordered pairs of them."""
    codes = distinct_rows(columns)[1]
    counts = np.bincount(codes)
    return codes, float(counts @ (counts - 1))


def _identifying_columns(matrix: DesignMatrix) -> list[np.ndarray]:
    """Columns in which two rows agree just when they do in the matrix. One random sum stands for the sparse ones."""
    dense, compact = matrix.split
    columns = list(dense.values.T)
    if compact is not None:
        columns.append(compact @ scramble(np.arange(1, matrix.shape[1] + 1)))
    return [np.fmax(column, -np.inf) for column in columns]  # missing values agree


def _copies(rows: Rows) -> np.ndarray | None:
    """A code for each row and its copies, if the data have been resampled. Rows that agree by chance are no copies."""
    y = rows.y
    n = len(rows)
    outcomes, same_y = _kinds([y.lower, y.upper, y.status])
    if not same_y or not rows.matrix.shape[1]:
        return None
    covariates, same_x = _kinds(_identifying_columns(rows.matrix))
    codes, same = _kinds([outcomes, covariates])
    chance = same_y / (n * (n - 1))
    copied = same > same_x * min(_ABOVE_CHANCE * chance, (1 + chance) / 2)
    return codes if copied and n < _MOST_COPIES * (codes.max() + 1) else None


def _units(rows: Rows) -> np.ndarray | None:
    """A code for each row and those that must share its fold, if any must."""
    if rows.cluster is not None:
        return rows.cluster.codes
    if rows.strata is not None:
        strata, codes = np.unique(rows.strata.codes, return_inverse=True)
        if len(strata) >= max(len(rows) / _LARGEST_MATCHED_SET, _FEWEST_MATCHED_SETS):
            return codes
    return _copies(rows)


def validation_folds(rows: Rows, nfolds: int, random: np.random.Generator) -> np.ndarray:
    """A fold from 0 for each row. The folds are alike in status and time.

    A `cluster()` stays in one, and so do the copies of a row, which would otherwise reward learning it by heart. So
    does a matched set, whose rows say nothing apart.
    """
    order = canonical_order(rows)
    is_new_time = np.diff(rows.y.time[order], prepend=-np.inf) > 0
    if not is_new_time.all():
        # Folds dealt from sorted ties would match in their covariates, and reward overfitting.
        order = order[order_of(is_new_time.cumsum() + scramble(np.arange(len(order))))[0]]
    units = _units(rows)
    if units is None:
        units = np.arange(len(rows))
    else:  # a cluster is dealt out by its last row
        last = np.zeros(units.max() + 1, dtype=np.intp)
        np.maximum.at(last, units[order], np.arange(len(order)))
        order = order[np.sort(last)]
    order = order[rows.y.status[order].astype(np.int16).argsort(kind="stable")]
    rounds = ceil(len(order) / nfolds)
    dealt = random.permuted(np.tile(np.arange(nfolds), (rounds, 1)), axis=1).ravel()
    fold_of_unit = np.zeros(units.max() + 1, dtype=np.intp)
    fold_of_unit[units[order]] = dealt[: len(order)]
    return fold_of_unit[units]
