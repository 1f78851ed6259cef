"""What the results of survdiff share."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from survstat._util.report import Reported, format_column, format_each, shorten
from survstat.results.counts import Counts

MOST_SHOWN = 60  # groups: as many rows as pandas shows


@dataclass(frozen=True, eq=False, repr=False)
class GroupTest(Reported):
    """A test that groups are alike.

    Attributes
    ----------
    call : str
        The call that made it, as text.
    counts : Counts
        The rows used, by kind of censoring, and those dropped.
    rho : float
        As given to `survdiff`.
    n_strata : int
        The number of strata; 1 without any.
    censored : str or None
        The value of the status that was taken to mean censored.
    """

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

    def _format_observed(self, events: np.ndarray) -> list[str]:
        """They are whole numbers unless `rho` weights them."""
        return format_column(events) if self.rho else format_each(events, "%.0f")

    def _facts(self) -> dict[str, str]:
        facts = {"Call": shorten(self.call, 300), **self.counts.facts(self.censored)}
        if self.n_strata > 1:
            facts["Strata"] = f"{self.n_strata:,}"
        return facts
