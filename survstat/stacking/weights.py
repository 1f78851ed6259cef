"""The members' weights, from their curves for rows that they were not fitted to. See docs/methods/stacking.md."""

import numpy as np
from scipy import optimize, special

from survstat.learners.chances import Chances, mean_loss

_PRIOR = 3.0  # rows that each member is taken to have predicted alone, which pull the weights towards equal
_GRADIENT_TOLERANCE = 1e-7
_FARTHEST = 30.0  # of a log weight from 0


def best_weights(held: Chances, counts: np.ndarray) -> np.ndarray:
    """The mode of their posterior. The rows count for no more than their effective number."""
    counts = counts * counts.sum() / (counts @ counts)
    size = len(held.outcome)

    def objective(logits: np.ndarray) -> tuple[float, np.ndarray]:
        weights = special.softmax(logits)
        value = counts.sum() * mean_loss(held, weights, counts) - _PRIOR * np.log(weights).sum()
        slopes = held.entry @ (counts / (weights @ held.entry)) - held.outcome @ (counts / (weights @ held.outcome))
        return value, weights * slopes - _PRIOR * (1 - size * weights)

    bounds = [(-_FARTHEST, _FARTHEST)] * size
    found = optimize.fmin_l_bfgs_b(objective, np.zeros(size), bounds=bounds, factr=0, pgtol=_GRADIENT_TOLERANCE)
    return special.softmax(found[0])
