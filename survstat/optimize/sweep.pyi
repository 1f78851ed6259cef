import numpy as np

from survstat.crew import Job
from survstat.losses.base import RowLoss

class Sweep(Job):
    values: np.ndarray
    gradients: np.ndarray
    def __init__(self, loss: RowLoss, features: np.ndarray, pieces: int, threads: int) -> None: ...
    def aim(self, coefficients: np.ndarray, outer: np.ndarray | None = None, pool: int = 1) -> None: ...
