"""Multi-layer perceptrons."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from survstat._util.arguments import as_list, choice, number, whole
from survstat._util.errors import InputError

ACTIVATIONS = {"relu": torch.nn.ReLU, "silu": torch.nn.SiLU, "tanh": torch.nn.Tanh, "sigmoid": torch.nn.Sigmoid}
_MOST_UNITS = 8192
_MOST_LAYERS = 100


def layer_sizes(hidden: Any, name: str = "hidden") -> tuple[int, ...]:
    """The argument that gives the units of each hidden layer: a list, or one number. 0 is no layer."""
    sizes = [] if not np.iterable(hidden) and hidden == 0 else as_list(hidden)
    if len(sizes) > _MOST_LAYERS:
        raise InputError(f"{name} has {len(sizes):,} layers, above the limit of {_MOST_LAYERS}")
    return tuple(whole(name, size, least=1, most=_MOST_UNITS) for size in sizes)


def dropout_rate(dropout: Any) -> float:
    if number("dropout", dropout, least=0) >= 1:
        raise InputError(f"dropout must be below 1, not {dropout!r}")
    return float(dropout)


def mlp(
    inputs: int,
    hidden: Sequence[int] | int,
    outputs: int,
    *,
    activation: str = "relu",
    dropout: float = 0.0,
    start: np.ndarray | None = None,
) -> torch.nn.Sequential:
    """Dense layers, each hidden one followed by its activation and dropout. With `start`, every row begins at it."""
    sizes = (inputs, *layer_sizes(hidden))
    rate = dropout_rate(dropout)
    bend = ACTIVATIONS[choice("activation", activation, list(ACTIVATIONS))]
    layers: list[torch.nn.Module] = []
    for before, after in pairwise(sizes):
        layers += [torch.nn.Linear(before, after), bend(), *([torch.nn.Dropout(rate)] if rate else [])]
    last = torch.nn.Linear(sizes[-1], outputs)
    if start is not None:
        with torch.no_grad():
            last.weight.zero_()
            last.bias.copy_(torch.tensor(start))
    return torch.nn.Sequential(*layers, last)
