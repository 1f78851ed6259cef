"""The shape of `survnet`'s dense layers, which training and prediction share."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from survstat._util.arguments import choice, flag, whole
from survstat._util.errors import InputError
from survstat.nn.training.arguments import dropout_rate, layer_sizes, set_checked

_ACTIVATIONS = ("relu", "silu", "tanh", "sigmoid")
_MOST_MEMBERS = 50
_MOST_WEIGHTS = 200_000_000
_MOST_OUTPUTS = 10_000  # causes or bins, as a saved file may claim
_TIME_RANGE = 1.7  # about sqrt(3), so that the time input has unit variance, as the others do
_BLOCK = 4096  # members x rows x bins, evaluated at once


class Layers(NamedTuple):
    """The weight matrices of one member, each inputs x units. All but the last have a bias and an activation."""

    shapes: tuple[tuple[int, int], ...]
    skip_to: int | None = None  # the layer that sees the network's inputs too, after the units of the one before

    @property
    def weight_counts(self) -> list[int]:
        return [inputs * units for inputs, units in self.shapes]

    @property
    def bias_counts(self) -> list[int]:
        return [units for _, units in self.shapes[:-1]]


@dataclass(frozen=True, kw_only=True)
class DenseArchitecture:
    """The dense layers. Making one checks the arguments.

    Attributes
    ----------
    causes : int
        If above 1, the last hidden layer is DeepHit's: one for each cause, which sees the inputs too.
    bins : int
        If above 0, time is an input, and the network is run once for each of this many bins.
    own : bool
        Whether the user's module comes before them.
    """

    hidden: tuple[int, ...]
    activation: str = "relu"
    dropout: float = 0.0
    ensemble: int = 1
    causes: int = 1
    bins: int = 0
    own: bool = False

    def __post_init__(self) -> None:
        set_checked(
            self,
            hidden=layer_sizes(self.hidden),
            activation=choice("activation", self.activation, _ACTIVATIONS),
            dropout=dropout_rate(self.dropout),
            ensemble=whole("ensemble", self.ensemble, least=1, most=_MOST_MEMBERS),
            causes=whole("causes", self.causes, least=1, most=_MOST_OUTPUTS),
            bins=whole("bins", self.bins, least=0, most=_MOST_OUTPUTS),
            own=flag("own", self.own),
        )

    def describe(self) -> str:
        parts = ["your module"] if self.own else []
        if self.hidden:
            layers = "hidden layers" if len(self.hidden) > 1 else "hidden layer"
            parts.append(f"{layers} of {', '.join(map(str, self.hidden))} ({self.activation})")
        text = ", then ".join(parts) or "no hidden layer"
        return f"{text}; the mean of {self.ensemble}" if self.ensemble > 1 else text

    @property
    def block(self) -> int:
        """The rows to evaluate at once."""
        return max(_BLOCK // self.ensemble // max(self.bins, 1), 1)

    @property
    def times(self) -> np.ndarray:
        """The time input of each bin."""
        return np.linspace(-_TIME_RANGE, _TIME_RANGE, self.bins, dtype=np.float32)

    def width(self, inputs: int) -> int:
        """The columns that the network takes, given so many of the data's."""
        return inputs + 1 if self.bins else inputs

    def layers(self, width: int, outputs: int) -> Layers:
        """Those that lead from `width` columns to a row's `outputs`."""
        hidden = [*self.hidden[:-1], *(units * self.causes for units in self.hidden[-1:])]
        shapes = list(pairwise([width, *hidden, outputs // max(self.bins, 1)]))
        skip_to = len(hidden) - 1 if self.causes > 1 and len(hidden) > 1 else None
        if skip_to is not None:
            shapes[skip_to] = (hidden[-2] + width, hidden[-1])
        layers = Layers(tuple(shapes), skip_to)
        count = self.ensemble * sum(layers.weight_counts)
        if count > _MOST_WEIGHTS:
            raise InputError(f"hidden and ensemble make {count:,} weights, above the limit of {_MOST_WEIGHTS:,}")
        return layers
