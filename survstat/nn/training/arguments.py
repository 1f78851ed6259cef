"""Checks of the arguments that networks share."""

from typing import Any

import numpy as np

from survstat._util.arguments import as_list, number, whole
from survstat._util.errors import InputError

_MOST_UNITS = 8192
_MOST_LAYERS = 100


def layer_sizes(hidden: Any, name: str = "hidden") -> tuple[int, ...]:
    """The argument that gives the units of each hidden layer: a list, or one number. 0 is no layer."""
    sizes = [] if not np.iterable(hidden) and hidden == 0 else as_list(hidden)
    if len(sizes) > _MOST_LAYERS:
        raise InputError(f"{name} has {len(sizes):,} layers, above the limit of {_MOST_LAYERS}")
    return tuple(whole(name, size, least=1, most=_MOST_UNITS) for size in sizes)


def dropout_rate(dropout: float) -> float:
    if number("dropout", dropout, least=0) >= 1:
        raise InputError(f"dropout must be below 1, not {dropout!r}")
    return float(dropout)


def set_checked(record: object, **fields: object) -> None:
    """Put the checked forms of a frozen dataclass's fields in their place. It is for `__post_init__`."""
    for name, value in fields.items():
        object.__setattr__(record, name, value)
