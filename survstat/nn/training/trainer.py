"""The one training loop, for any module and any loss of a batch of rows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.optim.adamw import adamw

from survstat._util.arguments import generator, number, whole
from survstat._util.errors import ConvergenceWarning, InputError, warn
from survstat._util.progress import Progress
from survstat.nn.training.callbacks import Callback, Epoch
from survstat.nn.training.runtime import default_device, seeded

# From row positions to their mean loss, or to None if the batch has nothing to teach. A plain number says that
# the function has set the parameters' gradients itself.
BatchLoss = Callable[[np.ndarray], torch.Tensor | float | None]
_ADAM: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-8,
    "weight_decay": 0.0,
    "amsgrad": False,
    "maximize": False,
}


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """How to train, by AdamW. Making one checks the arguments.

    Attributes:
        epochs: The most passes over the rows.
        batch_size: The most rows in a step. An epoch's batches are of equal size, to within a row.
        weight_decay: Shrinks the weight matrices, but not the biases, by this times the learning rate in each step.
        patience: Stop after this many epochs without a better validation loss. None runs every epoch.
        tolerance: An improvement smaller than this does not renew the patience.
        averaging: The weights that are judged and kept are a moving average over about this many epochs.
        clip: The largest norm of a gradient, or None.
        anneal: Whether the learning rate falls to 0 over the second half of the epochs.
        callbacks: Functions that are given each `Epoch`.
        verbose: True shows a progress bar at once, False once training has proved long, and None never.
    """

    epochs: int = 200
    batch_size: int = 256
    learning_rate: float = 0.003
    weight_decay: float = 0.0
    patience: int | None = 10
    tolerance: float = 0.0
    averaging: float = 0.0
    clip: float | None = None
    anneal: bool = False
    callbacks: Sequence[Callback] | Callback | None = ()
    verbose: bool | None = False

    def __post_init__(self) -> None:
        given = self.callbacks
        callbacks = tuple(given) if isinstance(given, list | tuple) else () if given is None else (given,)
        if not all(callable(callback) and not isinstance(callback, type) for callback in callbacks):
            raise InputError("callbacks must be functions of an epoch, or objects such as survstat.nn.Log()")
        vars(self).update(
            epochs=whole("epochs", self.epochs, least=1),
            batch_size=whole("batch_size", self.batch_size, least=1),
            learning_rate=number("learning_rate", self.learning_rate, least=1e-12),
            weight_decay=number("weight_decay", self.weight_decay, least=0),
            patience=None if self.patience is None else whole("patience", self.patience, least=1),
            tolerance=number("tolerance", self.tolerance, least=0),
            averaging=number("averaging", self.averaging, least=0),
            clip=None if self.clip is None else number("clip", self.clip, least=1e-12),
            callbacks=callbacks,
        )


@dataclass(frozen=True, eq=False)
class Run:
    """How training went.

    Attributes:
        losses: Epochs x (training, validation). The second is NaN without validation.
        kept: The epoch whose weights were kept, from 1. With 0 they are the starting weights.
        converged: False if the loss stopped being finite.
    """

    losses: np.ndarray
    kept: int
    converged: bool = True


class _Optimiser:
    """AdamW, and a moving average of the weights. PyTorch's optimiser classes take a second to import its compiler."""

    def __init__(self, module: torch.nn.Module, plan: Schedule, steps: int) -> None:
        named = {name: weight for name, weight in module.named_parameters() if weight.requires_grad}
        self.plan = plan
        self.weights = list(named.values())
        self.steps = 0
        self.span = plan.averaging * steps
        self.decaying = [w for name, w in named.items() if w.ndim > 1 and "bias" not in name and plan.weight_decay]
        self.stride = min(1 + steps // 16, 4)  # between updates of the average
        self.fused = all(w.device.type in ("cpu", "cuda") for w in self.weights)
        self.state = [
            (w, torch.zeros_like(w), torch.zeros_like(w), torch.zeros((), dtype=torch.float32, device=place))
            for w in self.weights
            for place in [w.device if self.fused else "cpu"]
        ]
        self.averages = [(w, w.detach().clone()) for w in self.weights if self.span > 1]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Use up the gradients."""
        if self.plan.clip is not None:
            torch.nn.utils.clip_grad_norm_(self.weights, self.plan.clip)
        for weight in self.decaying:
            weight.mul_(1 - min(rate * self.plan.weight_decay, 1))
        live = [parts for parts in self.state if parts[0].grad is not None]
        weights, means, squares, counts = ([parts[i] for parts in live] for i in range(4))
        slopes: list[Any] = [weight.grad for weight in weights]
        adamw(weights, slopes, means, squares, [], counts, fused=self.fused, lr=rate, **_ADAM)
        for used in weights:
            used.grad = None
        self.steps += 1
        if self.steps % self.stride == 0:
            for weight, average in self.averages:  # a short run's average must not remember its start
                average.lerp_(weight, min(self.stride * max(1 / self.span, 8 / (self.steps + 7)), 1))

    @torch.no_grad()
    def swap(self) -> None:
        """Exchange the weights with their averages."""
        for weight, average in self.averages:
            held = weight.clone()
            weight.copy_(average)
            average.copy_(held)


def train(
    module: torch.nn.Module,
    loss: BatchLoss,
    rows: np.ndarray,
    validation: np.ndarray | Callable[[], float] | None = None,
    schedule: Schedule | None = None,
    *,
    random: np.random.Generator | int | None = 0,
    snapshot: Callable[[Run], Any] | None = None,
    label: str = "training",
    threads: int = 1,
) -> Run:
    """Train `module` in place, on its own device, and leave it in evaluation mode with its best weights.

    Args:
        module: Anything with parameters.
        loss: From the positions of a batch to its mean loss as a tensor, or to None to skip the batch. If it
            sets the gradients itself, it returns the loss as a number.
        rows: The positions to train on, which are shuffled in each epoch.
        validation: Positions that `loss` is given all at once, or a function that returns the validation loss. Either
            is used in evaluation mode, without gradients. With neither, the last weights are kept.
        schedule: The epochs, batches, step size and callbacks.
        random: A seed or a NumPy generator, for the shuffling and for PyTorch's random numbers.
        snapshot: From the run so far to a fit with the module's present weights, for callbacks that want one.
        label: What the progress bar and warnings call the model.
        threads: PyTorch's threads. With more than one, the last digits of results may depend on their number.
    """
    plan = schedule or Schedule()
    random = random if isinstance(random, np.random.Generator) else generator(random)
    weights = [weight for weight in module.parameters() if weight.requires_grad]
    if not weights or not len(rows):
        raise InputError("the network has no weights to train" if len(rows) else "there are no rows to train on")
    steps = -(-len(rows) // plan.batch_size)
    optimiser = _Optimiser(module, plan, steps)
    validate = _validator(loss, validation)
    losses: list[tuple[float, float]] = []
    best = math.inf
    kept = 0
    mark = math.inf
    marked = 0
    finite = True
    module.zero_grad()

    progress = Progress(plan.epochs, label, plan.verbose, "epoch")
    device = weights[0].device
    with seeded(random, device, threads), default_device(device), progress, torch.enable_grad():
        saved = _copy_of(module)
        for epoch in range(1, plan.epochs + 1):
            module.train()
            rate = plan.learning_rate * (min(2 * (plan.epochs + 0.5 - epoch) / plan.epochs, 1) if plan.anneal else 1)
            total = 0.0
            count = 0
            for batch in np.array_split(random.permutation(rows), steps):
                if (value := loss(batch)) is None:
                    continue
                if isinstance(value, torch.Tensor):
                    value.backward()
                    value = value.item()
                total = total + value * len(batch)
                count = count + len(batch)
                if not math.isfinite(total):
                    break
                optimiser.step(rate)
            optimiser.swap()
            module.eval()
            with torch.no_grad():
                losses.append((total / max(count, 1), math.nan if validate is None else validate()))
            finite = math.isfinite(total) and all(w.isfinite().all() for w in weights)
            judged = math.inf if math.isnan(losses[-1][1]) else losses[-1][1]
            if finite and (judged < best or best == math.inf):
                best = judged
                kept = epoch
                saved = _copy_of(module)
            if judged < mark - plan.tolerance or mark == math.inf:
                mark = judged
                marked = epoch
            progress.advance()
            if not finite:
                warn(
                    f"{label} stopped in epoch {epoch}, where the loss was no longer finite, and kept epoch {kept}: "
                    "lower learning_rate",
                    ConvergenceWarning,
                )
                break
            now = None if snapshot is None else lambda: snapshot(Run(np.array(losses), len(losses)))
            state = Epoch(epoch, *losses[-1], kept == epoch, module, now)
            for callback in plan.callbacks:  # type: ignore[union-attr]
                callback(state)
            if state.stopped or (plan.patience is not None and epoch - marked >= plan.patience):
                break
            optimiser.swap()
    module.load_state_dict(saved)
    module.zero_grad()
    return Run(np.array(losses), kept, finite)


def _validator(loss: BatchLoss, validation: np.ndarray | Callable[[], float] | None) -> Callable[[], float] | None:
    if validation is None or callable(validation):
        return validation
    return (lambda: math.nan if (value := loss(validation)) is None else float(value)) if len(validation) else None


def _copy_of(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {name: value.clone() for name, value in module.state_dict().items()}
