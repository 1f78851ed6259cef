import numpy as np

from survstat._util.task_queue import Task
from survstat.losses.base import RowLoss

class LossAndGradient(Task):
    values: np.ndarray
    gradients: np.ndarray
    def __init__(self, loss: RowLoss, features: np.ndarray, pieces: int, threads: int) -> None: ...
    def set_coefficients(
        self, coefficients: np.ndarray, outer: np.ndarray | None = None, sketch_rows: int = 1
    ) -> None: ...
