"""The rows that a metric scores: outcomes, predictions and weights, checked and without the missing ones."""

from __future__ import annotations

import reprlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from survstat._util.arguments import numbers, some_times
from survstat._util.errors import InputError, UnsuitedError
from survstat.curves import SurvivalCurves
from survstat.curves.arguments import cause_position
from survstat.data.columns import as_vector, categorize
from survstat.data.row_arguments import read_column, read_weights
from survstat.data.rows import Rows, codes_of
from survstat.data.surv import Surv
from survstat.data.surv_ties import with_ties
from survstat.data.table import Table, collected
from survstat.data.types import Data, PerRow
from survstat.metrics.censoring_model import CensoringModel, late_entries, read_censoring
from survstat.metrics.predictions import Curves, OneCause, Recorded, as_floats, by_rows, read_curves
from survstat.models.survfit.group_test import GroupTest
from survstat.results.fit import Env, Fit

# Curves, risks or times; or after a fit, its new data.
Predictions: TypeAlias = SurvivalCurves | ArrayLike | Data | None
Weights: TypeAlias = PerRow | None
CensoredBy: TypeAlias = str | Data | None  # a one-sided formula on the new data, or a table of covariates
_BY_ROW = ("y", "weights", "curves", "risk", "strata", "cluster", "kept", "subject", "source")


def describe_other(value: Any) -> str:
    """The type of what was given in the place of a fit, with the cure if it is another result of ours."""
    name = type(value).__name__
    if isinstance(value, GroupTest):
        return f"{name}: survdiff is a test, and predicts nothing. For the groups' curves, use survfit"
    if isinstance(value, dict) and any(isinstance(each, Fit) for each in value.values()):
        return f"{name}: to score several fits, use compare"
    return f"{name}: give its .fit" if isinstance(getattr(value, "fit", None), Fit) else name


def as_response(y: Any, name: str = "y") -> Surv:
    """A Surv, or scikit-survival's structured array of (event, time) as one."""
    if isinstance(y, Surv):
        return y
    fields = getattr(getattr(y, "dtype", None), "names", None)
    if fields and len(fields) == 2 and y.dtype[0].kind == "b":
        return Surv(y[fields[1]], y[fields[0]])
    raise InputError(f"{name} must be a Surv, or a structured array of (event, time), not {describe_other(y)}")


def any_event(y: Surv) -> Surv:
    """`y` without its causes."""
    return y if y.cause is None else Surv(y.time, y.event, entry=y.entry)


def read_tau(tau: Any, default: float, name: str = "tau") -> float:
    value = np.array(default) if tau is None else numbers(name, tau, finite=False, durations=True)
    if value.size != 1 or np.isnan(value).any():
        raise InputError(f"{name} must be one time, not {reprlib.repr(tau)}")
    return float(value.item())


def one_time(time: Any) -> np.ndarray:
    """The argument `time`, as an array of one."""
    at = some_times("time", time)
    if len(at) != 1:
        raise InputError(f"time must be one time, not {len(at):,}")
    return at


@dataclass(frozen=True, eq=False)
class Sample:
    """Outcomes with their predictions, which are curves, risks or both."""

    y: Surv
    weights: np.ndarray | None = None
    curves: Curves | None = None
    risk: np.ndarray | None = None  # by row, or rows x times
    strata: np.ndarray | None = None  # within which `risk` may be compared
    cluster: np.ndarray | None = None
    censoring_from: tuple[Surv, np.ndarray | None] | None = None  # other rows than these, with their weights
    censoring_on: Rows | None = None  # the covariates and strata that censoring depends on
    cause: int | None = None  # from 1. If given, `curves` are 1 less its incidence
    from_fit: bool = False  # if so, equal rows' risks may differ by rounding
    kept: np.ndarray | None = None  # the rows' positions, if `only` left some out
    subject: np.ndarray | None = None  # of each start-stop row, if its fit has an `id`
    source: np.ndarray | None = None  # if `forecasts.from_start` made it, the position of each row's first part

    def take(self, rows: np.ndarray) -> Sample:
        parts = {name: getattr(self, name) for name in _BY_ROW}
        taken = {name: part[rows] for name, part in parts.items() if part is not None}
        return replace(self, **taken, censoring_on=self.censoring_on and self.censoring_on.take(rows))

    def usable(self, missing: np.ndarray | bool = False) -> np.ndarray:
        missing = self.y.isna() | missing
        if self.risk is not None:
            missing |= np.isnan(self.risk) if self.risk.ndim == 1 else np.isnan(self.risk).any(axis=1)
        for codes in (self.strata, self.cluster):
            missing |= codes is not None and codes < 0
        if self.censoring_on is not None:
            missing |= ~self.censoring_on.complete
        return ~missing if self.weights is None else ~missing & (self.weights > 0)

    def only(self, usable: np.ndarray) -> Sample:
        if not usable.any():
            raise UnsuitedError(
                "there are no rows to score: none has an outcome, a weight above 0, and all that a prediction needs"
            )
        kept = np.flatnonzero(usable)
        return self if len(kept) == len(usable) else replace(self.take(kept), kept=kept)

    @cached_property
    def case_weights(self) -> np.ndarray:
        return np.ones(len(self.y)) if self.weights is None else np.ascontiguousarray(self.weights)

    @cached_property
    def censoring(self) -> CensoringModel:
        if self.censoring_from is None:
            return CensoringModel(self.y, self.weights, self.censoring_on)
        if self.censoring_on is not None:
            raise InputError("censoring is modelled on the rows scored, so it cannot be given with train")
        return CensoringModel(*self.censoring_from)

    def reweighted(self, weights: np.ndarray) -> Sample:
        """With other case weights, from which the censoring weights are then estimated. Some may be 0."""
        return replace(self, weights=weights).only(weights > 0)

    @property
    def cases(self) -> np.ndarray:
        """Which rows have the event that is scored."""
        return self.y.event if self.cause is None else np.asarray(self.y.cause == self.cause)

    @property
    def has_intervals(self) -> bool:
        """Whether any event's time is known only within bounds."""
        return bool((self.y.event & (self.y.lower < self.y.upper)).any())

    @property
    def has_censoring_weights(self) -> bool:
        try:
            self.require_right_censoring("")
        except UnsuitedError:
            return False
        return True

    @property
    def whole_curves(self) -> SurvivalCurves | None:
        """The curves, if they know more than S."""
        curves = self.curves.whole if isinstance(self.curves, Recorded) else self.curves
        return curves if isinstance(curves, SurvivalCurves) else None

    def ranked(self, times: np.ndarray) -> Sample:
        """With a risk score: if there is none, the mean of 1 - S over `times`."""
        if self.risk is not None:
            return self
        assert self.curves is not None
        risk = np.concatenate([1 - survival.mean(axis=1) for _, survival in by_rows(self.curves, times)])
        return replace(self, risk=risk, strata=None, from_fit=True)

    def require_any_event(self, metric: str) -> None:
        if self.cause is not None:
            raise UnsuitedError(f"{metric} is for the time to any event, not for one of competing risks")

    def require_shared_censoring(self, metric: str) -> None:
        if self.censoring_on is not None:
            raise UnsuitedError(f"{metric} cannot allow for censoring that depends on covariates; auc and brier can")

    def require_right_censoring(self, metric: str) -> None:
        """Censoring weights need exact times. They allow for delayed entry only in what `from_start` has made."""
        if self.source is not None and late_entries(self.y).any():
            if self.censoring_from is not None or self.censoring_on is not None:
                raise UnsuitedError(
                    f"with delayed entry or gaps, {metric} takes its weights from the rows scored, and the same for "
                    "all: leave out train and censoring"
                )
            return
        for name, y in (("the response", self.y), ("train", self.censoring_from and self.censoring_from[0])):
            if not isinstance(y, Surv):
                continue
            counts = y.counts()
            if counts["left"] or counts["interval"]:
                trouble = "left- or interval-censored rows"
            elif late_entries(y).any():
                trouble = "delayed entry"
            else:
                continue
            raise UnsuitedError(
                f"{metric} needs censoring weights, and so right-censored data, but {name} has {trouble}; "
                "Harrell's concordance, anlp, log_likelihood and d_calibration take any response"
            )


def _codes(name: str, values: Any, n: int) -> np.ndarray | None:
    if values is None:
        return None
    codes = categorize(as_vector(values, name)).values
    if len(codes) != n:
        raise InputError(f"{name} has {len(codes):,} values, but y has {n:,} rows")
    return codes


def _cause(y: Surv, cause: object, curves: Any) -> tuple[int | None, str | None]:
    """The cause to score, as its number and name. With none, curves that know every cause are scored for any event."""
    ours = isinstance(curves, SurvivalCurves)
    if cause is None and ours and curves.subdistribution:
        cause = curves.causes[0]
    if cause is not None:
        k = cause_position(cause, y.causes)
        return k + 1, y.causes[k]
    if len(y.causes) > 1 and not ours:
        raise InputError(f"{y.status_name} has competing risks: say which the predictions are for, with cause=")
    return None, None


def read_train(train: Any) -> tuple[Surv, None] | None:
    if train is None:
        return None
    y = as_response(train, "train")
    if y.isna().all():
        raise InputError("train has no rows")
    return with_ties(y[~y.isna()]), None


def from_arrays(
    y: Any,
    *,
    curves: Any = None,
    risk: Any = None,
    times: np.ndarray | None = None,
    weights: Any = None,
    strata: Any = None,
    cluster: Any = None,
    train: Any = None,
    cause: object = None,
    censoring: Any = None,
) -> Sample:
    """Predictions for the rows of `y`, matched by position. `risk` may have a column for each of `times`."""
    y = with_ties(as_response(y))
    number, name = _cause(y, cause, curves)
    n = len(y)
    missing = np.zeros(len(y), dtype=bool)
    if curves is not None:
        curves, missing = read_curves(curves, n, times, name)
    if risk is not None:
        risk = as_floats("risk", risk)
        risk = risk[:, 0] if risk.shape == (n, 1) else risk
        if risk.shape != (n,) and (times is None or risk.shape != (n, len(times))):
            raise InputError(f"risk must have a value for each of the {n:,} rows of y, but has the shape {risk.shape}")
    if curves is None and risk is None:
        raise InputError("there are no predictions to score")
    sample = Sample(
        y,
        None if weights is None else read_weights(weights, Table({"y": y.lower}, "y"), None),
        curves,
        risk,
        _codes("strata", strata, n),
        _codes("cluster", cluster, n),
        read_train(train),
        read_censoring(censoring, n),
        number,
    )
    return sample.only(sample.usable(missing))


def predictions_of(
    fit: Fit,
    newdata: Any,
    weights: Any = None,
    env: Env = None,
    y: Surv | None = None,
    cause: object = None,
    with_curves: bool = True,
    censoring: Any = None,
) -> Sample:
    """A fit's predictions for every row of `newdata`, or else for its training rows. Some may be missing."""
    newdata = collected(newdata)
    if not isinstance(fit, Fit):
        raise InputError(f"fit must be a survstat fit, not {describe_other(fit)}")
    rows = fit._rows_of(newdata, env)
    y = fit._response_of(newdata, env) if y is None else y
    if len(y) != len(rows.index):
        raise InputError(f"y has {len(y):,} rows, but the data has {len(rows.index):,}")
    if newdata is None:
        if weights is not None:
            raise InputError("weights needs newdata: the training rows keep the weights of the fit")
        weights = rows.weights
        cluster = codes_of(rows.cluster)
    else:
        weights = None if weights is None else read_weights(weights, Table(newdata, "newdata"), None)
        cluster = _filled(fit.design.clusters(newdata, env))
    number, _ = _cause(y, cause, fit._curves(rows) if y.causes and cause is None else None)
    covariates = read_censoring(censoring, len(y), newdata, fit.design.left.columns, env)
    sample = Sample(with_ties(y), weights, cluster=cluster, censoring_on=covariates, cause=number, from_fit=True)
    if y.entry is not None:
        sample = replace(sample, subject=_subjects(fit, rows, newdata))
    return predicted_by(fit, rows, sample, with_curves)


def _filled(codes: np.ndarray | None) -> np.ndarray | None:
    """A row without a cluster or a subject can still be scored, as one of its own."""
    return None if codes is None else np.where(codes < 0, codes.max(initial=0) + np.cumsum(codes < 0), codes)


def _subjects(fit: Fit, rows: Rows, newdata: Any) -> np.ndarray | None:
    """Codes for the fit's `id`, if that is known for these rows."""
    if newdata is None:
        return codes_of(rows.factor("id"))
    name = None if fit._recipe is None else fit._recipe.options.get("id")
    table = Table(newdata, "newdata")
    if not isinstance(name, str) or name not in table or table.n != len(rows):
        return None
    return _filled(categorize(table.column(name)).values)


def predicted_by(fit: Fit, rows: Rows, sample: Sample, with_curves: bool = True) -> Sample:
    """`sample` with the fit's risks for these rows, and its curves if they are wanted or come with those."""
    if sample.cause is None and not with_curves:
        risk, strata = fit._ranking(rows)
        return replace(sample, risk=risk, strata=strata)
    if sample.cause is None:
        curves, risk, strata = fit._ranked_curves(rows)
        return replace(sample, curves=curves, risk=risk, strata=strata)
    curves = fit._curves(rows)
    name = sample.y.causes[sample.cause - 1]
    if curves.subdistribution:
        risk, strata = fit._ranking(rows)
    else:
        risk = fit._cause_risk(rows, cause_position(name, fit.causes))
        strata = None
    return replace(sample, curves=OneCause(curves, name), risk=risk, strata=strata)


def from_either(
    y: Any,
    curves: Any,
    weights: Any = None,
    train: Any = None,
    times: np.ndarray | None = None,
    env: Env = None,
    cause: object = None,
    censoring: Any = None,
    cluster: Any = None,
) -> Sample:
    """From (y, curves), or from (fit, newdata)."""
    if not isinstance(y, Fit):
        options = {"weights": weights, "train": train, "cause": cause, "censoring": censoring, "cluster": cluster}
        return from_arrays(y, curves=curves, times=times, **options)
    newdata = collected(curves)
    sample = predictions_of(y, newdata, weights, env, cause=cause, censoring=censoring)
    if isinstance(cluster, str):
        if newdata is None:
            raise InputError("a fit does not keep its data, so cluster must have a label for each row that it used")
        sample = replace(sample, cluster=categorize(read_column(cluster, "cluster", newdata)).values)
    elif cluster is not None:
        sample = replace(sample, cluster=_codes("cluster", cluster, len(sample.y)))
    return replace(sample.only(sample.usable()), censoring_from=read_train(train))
