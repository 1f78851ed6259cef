import numpy as np
from scipy.sparse import csc_array

from survstat._util.threads import ThreadPool

class Columns:
    n_rows: int
    n_columns: int
    n_stored: int
    block_size: int
    order: np.ndarray

class DenseColumns(Columns):
    array: np.ndarray
    def __init__(self, values: np.ndarray, thread_pool: ThreadPool) -> None: ...
    def block(self, first: int, stop: int) -> np.ndarray: ...
    def cross_products(self, vectors: np.ndarray, stop: int) -> np.ndarray: ...

class MixedColumns(Columns):
    def __init__(self, dense: np.ndarray, sparse: csc_array, order: np.ndarray) -> None: ...
    def block(self, first: int, stop: int) -> np.ndarray: ...
    def cross_products(self, vectors: np.ndarray, stop: int) -> np.ndarray: ...
