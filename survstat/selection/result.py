"""What the results of cross-validation share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from survstat._util.report import Reported

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike


def best_candidates(means: ArrayLike, higher_is_better: bool, tolerance: float = 0.0) -> np.ndarray:
    """The positions of the candidates whose mean measure is within `tolerance` of the best. NaN is never among them."""
    losses = np.asarray(means, dtype=float)
    if higher_is_better:
        losses = -losses
    return np.flatnonzero(losses <= np.nanmin(losses) + tolerance)


class SearchResult(Reported, ABC):
    """Candidates that were measured on held-out folds, and the best of them.

    Attributes
    ----------
    fit : Fit or None
        The best candidate, fitted to all the rows.
    fold_loss : DataFrame
        The measure that chose, with a row for each fold and a column for each candidate.
    """

    fit: Any
    fold_loss: pd.DataFrame

    @property
    @abstractmethod
    def measure(self) -> str:
        """What `fold_loss` measures, in words."""

    @property
    @abstractmethod
    def best_params(self) -> dict[str, Any]:
        """The options that make the best candidate."""

    @property
    def avg_loss(self) -> pd.Series:
        """Each candidate's mean measure over the folds. As in R, a concordance is not turned into a loss."""
        return self.fold_loss.mean().rename("avg_loss")

    @abstractmethod
    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the held-out measure for each candidate."""
