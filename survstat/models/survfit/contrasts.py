"""Quantiles and restricted means of a survfit with their errors, and how they and the curves differ between groups."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

from survstat._util.arguments import probabilities
from survstat._util.errors import InputError
from survstat.models.survfit.tables import read_taus, read_times
from survstat.nonparametric.aalen_johansen import StateEstimate
from survstat.nonparametric.measures import Measure, quantile, restricted_mean
from survstat.nonparametric.risk import rank_keys
from survstat.nonparametric.turnbull import IntervalEstimate

if TYPE_CHECKING:
    from survstat.models.survfit.fit import SurvFit

Columns = dict[str, np.ndarray]
Variances = Callable[[Measure], tuple[np.ndarray, np.ndarray]]

_NEEDS_ROWS = "the robust variance of a restricted mean or of a difference"


def _variances(fit: SurvFit, reference: int | None = None) -> Variances:
    """A function for the variance of a measure in each group, and its covariance with that in `reference`."""
    if fit.robust and fit.method != "Turnbull":
        return _jackknife_variances(fit, reference)
    if fit.robust and reference is not None:
        cells = _ClusterCells.of(fit)
        if (np.diff(cells.cluster) == 0).any():
            raise InputError("Turnbull curves cannot be compared when a cluster has rows in several groups")
    independent = np.zeros(len(fit._records))
    return lambda measure: (np.maximum(fit._estimate.variance_of(measure.slopes), 0), independent)


class _ClusterCells(NamedTuple):
    """The training rows, divided into cells of one cluster and one group. The cells are in order of cluster."""

    of_row: np.ndarray
    cluster: np.ndarray
    group: np.ndarray

    @classmethod
    def of(cls, fit: SurvFit) -> _ClusterCells:
        rows = fit._rows(_NEEDS_ROWS)
        n_groups = len(fit._records)
        cluster = np.arange(len(rows.y)) if rows.cluster is None else rows.cluster.codes
        keys, of_row = rank_keys(cluster * n_groups + rows.stratum_codes(), (int(cluster.max()) + 1) * n_groups)
        return cls(of_row, keys // n_groups, keys % n_groups)

    def variances(self, by_row: np.ndarray, reference: int | None) -> tuple[np.ndarray, np.ndarray]:
        """From the rows' influences on a measure: its variance in each group, and covariance with `reference`'s."""
        by_cell = np.bincount(self.of_row, by_row)
        on_reference = np.bincount(self.cluster, np.where(self.group == reference, by_cell, 0))
        return np.bincount(self.group, by_cell**2), np.bincount(self.group, by_cell * on_reference[self.cluster])


def _jackknife_variances(fit: SurvFit, reference: int | None) -> Variances:
    """Sums over clusters of the products of their influences. See docs/methods/nonparametric.md."""
    estimate = fit._estimate
    cells = _ClusterCells.of(fit)
    # The fit's own table can have fewer steps, where a subject's rows were joined. Those with events are the same.
    influences = fit._influences()
    table = influences.table
    event_steps = np.flatnonzero(table.n_event)
    own_event_steps = np.flatnonzero(estimate.table.n_event)

    def variances(measure: Measure) -> tuple[np.ndarray, np.ndarray]:
        slopes = np.zeros(len(table.times))
        slopes[event_steps] = np.add.reduceat(measure.slopes * (estimate.survival < 1), own_event_steps)
        return cells.variances(influences.on_log_survival(slopes), reference)

    return variances


def stack(
    strata: Sequence[str], name: str, at: np.ndarray, parts: list[Columns], without: int | None = None
) -> pd.DataFrame:
    """A row for each group and each of `at`."""
    groups = [g for g in range(len(strata)) if g != without]
    index = pd.MultiIndex.from_product([np.array(strata, dtype=object)[groups], at], names=["strata", name])
    return pd.DataFrame({key: np.array([part[key][groups] for part in parts]).T.ravel() for key in parts[0]}, index)


def _wald(
    z: float,
    name: str,
    values: np.ndarray,
    variance: np.ndarray,
    test: bool = True,
    slack: np.ndarray | float = 0.0,
) -> Columns:
    """Wald's limits, and with `test` the p-value. `slack` is the error that no number of rows would remove."""
    error = np.where(np.isnan(values), np.nan, np.sqrt(np.maximum(variance, 0)))
    margin = z * error + slack
    columns = {name: values, "std_err": error, "lower": values - margin, "upper": values + margin}
    if test:
        with np.errstate(divide="ignore", invalid="ignore"):
            score = np.where((np.abs(values) <= slack) & (slack > 0), 0, (np.abs(values) - slack) / error)
        columns["p"] = 2 * ndtr(-score)
    return columns


def _quantile(fit: SurvFit, prob: float) -> Measure:
    if prob == 0:
        return Measure(np.full(len(fit._records), fit.origin), np.zeros(len(fit._estimate.survival)))
    return quantile(fit._estimate, prob)


def _pointwise_variance(fit: SurvFit, measure: Measure) -> np.ndarray:
    """The variance of a measure that depends on one step in each group."""
    estimate = fit._estimate
    return estimate.table.total(measure.slopes**2 * np.where(measure.slopes == 0, 0, estimate.variance))


def quantile_columns(fit: SurvFit, prob: float) -> Columns:
    measure = _quantile(fit, prob)
    lower, upper = fit._quantile_limits(1 - prob) if prob else (measure.values, measure.values)
    error = np.sqrt(_pointwise_variance(fit, measure))
    return {"time": measure.values, "std_err": error, "lower": lower, "upper": upper}


def quantiles(fit: SurvFit, probs: Any) -> pd.DataFrame:
    shares = probabilities("probs", probs)
    return stack(fit.strata, "prob", shares, [quantile_columns(fit, prob) for prob in shares])


def _half_intervals(fit: SurvFit, times: np.ndarray) -> np.ndarray:
    """Half the width of the interval in which each group's curve falls at its time. It is 0 for exact events."""
    estimate = fit._estimate
    if not isinstance(estimate, IntervalEstimate):
        return np.zeros(len(times))
    return estimate.steps.at(estimate.right - estimate.table.times, np.arange(len(times)), times[None])[0]


def quantile_differences(fit: SurvFit, probs: Any, reference: Any) -> pd.DataFrame:
    shares = probabilities("probs", probs)
    base = fit._groups.reference_or_position(reference)
    parts = []
    variances = _variances(fit, base)
    for prob in shares:
        measure = _quantile(fit, prob)
        variance = _pointwise_variance(fit, measure)
        slack = _half_intervals(fit, measure.values)
        variance[(slack > 0) & np.isnan(variance)] = 0  # the data leave no doubt as to which interval it is in
        variance += variance[base] - 2 * variances(measure)[1]
        difference = measure.values - measure.values[base]
        parts.append(_wald(fit._z, "difference", difference, variance, slack=slack + slack[base]))
    return stack(fit.strata, "prob", shares, parts, base)


class Estimated(NamedTuple):
    """For each group: a curve's height or area, its variance, and its covariance with that of a reference group."""

    mean: np.ndarray
    variance: np.ndarray
    covariance: np.ndarray


def _horizons(fit: SurvFit, tau: Any) -> np.ndarray:
    table = fit._estimate.table
    if tau is None:
        unfinished = fit._estimate.survival[table.starts[1:] - 1] > 0
        tau = table.last_times[unfinished].min(initial=table.last_times.max())
    return read_taus(fit, tau, "tau")


def _areas(fit: SurvFit, taus: np.ndarray, curve: int | None, reference: int | None) -> list[Estimated]:
    """Under one `curve` of a `StateEstimate`, or if that is None, under Kaplan-Meier's or Turnbull's."""
    estimate = fit._estimate
    groups = np.arange(estimate.table.n_groups)
    if curve is None:
        variances = _variances(fit, reference)
        measures = [restricted_mean(estimate, fit.origin, np.full(len(groups), tau)) for tau in taus]
        return [Estimated(measure.values, *variances(measure)) for measure in measures]
    assert isinstance(estimate, StateEstimate)
    areas = [estimate.time_in(curve, fit.origin, groups, np.full(len(groups), tau)) for tau in taus]
    if reference is None:
        return [Estimated(*area, np.zeros(len(groups))) for area in areas]
    cells = _ClusterCells.of(fit)
    influences = fit._influences()
    covariances = [cells.variances(influences.at("sojourn", curve, tau)[1], reference)[1] for tau in taus]
    return [Estimated(*area, covariance) for area, covariance in zip(areas, covariances, strict=True)]


def means(fit: SurvFit, tau: Any, curve: int | None = None) -> pd.DataFrame:
    taus = _horizons(fit, tau)
    parts = [_wald(fit._z, "rmst", area.mean, area.variance, test=False) for area in _areas(fit, taus, curve, None)]
    return stack(fit.strata, "tau", taus, parts)


def mean_differences(fit: SurvFit, tau: Any, reference: Any, curve: int | None = None) -> pd.DataFrame:
    base = fit._groups.reference_or_position(reference)
    taus = _horizons(fit, tau)
    parts = [compared(fit._z, *area, base) for area in _areas(fit, taus, curve, base)]
    return stack(fit.strata, "tau", taus, parts, base)


def differences(fit: SurvFit, times: Any, reference: Any, curve: int | None = None) -> pd.DataFrame:
    """Of one `curve` of a `StateEstimate`, or if that is None, of Kaplan-Meier's or Turnbull's."""
    base = fit._groups.reference(reference)
    at = read_times(fit, times)
    estimate = fit._estimate
    table = estimate.table
    has_ended = estimate.survival[table.starts[1:] - 1] == 0
    points = _survival_points(fit, at, base) if curve is None else _state_points(fit, at, curve, base)
    parts = []
    for time, point in zip(at, points, strict=True):
        is_known = has_ended | (time <= table.last_times)
        parts.append(compared(fit._z, np.where(is_known, point.mean, np.nan), point.variance, point.covariance, base))
    return stack(fit.strata, "time", at, parts, base)


def _survival_points(fit: SurvFit, times: np.ndarray, reference: int) -> Iterator[Estimated]:
    estimate = fit._estimate
    if isinstance(estimate, IntervalEstimate):
        raise InputError(
            "Turnbull curves are not known between visits, so they have no difference at a time: "
            "use rmst_difference, or the limits of summary(times)"
        )
    table = estimate.table
    variances = _variances(fit, reference)
    for time in times:
        step, has_begun = table.place(np.arange(table.n_groups), np.full(table.n_groups, time))
        slopes = np.zeros(len(table.times))
        slopes[step[has_begun]] = estimate.survival[step[has_begun]]
        measure = Measure(np.where(has_begun, estimate.survival[step], 1.0), slopes)
        yield Estimated(measure.values, _pointwise_variance(fit, measure), variances(measure)[1])


def _state_points(fit: SurvFit, times: np.ndarray, curve: int, reference: int) -> Iterator[Estimated]:
    cells = _ClusterCells.of(fit)
    influences = fit._influences()
    for time in times:
        values, by_row = influences.at("pstate", curve, time)
        yield Estimated(values, *cells.variances(by_row, reference))


def compared(z: float, mean: np.ndarray, variance: np.ndarray, covariance: np.ndarray, base: int) -> Columns:
    """The differences and ratios of some means to that of the group `base`, with limits at `z` standard errors."""
    columns = _wald(z, "difference", mean - mean[base], variance + variance[base] - 2 * covariance)
    with np.errstate(divide="ignore", invalid="ignore"):
        of_log_ratio = variance / mean**2 + variance[base] / mean[base] ** 2 - 2 * covariance / mean / mean[base]
        logs = _wald(z, "ratio", np.log(mean / mean[base]), of_log_ratio)
    columns["ratio"] = np.exp(logs["ratio"])
    columns["ratio_lower"] = np.exp(logs["lower"])
    columns["ratio_upper"] = np.exp(logs["upper"])
    columns["ratio_p"] = logs["p"]
    return columns
