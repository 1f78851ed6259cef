"""Whether predicted probabilities come true as often as they say."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from survstat._util.arguments import some_times, whole
from survstat._util.errors import InputError, UnsuitedError
from survstat._util.report import Reported, Sheet, Summary, format_each
from survstat.curves.arguments import Cause
from survstat.curves.estimated import CompetingCurves
from survstat.data.surv import Surv
from survstat.metrics.observed import observed_curves
from survstat.metrics.sample import Predictions, Sample, Weights, from_either
from survstat.results.fit import Fit
from survstat.results.hypotheses import ChiSquare

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_EVENTS_PER_GROUP = 5  # the usual least count for a chi-squared test
_MOST_GROUPS = 10  # by default: deciles of the prediction
_MOST_ASKED = 1000  # groups or bins: more would be a mistake, such as a time in the wrong place
_TIED = 1e-12  # predictions this close differ only by rounding, and stay in one group
_LEAST_PROBABILITY = 1e-15  # a difference of two values of S cannot be known to be smaller
_LEAST_SURVIVAL = 1e-300  # keeps a curve that has reached 0 by a row's entry from being divided by
_TAIL = 0.025  # of each side of a 95% interval


@dataclass(frozen=True, eq=False, repr=False)
class DCalibration(Reported):
    """What `d_calibration` returns.

    Attributes
    ----------
    shares : Series
        For each range of S(T), the share of rows in it. A calibrated model has equal shares.
    test : ChiSquare
        Pearson's test of that: `chisq`, `df` and `pvalue`. Censoring makes it conservative.

    See Also
    --------
    d_calibration : Makes it.

    References
    ----------
    Haider, H., Hoehn, B., Davis, S. and Greiner, R. (2020). Effective ways to build and evaluate individual survival
    distributions. Journal of Machine Learning Research, 21(85), 1-63.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> fit = ss.coxph("Surv(time, status) ~ age + sex", lung[::2])
    >>> result = ss.d_calibration(fit, lung[1::2], bins=5)
    >>> len(result.shares), result.test.df, round(result.pvalue, 1)
    (5, 4, 0.0)
    """

    shares: pd.Series
    test: ChiSquare

    @property
    def pvalue(self) -> float:
        """The p-value of `test`."""
        return self.test.pvalue

    def summary(self) -> Summary:
        """The shares and their test.

        Returns
        -------
        Summary
            It prints as text, and shows as HTML in a notebook.

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> fit = ss.coxph("Surv(time, status) ~ age + sex", lung[::2])
        >>> result = ss.d_calibration(fit, lung[1::2], bins=5)
        >>> list(result.summary().facts)
        ['Test of equal shares']
        """
        ranges = [f"{i.left:.3g} to {i.right:.3g}" for i in self.shares.index]
        cells = Sheet({str(self.shares.name): [f"{share:.3f}" for share in self.shares]}, ranges)
        return Summary(
            "D-calibration: rows by S at their event time", {"Test of equal shares": str(self.test)}, [cells]
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the shares as bars.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on; by default those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> fit = ss.coxph("Surv(time, status) ~ age + sex", lung[::2])
        >>> result = ss.d_calibration(fit, lung[1::2], bins=5)
        >>> len(result.plot().patches)
        5
        """
        from survstat.plots.metrics import plot_d_calibration

        return plot_d_calibration(self, ax)


def d_calibration(
    y: Surv | Fit, curves: Predictions = None, bins: int = 10, *, weights: Weights = None
) -> DCalibration:
    """Distribution calibration: whether S at each row's event time is uniform on 0 to 1.

    A censored row is spread over the values that its interval allows, so any response will do.

    Parameters
    ----------
    y : Surv or Fit
        The outcomes; or a fit, with its `newdata` in the place of `curves`.
    curves : SurvivalCurves or DataFrame
        A curve for each row, or a frame with time as its index and a column for each row.
    bins : int
        The number of equal ranges.
    weights : array-like or str, optional
        Case weights. With a fit, they may be the name of a column of `newdata`.

    Returns
    -------
    DCalibration
        With `shares`, `test`, `pvalue` and `plot()`.

    See Also
    --------
    calibration : Calibration at one time, by predicted risk.

    References
    ----------
    Haider, H., Hoehn, B., Davis, S. and Greiner, R. (2020). Effective ways to build and evaluate individual survival
    distributions. Journal of Machine Learning Research, 21(85), 1-63.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> fit = ss.coxph("Surv(time, status) ~ age + sex", lung[::2])
    >>> ss.d_calibration(fit, lung[1::2], bins=5).shares.round(2).tolist()
    [0.12, 0.13, 0.16, 0.19, 0.4]
    """
    return distribution_calibration(from_either(y, curves, weights), whole("bins", bins, least=2, most=_MOST_ASKED))


def own_times(sample: Sample) -> list[np.ndarray]:
    """Where D-calibration reads each row's curve: at the start of its interval, at the end, and at any entry."""
    sample.require_any_event("D-calibration")
    y = sample.y
    lower = np.where(y.lower == y.upper, np.nextafter(y.lower, -np.inf), y.lower)
    return [lower, y.upper] if y.entry is None else [np.maximum(lower, y.entry), y.upper, y.entry]


def distribution_calibration(sample: Sample, bins: int) -> DCalibration:
    assert sample.curves is not None
    high, low, *entered = map(sample.curves.survival_at, own_times(sample))
    low = np.where(sample.y.event, low, 0)
    weights = sample.case_weights
    if entered:
        alive = np.maximum(entered[0], _LEAST_SURVIVAL)
        low = low / alive
        high = high / alive
    edges = np.linspace(0, 1, bins + 1)
    width = np.maximum(high - low, _LEAST_PROBABILITY)
    below = [np.average(np.clip((edge - low) / width, 0, 1), weights=weights) for edge in edges[1:-1]]
    shares = np.diff([0, *below, 1])
    effective = weights.sum() ** 2 / (weights @ weights)  # Kish's effective number of rows
    test = ChiSquare(float(effective * bins * ((shares - 1 / bins) ** 2).sum()), bins - 1)
    return DCalibration(pd.Series(shares, pd.IntervalIndex.from_breaks(edges, name="survival"), name="share"), test)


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
    """

    time: float
    table: pd.DataFrame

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
        at_prediction = np.maximum(predicted * (1 - predicted), _LEAST_PROBABILITY)
        variance = se**2 * np.divide(at_prediction, binomial, out=np.ones(len(known)), where=binomial > 0)
        return ChiSquare(float(((observed - predicted) ** 2 / variance).sum()), len(known))

    def summary(self) -> Summary:
        """The groups, the error and the test.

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
        return Summary(
            f"Calibration: the probability of an event by time {self.time:g}",
            facts,
            [Sheet(cells, self.table.index.tolist())],
        )

    def plot(self, ax: Axes | None = None, label: str | None = None) -> Axes:
        """Draw observed against predicted.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on; by default those of a new figure.
        label : str, optional
            A name for the legend, so that several models can share the axes.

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

        return plot_calibration(self, ax, label)


def calibration(
    fit: Fit | Surv,
    newdata: Predictions,
    time: float,
    groups: int | None = None,
    *,
    weights: Weights = None,
    cause: Cause = None,
) -> Calibration:
    """Compare the predicted probability of an event by `time` with Kaplan-Meier's or Turnbull's, in groups of rows.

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

    Returns
    -------
    Calibration
        With `table`, `error`, `test` and `plot()`.

    See Also
    --------
    d_calibration : Calibration over all times.

    References
    ----------
    Demler, O. V., Paynter, N. P. and Cook, N. R. (2015). Tests of calibration and goodness-of-fit in the survival
    setting. Statistics in Medicine, 34, 1659-1680.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> fit = ss.coxph("Surv(time, status) ~ age + sex", lung[::2])
    >>> ss.calibration(fit, lung[1::2], 365, groups=3).table[["predicted", "observed"]].round(2).to_dict("list")
    {'predicted': [0.3, 0.46, 0.61], 'observed': [0.68, 0.64, 0.83]}
    """
    at = some_times("time", time)
    if len(at) != 1:
        raise InputError(f"time must be one time, not {len(at):,}")
    count = None if groups is None else whole("groups", groups, least=1, most=_MOST_ASKED)
    return calibration_at(from_either(fit, newdata, weights, times=at, cause=cause), at, count)


def calibration_at(sample: Sample, at: np.ndarray, count: int | None) -> Calibration:
    """The table at the one time in `at`, in `count` groups or by default as many as the events allow."""
    assert sample.curves is not None
    y = sample.y
    weights = sample.case_weights
    predicted = 1 - sample.curves.survival(at)[:, 0]
    cases = sample.cause is None or y.cause == sample.cause
    count = count or int(np.clip(np.count_nonzero(cases & (y.upper <= at[0])) // _EVENTS_PER_GROUP, 1, _MOST_GROUPS))
    cuts = np.quantile(predicted, np.arange(1, count) / count) + _TIED
    group = cuts.searchsorted(predicted)
    group = (np.bincount(group) > 0).cumsum()[group] - 1  # numbered without the empty ones
    total = np.bincount(group, weights)
    curves = observed_curves(y, sample.weights, group, sample.cause is not None)
    survival = curves.survival(at)[:, 0]
    low, high = curves.bands(at, conf_type="log-log")
    followed = (curves._end()[0] >= at[0]) | (survival == 0)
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
    return Calibration(float(at[0]), pd.DataFrame(table).rename_axis("group"))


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
