"""Multi-layer perceptrons."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch

from survstat._util.arguments import choice
from survstat.nn.training.arguments import dropout_rate, layer_sizes

ACTIVATIONS = {"relu": torch.nn.ReLU, "silu": torch.nn.SiLU, "tanh": torch.nn.Tanh, "sigmoid": torch.nn.Sigmoid}


def mlp(
    inputs: int,
    hidden: Sequence[int] | int,
    outputs: int,
    *,
    activation: str = "relu",
    dropout: float = 0.0,
    start: np.ndarray | None = None,
) -> torch.nn.Sequential:
    """Make a multi-layer perceptron: dense layers, each hidden one followed by its activation and dropout.

    Parameters
    ----------
    inputs : int
        The number of columns that it takes.
    hidden : int or sequence of int
        The units of each hidden layer. With `()` it is linear.
    outputs : int
        The number of scores that it gives for a row.
    activation : {"relu", "silu", "tanh", "sigmoid"}
        That of the hidden layers.
    dropout : float
        The share of hidden units that each training step leaves out.
    start : ndarray, optional
        The outputs that every row has before training. The last layer's weights then start at 0.

    Returns
    -------
    torch.nn.Sequential

    See Also
    --------
    train : Trains it.
    SurvivalLoss : Its `size` and `start` suit `outputs` and `start`.

    Examples
    --------
    >>> import numpy as np, torch
    >>> from survstat.nn import mlp
    >>> mlp(3, (8, 8), 2, start=np.array([0.5, -1]))(torch.ones(1, 3)).tolist()
    [[0.5, -1.0]]
    """
    sizes = (inputs, *layer_sizes(hidden))
    rate = dropout_rate(dropout)
    make_activation = ACTIVATIONS[choice("activation", activation, list(ACTIVATIONS))]
    layers: list[torch.nn.Module] = []
    for before, after in pairwise(sizes):
        layers += [torch.nn.Linear(before, after), make_activation()]
        if rate:
            layers.append(torch.nn.Dropout(rate))
    last = torch.nn.Linear(sizes[-1], outputs)
    if start is not None:
        with torch.no_grad():
            last.weight.zero_()
            last.bias.copy_(torch.tensor(start))
    return torch.nn.Sequential(*layers, last)
