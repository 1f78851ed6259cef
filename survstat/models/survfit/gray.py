"""What survdiff returns for a categorical status."""

from __future__ import annotations

from dataclasses import dataclass, replace

import pandas as pd

from survstat._util.report import Sheet, Summary, format_column, format_p
from survstat.models.survfit.group_test import MOST_SHOWN, GroupTest
from survstat.nonparametric.logrank import LogRank
from survstat.results.hypotheses import ChiSquare, table_of_tests


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GrayTest(GroupTest):
    """Gray's test for each cause that groups have one cumulative incidence, from `survdiff` with competing risks.

    Attributes
    ----------
    call : str
        The call that made it, as text.
    counts : Counts
        The rows used, by kind of censoring, and those dropped.
    n_strata : int
        The number of strata; 1 without any.
    censored : str or None
        The value of the status that was taken to mean censored.

    See Also
    --------
    survdiff : Makes it.
    crr : Regression on a cause's incidence.

    Notes
    -----
    `rho` weights each time by (1 - the pooled incidence) ** rho, and whole weights count subjects. There is no robust
    variance. Groups x event times may be 20 million, and that times groups x causes 500 million.

    References
    ----------
    Gray, R. J. (1988). A class of K-sample tests for comparing the cumulative incidence of a competing risk. Annals
    of Statistics 16, 1141-1154.

    Examples
    --------
    >>> import survstat as ss
    >>> cause = ["relapse", "relapse", "death", "relapse", "censored", "death", "relapse", "censored"]
    >>> data = {"time": [1, 2, 3, 4, 5, 6, 7, 8], "cause": cause, "arm": list("aaaabbbb")}
    >>> test = ss.survdiff("Surv(time, factor(cause)) ~ arm", data)
    >>> test.causes, test.n.tolist(), list(test.table)
    (('death', 'relapse'), [4, 4], ['chisq', 'df', 'p'])
    >>> test.chisq.round(2).tolist(), test.df.tolist(), test.pvalue.round(2).tolist()
    ([0.92, 3.77], [1, 1], [0.34, 0.05])
    >>> test.obs["relapse"].tolist(), test.exp["relapse"].round(2).tolist(), test.var["relapse"].shape
    ([3.0, 1.0], [1.26, 2.74], (2, 2))
    """

    @property
    def _sums(self) -> dict[str, LogRank]:
        return dict(zip(self._compared("Gray's test").y.causes, self._tests, strict=True))

    @property
    def name(self) -> str:
        """What the test is called: "Gray's test"."""
        return "Gray's test"

    @property
    def causes(self) -> tuple[str, ...]:
        """The competing risks."""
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
        """Each cause's statistic."""
        return self.table["chisq"]

    @property
    def df(self) -> pd.Series:
        """Each cause's degrees of freedom."""
        return self.table["df"]

    @property
    def pvalue(self) -> pd.Series:
        """Each cause's p-value."""
        return self.table["p"]

    @property
    def obs(self) -> pd.DataFrame:
        """The events, as groups x causes, each counting (1 - the pooled incidence just before) ** rho."""
        return pd.DataFrame({cause: sums.observed for cause, sums in self._sums.items()}, self._index)

    @property
    def exp(self) -> pd.DataFrame:
        """The events expected if the groups' incidences were alike."""
        return pd.DataFrame({cause: sums.expected for cause, sums in self._sums.items()}, self._index)

    @property
    def var(self) -> dict[str, pd.DataFrame]:
        """For each cause, the covariance of `obs - exp`."""
        groups = self._index
        return {cause: pd.DataFrame(sums.variance, groups, groups, copy=True) for cause, sums in self._sums.items()}

    def summary(self) -> Summary:
        """Each group's observed and expected events, and the tests.

        Returns
        -------
        Summary
            It prints as text, HTML or LaTeX, and its `table` is that of the test.

        Examples
        --------
        >>> import survstat as ss
        >>> cause = ["relapse", "relapse", "death", "relapse", "censored", "death", "relapse", "censored"]
        >>> data = {"time": [1, 2, 3, 4, 5, 6, 7, 8], "cause": cause, "arm": list("aaaabbbb")}
        >>> test = ss.survdiff("Surv(time, factor(cause)) ~ arm", data)
        >>> print(test.summary().as_text().splitlines()[0])
        Gray's test of equal cumulative incidence
        """
        table = self._sheet()
        shown = slice(MOST_SHOWN)
        counts = {"N": [f"{n:.0f}" for n in self._sizes[shown]]}
        for cause, sums in self._sums.items():
            counts[f"Obs. {cause}"] = self._format_observed(sums.observed[shown])
            counts[f"Exp. {cause}"] = format_column(sums.expected[shown])
        tests = {
            "Chisq": [f"{value:.2f}" for value in table["chisq"]],
            "df": [str(df) for df in table["df"]],
            "p": [format_p(p) for p in table["p"]],
        }
        notes = []
        if len(self._groups.labels) > MOST_SHOWN:
            notes.append(f"These are the first {MOST_SHOWN} groups; .obs and .exp have all.")
        title = "Gray's test of equal cumulative incidence"
        if self.rho:
            title += f", rho = {self.rho:g}"
        cells = [Sheet(counts, self._groups.labels[shown]), Sheet(tests, table.index)]
        return Summary(title, self._facts(), cells, notes, table=table)
