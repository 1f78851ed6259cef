"""`survnet`'s module: for each member of the ensemble, the user's module if there is one, then dense layers."""

import copy
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from survstat._util.arguments import choice, flag, whole
from survstat._util.errors import InputError
from survstat.nn.net.perceptrons import Perceptrons, WindowDropout
from survstat.nn.training.arguments import set_checked
from survstat.nn.training.layers import ACTIVATIONS, dropout_rate, layer_sizes
from survstat.nn.training.runtime import as_array, as_input

_MOST_MEMBERS = 50
_MOST_WEIGHTS = 200_000_000
_MOST_OUTPUTS = 10_000  # causes or bins, as a saved file may claim
_TIME_RANGE = 1.7  # about sqrt(3), so that the time input has unit variance, as the others do
_BLOCK = 4096  # members x rows x bins, evaluated at once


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
            activation=choice("activation", self.activation, list(ACTIVATIONS)),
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


class Scorer(torch.nn.Module):
    """From members x rows x inputs to members x rows x outputs. `bias` is for `OutputLink`.

    Attributes
    ----------
    trunks : ModuleList
        The trained copies of the user's module, one for each member.
    """

    def __init__(
        self, shape: DenseArchitecture, inputs: int, outputs: int, scores: int, trunk: torch.nn.Module | None = None
    ) -> None:
        super().__init__()
        self.members = shape.ensemble
        self.bins = shape.bins
        self.dropout = shape.dropout
        width = inputs + 1 if self.bins else inputs
        like = torch.zeros(0, dtype=torch.float32)
        if trunk is not None:
            like = next(trunk.parameters(), like)
            if like.dtype not in (torch.float32, torch.float64):
                raise InputError(f"network must have weights in single or double precision, not {like.dtype}")
            width = _width_of(trunk, torch.zeros(2, width, dtype=like.dtype, device=like.device))
        hidden = [*shape.hidden[:-1], *(units * shape.causes for units in shape.hidden[-1:])]
        sizes = [width, *hidden, outputs // max(self.bins, 1)]
        count = self.members * sum(before * after for before, after in pairwise(sizes))
        if count > _MOST_WEIGHTS:
            raise InputError(f"hidden and ensemble make {count:,} weights, above the limit of {_MOST_WEIGHTS:,}")
        self.bias = torch.nn.Parameter(torch.zeros(self.members, scores))
        self.dense = Perceptrons(self.members, sizes, shape.activation, shape.causes > 1)
        self.trunks = torch.nn.ModuleList([] if trunk is None else [copy.deepcopy(trunk) for _ in range(self.members)])
        self.to(like.device, like.dtype)

    def features(self, x: Tensor) -> Tensor:
        """What the dense layers are given."""
        if self.bins:
            times = torch.linspace(-_TIME_RANGE, _TIME_RANGE, self.bins, dtype=torch.float32, device=x.device).to(
                x.dtype
            )
            x = torch.cat([x.repeat_interleave(self.bins, 1), times.repeat(*x.shape[:2])[..., None]], 2)
        if not self.trunks:
            return x
        # The module gets a copy, since it may work in place.
        results = [f(rows.clone()).reshape(len(rows), -1) for f, rows in zip(self.trunks, x, strict=True)]
        return torch.stack(results).to(x.dtype)  # under autocast they are in half precision

    def forward(self, x: Tensor, dropout: WindowDropout | None = None) -> Tensor:
        outputs = self.dense(self.features(x), dropout)
        if not self.bins:
            return outputs
        # With time as an input, gather each row's outputs, cause by cause.
        return outputs.unflatten(1, (-1, self.bins)).mT.flatten(2)

    @property
    def block(self) -> int:
        """The rows to evaluate at once."""
        return max(_BLOCK // self.members // max(self.bins, 1), 1)

    def mean(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The members' mean outputs x rows, and their mean bias."""
        outputs = self(as_input(inputs, self).expand(self.members, -1, -1))
        return as_array(outputs.mean(0) if self.members > 1 else outputs[0]).T, as_array(self.bias.mean(0))


def _width_of(trunk: torch.nn.Module, rows: Tensor) -> int:
    """The numbers that the user's module gives for a row."""
    try:
        with torch.no_grad():
            result = trunk.eval()(rows)
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        raise InputError(f"network must take a tensor of rows x {rows.shape[1]} inputs, but: {error}") from error
    if not isinstance(result, Tensor) or result.shape[:1] != rows.shape[:1] or not result.numel():
        raise InputError("network must return one tensor, with a row for each row that it is given")
    return result[0].numel()
