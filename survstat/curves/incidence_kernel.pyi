import numpy as np

class IncidenceIntegrals:
    def __init__(self, hazard: np.ndarray, times: np.ndarray, starts: np.ndarray) -> None: ...
    def totals(
        self, risks: np.ndarray, origins: np.ndarray, ends: np.ndarray, points: np.ndarray, k: int
    ) -> np.ndarray: ...
