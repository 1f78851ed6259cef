"""Whether the probabilities predicted for one time come true as often as they say."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from survstat._util.arguments import choice, flag, whole
from survstat._util.errors import UnsuitedError
from survstat._util.report import Reported, Sheet, Summary, format_each
from survstat.curves.arguments import Cause
from survstat.curves.estimated import CompetingCurves
from survstat.data.surv import Surv
from survstat.metrics.calibration_curve import METHODS, SmoothCalibration, smooth_calibration, usual_method
from survstat.metrics.observed import is_followed, observed_curves
from survstat.metrics.sample import Predictions, Sample, Weights, from_either, one_time
from survstat.results.fit import Fit
from survstat.results.hypotheses import ChiSquare

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_EVENTS_PER_GROUP = 5  # the usual least count for a chi-squared test
_MOST_GROUPS = 10  # by default: deciles of the prediction
MOST_ASKED = 1000  # groups or bins: more would be a mistake, such as a time in the wrong place
_TIED = 1e-12  # predictions this close differ only by rounding, and stay in one group
LEAST_PROBABILITY = 1e-15  # a difference of two values of S cannot be known to be smaller
_TAIL = 0.025  # of each side of a 95% interval


@dataclass(frozen=True, eq=False, repr=False)
class Calibration(Reported):
    """What `calibration` returns.

    Attributes
    ----------
    time : float
        When the predictions were judged.
    table : DataFrame
        A row for each group: `n`, the mean `predicted` probability of an event by then, and the `observed` one with
        its `se` and 95% limits. `observed` is NaN for a group whose follow-up ended sooner.
    predicted : ndarray
        The predicted probability of each row that was scored.

    See Also
    --------
    calibration : Makes it.

    References
    ----------
    Demler, O. V., Paynter, N. P. and Cook, N. R. (2015). Tests of calibration and goodness-of-fit in the survival
    setting. Statistics in Medicine, 34, 1659-1680.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> fit = ss.coxph("Surv(time, status) ~ age + sex", lung[::2])
    >>> result = ss.calibration(fit, lung[1::2], 365, groups=3)
    >>> result.time, len(result.table), round(result.error, 2), result.test.df
    (365.0, 3, 0.26, 3)
    >>> round(result.slope, 2), round(result.ici, 2), list(result.curve)
    (0.32, 0.25, ['observed', 'lower', 'upper'])
    """

    time: float
    table: pd.DataFrame
    predicted: np.ndarray
    _smooth_of: Callable[[], SmoothCalibration]

    @cached_property
    def _smooth(self) -> SmoothCalibration:
        return self._smooth_of()

    @property
    def curve(self) -> pd.DataFrame:
        """The smooth curve: by `predicted` probability, the `observed` one with its 95% `lower` and `upper` limits."""
        return self._smooth.curve

    @property
    def measures(self) -> pd.DataFrame:
        """The `estimate` of each measure; and for the first two, which should be 1, the 95% `lower` and `upper` limits.

        "O/E" is the observed risk over the mean predicted one. "slope" is below 1 if predictions are too extreme.
        "ICI", "E50", "E90" and "Emax" are the mean, median, 90th percentile and greatest distance from a row's
        prediction to the smooth curve.
        """
        return self._smooth.measures

    @property
    def slope(self) -> float:
        """The calibration slope, on the scale of the log cumulative hazard."""
        return float(self.measures.loc["slope", "estimate"])

    @property
    def ici(self) -> float:
        """The integrated calibration index: the mean distance from a row's prediction to the smooth curve."""
        return float(self.measures.loc["ICI", "estimate"])

    @property
    def error(self) -> float:
        """The mean absolute difference between predicted and observed, weighted by the groups' sizes."""
        known = self.table.dropna(subset="observed")
        return float(np.average((known["observed"] - known["predicted"]).abs(), weights=known["weight"]))

    @property
    def test(self) -> ChiSquare:
        """Greenwood, Nam and D'Agostino's test, in score form, over the groups that have a standard error."""
        known = self.table[self.table["se"] > 0]
        observed, predicted, se = known[["observed", "predicted", "se"]].to_numpy().T
        # Greenwood's variance shrinks where a group happens to have few events, or few survivors, and the test would
        # then reject too often. So it is rescaled to the prediction, at which that of an extreme group already is.
        binomial = observed * (1 - observed)
        at_prediction = np.maximum(predicted * (1 - predicted), LEAST_PROBABILITY)
        variance = se**2 * np.divide(at_prediction, binomial, out=np.ones(len(known)), where=binomial > 0)
        return ChiSquare(float(((observed - predicted) ** 2 / variance).sum()), len(known))

    def summary(self) -> Summary:
        """The groups with their error and test, and the measures of the smooth curve.

        Returns
        -------
        Summary
            It prints as text, and shows as HTML in a notebook.

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> fit = ss.coxph("Surv(time, status) ~ age + sex", lung[::2])
        >>> result = ss.calibration(fit, lung[1::2], 365, groups=3)
        >>> list(result.summary().facts)
        ['Mean absolute error', 'Test of agreement']
        """
        cells = {"n": [f"{n:,}" for n in self.table["n"]]}
        for name in ("predicted", "observed", "lower", "upper"):
            cells[name] = format_each(self.table[name].to_numpy(), "%.3f")
        facts = {"Mean absolute error": f"{self.error:.3f}", "Test of agreement": str(self.test)}
        tables = [Sheet(cells, self.table.index.tolist())]
        notes = []
        try:
            measures = {name: format_each(column.to_numpy(), "%.3f") for name, column in self.measures.items()}
            tables.append(Sheet(measures, list(self.measures.index)))
        except UnsuitedError as error:
            notes.append(f"There is no smooth curve: {error}.")
        return Summary(f"Calibration: the probability of an event by time {self.time:g}", facts, tables, notes)

    def plot(self, ax: Axes | None = None, label: str | None = None, smooth: bool = True) -> Axes:
        """Draw observed against predicted: the groups, the smooth curve, and along the foot the predictions' spread.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on; by default those of a new figure.
        label : str, optional
            A name for the legend, so that several models can share the axes.
        smooth : bool
            Whether to draw the smooth curve. Without it, lines join the groups.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> fit = ss.coxph("Surv(time, status) ~ age + sex", lung[::2])
        >>> result = ss.calibration(fit, lung[1::2], 365, groups=3)
        >>> result.plot().get_ylabel()
        'Observed probability (95% CI)'
        """
        from survstat.plots.metrics import plot_calibration

        return plot_calibration(self, ax, label, flag("smooth", smooth))


def calibration(
    fit: Fit | Surv,
    newdata: Predictions,
    time: float,
    groups: int | None = None,
    *,
    weights: Weights = None,
    cause: Cause = None,
    method: str | None = None,
) -> Calibration:
    """Compare the predicted probability of an event by `time` with the observed one, in groups and as a smooth curve.

    A group's observed probability is Kaplan-Meier's or Turnbull's. The curve is a natural spline of the prediction.

    Parameters
    ----------
    fit : Fit or Surv
        A fit; or the outcomes, with curves (as for `brier`) in the place of `newdata`.
    newdata : DataFrame or dict of columns
        The rows to score.
    time : float
        When to judge.
    groups : int, optional
        How many, by quantiles of the prediction. By default up to 10, with about five events or more in each.
    weights : array-like or str, optional
        Case weights. With a fit, they may be the name of a column of `newdata`.
    cause : str or number, optional
        With competing risks, the one whose incidence is set against Aalen and Johansen's.
    method : {"weights", "hazard"}, optional
        For the smooth curve. "weights" regresses the status at `time`, with censoring weights, and is the default for
        right-censored rows. "hazard" is Cox's or Fine and Gray's regression, which assumes proportional hazards up to
        `time`, but takes any response.

    Returns
    -------
    Calibration
        With the groups' `table`, `error` and `test`; the smooth `curve`, `measures`, `slope` and `ici`; and `plot()`.

    See Also
    --------
    d_calibration : Calibration over all times.

    References
    ----------
    Demler, O. V., Paynter, N. P. and Cook, N. R. (2015). Tests of calibration and goodness-of-fit in the survival
    setting. Statistics in Medicine, 34, 1659-1680.

    Austin, P. C., Harrell, F. E. and van Klaveren, D. (2020). Graphical calibration curves and the integrated
    calibration index (ICI) for survival models. Statistics in Medicine, 39, 2714-2742.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> fit = ss.coxph("Surv(time, status) ~ age + sex", lung[::2])
    >>> ss.calibration(fit, lung[1::2], 365, groups=3).table[["predicted", "observed"]].round(2).to_dict("list")
    {'predicted': [0.3, 0.46, 0.61], 'observed': [0.68, 0.64, 0.83]}
    """
    at = one_time(time)
    count = None if groups is None else whole("groups", groups, least=1, most=MOST_ASKED)
    sample = from_either(fit, newdata, weights, times=at, cause=cause)
    if method is not None and (method := choice("method", method, METHODS)) == "weights":
        sample.require_right_censoring("method='weights'")
    return calibration_at(sample, at, count, method)


def calibration_at(sample: Sample, at: np.ndarray, count: int | None, method: str | None = None) -> Calibration:
    """The table at the one time in `at`, in `count` groups or by default as many as the events allow."""
    assert sample.curves is not None
    y = sample.y
    weights = sample.case_weights
    predicted = 1 - sample.curves.survival(at)[:, 0]
    events = np.count_nonzero(sample.cases & (y.upper <= at[0]))
    count = count or int(np.clip(events // _EVENTS_PER_GROUP, 1, _MOST_GROUPS))
    cuts = np.quantile(predicted, np.arange(1, count) / count) + _TIED
    group = cuts.searchsorted(predicted)
    group = (np.bincount(group) > 0).cumsum()[group] - 1  # numbered without the empty ones
    total = np.bincount(group, weights)
    curves = observed_curves(y, sample.weights, group, sample.cause is not None)
    survival = curves.survival(at)[:, 0]
    low, high = curves.bands(at, conf_type="log-log")
    followed = is_followed(curves, at)
    if not followed.any():
        raise UnsuitedError(f"calibration needs rows followed up to time {at[0]:g}, but all follow-up ends sooner")
    seen = {"observed": 1 - survival, "se": curves.std_err(at)[:, 0], "lower": 1 - high[:, 0], "upper": 1 - low[:, 0]}
    if isinstance(curves, CompetingCurves) and sample.cause is not None:
        cause = y.causes[sample.cause - 1]
        limits = curves.incidence_bands(at, cause, conf_type="log-log")
        parts = curves.incidence(at, cause), curves.incidence_std_err(at, cause), *limits
        seen = {name: part[:, 0] for name, part in zip(seen, parts, strict=True)}
    table = {"n": np.bincount(group), "weight": total, "predicted": np.bincount(group, weights * predicted) / total}
    table |= {name: np.where(followed, values, np.nan) for name, values in seen.items()}
    if y.entry is None:
        _bound_extremes(table, group, weights * ((y.upper <= at[0]) | (y.lower >= at[0])))
    time = float(at[0])
    smooth = partial(smooth_calibration, replace(sample, curves=None), time, predicted, method or usual_method(sample))
    return Calibration(time, pd.DataFrame(table).rename_axis("group"), predicted, smooth)


def _bound_extremes(table: dict[str, np.ndarray], group: np.ndarray, known: np.ndarray) -> None:
    """Binomial errors and limits where none or all had the event, from the weights of rows with a `known` outcome.

    Greenwood's variance is zero there, which would leave the very worst groups out of the test.
    """
    total = np.bincount(group, known)
    squares = np.bincount(group, known * known)
    extreme = np.isin(table["observed"], (0, 1)) & (total > 0)
    n = total[extreme] ** 2 / squares[extreme]
    p = table["predicted"][extreme]
    every = table["observed"][extreme] == 1
    table["se"][extreme] = np.sqrt(np.maximum(p * (1 - p), 0) / n)
    table["lower"][extreme] = np.where(every, _TAIL ** (1 / n), 0)
    table["upper"][extreme] = np.where(every, 1, 1 - _TAIL ** (1 / n))
