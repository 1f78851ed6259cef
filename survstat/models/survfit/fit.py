"""The result of survfit."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from survstat._util.report import Sheet, Summary
from survstat.curves import SurvivalCurves
from survstat.curves.bands import limits, normal_quantile
from survstat.curves.estimated import IntervalCurves, curves_of
from survstat.formula import Design
from survstat.models.survfit import contrasts, display, storage, tables
from survstat.nonparametric.estimate import Estimate
from survstat.nonparametric.logrank import logrank_of_table
from survstat.nonparametric.measures import crossing, restricted_mean
from survstat.nonparametric.turnbull import IntervalEstimate
from survstat.results.fit import Fit
from survstat.results.hypotheses import ChiSquare
from survstat.results.rows import Rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

MOST_TESTED = 28  # groups


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SurvFit(Fit):
    """A survival curve for each group.

    Attributes:
        conf_int, conf_type, stype, ctype: As given to `survfit`.
        robust: Whether the variance is the infinitesimal jackknife's.
        origin: Where the curves and restricted means begin: `start_time`, or else 0 or any earlier time in the data.
        thinned: Whether a step stands for several times, as in a fit on Dask that has too many to keep.
    """

    kind: ClassVar[str] = "survfit"

    conf_int: float
    conf_type: str
    stype: int
    ctype: int
    robust: bool
    origin: float
    thinned: bool = False
    _formula: str  # as the user wrote it; the design has the variables inside strata()
    _terms: tuple[str, ...]
    _estimate: Estimate
    _records: np.ndarray
    _subjects: np.ndarray | None

    @property
    def formula(self) -> str:
        return self._formula

    @property
    def terms(self) -> list[str]:
        """The variables that make the groups."""
        return list(self._terms)

    @property
    def strata(self) -> list[str]:
        """The labels of the groups. A single curve is "all"."""
        return list(self.design.strata_levels or ["all"])

    @property
    def method(self) -> str:
        if isinstance(self._estimate, IntervalEstimate):
            return "Turnbull"
        return "Kaplan-Meier" if self.stype == 1 else "Nelson-Aalen" if self.ctype == 1 else "Fleming-Harrington"

    @property
    def table(self) -> pd.DataFrame:
        """R's table, with a row for each group: its counts, restricted mean, and median with confidence limits."""
        return self._table.frame()

    @cached_property
    def _table(self) -> Sheet:
        return tables.by_group(self, "common")

    def summary(
        self, times: ArrayLike | None = None, *, censored: bool = False, extend: bool = False, rmean: Any = "common"
    ) -> Summary:
        """The curves, as `.table`, and the groups' medians and restricted means, as `.groups`.

        Args:
            times: Where to read the curves; by default at each event. Events are then counted since the time before.
            censored: Whether the default times include those with censoring only.
            extend: Whether to keep `times` that are after a group's follow-up.
            rmean: The end of the restricted mean: a time, "common" for the last time in any group, "individual" for
                each group's own, or "none".
        """
        groups = self._table if isinstance(rmean, str) and rmean == "common" else tables.by_group(self, rmean)
        return display.summarise(self, tables.by_time(self, times, censored, extend), groups, rmean)

    def to_frame(self) -> pd.DataFrame:
        """The curves at every time in the data, censored ones too."""
        return tables.by_time(self, None, True, False).frame()

    def at_risk(self, times: ArrayLike) -> pd.DataFrame:
        """The number at risk, with a row for each group and a column for each time."""
        at = tables.read_times(self, times)
        return pd.DataFrame(self._estimate.table.at_risk(at), tables.labels(self), pd.Index(at, name="time"))

    def hazards(self) -> pd.DataFrame:
        """At each time with events, the `probability` of the event just then, and the `hazard`: that given T >= t.

        A Turnbull estimate adds the ends, `left` and `right`, of the interval in which the probability lies.
        """
        return tables.hazards(self)

    def quantile(self, probs: ArrayLike = (0.25, 0.5, 0.75)) -> pd.DataFrame:
        """The `time` by which the event has each probability, with `std_err`, `lower` and `upper`; NaN if unreached."""
        return contrasts.quantiles(self, probs)

    def quantile_difference(self, probs: ArrayLike = 0.5, reference: str | int = 0) -> pd.DataFrame:
        """Each group's quantiles less those of `reference` (a label or position), with Wald intervals and p-values."""
        return contrasts.quantile_differences(self, probs, reference)

    def rmst(self, tau: ArrayLike | None = None) -> pd.DataFrame:
        """The restricted mean time up to each `tau`, with `std_err`, `lower` and `upper`.

        By default `tau` is the last time at which every group's curve is known.
        """
        return contrasts.means(self, tau)

    def rmst_difference(self, tau: ArrayLike | None = None, reference: str | int = 0) -> pd.DataFrame:
        """The `difference` and `ratio` of each group's restricted mean to that of `reference` (a label or position)."""
        return contrasts.mean_differences(self, tau, reference)

    def plot(self, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw the curves with bands, censor marks, the numbers at risk and the log-rank p-value.

        Args:
            ax: The axes to draw on; by default those of a new figure.
            fun: "surv", "event" for 1 - S, "cumhaz", or "cloglog" for log(-log S) against log time.
            conf_int, mark_time, risk_table, pvalue: Whether to draw each. By default they are drawn where they apply
                and there is room.
            times: The ticks of the time axis, at which the numbers at risk are shown.
            xlim: The first and the last time to show.
            labels, color: One for each group.
        """
        from survstat.plots.survfit import plot_survfit

        return plot_survfit(self, ax, **options)

    def __repr__(self) -> str:
        return display.brief(self).as_text()

    def _repr_html_(self) -> str:
        return display.brief(self).as_html()

    @property
    def _z(self) -> float:
        return normal_quantile("conf_int", self.conf_int)

    def _limits(self, survival: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.conf_type == "none":
            return np.full(survival.shape, np.nan), np.full(survival.shape, np.nan)
        return limits(survival, np.sqrt(variance), self._z, self.conf_type)

    @cached_property
    def _band(self) -> tuple[np.ndarray, np.ndarray]:
        """The confidence limits at every step."""
        return self._limits(self._estimate.survival, self._estimate.variance)

    def _interval_curves(self, group: np.ndarray) -> IntervalCurves | None:
        """The curves of these groups, if they are Turnbull's and have limits."""
        if not isinstance(self._estimate, IntervalEstimate) or self.conf_type == "none":
            return None
        return IntervalCurves(self._estimate, group, pd.RangeIndex(len(group)), self.conf_type)

    def _interval_band(self, group: int) -> tuple[np.ndarray, np.ndarray]:
        """The times at which a Turnbull curve's band can change, and its lower and upper limit from each to the next.

        The band allows for a fall being anywhere in its interval, so it changes at their ends and not at the steps.
        """
        estimate = self._estimate
        curves = self._interval_curves(np.array([group]))
        assert isinstance(estimate, IntervalEstimate)
        assert curves is not None
        steps = slice(*estimate.table.starts[group : group + 2])
        ends = np.concatenate([estimate.left[steps], estimate.right[steps], estimate.table.times[steps]])
        times = np.append(self.origin, np.unique(ends[np.isfinite(ends) & (ends > self.origin)]))
        between = np.append((times[:-1] + times[1:]) / 2, times[-1])
        return times, np.array(curves.bands(between, self.conf_int))[:, 0]

    def _quantile_limits(self, level: float, printed: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """For each group, the times at which the band's two edges fall to `level`."""
        lower, upper = (crossing(self._estimate.table, edge, level, printed=printed) for edge in self._band)
        groups = np.arange(len(self._records))
        curves = self._interval_curves(groups)
        return (lower, upper) if curves is None else curves._brackets.widened(lower, upper, groups)

    @cached_property
    def _logrank_p(self) -> float | None:
        """The p-value that the plot shows, if the test applies. It comes from the table, so a loaded fit has it."""
        table = self._estimate.table
        if self.robust or self.thinned or self.method == "Turnbull" or not 2 <= table.n_groups <= MOST_TESTED:
            return None
        test = logrank_of_table(table)
        return ChiSquare(test.chisq, test.df).pvalue if test.df else None

    def _group_of(self, rows: Rows) -> np.ndarray:
        return np.zeros(len(rows.index), dtype=np.intp) if rows.strata is None else rows.strata.codes

    def _curves(self, rows: Rows) -> SurvivalCurves:
        conf_type = "log" if self.conf_type == "none" else self.conf_type
        return curves_of(self._estimate, self._group_of(rows), rows.index, conf_type)

    def _risk(self, rows: Rows) -> np.ndarray:
        means = restricted_mean(self._estimate, self.origin, tables.horizons(self, "common")).values
        return np.append(-means, np.nan)[self._group_of(rows)]

    def _ranking(self, rows: Rows) -> tuple[np.ndarray, None]:
        return self._risk(rows), None

    def _state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return storage.encode(self)

    @classmethod
    def _restore(cls, values: dict[str, Any], arrays: dict[str, np.ndarray], design: Design) -> dict[str, Any]:
        return storage.decode(values, arrays, design)
