import numpy as np

class RowLoss:
    n_rows: int
    n_scores: int
    weights: np.ndarray
    def __init__(self, n_rows: int, n_scores: int, weights: np.ndarray | None) -> None: ...
    def evaluate(self, scores: np.ndarray) -> tuple[float, np.ndarray]: ...
