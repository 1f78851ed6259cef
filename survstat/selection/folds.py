"""Dividing rows into folds."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from survstat.arguments import choice, numbers, whole
from survstat.errors import InputError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

FOLD_TYPES = ("fullstrat", "censorstrat", "random")


def create_folds(
    time: ArrayLike, delta: ArrayLike, nfolds: int, foldtype: str = "fullstrat", *, seed: int | None = 0
) -> list[np.ndarray]:
    """The test rows of each fold, as positions from 0. Every row is in exactly one.

    Args:
        time: The observed times.
        delta: The status, in any coding. Each distinct value is a stratum.
        nfolds: The number of folds.
        foldtype: "fullstrat" deals out the rows in order of status and time, with no randomness. "censorstrat"
            deals out each status in random order. "random" ignores both.
        seed: For the random orders. None gives other folds each time.
    """
    foldtype = choice("foldtype", foldtype, FOLD_TYPES)
    time, delta = numbers("time", time, finite=False, durations=True), np.asarray(delta)
    if time.ndim != 1 or time.shape != delta.shape:
        raise InputError(f"time and delta must be two columns of one length, not of shapes {time.shape}, {delta.shape}")
    nfolds = whole("nfolds", nfolds, least=1)
    if nfolds > len(time):
        raise InputError(f"nfolds is {nfolds:,}, but there are only {len(time):,} rows")
    status = pd.factorize(delta, sort=True, use_na_sentinel=False)[0]
    if foldtype == "fullstrat":
        order = np.lexsort((time, status))
    else:
        order = np.random.default_rng(None if seed is None else whole("seed", seed, least=0)).permutation(len(time))
        if foldtype == "censorstrat":
            order = order[np.argsort(status[order], kind="stable")]
    return [order[i::nfolds].copy() for i in range(nfolds)]
