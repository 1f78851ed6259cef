import numpy as np

from survstat.losses.base import RowLoss

def sweep(
    loss: RowLoss,
    features: np.ndarray,
    coefficients: np.ndarray,
    first: int,
    last: int,
    gradient: np.ndarray,
    outer: np.ndarray | None = None,
    pool: int = 1,
) -> float: ...
