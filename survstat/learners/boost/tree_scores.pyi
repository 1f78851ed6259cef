import numpy as np

def add_trees(
    x: np.ndarray,
    first: int,
    stop: int,
    trees: np.ndarray,
    splits: np.ndarray,
    thresholds: np.ndarray,
    levels: np.ndarray,
    leaves: np.ndarray,
    out: np.ndarray,
) -> None: ...
