"""What survdiff returns for one kind of event."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from survstat._util.report import Sheet, Summary, format_column, format_each
from survstat.models.survfit.group_test import MOST_SHOWN, GroupTest
from survstat.nonparametric.logrank import LogRank
from survstat.results.hypotheses import ChiSquare

AT_RISK_POWERS = {"tarone-ware": 0.5, "gehan": 1.0}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SurvDiff(GroupTest):
    """A plain or weighted log-rank test, from `survdiff`. Its Series have a value for each group, summed over strata.

    Attributes
    ----------
    call : str
        The call that made it, as text.
    counts : Counts
        The rows used, by kind of censoring, and those dropped.
    n_strata : int
        The number of strata; 1 without any.
    robust : bool
        Whether the variance holds for sampling weights and clusters.
    censored : str or None
        The value of the status that was taken to mean censored.

    See Also
    --------
    survdiff : Makes it.
    GrayTest : The result for competing risks.

    Examples
    --------
    >>> import survstat as ss
    >>> test = ss.survdiff("Surv(time, status) ~ sex", ss.datasets.load("lung"))
    >>> round(test.chisq, 2), test.df, round(test.pvalue, 4)
    (10.33, 1, 0.0013)
    >>> test.n.tolist(), test.obs.tolist(), test.exp.round(1).tolist()
    ([138, 90], [112.0, 53.0], [91.6, 73.4])
    >>> test.var.round(1).to_numpy()
    array([[ 40.4, -40.4],
           [-40.4,  40.4]])
    >>> list(test.table)
    ['n', 'obs', 'exp', '(O-E)^2/E', '(O-E)^2/V']
    """

    @property
    def _sums(self) -> LogRank:
        return self._tests[0]

    @property
    def gamma(self) -> float:
        """As given to `survdiff`."""
        return self._weighting.gamma

    @property
    def name(self) -> str:
        """What the test is called, such as "log-rank" or "Tarone-Ware"."""
        name = "log-rank"
        if self.rho or self.gamma:
            name = f"Fleming-Harrington G({self.rho:g}, {self.gamma:g})"
        for method, power in AT_RISK_POWERS.items():
            if self._weighting.at_risk == power:
                name = method.title()
        return f"one-sample {name}" if self._comparison is None else name

    @property
    def chisq(self) -> float:
        """The statistic."""
        return self._sums.chisq

    @property
    def df(self) -> int:
        """Its degrees of freedom: one less than the groups, or fewer if some are never at risk together.

        In a one-sample test there is one for each group.
        """
        return self._sums.df

    @property
    def pvalue(self) -> float:
        """The p-value; NaN if no two groups are at risk together at any event."""
        return ChiSquare(self.chisq, self.df).pvalue

    @property
    def obs(self) -> pd.Series:
        """The events, each counting its weight."""
        return self.table["obs"]

    @property
    def exp(self) -> pd.Series:
        """The events expected if the groups were alike."""
        return self.table["exp"]

    @property
    def var(self) -> pd.DataFrame:
        """The covariance of `obs - exp`."""
        return pd.DataFrame(self._sums.variance, self._index, self._index, copy=True)

    @property
    def table(self) -> pd.DataFrame:
        """R's table, with a row for each group."""
        return self._sheet().frame()

    def _sheet(self) -> Sheet:
        observed, expected, variance = self._sums[:3]
        columns = {"n": self._sizes, "obs": observed, "exp": expected}
        for name, divisor in (("E", expected), ("V", variance.diagonal())):
            columns[f"(O-E)^2/{name}"] = (observed - expected) ** 2 / np.where(divisor > 0, divisor, np.nan)
        return Sheet(columns, self._groups.labels, "group")

    def summary(self) -> Summary:
        """R's table and the test.

        Returns
        -------
        Summary
            It prints as text, HTML or LaTeX, and its `table` is that of the test.

        Examples
        --------
        >>> import survstat as ss
        >>> test = ss.survdiff("Surv(time, status) ~ sex", ss.datasets.load("lung"))
        >>> print(test.summary().as_text().splitlines()[-1])
        Chisq = 10.33 on 1 df, p = 0.00131
        """
        table = self._sheet()
        shown = table.take(slice(MOST_SHOWN))
        cells = {
            "N": format_each(shown["n"], "%.0f"),
            "Observed": self._format_observed(shown["obs"]),
            "Expected": format_column(shown["exp"]),
        }
        cells |= {name: format_column(shown[name]) for name in ("(O-E)^2/E", "(O-E)^2/V")}
        if self._comparison is None:
            with np.errstate(divide="ignore", invalid="ignore"):
                cells["O/E"] = format_column(shown["obs"] / shown["exp"])
        notes = [f"Chisq = {ChiSquare(self.chisq, self.df)}"]
        if len(table) > len(shown):
            notes.append(f"These are the first {len(shown)} of {len(table):,} groups; .table has them all.")
        title = f"{self.name[0].upper()}{self.name[1:]} test"
        return Summary(title, self._facts(), [Sheet(cells, shown.index)], notes, table=table)
