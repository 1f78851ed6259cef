"""The one object through which every model predicts: its public methods. `interface.py` has those that it rests on."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from survstat._util.arguments import choice, number
from survstat._util.errors import ExtrapolationWarning, InputError, warn
from survstat.curves.arguments import Cause, cause_position, horizons, survival_levels
from survstat.curves.bands import CONF_TYPES, limits, normal_quantile
from survstat.curves.interface import CurveInterface
from survstat.nonparametric.aalen_johansen import relative

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

_BAND_CELLS = 200_000  # rows x times at once: limits need about ten temporary tables
_ROUNDING = 1e-12  # a time that passes a curve's end by only this share of it is at the end
_MOSTLY = 0.5  # the share of a mean that may lie in the tail without a warning


class SurvivalCurves(CurveInterface):
    """One survival curve S(t) = P(T > t) for each row, evaluated on demand. `Fit.curves` returns it.

    Times may be numbers or timedeltas (days). `curves[i]`, `curves[a:b]` and `curves[positions or mask]` pick rows.
    A row with missing data gives NaN.

    Attributes
    ----------
    index : pandas.Index
        The labels of the rows.
    times : ndarray
        The times at which the curves bend or step, or else a grid that spans the data.
    steps : bool
        Whether the curves fall in steps.
    causes : tuple of str
        With competing risks, their names. S is then the chance of having had none of them.
    subdistribution : bool
        Whether the curves know only one of the causes. S is then 1 less its incidence.

    See Also
    --------
    Fit.predict : The same predictions as tables.
    bootstrap_curves : Bands for the curves of any model.

    References
    ----------
    Klein, J. P. and Moeschberger, M. L. (2003). Survival Analysis: Techniques for Censored and Truncated Data,
    2nd edition. Springer.

    Woodruff, R. S. (1952). Confidence intervals for medians and other position measures. Journal of the American
    Statistical Association, 47, 635-646.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> curves = ss.coxph("Surv(time, status) ~ age + sex", lung).curves(lung[:3])
    >>> curves
    <SurvivalCurves: 3 rows, times 0 to 1022>
    >>> curves.index.tolist(), curves.times[:3].tolist(), curves.steps, curves.causes, curves.subdistribution
    ([0, 1, 2], [0.0, 5.0, 11.0], True, (), False)
    >>> curves[1:].survival([180, 365]).shape
    (2, 2)
    """

    def survival(self, times: ArrayLike) -> np.ndarray:
        """The survival probability S(t) = P(T > t).

        Parameters
        ----------
        times : array-like
            One time, or a flat list of them.

        Returns
        -------
        ndarray
            Rows x times.

        Examples
        --------
        >>> import survstat as ss
        >>> curves = ss.survreg("Surv(time, status) ~ sex", ss.datasets.load("lung")).curves({"sex": [1, 2]})
        >>> curves.survival([180, 365]).round(2).tolist()
        [[0.67, 0.36], [0.79, 0.55]]
        """
        return self._survival(self._shared("times", times)).T

    def survival_at(self, times: ArrayLike) -> np.ndarray:
        """P(T > t) for each row at a time of its own.

        Parameters
        ----------
        times : array-like
            One time, or one for each row.

        Returns
        -------
        ndarray
            A value for each row.

        Examples
        --------
        >>> import survstat as ss
        >>> curves = ss.survreg("Surv(time, status) ~ sex", ss.datasets.load("lung")).curves({"sex": [1, 2]})
        >>> curves.survival_at([180, 365]).round(2).tolist()
        [0.67, 0.55]
        """
        return self._survival(self._each("times", times))[0]

    def incidence(self, times: ArrayLike, cause: Cause = None) -> np.ndarray:
        """The chance of an event by t: P(T <= t), or with competing risks that of one cause.

        Parameters
        ----------
        times : array-like
            One time, or a flat list of them.
        cause : str or number or None
            One of `causes`, or None for any event.

        Returns
        -------
        ndarray
            Rows x times.

        Examples
        --------
        >>> import survstat as ss
        >>> data = {"time": [1, 2, 3, 4, 5], "cause": ["relapse", "death", "none", "relapse", "none"]}
        >>> curves = ss.survfit("Surv(time, factor(cause)) ~ 1", data).curves()[0]
        >>> curves.incidence([1, 4], "relapse").round(2).tolist()
        [[0.2, 0.5]]
        """
        if cause is None:
            return 1 - self.survival(times)
        return self._incidence(self._shared("times", times), cause_position(cause, self.causes)).T

    def cumhaz(self, times: ArrayLike) -> np.ndarray:
        """The cumulative hazard, -log S(t).

        Parameters
        ----------
        times : array-like
            One time, or a flat list of them.

        Returns
        -------
        ndarray
            Rows x times.

        Examples
        --------
        >>> import survstat as ss
        >>> curves = ss.survreg("Surv(time, status) ~ sex", ss.datasets.load("lung")).curves({"sex": [1, 2]})
        >>> curves.cumhaz(365).round(2).tolist()
        [[1.02], [0.6]]
        """
        return self._cumhaz(self._shared("times", times)).T

    def density(self, times: ArrayLike) -> np.ndarray:
        """The density, -S'(t).

        Where a curve bends, it is the density just before. For steps, it is the probability of exactly t.

        Parameters
        ----------
        times : array-like
            One time, or a flat list of them.

        Returns
        -------
        ndarray
            Rows x times.

        Examples
        --------
        >>> import survstat as ss
        >>> curves = ss.survreg("Surv(time, status) ~ sex", ss.datasets.load("lung")).curves({"sex": [1, 2]})
        >>> curves.density(365).round(4).tolist()
        [[0.0013], [0.0012]]
        """
        return self._density(self._shared("times", times)).T

    def hazard(self, times: ArrayLike) -> np.ndarray:
        """The hazard: the density divided by S(t). It is NaN after the curve has reached zero.

        Parameters
        ----------
        times : array-like
            One time, or a flat list of them.

        Returns
        -------
        ndarray
            Rows x times.

        Examples
        --------
        >>> import survstat as ss
        >>> curves = ss.survreg("Surv(time, status) ~ sex", ss.datasets.load("lung")).curves({"sex": [1, 2]})
        >>> curves.hazard(365).round(4).tolist()
        [[0.0037], [0.0022]]
        """
        with np.errstate(divide="ignore", invalid="ignore"):
            return self._hazard(self._shared("times", times)).T

    def std_err(self, times: ArrayLike) -> np.ndarray:
        """The standard error of S(t), for models that have one.

        Parameters
        ----------
        times : array-like
            One time, or a flat list of them.

        Returns
        -------
        ndarray
            Rows x times.

        Examples
        --------
        >>> import survstat as ss
        >>> curves = ss.survreg("Surv(time, status) ~ sex", ss.datasets.load("lung")).curves({"sex": [1, 2]})
        >>> curves.std_err(365).round(2).tolist()
        [[0.03], [0.05]]
        """
        at = self._shared("times", times)
        with np.errstate(invalid="ignore"):
            return _in_blocks(self, at, lambda some: [(some._survival(at) * some._log_error(at)).T])[0]

    def bands(
        self, times: ArrayLike, level: float = 0.95, conf_type: str | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Pointwise confidence limits of S(t), for models that have them.

        Parameters
        ----------
        times : array-like
            One time, or a flat list of them.
        level : float
            The coverage.
        conf_type : {"log", "log-log", "plain", "logit", "arcsin"}, optional
            The scale on which the limits are symmetric. By default it is the model's own choice.

        Returns
        -------
        lower, upper : ndarray
            Each is rows x times.

        Examples
        --------
        >>> import survstat as ss
        >>> curves = ss.survreg("Surv(time, status) ~ sex", ss.datasets.load("lung")).curves({"sex": [1, 2]})
        >>> lower, upper = curves[0].bands(365)
        >>> lower.round(2).item(), upper.round(2).item()
        (0.29, 0.43)
        """
        at = self._shared("times", times)
        scale = choice("conf_type", conf_type or self._conf_type, CONF_TYPES)
        z = normal_quantile("level", level)
        lower, upper = _in_blocks(self, at, lambda some: [end.T for end in some._limits(at, z, scale)])
        return lower, upper

    def incidence_bands(
        self, times: ArrayLike, cause: Cause, level: float = 0.95, conf_type: str | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Pointwise confidence limits of `incidence`, for models that have them.

        Parameters
        ----------
        times : array-like
            One time, or a flat list of them.
        cause : str or number or None
            One of `causes`, or None for any event.
        level : float
            The coverage.
        conf_type : {"log", "log-log", "plain", "logit", "arcsin"}, optional
            The scale on which the limits are symmetric. By default it is the model's own choice.

        Returns
        -------
        lower, upper : ndarray
            Each is rows x times.

        Examples
        --------
        >>> import survstat as ss
        >>> data = {"time": [1, 2, 3, 4, 5], "cause": ["relapse", "death", "none", "relapse", "none"]}
        >>> curves = ss.survfit("Surv(time, factor(cause)) ~ 1", data).curves()[0]
        >>> lower, upper = curves.incidence_bands(4, "relapse", conf_type="log-log")
        >>> lower.round(2).item(), upper.round(2).item()
        (0.05, 0.85)
        """
        if cause is None:
            lower, upper = self.bands(times, level, conf_type)
            return 1 - upper, 1 - lower
        scale = choice("conf_type", conf_type or self._conf_type, CONF_TYPES)
        at = self._shared("times", times)
        z = normal_quantile("level", level)

        def ends(some: SurvivalCurves) -> tuple[np.ndarray, np.ndarray]:
            values = some.incidence(at[:, 0], cause)
            return limits(values, relative(some.incidence_std_err(at[:, 0], cause), values), z, scale)

        lower, upper = _in_blocks(self, at, ends)
        return lower, upper

    def incidence_std_err(self, times: ArrayLike, cause: Cause) -> np.ndarray:
        """The standard error of `incidence`, for models that have one.

        Parameters
        ----------
        times : array-like
            One time, or a flat list of them.
        cause : str or number or None
            One of `causes`, or None for any event.

        Returns
        -------
        ndarray
            Rows x times.

        Examples
        --------
        >>> import survstat as ss
        >>> data = {"time": [1, 2, 3, 4, 5], "cause": ["relapse", "death", "none", "relapse", "none"]}
        >>> curves = ss.survfit("Surv(time, factor(cause)) ~ 1", data).curves()[0]
        >>> curves.incidence_std_err(1, "relapse").round(2).item()
        0.18
        """
        if cause is None:
            return self.std_err(times)
        at = self._shared("times", times)
        k = cause_position(cause, self.causes)
        return self._error_of(lambda curves, rows: curves._incidence(at, k)).T

    def quantile(self, q: ArrayLike) -> np.ndarray:
        """The first time by which the event has probability `q`.

        One that lies in the tail, past the estimated curve, gives an `ExtrapolationWarning`.

        Parameters
        ----------
        q : float or array-like
            One probability, or a flat list of them.

        Returns
        -------
        ndarray
            A value for each row, or rows x q for a list. It is infinite where a curve never falls so far.

        Examples
        --------
        >>> import survstat as ss
        >>> curves = ss.survreg("Surv(time, status) ~ sex", ss.datasets.load("lung")).curves({"sex": [1, 2]})
        >>> curves.quantile(0.25).round().tolist()
        [140.0, 208.0]
        """
        times = self._time_at(survival_levels(q, len(self)))
        in_tail = (times > self._end()) & (times < np.inf)
        _warn_of_tail(
            self, in_tail, self._end(), "the quantile lies", "a lower quantile or a restricted mean would need none"
        )
        return times.T if np.ndim(q) else times[0]

    def median(self) -> np.ndarray:
        """The median time, which is ``quantile(0.5)``.

        Returns
        -------
        ndarray
            A value for each row.

        Examples
        --------
        >>> import survstat as ss
        >>> curves = ss.survreg("Surv(time, status) ~ sex", ss.datasets.load("lung")).curves({"sex": [1, 2]})
        >>> curves.median().round().tolist()
        [272.0, 405.0]
        """
        return self.quantile(0.5)

    def mean(self) -> np.ndarray:
        """The mean time. Past its end, a curve counts as going on at the hazard of its last stretch.

        A mean that lies mostly in that tail gives an `ExtrapolationWarning`. A heavy tail can make it infinite.

        Returns
        -------
        ndarray
            A value for each row.

        Examples
        --------
        >>> import survstat as ss
        >>> curves = ss.survreg("Surv(time, status) ~ sex", ss.datasets.load("lung")).curves({"sex": [1, 2]})
        >>> curves.mean().round().tolist()
        [331.0, 491.0]
        """
        forever = np.full((1, 1), np.inf)
        whole = self._continued()
        means = whole._rmst(forever)
        if (self._end() < np.inf).any():
            last = whole._last_events()
            tail = whole._area(np.maximum(last, self._origin()), forever)
            mostly = (tail > _MOSTLY * (means - self._origin())) | (tail == np.inf)
            _warn_of_tail(self, mostly, last, "most of the mean lies", "rmst(tau) up to that time would need none")
        return means[0]

    def rmst(self, tau: ArrayLike) -> np.ndarray:
        """The restricted mean time, E[min(T, tau)].

        A `tau` past the estimated curve uses the tail, as `mean` does, and gives an `ExtrapolationWarning`.

        Parameters
        ----------
        tau : array-like
            One time, or one for each row.

        Returns
        -------
        ndarray
            A value for each row.

        Examples
        --------
        >>> import survstat as ss
        >>> curves = ss.survreg("Surv(time, status) ~ sex", ss.datasets.load("lung")).curves({"sex": [1, 2]})
        >>> curves.rmst(365).round().tolist()
        [246.0, 286.0]
        """
        stop = horizons(tau, len(self))
        beyond = stop > self._end() * (1 + _ROUNDING)
        if beyond.any():
            going_on = self._cumhaz(self._end()) < np.inf
            _warn_of_tail(self, beyond & going_on, self._end(), "tau lies", "a lower tau would need none")
        return self._rmst(stop)[0]

    def quantile_interval(self, q: float = 0.5, level: float = 0.95) -> pd.DataFrame:
        """A quantile, by default the median, with its standard error and confidence interval.

        The limits are the times at which the curve passes the limits of S at the quantile (Woodruff 1952).

        Parameters
        ----------
        q : float
            The probability of an event by then.
        level : float
            The coverage.

        Returns
        -------
        DataFrame
            A row for each curve, with the columns `estimate`, `se`, `lower` and `upper`.

        Examples
        --------
        >>> import survstat as ss
        >>> curves = ss.survreg("Surv(time, status) ~ sex", ss.datasets.load("lung")).curves({"sex": [1, 2]})
        >>> curves.quantile_interval().round(-1).loc[0].to_dict()
        {'estimate': 270.0, 'se': 20.0, 'lower': 230.0, 'upper': 320.0}
        """
        z = normal_quantile("level", level)
        estimate = self.quantile(number("q", q))
        lower, upper = self._quantile_limits(estimate, 1 - q, z)
        return _interval_table(self.index, estimate, (upper - lower) / (2 * z), lower, upper)

    def rmst_interval(self, tau: ArrayLike, level: float = 0.95) -> pd.DataFrame:
        """The restricted mean time, with its standard error and confidence interval.

        The interval is symmetric in the logit of the mean's share of `tau`, and so stays below `tau`.

        Parameters
        ----------
        tau : array-like
            One time, or one for each row.
        level : float
            The coverage.

        Returns
        -------
        DataFrame
            A row for each curve, with the columns `estimate`, `se`, `lower` and `upper`.

        Examples
        --------
        >>> import survstat as ss
        >>> curves = ss.survreg("Surv(time, status) ~ sex", ss.datasets.load("lung")).curves({"sex": [1, 2]})
        >>> curves.rmst_interval(365).round(-1).loc[0].to_dict()
        {'estimate': 250.0, 'se': 10.0, 'lower': 230.0, 'upper': 260.0}
        """
        z = normal_quantile("level", level)
        stop = horizons(tau, len(self))
        if np.isinf(stop).any():
            raise InputError("tau must be finite")
        estimate = self.rmst(tau)
        error = self._rmst_error(stop)[0]
        origin = np.minimum(self._origin(), stop)[0]
        span = stop[0] - origin
        share = np.divide(estimate - origin, span, out=np.ones(len(self)), where=span > 0).clip(0, 1)
        lower, upper = limits(share, relative(error, estimate - origin), z, "logit")
        return _interval_table(self.index, estimate, error, origin + lower * span, origin + upper * span)

    def conditional(self, t0: ArrayLike) -> SurvivalCurves:
        """The curves given survival to `t0`, on the same clock.

        Being forecasts, they go on past the estimated curve at the hazard of its last stretch, even if it has steps.

        Parameters
        ----------
        t0 : array-like
            One time, or one for each row.

        Returns
        -------
        SurvivalCurves
            S(t) / S(t0), which is NaN where S(t0) is 0.

        Examples
        --------
        >>> import survstat as ss
        >>> curves = ss.survreg("Surv(time, status) ~ sex", ss.datasets.load("lung")).curves({"sex": [1, 2]})
        >>> curves.conditional(180).survival(365).round(2).tolist()
        [[0.54], [0.69]]
        """
        from survstat.curves.conditional import ConditionalCurves

        return ConditionalCurves(self._continued(), self._each("t0", t0))

    def to_frame(self, times: ArrayLike | None = None) -> pd.DataFrame:
        """S(t) as a table, in the layout of `Fit.predict`.

        Parameters
        ----------
        times : array-like, optional
            By default, the curves' own `times`.

        Returns
        -------
        DataFrame
            A row for each time, and a column for each curve.

        Examples
        --------
        >>> import survstat as ss
        >>> curves = ss.survreg("Surv(time, status) ~ sex", ss.datasets.load("lung")).curves({"sex": [1, 2]})
        >>> curves.to_frame([180, 365]).round(2).loc[365].tolist()
        [0.36, 0.55]
        """
        at = self._shared("times", self.times if times is None else times)
        table = pd.DataFrame(self._survival(at), pd.Index(at[:, 0], name="time"), self.index, copy=False)
        table.attrs["steps"] = self.steps  # tells plots and metrics how to join the points
        return table

    def plot(self, ax: Axes | None = None, index: ArrayLike | slice | None = None, **options: Any) -> Axes:
        """Draw the curves.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on; by default those of a new figure.
        index : int, array-like or slice, optional
            The curves to draw, by position. By default all, or 500 spread evenly if there are more.
        **options : dict
            Those of `plotcurves`, such as `conf_int`, `color` and `xlim`.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import survstat as ss
        >>> curves = ss.survreg("Surv(time, status) ~ sex", ss.datasets.load("lung")).curves({"sex": [1, 2]})
        >>> len(curves.plot(conf_int=True).lines)
        2
        """
        from survstat.plots.curves import plotcurves

        return plotcurves(self, index, ax=ax, **options)

    def plot_incidence(
        self, ax: Axes | None = None, index: int = 0, *, stacked: bool = True, conf_int: bool | float = False
    ) -> Axes:
        """Draw each cause's incidence for one row.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on; by default those of a new figure.
        index : int
            The position of the row.
        stacked : bool
            Whether to stack the causes, so that the top is the incidence of any event.
        conf_int : bool or float
            Whether to draw them apart and shade their 95% bands, or the level of those.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import survstat as ss
        >>> data = {"time": [1, 2, 3, 4, 5], "cause": ["relapse", "death", "none", "relapse", "none"]}
        >>> curves = ss.survfit("Surv(time, factor(cause)) ~ 1", data).curves()[0]
        >>> curves.plot_incidence().get_ylabel()
        'Cumulative incidence'
        """
        from survstat.plots.incidence import plot_incidence

        return plot_incidence(self, ax, index, stacked, conf_int)

    def __getitem__(self, rows: int | slice | ArrayLike) -> SurvivalCurves:
        if isinstance(rows, slice):
            return self._take(rows)
        picked = np.atleast_1d(np.asarray(rows))
        if picked.ndim > 1 or (picked.size and picked.dtype.kind not in "biu"):
            raise InputError("curves are picked by position: with a whole number, a slice, positions or a mask")
        if picked.dtype == bool and len(picked) != len(self):
            raise InputError(f"the mask has {len(picked):,} values, but there are {len(self):,} curves")
        return self._take(picked if picked.size else picked.astype(int))

    def __iter__(self) -> Iterator[SurvivalCurves]:
        return (self[i] for i in range(len(self)))

    def __repr__(self) -> str:
        return f"<SurvivalCurves: {len(self):,} rows, times {self.times[0]:g} to {self.times[-1]:g}>"


def _in_blocks(
    curves: SurvivalCurves, times: np.ndarray, tables: Callable[[SurvivalCurves], Sequence[np.ndarray]]
) -> np.ndarray:
    """tables(curves), each of rows x `times`, made for a few rows at a time so that little more memory is needed."""
    size = max(_BAND_CELLS // max(len(times), 1), 1)
    if len(curves) <= size:
        return np.asarray(tables(curves))
    first = tables(curves._take(slice(size)))
    result = np.empty((len(first), len(curves), len(times)))
    result[:, :size] = first
    for start in range(size, len(curves), size):
        rows = slice(start, start + size)
        result[:, rows] = tables(curves._take(rows))
    return result


def _warn_of_tail(curves: SurvivalCurves, rests: np.ndarray, past: np.ndarray, what: str, cure: str) -> None:
    """Warn of the rows in which `what` mostly `rests` on the curve `past` a time. Both have a column for each."""
    rows = np.broadcast_to(rests.any(axis=0), len(curves))
    if rows.any():
        end = np.broadcast_to(past[0], len(curves))[rows].min()
        warn(
            f"{what} past time {end:g}, where the data give out, in {rows.sum():,} of {len(curves):,} rows. "
            f"That is an extrapolation: {cure}",
            ExtrapolationWarning,
        )


def _interval_table(
    index: pd.Index, estimate: np.ndarray, error: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> pd.DataFrame:
    return pd.DataFrame({"estimate": estimate, "se": error, "lower": lower, "upper": upper}, index)
