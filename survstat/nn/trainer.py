"""The one training loop, for any module and any loss of a batch of rows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from survstat.arguments import generator, number, whole
from survstat.errors import ConvergenceWarning, InputError, warn
from survstat.nn.callbacks import Callback, Epoch
from survstat.nn.runtime import seeded
from survstat.progress import Progress

# From row positions to their mean loss, or to None if the batch has nothing to teach.
BatchLoss = Callable[[np.ndarray], torch.Tensor | None]


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """How to train, by AdamW. Making one checks the arguments.

    Attributes:
        epochs: The most passes over the rows.
        batch_size: The most rows in a step. An epoch's batches are of equal size, to within a row.
        weight_decay: Shrinks the weight matrices, but not the biases, by this times the learning rate in each step.
        patience: Stop after this many epochs without a better validation loss. None runs every epoch.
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
        loss: From the positions of a batch to its mean loss as a tensor, or to None to skip the batch.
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
    groups = [
        {"params": [w for w in weights if w.ndim > 1], "weight_decay": plan.weight_decay},
        {"params": [w for w in weights if w.ndim <= 1], "weight_decay": 0.0},
    ]
    optimiser = torch.optim.AdamW(groups, plan.learning_rate)
    validate = _validator(loss, validation)
    losses: list[tuple[float, float]] = []
    best, kept, finite = math.inf, 0, True

    with seeded(random, weights[0].device, threads), Progress(plan.epochs, label, plan.verbose, "epoch") as progress:
        saved = _copy_of(module)
        for epoch in range(1, plan.epochs + 1):
            module.train()
            for group in optimiser.param_groups if plan.anneal else ():
                group["lr"] = plan.learning_rate * min(2 * (plan.epochs + 0.5 - epoch) / plan.epochs, 1)
            total, count = 0.0, 0
            for batch in np.array_split(random.permutation(rows), -(-len(rows) // plan.batch_size)):
                if (value := loss(batch)) is None:
                    continue
                optimiser.zero_grad()
                value.backward()
                if plan.clip is not None:
                    torch.nn.utils.clip_grad_norm_(weights, plan.clip)
                optimiser.step()
                total, count = total + value.item() * len(batch), count + len(batch)
            module.eval()
            with torch.no_grad():
                losses.append((total / max(count, 1), math.nan if validate is None else validate()))
            finite = math.isfinite(total) and all(w.isfinite().all() for w in weights)
            if finite and (validate is None or losses[-1][1] < best):
                best, kept, saved = losses[-1][1], epoch, _copy_of(module)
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
            if state.stopped or (plan.patience is not None and epoch - kept >= plan.patience):
                break
    module.load_state_dict(saved)
    module.zero_grad()
    return Run(np.array(losses), kept, finite)


def _validator(loss: BatchLoss, validation: np.ndarray | Callable[[], float] | None) -> Callable[[], float] | None:
    if validation is None or callable(validation):
        return validation
    return (lambda: math.nan if (value := loss(validation)) is None else value.item()) if len(validation) else None


def _copy_of(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {name: value.clone() for name, value in module.state_dict().items()}
