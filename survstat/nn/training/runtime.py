"""Where a network runs: its device, threads and random numbers."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

import numpy as np
import torch

from survstat._util.errors import InputError
from survstat._util.threads import ThreadPool

_TURN = threading.RLock()  # PyTorch's generators and thread count belong to the process, so fits take turns
_BLOCK = 4096  # rows that are scored at once
T = TypeVar("T")


def device_of(device: torch.device | str | None) -> torch.device:
    """The argument `device`, if PyTorch can compute there. None is its default device, if that holds values."""
    if device is None:
        default = torch.get_default_device()
        device = "cpu" if default.type == "meta" else default
    try:
        probe = torch.zeros(1, device=device)
        probe.item()
    except (RuntimeError, TypeError, AssertionError, ImportError) as error:  # each backend has its own
        raise InputError(f"device {device!r} cannot be used: {str(error).splitlines()[0][:200]}") from None
    return probe.device


def default_device(device: torch.device | str) -> AbstractContextManager[Any]:
    """A block in which new tensors are made on `device`. A change of the default slows every call, so none is idle."""
    device = torch.device(device)
    return nullcontext() if torch.get_default_device() == device else device


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """A block in which PyTorch has `count` threads."""
    with _TURN:
        before = torch.get_num_threads()
        torch.set_num_threads(count)
        try:
            yield
        finally:
            torch.set_num_threads(before)


@contextmanager
def seeded(random: np.random.Generator, device: torch.device | None = None, threads: int = 1) -> Iterator[None]:
    """A block in which PyTorch's random numbers follow from `random`. Its own state is put back afterwards.

    New tensors are made on the CPU, so that a network starts from the same weights on any device.
    """
    seed = int(random.integers(2**62))
    others = [] if device is None or device.type == "cpu" else [device]
    kind = others[0].type if others else "cpu"
    with torch_threads(threads), torch.random.fork_rng(others, device_type=kind), default_device("cpu"):
        torch.default_generator.manual_seed(seed)
        for other in others:
            getattr(torch, kind).set_rng_state(torch.Generator(other).manual_seed(seed).get_state(), other)
        yield


def as_input(values: np.ndarray, module: torch.nn.Module) -> torch.Tensor:
    """A copy of `values` on the module's device, in the precision of its weights."""
    weight = next(module.parameters())
    return torch.from_numpy(np.array(values, order="C")).to(weight.dtype).to(weight.device)


def as_array(values: torch.Tensor) -> np.ndarray:
    """In float64, which some devices lack. It may share memory with `values`."""
    return values.detach().cpu().double().numpy()


def by_block(task: Callable[[slice], T], n: int, size: int, n_jobs: int | None) -> list[T]:
    """task(rows) for blocks of `size` of `n` rows, without gradients. `n_jobs` threads share the blocks."""

    def block(k: int) -> T:
        with torch.no_grad():
            return task(slice(k * size, (k + 1) * size))

    with torch_threads(1), ThreadPool(n_jobs) as thread_pool:
        return thread_pool.map(block, max(math.ceil(n / size), 1))


def forward(module: torch.nn.Module, x: np.ndarray, n_jobs: int | None = 1) -> np.ndarray:
    """The outputs (rows x outputs) of a module that is in evaluation mode. A user's own may not allow `n_jobs`."""
    outputs = np.concatenate(by_block(lambda rows: as_array(module(as_input(x[rows], module))), len(x), _BLOCK, n_jobs))
    return outputs[:, None] if outputs.ndim == 1 else outputs
