"""What survfit does with subjects that have several rows."""

from dataclasses import replace

import numpy as np

from survstat._util.errors import InputError
from survstat.data.rows import Factor, Rows, codes_of
from survstat.data.subject_rows import SubjectRows
from survstat.data.surv import Surv
from survstat.nonparametric.steps import Steps
from survstat.results.variance import check_clusters


def count_by_group(subject: Factor, group: Factor | None) -> np.ndarray:
    """The number of subjects, or of clusters, that have rows in each group."""
    if group is None:
        return np.array([np.count_nonzero(np.bincount(subject.codes))])
    n_subjects = len(subject.levels)
    pairs = np.unique(group.codes * n_subjects + subject.codes)
    return np.bincount(pairs // n_subjects)


def entering(rows: Rows, entered: Steps) -> np.ndarray:
    """The weight that joins at each time of `entered`, other than by a row that continues one of its subject's.

    It has a row for each of the levels of the column `istate`, or a single one.
    """
    y = rows.y
    subject = rows.factor("id")
    state = rows.factor("istate")
    assert subject is not None
    assert y.entry is not None
    group = rows.stratum_codes()
    ordered = SubjectRows.of(subject.codes, y.entry, y.lower)
    continues = ordered.without_gap()[1:] & (np.diff(group[ordered.row]) == 0)
    new = ordered.row[np.append(True, ~continues)]
    place = entered.search(entered.times, group[new], y.entry[new], "right") - 1
    place = np.maximum(place, entered.starts[group[new]])
    shape = (1 if state is None else len(state.levels), len(entered.times))
    cells = place if state is None else state.codes[new] * shape[1] + place
    weights = np.ones(len(new)) if rows.weights is None else rows.weights[new]
    return np.bincount(cells, weights, shape[0] * shape[1]).reshape(shape)


def join_continuing_rows(rows: Rows) -> Rows:
    """A subject's rows that only continue each other become one, so that the joins do not count as censoring."""
    subject = rows.factor("id")
    y = rows.y
    assert subject is not None
    assert y.entry is not None
    ordered = SubjectRows.of(subject.codes, y.entry, y.lower)
    overlapping = ordered.overlapping()
    if overlapping.any():
        name = subject.levels[ordered.subject[overlapping.argmax()]]
        raise InputError(f"id {name} has rows that overlap in time")
    order = ordered.row
    continues = ordered.without_gap()[1:] & ~y.event[order[:-1]]
    for values in (rows.weights, codes_of(rows.strata), codes_of(rows.cluster)):
        if values is not None:
            continues &= np.diff(values[order]) == 0
    first_rows = np.append(True, ~continues)
    last_rows = np.append(~continues, True)
    joined = rows.take(order[last_rows])
    return replace(joined, y=Surv._from_fields(**vars(joined.y) | {"entry": ordered.start[first_rows]}))


def check_each_group(rows: Rows) -> None:
    """Each curve's variance rests on its own clusters. A group whose rows are all independent needs no remark."""
    if rows.cluster is None:
        return
    counts = count_by_group(rows.cluster, rows.strata)
    clustered = np.flatnonzero(counts < records(rows))
    if len(clustered):
        fewest = clustered[counts[clustered].argmin()]
        check_clusters(int(counts[fewest]), f"in {rows.strata.levels[fewest]}, " if rows.strata else "")


def records(rows: Rows) -> np.ndarray:
    """The number of rows in each group."""
    strata = rows.strata
    return np.array([len(rows)]) if strata is None else np.bincount(strata.codes, minlength=len(strata.levels))
