import numpy as np

def risk_set_ranks(
    kinds: np.ndarray, boundaries: np.ndarray, ranks: np.ndarray, weights: np.ndarray, n_ranks: int
) -> np.ndarray: ...
