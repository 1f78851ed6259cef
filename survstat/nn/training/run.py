"""The record of a network's training."""

from dataclasses import dataclass, field

import numpy as np

from survstat.results.codecs import Array, Whole
from survstat.results.saving import saved


@dataclass(frozen=True, eq=False)
class Run:
    """How training went.

    Attributes
    ----------
    losses : ndarray
        Epochs x (training, validation). The second is NaN without validation.
    kept : int
        The epoch whose weights were kept, from 1. With 0 they are the starting weights.
    converged : bool
        False if the loss stopped being finite.
    """

    losses: np.ndarray = field(metadata=saved(Array("epochs", 2, nan=True, infinite=True), "history"))
    kept: int = field(metadata=saved(Whole(most="epochs"), "best_epoch"))
    converged: bool = True
