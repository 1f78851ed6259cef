"""What survdiff returns for a categorical status."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from survstat.models.base import Counts
from survstat.models.regression import ChiSquare
from survstat.nonparametric.logrank import LogRank
from survstat.report import Reported, Summary, format_column, format_p, shorten

_MOST_SHOWN = 60


@dataclass(frozen=True, eq=False, repr=False)
class GrayTest(Reported):
    """Gray's test, for each cause, that the groups have one cumulative incidence."""

    call: str
    counts: Counts
    rho: float
    n_strata: int
    _labels: tuple[str, ...]
    _sizes: np.ndarray
    _sums: dict[str, LogRank]

    @property
    def causes(self) -> tuple[str, ...]:
        return tuple(self._sums)

    @property
    def table(self) -> pd.DataFrame:
        """A row for each cause, with `chisq`, `df` and `p`. A cause with no events has 0 degrees of freedom."""
        rows = [(sums.chisq, sums.df, ChiSquare(sums.chisq, sums.df).pvalue) for sums in self._sums.values()]
        return pd.DataFrame(rows, pd.Index(self.causes, name="cause"), ["chisq", "df", "p"])

    @property
    def chisq(self) -> pd.Series:
        return self.table["chisq"]

    @property
    def df(self) -> pd.Series:
        return self.table["df"]

    @property
    def pvalue(self) -> pd.Series:
        return self.table["p"]

    @property
    def n(self) -> pd.Series:
        """Each group's number of rows, or their total weight."""
        return pd.Series(self._sizes, pd.Index(self._labels, name="group"), name="n", copy=True)

    @property
    def obs(self) -> pd.DataFrame:
        """The events, as groups x causes, each counting (1 - the pooled incidence just before) ** rho."""
        return pd.DataFrame({cause: sums.observed for cause, sums in self._sums.items()}, self.n.index)

    @property
    def exp(self) -> pd.DataFrame:
        """The events expected if the groups' incidences were alike."""
        return pd.DataFrame({cause: sums.expected for cause, sums in self._sums.items()}, self.n.index)

    @property
    def var(self) -> dict[str, pd.DataFrame]:
        """For each cause, the covariance of `obs - exp`."""
        groups = self.n.index
        return {cause: pd.DataFrame(sums.variance, groups, groups, copy=True) for cause, sums in self._sums.items()}

    def summary(self) -> Summary:
        """The counts and the tests, as text, HTML or LaTeX."""
        table, shown = self.table, slice(_MOST_SHOWN)
        counts = {"N": [f"{n:.0f}" for n in self._sizes[shown]]}
        for cause, (observed, expected, *_) in self._sums.items():
            counts[f"Obs. {cause}"] = (
                format_column(observed[shown]) if self.rho else [f"{n:.0f}" for n in observed[shown]]
            )
            counts[f"Exp. {cause}"] = format_column(expected[shown])
        tests = {"Chisq": [f"{value:.2f}" for value in table["chisq"]], "df": table["df"].astype(str).tolist()}
        tests["p"] = [format_p(p) for p in table["p"]]
        facts = {"Call": shorten(self.call, 300), **self.counts.facts()}
        facts |= {"Strata": f"{self.n_strata:,}"} if self.n_strata > 1 else {}
        notes = [f"These are the first {_MOST_SHOWN} groups; .obs and .exp have all."] * (
            len(self._labels) > _MOST_SHOWN
        )
        title = "Gray's test of equal cumulative incidence" + (f", rho = {self.rho:g}" if self.rho else "")
        cells = [pd.DataFrame(counts, list(self._labels[shown])), pd.DataFrame(tests, table.index)]
        return Summary(title, facts, cells, notes, table=table)
