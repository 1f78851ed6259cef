import numpy as np

from survstat.losses.base import RowLoss

class MTLRLoss(RowLoss):
    n_causes: int
    def __init__(
        self,
        n_bins: int,
        start: np.ndarray,
        stop: np.ndarray,
        entry: np.ndarray | None = None,
        weights: np.ndarray | None = None,
        cause: np.ndarray | None = None,
        n_causes: int = 1,
    ) -> None: ...

def scores_to_survival(scores: np.ndarray) -> None: ...
def logits_to_survival(logits: np.ndarray, causes: int) -> None: ...
