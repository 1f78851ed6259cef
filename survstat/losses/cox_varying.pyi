import numpy as np

class RiskSets:
    def __init__(
        self, starts: np.ndarray, deaths: np.ndarray, firsts: np.ndarray, rows: np.ndarray | None, weights: np.ndarray
    ) -> None: ...
    def evaluate(
        self,
        scores: np.ndarray,
        varying: np.ndarray,
        slopes: np.ndarray,
        efron: bool,
        by_set: np.ndarray,
        by_row: np.ndarray,
        gradient: np.ndarray,
        fixed: np.ndarray | None = None,
        sums: np.ndarray | None = None,
        squares: np.ndarray | None = None,
        exposed: np.ndarray | None = None,
    ) -> float: ...
    def count_pairs(
        self, scores: np.ndarray, varying: np.ndarray, slopes: np.ndarray, lead: np.ndarray, pairs: np.ndarray
    ) -> tuple[float, float, float]: ...
