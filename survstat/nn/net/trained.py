"""A `survnet` network as its fit keeps it. The built-in layers are arrays, so they predict without PyTorch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from math import ceil

import numpy as np
from scipy.special import expit

from survstat._util.threads import ThreadPool
from survstat.nn.net.architecture import DenseArchitecture, Layers
from survstat.nn.net.features import InputFeatures, OutputLink
from survstat.nn.training.weight_arrays import Shapes

# Each overwrites its argument.
_ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "relu": lambda sums: np.maximum(sums, 0, out=sums),
    "silu": lambda sums: np.multiply(sums, expit(sums), out=sums),
    "tanh": lambda sums: np.tanh(sums, out=sums),
    "sigmoid": lambda sums: expit(sums, out=sums),
}


class TrainedNetwork(ABC):
    """An ensemble whose weights no longer change."""

    shape: DenseArchitecture

    @property
    @abstractmethod
    def weights(self) -> Mapping[str, np.ndarray]:
        """By their names in a `Scorer`."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of weights."""

    @abstractmethod
    def mean(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The members' mean outputs x rows, and their mean bias."""

    def scores(self, features: InputFeatures, link: OutputLink, x: np.ndarray) -> np.ndarray:
        """Scores x rows, without the offset."""
        scores = np.empty((len(link.start), len(x)))
        size = self.shape.block

        def fill(block: int) -> None:
            rows = slice(block * size, (block + 1) * size)
            scores[:, rows] = link(*self.mean(features(x[rows])))

        with ThreadPool(1 if self.shape.own else None) as pool:  # a user's module may not allow threads
            pool.map(fill, ceil(len(x) / size))
        return scores


class DenseNetwork(TrainedNetwork):
    """The built-in layers, in double precision, in which a row's prediction owes nothing to its batch."""

    def __init__(self, shape: DenseArchitecture, layers: Layers, weights: Mapping[str, np.ndarray]) -> None:
        self.shape = shape
        self.layers = layers
        self._weights = weights

    @staticmethod
    def shapes(members: int, layers: Layers, scores: int) -> Shapes:
        """Those of its `weights`."""
        return {
            "bias": (members, scores),
            "dense.weights": (members, sum(layers.weight_counts)),
            "dense.biases": (members, sum(layers.bias_counts)),
        }

    @property
    def weights(self) -> Mapping[str, np.ndarray]:
        return self._weights

    @property
    def size(self) -> int:
        return sum(array.size for array in self.weights.values())

    def mean(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        bins = self.shape.bins
        n = len(inputs)
        if bins:
            inputs = np.column_stack([inputs.repeat(bins, axis=0), np.tile(self.shape.times, n)])
        outputs = self._forward(inputs).mean(axis=0)
        if bins:  # gather each row's outputs, cause by cause
            outputs = outputs.reshape(n, bins, -1).mT.reshape(n, -1)
        return outputs.T, self.weights["bias"].mean(axis=0)

    def _forward(self, x: np.ndarray) -> np.ndarray:
        """Members x rows x outputs, as `Perceptrons` gives them."""
        layers = self.layers
        members = self.shape.ensemble
        matrices = np.split(self.weights["dense.weights"], np.cumsum(layers.weight_counts), axis=1)
        biases = np.split(self.weights["dense.biases"], np.cumsum(layers.bias_counts, dtype=np.intp), axis=1)
        units = x
        for layer, shape in enumerate(layers.shapes):
            if layer == layers.skip_to:
                units = np.concatenate([units, np.broadcast_to(x, (members, *x.shape))], axis=2)
            units = units @ matrices[layer].reshape(members, *shape)
            if layer < len(layers.bias_counts):
                units += biases[layer][:, None]
                units = _ACTIVATIONS[self.shape.activation](units)
        return units
