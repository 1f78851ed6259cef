"""What the results of survdiff share."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from survstat._util.report import Reported, shorten
from survstat.results.rows import Counts

MOST_SHOWN = 60


@dataclass(frozen=True, eq=False, repr=False)
class GroupTest(Reported):
    """A test that groups are alike."""

    call: str
    counts: Counts
    rho: float
    n_strata: int
    _labels: tuple[str, ...]
    _sizes: np.ndarray
    censored: str | None = field(default=None, kw_only=True)  # as in `Surv`

    @property
    def _groups(self) -> pd.Index:
        return pd.Index(self._labels, name="group")

    @property
    def n(self) -> pd.Series:
        """Each group's number of rows, or their total weight."""
        return pd.Series(self._sizes, self._groups, name="n", copy=True)

    def _facts(self) -> dict[str, str]:
        facts = {"Call": shorten(self.call, 300), **self.counts.facts(self.censored)}
        return facts | ({"Strata": f"{self.n_strata:,}"} if self.n_strata > 1 else {})
