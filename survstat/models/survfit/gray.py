"""What survdiff returns for a categorical status."""

from __future__ import annotations

from dataclasses import dataclass, replace

import pandas as pd

from survstat._util.report import Sheet, Summary, format_column, format_p
from survstat.models.survfit.group_test import MOST_SHOWN, GroupTest
from survstat.nonparametric.logrank import LogRank
from survstat.results.hypotheses import ChiSquare, table_of_tests


@dataclass(frozen=True, eq=False, repr=False)
class GrayTest(GroupTest):
    """Gray's test, for each cause, that the groups have one cumulative incidence."""

    _sums: dict[str, LogRank]

    @property
    def causes(self) -> tuple[str, ...]:
        return tuple(self._sums)

    @property
    def table(self) -> pd.DataFrame:
        """A row for each cause, with `chisq`, `df` and `p`. A cause with no events has 0 degrees of freedom."""
        return self._sheet().frame()

    def _sheet(self) -> Sheet:
        tests = {cause: ChiSquare(sums.chisq, sums.df) for cause, sums in self._sums.items()}
        return replace(table_of_tests(tests), index_name="cause")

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
    def obs(self) -> pd.DataFrame:
        """The events, as groups x causes, each counting (1 - the pooled incidence just before) ** rho."""
        return pd.DataFrame({cause: sums.observed for cause, sums in self._sums.items()}, self._groups)

    @property
    def exp(self) -> pd.DataFrame:
        """The events expected if the groups' incidences were alike."""
        return pd.DataFrame({cause: sums.expected for cause, sums in self._sums.items()}, self._groups)

    @property
    def var(self) -> dict[str, pd.DataFrame]:
        """For each cause, the covariance of `obs - exp`."""
        groups = self._groups
        return {cause: pd.DataFrame(sums.variance, groups, groups, copy=True) for cause, sums in self._sums.items()}

    def summary(self) -> Summary:
        """The counts and the tests, as text, HTML or LaTeX."""
        table = self._sheet()
        shown = slice(MOST_SHOWN)
        counts = {"N": [f"{n:.0f}" for n in self._sizes[shown]]}
        for cause, (observed, expected, *_) in self._sums.items():
            counts[f"Obs. {cause}"] = (
                format_column(observed[shown]) if self.rho else [f"{n:.0f}" for n in observed[shown]]
            )
            counts[f"Exp. {cause}"] = format_column(expected[shown])
        tests = {"Chisq": [f"{value:.2f}" for value in table["chisq"]], "df": list(map(str, table["df"]))}
        tests["p"] = [format_p(p) for p in table["p"]]
        notes = [f"These are the first {MOST_SHOWN} groups; .obs and .exp have all."] * (len(self._labels) > MOST_SHOWN)
        title = "Gray's test of equal cumulative incidence" + (f", rho = {self.rho:g}" if self.rho else "")
        cells = [Sheet(counts, self._labels[shown]), Sheet(tests, table.index)]
        return Summary(title, self._facts(), cells, notes, table=table)
