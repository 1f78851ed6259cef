"""Start-stop rows as the scores by time see them: each subject's first forecast, and its follow-up to a first event.

A row's covariates are known only at its start, and so to a subject who has lasted until then. To score them against an
earlier start would look ahead. docs/methods/changing-covariates.md has the reasoning.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from survstat._util.errors import UnsuitedError, warn
from survstat._util.ordering import distinct_rows
from survstat.data.subject_rows import SubjectRows
from survstat.data.surv import Surv
from survstat.losses.concordance import risk_ranks
from survstat.metrics.predictions import OneCause, Since, by_rows
from survstat.metrics.sample import Sample

_MOST = 0.5  # the share of rows or subjects that is taken to show what the data are like
_PROBES = (0.25, 0.5, 0.9)  # the quantiles of time at which curves are compared, to tell whether they differ


def from_start(sample: Sample, among: Collection[Sample] = ()) -> Sample:
    """A row for each unbroken spell of follow-up, with the prediction of its subject's first row.

    Models that are compared must get the same spells, so give the samples of them all, which this one is `among`.
    """
    y = sample.y
    if y.entry is None or sample.source is not None or y.type in ("left", "interval"):
        return sample
    among = among or [sample]
    kinds = _kinds(among)
    rows = _subject_rows(y, among, kinds)
    first = rows.firsts()
    events_before = y.event[rows.row].cumsum() - y.event[rows.row]
    used = events_before == events_before[first]
    if (kinds[rows.row] != kinds[rows.row[first]])[used].any():
        used &= _there_at_first(rows, y)[first]

    weights = sample.case_weights[rows.row]
    opens = np.flatnonzero((rows.is_first | (rows.gaps() > 0) | (weights != np.roll(weights, 1)))[used])
    places = np.flatnonzero(used)
    last = places[np.append(opens[1:], len(places)) - 1]
    opens = places[opens]
    spells = Surv._from_fields(**vars(y[rows.row[last]]) | {"entry": rows.start[opens]})
    kept = _longest_stretch(spells)
    opens = opens[kept]

    cluster = rows.subject[opens] if sample.cluster is None else sample.cluster[rows.row[opens]]
    result = replace(
        sample.take(rows.row[first[opens]]),
        y=spells[kept],
        weights=None if sample.weights is None else weights[opens],
        cluster=None if sample.cluster is None and rows.is_first[opens].all() else cluster,
        source=rows.row[opens],
    )
    origin = float(rows.start[opens].min())
    return result if origin <= 0 or result.curves is None else replace(result, curves=_since(result, origin))


def final_times(y: Surv) -> np.ndarray:
    """The rows' times, less those at which a row seems only to have been split."""
    return y.time if y.entry is None else np.delete(y.time, _joins(y, np.zeros(len(y)))[0])


def _kinds(samples: Collection[Sample]) -> np.ndarray:
    """A code for each row, which is the same for rows whose predictions are."""
    columns = []
    for sample in samples:
        if sample.risk is not None:
            risk = sample.risk if sample.risk.ndim == 1 else sample.risk.mean(axis=1)
        else:
            assert sample.curves is not None
            probes = np.quantile(sample.y.time, _PROBES)
            risk = np.concatenate([survival.mean(axis=1) for _, survival in by_rows(sample.curves, probes)])
        columns.append(risk_ranks(risk, rounded=True))
        if sample.strata is not None:
            columns.append(sample.strata)
    return columns[0] if len(columns) == 1 else distinct_rows(columns)[1]


def _subject_rows(y: Surv, samples: Collection[Sample], kinds: np.ndarray) -> SubjectRows:
    """The rows by the samples' subjects, or their clusters if those can be subjects, or else by how they join up."""
    assert y.entry is not None
    subjects = [sample.subject for sample in samples if sample.subject is not None]
    clusters = [sample.cluster for sample in samples if sample.cluster is not None]
    for codes in subjects + clusters:
        rows = SubjectRows.of(codes, y.entry, y.time)
        if not rows.overlapping().any():
            return rows
    n = len(y)
    joined = len(_joins(y, np.zeros(n))[0])
    if joined <= _MOST * np.count_nonzero(y.entry > y.entry.min()):
        return SubjectRows.of(np.arange(n), y.entry, y.time)
    earlier, later = _joins(y, distinct_rows([kinds, *clusters])[1])
    if len(earlier) < joined:
        raise UnsuitedError(
            "these rows seem to follow subjects whose covariates change, and a score must not look ahead: say whose "
            "each row is, with cluster=, or with id= or cluster() in the fit. A subject's rows may not overlap"
        )
    subject = connected_components(coo_array((np.ones(joined), (earlier, later)), shape=(n, n)), directed=False)[1]
    return SubjectRows.of(subject, y.entry, y.time)


def _joins(y: Surv, kinds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As many pairs as there can be of a censored row, and a row of its kind that starts just as it ends."""
    assert y.entry is not None
    censored = np.flatnonzero(y.upper == np.inf)
    keys = distinct_rows([np.append(y.time[censored], y.entry), np.append(kinds[censored], kinds)])[1]
    ending, starting = np.split(keys, [len(censored)])
    pairs = np.minimum(*(np.bincount(each, minlength=keys.max() + 1) for each in (ending, starting)))

    def paired(keys: np.ndarray) -> np.ndarray:
        order = keys.argsort(kind="stable")
        ordered = keys[order]
        return order[np.arange(len(keys)) - ordered.searchsorted(ordered) < pairs[ordered]]

    return censored[paired(ending)], paired(starting)


def _there_at_first(rows: SubjectRows, y: Surv) -> np.ndarray:
    """Which rows start before any event. Where covariates change, only these tell what they were at the start."""
    early = rows.start < y.upper.min()
    late = np.count_nonzero(rows.is_first & ~early)
    subjects = np.count_nonzero(rows.is_first)
    if late > _MOST * subjects:
        raise UnsuitedError(
            f"covariates change, and {late:,} of {subjects:,} subjects enter late, so theirs at the start are unknown: "
            "score forecasts from a later time, on the rows that landmark makes"
        )
    if late:
        warn(f"covariates change, so subjects who enter late, and have none from the start, were not scored: {late:,}")
    return early


def _longest_stretch(y: Surv) -> np.ndarray:
    """The rows of the stretch of time, with someone always left at risk, that has most. No weights span a break."""
    assert y.entry is not None
    order = y.entry.argsort(kind="stable")
    reach = np.maximum.accumulate(np.where(y.event, np.nextafter(y.time, -np.inf), y.time)[order])
    stretch = np.append(0, (y.entry[order[1:]] > reach[:-1]).cumsum())
    kept = order[stretch == np.bincount(stretch).argmax()]
    if len(kept) < len(y):
        warn(
            f"someone is at risk throughout only from {y.entry[kept[0]]:g} to {y.time[kept].max():g}, so the rows "
            f"outside those times were not scored: {len(y) - len(kept):,}"
        )
    return np.sort(kept)


def _since(sample: Sample, origin: float) -> Since:
    """The sample's curves, for those who have had no event by `origin`."""
    curves = sample.curves
    assert curves is not None
    at = np.array([origin])
    left = curves.survival(at)[:, 0]
    free = curves.all_causes.survival(at)[:, 0] if isinstance(curves, OneCause) else left
    return Since(curves, free - left, free)
