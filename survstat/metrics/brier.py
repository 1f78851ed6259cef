"""The Brier score, its mean over time, and the index of prediction accuracy."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from survstat._util.arguments import flag, some_times
from survstat.curves.arguments import Cause
from survstat.data.surv import Surv
from survstat.data.types import PerRow
from survstat.metrics.brier_auc_kernels import errors_by_time
from survstat.metrics.by_time import BRIER, IPA, Estimate
from survstat.metrics.censoring import Status, outcome_weights, statuses
from survstat.metrics.forecasts import from_start
from survstat.metrics.predictions import by_rows, by_time
from survstat.metrics.sample import CensoredBy, Predictions, Sample, Weights, from_either
from survstat.results.fit import Fit

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def brier(
    y: Surv | Fit,
    curves: Predictions,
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
    """The Brier score by time: the mean squared error of S(t), with censoring weights. Lower is better.

    The outcomes must be right-censored. With delayed entry, the weights also stand in for those who were never seen,
    so the score is that of everyone who is free of the event at the earliest entry. With start-stop rows, the forecast
    from each subject's first row is scored against its first event, since later rows would look ahead; `landmark`
    gives the forecasts from later times. The subjects are those of the fit's `id`, or else of `cluster`.

    Parameters
    ----------
    y : Surv or Fit
        The outcomes; or a fit, with its `newdata` in the place of `curves`.
    curves : SurvivalCurves, DataFrame or array-like
        A curve for each row; a frame with time as its index and a column for each row; or S as rows x `times`.
    times : array-like
        When to judge.
    train : Surv, optional
        The outcomes that censoring weights come from; by default, the rows scored.
    weights : array-like or str, optional
        Case weights. With a fit, they may be the name of a column of `newdata`. Errors take them as sampling weights.
    cause : str or number, optional
        With competing risks, the one whose incidence is scored. A frame or an array then holds that incidence.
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
        The score at each time; with `se`, its `estimate`, `se`, `lower` and `upper`. It is NaN, with a warning, where
        censoring has left nobody.

    See Also
    --------
    integrated_brier : Its mean over time.
    ipa : The share by which it is better than that of no model.
    auc : Discrimination alone, by time.
    plot_scores : Draws the result.

    References
    ----------
    Graf, E., Schmoor, C., Sauerbrei, W. and Schumacher, M. (1999). Assessment and comparison of prognostic
    classification schemes for survival data. Statistics in Medicine, 18, 2529-2545.

    Gerds, T. A. and Schumacher, M. (2006). Consistent estimation of the expected Brier score in general survival models
    with right-censored event times. Biometrical Journal, 48, 1029-1040.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> fit = ss.coxph("Surv(time, status) ~ age + sex", lung[::2])
    >>> ss.brier(fit, lung[1::2], [180, 365]).round(2).tolist()
    [0.23, 0.28]
    >>> ss.brier(fit, lung[1::2], 365, censoring="~ sex", se=True).loc[365].round(2).to_dict()
    {'estimate': 0.28, 'se': 0.02, 'lower': 0.24, 'upper': 0.31}
    """
    at = some_times("times", times)
    sample = from_start(from_either(y, curves, weights, train, at, cause=cause, censoring=censoring, cluster=cluster))
    if flag("se", se):
        return BRIER.table(sample, at, brier_estimates(sample, at), level)
    return BRIER.series(at, brier_scores(sample, at))


def integrated_brier(
    y: Surv | Fit,
    curves: Predictions,
    times: ArrayLike,
    train: Surv | None = None,
    *,
    weights: Weights = None,
    cause: Cause = None,
    censoring: CensoredBy = None,
    cluster: PerRow | None = None,
) -> float:
    """The mean of `brier` over the span of `times`, by the trapezoid rule. Lower is better.

    Parameters
    ----------
    y : Surv or Fit
        The outcomes; or a fit, with its `newdata` in the place of `curves`.
    curves : SurvivalCurves, DataFrame or array-like
        A curve for each row; a frame with time as its index and a column for each row; or S as rows x `times`.
    times : array-like
        When to judge.
    train : Surv, optional
        The outcomes that censoring weights come from; by default, the rows scored.
    weights : array-like or str, optional
        Case weights. With a fit, they may be the name of a column of `newdata`.
    cause : str or number, optional
        With competing risks, the one whose incidence is scored. A frame or an array then holds that incidence.
    censoring : str or DataFrame, optional
        What censoring depends on, as for `brier`.
    cluster : array-like or str, optional
        The subject of each start-stop row, as for `brier`.

    Returns
    -------
    float

    See Also
    --------
    brier : The score at each time.
    anlp : A proper score for any censoring.

    References
    ----------
    Graf, E., Schmoor, C., Sauerbrei, W. and Schumacher, M. (1999). Assessment and comparison of prognostic
    classification schemes for survival data. Statistics in Medicine, 18, 2529-2545.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> fit = ss.coxph("Surv(time, status) ~ age + sex", lung[::2])
    >>> round(ss.integrated_brier(fit, lung[1::2], range(30, 700, 30)), 2)
    0.2
    """
    scores = brier(y, curves, times, train, weights=weights, cause=cause, censoring=censoring, cluster=cluster)
    return time_average(scores.index.to_numpy(), scores.to_numpy())


def ipa(
    y: Surv | Fit,
    curves: Predictions,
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
    """The index of prediction accuracy by time: 1 less the Brier score over that of one risk for everyone.

    It is 1 for perfect predictions, 0 for useless ones, and negative for harmful ones. It is also called the scaled
    Brier score. The outcomes are as for `brier`.

    Parameters
    ----------
    y : Surv or Fit
        The outcomes; or a fit, with its `newdata` in the place of `curves`.
    curves : SurvivalCurves, DataFrame or array-like
        A curve for each row; a frame with time as its index and a column for each row; or S as rows x `times`.
    times : array-like
        When to judge.
    train : Surv, optional
        The outcomes that censoring weights come from; by default, the rows scored.
    weights : array-like or str, optional
        Case weights. With a fit, they may be the name of a column of `newdata`. Errors take them as sampling weights.
    cause : str or number, optional
        With competing risks, the one whose incidence is scored. A frame or an array then holds that incidence.
    censoring : str or DataFrame, optional
        What censoring depends on, as for `brier`.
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
        The index at each time; with `se`, its `estimate`, `se`, `lower` and `upper`. It is NaN, with a warning, where
        there are no cases or no controls.

    See Also
    --------
    brier : The score that it scales.
    plot_scores : Draws the result.

    References
    ----------
    Kattan, M. W. and Gerds, T. A. (2018). The index of prediction accuracy: an intuitive measure useful for evaluating
    risk prediction models. Diagnostic and Prognostic Research, 2, 7.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> fit = ss.coxph("Surv(time, status) ~ age + sex", lung[::2])
    >>> ss.ipa(fit, lung[::2], [180, 365]).round(2).tolist()
    [0.05, 0.06]
    """
    at = some_times("times", times)
    sample = from_start(from_either(y, curves, weights, train, at, cause=cause, censoring=censoring, cluster=cluster))
    if flag("se", se):
        return IPA.table(sample, at, ipa_estimates(sample, at), level)
    return IPA.series(at, ipa_scores(sample, at))


def brier_scores(sample: Sample, times: np.ndarray) -> np.ndarray:
    """The Brier score at each time, or NaN where censoring has left nobody."""
    assert sample.curves is not None
    totals = []
    for some, scales, outcomes in outcome_weights(sample, times, "the Brier score"):
        known = np.nan_to_num(scales)
        blocks = by_rows(sample.curves, some)
        total = sum(errors_by_time(survival, some, known, outcomes.take(rows)) for rows, survival in blocks)
        totals.append(np.where(np.isnan(scales), np.nan, total))
    return np.concatenate(totals) / sample.case_weights.sum()


def brier_estimates(sample: Sample, times: np.ndarray) -> Iterator[Estimate]:
    """The Brier score at each time, with the rows' influences."""
    shares = sample.case_weights / sample.case_weights.sum()
    for status, errors in _errors(sample, times):
        score = errors.sum()
        yield Estimate(score, status.influence(errors) - score * shares)


def integrated_influence(sample: Sample, times: np.ndarray) -> np.ndarray:
    """The rows' influences on the `time_average` of the Brier scores at some rising times."""
    times = times[~np.isnan(brier_scores(sample, times))]
    influence = np.zeros(len(sample.y))
    for one, estimate in zip(np.eye(len(times)), brier_estimates(sample, times), strict=True):
        influence += time_average(times, one) * estimate.influence
    return influence


def ipa_scores(sample: Sample, times: np.ndarray) -> np.ndarray:
    """The index of prediction accuracy at each time, or NaN where there are no cases or no controls."""
    return np.array([1 - errors.sum() / _null_errors(status).sum() for status, errors in _errors(sample, times)])


def ipa_estimates(sample: Sample, times: np.ndarray) -> Iterator[Estimate]:
    """The index at each time, with the rows' influences."""
    for status, errors in _errors(sample, times):
        null = _null_errors(status)  # its risk minimises its score, so has no bearing on that to first order
        ratio = errors.sum() / null.sum()
        yield Estimate(1 - ratio, status.influence((ratio * null - errors) / null.sum()))


def time_average(times: np.ndarray, values: np.ndarray) -> float:
    """The mean over time, by the trapezoid rule, of the values that are not NaN."""
    times, first = np.unique(times[~np.isnan(values)], return_index=True)
    values = values[~np.isnan(values)][first]
    return float(values[0] if len(times) == 1 else np.trapezoid(values, times) / (times[-1] - times[0]))


def _errors(sample: Sample, times: np.ndarray) -> Iterator[tuple[Status, np.ndarray]]:
    """At each time, the rows' status and their parts in the Brier score."""
    assert sample.curves is not None
    for status, survival in zip(statuses(sample, times, "the Brier score"), by_time(sample.curves, times), strict=True):
        yield status, _squared_errors(status, survival)


def _null_errors(status: Status) -> np.ndarray:
    """The rows' parts in the score of the best risk for everyone. They are NaN if that would be perfect."""
    cases = status.cases.sum()
    controls = status.controls.sum()
    return _squared_errors(status, controls / (cases + controls) if cases > 0 and controls > 0 else np.nan)


def _squared_errors(status: Status, survival: np.ndarray | float) -> np.ndarray:
    return (status.cases * survival**2 + status.controls * (1 - survival) ** 2) / status.sample.case_weights.sum()
