"""What a fitted tree and a fitted forest share."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd

from survstat._util.arguments import numbers
from survstat._util.errors import InputError
from survstat.data.types import Data
from survstat.learners.fit import LearnedFit
from survstat.learners.trees.bins import Binning, SavedBinning
from survstat.learners.trees.structure import SPLITS
from survstat.results.codecs import (
    Nullable,
    Text,
    Whole,
)
from survstat.results.fit import Env
from survstat.results.saving import saved

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TreesFit(LearnedFit):
    """A tree or a forest."""

    _importance_is: ClassVar[str] = "the sum of the statistics of the term's splits"

    split: str = field(metadata=saved(Text(SPLITS)))
    max_depth: int | None = field(metadata=saved(Nullable(Whole())))
    _binning: Binning = field(metadata=saved(SavedBinning()))

    def price_distribution(self, newdata: Data | None = None, *, env: Env = None) -> pd.DataFrame:
        """P(T = t) at each of the model's times, which in an auction are prices.

        Parameters
        ----------
        newdata : DataFrame, optional
            The rows to predict for; by default those that were fitted.
        env : mapping, optional
            Outside variables and functions that the formula names.

        Returns
        -------
        DataFrame
            A row for each time, and a column for each row of the data. What a column lacks of 1 is the chance of a
            price above the last.

        Examples
        --------
        >>> import survstat as ss
        >>> auctions = {"price": [1, 2, 2, 3], "won": [True, True, True, True]}
        >>> fit = ss.survtree("Surv(price, won) ~ 1", auctions, max_depth=0)
        >>> fit.price_distribution()[0].round(2).tolist()
        [0.0, 0.25, 0.5, 0.25]
        """
        curves = self.curves(newdata, env=env)
        return pd.DataFrame(curves.density(curves.times).T, pd.Index(curves.times, name="price"), curves.index)

    def win_probability(self, newdata: Data | None, bid: ArrayLike, *, env: Env = None) -> pd.Series:
        """P(T < bid), which is the chance of winning an auction. A tie loses.

        Parameters
        ----------
        newdata : DataFrame or None
            The auctions. None stands for those that were fitted.
        bid : float or array-like
            One bid, or one for each row.
        env : mapping, optional
            Outside variables and functions that the formula names.

        Returns
        -------
        Series
            A chance for each row.

        Examples
        --------
        >>> import survstat as ss
        >>> auctions = {"price": [1, 2, 2, 3], "won": [True, True, True, True]}
        >>> fit = ss.survtree("Surv(price, won) ~ 1", auctions, max_depth=0)
        >>> fit.win_probability(None, bid=[1, 2, 3, 4]).round(2).tolist()
        [0.0, 0.25, 0.75, 1.0]
        """
        curves = self.curves(newdata, env=env)
        bids = numbers("bid", bid, finite=False, durations=True)
        if bids.ndim > 1 or bids.size not in (1, len(curves)):
            raise InputError(f"bid must be one number, or one for each of the {len(curves):,} rows, not {bids.size:,}")
        return pd.Series(1 - curves.survival_at(np.nextafter(bids, -np.inf)), curves.index, name="win_probability")
