import numpy as np

MOST_MOVING_AXES: int

class Lexis:
    def __init__(
        self,
        values: np.ndarray,
        breaks: np.ndarray,
        starts: np.ndarray,
        cell_steps: np.ndarray,
        rate_steps: np.ndarray,
        cells: np.ndarray,
        positions: np.ndarray,
        rates: np.ndarray,
    ) -> None: ...
    def tabulate(
        self,
        start: np.ndarray,
        stop: np.ndarray,
        event: np.ndarray,
        weights: np.ndarray,
        n_cells: int,
        expected_time: bool,
    ) -> np.ndarray: ...
    def follow(
        self, times: np.ndarray, reach: np.ndarray, weights: np.ndarray, n_cells: int, by_survival: bool
    ) -> np.ndarray: ...
