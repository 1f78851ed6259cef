"""What the self-tuned penalty learns from the life table: how effects may vary in time, and what each row weighs."""

import numpy as np
from scipy.special import logsumexp

from survstat.models.mtlr.bins import Ranges
from survstat.models.mtlr.start import LifeTable

TERMS = 6  # of a feature's log hazard ratio over time: a constant, then cosines
_LARGEST_BIN_HAZARD = 3.0  # cumulative, in one bin. It is infinite in a bin that nobody survives
LEAST_EVENT_SHARE = 1e-6  # a bin with less has no events
LEAST_EVENTS = 1e-9  # of each cause in each bin, so that a bin without any has equal shares
_LEAST_INFORMATION = 1e-12  # of a row, so that the weights never all vanish
_PSEUDO_EVENTS = 0.5  # Jeffreys' count


def time_shapes(events: np.ndarray) -> np.ndarray:
    """Terms x closed bins: 1, then sqrt(2) cos(pi j u) / j, where u is the share of `events` up to a bin's middle."""
    shares = events / events.sum() if events.any() else np.full(len(events), 1 / len(events))
    middles = shares.cumsum() - shares / 2
    orders = np.arange(1, min(TERMS, int(np.count_nonzero(shares > LEAST_EVENT_SHARE))))[:, None]
    return np.vstack([np.ones(len(events)), np.sqrt(2) * np.cos(np.pi * orders * middles) / orders])


def hazard_basis(shapes: np.ndarray, table: LifeTable, cause_shares: np.ndarray) -> np.ndarray:
    """How the cells' log probabilities first move as one cause's hazard is multiplied by exp(one of `shapes`).

    The result is (causes x terms) x cells. `cause_shares` is each cause's share of the hazard, as causes x bins.
    """
    causes, bins = cause_shares.shape
    total = np.minimum(-np.log1p(-table.hazard[:-1]), _LARGEST_BIN_HAZARD)
    basis = []
    for cause, share in enumerate(cause_shares):
        added = shapes * (total * share)
        cumulative = added.cumsum(axis=1)
        cells = np.tile(added / 2 - cumulative, causes)
        cells[:, cause * bins : (cause + 1) * bins] += shapes
        basis.append(np.column_stack([cells, -cumulative[:, -1]]))
    return np.vstack(basis)


def information_weights(ranges: Ranges, weights: np.ndarray, table: LifeTable) -> np.ndarray:
    """How much each row says about an effect: its weight times the mean of its observed and its expected events.

    Cutting a subject's follow-up into rows leaves its total unchanged.
    """
    event = ranges.stop < ranges.n_bins
    leaves = np.where(event, (ranges.start + ranges.stop + 1) / 2, ranges.start)
    positions = np.arange(ranges.n_bins)
    cumulative = np.append(0, table.hazard[:-1].cumsum())
    expected = np.interp(leaves, positions, cumulative)
    if ranges.entry is not None:
        expected -= np.interp(ranges.entry, positions, cumulative)
    return weights * (event + expected + _LEAST_INFORMATION) / 2


def pseudo_events(empty: np.ndarray, causes: int) -> np.ndarray:
    """Half an event of each cause, shared among its `empty` cells, and half in the open bin if that is empty."""
    closed = empty[:-1].reshape(causes, -1)
    shared = closed / np.maximum(closed.sum(axis=1, keepdims=True), 1)
    return _PSEUDO_EVENTS * np.append(shared, empty[-1])


def with_pseudo_events(scores: np.ndarray, counts: np.ndarray, table: LifeTable) -> np.ndarray:
    """The life table's `scores`, roughly as they would be with `counts` more events in each cell."""
    bins = len(table.hazard) - 1
    survival = np.append(1, (1 - table.hazard[: bins - 1]).cumprod())
    per_event = survival / np.maximum(table.at_risk[:bins], 1)
    per_event = np.append(np.tile(per_event, len(scores) // bins)[: len(scores) - 1], per_event[-1])
    with np.errstate(divide="ignore"):
        return np.logaddexp(scores - logsumexp(scores), np.log(counts * per_event))
