import numpy as np

def margin_violations(
    f: np.ndarray, weights: np.ndarray, spans: np.ndarray, n_times: int, later: bool
) -> np.ndarray: ...
def smoothed_hinge(
    f: np.ndarray, rows: np.ndarray, penalty: np.ndarray, multiplier: np.ndarray
) -> tuple[np.ndarray, np.ndarray]: ...
