"""What can be done after each epoch. A callback is any function of an `Epoch`."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from survstat._util.arguments import whole
from survstat._util.errors import InputError
from survstat.data.types import Data

if TYPE_CHECKING:
    import torch
    from matplotlib.axes import Axes

    from survstat.results.fit import Fit


@dataclass(eq=False)
class Epoch:
    """An epoch that has just ended, as a callback is given it.

    Attributes
    ----------
    number : int
        From 1.
    training : float
        The mean loss of its batches.
    validation : float
        The loss of the rows held out, or NaN if there are none.
    best : bool
        Whether these are the weights that would be kept if training ended now.
    network : torch.nn.Module
        The module, in evaluation mode.
    stopped : bool
        Whether a callback has called `stop`.

    See Also
    --------
    Log, Checkpoint, PlotCurves : Ready-made callbacks.

    Examples
    --------
    >>> import survstat as ss
    >>> veteran = ss.datasets.load("veteran")
    >>> show = lambda epoch: print(epoch.number)
    >>> fit = ss.survnet("Surv(time, status) ~ karno", veteran, hidden=4, epochs=2, callbacks=show)
    1
    2
    """

    number: int
    training: float
    validation: float
    best: bool
    network: torch.nn.Module
    _snapshot: Callable[[], Fit] | None = None
    stopped: bool = False

    def stop(self) -> None:
        """End the training after this epoch.

        Examples
        --------
        >>> import survstat as ss
        >>> veteran = ss.datasets.load("veteran")
        >>> fit = ss.survnet("Surv(time, status) ~ karno", veteran, callbacks=lambda epoch: epoch.stop())
        >>> len(fit.history)
        1
        """
        self.stopped = True

    def fit(self) -> Fit:
        """Make the model with the weights of this epoch. Call it before the callback returns.

        Returns
        -------
        Fit
            Of the kind that the fitter returns.

        Examples
        --------
        >>> import survstat as ss
        >>> veteran = ss.datasets.load("veteran")
        >>> fits = []
        >>> keep = lambda epoch: fits.append(epoch.fit())
        >>> final = ss.survnet("Surv(time, status) ~ karno", veteran, hidden=4, epochs=2, callbacks=keep)
        >>> [fit.best_epoch for fit in fits]
        [1, 2]
        """
        if self._snapshot is None:
            raise InputError("this callback needs a fit, which this training has no way to make")
        return self._snapshot()


Callback = Callable[[Epoch], object]


class Log:
    """Print the losses of every few epochs.

    Parameters
    ----------
    every : int
        The number of epochs from one time to the next.

    See Also
    --------
    Epoch : What a callback is given.

    Examples
    --------
    >>> import survstat as ss
    >>> veteran = ss.datasets.load("veteran")
    >>> log = ss.nn.Log(every=2)
    >>> fit = ss.survnet("Surv(time, status) ~ karno", veteran, hidden=4, epochs=2, callbacks=log)
    ... # doctest: +ELLIPSIS
    epoch 2: training 2..., validation 2...
    """

    def __init__(self, every: int = 10) -> None:
        self.every = whole("every", every, least=1)

    def __call__(self, epoch: Epoch) -> None:
        if epoch.number % self.every == 0:
            held_out = "" if math.isnan(epoch.validation) else f", validation {epoch.validation:.4f}"
            print(f"epoch {epoch.number}: training {epoch.training:.4f}{held_out}")


class Checkpoint:
    """Save the model every few epochs, for `survstat.load`. Training does not resume from the file.

    Parameters
    ----------
    path : str or path-like
        The file. "{epoch}" in it becomes the epoch's number.
    every : int
        The number of epochs from one time to the next.

    See Also
    --------
    Epoch : What a callback is given.

    Examples
    --------
    >>> import tempfile
    >>> import survstat as ss
    >>> veteran = ss.datasets.load("veteran")
    >>> folder = tempfile.TemporaryDirectory()
    >>> save = ss.nn.Checkpoint(folder.name + "/{epoch}.survstat", every=1)
    >>> fit = ss.survnet("Surv(time, status) ~ karno", veteran, hidden=4, epochs=2, callbacks=save)
    >>> ss.load(folder.name + "/1.survstat").best_epoch
    1
    >>> folder.cleanup()
    """

    def __init__(self, path: str | os.PathLike[str], every: int = 10) -> None:
        self.path = os.fspath(path)
        self.every = whole("every", every, least=1)

    def __call__(self, epoch: Epoch) -> None:
        if epoch.number % self.every == 0:
            epoch.fit().save(self.path.replace("{epoch}", str(epoch.number)))


class PlotCurves:
    """Every few epochs, draw the survival curves of some rows, over those drawn before, which fade.

    Parameters
    ----------
    rows : DataFrame
        New data for the model.
    every : int
        The number of epochs from one time to the next.
    path : str or path-like, optional
        Where to save the picture each time. "{epoch}" in it becomes the epoch's number.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on.

    Attributes
    ----------
    ax : matplotlib.axes.Axes or None
        The axes, once there is a picture.

    See Also
    --------
    Epoch : What a callback is given.

    Examples
    --------
    >>> import survstat as ss
    >>> veteran = ss.datasets.load("veteran")
    >>> draw = ss.nn.PlotCurves(veteran[:3], every=1)
    >>> fit = ss.survnet("Surv(time, status) ~ karno", veteran, hidden=4, epochs=2, callbacks=draw)
    >>> len(draw.ax.lines)
    6
    """

    def __init__(
        self, rows: Data, every: int = 10, path: str | os.PathLike[str] | None = None, ax: Axes | None = None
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
