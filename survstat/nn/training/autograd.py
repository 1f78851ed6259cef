"""The bridge from the compiled losses to PyTorch. Scores go to the CPU, and their gradient comes back."""

from typing import Any

import numpy as np
import torch

from survstat._util.errors import InputError
from survstat.learners.heads import Loss, LossHead, Targets
from survstat.nn.training.runtime import as_array


class _Kernel(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: torch.Tensor, kernel: Loss, factor: float) -> torch.Tensor:
        value, gradient = kernel(np.array(as_array(scores).reshape(len(scores), -1).T, order="C"))
        slopes = torch.from_numpy(np.multiply(gradient.T, factor, order="C"))
        # Half precision would round a large batch's slopes to 0 before a gradient scaler could save them.
        precision = torch.promote_types(scores.dtype, torch.float32)
        ctx.save_for_backward(slopes.reshape(scores.shape).to(precision).to(scores.device))
        return torch.tensor(value * factor, dtype=precision, device=scores.device)

    @staticmethod
    def backward(ctx: Any, outer: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        if torch.is_grad_enabled():  # PyTorch's `once_differentiable` would let the second derivative pass for 0
            raise InputError("survstat's losses have first derivatives only, so create_graph must be False")
        return outer * ctx.saved_tensors[0], None, None


def kernel_loss(kernel: Loss, scores: torch.Tensor, factor: float = 1.0) -> torch.Tensor:
    """`factor` times a loss of scores x rows, for a tensor of rows x scores, or of one score a row."""
    return _Kernel.apply(scores, kernel, factor)


def head_loss(head: LossHead, scores: torch.Tensor, targets: Targets) -> torch.Tensor:
    """The head's loss of some rows, as a weighted mean over them."""
    total = len(scores) if targets.weights is None else float(targets.weights.sum())
    return kernel_loss(head.loss(targets), scores, 1 / total)
