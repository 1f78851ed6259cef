from enum import IntEnum

import numpy as np

class Mark(IntEnum):
    CENSORED = 0
    EXACT = 1
    BOUND = 2
    ENTRY = 3

class Boundary(IntEnum):
    TIED = 0
    NEW_TIME = 1
    NEW_STRATUM = 2

def partners(
    kinds: np.ndarray, boundaries: np.ndarray, ranks: np.ndarray, weights: np.ndarray, n_ranks: int, later: bool
) -> np.ndarray: ...
