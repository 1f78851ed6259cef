"""Several multi-layer perceptrons that are computed as one, by batched matrix products."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from survstat.nn.net.architecture import Layers

# A layer's sums are not needed again, and reusing their memory saves time. SiLU's derivative does need them.
_IN_PLACE: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu_,
    "silu": torch.nn.functional.silu,
    "tanh": torch.tanh_,
    "sigmoid": torch.sigmoid_,
}
_SPARE_DRAWS = 4096  # so that even a tiny layer has many masks to choose from


class WindowDropout:
    """Dropout whose masks are windows, at random places, on one long Bernoulli draw.

    On a CPU, drawing a fresh mask costs more than computing the layer that it is for.
    """

    def __init__(self, rate: float) -> None:
        self.rate = rate
        self.masks = torch.zeros(0)

    def __call__(self, units: Tensor) -> Tensor:
        size = units.numel()
        if len(self.masks) < 2 * size:
            kept = torch.rand(3 * size + _SPARE_DRAWS, dtype=torch.float32, device="cpu") >= self.rate
            self.masks = kept.to(units) / (1 - self.rate)
        first = int(torch.randint(len(self.masks) - size, (), device="cpu"))
        return units * self.masks[first : first + size].view(units.shape)


class Perceptrons(torch.nn.Module):
    """From members x rows x inputs to members x rows x outputs. The last layer has no bias, and starts at 0.

    Attributes
    ----------
    weights, biases : Parameter
        For each member, those of all layers end to end. A layer's weights are inputs x units.
    """

    def __init__(self, members: int, layers: Layers, activation: str = "relu") -> None:
        super().__init__()
        self.activation = activation
        self.layers = layers
        weights = torch.zeros(members, sum(layers.weight_counts), dtype=torch.float32)
        biases = weights.new_zeros(members, sum(layers.bias_counts))
        for weight, bias in zip(self._matrices(weights)[:-1], self._intercepts(biases), strict=True):
            bound = max(weight.shape[1], 1) ** -0.5  # as in `torch.nn.Linear`
            weight.uniform_(-bound, bound)
            bias.uniform_(-bound, bound)
        self.weights = torch.nn.Parameter(weights)
        self.biases = torch.nn.Parameter(biases)

    def extra_repr(self) -> str:
        return f"{len(self.weights)} x {list(self.layers.shapes)}, {self.activation}"

    def _matrices(self, weights: Tensor) -> list[Tensor]:
        """Each layer's view, members x inputs x units."""
        parts = weights.split_with_sizes(self.layers.weight_counts, 1)
        members = weights.shape[0]
        return [part.view(members, *shape) for part, shape in zip(parts, self.layers.shapes, strict=True)]

    def _intercepts(self, biases: Tensor) -> Sequence[Tensor]:
        """Each hidden layer's view, members x 1 x units."""
        widths = self.layers.bias_counts
        return biases.unsqueeze(1).split_with_sizes(widths, 2) if widths else ()

    def forward(self, x: Tensor, dropout: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        activation = _IN_PLACE[self.activation]
        *hidden, last = self._matrices(self.weights)
        units = x
        for layer, (weight, bias) in enumerate(zip(hidden, self._intercepts(self.biases), strict=True)):
            if layer == self.layers.skip_to:
                units = torch.cat([units, x], dim=2)
            units = activation(torch.baddbmm(bias, units, weight))
            if dropout is not None:
                units = dropout(units)
        return torch.bmm(units, last)
