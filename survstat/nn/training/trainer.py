"""The one training loop, for any module and any loss of a batch of rows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from survstat._util.arguments import generator, number, whole
from survstat._util.errors import ConvergenceWarning, InputError, warn
from survstat._util.progress import Progress
from survstat.nn.training.arguments import set_checked
from survstat.nn.training.callbacks import Callback, Epoch
from survstat.nn.training.run import Run
from survstat.nn.training.runtime import default_device, seeded
from survstat.results.fit import Fit

# From row positions to their mean loss, or to None if the batch has nothing to teach.
BatchLoss = Callable[[np.ndarray], torch.Tensor | None]
_LEAST_POSITIVE = 1e-12  # of an argument that must be above 0
_FUSED_DEVICES = ("cpu", "cuda")  # where AdamW's step is one kernel

# The moving average of the weights
_UPDATES_PER_EPOCH = 16  # are enough, so a long epoch need not update it at every step
_LONGEST_STRIDE = 4  # steps between updates
_YOUTH = 8  # it spans at most the last eighth of the steps so far, so that a short run's forgets the start


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """How to train, by AdamW. Making one checks the arguments.

    Parameters
    ----------
    epochs : int
        The most times that every row is used.
    batch_size : int
        The most rows in a step. An epoch's batches are of equal size, to within a row.
    learning_rate : float
        AdamW's step size.
    weight_decay : float
        Shrinks the weight matrices, but not the biases, by this times the learning rate in each step.
    patience : int or None
        Stop after this many epochs without a better validation loss. None runs every epoch.
    tolerance : float
        An improvement smaller than this does not renew the patience.
    averaging : float
        The weights that are judged and kept are a moving average over about this many epochs.
    clip : float, optional
        The largest norm of a gradient.
    anneal : bool
        Whether the learning rate falls to 0 over the second half of the epochs.
    callbacks : callable or sequence of callables, optional
        Functions that are given each `Epoch`.
    verbose : bool or None
        True shows a progress bar at once, False once training has proved long, and None never.

    See Also
    --------
    train : The loop that follows it.

    References
    ----------
    Loshchilov, I. and Hutter, F. (2019). Decoupled weight decay regularization. International Conference on Learning
    Representations.

    Examples
    --------
    >>> from survstat.nn import Schedule
    >>> plan = Schedule(epochs=50, patience=None, anneal=True)
    >>> plan.epochs, plan.batch_size
    (50, 256)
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
        set_checked(
            self,
            epochs=whole("epochs", self.epochs, least=1),
            batch_size=whole("batch_size", self.batch_size, least=1),
            learning_rate=number("learning_rate", self.learning_rate, least=_LEAST_POSITIVE),
            weight_decay=number("weight_decay", self.weight_decay, least=0),
            patience=None if self.patience is None else whole("patience", self.patience, least=1),
            tolerance=number("tolerance", self.tolerance, least=0),
            averaging=number("averaging", self.averaging, least=0),
            clip=None if self.clip is None else number("clip", self.clip, least=_LEAST_POSITIVE),
            callbacks=callbacks_of(self.callbacks),
        )

    def _learning_rate_in(self, epoch: int) -> float:
        if not self.anneal:
            return self.learning_rate
        share_left = (self.epochs + 0.5 - epoch) / self.epochs  # at the middle of the epoch
        return self.learning_rate * min(2 * share_left, 1)


def callbacks_of(given: Sequence[Callback] | Callback | None) -> tuple[Callback, ...]:
    """The argument `callbacks`: none, one or several."""
    if given is None:
        return ()
    callbacks = []
    for callback in given if isinstance(given, list | tuple) else (given,):
        if not callable(callback) or isinstance(callback, type):
            raise InputError("callbacks must be functions of an epoch, or objects such as survstat.nn.Log()")
        callbacks.append(callback)
    return tuple(callbacks)


class _MovingAverage:
    """An exponential moving average of some weights, over about `epochs` epochs of `steps` steps each."""

    def __init__(self, weights: Sequence[torch.Tensor], epochs: float, steps: int) -> None:
        self.span = epochs * steps
        self.stride = min(1 + steps // _UPDATES_PER_EPOCH, _LONGEST_STRIDE)
        self.steps = 0
        self.pairs = [(weight.detach(), weight.detach().clone()) for weight in weights] if self.span > 1 else []

    def update(self) -> None:
        self.steps += 1
        if self.pairs and self.steps % self.stride == 0:
            span = min(self.span, 1 + (self.steps - 1) / _YOUTH)
            for weight, average in self.pairs:
                average.lerp_(weight, min(self.stride / span, 1))

    def swap(self) -> None:
        """Exchange the weights with their averages."""
        for weight, average in self.pairs:
            latest = weight.clone()
            weight.copy_(average)
            average.copy_(latest)


class _Descent:
    """AdamW on a module's trainable weights, and their moving average."""

    def __init__(self, module: torch.nn.Module, plan: Schedule, steps: int) -> None:
        self.plan = plan
        self.steps = steps
        self.weights = [weight for weight in module.parameters() if weight.requires_grad]
        if not self.weights:
            raise InputError("the network has no weights to train")
        matrices: list[torch.Tensor] = []
        others: list[torch.Tensor] = []
        for name, weight in module.named_parameters():
            if weight.requires_grad:
                decays = plan.weight_decay and weight.ndim > 1 and "bias" not in name
                (matrices if decays else others).append(weight)
        decay = min(plan.weight_decay, 1 / plan.learning_rate)  # more would shrink a weight past 0
        groups = [{"params": matrices, "weight_decay": decay}, {"params": others, "weight_decay": 0.0}]
        fused = all(weight.device.type in _FUSED_DEVICES for weight in self.weights)
        self.optimiser = torch.optim.AdamW([group for group in groups if group["params"]], fused=fused)
        self.average = _MovingAverage(self.weights, plan.averaging, steps)

    def epoch(self, number: int, loss: BatchLoss, rows: np.ndarray) -> float:
        """Take a step on each batch of `rows`, and return their mean loss. One that is not finite ends the epoch."""
        for group in self.optimiser.param_groups:
            group["lr"] = self.plan._learning_rate_in(number)
        total = 0.0
        count = 0
        for batch in np.array_split(rows, self.steps):
            value = loss(batch)
            if value is None:
                continue
            if not isinstance(value, torch.Tensor):
                raise InputError(f"loss must return a tensor, or None to skip the batch, not {type(value).__name__}")
            total += value.item() * len(batch)
            count += len(batch)
            if not math.isfinite(total):
                break
            value.backward()
            if self.plan.clip is not None:
                torch.nn.utils.clip_grad_norm_(self.weights, self.plan.clip)
            self.optimiser.step()
            for weight in self.weights:
                weight.grad = None
            self.average.update()
        return total / max(count, 1)


class _EarlyStopping:
    """The best weights so far, and the epochs since the last gain that mattered. Without a loss the latest are best."""

    def __init__(self, module: torch.nn.Module, plan: Schedule) -> None:
        self.module = module
        self.plan = plan
        self.best_loss = math.inf
        self.best_epoch = 0
        self.best_state = self._state()
        self.loss_to_beat = math.inf
        self.epochs_without_gain = 0

    def _state(self) -> dict[str, torch.Tensor]:
        return {name: value.clone() for name, value in self.module.state_dict().items()}

    def record(self, epoch: int, validation_loss: float) -> None:
        loss = math.inf if math.isnan(validation_loss) else validation_loss
        if loss < self.best_loss or self.best_loss == math.inf:
            self.best_loss = loss
            self.best_epoch = epoch
            self.best_state = self._state()
        if loss < self.loss_to_beat or self.loss_to_beat == math.inf:
            self.loss_to_beat = loss - self.plan.tolerance
            self.epochs_without_gain = 0
        else:
            self.epochs_without_gain += 1

    @property
    def out_of_patience(self) -> bool:
        return self.plan.patience is not None and self.epochs_without_gain >= self.plan.patience


def train(
    module: torch.nn.Module,
    loss: BatchLoss,
    rows: np.ndarray,
    validation: np.ndarray | Callable[[], float] | None = None,
    schedule: Schedule | None = None,
    *,
    random: np.random.Generator | int | None = 0,
    snapshot: Callable[[Run], Fit] | None = None,
    label: str = "training",
    threads: int = 1,
    shuffle: Callable[[np.random.Generator], np.ndarray] | None = None,
) -> Run:
    """Train a module in place, on its own device, and leave it in evaluation mode with its best weights.

    Parameters
    ----------
    module : torch.nn.Module
        Anything with parameters.
    loss : callable
        From the positions of a batch to its mean loss as a tensor, or to None to skip the batch.
    rows : ndarray of int
        The positions to train on, which are shuffled in each epoch.
    validation : ndarray of int or callable, optional
        Positions that `loss` is given all at once, or a function that returns the validation loss. Either is used in
        evaluation mode, without gradients. With neither, the last weights are kept.
    schedule : Schedule, optional
        The epochs, batches, step size and callbacks.
    random : int, numpy.random.Generator or None
        For the shuffling, and for PyTorch's random numbers.
    snapshot : callable, optional
        From the run so far to a fit with the module's present weights, for callbacks that want one.
    label : str
        What the progress bar and warnings call the model.
    threads : int
        PyTorch's threads. With more than one, the last digits of results may depend on their number.
    shuffle : callable, optional
        From the random numbers to `rows` in the order of one epoch, whose batches are runs of that. By default the
        order is wholly random.

    Returns
    -------
    Run
        It has `losses`, as epochs x (training, validation); `kept`, the epoch whose weights the module now has; and
        `converged`, which is False if the loss stopped being finite.

    See Also
    --------
    Schedule : The settings of the optimiser.
    SurvivalLoss : The package's likelihoods as PyTorch losses.

    References
    ----------
    Loshchilov, I. and Hutter, F. (2019). Decoupled weight decay regularization. International Conference on Learning
    Representations.

    Examples
    --------
    >>> import numpy as np, torch
    >>> import survstat as ss
    >>> veteran = ss.datasets.load("veteran")
    >>> x = torch.tensor(veteran[["karno"]].to_numpy() / 50, dtype=torch.float32)
    >>> cox = ss.nn.SurvivalLoss("cox", ss.Surv(veteran["time"], veteran["status"]))
    >>> module = ss.nn.mlp(1, (), 1, start=np.zeros(1))
    >>> plan = ss.nn.Schedule(epochs=2, learning_rate=0.1)
    >>> run = ss.nn.train(module, lambda rows: cox(module(x[rows]), rows), np.arange(len(x)), schedule=plan)
    >>> run.kept, round(module[0].weight.item(), 1)
    (2, -0.2)
    """
    plan = schedule or Schedule()
    random = random if isinstance(random, np.random.Generator) else generator(random)
    if not len(rows):
        raise InputError("there are no rows to train on")
    descent = _Descent(module, plan, math.ceil(len(rows) / plan.batch_size))
    device = descent.weights[0].device
    losses: list[tuple[float, float]] = []
    finite = True
    module.zero_grad()

    progress = Progress(plan.epochs, label, plan.verbose, "epoch")
    with seeded(random, device, threads), default_device(device), progress, torch.enable_grad():
        stopping = _EarlyStopping(module, plan)
        for epoch in range(1, plan.epochs + 1):
            module.train()
            training_loss = descent.epoch(epoch, loss, random.permutation(rows) if shuffle is None else shuffle(random))
            descent.average.swap()
            module.eval()
            validation_loss = _validation_loss(loss, validation)
            losses.append((training_loss, validation_loss))
            progress.advance()
            finite = math.isfinite(training_loss) and all(weight.isfinite().all() for weight in descent.weights)
            if not finite:
                warn(
                    f"{label} stopped in epoch {epoch}, where the loss was no longer finite, "
                    f"and kept epoch {stopping.best_epoch}: lower learning_rate",
                    ConvergenceWarning,
                )
                break
            stopping.record(epoch, validation_loss)
            fit_now = None if snapshot is None else lambda: snapshot(Run(np.array(losses), len(losses)))
            state = Epoch(epoch, training_loss, validation_loss, stopping.best_epoch == epoch, module, fit_now)
            for callback in callbacks_of(plan.callbacks):
                callback(state)
            if state.stopped or stopping.out_of_patience:
                break
            descent.average.swap()
    module.load_state_dict(stopping.best_state)
    module.zero_grad()
    return Run(np.array(losses), stopping.best_epoch, finite)


@torch.no_grad()
def _validation_loss(loss: BatchLoss, validation: np.ndarray | Callable[[], float] | None) -> float:
    """NaN if there is none."""
    if callable(validation):
        return validation()
    value = loss(validation) if validation is not None and len(validation) else None
    return math.nan if value is None else float(value)
