import numpy as np

class Walk:
    def __init__(self, hazards: object, chosen: np.ndarray, area: bool, origin: float) -> None: ...
    def values(
        self, risks: np.ndarray, p0: np.ndarray, firsts: np.ndarray, stops: np.ndarray, at: np.ndarray
    ) -> np.ndarray: ...
    def errors(
        self,
        risks: np.ndarray,
        p0: np.ndarray,
        firsts: np.ndarray,
        stops: np.ndarray,
        at: np.ndarray,
        directions: np.ndarray,
        variance: np.ndarray,
        slopes: np.ndarray,
    ) -> np.ndarray: ...
