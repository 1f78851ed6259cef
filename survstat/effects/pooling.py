"""One result from the fits to several imputations."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from survstat._util.arguments import number
from survstat._util.errors import InputError
from survstat._util.report import Reported, Sheet, Summary, format_each, format_p
from survstat.data.types import Data
from survstat.effects.contrast import Options, ratios_of
from survstat.effects.lines import Model
from survstat.effects.pairs import Pairs
from survstat.effects.rubin import FTest, barnard_rubin, between_covariance, pool_estimates, pooled_test
from survstat.effects.sameness import require_alike
from survstat.results.fit import Env
from survstat.results.inference import Hypothesis, Inference
from survstat.results.regression import RegressionFit
from survstat.results.summary import coefficient_cells, coefficient_notes

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike


def pool(fits: Iterable[RegressionFit], dfcom: float | None = None) -> PooledFit:
    """Pool the fits to several imputed data sets, by Rubin's rules.

    Parameters
    ----------
    fits : iterable of fits
        Two or more of the same regression, such as `coxph`, `crr` or `survreg`. Their columns must mean the same, so a
        factor needs the same levels in all, and the spline of an imputed variable needs its knots in the formula.
    dfcom : float, optional
        The degrees of freedom that complete data would have. As in R's mice, by default it is the number of rows, or
        for Cox's models of events, less that of the parameters.

    Returns
    -------
    PooledFit

    See Also
    --------
    regression_table : Takes the result as it does a fit.

    References
    ----------
    Rubin, D. B. (1987). Multiple Imputation for Nonresponse in Surveys. Wiley.

    Barnard, J. and Rubin, D. B. (1999). Small-sample degrees of freedom with multiple imputation. Biometrika, 86,
    948-955.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> imputed = [lung.fillna({"ph.ecog": value}) for value in (0, 1, 2)]
    >>> pooled = ss.pool(ss.coxph("Surv(time, status) ~ sex + ph.ecog", data) for data in imputed)
    >>> pooled.coef.round(2).to_dict(), pooled.se.round(2).to_dict()
    ({'sex': -0.56, 'ph.ecog': 0.49}, {'sex': 0.17, 'ph.ecog': 0.11})
    """
    given = tuple(fits) if isinstance(fits, Iterable) else (fits,)
    for fit in given:
        if not isinstance(fit, RegressionFit):
            raise InputError(
                "pool takes a list of regressions, which have coefficients and their covariance, "
                f"not {type(fit).__name__}"
            )
    if len(given) < 2:
        raise InputError("pool needs the fits to at least two imputations")
    require_alike(given)
    if dfcom is None:
        size = min(fit._sample_size for fit in given)
        return PooledFit(given, max(size - float(np.mean([fit.df for fit in given])), 1))
    return PooledFit(given, number("dfcom", dfcom, least=1))


@dataclass(frozen=True, eq=False, repr=False)
class PooledFit(Reported):
    """What `pool` returns. Intervals and tests use Student's t, with Barnard and Rubin's degrees of freedom.

    Attributes
    ----------
    fits : tuple of fits
    dfcom : float
        The degrees of freedom of complete data.

    See Also
    --------
    pool : Makes one.

    References
    ----------
    van Buuren, S. (2018). Flexible Imputation of Missing Data, 2nd edition, chapters 2 and 5. CRC Press.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> pooled = ss.pool(ss.coxph("Surv(time, status) ~ ph.ecog", lung.fillna({"ph.ecog": x})) for x in (0, 1, 2))
    >>> pooled.table[["ratio", "df", "fmi"]].round(2)
             ratio      df   fmi
    ph.ecog   1.61  157.51  0.03
    >>> pooled.vcov.shape, pooled.ratio_name, pooled.inference.rank
    ((1, 1), 'hazard ratio', 1)
    """

    fits: tuple[RegressionFit, ...]
    dfcom: float

    @cached_property
    def inference(self) -> Inference:
        """The pooled estimates of all parameters and their total covariance. It has the delta method."""
        first = self.fits[0].inference
        return replace(
            first,
            estimates=np.where(first.estimated, self._estimates.mean(axis=0), np.nan),
            covariance=self._within + self._between,
            naive_covariance=None,
            t_df=barnard_rubin(self._missing_share, len(self.fits), self.dfcom),
            lines=(),
        )

    @property
    def ratio_name(self) -> str | None:
        """What exp(coef) is."""
        return self.inference.ratio_name

    @property
    def coef(self) -> pd.Series:
        """The means of the coefficients."""
        return self.fits[0]._by_coefficient(self.inference.estimates, "coef")

    @property
    def se(self) -> pd.Series:
        """Their standard errors, which allow for the spread between the imputations."""
        return self.fits[0]._by_coefficient(self.inference.se, "se")

    @property
    def vcov(self) -> pd.DataFrame:
        """The total covariance of all parameters."""
        names = pd.Index(self.inference.names)
        return pd.DataFrame(self.inference.covariance, names, names, copy=True)

    @property
    def table(self) -> pd.DataFrame:
        """The columns of `Inference.table`, with `t` for `z`, and three more.

        They are `df`; `riv`, the relative increase in variance; and `fmi`, the fraction of missing information.
        """
        return self._sheet(0.95).frame()

    def confint(self, level: float = 0.95) -> pd.DataFrame:
        """Confidence intervals for `coef`.

        Parameters
        ----------
        level : float
            Their coverage.

        Returns
        -------
        DataFrame
            A row for each coefficient, with the columns `lower` and `upper`.

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> fits = [ss.coxph("Surv(time, status) ~ ph.ecog", lung.fillna({"ph.ecog": x})) for x in (0, 1, 2)]
        >>> ss.pool(fits).confint().round(1).to_numpy().tolist()
        [[0.2, 0.7]]
        """
        return self.inference.confint(level)[: len(self.coef)]

    def wald_test(self, hypothesis: Hypothesis = None, value: ArrayLike = 0) -> FTest:
        """The pooled Wald test D1, by default that every coefficient but the intercept is 0.

        Parameters
        ----------
        hypothesis, value : optional
            As in `RegressionFit.wald_test`.

        Returns
        -------
        FTest
            With `statistic`, `df`, `denominator_df` and `pvalue`.

        References
        ----------
        Li, K. H., Raghunathan, T. E. and Rubin, D. B. (1991). Large-sample significance levels from multiply imputed
        data using moment-based statistics and an F reference distribution. Journal of the American Statistical
        Association, 86, 1065-1073.

        Reiter, J. P. (2007). Small-sample degrees of freedom for multi-component significance tests with multiple
        imputation for missing data. Biometrika, 94, 502-508.

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> fits = [ss.coxph("Surv(time, status) ~ sex + ph.ecog", lung.fillna({"ph.ecog": x})) for x in (0, 1, 2)]
        >>> ss.pool(fits).wald_test(["sex", "ph.ecog"]).df
        2.0
        """
        return self._test(*self.inference._read_hypothesis(hypothesis, value))

    def contrast(
        self,
        a: Data,
        b: Data,
        data: Data | None = None,
        *,
        times: ArrayLike | None = None,
        level: float = 0.95,
        env: Env = None,
    ) -> pd.DataFrame:
        """Each fit's ratio of `a` to `b`, pooled on the log scale.

        Parameters
        ----------
        a, b, times, level, env
            As in `Fit.contrast`.
        data : DataFrame, optional
            Where to find typical values of the variables that matter and are left out.

        Returns
        -------
        DataFrame
            As from `Fit.contrast`, with each row's degrees of freedom as `df`.

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> fits = [ss.coxph("Surv(time, status) ~ ph.ecog", lung.fillna({"ph.ecog": x})) for x in (0, 1, 2)]
        >>> ss.pool(fits).contrast({"ph.ecog": 2}, {"ph.ecog": 0})["ratio"].round(1).tolist()
        [2.6]
        """
        pairs = Pairs.of(a, b, self.fits[0].variables)
        options = Options(data=data, env=env, n_boot=None)
        first = ratios_of(self.fits[0], pairs, times, options)
        others = [ratios_of(fit, pairs, first.times, options).estimates for fit in self.fits[1:]]
        pooled = pool_estimates([first.estimates, *others], self.dfcom)
        return first._replace(estimates=pooled).table(level)

    def plot_ratio(self, variable: str, data: Data, reference: Any = None, **options: Any) -> Axes:
        """Draw the pooled ratio along a variable, with its band.

        Parameters
        ----------
        variable, reference, **options
            As in `Fit.plot_ratio`.
        data : DataFrame
            The data, with or without their missing values, which set the range and the typical values.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> fits = [ss.coxph("Surv(time, status) ~ rcs(age, 3) + ph.ecog", lung.fillna({"ph.ecog": x})) for x in (0, 2)]
        >>> ax = ss.pool(fits).plot_ratio("age", lung, reference=60)
        """
        from survstat.plots.ratio_curves import plot_ratio

        return plot_ratio(self.fits[0], self.contrast, variable, data, reference, **options)

    def plot(self, ax: Axes | None = None, level: float = 0.95) -> Axes:
        """Draw the rows of `regression_table` as a forest plot.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on; by default those of a new figure.
        level : float
            The coverage of the intervals.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> ax = ss.pool(ss.coxph("Surv(time, status) ~ ph.ecog", lung.fillna({"ph.ecog": x})) for x in (0, 2)).plot()
        """
        from survstat.plots.regression import Forest

        return Forest.of_model(self._model, level).draw(ax)

    def summary(self, level: float = 0.95) -> Summary:
        """The coefficients with their intervals, and a test of each term that has several.

        Parameters
        ----------
        level : float
            The coverage of the intervals.

        Returns
        -------
        Summary
            Its `coefficients` and `terms` are data frames.

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> fits = [ss.coxph("Surv(time, status) ~ ph.ecog", lung.fillna({"ph.ecog": x})) for x in (0, 1, 2)]
        >>> ss.pool(fits).summary().facts["Imputations"]
        '3'
        """
        first = self.fits[0]
        shown = np.array(first.inference.shown(range(len(first._names))), dtype=np.intp)
        table = self._sheet(level).take(shown)
        cells = coefficient_cells(self.inference.sheet(level).take(shown), level).columns
        cells = {{"z": "t", "Pr(>|z|)": "Pr(>|t|)"}.get(heading, heading): cell for heading, cell in cells.items()}
        cells |= {"df": format_each(table["df"], "%.1f"), "fmi": format_each(table["fmi"], "%.2f")}

        tests = {label: self.wald_test(label) for label, own in (self.inference.terms or {}).items() if len(own) > 1}
        values = np.array([(*test, test.pvalue) for test in tests.values()]).reshape(-1, 4).T
        terms = Sheet(dict(zip(("F", "df", "denominator_df", "p"), values, strict=True)), list(tests))
        test_cells = {"F": format_each(terms["F"], "%.2f"), "df": format_each(terms["df"], "%.4g")}
        test_cells |= {"on df": format_each(terms["denominator_df"], "%.1f"), "p": list(map(format_p, terms["p"]))}

        facts = {"Call": first._facts()["Call"], "Imputations": f"{len(self.fits):,}"}
        sizes = [fit.n for fit in self.fits]
        is_shared = all(fit.counts == first.counts for fit in self.fits)
        facts |= first.counts.facts() if is_shared else {"Rows": f"{min(sizes):,} to {max(sizes):,} used"}
        notes = [
            *coefficient_notes(self.inference, first.design.references),
            "fmi is the fraction of missing information.",
        ]
        tables = [Sheet(cells, table.index), Sheet(test_cells, terms.index)]
        return Summary("Fits pooled by Rubin's rules", facts, tables, notes, coefficients=table, terms=terms)

    @cached_property
    def _estimates(self) -> np.ndarray:
        """Imputations x parameters."""
        return np.array([fit.inference._point for fit in self.fits])

    @cached_property
    def _within(self) -> np.ndarray:
        return np.mean([fit.inference._smoothed_covariance for fit in self.fits], axis=0)

    @cached_property
    def _between(self) -> np.ndarray:
        return between_covariance(self._estimates)

    @property
    def _missing_share(self) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return self._between.diagonal() / (self._within.diagonal() + self._between.diagonal())

    @property
    def _model(self) -> Model:
        return Model(self.fits, lambda each: self._test(each, np.zeros(len(each))).pvalue, self.dfcom)

    def _sheet(self, level: float) -> Sheet:
        sheet = self.inference.sheet(level)
        share = self._missing_share
        df = np.asarray(self.inference.t_df)
        columns = {"t" if heading == "z" else heading: column for heading, column in sheet.columns.items()}
        more = {"df": df, "riv": share / (1 - share), "fmi": share + (1 - share) * 2 / (df + 3)}
        return Sheet(columns | more, sheet.index)

    def _test(self, constraints: np.ndarray, target: np.ndarray) -> FTest:
        """As `Inference._test_of`. A penalised term has the mean of its effective degrees of freedom."""
        df = float(np.mean([fit.inference._test_of(constraints, target).df for fit in self.fits]))
        if constraints.ndim == 1:
            within = self._within[np.ix_(constraints, constraints)]
            return pooled_test(self._estimates[:, constraints] - target, within, df, self.dfcom)
        within = constraints @ self._within @ constraints.T
        return pooled_test(self._estimates @ constraints.T - target, within, df, self.dfcom)
