import numpy as np

from survstat._util.task_queue import Task

class Columns:
    def __init__(self, values: np.ndarray, centre: np.ndarray) -> None: ...
    def indicators(self) -> np.ndarray: ...

class Product(Task):
    result: np.ndarray

class Matvec(Product):
    def __init__(self, columns: Columns, coefficients: np.ndarray, pieces: int) -> None: ...

class Rmatvec(Product):
    def __init__(self, columns: Columns, values: np.ndarray, pieces: int) -> None: ...

class Squares(Product):
    def __init__(self, columns: Columns, weights: np.ndarray | None, pieces: int) -> None: ...

def cross(a: Columns, b: Columns, weights: np.ndarray, first: int, stop: int) -> np.ndarray: ...
