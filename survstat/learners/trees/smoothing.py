"""Smoothed hazards, which give every time a chance: the root's are shrunk to a uniform law, a child's to its parent's.

Hazards and tallies here are slots x causes and slots x (1 + causes), perhaps for several nodes on a first axis.
"""

import numpy as np

from survstat.learners.trees.sample import TINY, BinnedSample, at_risk

MOST_QUANTILES = 100  # slots, for times that are not counts of a unit
CERTAIN = 1 - 1e-12  # a hazard above this is 1, but for rounding
_TAIL_SLOTS = 20  # between the last time and `max_time`
_RATIO_PRIOR = 2.0  # events at the parent's rate, in a child's hazard ratio
_LEAST_CHANCE = 1e-12  # that a held-out outcome is given, so that its loss is finite
_LEAST_JOINED = 1e-200  # rows' worth of the prior, so that it stands where nobody is at risk


def price_grid(sample: BinnedSample, max_time: float | None) -> BinnedSample:
    """The sample on the slots over which a smoothed distribution spreads."""
    times = sample.lattice(max_time)
    if times is None:
        times = sample.coarsened(MOST_QUANTILES).times
        if max_time is not None:
            times = np.union1d(times, np.linspace(times[-1], max_time, _TAIL_SLOTS + 1))
    elif sample.times[0] > 0:
        times = times[1:]
    return sample.on(times)


def survival_before(hazards: np.ndarray) -> np.ndarray:
    """The chance of reaching each slot."""
    survival = np.ones(hazards.shape[:-1])
    np.cumprod(np.maximum(1 - hazards[..., :-1, :].sum(axis=-1), 0), axis=-1, out=survival[..., 1:])
    return survival


def _blend(tally: np.ndarray, risk: np.ndarray, prior: np.ndarray, weight: float | np.ndarray) -> np.ndarray:
    """The hazards after `weight` rows that follow `prior` have joined the real ones."""
    joined = weight * survival_before(prior) + _LEAST_JOINED
    return (tally[..., 1:] + joined[..., None] * prior) / (risk + joined)[..., None]


def root_hazards(tally: np.ndarray, closed: bool) -> np.ndarray:
    """Hazards shrunk to those of a uniform law. Unless `closed`, some chance is left beyond the last slot."""
    slots = tally.shape[-2]
    events = tally[..., 1:].sum(axis=-2, keepdims=True)
    risk = at_risk(tally)
    shares = events / np.maximum(events.sum(axis=-1, keepdims=True), TINY)
    outcomes = slots if closed else slots + 1
    uniform = (1 / (outcomes - np.arange(slots)))[:, None] * shares
    hazards = _blend(tally, risk, uniform, np.minimum(slots, np.sqrt(risk.max(axis=-1, keepdims=True) + 1)))
    if closed:
        hazards[..., -1, :] /= np.maximum(hazards[..., -1, :].sum(axis=-1, keepdims=True), TINY)
    return hazards


def child_hazards(tally: np.ndarray, parent: np.ndarray, weight: float) -> np.ndarray:
    """The prior is the parent's hazard times the child's overall ratio to it, so only the shape is shrunk hard."""
    risk = at_risk(tally)
    total = parent.sum(axis=-1, keepdims=True)
    expected = np.einsum("...s,...sc->...c", risk, parent)
    ratio = (tally[..., 1:].sum(axis=-2) + _RATIO_PRIOR) / (expected + _RATIO_PRIOR)
    followed = risk[..., ::-1].cumsum(axis=-1)[..., ::-1, None] > 0
    scaled = parent * np.where(followed, ratio[..., None, :], 1)
    # Scaling the odds, rather than the hazard itself, keeps it a probability.
    prior = scaled / np.maximum(np.maximum(1 - total, 0) + scaled.sum(axis=-1, keepdims=True), TINY)
    return np.where(total > CERTAIN, prior, _blend(tally, risk, prior, weight))


def as_tally(hazards: np.ndarray) -> np.ndarray:
    """The tally of uncensored rows, of weight 1 in all, that have these hazards."""
    before = survival_before(hazards)
    tally = np.column_stack([np.zeros(len(hazards)), hazards * before[:, None]])
    tally[-1, 0] = before[-1] * max(1 - hazards[-1].sum(), 0)
    return tally


def log_likelihood(tally: np.ndarray, hazards: np.ndarray) -> np.ndarray:
    """The log likelihood of each node's tally under its discrete hazards."""
    events = tally[..., 1:]
    spared = at_risk(tally) - events.sum(axis=-1)
    log_event = np.log(np.maximum(hazards, _LEAST_CHANCE))
    log_spared = np.log(np.maximum(1 - hazards.sum(axis=-1), _LEAST_CHANCE))
    return (events * log_event).sum(axis=(-1, -2)) + (spared * log_spared).sum(axis=-1)
