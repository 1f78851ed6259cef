import numpy as np

def squared_errors(
    survival: np.ndarray,
    times: np.ndarray,
    scales: np.ndarray,
    time: np.ndarray,
    failed: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray: ...
def areas_under_roc(
    order: np.ndarray,
    last_tied: np.ndarray,
    times: np.ndarray,
    time: np.ndarray,
    failed: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray: ...
def errors_by_row(
    survival: np.ndarray,
    times: np.ndarray,
    scales: np.ndarray,
    shares: np.ndarray,
    time: np.ndarray,
    failed: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray: ...
