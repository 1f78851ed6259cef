"""What a fitted tree and a fitted forest share."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from survstat._util.arguments import numbers
from survstat._util.errors import InputError
from survstat.data.rows import Rows
from survstat.formula.coding import SINGLE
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

    def _rows_of(self, newdata: Any, env: Env) -> Rows:
        """With `keep_missing`, a new level counts as missing."""
        if newdata is None:
            return super()._rows_of(newdata, env)
        coded = {name for name, coding in self.design.codings.items() if coding.contrast in SINGLE}
        return self.design.apply(newdata, env, coded.intersection(self.design.may_lack))

    def price_distribution(self, newdata: Any = None, *, env: Env = None) -> pd.DataFrame:
        """P(T = t), with a row for each of the model's times and a column for each row of the data.

        What a column lacks of 1 is the chance of a price above the last.
        """
        curves = self.curves(newdata, env=env)
        return pd.DataFrame(curves.density(curves.times).T, pd.Index(curves.times, name="price"), curves.index)

    def win_probability(self, newdata: Any, bid: ArrayLike, *, env: Env = None) -> pd.Series:
        """P(T < bid), which is the chance of winning an auction, at one bid or at one for each row. A tie loses."""
        curves = self.curves(newdata, env=env)
        bids = numbers("bid", bid, finite=False, durations=True)
        if bids.ndim > 1 or bids.size not in (1, len(curves)):
            raise InputError(f"bid must be one number, or one for each of the {len(curves):,} rows, not {bids.size:,}")
        return pd.Series(1 - curves.survival_at(np.nextafter(bids, -np.inf)), curves.index, name="win_probability")
