"""A fitted additive hazards model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from survstat._util.arguments import as_list, choice, number, numbers
from survstat._util.errors import InputError
from survstat._util.report import Sheet, Summary, format_estimates, listing
from survstat.curves import SurvivalCurves
from survstat.curves.tabled_bands import BandedCurves
from survstat.data.rows import Rows, codes_of
from survstat.models.aalen import influence
from survstat.models.aalen.averages import TESTS, Sums, influence_on_sums, sums_of, weights_of
from survstat.models.aalen.cumulative import AalenSource, Cumulative, RobustCovariances
from survstat.models.aalen.problem import MOST_CELLS, AalenProblem, Settings
from survstat.results.codecs import Array, Part, Whole
from survstat.results.hypotheses import wald_limits
from survstat.results.lazy import Transient
from survstat.results.regression import RegressionFit
from survstat.results.saving import Reader, SavedField, require, saved, stored
from survstat.results.summary import coefficient_cells, regression_summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

_TITLE = "Aalen's additive hazards model"
_MEANING = (
    "slope is roughly the hazard that one unit adds, per unit of time, and coef averages the jumps that are tested. "
    "plot() and cumulative() show the effects over time."
)
_ROBUST_TIMES = 64  # at which the robust covariance is exact, since each takes a pass over the rows
_ALL_ROBUST_CELLS = 200_000  # rows x times up to which it is exact at all of them
_MOST_PANELS = 12  # by default: what fits on a page
_ROBUST = {
    "positions": SavedField(Array("exact", least=0, dtype=np.intp, order="rising", empty=False), "robust_positions"),
    "covariances": SavedField(Array("exact", "parameters", "parameters"), "robust_covariances"),
}


def estimates_of(sums: Sums, aliased: np.ndarray) -> dict[str, Any]:
    """The fields of a fit that depend on the test."""
    covariance, naive = sums.covariances()
    parameters = np.where(aliased, np.nan, sums.to_average @ sums.statistic)
    return {"_sums": sums, "_parameters": parameters, "_covariance": covariance, "_naive_covariance": naive}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AalenFit(RegressionFit):
    """Aalen's additive hazards model, which `aareg` returns.

    Its "risk" is a row's cumulative hazard, averaged over the event times.

    Attributes
    ----------
    coef, se : Series
        As in R's summary: the weighted mean of each coefficient's jumps, and its standard error. With
        ``test="nrisk"`` it is the mean of the jumps times the weight at risk.
    times, nrisk : ndarray
        For each event that is used, in order, its time and the weight at risk.
    n_times : int
        The number of distinct event times, whether used or not.

    See Also
    --------
    aareg : Fits it.

    References
    ----------
    Aalen, O. O. (1989). A linear regression model for the analysis of life times. Statistics in Medicine, 8, 907-925.

    Examples
    --------
    >>> import survstat as ss
    >>> fit = ss.aareg("Surv(time, status) ~ age + sex + ph.ecog", ss.datasets.load("lung"))
    >>> fit.test, fit.test_statistic.round(1).to_dict()
    ('aalen', {'(Intercept)': 1.9, 'age': 108.2, 'sex': -19.5, 'ph.ecog': 33.2})
    >>> fit.coefficient.shape, fit.test_var.shape, round(fit.chisq, 1)
    ((162, 4), (4, 4), 26.2)
    """

    kind: ClassVar[str] = "aareg"
    _has_likelihood: ClassVar[bool] = False

    times: np.ndarray = field(metadata=saved(Array("events", order="not falling", empty=False)))
    nrisk: np.ndarray = field(metadata=saved(Array("events", least=0)))
    n_times: int = field(metadata=saved(Whole(least=1)))
    _jumps: np.ndarray = field(metadata=saved(Array("events", "parameters")))
    _weights: np.ndarray = field(metadata=saved(Array("events", "parameters", least=0), "tweight"))
    _sums: Sums = field(metadata=saved(Part(Sums)))
    _settings: Settings | None = None  # a file lacks them, since they are of use only with the rows

    @property
    def ratio_name(self) -> None:
        """None, since the coefficients are differences of hazards."""
        return None

    @property
    def coefficient(self) -> pd.DataFrame:
        """What each event adds to each cumulative coefficient, indexed by its time."""
        return self._by_event(np.where(np.isnan(self._parameters), np.nan, self._jumps))

    @property
    def tweight(self) -> pd.DataFrame:
        """The weight that the test "aalen" puts on each of those."""
        return self._by_event(self._weights)

    @property
    def test(self) -> str:
        """The name of the test's weights."""
        return self._sums.test

    @property
    def test_statistic(self) -> pd.Series:
        """The weighted sum of each coefficient's jumps."""
        return self._by_coefficient(self._sums.statistic, "test_statistic")

    @property
    def test_var(self) -> pd.DataFrame:
        """The covariance of `test_statistic`."""
        return self._square(self._sums.variance)

    @property
    def test_var2(self) -> pd.DataFrame | None:
        """Its robust covariance, if the fit has one."""
        return None if self._sums.robust_variance is None else self._square(self._sums.robust_variance)

    @property
    def chisq(self) -> float:
        """The statistic of the test that no column has an effect, which `wald_test()` gives in full."""
        return self.wald_test().chisq

    @property
    def slope(self) -> pd.Series:
        """R's rough rate of increase of each cumulative coefficient: an added hazard per unit of time."""
        return self._by_coefficient(np.where(np.isnan(self._parameters), np.nan, self._sums.slope), "slope")

    @property
    def dfbeta(self) -> np.ndarray:
        """Each row's influence on the jumps, as the rows used x coefficients x the distinct `times`."""
        cells = self.n * self._cumulative.values.size
        if cells > MOST_CELLS:
            raise InputError(
                f"dfbeta would have {cells:,} values, above the limit of {MOST_CELLS:,}: "
                'residuals("dfbeta") sums over the times'
            )
        return influence.by_time(self._problem("dfbeta"))

    def cumulative(self, times: ArrayLike | None = None, level: float = 0.95) -> pd.DataFrame:
        """The cumulative coefficients, with pointwise intervals, which are robust if the fit is.

        Parameters
        ----------
        times : array-like, optional
            By default the event times that are used. After the last, there is no estimate.
        level : float
            The coverage of the intervals.

        Returns
        -------
        DataFrame
            A row for each `term` and `time`, with the `estimate`, its `se`, and its `lower` and `upper` limits.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.aareg("Surv(time, status) ~ sex", ss.datasets.load("lung"))
        >>> fit.cumulative([365])[["term", "estimate"]].round(1)
                  term  estimate
        0  (Intercept)       1.5
        1          sex      -0.4
        """
        whole = self._cumulative
        at = whole.times if times is None else np.ravel(numbers("times", times, durations=True))
        tables = np.array([whole.values.T, np.sqrt(whole.variances(np.eye(len(self._names))))])
        tables = np.pad(tables, ((0, 0), (0, 0), (1, 0)))[:, :, whole.times.searchsorted(at, "right")]
        tables[:, np.isnan(self._parameters)] = tables[:, :, at > whole.times[-1]] = np.nan
        estimate, se = tables.reshape(2, -1)
        labels = {"term": np.array(self._names, dtype=object).repeat(len(at)), "time": np.tile(at, len(self._names))}
        lower, upper, _ = wald_limits(estimate, se, level)
        return pd.DataFrame(labels | {"estimate": estimate, "se": se, "lower": lower, "upper": upper})

    def plot(
        self,
        ax: Axes | Sequence[Axes] | np.ndarray | None = None,
        level: float = 0.95,
        *,
        term: str | Sequence[str] | None = None,
        maxtime: float | None = None,
    ) -> Axes:
        """Draw each cumulative coefficient with its band. Its slope is the added hazard: a constant one is a line.

        Parameters
        ----------
        ax : Axes or sequence of Axes, optional
            The axes to draw on: one for each panel.
        level : float
            The coverage of the bands.
        term : str or list of str, optional
            The coefficients or terms to draw. By default all, or the 12 with the smallest p.
        maxtime : float, optional
            Where to stop, since the last estimates rest on few rows.

        Returns
        -------
        matplotlib.axes.Axes
            The first, if there are several panels.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.aareg("Surv(time, status) ~ age + sex", ss.datasets.load("lung"))
        >>> len(fit.plot().figure.axes), fit.plot(term="sex", maxtime=700).get_ylabel()
        (3, 'Cumulative coefficient')
        """
        from survstat.plots.time_varying import plot_cumulative

        names = self._chosen(term)
        times = np.union1d(self.times, [min(self.times[0], 0.0)])
        table = self.cumulative(
            times if maxtime is None else times[times <= number("maxtime", maxtime, least=times[0])], level
        )
        return plot_cumulative(table[table["term"].isin(names)], ax)

    def _chosen(self, term: str | Sequence[str] | None) -> list[str]:
        if term is None:
            return list((self.coef / self.se).abs().dropna().nlargest(_MOST_PANELS).index)
        known = {name: [j] for j, name in enumerate(self._names)} | dict(self.inference.terms or {})
        wanted = as_list(term)
        if not wanted or not all(isinstance(name, str) and name in known for name in wanted):
            raise InputError(f"term must pick among {listing(list(known), 12)}")
        return [self._names[j] for name in wanted for j in known[name]]

    def residuals(self, type: str = "martingale") -> pd.Series | pd.DataFrame:
        """Residuals of the rows used, over the event times that are used.

        Parameters
        ----------
        type : {"martingale", "dfbeta"}
            The events less those expected; or the weighted influence on `coef`.

        Returns
        -------
        Series or DataFrame
            A value for each row, or a column for each coefficient.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.aareg("Surv(time, status) ~ age + sex", ss.datasets.load("lung"))
        >>> bool(abs(fit.residuals().sum()) < 1e-9), fit.residuals("dfbeta").shape
        (True, (228, 3))
        """
        type = choice("type", type, ("martingale", "dfbeta"))
        index = self._rows("residuals").index
        problem = self._problem("residuals")
        if type == "martingale":
            return pd.Series(np.bincount(problem.events, minlength=self.n) - problem.expected(), index, name=type)
        values = self._sums.to_average @ influence_on_sums(problem, weights_of(problem, self.test))
        return pd.DataFrame(values.T, index, list(self._names))

    def summary(self, level: float = 0.95, *, maxtime: float | None = None, test: str | None = None) -> Summary:
        """Each coefficient's slope and weighted mean with its test, and the test of them all.

        Parameters
        ----------
        level : float
            The coverage of the intervals in `coefficients`.
        maxtime : float, optional
            Leave out the events after this.
        test : {"aalen", "variance", "nrisk"}, optional
            Other weights than the fit's. This and `maxtime` need the training rows.

        Returns
        -------
        Summary
            It prints as text, HTML or LaTeX. Its `coefficients` and `tests` are data frames.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.aareg("Surv(time, status) ~ age + sex + ph.ecog", ss.datasets.load("lung"), dfbeta=True)
        >>> fit.summary(maxtime=600).tests["chisq"].round(1).tolist()
        [27.1]
        """
        if maxtime is None and test is None:
            return self._summary(level, np.inf)
        test = self.test if test is None else choice("test", test, TESTS)
        maxtime = np.inf if maxtime is None else number("maxtime", maxtime, finite=False)
        problem = self._problem("another test")
        cluster = codes_of(self._rows("another test").cluster)
        sums = sums_of(problem, test, weights_of(problem, test, maxtime), self.robust, cluster)
        return replace(self, **estimates_of(sums, problem.aliased))._summary(level, maxtime, self)

    def __repr__(self) -> str:
        return self._summary(None, np.inf).as_text()

    def _summary(self, level: float | None, maxtime: float, whole: AalenFit | None = None) -> Summary:
        used = np.count_nonzero(self._cumulative.times <= maxtime)
        facts = self._facts() | {"Event times": f"{used:,} of {self.n_times:,} used", "Test weights": self.test}
        cells = coefficient_cells(self.inference.sheet(), None)
        summary = regression_summary(
            self.inference,
            _TITLE,
            facts,
            level=level,
            tests={"Overall test": self.wald_test()} if self.inference.rank > 1 else {},
            concordance=None if level is None else (whole or self).concordance,
            references=self.design.references,
            meaning=None if level is None else [_MEANING],
            cells=Sheet({"slope": format_estimates(self.slope.to_numpy())} | cells.columns, cells.index),
        )
        summary.coefficients.insert(0, "slope", self.slope)
        return summary

    def _square(self, matrix: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(matrix, list(self._names), list(self._names), copy=True)

    def _by_event(self, values: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(values, pd.Index(self.times, name="time"), list(self._names), copy=True)

    @property
    def _ratio_times(self) -> np.ndarray:
        return self.times

    @property
    def _parameter_settings(self) -> dict[str, object]:
        return {"test": self.test}

    @Transient
    def _splines(self) -> list[Any]:
        """None is reported as a curve, since each of its coefficients is a function of time."""
        return []

    def _problem(self, wanted: str) -> AalenProblem:
        rows = self._rows(wanted)
        assert self._settings is not None
        return AalenProblem(rows, self._settings)

    @stored(Part(RobustCovariances, _ROBUST), absent=None)
    def _robust_covariances(self) -> RobustCovariances | None:
        if not self.robust:
            return None
        problem = self._problem("robust bands")
        count = len(problem.times)
        positions = np.arange(count)
        if count * self.n > _ALL_ROBUST_CELLS:  # they are closest at the ends, where single events count most
            shares = np.sin(np.linspace(0, np.pi / 2, _ROBUST_TIMES)) ** 2
            positions = np.unique((shares * (count - 1)).round().astype(np.intp))
        sums = influence.Influence(problem, influence.coefficient_maps(problem))
        return RobustCovariances(positions, sums.covariances(positions, codes_of(self._rows("robust bands").cluster)))

    def _get_robust_covariances(self) -> RobustCovariances | None:
        """`_robust_covariances` as a method, which curves can hold and pickle without working them out."""
        return self._robust_covariances

    @Transient
    def _cumulative(self) -> Cumulative:
        return Cumulative(self.times, self._jumps, self._get_robust_covariances)

    def _curves(self, rows: Rows) -> SurvivalCurves:
        source = AalenSource(self._cumulative, np.column_stack([np.ones(len(rows)), rows.x]))
        return BandedCurves(source, np.where(rows.complete, np.arange(len(rows)), -1), rows.index, None)

    def _risk(self, rows: Rows) -> np.ndarray:
        mean = self._cumulative.values.mean(axis=0)
        return np.where(rows.complete, mean[0] + rows.matrix.matvec(mean[1:]), np.nan)

    @property
    def _format_version(self) -> int:
        return 3

    def _check_saved(self, file: Reader) -> None:
        super()._check_saved(file)
        require(self._names == ("(Intercept)", *self.design.names), "its coefficients do not match its formula")
        require(np.isfinite(self._covariance).all(), "its covariance is not finite")
        robust = self._robust_covariances
        require((robust is not None) == (self._sums.robust_variance is not None) == self.robust, "its variances differ")
        require(robust is None or robust.positions[-1] == len(self._cumulative.times) - 1, "its robust times are wrong")
