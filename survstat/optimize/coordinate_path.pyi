import numpy as np

from survstat.losses.kernel import ScoreKernel
from survstat.optimize.coordinate_steps import Quadratic

class Path:
    _model: Quadratic
    _size: int
    _order: np.ndarray
    _pull: np.ndarray
    def __init__(
        self,
        kernel: ScoreKernel,
        total: float,
        columns: np.ndarray,
        offset: np.ndarray | None,
        l1: np.ndarray,
        l2: np.ndarray,
        tolerance: float,
        shared: int,
        room: int,
        screened: bool,
    ) -> None: ...
    def _start(self) -> tuple[np.ndarray, float, bool, np.ndarray | None]: ...
    def _advance(self, lam: float, before: float) -> tuple[np.ndarray, float, bool, np.ndarray | None]: ...
