"""The training of a recurrent network on a log, by any loss of its sessions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from survstat._util.errors import InputError
from survstat.fitting.declaration import Call
from survstat.nn.rnn.inputs import TrainingLog
from survstat.nn.rnn.network import Recurrent, RecurrentArchitecture, Stretches
from survstat.nn.training.run import Run
from survstat.nn.training.runtime import device_of, seeded
from survstat.nn.training.trainer import Schedule, train
from survstat.nn.training.weights import own_module
from survstat.results.fit import Fit

# From the outputs for some sessions, and their positions, to their mean loss.
SessionLoss = Callable[[torch.Tensor, np.ndarray], torch.Tensor]

_BATCHES = 16  # in an epoch, by default
_BATCH_SIZES = (16, 256)  # stretches
_CLIP = 5.0  # the largest norm of a gradient, which in a recurrent network can explode

# Once batches stop growing with the log, the noise of the last steps outweighs that of the data, and moves every user's
# chance of returning alike. The weights of such a log are averaged.
_LONG_LOG = _BATCHES * _BATCH_SIZES[1]  # stretches
_AVERAGED_EPOCHS = 2


@dataclass(frozen=True, eq=False)
class SessionTrainer:
    """A log and the options of a network, which `survrnn` and its squared-error baseline share."""

    log: TrainingLog
    stretches: Stretches
    sizes: RecurrentArchitecture
    own: torch.nn.Module | None
    schedule: Schedule
    device: torch.device

    @classmethod
    def of(cls, call: Call, random: np.random.Generator) -> Self:
        """From a call of `survrnn`."""
        given = call.arguments
        sizes = call.fill(RecurrentArchitecture)
        if given["network"] is not None and sizes.layers != 1:
            raise InputError("layers has no meaning with network, which takes the place of the LSTM")
        log = TrainingLog.of(call, random)
        stretches = Stretches.of(log.sessions.turn, sizes.history)
        batch_size = given["batch_size"]
        if batch_size is None:
            batch_size = int(np.clip(len(stretches.first) // _BATCHES, *_BATCH_SIZES))
        averaging = _AVERAGED_EPOCHS if len(stretches.first) > _LONG_LOG else 0
        schedule = call.fill(Schedule, batch_size=batch_size, clip=_CLIP, averaging=averaging)
        return cls(log, stretches, sizes, given["network"], schedule, device_of(given["device"]))

    def without_callbacks(self) -> Self:
        return replace(self, schedule=replace(self.schedule, callbacks=()))

    def new_network(self, start: np.ndarray, steps: np.ndarray, shared: int, random: np.random.Generator) -> Recurrent:
        """An untrained one. The arguments are those of `Recurrent`."""
        own = None if self.own is None else own_module(self.own).float()
        with seeded(random, self.device):
            module = Recurrent(self.log.x.shape[1], self.sizes, start, steps, shared, own).to(self.device)
            if own is not None:
                module.require_causal()
        return module

    def outputs(self, module: Recurrent) -> np.ndarray:
        """Sessions x outputs, from a module in evaluation mode."""
        return self.stretches.outputs(module, self.log.inputs)

    def train(
        self,
        module: Recurrent,
        loss: SessionLoss,
        weights: np.ndarray,
        random: np.random.Generator,
        label: str,
        snapshot: Callable[[Run], Fit] | None = None,
    ) -> Run:
        """Train on the sessions whose `weights` are above 0, less those of the users who are held out."""
        stretches = self.stretches
        totals = np.add.reduceat(weights, stretches.first)
        is_held_out = self.log.held_out[stretches.first]
        fitting = np.flatnonzero((totals > 0) & ~is_held_out)
        held_out = np.flatnonzero((totals > 0) & is_held_out)
        typical_total = totals[fitting].mean()

        def total_loss(chosen: np.ndarray) -> torch.Tensor:
            outputs, positions = stretches.run(module, self.log.inputs, chosen)
            counted = weights[positions] > 0
            mean = loss(outputs[torch.from_numpy(counted).to(outputs.device)], positions[counted])
            return mean * totals[chosen].sum()

        def batch_loss(chosen: np.ndarray) -> torch.Tensor:
            # The divisor is fixed, so that a session counts the same whichever others share its batch.
            return total_loss(chosen) / (len(chosen) * typical_total)

        def validation_loss() -> float:
            return sum(total_loss(block).item() for block in stretches.blocks(held_out)) / totals[held_out].sum()

        validation = validation_loss if len(held_out) else None
        return train(
            module, batch_loss, fitting, validation, self.schedule, random=random, snapshot=snapshot, label=label
        )
