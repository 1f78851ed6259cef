import numpy as np

from survstat.losses.kernel import ScoreKernel
from survstat.optimize.coordinate_columns import Columns
from survstat.optimize.coordinate_models import DiagonalModel, GramModel

class Path:
    _gram_model: GramModel
    _diagonal_model: DiagonalModel
    _size: int
    _most_gram: int
    _gradient_size: np.ndarray
    def __init__(
        self,
        kernel: ScoreKernel,
        total: float,
        columns: Columns,
        offset: np.ndarray | None,
        l1: np.ndarray,
        l2: np.ndarray,
        tolerance: float,
        gram_limits: tuple[int, int],
    ) -> None: ...
    def _start(self) -> tuple[np.ndarray, float, bool, np.ndarray | None]: ...
    def _advance(self, lam: float, before: float) -> tuple[np.ndarray, float, bool, np.ndarray | None]: ...
