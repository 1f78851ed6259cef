"""Harrell's concordance between risks and any kind of response."""

import numpy as np

from survstat.losses.pairs import weights_by_rank
from survstat.response import Surv


def harrell_c(y: Surv, risk: np.ndarray, weights: np.ndarray | None = None) -> float:
    """The share of comparable pairs in which the earlier event has the higher risk; tied risks count half.

    A pair is comparable if one event is known to precede the other, and the later row had entered by then.
    NaN if no pair is.
    """
    weights = np.ones(len(y)) if weights is None else weights
    levels, ranks = np.unique(risk, return_inverse=True)
    ranks = ranks.astype(np.int64)
    earlier = y.event.nonzero()[0]
    earlier = earlier[np.argsort(y.upper[earlier])]

    def outlasting(keys: np.ndarray) -> np.ndarray:
        order = np.argsort(keys)
        cuts = y.upper[earlier], ranks[earlier]
        return weights_by_rank(keys[order], ranks[order], weights[order], *cuts, len(levels))

    # A censored row outlasts an event at its own lower bound; another event at that time does not.
    survived = np.where(y.lower == y.upper, np.nextafter(y.lower, -np.inf), y.lower)
    if y.entry is None:
        counts = outlasting(survived)
    else:
        counts = outlasting(np.maximum(survived, y.entry)) - outlasting(y.entry)
    below, tied, pairs = counts @ weights[earlier]
    return float((below + tied / 2) / pairs) if pairs > 1e-12 * weights.sum() * weights.min() else float("nan")
