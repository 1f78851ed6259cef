"""The result of survfit."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from survstat._util.arguments import flag
from survstat._util.report import Sheet, Summary
from survstat.curves import SurvivalCurves
from survstat.curves.bands import CONF_TYPES, limits
from survstat.curves.estimated import IntervalCurves, curves_of
from survstat.data.rows import Rows
from survstat.models.survfit import contrasts, display, storage, tables
from survstat.models.survfit.follow_up import follow_up
from survstat.models.survfit.grouped import GroupedFit
from survstat.models.survfit.groups import GroupName
from survstat.models.survfit.influence import Influences, SurvivalInfluences
from survstat.nonparametric.estimate import Estimate
from survstat.nonparametric.measures import crossing, restricted_mean
from survstat.nonparametric.turnbull import IntervalEstimate
from survstat.results.codecs import Flag, Number, Text, Whole
from survstat.results.saving import Reader, require, saved

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SurvFit(GroupedFit):
    """A survival curve for each group, as `survfit` returns.

    Printing it gives each group's median. As for any `Fit`, `curves(newdata)` and `predict` give the curve of each
    row's group. A row's "risk" is minus its group's restricted mean.

    Attributes
    ----------
    conf_int : float
        The level of the confidence limits.
    conf_type : str
        Their scale.
    stype, ctype : int
        As given to `survfit`.
    robust : bool
        Whether the variance is the infinitesimal jackknife's.
    origin : float
        Where the curves and restricted means begin: `start_time`, or else 0 or any earlier time in the data.
    thinned : bool
        Whether a step stands for several times, as in a fit on Dask that has too many to keep.
    time0 : bool
        Whether `to_frame` has a row at the `origin`.
    influence_surv, influence_chaz : DataFrame or None
        If `survfit` was asked for the `influence`: that of each cluster, or else of each row, on the curve and on the
        cumulative hazard. There is a column for each row of `to_frame`. They are not saved.

    See Also
    --------
    survfit : Makes it.
    AalenJohansenFit : The result for competing risks and multi-state models.

    Notes
    -----
    As in R, if a curve ends at exactly 0.5, the printed median is the start of that stretch. `quantile` gives its
    middle.

    A robust fit needs its rows for differences and for a Kaplan-Meier `rmst`, so a saved one cannot give them. No saved
    fit has `follow_up`.

    Turnbull's curves take weights, clusters and delayed entry, but not ``stype=2``, ``ctype=2`` or `start_time`, and
    have no `difference` or `follow_up`. Their `n_risk` and `n_event` are expected numbers.

    Examples
    --------
    >>> import survstat as ss
    >>> fit = ss.survfit("Surv(time, status) ~ sex", ss.datasets.load("lung"))
    >>> fit.formula, fit.terms
    ('Surv(time, status) ~ sex', ['sex'])
    >>> fit.method, fit.strata
    ('Kaplan-Meier', ['sex=1', 'sex=2'])
    >>> fit.table["median"].to_dict()
    {'sex=1': 270.0, 'sex=2': 426.0}
    """

    kind: ClassVar[str] = "survfit"

    conf_type: str = field(metadata=saved(Text((*CONF_TYPES, "none"))))
    stype: int = field(metadata=saved(Whole(least=1, most=2)))
    ctype: int = field(metadata=saved(Whole(least=1, most=2)))
    robust: bool = field(metadata=saved(Flag()))
    origin: float = field(metadata=saved(Number()))
    thinned: bool = field(default=False, metadata=saved(Flag(), absent=False))
    time0: bool = field(default=False, metadata=saved(Flag(), absent=False))
    influence_surv: pd.DataFrame | None = None
    influence_chaz: pd.DataFrame | None = None
    _estimate: Estimate = field(metadata=saved(storage.KaplanMeierOrTurnbull()))
    _records: np.ndarray = field(metadata=saved(storage.GROUP_SIZES))  # each group's number of rows
    _subjects: np.ndarray | None = field(metadata=saved(storage.GROUP_SIZES, absent=None))  # and of values of `id`
    # With `entry`: the weight that joins at each of the table's times of entry, in a row for each state or in one.
    _entering: np.ndarray | None = field(default=None, metadata=saved(storage.ENTERING, absent=None))

    @property
    def method(self) -> str:
        """The estimator: "Kaplan-Meier", "Nelson-Aalen", "Fleming-Harrington" or "Turnbull"."""
        if isinstance(self._estimate, IntervalEstimate):
            return "Turnbull"
        if self.stype == 1:
            return "Kaplan-Meier"
        return "Nelson-Aalen" if self.ctype == 1 else "Fleming-Harrington"

    @property
    def table(self) -> pd.DataFrame:
        """R's table, with a row for each group: its counts, restricted mean, and median with confidence limits."""
        return self._by_group("common").frame()

    def _by_group(self, rmean: tables.Horizon) -> Sheet:
        return tables.by_group(self, rmean)

    def _by_time(self, times: ArrayLike | None, *, censored: bool, extend: bool) -> tables.TimeSheet:
        return tables.by_time(self, times, censored, extend)

    def summary(
        self,
        times: ArrayLike | None = None,
        *,
        censored: bool = False,
        extend: bool = False,
        rmean: float | str = "common",
    ) -> Summary:
        """The curves at some times, and each group's median and restricted mean.

        Parameters
        ----------
        times : array-like, optional
            Where to read the curves, in which case events are counted since the time before. By default, at each event.
        censored : bool
            Whether the default times include those with censoring only.
        extend : bool
            Whether to keep `times` that are after a group's follow-up.
        rmean : float or {"common", "individual", "none"}
            The end of the restricted mean: a time, the last time in any group, each group's own last time, or none.

        Returns
        -------
        Summary
            It prints as text, HTML or LaTeX. Its `table` has the curves, as `to_frame` has, and its `groups` a row for
            each group, as the fit's `table` has.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.survfit("Surv(time, status) ~ sex", ss.datasets.load("lung"))
        >>> fit.summary(times=[180, 365]).table["surv"].round(3).tolist()
        [0.644, 0.336, 0.842, 0.526]
        """
        horizon = tables.read_horizon(self, rmean)
        by_time = self._by_time(times, censored=flag("censored", censored), extend=flag("extend", extend))
        return self._summary(by_time, self._by_group(horizon), horizon)

    def _summary(self, by_time: tables.TimeSheet, by_group: Sheet, rmean: tables.Horizon) -> Summary:
        return display.summarise(self, by_time, by_group, rmean)

    def _brief(self) -> Summary:
        return display.brief(self)

    def to_frame(self) -> pd.DataFrame:
        """The curves at every time in the data, censored ones too.

        Returns
        -------
        DataFrame
            A row for each time of each group: `time`, `n_risk`, `n_event`, `n_censor`, `surv`, `std_err`, `lower`,
            `upper`, `cumhaz`, `std_chaz` and, with groups, `strata`. With `entry=True` it has `n_enter` too. With a
            categorical status each `state` has such rows, with `pstate` in place of `surv`: see `AalenJohansenFit`.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.survfit("Surv(time, status) ~ sex", ss.datasets.load("lung"))
        >>> fit.to_frame()[["time", "n_risk", "n_event", "surv"]].head(2).round(3)
           time  n_risk  n_event   surv
        0  11.0   138.0      3.0  0.978
        1  12.0   135.0      1.0  0.971
        """
        return self._by_time(None, censored=True, extend=False).frame()

    def at_risk(self, times: ArrayLike) -> pd.DataFrame:
        """The number at risk at some times.

        Parameters
        ----------
        times : array-like
            A row that ends at one of them is still at risk then.

        Returns
        -------
        DataFrame
            A row for each group and a column for each time. With case weights, it has their sums.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.survfit("Surv(time, status) ~ sex", ss.datasets.load("lung"))
        >>> fit.at_risk([0, 365]).to_numpy()
        array([[138.,  35.],
               [ 90.,  30.]])
        """
        at = tables.read_times(self, times)
        return pd.DataFrame(self._estimate.table.at_risk(at), tables.labels(self), pd.Index(at, name="time"))

    def hazards(self) -> pd.DataFrame:
        """The discrete hazard, and the probability of the event, at each time with events.

        Returns
        -------
        DataFrame
            `time`, `n_risk`, `n_event`, `surv`, the `probability` of the event just then, the `hazard`, which is that
            given T >= t, and with groups, `strata`. A Turnbull estimate adds the ends, `left` and `right`, of the
            interval in which the probability lies.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.survfit("Surv(time, status) ~ sex", ss.datasets.load("lung"))
        >>> fit.hazards()[["time", "hazard", "probability"]].head(2).round(4)
           time  hazard  probability
        0  11.0  0.0217       0.0217
        1  12.0  0.0074       0.0072
        """
        return tables.hazards(self)

    def quantile(self, probs: ArrayLike = (0.25, 0.5, 0.75)) -> pd.DataFrame:
        """The times by which the event has some probabilities.

        Parameters
        ----------
        probs : float or array-like
            The probabilities.

        Returns
        -------
        DataFrame
            A row for each group and probability: the `time`, its `std_err`, and the times at which the confidence
            limits reach the level, `lower` and `upper`. One that is never reached is NaN.

        Notes
        -----
        The standard error is that of the curve divided by the density, which is averaged over the stretch where the
        curve is within two standard errors of the level.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.survfit("Surv(time, status) ~ sex", ss.datasets.load("lung"))
        >>> fit.quantile(0.5)[["time", "lower", "upper"]].to_numpy()
        array([[270., 212., 310.],
               [426., 348., 550.]])
        """
        return contrasts.quantiles(self, probs)

    def quantile_difference(self, probs: ArrayLike = 0.5, reference: GroupName = None) -> pd.DataFrame:
        """Each group's quantiles, less those of a reference group.

        Parameters
        ----------
        probs : float or array-like
            The probabilities of the event; by default, the median's.
        reference : str, number or tuple, optional
            The group that the others are compared with, by its level, or its levels, or its label. By default it is
            the first. A whole number less than the number of groups is a position, so write the level 1 as "1".

        Returns
        -------
        DataFrame
            A row for each other group and probability: the `difference`, its `std_err`, Wald's limits `lower` and
            `upper`, and `p`. With a robust variance they allow for clusters that span groups.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.survfit("Surv(time, status) ~ sex", ss.datasets.load("lung"))
        >>> fit.quantile_difference(0.5)["difference"].tolist()
        [156.0]
        """
        return contrasts.quantile_differences(self, probs, reference)

    def difference(self, times: ArrayLike, reference: GroupName = None) -> pd.DataFrame:
        """Each group's chance of surviving past some landmark times, against that of a reference group.

        Parameters
        ----------
        times : float or array-like
            The landmarks. One that is after a group's follow-up gives NaN.
        reference : str, number or tuple, optional
            The group that the others are compared with, by its level, or its levels, or its label. By default it is
            the first.

        Returns
        -------
        DataFrame
            A row for each other group and time, with the columns of `rmst_difference`.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.survfit("Surv(time, status) ~ trt", ss.datasets.load("veteran"))
        >>> fit.difference(90)[["difference", "lower", "upper"]].round(3).to_numpy()
        array([[-0.167, -0.332, -0.001]])
        """
        return contrasts.differences(self, times, reference)

    def follow_up(self, probs: ArrayLike = 0.5) -> pd.DataFrame:
        """The median time of follow-up, by the reverse Kaplan-Meier curve, in which censoring is the event.

        Parameters
        ----------
        probs : float or array-like
            Other quantiles, such as [0.25, 0.5, 0.75].

        Returns
        -------
        DataFrame
            As that of `quantile`, for each group and then for "all" the rows.

        References
        ----------
        Schemper, M. and Smith, T. L. (1996). A note on quantifying follow-up in studies of failure time. Controlled
        Clinical Trials 17, 343-346.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.survfit("Surv(time, status) ~ sex", ss.datasets.load("lung"))
        >>> fit.follow_up()["time"].tolist()
        [840.0, 529.0, 588.0]
        """
        return follow_up(self, probs)

    def rmst(self, tau: ArrayLike | None = None) -> pd.DataFrame:
        """The restricted mean survival time: the area under each curve, from `origin` up to `tau`.

        Parameters
        ----------
        tau : float or array-like, optional
            The ends. By default, the last time at which every group's curve is known. As in R, a curve is taken to
            stay flat after its last time.

        Returns
        -------
        DataFrame
            A row for each group and `tau`: `rmst`, its `std_err`, and Wald's limits `lower` and `upper`.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.survfit("Surv(time, status) ~ sex", ss.datasets.load("lung"))
        >>> fit.rmst(365)["rmst"].round(1).tolist()
        [241.5, 297.5]
        """
        return contrasts.means(self, tau)

    def rmst_difference(self, tau: ArrayLike | None = None, reference: GroupName = None) -> pd.DataFrame:
        """Each group's restricted mean, against that of a reference group.

        Parameters
        ----------
        tau : float or array-like, optional
            The ends. By default, the last time at which every group's curve is known. As in R, a curve is taken to
            stay flat after its last time.
        reference : str, number or tuple, optional
            The group that the others are compared with, by its level, or its levels, or its label. By default it is
            the first. A whole number less than the number of groups is a position, so write the level 1 as "1".

        Returns
        -------
        DataFrame
            A row for each other group and `tau`: the `difference`, with `std_err`, `lower`, `upper` and `p`, and the
            `ratio`, with `ratio_lower`, `ratio_upper` and `ratio_p`. With a robust variance they allow for clusters
            that span groups.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.survfit("Surv(time, status) ~ sex", ss.datasets.load("lung"))
        >>> fit.rmst_difference(365)[["difference", "lower", "upper"]].round(1).to_numpy()
        array([[56. , 26.7, 85.3]])
        """
        return contrasts.mean_differences(self, tau, reference)

    def plot(self, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw the curves with bands, censor marks, the numbers at risk and the log-rank p-value.

        Parameters
        ----------
        ax : Axes, optional
            The axes to draw on; by default those of a new figure. The numbers at risk hang below them, so give a
            figure of your own `layout="constrained"`.
        fun : {"surv", "event", "cumhaz", "cloglog"}
            The scale: S, 1 - S, the cumulative hazard, or log(-log S) against log time, on which proportional hazards
            are parallel. On the last, the next four are off by default.
        conf_int : bool, optional
            Whether to shade confidence bands. By default, up to 4 groups.
        mark_time : bool, optional
            Whether to mark the censored times. By default, up to 500 marks, unless the curves are Turnbull's.
        risk_table : bool or {"censored", "events"}, optional
            Whether to show the numbers at risk at each tick, and which count so far to put in brackets beside them.
            By default they are shown for up to 8 groups, unless the curves are Turnbull's.
        pvalue : bool, float, SurvDiff or MaxCombo, optional
            Whether to show the log-rank test, or else another test of these groups, such as a stratified one. By
            default it is shown for 2 to 28 groups, unless the variance is robust or the curves Turnbull's or thinned.
        hazard_ratio : Fit, optional
            A regression on the variable that makes the groups, and on any others. Its ratios are shown.
        median_lines : bool
            Whether to draw a line to each median.
        times : array-like, optional
            The ticks of the time axis, at which the numbers at risk are shown.
        xlim : (float, float), optional
            The first and the last time to show.
        labels, color, linestyle : sequence or mapping, optional
            One for each group, in order or by level. Where variables are crossed, a key is a tuple of levels, or one
            level, which stands for every group that has it. A single colour or style is for them all.

        Returns
        -------
        Axes

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.survfit("Surv(time, status) ~ sex", ss.datasets.load("lung"))
        >>> ax = fit.plot(labels={1: "Men", 2: "Women"}, times=[0, 365, 730], risk_table="censored")
        >>> [line.get_text() for line in ax.get_legend().get_texts()]
        ['Men', 'Women']
        """
        from survstat.plots.survfit import plot_survfit

        return plot_survfit(self, ax, **options)

    def __repr__(self) -> str:
        return self._brief().as_text()

    def _repr_html_(self) -> str:
        return self._brief().as_html()

    def _limits(self, survival: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The confidence limits of probabilities, from the variances of their logarithms."""
        if self.conf_type == "none":
            return np.full(survival.shape, np.nan), np.full(survival.shape, np.nan)
        return limits(survival, np.sqrt(variance), self._z, self.conf_type)

    @cached_property
    def _band(self) -> tuple[np.ndarray, np.ndarray]:
        """Each step's own confidence limits. Those of a Turnbull curve do not cover: see `_interval_curves`."""
        return self._limits(self._estimate.survival, self._estimate.variance)

    def _interval_curves(self, group: np.ndarray) -> IntervalCurves | None:
        """The curves of these groups, if they are Turnbull's and have limits."""
        if not isinstance(self._estimate, IntervalEstimate) or self.conf_type == "none":
            return None
        return IntervalCurves(self._estimate, group, pd.RangeIndex(len(group)), self.conf_type)

    def _quantile_limits(self, level: float, printed: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """For each group, the times at which the band's two edges fall to `level`."""
        lower = crossing(self._estimate.table, self._band[0], level, printed=printed)
        upper = crossing(self._estimate.table, self._band[1], level, printed=printed)
        groups = np.arange(len(self._records))
        curves = self._interval_curves(groups)
        return (lower, upper) if curves is None else curves._brackets.widened(lower, upper, groups)

    def _influences(self) -> Influences:
        """Those of the training rows. A Turnbull estimate has none."""
        return SurvivalInfluences(self._rows("the rows' influence"), self.origin, self.stype, self.ctype)

    def _curves(self, rows: Rows) -> SurvivalCurves:
        conf_type = "log" if self.conf_type == "none" else self.conf_type
        return curves_of(self._estimate, rows.stratum_codes(), rows.index, conf_type, self.origin)

    def _risk(self, rows: Rows) -> np.ndarray:
        means = restricted_mean(self._estimate, self.origin, tables.horizons(self, "common")).values
        return np.append(-means, np.nan)[rows.stratum_codes()]

    def _check_saved(self, file: Reader) -> None:
        super()._check_saved(file)
        require(self._entering is None or self._estimate.table.entered is not None, "its entries have no times")
