"""Telling multi-state rows, in which a subject goes on after an event, from competing risks, with no `id` to go by."""

import numpy as np

from survstat._util.errors import InputError, warn
from survstat.data.subject_rows import SubjectRows
from survstat.data.surv import Surv

_OVERLAPPING = 0.1  # the share of a cluster's successive rows that may overlap, by mistake, if it is one subject
_LEAST_MATCHES = 5  # entries at the time of an event; fewer may be chance
_LEAST_AMONG_FRESH = 20  # where subjects also enter late. Chance then mirrors so many times once in 10,000, at most
_UNTIED = 0.9  # the share of distinct times above which two rows hardly meet by chance
_NEARLY_ALL = 0.8  # of a cause's times; at the others, follow-up may have ended, or a row been split
_CURE = "Keep each subject's rows up to the first event, or fit one transition at a time with a TRUE/FALSE status"


def refuse_multistate(y: Surv, model: str, cluster: np.ndarray | None, *, takes_id: bool = False) -> None:
    """Competing risks end at the first event. Taken for them, later rows would make every incidence wrong.

    A model that `takes_id` can fit them, once it is told the subjects.
    """
    if y.cause is None or y.entry is None:
        return
    if takes_id:
        unsupported = f"{model} would take them for new subjects. For a multi-state model, give id="
    else:
        unsupported = f"{model} does not support multi-state models, as survfit and coxph do with id=. {_CURE}"
    if cluster is not None:
        rows = SubjectRows.of(cluster, y.entry, y.lower)
        later = ~rows.is_first
        follows = later & ~rows.overlapping()
        if later.any() and follows.sum() >= (1 - _OVERLAPPING) * later.sum():  # so the clusters are subjects
            count = np.count_nonzero(follows[1:] & y.event[rows.row[:-1]])
            if count:
                raise InputError(f"{count:,} rows come after an event of the same subject, and {unsupported}")
            return
    fresh, after_event = _late_entries(y.entry, y.lower, y.event)
    if after_event < _LEAST_MATCHES:
        return
    found = f"{after_event:,} rows start just when another ends in an event"
    untied = len(np.unique(y.lower[y.event])) > _UNTIED * np.count_nonzero(y.event)
    least_times = _LEAST_AMONG_FRESH if fresh else _LEAST_MATCHES
    if (untied and after_event > fresh) or _mirrors_a_cause(y.entry, y.lower, y.cause, least_times):
        raise InputError(f"{found}, so subjects go on after an event, and {unsupported}")
    if not fresh:
        warn(f"{found}. If they are the same subjects, the fit is wrong, since {unsupported}")


def _mirrors_a_cause(entry: np.ndarray, stop: np.ndarray, cause: np.ndarray, least_times: int) -> bool:
    """Whether at nearly every time at which some cause occurs, just as many rows start as end in it."""
    entries = np.sort(entry)
    for k in np.unique(cause[cause > 0]):
        times, ending = np.unique(stop[cause == k], return_counts=True)
        if len(times) >= least_times and (_count_at(entries, times) == ending).mean() >= _NEARLY_ALL:
            return True
    return False


def _count_at(ordered: np.ndarray, times: np.ndarray) -> np.ndarray:
    return ordered.searchsorted(times, "right") - ordered.searchsorted(times, "left")


def _late_entries(entry: np.ndarray, stop: np.ndarray, event: np.ndarray) -> tuple[int, int]:
    """Of the late rows that continue no censored row: how many continue nothing, and how many may continue an event."""
    times, entering = np.unique(entry[entry > entry.min()], return_counts=True)
    unexplained = np.maximum(entering - _count_at(np.sort(stop[~event]), times), 0)
    after_event = int(np.minimum(unexplained, _count_at(np.sort(stop[event]), times)).sum())
    return int(unexplained.sum()) - after_event, after_event
