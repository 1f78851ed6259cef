"""Rows in groups, which have codes from 0."""

import numpy as np


def members_by_group(codes: np.ndarray) -> list[np.ndarray]:
    """The positions of each group's rows, in rising order."""
    return np.split(codes.argsort(kind="stable"), np.bincount(codes).cumsum()[:-1])


def runs(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For groups of these sizes, laid end to end: each row's group, and how many of that group's come before it."""
    group = np.arange(len(counts)).repeat(counts)
    return group, np.arange(len(group)) - (counts.cumsum() - counts).repeat(counts)


def is_nested(finer: np.ndarray, coarser: np.ndarray) -> bool:
    """Whether the rows of each `finer` group are all in one `coarser` one."""
    parent = np.empty(int(finer.max()) + 1, dtype=coarser.dtype)
    parent[finer] = coarser
    return np.array_equal(parent[finer], coarser)


def grouped_keys(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Complex numbers, which NumPy orders by their real part first, so that one sort or search serves every group."""
    keys = np.empty(np.broadcast_shapes(groups.shape, values.shape), dtype=complex)
    keys.real = groups
    keys.imag = values
    return keys
