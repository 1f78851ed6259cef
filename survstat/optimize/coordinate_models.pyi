import numpy as np

from survstat.optimize.coordinate_columns import Columns

class GramModel:
    size: int
    def __init__(self) -> None: ...
    def extend(self, rows: np.ndarray, ridge: np.ndarray) -> None: ...

class DiagonalModel:
    def __init__(self, columns: Columns, size: int, weights: np.ndarray) -> None: ...
