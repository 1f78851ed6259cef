"""What can be done after each epoch. A callback is any function of an `Epoch`."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from survstat._util.arguments import whole
from survstat._util.errors import InputError

if TYPE_CHECKING:
    import torch
    from matplotlib.axes import Axes


@dataclass(eq=False)
class Epoch:
    """An epoch that has just ended.

    Attributes:
        number: From 1.
        training: The mean loss of its batches.
        validation: The loss of the rows held out, or NaN if there are none.
        best: Whether these are the weights that would be kept if training ended now.
        network: The module, in evaluation mode.
    """

    number: int
    training: float
    validation: float
    best: bool
    network: torch.nn.Module
    _snapshot: Callable[[], Any] | None = None
    stopped: bool = False

    def stop(self) -> None:
        """End the training after this epoch."""
        self.stopped = True

    def fit(self) -> Any:
        """The model with the weights of this epoch."""
        if self._snapshot is None:
            raise InputError("this callback needs a fit, which this training has no way to make")
        return self._snapshot()


Callback = Callable[[Epoch], object]


class Log:
    """Print the losses of every few epochs."""

    def __init__(self, every: int = 10) -> None:
        self.every = whole("every", every, least=1)

    def __call__(self, epoch: Epoch) -> None:
        if epoch.number % self.every == 0:
            held_out = f", validation {epoch.validation:.4f}" * (epoch.validation == epoch.validation)
            print(f"epoch {epoch.number}: training {epoch.training:.4f}{held_out}")


class Checkpoint:
    """Save the model every few epochs, for `survstat.load`. "{epoch}" in the path becomes the epoch's number."""

    def __init__(self, path: str | os.PathLike[str], every: int = 10) -> None:
        self.path = os.fspath(path)
        self.every = whole("every", every, least=1)

    def __call__(self, epoch: Epoch) -> None:
        if epoch.number % self.every == 0:
            epoch.fit().save(self.path.replace("{epoch}", str(epoch.number)))


class PlotCurves:
    """Every few epochs, draw the survival curves of some rows, over those drawn before, which fade.

    With a `path`, the picture is saved there each time, and "{epoch}" in it becomes the epoch's number.

    Attributes:
        ax: The axes, once there is a picture.
    """

    def __init__(
        self, rows: Any, every: int = 10, path: str | os.PathLike[str] | None = None, ax: Axes | None = None
    ) -> None:
        self.rows = rows
        self.every = whole("every", every, least=1)
        self.ax = ax
        self.path = None if path is None else os.fspath(path)

    def __call__(self, epoch: Epoch) -> None:
        if epoch.number % self.every == 0:
            from survstat.plots.curves import redraw_curves

            self.ax = redraw_curves(epoch.fit().curves(self.rows), f"Epoch {epoch.number:,}", self.ax)
            if self.path is not None:
                self.ax.figure.figure.savefig(self.path.replace("{epoch}", str(epoch.number)))
