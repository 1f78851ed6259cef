import numpy as np

from survstat.metrics.censoring import Outcomes

def errors_by_row(
    survival: np.ndarray, times: np.ndarray, scales: np.ndarray, shares: np.ndarray, outcomes: Outcomes
) -> np.ndarray: ...
def errors_by_time(survival: np.ndarray, times: np.ndarray, scales: np.ndarray, outcomes: Outcomes) -> np.ndarray: ...
def areas_under_roc(
    order: np.ndarray, last_tied: np.ndarray, times: np.ndarray, scales: np.ndarray, outcomes: Outcomes
) -> np.ndarray: ...
