"""What every fit with a network has: its learning curve, and weights that are saved as plain arrays."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch

from survstat._util.arguments import whole
from survstat._util.errors import InputError, ModelFileError
from survstat._util.report import listing
from survstat.formula import Design
from survstat.nn.training.runtime import as_array, seeded
from survstat.nn.training.trainer import Run
from survstat.results.fit import Fit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PREFIX = "network."


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NetworkFit(Fit):
    """A fit with a PyTorch module. It can be a base beside `LearnedFit` or `ScoredFit`.

    A subclass adds `_network_state()` to its `_state`, and supplies `_module`, which `survstat.load` fills with the
    saved weights. Its `_restore` returns the fields other than `network` and `_run`.

    Attributes:
        network: The trained module, in evaluation mode.
    """

    network: torch.nn.Module
    _run: Run

    @property
    def history(self) -> pd.DataFrame:
        """The training loss after each epoch, and the validation loss if rows were held out."""
        losses = self._run.losses
        table = pd.DataFrame(losses.copy(), pd.RangeIndex(1, len(losses) + 1, name="epoch"), ["training", "validation"])
        return table.drop(columns="validation") if table["validation"].isna().all() else table

    @property
    def best_epoch(self) -> int:
        """The epoch whose weights were kept."""
        return self._run.kept

    def plot_history(self, ax: Axes | None = None) -> Axes:
        """Draw the learning curve."""
        from survstat.plots.learned import plot_history

        return plot_history(self.history, self.best_epoch, ax)

    def _training_facts(self) -> dict[str, str]:
        """A line for a summary."""
        losses = self._run.losses
        kept = self.best_epoch
        text = f"{len(losses):,} epoch{'s' * (len(losses) != 1)}"
        if kept and not np.isnan(losses[kept - 1, 1]):
            text += f"; kept epoch {kept:,}, with a validation loss of {losses[kept - 1, 1]:.4g}"
        return {"Training": text + ("" if self.converged else "; did not converge")}

    def _network_state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        weights = {_PREFIX + name: as_array(value) for name, value in self.network.state_dict().items()}
        return {"best_epoch": self.best_epoch}, weights | {"history": self._run.losses}

    @classmethod
    @abstractmethod
    def _module(
        cls, values: dict[str, Any], arrays: dict[str, np.ndarray], design: Design, network: Any
    ) -> torch.nn.Module:
        """A module of the saved shape: from `checked_build`, or around `module_at_load(network, True)`."""

    @classmethod
    def _restore_with(
        cls, values: dict[str, Any], arrays: dict[str, np.ndarray], design: Design, network: Any
    ) -> dict[str, Any]:
        losses = arrays["history"]
        own = cls._restore(values, arrays, design)
        if losses.ndim != 2 or losses.shape[1] != 2:
            raise ValueError("its history is not valid")
        with seeded(np.random.default_rng(0)):
            module = cls._module(values, arrays, design, network)
        if wrong := _mismatches(module, arrays):
            if network is None:
                raise ValueError(f"its weights do not match its network: {listing(wrong)}")
            raise ModelFileError(f"network does not have the saved model's layers: they differ in {listing(wrong)}")
        state = module.state_dict()
        module.load_state_dict({k: torch.from_numpy(arrays[_PREFIX + k]).reshape(v.shape) for k, v in state.items()})
        run = Run(losses, whole("best_epoch", values["best_epoch"], least=0, most=len(losses)))
        return own | {"network": module.eval(), "_run": run}


def _mismatches(module: torch.nn.Module, arrays: dict[str, np.ndarray]) -> list[str]:
    """The weights that are missing, left over, of another shape, or NaN."""
    wanted = {name: tuple(value.shape) or (1,) for name, value in module.state_dict().items()}
    saved = {name.removeprefix(_PREFIX): array for name, array in arrays.items() if name.startswith(_PREFIX)}
    shapes = {name: None if np.isnan(array).any() else array.shape for name, array in saved.items()}
    return sorted(name for name in wanted.keys() | shapes.keys() if wanted.get(name, 0) != shapes.get(name, 0))


def checked_build(build: Callable[[], torch.nn.Module], arrays: dict[str, np.ndarray]) -> torch.nn.Module:
    """`build()`, after a trial that takes no memory has shown that the file holds weights of that size."""
    with torch.device("meta"):
        if wrong := _mismatches(build(), arrays):
            raise ValueError(f"its weights do not match its network: {listing(wrong)}")
    return build()


def own_module(network: Any, name: str = "network") -> torch.nn.Module:
    """A copy of the user's module, so that theirs is never changed."""
    if not isinstance(network, torch.nn.Module):
        raise InputError(f"{name} must be a torch.nn.Module, not {type(network).__name__}")
    return copy.deepcopy(network)


def module_at_load(network: Any, needed: bool) -> torch.nn.Module | None:
    """A copy of the `network` that `survstat.load` was given, if the model was fitted with the user's own."""
    if needed and not isinstance(network, torch.nn.Module):
        raise ModelFileError(
            "this model was fitted with your own module, and a file holds only its weights: "
            "pass one with the same layers, as load(path, network=module)"
        )
    if not needed and network is not None:
        raise ModelFileError("this model builds its own network, so load takes no network")
    return own_module(network) if needed else None
