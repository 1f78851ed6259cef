import numpy as np

from survstat.losses.base import RowLoss
from survstat.losses.parametric.family import Family

class ParametricLoss(RowLoss):
    family: Family
    def __init__(
        self,
        family: Family,
        positive: bool,
        lower: np.ndarray,
        upper: np.ndarray,
        entry: np.ndarray | None = None,
        weights: np.ndarray | None = None,
        background: np.ndarray | None = None,
    ) -> None: ...
    def rows(self, scores: np.ndarray, first: int = 0) -> tuple[np.ndarray, np.ndarray]: ...
    def curvature(self, scores: np.ndarray, first: int = 0, leading: int = -1) -> np.ndarray: ...
