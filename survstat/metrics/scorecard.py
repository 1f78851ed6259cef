"""Every metric as one number under one name, which is how `evaluate` and all model selection call them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from survstat._util.arguments import as_list, some_times
from survstat._util.errors import InputError, UnsuitedError
from survstat.curves import SurvivalCurves
from survstat.curves.arguments import Cause
from survstat.data.surv import Surv
from survstat.data.types import PerRow
from survstat.metrics import accuracy, brier, calibration, d_calibration, discrimination, roc
from survstat.metrics.by_time import AUC, BRIER, IPA
from survstat.metrics.censoring import weighted_outcomes
from survstat.metrics.estimators import from_estimator, is_estimator
from survstat.metrics.forecasts import final_times, from_start
from survstat.metrics.predictions import Needs, Recorded
from survstat.metrics.sample import CensoredBy, Predictions, Sample, Weights, from_either, read_train
from survstat.results.fit import Env, Fit

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_SPAN = (0.02, 0.9)  # the quantiles of follow-up that are judged: before them few events, and after them few rows
_TIMES = 50  # enough for the trapezoid rule on a curve of scores
_BINS = 10  # of ANLP and D-calibration: deciles


def default_times(y: Surv) -> np.ndarray:
    """50 evenly spaced times from the 2nd to the 90th percentile of follow-up."""
    first, last = np.quantile(final_times(y), _SPAN)
    return np.unique(np.linspace(first, last, _TIMES))


def default_bins(y: Surv, times: np.ndarray) -> np.ndarray:
    """Up to ten bins with equal numbers of the events, the last ending with `times`."""
    events = y.upper[y.upper <= times.max()]
    inner = np.quantile(events, np.arange(1, _BINS) / _BINS, method="inverted_cdf") if len(events) else []
    return np.unique([*inner, times.max()])


class Plan(NamedTuple):
    """When to judge. Scores are comparable if they share a plan."""

    times: np.ndarray
    bins: np.ndarray

    @classmethod
    def of(cls, y: Surv, times: ArrayLike | None) -> Plan:
        at = default_times(y) if times is None else np.unique(some_times("times", times))
        return cls(at, default_bins(y, at))

    @property
    def horizon(self) -> float:
        return float(self.times[-1])

    @property
    def middle(self) -> np.ndarray:
        return self.times[len(self.times) // 2 :][:1]


def _known(values: np.ndarray, need: str) -> np.ndarray:
    if np.isnan(values).all():
        raise UnsuitedError(f"no time has {need}")
    return values


def _mean(sample: Sample, values: np.ndarray, shares: np.ndarray | float = 1.0) -> float:
    return float(np.average(values, weights=sample.case_weights * shares))


def _mean_auc(sample: Sample, plan: Plan) -> float:
    """Each time counts by the probability of an event since the time before."""
    areas = roc.areas(replace(sample, risk=None), plan.times)
    known = ~np.isnan(_known(areas, AUC.need))
    next_time = plan.times[known].searchsorted(sample.y.lower)
    events_since = np.bincount(next_time, weighted_outcomes(sample, "the AUC").failed, known.sum() + 1)[:-1]
    return float(np.average(areas[known], weights=events_since))


def _integrated_brier(sample: Sample, plan: Plan) -> float:
    return brier.time_average(plan.times, _known(brier.brier_scores(sample, plan.times), BRIER.need))


def _brier(sample: Sample, plan: Plan) -> float:
    return float(_known(brier.brier_scores(sample, plan.times[-1:]), BRIER.need)[0])


def _ipa(sample: Sample, plan: Plan) -> float:
    return float(_known(brier.ipa_scores(sample, plan.times[-1:]), IPA.need)[0])


def _with_times(sample: Sample) -> SurvivalCurves:
    sample.require_any_event("time_error")
    if sample.whole_curves is None:
        raise UnsuitedError("time_error needs predicted times, which a table of curves does not give")
    return sample.whole_curves


def _time_error(sample: Sample, plan: Plan) -> float:
    curves = _with_times(sample)
    medians = sample.curves.medians if isinstance(sample.curves, Recorded) else None
    medians = curves._median() if medians is None else medians
    return _mean(sample, *accuracy.row_time_errors(sample, medians, "ipcw", plan.horizon))


def _needs_median(sample: Sample, plan: Plan) -> Needs:
    _with_times(sample)
    sample.require_right_censoring("")
    return Needs(median=True)


def _needs_times(sample: Sample, plan: Plan) -> Needs:
    sample.require_right_censoring("")
    return Needs([plan.times])


def _needs_horizon(sample: Sample, plan: Plan) -> Needs:
    sample.require_right_censoring("")
    return Needs([plan.times[-1:]])


class Metric(NamedTuple):
    """`needs` lets costly curves be made once for all metrics. It bears on the time that `score` takes, and no more."""

    label: str
    sign: int  # 1 if higher is better, -1 if lower is
    score: Callable[[Sample, Plan], float]
    needs: Callable[[Sample, Plan], Needs] | None = None
    from_start: bool = False  # whether it scores each subject's first forecast, rather than each start-stop row


def _harrell(sample: Sample, plan: Plan) -> float:
    return discrimination.harrell_or_uno(sample.ranked(plan.times), uno=False, tau=np.inf).c


def _uno(sample: Sample, plan: Plan) -> float:
    return discrimination.harrell_or_uno(sample.ranked(plan.times), uno=True, tau=plan.horizon).c


def _antolini(sample: Sample, plan: Plan) -> float:
    return discrimination.antolini(replace(sample, strata=None), np.inf, None).c


def _needs_event_times(sample: Sample, plan: Plan) -> Needs:
    _, _, grid = discrimination.antolini_grid(replace(sample, strata=None), np.inf, None)
    return Needs([grid])


def _log_likelihood(sample: Sample, plan: Plan) -> float:
    return _mean(sample, accuracy.row_logliks(sample, plan.horizon))


def _anlp(sample: Sample, plan: Plan) -> float:
    return _mean(sample, accuracy.row_anlp(sample, plan.bins))


def _calibration_error(sample: Sample, plan: Plan) -> float:
    sample.require_shared_censoring("calibration_error")
    return calibration.calibration_at(sample, plan.middle, None).error


def _d_calibration(sample: Sample, plan: Plan) -> float:
    return d_calibration.distribution_calibration(sample, _BINS).pvalue


def _needs_own_times(sample: Sample, plan: Plan) -> Needs:
    return Needs(own=d_calibration.own_times(sample))


METRICS = {
    "concordance": Metric("Harrell's C", 1, _harrell),
    "uno": Metric("Uno's C", 1, _uno, from_start=True),
    "antolini": Metric("Antolini's C", 1, _antolini, _needs_event_times),
    "auc": Metric("Mean AUC", 1, _mean_auc, _needs_times, from_start=True),
    "integrated_brier": Metric("Integrated Brier score", -1, _integrated_brier, _needs_times, from_start=True),
    "brier": Metric("Brier score at the horizon", -1, _brier, _needs_horizon, from_start=True),
    "ipa": Metric("Index of prediction accuracy", 1, _ipa, _needs_horizon, from_start=True),
    "log_likelihood": Metric("Log-likelihood per row", 1, _log_likelihood),
    "anlp": Metric("Average negative log probability", -1, _anlp, lambda _, plan: Needs([plan.bins])),
    "time_error": Metric("Mean absolute error of the median", -1, _time_error, _needs_median),
    "calibration_error": Metric("Calibration error", -1, _calibration_error, lambda _, plan: Needs([plan.middle])),
    "d_calibration": Metric("D-calibration p-value", 1, _d_calibration, _needs_own_times),
}


def read_metrics(metrics: str | Sequence[str], argument: str = "metrics", others: Sequence[str] = ()) -> list[str]:
    """Names among those of `METRICS`, and any `others` that the caller scores itself."""
    names = as_list(metrics)
    known = [*METRICS, *others]
    if not names or not all(isinstance(name, str) and name in known for name in names):
        raise InputError(f"{argument} must be among {', '.join(known)}; not {metrics!r}")
    return list(dict.fromkeys(names))  # type: ignore[arg-type]


def usual_metrics(y: Surv, by_cause: bool = False) -> list[str]:
    """What model selection reports unless told otherwise. The first, by which it chooses, is a proper score."""
    if not Sample(y).has_censoring_weights:
        return ["concordance"] if by_cause else ["anlp", "concordance"]
    return ["integrated_brier", "concordance", "auc" if by_cause else "anlp"]


def _recorded(sample: Sample, plan: Plan, names: Sequence[str]) -> Sample:
    """With costly curves made once for all the metrics, rather than again by each."""
    if len(names) < 2 or sample.curves is None or sample.curves._rows_at_once is None:
        return sample
    needs = []
    for needs_of in filter(None, (METRICS[name].needs for name in names)):
        with suppress(UnsuitedError):
            needs.append(needs_of(sample, plan))
    return replace(sample, curves=Recorded.of(sample.curves, needs))


def score_all(sample: Sample, plan: Plan, names: Sequence[str]) -> tuple[dict[str, float], dict[str, str]]:
    """The metrics that suit the sample, and for the others the reason why not."""
    of_subjects = [name for name in names if METRICS[name].from_start]
    if sample.y.entry is None or not of_subjects:
        return _score_each(sample, plan, names)
    scores, unsuited = _score_each(sample, plan, [name for name in names if name not in of_subjects])
    try:
        more, reasons = _score_each(from_start(sample), plan, of_subjects)
    except UnsuitedError as error:
        return scores, unsuited | dict.fromkeys(of_subjects, str(error))
    scores |= more
    return {name: scores[name] for name in names if name in scores}, unsuited | reasons


def _score_each(sample: Sample, plan: Plan, names: Sequence[str]) -> tuple[dict[str, float], dict[str, str]]:
    sample = _recorded(sample, plan, names)
    scores = {}
    unsuited = {}
    for name in names:
        try:
            scores[name] = METRICS[name].score(sample, plan)
        except UnsuitedError as error:
            unsuited[name] = str(error)
    return scores, unsuited


def evaluate(
    fit: Fit | Surv | Any,
    newdata: Predictions = None,
    times: ArrayLike | None = None,
    *,
    y: Surv | np.ndarray | None = None,
    metrics: str | Sequence[str] | None = None,
    train: Surv | None = None,
    weights: Weights = None,
    cause: Cause = None,
    censoring: CensoredBy = None,
    cluster: PerRow | None = None,
    env: Env = None,
) -> pd.Series:
    """Every metric that suits the response. Rows with missing values are left out.

    Parameters
    ----------
    fit : Fit, Surv or estimator
        A fit; or the outcomes, with curves (as for `brier`) in the place of `newdata`; or a fitted
        `survstat.sklearn.SurvivalEstimator`, or a pipeline or search that ends in one.
    newdata : DataFrame or dict of columns, optional
        The rows to score; by default the training rows, which flatter the fit.
    times : array-like, optional
        For the AUC and the integrated Brier score; the last is the horizon of the others that have one. By default, 50
        from the 2nd to the 90th percentile of follow-up.
    y : Surv or structured array, optional
        The outcomes of `newdata`, for an estimator that was fitted with a `y`.
    metrics : str or list of str, optional
        Only these, among "concordance", "uno", "antolini", "auc", "integrated_brier", "brier", "ipa",
        "log_likelihood", "anlp", "time_error", "calibration_error" and "d_calibration". One that does not suit is then
        an error.
    train : Surv, optional
        The outcomes that censoring weights come from; by default, the rows scored.
    weights : array-like or str, optional
        Case weights. With a fit, they may be the name of a column of `newdata`.
    cause : str or number, optional
        With competing risks, the one to score; by default, any event, or Fine-Gray's own cause.
    censoring : str or DataFrame, optional
        What censoring depends on, as for `brier`.
    cluster : array-like or str, optional
        The subject of each start-stop row, as for `brier`.
    env : mapping, optional
        Outside variables and functions that a fit's formula names.

    Returns
    -------
    Series
        A score for each metric. Its `attrs` hold `n`, the rows scored; `times` and `bins`; and `unsuited`, the reason
        for each metric left out.

    See Also
    --------
    cross_validate : The same scores, out of fold.
    compare : Differences between models, with intervals.

    References
    ----------
    Haider, H., Hoehn, B., Davis, S. and Greiner, R. (2020). Effective ways to build and evaluate individual survival
    distributions. Journal of Machine Learning Research, 21(85), 1-63.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> fit = ss.coxph("Surv(time, status) ~ age + sex", lung[::2])
    >>> scores = ss.evaluate(fit, lung[1::2])
    >>> scores[["concordance", "integrated_brier"]].round(2).to_dict()
    {'concordance': 0.59, 'integrated_brier': 0.22}
    >>> list(scores.attrs["unsuited"])
    ['log_likelihood']
    """
    names = list(METRICS) if metrics is None else read_metrics(metrics)
    at = None if times is None else some_times("times", times)
    if is_estimator(fit):
        if cluster is not None:
            raise InputError("cluster is not for a scikit-learn estimator: give y and the estimator's curves instead")
        sample = from_estimator(fit, newdata, y, weights, env=env, cause=cause, censoring=censoring)
        sample = replace(sample, censoring_from=read_train(train))
    elif y is not None:
        raise InputError("y is for a scikit-learn estimator; a fit finds the outcomes in newdata")
    else:
        sample = from_either(fit, newdata, weights, train, at, env, cause, censoring, cluster)
    plan = Plan.of(sample.y, times)
    scores, unsuited = score_all(sample, plan, names)
    if unsuited and metrics is not None:
        raise UnsuitedError("; ".join(f"{name}: {reason}" for name, reason in unsuited.items()))
    result = pd.Series(scores, name="score", dtype=float).rename_axis("metric")
    result.attrs.update(n=len(sample.y), times=plan.times.tolist(), bins=plan.bins.tolist(), unsuited=unsuited)
    return result
