"""What every fit with a network has: the module and its learning curve."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from survstat.nn.training.run import Run
from survstat.nn.training.wording import counted
from survstat.results.codecs import Part
from survstat.results.fit import Fit
from survstat.results.saving import saved

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NetworkFit(Fit):
    """A fit with a PyTorch module: the base of what each fitter in `survstat.nn` returns.

    Attributes
    ----------
    network : torch.nn.Module
        The trained module, in evaluation mode.

    See Also
    --------
    survnet, survcnn, survrnn, deepgp, deeplatent : The fitters.

    Examples
    --------
    >>> import survstat as ss
    >>> veteran = ss.datasets.load("veteran")
    >>> fit = ss.survnet("Surv(time, status) ~ karno", veteran, hidden=4, epochs=2)
    >>> fit.history.columns.tolist()
    ['training', 'validation']
    >>> fit.best_epoch == int(fit.history["validation"].idxmin())
    True
    """

    # A subclass declares `network`, which is saved as `Weights` of its own shape.
    _run: Run = field(metadata=saved(Part(Run)))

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
        """Draw the learning curve.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import survstat as ss
        >>> veteran = ss.datasets.load("veteran")
        >>> fit = ss.survnet("Surv(time, status) ~ karno", veteran, hidden=4, epochs=2)
        >>> ax = fit.plot_history()
        """
        from survstat.plots.learned import plot_history

        return plot_history(self.history, self.best_epoch, ax)

    def _training_facts(self) -> dict[str, str]:
        """A line for a summary."""
        losses = self._run.losses
        kept = self.best_epoch
        text = counted(len(losses), "epoch")
        if kept and not np.isnan(losses[kept - 1, 1]):
            text += f"; kept epoch {kept:,}, with a validation loss of {losses[kept - 1, 1]:.4g}"
        if not self.converged:
            text += "; did not converge"
        return {"Training": text}
