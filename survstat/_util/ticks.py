"""Round values to mark along a scale that need not be even."""

import math

import numpy as np

_DECADES = 4  # of steps that are tried, below the span of the values
_MULTIPLES = (1, 2, 5)
_SQUEEZED = 0.7  # of the gap, for a power of ten


def round_ticks(values: np.ndarray, positions: np.ndarray, gap: float, whole: bool = False) -> np.ndarray:
    """Round values within the rising `values`, whose `positions` only rise or only fall, at least `gap` apart.

    Each stretch gets the finest step that it has room for, which is at least 1 if the ticks must be `whole`. If that
    gives few, powers of ten go wherever they fit, as they do on a short logarithmic scale.
    """
    low, high = values[[0, -1]]
    largest = math.floor(math.log10(high - low))
    powers = range(max(largest - _DECADES + 1, 0) if whole else largest - _DECADES + 1, largest + 1)
    candidates: list[tuple[float, float]] = []  # each with the room that it needs
    for power in powers:
        for step in (multiple * 10.0**power for multiple in _MULTIPLES):
            steps = (np.arange(np.floor(low / step), np.ceil(high / step) + 1) * step).round(max(-power, 0))
            steps = steps[(steps >= low) & (steps <= high)]
            spaces = np.abs(np.diff(np.interp(steps, values, positions), prepend=-np.inf, append=np.inf))
            candidates += [(value, gap) for value in steps[np.minimum(spaces[:-1], spaces[1:]) >= gap]]
    if len({value for value, _ in candidates}) <= 2:
        candidates += [(10.0**power, _SQUEEZED * gap) for power in reversed(powers) if low <= 10.0**power <= high]

    ticks: dict[float, float] = {}
    for value, room in candidates:
        position = float(np.interp(value, values, positions))
        if all(abs(position - other) >= room for other in ticks.values()):
            ticks[value] = position
    return np.sort(list(ticks))


def monotone_pieces(positions: np.ndarray, tolerance: float) -> list[slice]:
    """The stretches over which `positions` only rise or only fall. Neighbours share the point at which they turn."""
    changes = np.diff(positions)
    moving = np.flatnonzero(np.abs(changes) > tolerance)
    turns = moving[1:][np.diff(np.sign(changes[moving])) != 0]
    return [slice(first, last + 1) for first, last in zip([0, *turns], [*turns, len(changes)], strict=True)]
