"""Checks of the arrays in a saved model. `load` turns their ValueError into a ModelFileError."""

from collections.abc import Mapping

import numpy as np

_LARGEST = float(np.finfo(float).max)


def shaped(
    arrays: dict[str, np.ndarray], name: str, *shape: int, least: float = -1e300, most: float = 1e300
) -> np.ndarray:
    """A saved array that must be finite, and have this shape."""
    values = arrays[name]
    if values.shape != shape or not ((values >= least) & (values <= most)).all():
        raise ValueError(f"its array {name} has the wrong shape or values")
    return values


def require_shapes(arrays: dict[str, np.ndarray], shapes: Mapping[str, tuple[int, ...]]) -> None:
    for name, shape in shapes.items():
        shaped(arrays, name, *shape, least=-_LARGEST, most=_LARGEST)


def whole_numbers(arrays: dict[str, np.ndarray], name: str, least: int = 0, most: int = 2**31 - 1) -> np.ndarray:
    """A saved array that must hold whole numbers within limits."""
    values = arrays[name]
    if not ((values >= least) & (values <= most) & (values == np.floor(values))).all():
        raise ValueError(f"{name} has values out of range")
    return values.astype(np.intc)


def positions(name: str, values: np.ndarray, count: int) -> np.ndarray:
    """Saved `values` as rising positions below `count`."""
    if values.ndim != 1 or (values != np.floor(values)).any() or (np.diff(values, prepend=-1, append=count) < 1).any():
        raise ValueError(f"its {name} are out of order or out of range")
    return values.astype(np.intp)


def starts_and_knots(arrays: dict[str, np.ndarray], steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each stratum begins among a baseline's steps, and the steps that have more saved, those among them."""
    starts = positions("starts", arrays["starts"], steps + 1)
    knots = positions("knots", arrays["knots"], steps)
    if (starts[0], starts[-1]) != (0, steps) or not np.isin(starts[:-1], knots).all():
        raise ValueError("its strata do not match its baseline")
    return starts, knots


def require_rising(name: str, values: np.ndarray, strictly: bool = True) -> None:
    steps = np.diff(values)
    if not np.isfinite(values).all() or (steps <= 0 if strictly else steps < 0).any():
        raise ValueError(f"its {name} do not rise")
