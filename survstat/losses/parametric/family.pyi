from enum import IntEnum

import numpy as np

class Kind(IntEnum):
    DENSITY = 0
    SURVIVAL = 1
    CDF = 2
    HAZARD = 3

class Family:
    size: int
    logarithmic: bool
    def __init__(self, size: int, logarithmic: bool) -> None: ...
    def evaluate(self, kind: Kind, times: np.ndarray, parameters: np.ndarray, gradient: bool = False) -> np.ndarray: ...
