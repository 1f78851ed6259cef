import numpy as np

from survstat._util.task_queue import Task

class Product(Task):
    result: np.ndarray
    def __init__(self, columns: np.ndarray, vector: np.ndarray, across: bool, pieces: int) -> None: ...

class Quadratic:
    size: int
    def __init__(self) -> None: ...
    def extend(self, rows: np.ndarray, ridge: np.ndarray) -> None: ...

def descend(
    columns: np.ndarray,
    curvature: np.ndarray,
    diagonal: np.ndarray,
    start: np.ndarray,
    gradient: np.ndarray,
    l1: np.ndarray,
    l2: np.ndarray,
    sweeps: int,
) -> np.ndarray: ...
def standardise(source: np.ndarray, rows: np.ndarray, shares: np.ndarray, out: np.ndarray) -> np.ndarray: ...
def combine(columns: np.ndarray, centre: np.ndarray, beta: np.ndarray) -> np.ndarray: ...
