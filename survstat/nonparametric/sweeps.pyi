import numpy as np

def product_limit(
    at_risk: np.ndarray, events: np.ndarray, tied: np.ndarray | None, starts: np.ndarray
) -> np.ndarray: ...
def running_sum(values: np.ndarray, starts: np.ndarray, backwards: bool = False) -> np.ndarray: ...
def jackknife(
    step: np.ndarray,
    cluster: np.ndarray,
    jump: np.ndarray,
    joins: np.ndarray,
    drift: np.ndarray,
    starts: np.ndarray,
    n_clusters: int,
) -> np.ndarray: ...
def rank_test_moments(
    keys: np.ndarray, joins: np.ndarray, hazard: np.ndarray, clock: np.ndarray, starts: np.ndarray, n_groups: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...
