"""A network's weights in a saved file, as plain arrays under their names in its module."""

from collections.abc import Mapping

import numpy as np

from survstat._util.report import listing
from survstat.results.saving import Reader, Writer, require

Shapes = Mapping[str, tuple[int, ...]]
_PREFIX = "network."


def save_weights(file: Writer, weights: Mapping[str, np.ndarray]) -> None:
    for name, array in weights.items():
        file.put_array(_PREFIX + name, array)


def saved_weights(file: Reader) -> dict[str, np.ndarray]:
    return {name.removeprefix(_PREFIX): array for name, array in file.arrays.items() if name.startswith(_PREFIX)}


def mismatches(wanted: Shapes, weights: Mapping[str, np.ndarray]) -> list[str]:
    """The weights that are missing, left over, of another shape, or NaN."""
    right = {name for name, array in weights.items() if array.shape == wanted.get(name) and not np.isnan(array).any()}
    return sorted((wanted.keys() | weights.keys()) - right)


def require_shapes(wanted: Shapes, weights: Mapping[str, np.ndarray]) -> None:
    wrong = mismatches(wanted, weights)
    require(not wrong, f"its weights do not match its network: {listing(wrong)}")
