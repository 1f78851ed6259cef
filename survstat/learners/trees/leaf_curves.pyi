import numpy as np

from survstat.learners.trees.sample import BinnedSample

def link(splits: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...
def add_children(right: np.ndarray, values: np.ndarray) -> None: ...
def prune(right: np.ndarray, gains: np.ndarray, penalties: np.ndarray) -> np.ndarray: ...
def route(
    nodes: np.ndarray,
    roots: np.ndarray,
    listed: np.ndarray,
    bins: np.ndarray,
    index: np.ndarray | None,
    skip: np.ndarray | None,
) -> np.ndarray: ...
def tabulate(
    sample: BinnedSample, rows: np.ndarray, sizes: np.ndarray, expected: np.ndarray, moved: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]: ...
def pool(
    leaves: np.ndarray,
    starts: np.ndarray,
    codes: np.ndarray,
    shares: np.ndarray,
    prior: np.ndarray,
    hazards: np.ndarray,
    periods: np.ndarray,
    cause: int,
) -> np.ndarray: ...
