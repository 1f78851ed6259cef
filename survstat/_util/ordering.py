"""Putting times in order, and deciding which of them are tied."""

import numpy as np

from survstat._util.ordering_kernels import follow_keys, sort_keys
from survstat._util.ties import mark_gaps, rounding_of, slack

_MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio, which spreads nearby keys apart
_HAIR = 1e-10  # as a share of an interval: far more than rounding, and far less than any gap between visits


def order_of(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A stable argsort of floats without NaN, and the sorted values.

    NumPy sorts integers several times faster than it argsorts. So each value's leading bits are packed with its
    position, and the few values that differ only in the bits dropped are put right afterwards.
    """
    values = np.asarray(values, dtype=float)
    keys = sort_keys(values)
    keys.sort()
    ordered, falls = follow_keys(keys, values)
    order = keys.view(np.int64)
    if falls:
        again = ordered.argsort(kind="stable")  # linear on values that are nearly in order
        order = order[again]
        ordered = ordered[again]
    return order, ordered


def group_order(order: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The stable rearrangement of `order` that brings each of `groups` (codes from 0, by row) together."""
    codes = groups[order]
    return codes.astype(np.min_scalar_type(codes.max(initial=0))).argsort(kind="stable")


def by_subject(subject: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The stable order of rows by subject, and within one by time."""
    steps = np.diff(subject)
    if ((steps > 0) | ((steps == 0) & (times[1:] >= times[:-1]))).all():
        return np.arange(len(times))
    by_time = order_of(times)[0]
    return by_time[order_of(subject[by_time])[0]]


def new_times(ordered: np.ndarray, rounding: float | None = None) -> np.ndarray:
    """For finite times in rising order, whether each is a new time, rather than the one before but for rounding.

    `ties.pyx` has the rule. A tie takes its first value. For some of the data's times, give the `rounding_of` them all.
    With a `rounding` of 0, only equal times tie.
    """
    ordered = np.asarray(ordered, dtype=float)
    return mark_gaps(ordered, rounding_of(ordered) if rounding is None else rounding)


def overlaps(stops: np.ndarray, starts: np.ndarray, among: np.ndarray | bool = True) -> np.ndarray:
    """Whether each start is before the matching stop, by more than rounding. It is False outside the mask `among`."""
    found = among & (stops > starts)
    if not found.any():
        return found
    times = np.concatenate([stops, starts])
    return found & (stops - starts > slack(stops, rounding_of(np.sort(times[np.isfinite(times)]))))


def middles(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """A hair short of each interval's middle. That often equals some visit's time, and rounding would pick the side."""
    return lower + (upper - lower) * (0.5 - _HAIR)


def evenly_spaced(count: int, most: int) -> np.ndarray:
    """At `most` so many of `count` positions, evenly spaced from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.intp)


def scramble(positions: np.ndarray) -> np.ndarray:
    """For each position a number between 0 and 1/2 that seems random, but depends on the position alone."""
    keys = positions.astype(np.uint64) + 1
    for shift in (32, 29, 32):
        keys *= _MIXER
        keys ^= keys >> shift
    return ((keys >> 24) + 0.5) / 2**41


def distinct_rows(columns: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """One of each distinct row, in an order that depends on their values alone, and each row's place among them."""
    keys = np.zeros(len(columns[0]), dtype=np.uint64)
    for column in columns:
        keys ^= (column + 0.0).view(np.uint64)
        keys ^= keys >> 32
        keys *= _MIXER
        keys ^= keys >> 29
    order = keys.argsort()
    new = np.append(True, np.diff(keys[order]) != 0)
    repeats = np.flatnonzero(~new)
    later = order[repeats]
    earlier = order[repeats - 1]
    for column in columns:  # equal keys are no proof
        new[repeats[column[later] != column[earlier]]] = True
    place = np.empty(len(order), dtype=np.intp)
    place[order] = new.cumsum() - 1
    return order[new], place
