"""An order of the rows that owes nothing to the data's, and rows held out for validation."""

import numpy as np

from survstat.formula import ModelFrame
from survstat.models.base import Training
from survstat.ordering import order_of


def canonical_order(frame: ModelFrame | Training) -> np.ndarray:
    """The rows by time, with ties broken by what the rows hold. Draws made in this order ignore the data's own."""
    y = frame.y
    order, times = order_of(y.time)
    equal = times[1:] == times[:-1]
    places = np.flatnonzero(np.append(equal, False) | np.append(False, equal))
    tied, mixed = order[places], np.zeros(len(places))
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


def validation_folds(frame: ModelFrame, nfolds: int, random: np.random.Generator) -> np.ndarray:
    """A fold from 0 for each row. The folds are alike in status and time, and a `cluster()` stays in one."""
    order, status = canonical_order(frame), frame.y.status
    if frame.cluster is not None:  # a cluster is dealt out by its last row
        codes = frame.cluster.codes
        last = np.zeros(len(frame.cluster.levels), dtype=np.intp)
        np.maximum.at(last, codes[order], np.arange(len(order)))
        order = order[np.sort(last)]
    order = order[status[order].astype(np.int16).argsort(kind="stable")]
    deals = random.permuted(np.tile(np.arange(nfolds), (-(-len(order) // nfolds), 1)), axis=1).ravel()
    if frame.cluster is None:
        folds = np.empty(len(order), dtype=np.intp)
        folds[order] = deals[: len(order)]
        return folds
    last[codes[order]] = deals[: len(order)]
    return last[codes]
