import numpy as np

from survstat.losses.risk_sets import RiskSums

class FineGraySums(RiskSums):
    def __init__(
        self,
        plain: RiskSums,
        rows: np.ndarray,
        slots: np.ndarray,
        factors: np.ndarray,
        ends: np.ndarray,
        fading: np.ndarray,
    ) -> None: ...
