"""Putting times in order, and deciding which of them are tied."""

import numpy as np

_ROUNDING = float(np.sqrt(np.finfo(float).eps))
_SIGN = np.uint64(1 << 63)
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def order_of(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A stable argsort of floats without NaN, and the sorted values.

    NumPy sorts integers several times faster than it argsorts. So each value's leading bits are packed with its
    position, and the few values that differ only in the bits dropped are put right afterwards.
    """
    n = len(values)
    if n < 2000:
        order = values.argsort(kind="stable")
        return order, values[order]
    keys = (values + 0.0).view(np.uint64)  # adding 0 copies, and turns -0 into 0
    if values.min() < 0:
        keys ^= (keys.view(np.int64) >> 63).view(np.uint64) | _SIGN
    keys -= keys.min()
    bits = (n - 1).bit_length()
    keys >>= max(int(keys.max()).bit_length() + bits - 64, 0)
    keys <<= bits
    keys |= np.arange(n, dtype=np.uint64)
    keys.sort()
    keys &= (1 << bits) - 1
    order = keys.view(np.int64)
    ordered = values[order]
    if (ordered[1:] < ordered[:-1]).any():
        again = ordered.argsort(kind="stable")  # linear on values that are nearly in order
        order, ordered = order[again], ordered[again]
    return order, ordered


def group_order(order: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The stable rearrangement of `order` that brings each of `groups` (codes from 0, by row) together."""
    codes = groups[order]
    return codes.astype(np.min_scalar_type(codes.max(initial=0))).argsort(kind="stable")


def rounding_of(ordered: np.ndarray, distinct: np.ndarray) -> float:
    """The widest gap between finite times, in rising order, that rounding may have made. `distinct` is a mask."""
    sizes = ordered if ordered[0] >= 0 else np.abs(ordered)
    return _ROUNDING * max((sizes.sum() if distinct.all() else sizes[distinct].sum()) / np.count_nonzero(distinct), 1)


def new_times(ordered: np.ndarray, rounding: float | None = None) -> np.ndarray:
    """For finite times in rising order, whether each is a new time, rather than the one before but for rounding.

    This is the rule of R's `aeqSurv`, which pools start and stop times. Ties chain, and take their first value.
    For some of the data's times, give the `rounding_of` them all.
    """
    new = np.ones(len(ordered), dtype=bool)
    if len(ordered) > 1:
        gaps = np.diff(ordered)
        if rounding is None:
            np.greater(gaps, 0, out=new[1:])
            rounding = rounding_of(ordered, new)
        np.greater(gaps, rounding, out=new[1:])
    return new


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
    later, earlier = order[repeats], order[repeats - 1]
    for column in columns:  # equal keys are no proof
        new[repeats[column[later] != column[earlier]]] = True
    place = np.empty(len(order), dtype=np.intp)
    place[order] = new.cumsum() - 1
    return order[new], place
