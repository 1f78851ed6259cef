"""Several multi-layer perceptrons that are computed as one, with their own backward pass.

For small layers, autograd's bookkeeping takes longer than the arithmetic.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

_SPARE = 4096  # dropout's masks are windows on one draw, which is this much longer


def _silu_slope(z: Tensor, h: Tensor) -> Tensor:
    gate = z.sigmoid()
    return gate.addcmul_(h, gate, value=-1).add_(h)


# Each activation, and its slope from its input and output. Both may overwrite the input.
_BENDS: dict[str, tuple[Callable[[Tensor], Tensor], Callable[[Tensor, Tensor], Tensor]]] = {
    "relu": (torch.relu_, lambda z, h: h.sign()),
    "silu": (torch.nn.functional.silu, _silu_slope),
    "tanh": (torch.tanh_, lambda z, h: 1 - h * h),
    "sigmoid": (torch.sigmoid_, lambda z, h: h - h * h),
}
# Each layer's input, and for a hidden layer the slope of its output.
Tape = list[tuple[Tensor, Tensor | None]]


class Perceptrons(torch.nn.Module):
    """From members x rows x inputs to members x rows x outputs. The last layer has no bias, and starts at 0.

    With `skip`, the last hidden layer sees the inputs too, if there is a layer before it.
    """

    def __init__(
        self, members: int, sizes: Sequence[int], activation: str = "relu", dropout: float = 0.0, skip: bool = False
    ) -> None:
        super().__init__()
        self.activation, self.dropout, self.depth = activation, dropout, len(sizes) - 2
        self.rejoin = self.depth - 1 if skip and self.depth > 1 else -1
        self._masks: Tensor | None = None
        for layer, units in enumerate(sizes[1:]):
            inputs = sizes[layer] + sizes[0] * (layer == self.rejoin)
            weight, reach = torch.zeros(members, inputs, units), max(inputs, 1) ** -0.5
            if layer < self.depth:
                weight.uniform_(-reach, reach)
                bias = torch.empty(members, 1, units).uniform_(-reach, reach)
                self.register_parameter(f"bias{layer}", torch.nn.Parameter(bias))
            self.register_parameter(f"weight{layer}", torch.nn.Parameter(weight))

    def extra_repr(self) -> str:
        return ", ".join(f"{name}: {' x '.join(map(str, w.shape))}" for name, w in self.named_parameters())

    def train(self, mode: bool = True) -> "Perceptrons":
        self._masks = None
        return super().train(mode)

    def _mask(self, h: Tensor) -> Tensor:
        size = h.numel()
        if self._masks is None or len(self._masks) < size + _SPARE:
            kept = torch.rand(size + 2 * _SPARE, device=h.device) >= self.dropout
            self._masks = kept.to(h.dtype) / (1 - self.dropout)
        first = int(torch.randint(len(self._masks) - size, ()))
        return self._masks[first : first + size].view(h.shape)

    def forward(self, x: Tensor, tape: Tape | None = None) -> Tensor:
        """With a `tape`, which needs `torch.no_grad()`, what `backward` uses is added to it."""
        (bend, slope_of), h = _BENDS[self.activation], x
        for layer in range(self.depth):
            given = torch.cat([h, x], 2) if layer == self.rejoin else h
            z = torch.baddbmm(getattr(self, f"bias{layer}"), given, getattr(self, f"weight{layer}"))
            h = bend(z)
            slope = None if tape is None else slope_of(z, h)
            if self.training and self.dropout:
                mask = self._mask(h)
                h, slope = h * mask, None if slope is None else slope.mul_(mask)
            if tape is not None:
                tape.append((given, slope))
        if tape is not None:
            tape.append((h, None))
        return torch.bmm(h, getattr(self, f"weight{self.depth}"))

    def backward(self, tape: Tape, gradient: Tensor, to_inputs: bool = False) -> Tensor:
        """Set each parameter's `grad` from the gradient in the outputs. With `to_inputs`, return that in the inputs."""
        skipped, width = None, tape[0][0].shape[2]
        for layer in range(self.depth, -1, -1):
            (given, slope), weight = tape[layer], getattr(self, f"weight{layer}")
            if slope is not None:
                gradient = slope.mul_(gradient)
                getattr(self, f"bias{layer}").grad = gradient.sum(1, keepdim=True)
            weight.grad = torch.bmm(given.mT, gradient)
            if layer or to_inputs:
                gradient = torch.bmm(gradient, weight.mT)
            if layer == self.rejoin:
                gradient, skipped = gradient.split([gradient.shape[2] - width, width], 2)
        return gradient + skipped if to_inputs and skipped is not None else gradient
