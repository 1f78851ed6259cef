"""The argument `p0`: the chance of each state where multi-state curves begin."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from survstat._util.arguments import probabilities
from survstat._util.errors import InputError
from survstat.curves.occupancy import state_position
from survstat.data.columns import list_some

_SUM_ROUNDING = 1e-6  # by which p0 may miss 1, as when thirds are typed in decimals


def read_p0(p0: Any, states: tuple[str, ...]) -> np.ndarray:
    """From one state, a mapping or a Series of states to chances, or a chance for each state in turn."""
    if isinstance(p0, pd.Series) and isinstance(p0.index, pd.RangeIndex):
        p0 = p0.to_numpy()
    if not isinstance(p0, Mapping) and np.ndim(p0) == 0:
        p0 = {p0: 1.0}
    if isinstance(p0, Mapping | pd.Series):
        by_position = {state_position(state, states): share for state, share in p0.items()}
        p0 = [by_position.get(k, 0.0) for k in range(len(states))]
    shares = probabilities("p0", p0)
    if len(shares) != len(states):
        raise InputError(f"p0 must have a probability for each of the {len(states)} states: {list_some(states)}")
    if abs(shares.sum() - 1) > _SUM_ROUNDING:
        raise InputError(f"p0 must add up to 1, not {shares.sum():g}: give one state, or chances that sum to 1")
    return shares / shares.sum()
