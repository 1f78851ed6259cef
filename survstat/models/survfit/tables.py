"""A survfit's numbers as data frames, by time and by group."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from survstat._util.arguments import choice, some_times
from survstat._util.errors import InputError
from survstat._util.grouping import grouped_keys
from survstat._util.report import Sheet
from survstat.curves.arguments import check_cells
from survstat.nonparametric.measures import crossing, restricted_mean
from survstat.nonparametric.product_limit import running_sum
from survstat.nonparametric.risk import RiskTable
from survstat.nonparametric.turnbull import IntervalEstimate

if TYPE_CHECKING:
    from survstat.models.survfit.fit import SurvFit

Horizon = float | str  # the end of a restricted mean, as `read_horizon` gives it


def labels(fit: SurvFit) -> pd.Index:
    return pd.Index(fit.strata, name="strata")


def read_times(fit: SurvFit, times: Any, name: str = "times") -> np.ndarray:
    at = some_times(name, times)
    check_cells(len(fit._records), at.size)
    return at


def read_taus(fit: SurvFit, tau: Any, name: str) -> np.ndarray:
    taus = read_times(fit, tau, name)
    if taus.min() <= fit.origin:
        raise InputError(f"{name} must be after {fit.origin:g}, where the curves begin, but is {taus.min():g}")
    return taus


def read_horizon(fit: SurvFit, rmean: Any) -> Horizon:
    if isinstance(rmean, str):
        return choice("rmean", rmean, ("common", "individual", "none"))
    taus = read_taus(fit, rmean, "rmean")
    if len(taus) > 1:
        raise InputError("rmean must be a single time; fit.rmst takes several")
    return float(taus[0])


def horizons(fit: SurvFit, rmean: Horizon) -> np.ndarray:
    """Where each group's restricted mean ends."""
    last = fit._estimate.table.last_times
    if rmean == "individual":
        return last
    return np.full_like(last, last.max() if rmean == "common" else rmean)


def _variance_of(fit: SurvFit, slopes: np.ndarray) -> np.ndarray:
    """As `Estimate.variance_of`. A robust fit puts the rises of its own variance in place of Greenwood's terms.

    That needs no rows, so a loaded fit and one on Dask have it too.
    """
    estimate = fit._estimate
    table = fit._estimate.table
    if not fit.robust or isinstance(estimate, IntervalEstimate):
        return estimate.variance_of(slopes)
    rises = estimate.variance - table.before(estimate.variance, 0)
    return table.total(running_sum(slopes, table.starts, True) ** 2 * rises)


def by_group(fit: SurvFit, rmean: Horizon) -> Sheet:
    """R's table of each group's counts, restricted mean and median."""
    estimate = fit._estimate
    table = fit._estimate.table
    columns = {"records": fit._records}
    if fit._subjects is None:
        columns["n.max"] = np.maximum.reduceat(table.n_risk, table.starts[:-1])
    else:
        columns["n.id"] = fit._subjects
    columns |= {"n.start": table.n_risk[table.starts[:-1]], "events": table.total(table.n_event)}
    if rmean != "none":
        means, slopes = restricted_mean(estimate, fit.origin, horizons(fit, rmean))
        columns |= {"rmean": means, "se(rmean)": np.sqrt(np.maximum(_variance_of(fit, slopes), 0))}
    columns["median"] = crossing(table, estimate.survival, 0.5, printed=True)
    if fit.conf_type != "none":
        lower, upper = fit._quantile_limits(0.5, printed=True)
        columns |= {f"{fit.conf_int:g}LCL": lower, f"{fit.conf_int:g}UCL": upper}
    return Sheet(columns, fit.strata, "strata")


@dataclass(frozen=True, eq=False, kw_only=True)
class TimeSheet(Sheet):
    """Figures by time, in arrays that nothing else holds. A column that has `levels` holds their codes."""

    levels: dict[str, list[str]]

    @classmethod
    def of(cls, fit: SurvFit, columns: dict[str, np.ndarray], group: np.ndarray, **levels: list[str]) -> TimeSheet:
        if fit.design.strata_levels:
            columns["strata"] = group
            levels["strata"] = fit.strata
        return cls(columns, range(len(group)), levels=levels)

    def frame(self) -> pd.DataFrame:
        coded = {k: pd.Categorical.from_codes(self[k], pd.Index(v), validate=False) for k, v in self.levels.items()}
        return pd.DataFrame(self.columns | coded, copy=False)


class Readings:
    """The groups and times at which curves are read. `SurvFit.summary` describes the arguments.

    Attributes
    ----------
    group, time : numpy.ndarray
    step : numpy.ndarray of int
        The step in force at each, if `begun`.
    """

    def __init__(self, fit: SurvFit, times: Any, censored: bool, extend: bool) -> None:
        table = fit._estimate.table
        self._table = table
        self._asked: tuple[np.ndarray, np.ndarray] | None = None  # the times, and which of them each reading is at
        self._own: np.ndarray | None = None  # whether each is a step, if the fit adds other times to those
        self._every_step = times is None and censored
        self.begun: np.ndarray | None = None  # None if they all have
        if times is None:
            self.step = np.arange(len(table.times)) if censored else np.flatnonzero(table.n_event)
            self.group = table.groups[self.step]
            self.time = table.times[self.step]
            if censored and (fit.time0 or fit._entering is not None):
                self._add_starts(fit)
        else:
            at = np.sort(read_times(fit, times))
            self.group, column = np.nonzero(extend | (at <= table.last_times[:, None]))
            self._asked = (at, column)
            self.time = at[column]
            self.step = table.search(at, "right")[self.group, column] - 1
            self.begun = self.step >= table.starts[self.group]

    def _add_starts(self, fit: SurvFit) -> None:
        """Add the origin, if the fit has `time0`, and the times of entry, if it has those."""
        table = self._table
        groups = [self.group]
        times = [self.time]
        if fit.time0:
            groups.append(np.arange(table.n_groups))
            times.append(np.full(table.n_groups, fit.origin))
        if fit._entering is not None and table.entered is not None:
            shown = fit._entering.any(axis=0) & (table.entered.times >= fit.origin)
            groups.append(table.entered._groups[shown])
            times.append(table.entered.times[shown])
        keys, first = np.unique(grouped_keys(np.concatenate(groups), np.concatenate(times)), return_index=True)
        self.group = keys.real.astype(np.intp)
        self.time = keys.imag
        self._own = first < len(table.times)
        self.step = self._own.cumsum() - 1
        self.begun = self.step >= table.starts[self.group]

    def read(self, values: np.ndarray, initial: np.ndarray | float = 0.0) -> np.ndarray:
        """A curve. `initial` is its value before the first step: one, or one for each reading."""
        return values[self.step] if self.begun is None else np.where(self.begun, values[self.step], initial)

    def since_the_last(self, counts: np.ndarray) -> np.ndarray:
        """The total of some counts by step, since the group's reading before."""
        if self._every_step:
            return counts[self.step] if self._own is None else counts[self.step] * self._own
        return self._rises(self.read(running_sum(counts, self._table.starts)))

    def events(self, counts: np.ndarray) -> np.ndarray:
        """As `since_the_last`, for counts that are 0 at steps with no event."""
        return counts[self.step] if self._asked is None and self._own is None else self.since_the_last(counts)

    def at_risk(self, table: RiskTable) -> np.ndarray:
        """The weight at risk, by a table that has the fit's steps."""
        if self._asked is not None:
            at, column = self._asked
            return table.at_risk(at)[self.group, column]
        return table.n_risk[self.step] if self._own is None else table.at_risk_in(self.group, self.time[None])[0]

    def entering(self, weights: np.ndarray) -> np.ndarray:
        """Of `weights`, by time of entry, the total since the group's reading before."""
        entered = self._table.entered
        assert entered is not None
        cumulated = running_sum(weights, entered.starts)
        totals = entered.at(cumulated, self.group, self.time[None])[0]
        if self._every_step:
            return totals - entered.at(cumulated, self.group, self.time[None], "left")[0]
        return self._rises(totals)

    def _rises(self, totals: np.ndarray) -> np.ndarray:
        return np.where(np.diff(self.group, prepend=-1) > 0, totals, np.diff(totals, prepend=0))


def by_time(fit: SurvFit, times: Any, censored: bool, extend: bool) -> TimeSheet:
    """The curves at `times`, or else at their own steps. `SurvFit.summary` describes the arguments."""
    estimate = fit._estimate
    table = fit._estimate.table
    readings = Readings(fit, times, censored, extend)
    read = readings.read
    group = readings.group
    time = readings.time
    survival = read(estimate.survival, 1.0)
    variance = read(estimate.variance)
    columns = {"time": time, "n_risk": readings.at_risk(table), "n_event": readings.events(table.n_event)}
    columns["n_censor"] = readings.since_the_last(table.n_censor)
    if fit._entering is not None:
        columns["n_enter"] = readings.entering(fit._entering[0])
    with np.errstate(invalid="ignore"):
        columns |= {"surv": survival, "std_err": survival * np.sqrt(variance)}
    curves = fit._interval_curves(group)
    if curves is None:
        lower, upper = fit._limits(survival, variance)
    else:
        (lower,), (upper,) = curves._limits(time[None], fit._z, fit.conf_type)
    columns |= {"lower": lower, "upper": upper}
    columns |= {"cumhaz": read(estimate.cumhaz), "std_chaz": np.sqrt(read(estimate.cumhaz_variance))}
    return TimeSheet.of(fit, columns, group)


def hazards(fit: SurvFit) -> pd.DataFrame:
    estimate = fit._estimate
    table = fit._estimate.table
    step = np.flatnonzero(table.n_event)
    before = table.before(estimate.survival, 1)[step]
    after = estimate.survival[step]
    columns = {"time": table.times[step]}
    if isinstance(estimate, IntervalEstimate):
        columns |= {"left": estimate.left[step], "right": estimate.right[step]}
    n_risk = table.n_risk[step]
    n_event = table.n_event[step]
    if fit.stype == 1:
        hazard = n_event / n_risk
    else:
        hazard = -np.expm1((table.before(estimate.cumhaz, 0) - estimate.cumhaz)[step])
    columns |= {"n_risk": n_risk, "n_event": n_event, "hazard": hazard, "probability": before - after, "surv": after}
    return TimeSheet.of(fit, columns, table.groups[step]).frame()
