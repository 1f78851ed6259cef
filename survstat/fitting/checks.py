"""Refusing, by name, the responses and the sizes that a model cannot honour."""

from collections.abc import Collection, Mapping

import numpy as np

from survstat._util.errors import InputError, warn
from survstat.data.columns import list_some
from survstat.data.rows import Factor, codes_of
from survstat.data.surv import Surv
from survstat.fitting.transitions import refuse_multistate

# Beyond right censoring at positive times: left and interval censoring, delayed entry, competing risks, a time of 0
# in a censored row, an event at 0, left censoring at 0, negative times, and a unit that takes them past 1e100.
KINDS = frozenset(
    ("left", "interval", "entry", "causes", "censored at 0", "event at 0", "left at 0", "negative", "any unit")
)
_LARGEST_TIME = 1e100  # its square, and that of a rate, stay finite
_MOST_CAUSES = 20  # of the learners whose work grows with them


def check_response(
    y: Surv,
    model: str,
    takes: Collection[str],
    rows: np.ndarray | None = None,
    needs_events: bool = True,
    cures: Mapping[str, str] | None = None,
    cluster: Factor | None = None,
    signed: bool = False,
) -> None:
    """Refuse a response with no events, or with any of `KINDS` that is not in `takes`. `rows` are the data's.

    `cures` has the model's own advice, by kind. A `signed` model is one for any real response, so that a negative one
    needs no remark. Without `needs_events`, the rows are only some of the data, and are not judged as a whole.
    """
    cures = cures or {}
    if y.cause is not None and "causes" not in takes:
        raise InputError(
            f"{model} does not support competing risks, but the status, {y.status_name}, is categorical: "
            f"say which of {list_some(map(repr, y.causes))} is the event, as in {y.status_name} == 'value'"
        )
    counts = y.counts()
    times = y.time
    for kind, count, text in (
        ("interval", counts["interval"], "interval-censored rows"),
        ("left", counts["left"], "left-censored rows"),
        ("entry", y.entry is not None and (y.entry > 0).any(), "delayed entry or (start, stop] rows"),
    ):
        if count and kind not in takes:
            raise InputError(f"{model} does not support {text}" + (f"; {cures[kind]}" if kind in cures else ""))
    if needs_events and counts["right"] == len(y):
        raise InputError(f"{model} needs events, but there are no events: by {y.status_name}, every row is censored")
    if "any unit" not in takes:
        largest = np.abs(times).max()
        if largest > _LARGEST_TIME or 0 < largest < 1 / _LARGEST_TIME:
            raise InputError(f"{y.time_name} reaches {largest:g} in size: change its unit")
    if needs_events:
        refuse_multistate(y, model, codes_of(cluster))
        if "negative" in takes and not signed:
            remark_on_response(y, model, rows)
    if "negative" not in takes:
        _check_sign(y, model, takes, rows, cures)


def _check_sign(y: Surv, model: str, takes: Collection[str], rows: np.ndarray | None, cures: Mapping[str, str]) -> None:
    """Refuse negative times, and those kinds of row at time 0 that the model does not take."""
    times = y.time
    if min(times.min(), np.inf if y.entry is None else y.entry.min()) > 0:
        return
    zero = "Give such a row half the unit of time"
    negative = "Measure them from the start of follow-up"
    for kind, name, values, faulty, cure in (
        ("negative", y.time_name, times, times < 0, negative),
        ("negative", "the entry time", y.entry, y.entry is not None and y.entry < 0, negative),
        ("event at 0", y.time_name, y.upper, y.upper == 0, zero),
        ("left at 0", y.time_name, y.upper, (y.upper == 0) & (y.lower < 0), zero),
        ("censored at 0", y.time_name, times, (times == 0) & ~y.event, f"{zero}, or drop it"),
    ):
        if kind not in takes and values is not None and np.any(faulty):
            row = int(np.argmax(faulty))
            value = f"negative ({values[row]:g})" if kind == "negative" else "0"
            bound = "from" if kind == "negative" else "above"
            raise InputError(
                f"{name} is {value} in row {row if rows is None else rows[row]}, but {model} needs times {bound} 0. "
                f"{cures.get(kind, cure)}"
            )


def remark_on_response(y: Surv, model: str, rows: np.ndarray | None = None) -> None:
    """Warn of what `model` can fit, but is seldom meant. Start-stop rows may be on any scale of time."""
    if y.counts()["right"] == len(y):
        warn(f"there are no events: by {y.status_name}, every row is censored. Check how the status is coded")
    negative = y.time < 0
    if y.entry is None and negative.any():
        row = int(negative.argmax())
        warn(
            f"{y.time_name} is negative ({y.time[row]:g}) in row {row if rows is None else rows[row]}, and {model} "
            "uses it as it is. If it is a length of follow-up, correct or drop such rows"
        )


def check_causes(y: Surv, model: str) -> None:
    if len(y.causes) > _MOST_CAUSES:
        raise InputError(f"{y.status_name} has {len(y.causes):,} causes, above {model}'s limit of {_MOST_CAUSES}")
