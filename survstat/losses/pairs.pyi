import numpy as np

def weights_by_rank(
    keys: np.ndarray, ranks: np.ndarray, weights: np.ndarray, cuts: np.ndarray, cut_ranks: np.ndarray, n_ranks: int
) -> np.ndarray: ...
