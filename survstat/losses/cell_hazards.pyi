import numpy as np

def cell_loss(
    scores: np.ndarray,
    spans: np.ndarray,
    cause: np.ndarray,
    weights: np.ndarray,
    staying: np.ndarray,
    uncensored: np.ndarray,
) -> float: ...
