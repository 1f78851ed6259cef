import numpy as np

class Chains:
    def __init__(self, rows: np.ndarray, starts: np.ndarray, sizes: np.ndarray, n_rows: int) -> None: ...
    def evaluate(
        self, scores: np.ndarray, column: np.ndarray | None = None
    ) -> tuple[float, np.ndarray, np.ndarray]: ...
