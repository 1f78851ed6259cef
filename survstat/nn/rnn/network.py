"""An LSTM that scores each session from those up to it, and the runs of sessions that it reads."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from survstat._util.arguments import number, whole
from survstat._util.errors import InputError
from survstat.nn.training.arguments import dropout_rate, set_checked
from survstat.nn.training.layers import mlp
from survstat.nn.training.runtime import as_array, as_input, torch_threads

_STEPS = 2**15  # sessions that are scored at once
_CAUSAL_TOLERANCE = 1e-3  # above single precision's rounding, and far below what a look ahead would change


@dataclass(frozen=True, kw_only=True)
class RecurrentArchitecture:
    """`survrnn`'s arguments of these names. Making one checks them."""

    hidden: int
    layers: int
    dropout: float
    history: int
    shape: str | float

    def __post_init__(self) -> None:
        if isinstance(self.shape, str) and self.shape not in ("shared", "varying"):
            raise InputError(f"shape must be 'shared', 'varying' or a number, not {self.shape!r}")
        set_checked(
            self,
            hidden=whole("hidden", self.hidden, least=1, most=2048),
            layers=whole("layers", self.layers, least=1, most=16),
            dropout=dropout_rate(self.dropout),
            history=whole("history", self.history, least=1, most=4096),
            shape=self.shape if isinstance(self.shape, str) else number("shape", self.shape),
        )


class Recurrent(torch.nn.Module):
    """From sequences x sessions x inputs to outputs for each session, which begin at `start` and move in `steps`.

    The last `shared` outputs are the same for all sessions. `own` takes the place of the LSTM.
    """

    start: torch.Tensor
    steps: torch.Tensor

    def __init__(
        self,
        inputs: int,
        sizes: RecurrentArchitecture,
        start: np.ndarray,
        steps: np.ndarray,
        shared: int = 0,
        own: torch.nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.width = sizes.hidden
        varying = len(start) - shared
        self.embed = torch.nn.Sequential(torch.nn.Linear(inputs, self.width), torch.nn.Tanh())
        self.recurrent = torch.nn.LSTM(self.width, self.width, sizes.layers, batch_first=True) if own is None else own
        self.dropout = torch.nn.Dropout(sizes.dropout)
        self.output = mlp(self.width, (), varying, start=np.zeros(varying))
        self.shared = torch.nn.Parameter(torch.zeros(int(shared)), requires_grad=bool(shared))
        self.register_buffer("start", torch.tensor(start.tolist()))
        self.register_buffer("steps", torch.tensor(steps.tolist()))

    def forward(self, sequences: torch.Tensor) -> torch.Tensor:
        states = self.recurrent(self.embed(sequences))
        outputs = self.output(self.dropout(states[0] if isinstance(states, tuple) else states))
        return self.start + self.steps * torch.cat([outputs, self.shared.expand(*outputs.shape[:2], -1)], dim=2)

    def constants(self) -> torch.Tensor:
        """The outputs that are the same for all sessions."""
        first = len(self.start) - len(self.shared)
        return self.start[first:] + self.steps[first:] * self.shared

    def require_causal(self) -> None:
        """Refuse a user's layer that does not fit, or that could read a gap off the session that ends it."""
        width = self.width
        probe = as_input(np.random.default_rng(0).uniform(-1, 1, (2, 3, width)), self)
        wanted = f"network must map sequences x sessions x {width} to the same shape, as with batch_first=True"
        try:
            with torch.no_grad():
                results = [self.recurrent.eval()(x) for x in (probe, probe[1:, :2])]
        except RuntimeError as error:
            raise InputError(f"{wanted}: {error}") from error
        long, short = (result[0] if isinstance(result, tuple) else result for result in results)
        if long.shape != probe.shape:
            raise InputError(f"{wanted}, but gives {long.shape[-1]} outputs")
        if not torch.allclose(long[1:, :2], short, atol=_CAUSAL_TOLERANCE):
            raise InputError(f"{wanted}, and its output for a session must not depend on later ones or on other users")


@dataclass(frozen=True, eq=False)
class Stretches:
    """Runs of a user's sessions. Each scores those from `first` up to `stop`, and begins reading at `lead`.

    A stretch scores up to `history` sessions, after reading the `history` before them, so the cost is linear in the
    length of the log. Cuts are counted from a user's first session, so later sessions never move them.
    """

    lead: np.ndarray
    first: np.ndarray
    stop: np.ndarray

    @classmethod
    def of(cls, turn: np.ndarray, history: int) -> Self:
        first = np.flatnonzero(turn % history == 0)
        return cls(first - np.minimum(turn[first], history), first, np.append(first[1:], len(turn)))

    def run(self, module: torch.nn.Module, x: np.ndarray, chosen: np.ndarray) -> tuple[torch.Tensor, np.ndarray]:
        """The outputs for the sessions that the chosen stretches score, and their positions."""
        lengths = self.stop[chosen] - self.lead[chosen]
        # Stretches within a factor of four in length are run together, to spare padding.
        classes = np.ceil(np.log2(lengths) / 2)
        outputs = []
        positions = []
        for kind in np.unique(classes):
            some = chosen[classes == kind]
            steps = self.lead[some, None] + np.arange(lengths[classes == kind].max())
            scored = (steps >= self.first[some, None]) & (steps < self.stop[some, None])
            # Padding comes after a stretch's sessions, where it cannot reach their outputs.
            result = module(as_input(x[np.minimum(steps, self.stop[some, None] - 1)], module))
            outputs.append(result[torch.from_numpy(scored).to(result.device)])
            positions.append(steps[scored])
        return torch.cat(outputs), np.concatenate(positions)

    def blocks(self, chosen: np.ndarray) -> list[np.ndarray]:
        """The chosen stretches, in parts of bounded size."""
        steps = np.cumsum(self.stop[chosen] - self.lead[chosen]) // _STEPS
        return np.split(chosen, np.flatnonzero(np.diff(steps)) + 1)

    def outputs(self, module: torch.nn.Module, x: np.ndarray) -> np.ndarray:
        """Sessions x outputs, from a module in evaluation mode."""
        with torch_threads(1), torch.no_grad():
            parts = [self.run(module, x, block) for block in self.blocks(np.arange(len(self.first)))]
        result = np.empty((len(x), parts[0][0].shape[1]))
        for values, positions in parts:
            result[positions] = as_array(values)
        return result
