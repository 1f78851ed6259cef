"""A module's weights in a saved file, as plain arrays, and the user's own modules, which a file cannot hold."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch

from survstat._util.errors import InputError, ModelFileError
from survstat._util.report import listing
from survstat.nn.training.runtime import as_array, seeded
from survstat.results.saving import Codec, Reader, Writer, require

M = TypeVar("M", bound=torch.nn.Module)
_PREFIX = "network."


@dataclass(frozen=True)
class Weights(Codec):
    """Saves a module's `state_dict`. `build(file)` makes a module of the saved shape, which is given the weights."""

    build: Callable[[Reader], torch.nn.Module]

    def write(self, file: Writer, key: str, value: torch.nn.Module) -> None:
        for name, tensor in value.state_dict().items():
            file.put_array(_PREFIX + name, as_array(tensor))

    def read(self, file: Reader, key: str) -> torch.nn.Module:
        with seeded(np.random.default_rng(0)):  # so that loading leaves PyTorch's random state alone
            module = self.build(file)
        weights = saved_weights(file)
        wrong = _mismatches(module, weights)
        if wrong and file.network.module is not None:
            raise ModelFileError(f"network does not have the saved model's layers: they differ in {listing(wrong)}")
        _require_none(wrong)
        shapes = {name: tensor.shape for name, tensor in module.state_dict().items()}
        module.load_state_dict({name: torch.from_numpy(weights[name]).reshape(shapes[name]) for name in shapes})
        return module.eval()


def saved_weights(file: Reader) -> dict[str, np.ndarray]:
    """By their names in the module."""
    return {name.removeprefix(_PREFIX): array for name, array in file.arrays.items() if name.startswith(_PREFIX)}


def _mismatches(module: torch.nn.Module, weights: Mapping[str, np.ndarray]) -> list[str]:
    """The weights that are missing, left over, of another shape, or NaN."""
    wanted = {name: tuple(tensor.shape) or (1,) for name, tensor in module.state_dict().items()}
    right = {name for name, array in weights.items() if array.shape == wanted.get(name) and not np.isnan(array).any()}
    return sorted((wanted.keys() | weights.keys()) - right)


def _require_none(mismatches: list[str]) -> None:
    require(not mismatches, f"its weights do not match its network: {listing(mismatches)}")


def checked_build(build: Callable[[], M], weights: Mapping[str, np.ndarray]) -> M:
    """`build()`, after a trial that takes no memory has shown that the file holds weights of that size."""
    with torch.device("meta"):
        _require_none(_mismatches(build(), weights))
    return build()


def own_module(network: object, name: str = "network") -> torch.nn.Module:
    """A copy of the user's module, so that theirs is never changed."""
    if not isinstance(network, torch.nn.Module):
        raise InputError(f"{name} must be a torch.nn.Module, not {type(network).__name__}")
    return copy.deepcopy(network)


def module_at_load(file: Reader, needed: bool) -> torch.nn.Module | None:
    """A copy of the `network` that `survstat.load` was given, if the model was fitted with the user's own."""
    network = file.network.take()
    if needed and not isinstance(network, torch.nn.Module):
        raise ModelFileError(
            "this model was fitted with your own module, and a file holds only its weights: "
            "pass one with the same layers, as load(path, network=module)"
        )
    if not needed and network is not None:
        raise ModelFileError("this model builds its own network, so load takes no network")
    return own_module(network) if needed else None
