import numpy as np

from survstat.nonparametric.risk import RiskTable

class StateJackknife:
    def __init__(
        self,
        first: np.ndarray,
        last: np.ndarray,
        entering: np.ndarray,
        unit: np.ndarray,
        weights: np.ndarray,
        table: RiskTable,
        before: np.ndarray,
    ) -> None: ...
    def errors(self, curve: np.ndarray, arrivals: np.ndarray, sign: np.ndarray) -> np.ndarray: ...
