import numpy as np

def deephit_ranking(
    scores: np.ndarray,
    closed: int,
    cells: np.ndarray,
    later: np.ndarray,
    entered: np.ndarray,
    weights: np.ndarray,
    sigma: float,
) -> tuple[float, np.ndarray]: ...
def separation(
    logits: np.ndarray, passed: np.ndarray, event: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray]: ...
