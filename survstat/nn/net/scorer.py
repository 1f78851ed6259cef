"""`survnet`'s module: for each member of the ensemble, the user's module if there is one, then dense layers."""

import copy
from typing import cast

import numpy as np
import torch
from torch import Tensor

from survstat._util.errors import InputError, ModelFileError
from survstat.nn.net.architecture import DenseArchitecture
from survstat.nn.net.perceptrons import Perceptrons, WindowDropout
from survstat.nn.net.trained import DenseNetwork, TrainedNetwork
from survstat.nn.training.runtime import as_array, as_input, seeded, torch_threads
from survstat.nn.training.weights import Weights, module_at_load, weights_of, with_weights
from survstat.results.saving import Reader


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
        self.shape = shape
        self.members = shape.ensemble
        self.bins = shape.bins
        width = shape.width(inputs)
        like = torch.zeros(0, dtype=torch.float32)
        if trunk is not None:
            like = next(trunk.parameters(), like)
            if like.dtype not in (torch.float32, torch.float64):
                raise InputError(f"network must have weights in single or double precision, not {like.dtype}")
            width = _width_of(trunk, torch.zeros(2, width, dtype=like.dtype, device=like.device))
        self.bias = torch.nn.Parameter(torch.zeros(self.members, scores))
        self.dense = Perceptrons(self.members, shape.layers(width, outputs), shape.activation)
        self.trunks = torch.nn.ModuleList([] if trunk is None else [copy.deepcopy(trunk) for _ in range(self.members)])
        self.to(like.device, like.dtype)

    def features(self, x: Tensor) -> Tensor:
        """What the dense layers are given."""
        if self.bins:
            times = torch.from_numpy(self.shape.times).to(x)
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

    def trained(self) -> TrainedNetwork:
        """A copy that further training leaves as it is."""
        if self.trunks:
            return OwnNetwork(copy.deepcopy(self))
        return DenseNetwork(self.shape, self.dense.layers, weights_of(self))


class OwnNetwork(TrainedNetwork):
    """A network with the user's module, which only PyTorch can run, and on that module's device."""

    def __init__(self, scorer: Scorer) -> None:
        self.scorer = scorer
        self.shape = scorer.shape

    @property
    def weights(self) -> dict[str, np.ndarray]:
        return weights_of(self.scorer)

    @property
    def size(self) -> int:
        return sum(weight.numel() for weight in self.scorer.parameters())

    def mean(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        scorer = self.scorer
        with torch_threads(1), torch.no_grad():
            outputs = scorer(as_input(inputs, scorer).expand(scorer.members, -1, -1))
            return as_array(outputs.mean(0)).T, as_array(scorer.bias.mean(0))


def read_own_network(file: Reader, shape: DenseArchitecture, inputs: int, outputs: int, scores: int) -> TrainedNetwork:
    """The saved network, around the module that `survstat.load` was given."""

    def build(file: Reader) -> Scorer:
        try:
            return Scorer(shape, inputs, outputs, scores, module_at_load(file, shape.own))
        except InputError as error:
            raise ModelFileError(str(error)) from error

    return OwnNetwork(cast(Scorer, Weights(build).read(file, "network")))


def module_of(network: TrainedNetwork, inputs: int, outputs: int, scores: int) -> Scorer:
    """The network as a module. That of the built-in layers is made anew, on the CPU and in double precision."""
    if isinstance(network, OwnNetwork):
        return network.scorer
    with seeded(np.random.default_rng(0)):  # so that PyTorch's random state stays as it is
        return with_weights(Scorer(network.shape, inputs, outputs, scores).double(), network.weights)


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
