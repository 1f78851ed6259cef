import numpy as np

def pair_sums(
    e: np.ndarray, weights: np.ndarray, events: np.ndarray, width: float
) -> tuple[float, np.ndarray, np.ndarray]: ...
def contrasts(
    e: np.ndarray,
    weights: np.ndarray,
    events: np.ndarray,
    v: np.ndarray,
    low: float,
    high: float,
    own: float,
    other: float,
) -> np.ndarray: ...
