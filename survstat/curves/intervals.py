"""The standard errors and confidence intervals of any curves."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd

from survstat._util.arguments import choice, number, numbers
from survstat._util.errors import InputError
from survstat.curves.arguments import Cause, cause_position, horizons
from survstat.curves.bands import CONF_TYPES, limits, normal_quantile
from survstat.curves.deviations import error_of
from survstat.curves.interface import CurveInterface
from survstat.curves.values import CurveValues
from survstat.nonparametric.aalen_johansen import relative

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from survstat.curves.base import SurvivalCurves

_BAND_CELLS = 200_000  # rows x times at once: limits need about ten temporary tables


class CurveIntervals(CurveValues):
    """The methods of `SurvivalCurves` that say how uncertain its estimates are."""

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
        return in_blocks(self, at, lambda some: [some._std_err(at).T])[0]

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
        lower, upper = in_blocks(self, at, lambda some: [end.T for end in some._limits(at, z, scale)])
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

        lower, upper = in_blocks(self, at, ends)
        return lower, upper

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
        return interval_table(self.index, estimate, (upper - lower) / (2 * z), lower, upper)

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
        return interval_table(self.index, estimate, error, origin + lower * span, origin + upper * span)

    def mean_interval(self, level: float = 0.95) -> pd.DataFrame:
        """The mean time, with its standard error and confidence interval.

        The interval is symmetric in the logarithm of the time that remains, if times are positive. It takes the tail
        of `mean` for granted.

        Parameters
        ----------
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
        >>> curves.mean_interval().round(-1).loc[0].to_dict()
        {'estimate': 330.0, 'se': 20.0, 'lower': 290.0, 'upper': 380.0}
        """
        z = normal_quantile("level", level)
        estimate = self.mean()
        error = self._rmst_error(np.full((1, 1), np.inf))[0]
        origin = self._origin()[0]
        margin = np.multiply.outer([-z, z], error)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            on_log_scale = origin + (estimate - origin) * np.exp(margin / (estimate - origin))
        is_positive = (self._cumhaz(np.full((1, 1), -np.finfo(float).tiny))[0] == 0) & (estimate > origin)
        return interval_table(self.index, estimate, error, *np.where(is_positive, on_log_scale, estimate + margin))

    def interval(self, function: Callable[[SurvivalCurves], ArrayLike], level: float = 0.95) -> pd.DataFrame:
        """Any smooth function of the curves, with its standard error and confidence interval, by the delta method.

        It allows for all that was estimated, a baseline hazard too, and for what the rows' errors have in common. The
        interval is symmetric, so give a ratio as its logarithm.

        Parameters
        ----------
        function : callable
            From curves like these to a number or an array. It is called many times, and may use any of their
            estimates, except the quantiles of step curves.
        level : float
            The coverage.

        Returns
        -------
        DataFrame
            A row for each of the flattened values, or on the index of a Series, with the columns `estimate`, `se`,
            `lower` and `upper`.

        Examples
        --------
        The days of life that a woman of 60 gains over a man in the first year:

        >>> import survstat as ss
        >>> fit = ss.coxph("Surv(time, status) ~ age + sex", ss.datasets.load("lung"))
        >>> curves = fit.curves({"age": 60, "sex": [1, 2]})
        >>> curves.interval(lambda each: each.rmst(365)[1] - each.rmst(365)[0]).round()
           estimate    se  lower  upper
        0      38.0  12.0   14.0   61.0
        """
        normal_quantile("level", level)
        if not callable(function):
            raise InputError("function must take curves and give numbers, such as lambda curves: curves.rmst(365)")
        labels: list[pd.Index | None] = []

        def flat(curves: SurvivalCurves) -> np.ndarray:
            values = function(curves)
            labels.append(values.index if isinstance(values, pd.Series) else None)
            return numbers("what function gives", np.ravel(values), finite=False)

        columns = self._interval(flat, level)
        return interval_table(labels[0], *columns)

    def _interval(self, function: Callable[[SurvivalCurves], np.ndarray], level: float) -> list[np.ndarray]:
        """The columns of `interval`."""
        estimate, error = error_of(cast("SurvivalCurves", self), function, apart=True)
        margin = normal_quantile("level", level) * error
        return [estimate, error, estimate - margin, estimate + margin]


def in_blocks(
    curves: CurveInterface, times: np.ndarray, tables: Callable[[SurvivalCurves], Sequence[np.ndarray]]
) -> np.ndarray:
    """tables(curves), each of rows x `times`, made for a few rows at a time so that little more memory is needed."""
    size = max(_BAND_CELLS // max(len(times), 1), 1)
    if len(curves) <= size:
        return np.asarray(tables(cast("SurvivalCurves", curves)))
    first = tables(curves._take(slice(size)))
    result = np.empty((len(first), len(curves), len(times)))
    result[:, :size] = first
    for start in range(size, len(curves), size):
        rows = slice(start, start + size)
        result[:, rows] = tables(curves._take(rows))
    return result


def interval_table(
    index: pd.Index | None, estimate: np.ndarray, error: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> pd.DataFrame:
    return pd.DataFrame({"estimate": estimate, "se": error, "lower": lower, "upper": upper}, index)
