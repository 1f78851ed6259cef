"""A module in a saved file, and the user's own modules, which a file cannot hold."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch

from survstat._util.errors import InputError, ModelFileError
from survstat._util.report import listing
from survstat.nn.training.runtime import as_array, seeded
from survstat.nn.training.weight_arrays import Shapes, mismatches, require_shapes, save_weights, saved_weights
from survstat.results.saving import Codec, Reader, Writer

M = TypeVar("M", bound=torch.nn.Module)


@dataclass(frozen=True)
class Weights(Codec):
    """Saves a module's `state_dict`. `build(file)` makes a module of the saved shape, which is given the weights."""

    build: Callable[[Reader], torch.nn.Module]

    def write(self, file: Writer, key: str, value: torch.nn.Module) -> None:
        save_weights(file, weights_of(value))

    def read(self, file: Reader, key: str) -> torch.nn.Module:
        with seeded(np.random.default_rng(0)):  # so that loading leaves PyTorch's random state alone
            module = self.build(file)
        weights = saved_weights(file)
        wrong = mismatches(_shapes(module), weights)
        if wrong and file.network.module is not None:
            raise ModelFileError(f"network does not have the saved model's layers: they differ in {listing(wrong)}")
        require_shapes(_shapes(module), weights)
        return with_weights(module, weights)


def weights_of(module: torch.nn.Module) -> dict[str, np.ndarray]:
    """A copy of the module's state, in double precision."""
    return {name: as_array(tensor).copy() for name, tensor in module.state_dict().items()}


def with_weights(module: M, weights: Mapping[str, np.ndarray]) -> M:
    """The module, given these weights, in evaluation mode."""
    shapes = {name: tensor.shape for name, tensor in module.state_dict().items()}
    module.load_state_dict({name: torch.tensor(weights[name], device="cpu").reshape(shapes[name]) for name in shapes})
    return module.eval()


def _shapes(module: torch.nn.Module) -> Shapes:
    """As a file holds them."""
    return {name: tuple(tensor.shape) or (1,) for name, tensor in module.state_dict().items()}


def checked_build(build: Callable[[], M], weights: Mapping[str, np.ndarray]) -> M:
    """`build()`, after a trial that takes no memory has shown that the file holds weights of that size."""
    with torch.device("meta"):
        require_shapes(_shapes(build()), weights)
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
