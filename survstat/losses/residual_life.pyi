import numpy as np

def remaining(
    order: np.ndarray, ordered: np.ndarray, new: np.ndarray, event: np.ndarray, weights: np.ndarray | None
) -> np.ndarray: ...
