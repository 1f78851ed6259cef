"""`survnet`'s options, and the defaults of those that are left to the data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from survstat._util.arguments import whole
from survstat._util.errors import InputError
from survstat.learners.heads import NetworkLossSpec
from survstat.nn.net.architecture import DenseArchitecture
from survstat.nn.training.arguments import layer_sizes
from survstat.nn.training.callbacks import Callback
from survstat.nn.training.trainer import Schedule

FOLDS = 5  # the members of the default ensemble, each of which holds out one fold
MANY_ROWS = 50_000  # beyond these, one network does as well as five, and can spare a smaller share to be judged by
_MOST_RAMPS = 64  # for a column

# A batch is a sixteenth of the rows, within limits. Beyond MANY_ROWS it grows again, to spread the cost of a step.
_BATCHES = 16
_SMALLEST_BATCH = 64
_USUAL_BATCH = 256
_BATCHES_OF_MANY_ROWS = 200
_LARGEST_BATCH = 1024

_EPOCHS_WITH_VALIDATION = 500  # a limit that early stopping should never reach
_EPOCHS_WITHOUT_VALIDATION = 30
_TOLERANCE = 1e-4  # a smaller gain in a row's mean loss does not renew the patience
_AVERAGED_EPOCHS = 2


@dataclass(frozen=True, kw_only=True)
class SurvnetOptions:
    """`survnet`'s arguments of these names, as they were given, and the `spec` of its loss."""

    spec: NetworkLossSpec
    hidden: Sequence[int] | int | None
    network: torch.nn.Module | None
    activation: str | None
    dropout: float | None
    ramps: int | None
    ensemble: int | None
    shared_shape: bool
    smoothing: float
    epochs: int | None
    batch_size: int | None
    learning_rate: float | None
    weight_decay: float | None
    validation: float | str | None
    patience: int | None
    callbacks: Sequence[Callback] | None
    device: torch.device | str | None
    seed: int | None
    verbose: bool | None
    n_jobs: int | None

    @property
    def _plain(self) -> bool:
        """Whether the user chose the layers, and so gets no ensemble, ramps, dropout or decay unasked."""
        return self.network is not None or self.hidden is not None

    def _value(self, name: str, default: object) -> Any:
        """The option as given; or else the loss's own default; or else `default`."""
        given = getattr(self, name)
        return self.spec.defaults.get(name, default) if given is None else given

    def architecture(self, n_rows: int, n_causes: int) -> DenseArchitecture:
        own = self.network is not None
        shape = DenseArchitecture(
            hidden=layer_sizes(() if own and self.hidden is None else self._value("hidden", (64, 64))),
            activation=self._value("activation", "relu"),
            dropout=self._value("dropout", 0.0 if self._plain else 0.2),
            ensemble=self._value("ensemble", 1 if self._plain or n_rows > MANY_ROWS else FOLDS),
            causes=max(n_causes, 1) if self.spec.by_cause else 1,
            own=own,
        )
        for name, value in (("activation", self.activation), ("dropout", self.dropout)):
            if value and not shape.hidden:
                raise InputError(f"{name} is for the layers of hidden, but there are none")
        return shape

    def ramps_per_column(self) -> int:
        return whole("ramps", self._value("ramps", 0 if self._plain else 5), least=0, most=_MOST_RAMPS)

    def schedule(self, n_rows: int, validated: bool) -> Schedule:
        if n_rows <= MANY_ROWS:
            batch_size = min(max(n_rows // _BATCHES, _SMALLEST_BATCH), _USUAL_BATCH)
        else:
            batch_size = min(n_rows // _BATCHES_OF_MANY_ROWS, _LARGEST_BATCH)
        decay = min(_BATCHES * batch_size / n_rows, 1)  # so that an epoch shrinks no more, however many steps it has
        plan = Schedule(
            epochs=self._value("epochs", _EPOCHS_WITH_VALIDATION if validated else _EPOCHS_WITHOUT_VALIDATION),
            batch_size=self._value("batch_size", batch_size),
            learning_rate=self._value("learning_rate", 0.003),
            weight_decay=self._value("weight_decay", 0.0 if self._plain else decay),
            patience=self.patience,
            tolerance=_TOLERANCE,
            averaging=_AVERAGED_EPOCHS,
            callbacks=self.callbacks,
            verbose=self.verbose,
        )
        if plan.batch_size == 1 and self.spec.compares_rows:
            raise InputError(
                f"batch_size must be at least 2, since loss={self.spec.name!r} compares the rows of a batch"
            )
        return plan
