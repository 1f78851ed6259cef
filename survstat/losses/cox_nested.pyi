import numpy as np

def half_outer_products(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    n_columns: int,
    starts: np.ndarray,
    between: np.ndarray,
    within: np.ndarray,
    first: int,
    stop: int,
) -> np.ndarray: ...
