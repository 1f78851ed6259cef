import numpy as np

class RowTerms:
    def __init__(
        self, nodes: np.ndarray, weights: np.ndarray, is_odds: bool, risk: np.ndarray, jumps: np.ndarray, h: np.ndarray
    ) -> None: ...
    def sums(
        self, n_wide: int
    ) -> tuple[float, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]: ...
    def derivatives(self, second: bool) -> np.ndarray: ...
