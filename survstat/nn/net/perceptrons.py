"""Several multi-layer perceptrons that are computed as one, with their own backward pass.

For small layers, PyTorch's bookkeeping takes longer than the arithmetic. So the passes are written for either library,
`xp`, and on the CPU training runs them in NumPy, on the memory of the module's own tensors.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

Array = Any  # NumPy's or PyTorch's
Tape = list[tuple[Array, Array]]  # each layer's input, and the slope of its output if it is hidden


def _relu(xp: Any, z: Array) -> tuple[Array, Array]:
    slope = z > 0
    z *= slope
    return z, slope


def _tanh(xp: Any, z: Array) -> tuple[Array, Array]:
    h = xp.tanh(z)
    return h, 1 - h * h


def _sigmoid(xp: Any, z: Array) -> tuple[Array, Array]:
    h = 0.5 * xp.tanh(0.5 * z) + 0.5
    return h, h - h * h


def _silu(xp: Any, z: Array) -> tuple[Array, Array]:
    gate, slope = _sigmoid(xp, z)
    return z * gate, gate + z * slope


# Each gives its output and its slope, and may overwrite its input.
_BENDS = {"relu": _relu, "silu": _silu, "tanh": _tanh, "sigmoid": _sigmoid}


class Perceptrons(torch.nn.Module):
    """From members x rows x inputs to members x rows x outputs. The last layer has no bias, and starts at 0.

    With `skip`, the last hidden layer sees the inputs too, if there is a layer before it.

    Attributes:
        weights, biases: For each member, those of all layers end to end. A layer's weights are inputs x units.
    """

    def __init__(self, members: int, sizes: Sequence[int], activation: str = "relu", skip: bool = False) -> None:
        super().__init__()
        self.activation = activation
        self.rejoin = len(sizes) - 3 if skip and len(sizes) > 3 else -1
        self.shapes = [(sizes[i] + sizes[0] * (i == self.rejoin), units) for i, units in enumerate(sizes[1:])]
        weights = torch.zeros(members, sum(inputs * units for inputs, units in self.shapes), dtype=torch.float32)
        biases = weights.new_zeros(members, sum(sizes[1:-1]))
        for weight, bias in self.layers(weights, biases)[:-1]:
            reach = max(weight.shape[1], 1) ** -0.5
            weight.uniform_(-reach, reach)
            bias.uniform_(-reach, reach)
        self.weights = torch.nn.Parameter(weights)
        self.biases = torch.nn.Parameter(biases)

    def extra_repr(self) -> str:
        return f"{len(self.weights)} x {self.shapes}, {self.activation}"

    def layers(self, weights: Array, biases: Array) -> list[tuple[Array, Array]]:
        """Each layer's views on arrays that are laid out as the parameters."""
        views = []
        first = 0
        unit = 0
        for inputs, units in self.shapes:
            weight = weights[:, first : first + inputs * units].reshape(len(weights), inputs, units)
            views.append((weight, biases[:, None, unit : unit + units]))
            first = first + inputs * units
            unit = unit + units
        return views

    def run(
        self, xp: Any, layers: list[tuple[Array, Array]], x: Array, bend: Callable[[Array], tuple[Array, Array]]
    ) -> tuple[Array, Tape]:
        """`bend` gives a hidden layer's output and its slope."""
        h = x
        tape = Tape()
        for layer, (weight, bias) in enumerate(layers[:-1]):
            given = xp.concatenate([h, x], axis=2) if layer == self.rejoin else h
            h = given @ weight
            h += bias
            h, slope = bend(h)
            tape.append((given, slope))
        return h @ layers[-1][0], [*tape, (h, None)]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        bend = getattr(torch.nn.functional, self.activation)
        return self.run(torch, self.layers(self.weights, self.biases), x, lambda z: (bend(z), None))[0]


class Backpropagation:
    """The training passes of some perceptrons, for as long as their parameters stay where they are."""

    def __init__(self, dense: Perceptrons, dropout: float = 0.0, xp: Any = None) -> None:
        self.dense = dense
        self.dropout = dropout
        self.masks = np.zeros(0)
        self.xp = xp or (np if dense.weights.device.type == "cpu" else torch)
        self.grads = torch.zeros_like(dense.weights), torch.zeros_like(dense.biases)
        self.layers = dense.layers(self.view(dense.weights), self.view(dense.biases))
        self.slopes = dense.layers(*map(self.view, self.grads))

    def view(self, tensor: torch.Tensor) -> Array:
        return tensor.detach().numpy() if self.xp is np else tensor.detach()

    def to_host(self, values: Array) -> np.ndarray:
        return values if self.xp is np else values.numpy(force=True)

    def from_host(self, values: np.ndarray) -> Array:
        return values if self.xp is np else torch.from_numpy(values).to(self.dense.weights.device)

    def _mask(self, h: Array) -> Array:
        """A window at a random place on one long draw, since drawing costs more than a layer does."""
        size = h.shape[0] * h.shape[1] * h.shape[2]
        if len(self.masks) < 2 * size:
            kept = torch.rand(3 * size + 4096, dtype=torch.float32, device="cpu") >= self.dropout
            self.masks = self.view(kept.to(self.dense.weights) / (1 - self.dropout))
        first = int(torch.randint(len(self.masks) - size, (), device="cpu"))
        return self.masks[first : first + size].reshape(h.shape)

    def _bend(self, z: Array) -> tuple[Array, Array]:
        h, slope = _BENDS[self.dense.activation](self.xp, z)
        if not self.dropout:
            return h, slope
        kept = self._mask(h)
        return h * kept, slope * kept

    def forward(self, x: Array) -> tuple[Array, Tape]:
        return self.dense.run(self.xp, self.layers, x, self._bend)

    def backward(self, tape: Tape, gradient: Array, to_inputs: bool = False) -> Array:
        """Set the parameters' `grad` from the gradient in the outputs. With `to_inputs`, return that in the inputs."""
        dense = self.dense
        skipped = 0
        width = tape[0][0].shape[2]
        for layer in reversed(range(len(tape))):
            given, slope = tape[layer]
            of_weight, of_bias = self.slopes[layer]
            weight = self.layers[layer][0]
            if slope is not None:
                gradient *= slope
                of_bias[:, 0] = self.xp.einsum("mru->mu", gradient)
            of_weight[...] = given.mT @ gradient
            if layer or to_inputs:
                gradient = gradient * weight.mT if weight.shape[2] == 1 else gradient @ weight.mT
            if layer == dense.rejoin:
                cut = gradient.shape[2] - width
                gradient, skipped = gradient[..., :cut], gradient[..., cut:]
        dense.weights.grad, dense.biases.grad = self.grads
        return gradient + skipped if to_inputs else None
