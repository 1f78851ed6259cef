import numpy as np

def running_sums(values: np.ndarray, starts: np.ndarray) -> None: ...

class RiskSums:
    n_rows: int
    n_slots: int
    def __init__(
        self,
        first: np.ndarray | None,
        last: np.ndarray,
        starts: np.ndarray,
        tied_rows: np.ndarray,
        tied_slots: np.ndarray,
        shares: np.ndarray | None,
    ) -> None: ...
    def risk_set_sum(self, values: np.ndarray, centre: float, factor: np.ndarray, out: np.ndarray) -> None: ...
    def sum_over_slots(self, values: np.ndarray, squared: bool = False) -> np.ndarray: ...
    def subtract_means(
        self, columns: np.ndarray, weighted: np.ndarray, per_slot: np.ndarray, risk: np.ndarray, out: np.ndarray
    ) -> None: ...
    def denominators(
        self, scores: np.ndarray, shift: float, weights: np.ndarray, events: np.ndarray, least: float
    ) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]: ...
