"""What survfit does with subjects that have several rows."""

from dataclasses import replace

import numpy as np

from survstat._util.errors import InputError
from survstat._util.ordering import overlaps
from survstat.data.rows import Factor, Rows, codes_of
from survstat.data.surv import Surv


def count_by_group(subject: Factor, group: Factor | None) -> np.ndarray:
    """The number of subjects, or of clusters, that have rows in each group."""
    if group is None:
        return np.array([np.count_nonzero(np.bincount(subject.codes))])
    n_subjects = len(subject.levels)
    pairs = np.unique(group.codes * n_subjects + subject.codes)
    return np.bincount(pairs // n_subjects)


def has_recurrent_events(y: Surv, subject: Factor) -> bool:
    return bool(np.bincount(subject.codes[y.event], minlength=1).max() > 1)


def refuse_rows_after_events(y: Surv, subject: Factor) -> None:
    """With competing risks, an event must be in its subject's last row."""
    latest = np.full(len(subject.levels), -np.inf)
    np.maximum.at(latest, subject.codes, y.lower)
    early = y.event & (y.lower < latest[subject.codes])
    if early.any():
        name = subject.levels[subject.codes[early.argmax()]]
        raise InputError(f"id {name} has rows after an event, and survfit does not support multi-state models")


def join_continuing_rows(rows: Rows, subject: Factor) -> Rows:
    """A subject's rows that only continue each other become one, so that the joins do not count as censoring."""
    order = np.lexsort((rows.y.lower, subject.codes))
    y = rows.y[order]
    assert y.entry is not None
    same_subject = np.diff(subject.codes[order]) == 0
    overlapping = same_subject & overlaps(y.lower[:-1], y.entry[1:])
    if overlapping.any():
        name = subject.levels[subject.codes[order[overlapping.argmax()]]]
        raise InputError(f"id {name} has rows that overlap in time")
    continues = same_subject & (y.entry[1:] == y.lower[:-1]) & ~y.event[:-1]
    for values in (rows.weights, codes_of(rows.strata), codes_of(rows.cluster)):
        if values is not None:
            continues &= np.diff(values[order]) == 0
    first_rows = np.append(True, ~continues)
    last_rows = np.append(~continues, True)
    joined = rows.take(order[last_rows])
    return replace(joined, y=Surv._from_fields(**vars(joined.y) | {"entry": y.entry[first_rows]}))
