"""Time-dependent ROC curves, and the areas under them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from survstat._util.arguments import flag, numbers, some_times
from survstat._util.errors import InputError
from survstat._util.ordering import order_of
from survstat._util.report import Reported, Sheet, Summary, format_each
from survstat.curves import SurvivalCurves
from survstat.curves.arguments import Cause
from survstat.data.surv import Surv
from survstat.data.types import PerRow
from survstat.losses.concordance import is_below_next, risk_ranks
from survstat.metrics.brier_auc_kernels import areas_under_roc
from survstat.metrics.by_time import AUC, Estimate
from survstat.metrics.censoring import Batch, Status, outcome_weights, statuses
from survstat.metrics.forecasts import from_start
from survstat.metrics.predictions import by_time
from survstat.metrics.sample import CensoredBy, Predictions, Sample, Weights, as_response, from_arrays, from_either
from survstat.results.fit import Fit

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

_MOST_SHOWN = 20  # thresholds in a summary


def auc(
    y: Surv | Fit,
    risk: Predictions,
    times: ArrayLike,
    train: Surv | None = None,
    *,
    weights: Weights = None,
    cause: Cause = None,
    censoring: CensoredBy = None,
    se: bool = False,
    level: float = 0.95,
    cluster: PerRow | None = None,
) -> pd.Series | pd.DataFrame:
    """The cumulative/dynamic area under the ROC curve, by time.

    It is the chance that a row with an event by that time has a higher risk than a row still free of it. The outcomes
    must be right-censored. Delayed entry and start-stop rows are as for `brier`.

    Parameters
    ----------
    y : Surv or Fit
        The outcomes; or a fit, with its `newdata` in the place of `risk`.
    risk : array-like, DataFrame or SurvivalCurves
        A value for each row, an array of rows x times, or curves, whose risk at t is 1 - S(t).
    times : array-like
        When to judge.
    train : Surv, optional
        The outcomes that censoring weights come from; by default, the rows scored.
    weights : array-like or str, optional
        Case weights. With a fit, they may be the name of a column of `newdata`. Errors take them as sampling weights.
    cause : str or number, optional
        With competing risks, the one that makes a case. A row that has had another is a control.
    censoring : str or DataFrame, optional
        What censoring depends on: a formula on `newdata`, such as "~ age + strata(centre)", or else a frame of
        covariates. The weights then come from Cox's model of the censoring times, rather than from Kaplan-Meier.
    se : bool
        Whether to give standard errors and limits. They allow for estimating the censoring weights, but not the fit.
    level : float
        The coverage of the limits.
    cluster : array-like or str, optional
        Rows that share a value may be correlated, or be one subject's start-stop rows. By default, a fit's `cluster()`,
        if `newdata` has its column.

    Returns
    -------
    Series or DataFrame
        The area at each time; with `se`, its `estimate`, `se`, `lower` and `upper`. It is NaN, with a warning, where
        there are no cases or no controls.

    See Also
    --------
    roc : The curves themselves.
    concordance : One number for all times.
    brier : Discrimination and calibration together.
    plot_scores : Draws the result.

    References
    ----------
    Uno, H., Cai, T., Tian, L. and Wei, L. J. (2007). Evaluating prediction rules for t-year survivors with censored
    regression models. Journal of the American Statistical Association, 102, 527-537.

    Blanche, P., Dartigues, J.-F. and Jacqmin-Gadda, H. (2013). Estimating and comparing time-dependent areas under
    receiver operating characteristic curves for censored event times with competing risks. Statistics in Medicine, 32,
    5381-5397.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> fit = ss.coxph("Surv(time, status) ~ age + sex", lung[::2])
    >>> ss.auc(fit, lung[1::2], [180, 365]).round(2).tolist()
    [0.62, 0.56]
    >>> ss.auc(fit, lung[1::2], 365, se=True).loc[365].round(2).to_dict()
    {'estimate': 0.56, 'se': 0.07, 'lower': 0.42, 'upper': 0.69}
    """
    at = some_times("times", times)
    sample = _read(y, risk, at, train=train, weights=weights, cause=cause, censoring=censoring, cluster=cluster)
    if flag("se", se):
        return AUC.table(sample, at, (curve.area() for curve in _curves(sample, at)), level)
    return AUC.series(at, areas(sample, at))


@dataclass(frozen=True, eq=False, repr=False)
class ROC(Reported):
    """What `roc` returns.

    Attributes
    ----------
    table : DataFrame
        A row for each `time` and `threshold`, for the rule that calls a row positive if its risk is at least that:
        `sensitivity`, `specificity`, and the positive and negative predictive values, `ppv` and `npv`.
    auc : DataFrame
        The area under each time's whole curve, as `auc` gives it with `se=True`.
    level : float
        The coverage of its limits.

    See Also
    --------
    roc : Makes it.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> fit = ss.coxph("Surv(time, status) ~ age + sex", lung[::2])
    >>> result = ss.roc(fit, lung[1::2], [180, 365])
    >>> list(result.table), result.auc["estimate"].round(2).tolist()
    (['sensitivity', 'specificity', 'ppv', 'npv'], [0.62, 0.56])
    """

    table: pd.DataFrame
    auc: pd.DataFrame
    level: float
    _whole: pd.DataFrame  # the table at every distinct risk

    def summary(self) -> Summary:
        """The areas with their limits, and the table if it is short.

        Returns
        -------
        Summary
            It prints as text, and shows as HTML in a notebook.

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> fit = ss.coxph("Surv(time, status) ~ age + sex", lung[::2])
        >>> result = ss.roc(fit, lung[1::2], [180, 365])
        >>> result.summary().facts
        {'Limits': '95%'}
        """
        tables = [_sheet(self.auc.rename(columns={"estimate": "AUC"}), [f"time {t:g}" for t in self.auc.index])]
        notes = []
        if len(self.table) <= _MOST_SHOWN:
            tables.append(_sheet(self.table, [f"time {t:g}, risk >= {least:g}" for t, least in self.table.index]))
        else:
            notes.append(f"The curves have {len(self.table):,} points, in .table.")
        return Summary("Time-dependent ROC curves", {"Limits": f"{100 * self.level:g}%"}, tables, notes)

    def plot(self, ax: Axes | None = None, label: str | None = None) -> Axes:
        """Draw each time's curve, with a mark at any thresholds that were asked for.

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
        >>> result = ss.roc(fit, lung[1::2], [180, 365])
        >>> result.plot().get_ylabel()
        'Sensitivity'
        """
        from survstat.plots.scores import plot_roc

        return plot_roc(self, ax, label)


def _sheet(table: pd.DataFrame, labels: list[str]) -> Sheet:
    return Sheet({name: format_each(table[name].to_numpy(), "%.3f") for name in table}, labels)


def roc(
    y: Surv | Fit,
    risk: Predictions,
    times: ArrayLike,
    thresholds: ArrayLike | None = None,
    *,
    weights: Weights = None,
    cause: Cause = None,
    censoring: CensoredBy = None,
    level: float = 0.95,
    cluster: PerRow | None = None,
) -> ROC:
    """The ROC curve at each time: how well a cut in the risk parts those with an event by then from the others.

    The outcomes are as for `auc`.

    Parameters
    ----------
    y : Surv or Fit
        The outcomes; or a fit, with its `newdata` in the place of `risk`.
    risk : array-like, DataFrame or SurvivalCurves
        A value for each row, an array of rows x times, or curves, whose risk at t is 1 - S(t).
    times : array-like
        When to judge.
    thresholds : array-like, optional
        The cuts for the table, on the scale of the risk. By default, every distinct risk.
    weights : array-like or str, optional
        Case weights. With a fit, they may be the name of a column of `newdata`.
    cause : str or number, optional
        With competing risks, the one that makes a case. A row that has had another is a control.
    censoring : str or DataFrame, optional
        What censoring depends on, as for `auc`.
    level : float
        The coverage of the limits of the areas.
    cluster : array-like or str, optional
        Rows that share a value may be correlated, or be one subject's start-stop rows. By default, a fit's `cluster()`,
        if `newdata` has its column.

    Returns
    -------
    ROC
        With `table`, `auc` and `plot()`.

    See Also
    --------
    auc : The areas alone.
    decision_curve : Whether acting on a cut does more good than harm.

    References
    ----------
    Heagerty, P. J., Lumley, T. and Pepe, M. S. (2000). Time-dependent ROC curves for censored survival data and a
    diagnostic marker. Biometrics, 56, 337-344.

    Blanche, P., Dartigues, J.-F. and Jacqmin-Gadda, H. (2013). Estimating and comparing time-dependent areas under
    receiver operating characteristic curves for censored event times with competing risks. Statistics in Medicine, 32,
    5381-5397.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> fit = ss.coxph("Surv(time, status) ~ age + sex", lung[::2])
    >>> ss.roc(fit, lung[1::2], 365, thresholds=0.5).table.iloc[0].round(2).to_dict()
    {'sensitivity': 0.46, 'specificity': 0.68, 'ppv': 0.78, 'npv': 0.34}
    """
    at = np.unique(some_times("times", times))
    cuts = None if thresholds is None else np.unique(numbers("thresholds", thresholds))
    if cuts is not None and not len(cuts):
        raise InputError("thresholds is empty")
    sample = _read(y, risk, at, weights=weights, cause=cause, censoring=censoring, cluster=cluster)
    curves = list(_curves(sample, at))
    under = AUC.table(sample, at, (curve.area() for curve in curves), level)
    curves = [curve for curve, known in zip(curves, under["estimate"].notna(), strict=True) if known]

    def table_at(cuts: np.ndarray | None) -> pd.DataFrame:
        return pd.concat({curve.status.time: curve.table(cuts) for curve in curves}, names=["time"])

    whole = table_at(None)
    return ROC(whole if cuts is None else table_at(cuts), under, level, whole)


def _read(y: Surv | Fit, risk: Predictions, times: np.ndarray, **options: Any) -> Sample:
    """A sample with either curves or risks."""
    if isinstance(y, Fit) or _holds_curves(risk, len(as_response(y)), len(times)):
        return replace(from_start(from_either(y, risk, **options)), risk=None)
    return from_start(from_arrays(y, risk=risk, times=times, **options))


def _holds_curves(risk: Predictions, rows: int, times: int) -> bool:
    """Whether `risk` is a set of curves. A frame is, if `predict` made it so, or if its shape is not that of risks."""
    if isinstance(risk, pd.DataFrame):
        return "steps" in risk.attrs or risk.shape not in ((rows, 1), (rows, times))
    return isinstance(risk, SurvivalCurves) or "steps" in getattr(risk, "attrs", ())


def _risks(sample: Sample, times: np.ndarray) -> Iterator[np.ndarray]:
    """What orders the rows at each time: the sample's risks, or else -S, which keeps the digits that 1 - S loses."""
    if sample.risk is not None:
        return iter(np.broadcast_to(sample.risk.T, (len(times), len(sample.y))))
    assert sample.curves is not None
    return (-survival for survival in by_time(sample.curves, times))


def areas(sample: Sample, times: np.ndarray) -> np.ndarray:
    """The AUC at each time, from the sample's risks, or else from its curves. NaN where there is none."""
    risks = _risks(sample, times)

    def under_roc(batch: Batch, at: slice) -> np.ndarray:
        order, ordered = order_of(next(risks))
        last_tied = np.append(is_below_next(ordered, sample.from_fit), True).view(np.uint8)
        order = order.astype(np.int64, copy=False)
        values = areas_under_roc(order, last_tied, batch.times[at], batch.scales[at], batch.outcomes)
        return np.where(np.isnan(batch.scales[at]), np.nan, values)

    values = []
    for batch in outcome_weights(sample, times, "the AUC"):
        if sample.risk is not None and sample.risk.ndim == 1:  # one order serves all the times
            values.append(under_roc(batch, slice(None)))
        else:
            values += [under_roc(batch, slice(k, k + 1)) for k in range(len(batch.times))]
    return np.concatenate(values)


class _Curve(NamedTuple):
    """The ROC curve at one time."""

    status: Status
    risk: np.ndarray
    ranks: np.ndarray  # of the rows' risks, from 0
    cases: np.ndarray  # the weight at each rank
    controls: np.ndarray

    def area(self) -> Estimate:
        status = self.status
        cases = self.cases.sum()
        controls = self.controls.sum()
        if not (cases > 0 and controls > 0):
            return Estimate(np.nan, np.full(len(self.ranks), np.nan))
        below = (self.controls.cumsum() - self.controls / 2) / controls
        above = 1 - (self.cases.cumsum() - self.cases / 2) / cases
        area = self.cases @ below / cases
        by_log_weight = status.cases * ((below - area) / cases)[self.ranks]
        by_log_weight += status.controls * ((above - area) / controls)[self.ranks]
        return Estimate(area, status.influence(by_log_weight))

    def table(self, thresholds: np.ndarray | None) -> pd.DataFrame:
        """By default at each distinct risk, and then at infinity, where nobody is positive."""
        distinct = np.empty(len(self.cases))
        distinct[self.ranks] = self.risk
        if thresholds is None:
            thresholds = np.append(distinct, np.inf)
            first = np.arange(len(thresholds))
        else:
            first = distinct.searchsorted(thresholds)
        false_negative = np.append(0, self.cases.cumsum())
        true_negative = np.append(0, self.controls.cumsum())
        true_positive = false_negative[-1] - false_negative
        false_positive = true_negative[-1] - true_negative
        with np.errstate(invalid="ignore"):
            columns = {
                "sensitivity": true_positive / true_positive[0],
                "specificity": true_negative / true_negative[-1],
                "ppv": true_positive / (true_positive + false_positive),
                "npv": true_negative / (true_negative + false_negative),
            }
        return pd.DataFrame(
            {name: part[first] for name, part in columns.items()}, pd.Index(thresholds, name="threshold")
        )


def _curves(sample: Sample, times: np.ndarray) -> Iterator[_Curve]:
    for status, risk in zip(statuses(sample, times, "the AUC"), _risks(sample, times), strict=True):
        ranks = risk_ranks(risk, sample.from_fit).astype(np.intp)
        shown = 1 + risk if sample.risk is None else risk
        yield _Curve(status, shown, ranks, np.bincount(ranks, status.cases), np.bincount(ranks, status.controls))
