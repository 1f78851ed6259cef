import numpy as np

from survstat.losses.kernel import ScoreKernel
from survstat.losses.risk_sets import RiskSums

class OneScale(ScoreKernel):
    def __init__(self, sums: RiskSums, weights: np.ndarray, observed: np.ndarray, events: np.ndarray) -> None: ...
    def __call__(self, scores: np.ndarray) -> tuple[float, np.ndarray, np.ndarray, np.ndarray, np.ndarray, float]: ...
