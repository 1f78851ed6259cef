import numpy as np

def forwards(
    initial: np.ndarray,
    occupied: np.ndarray,
    leaves: np.ndarray,
    enters: np.ndarray,
    events: np.ndarray,
    at_risk: np.ndarray,
    leaving: np.ndarray,
    starts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]: ...
def backwards(
    slopes: np.ndarray,
    members: np.ndarray,
    occupied: np.ndarray,
    leaves: np.ndarray,
    enters: np.ndarray,
    events: np.ndarray,
    at_risk: np.ndarray,
    starts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...
