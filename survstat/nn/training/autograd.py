"""The bridge from the compiled losses to PyTorch. Scores go to the CPU, and their gradient comes back."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from survstat._util.errors import InputError
from survstat.data.rows import Rows
from survstat.learners.heads import (
    Loss,
    LossHead,
)

# From an array to a value, and its gradient in the array's shape.
ArrayLoss = Callable[[np.ndarray], tuple[float, np.ndarray]]


class _ArrayLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: torch.Tensor, loss: ArrayLoss) -> torch.Tensor:
        # Half precision would round a large batch's gradient to 0 before a gradient scaler could save it.
        precision = torch.promote_types(inputs.dtype, torch.float32)
        value, gradient = loss(inputs.to(precision).numpy(force=True))
        ctx.save_for_backward(torch.as_tensor(gradient, dtype=precision, device=inputs.device))
        return torch.tensor(value, dtype=precision, device=inputs.device)

    @staticmethod
    def backward(ctx: Any, outer: torch.Tensor) -> tuple[torch.Tensor, None]:
        if torch.is_grad_enabled():  # PyTorch's `once_differentiable` would let the second derivative pass for 0
            raise InputError("survstat's losses have first derivatives only, so create_graph must be False")
        return outer * ctx.saved_tensors[0], None


def array_loss(loss: ArrayLoss, inputs: torch.Tensor) -> torch.Tensor:
    """A function that gives its own gradient, as a step that autograd can follow. It must not change its argument."""
    return _ArrayLoss.apply(inputs, loss)


def kernel_loss(kernel: Loss, scores: torch.Tensor, factor: float = 1.0) -> torch.Tensor:
    """`factor` times a loss of scores x rows, for a tensor of rows x scores, or of one score a row."""

    def by_row(values: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = kernel(np.array(values.reshape(len(values), -1).T, dtype=float, order="C"))
        return value * factor, np.multiply(gradient.T, factor, order="C").reshape(values.shape)

    return array_loss(by_row, scores)


def head_loss(head: LossHead, scores: torch.Tensor, outcomes: Rows) -> torch.Tensor:
    """The head's loss of some rows, as a weighted mean over them."""
    total = len(scores) if outcomes.weights is None else float(outcomes.weights.sum())
    return kernel_loss(head.loss(outcomes), scores, 1 / total)
