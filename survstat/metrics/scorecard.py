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
from survstat.data.surv import Surv
from survstat.metrics import accuracy, calibration, discrimination
from survstat.metrics.censoring import outcome_weights
from survstat.metrics.predictions import Needs, Recorded
from survstat.metrics.sample import Sample, from_either
from survstat.results.fit import Env

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def default_times(y: Surv) -> np.ndarray:
    """50 evenly spaced times from the 2nd to the 90th percentile of follow-up."""
    first, last = np.quantile(y.time, [0.02, 0.9])
    return np.unique(np.linspace(first, last, 50))


def default_bins(y: Surv, times: np.ndarray) -> np.ndarray:
    """Up to ten bins with equal numbers of the events, the last ending with `times`."""
    events = y.upper[y.upper <= times.max()]
    inner = np.quantile(events, np.arange(1, 10) / 10, method="inverted_cdf") if len(events) else []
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
    areas = discrimination.areas(replace(sample, risk=None), plan.times)
    known = ~np.isnan(_known(areas, "an event by then and a row followed past it"))
    (time, failed, *_), _ = outcome_weights(sample, plan.times, "the AUC")
    return float(
        np.average(
            areas[known], weights=np.bincount(plan.times[known].searchsorted(time), failed, known.sum() + 1)[:-1]
        )
    )


def _integrated_brier(sample: Sample, plan: Plan) -> float:
    return accuracy.time_average(
        plan.times, _known(accuracy.brier_scores(sample, plan.times), "a row followed up to then")
    )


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


class Metric(NamedTuple):
    """`needs` lets costly curves be made once for all metrics. It bears on the time that `score` takes, and no more."""

    label: str
    sign: int  # 1 if higher is better, -1 if lower is
    score: Callable[[Sample, Plan], float]
    needs: Callable[[Sample, Plan], Needs] | None = None


METRICS = {
    "concordance": Metric(
        "Harrell's C", 1, lambda s, p: discrimination.harrell_or_uno(s.ranked(p.times), False, np.inf).c
    ),
    "uno": Metric("Uno's C", 1, lambda s, p: discrimination.harrell_or_uno(s.ranked(p.times), True, p.horizon).c),
    "antolini": Metric(
        "Antolini's C",
        1,
        lambda s, p: discrimination.antolini(replace(s, strata=None), np.inf, None).c,
        lambda s, p: Needs([discrimination.antolini_grid(replace(s, strata=None), np.inf, None)[2]]),
    ),
    "auc": Metric("Mean AUC", 1, _mean_auc, _needs_times),
    "integrated_brier": Metric("Integrated Brier score", -1, _integrated_brier, _needs_times),
    "log_likelihood": Metric("Log-likelihood per row", 1, lambda s, p: _mean(s, accuracy.row_logliks(s, p.horizon))),
    "anlp": Metric(
        "Average negative log probability",
        -1,
        lambda s, p: _mean(s, accuracy.row_anlp(s, p.bins)),
        lambda s, p: Needs([p.bins]),
    ),
    "time_error": Metric("Mean absolute error of the median", -1, _time_error, _needs_median),
    "calibration_error": Metric(
        "Calibration error",
        -1,
        lambda s, p: calibration.calibration_at(s, p.middle, None).error,
        lambda s, p: Needs([p.middle]),
    ),
    "d_calibration": Metric(
        "D-calibration p-value",
        1,
        lambda s, p: calibration.distribution_calibration(s, 10).pvalue,
        lambda s, p: Needs(own=calibration.own_times(s)),
    ),
}


def read_metrics(metrics: str | Sequence[str], argument: str = "metrics") -> list[str]:
    names = as_list(metrics)
    if not names or not all(isinstance(name, str) and name in METRICS for name in names):
        raise InputError(f"{argument} must be among {', '.join(METRICS)}; not {metrics!r}")
    return list(dict.fromkeys(names))  # type: ignore[arg-type]


def usual_metrics(y: Surv, by_cause: bool = False) -> list[str]:
    """What model selection reports unless told otherwise. The first, by which it chooses, is a proper score."""
    try:
        Sample(y).require_right_censoring("")
    except UnsuitedError:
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
    fit: Any,
    newdata: Any = None,
    times: ArrayLike | None = None,
    *,
    metrics: str | Sequence[str] | None = None,
    train: Any = None,
    weights: Any = None,
    cause: object = None,
    env: Env = None,
) -> pd.Series:
    """Every metric that suits the response, as a Series. Rows with missing values are left out.

    Its `attrs` hold `n`, the rows scored; `times` and `bins`; and `unsuited`, the reason for each metric left out.

    Args:
        fit: A fit; or a `Surv`, with curves (as for `brier`) in the place of `newdata`.
        newdata: The rows to score; by default the training rows, which flatter the fit.
        times: For the AUC and the Brier score; the last is the horizon of the others that have one. By default, 50
            from the 2nd to the 90th percentile of follow-up.
        metrics: Only these. One that does not suit is then an error.
        train: The `Surv` that censoring weights come from; by default, the rows scored.
        weights: Case weights, as a column name or an array.
        cause: With competing risks, the one to score; by default, any event, or Fine-Gray's own cause.
        env: Outside variables and functions that the formula names.
    """
    names = list(METRICS) if metrics is None else read_metrics(metrics)
    sample = from_either(
        fit, newdata, weights, train, None if times is None else some_times("times", times), env, cause
    )
    plan = Plan.of(sample.y, times)
    scores, unsuited = score_all(sample, plan, names)
    if unsuited and metrics is not None:
        raise UnsuitedError("; ".join(f"{name}: {reason}" for name, reason in unsuited.items()))
    result = pd.Series(scores, name="score", dtype=float).rename_axis("metric")
    result.attrs.update(n=len(sample.y), times=plan.times.tolist(), bins=plan.bins.tolist(), unsuited=unsuited)
    return result
