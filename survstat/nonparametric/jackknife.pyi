import numpy as np

class Jackknife:
    def __init__(
        self,
        starts: np.ndarray,
        first: np.ndarray | None,
        last: np.ndarray,
        event: np.ndarray,
        weights: np.ndarray,
        cluster: np.ndarray | None,
    ) -> None: ...
    def variances(self, by_event: np.ndarray, by_risk: np.ndarray) -> np.ndarray: ...
