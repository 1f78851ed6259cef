import numpy as np

from survstat.metrics.censoring import WeightedOutcomes

def errors_by_time(
    survival: np.ndarray, times: np.ndarray, scales: np.ndarray, outcomes: WeightedOutcomes
) -> np.ndarray: ...
def areas_under_roc(
    order: np.ndarray, last_tied: np.ndarray, times: np.ndarray, scales: np.ndarray, outcomes: WeightedOutcomes
) -> np.ndarray: ...
