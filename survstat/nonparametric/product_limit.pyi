import numpy as np

def product_limit(
    at_risk: np.ndarray, events: np.ndarray, tied: np.ndarray | None, starts: np.ndarray
) -> np.ndarray: ...
def running_sum(values: np.ndarray, starts: np.ndarray, backwards: bool = False) -> np.ndarray: ...
def rank_test_moments(
    keys: np.ndarray,
    joins: np.ndarray,
    at_risk: np.ndarray,
    events: np.ndarray,
    time_weights: np.ndarray | None,
    starts: np.ndarray,
    n_groups: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...
