"""What a fitted tree and a fitted forest share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from survstat._util.arguments import choice, numbers, whole
from survstat._util.errors import InputError
from survstat.formula import Design
from survstat.formula.coding import SINGLE
from survstat.learners.fit import LearnedFit
from survstat.learners.trees.bins import MOST_BINS, Binning
from survstat.learners.trees.structure import SPLITS
from survstat.results.fit import Env
from survstat.results.restoring import whole_numbers
from survstat.results.rows import Rows

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def level_counts(design: Design) -> list[int]:
    """For each column, the number of its unordered levels, or 0."""
    categories = design.categories
    return [len(categories.get(j, ())) for j in range(len(design.names))]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TreesFit(LearnedFit):
    """A tree or a forest.

    Attributes:
        split: "logrank" or "kl".
        max_depth: As given, or None.
    """

    _importance_is: ClassVar[str] = "the sum of the statistics of the term's splits"

    split: str
    max_depth: int | None
    _binning: Binning

    def _rows_of(self, newdata: Any, env: Env) -> Rows:
        """With `keep_missing`, a new level counts as missing."""
        if newdata is None:
            return super()._rows_of(newdata, env)
        coded = {name for name, coding in self.design.codings.items() if coding.contrast in SINGLE}
        return self.design.apply(newdata, env, coded.intersection(self.design.may_lack))

    def _complete(self, rows: Rows) -> np.ndarray:
        return getattr(rows, "complete", np.ones(len(rows.x), bool))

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

    def _state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        values, arrays = super()._state()
        return values | {"split": self.split, "max_depth": self.max_depth}, arrays | self._binning.arrays()

    @classmethod
    def _restore(cls, values: dict[str, Any], arrays: dict[str, np.ndarray], design: Design) -> dict[str, Any]:
        counts = whole_numbers(arrays, "edge_counts", most=MOST_BINS)
        depth = values["max_depth"]
        return super()._restore(values, arrays, design) | {
            "split": choice("split", values["split"], list(SPLITS)),
            "max_depth": None if depth is None else whole("max_depth", depth, least=0),
            "_binning": Binning.restore(arrays["edges"], counts, level_counts(design)),
        }
