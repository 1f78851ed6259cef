"""Folds that the user chose: labels, pairs of positions, or a scikit-learn splitter."""

import inspect
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from survstat._util.errors import InputError
from survstat._util.grouping import members_by_group
from survstat.data.columns import categorize
from survstat.data.folds import read_groups
from survstat.data.row_arguments import read_column
from survstat.data.table import Table
from survstat.data.types import PerRow
from survstat.selection.refitter import Refitter


class Split(NamedTuple):
    """One fold, as positions among a refitter's rows."""

    test: np.ndarray
    train: np.ndarray | None = None  # None for all the other rows

    def training(self, n: int) -> np.ndarray:
        return np.delete(np.arange(n), self.test) if self.train is None else self.train


def given_splits(folds: Any, table: Table, refitter: Refitter, groups: PerRow | None) -> list[Split]:
    """The user's `folds` of the `table`, less the rows that no fit uses and any fold that is left with none to test."""
    used = refitter.rows.rows
    if isinstance(folds, Iterator):
        folds = list(folds)
    if hasattr(folds, "split") and not isinstance(folds, str):
        splits = _of_pairs(_ask(folds, table, refitter, groups), table.n, used)
    elif isinstance(folds, list | tuple) and folds and np.iterable(folds[0]) and not isinstance(folds[0], str):
        splits = _of_pairs(folds, table.n, used)
    else:
        labels = read_groups(folds, table.data, used, "folds")
        if not labels.any():
            raise InputError("folds has the same label in every row, which leaves none to train on")
        splits = [Split(test) for test in members_by_group(labels)]
    if not splits:
        raise InputError("folds has no fold with a row to test")
    if groups is not None:
        assert refitter.groups is not None
        for split in splits:
            if np.isin(refitter.groups[split.test], refitter.groups[split.training(len(used))]).any():
                raise InputError(
                    "folds both trains and tests on rows of one of groups: use a splitter such as GroupKFold, or if "
                    "that is meant, as it may be for earlier and later rows, leave out groups"
                )
    return splits


def _ask(splitter: Any, table: Table, refitter: Refitter, groups: PerRow | None) -> list[Any]:
    """A splitter's division of all the table's rows. Its `y` is the status, by which it may stratify."""
    used = refitter.rows.rows
    status = np.zeros(table.n, dtype=int)
    status[used] = refitter.rows.y.status
    options = {}
    if refitter.groups is not None and _takes_groups(splitter):
        codes = np.full(table.n, -1)
        codes[used] = refitter.groups
        options["groups"] = codes if groups is None else categorize(read_column(groups, "groups", table.data)).values
    rows = table.data if hasattr(table.data, "shape") else np.arange(table.n)[:, None]
    try:
        return list(splitter.split(rows, status, **options))
    except ValueError as error:
        raise InputError(f"folds could not divide the rows: {error}") from error


def _takes_groups(splitter: Any) -> bool:
    """All of scikit-learn's own splitters have the argument, and those that have no use for it warn."""
    if type(splitter).split.__module__.startswith("sklearn."):
        return bool(splitter.get_metadata_routing().consumes("split", ["groups"]))
    return "groups" in inspect.signature(splitter.split).parameters


def _of_pairs(pairs: Iterable[Any], n: int, used: np.ndarray) -> list[Split]:
    splits = []
    for k, pair in enumerate(pairs):
        if not isinstance(pair, list | tuple) or len(pair) != 2:
            raise InputError("each of a list of folds must be a pair: the rows to train on, and those to test")
        train, test = (_mask(rows, n)[used] for rows in pair)
        if (train & test).any():
            raise InputError(f"fold {k} of folds both trains and tests on row {used[(train & test).argmax()]}")
        if test.any():
            splits.append(Split(np.flatnonzero(test), np.flatnonzero(train)))
    return splits


def _mask(rows: Any, n: int) -> np.ndarray:
    rows = np.asarray(rows)
    if rows.dtype == bool and rows.shape == (n,):
        return rows
    if rows.ndim != 1 or (rows.size and (rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= n)):
        raise InputError(f"the rows in folds must be positions from 0 to {n - 1:,}, or True or False for every row")
    return np.bincount(rows.astype(np.intp), minlength=n) > 0
