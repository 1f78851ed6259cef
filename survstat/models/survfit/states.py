"""What survfit returns for a categorical status."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from survstat._util.report import Sheet, Summary
from survstat.data.rows import Rows
from survstat.models.survfit import display, storage, tables
from survstat.models.survfit.fit import SurvFit
from survstat.nonparametric.aalen_johansen import StateEstimate, relative
from survstat.nonparametric.product_limit import running_sum
from survstat.results.saving import saved

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

START = "(s0)"  # R's name for the state before any event


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AalenJohansenFit(SurvFit):
    """The probability of each state for each group, as `survfit` returns for competing risks.

    It has the methods of a `SurvFit`. `summary`, `table` and `to_frame` have a row for each state, and the restricted
    mean is the mean time spent there. `quantile`, `rmst`, their differences and `hazards` are about the time to any
    event.

    See Also
    --------
    survdiff : Gray's test that groups have the same incidences.
    crr : Regression on a cause's incidence.

    References
    ----------
    Aalen, O. O. and Johansen, S. (1978). An empirical transition matrix for non-homogeneous Markov chains based on
    censored observations. Scandinavian Journal of Statistics 5, 141-150.

    Examples
    --------
    >>> import survstat as ss
    >>> data = {"time": [1, 2, 3, 4, 5], "cause": ["relapse", "death", "censored", "relapse", "censored"]}
    >>> fit = ss.survfit("Surv(time, factor(cause)) ~ 1", data)
    >>> fit.method, fit.states
    ('Aalen-Johansen', ['(s0)', 'death', 'relapse'])
    >>> fit.summary(times=[4]).table["pstate"].round(2).tolist()
    [0.3, 0.2, 0.5]
    >>> fit.table["nevent"].to_dict()
    {'(s0)': 0.0, 'death': 1.0, 'relapse': 2.0}
    """

    kind: ClassVar[str] = "aalen-johansen"

    _estimate: StateEstimate = field(metadata=saved(storage.AALEN_JOHANSEN))

    @property
    def method(self) -> str:
        """The estimator: "Aalen-Johansen"."""
        return "Aalen-Johansen"

    @property
    def states(self) -> list[str]:
        """The state before any event, "(s0)", and then the causes."""
        start = f"{START} " if START in self.causes else START
        return [start, *self.causes]

    @property
    def table(self) -> pd.DataFrame:
        """R's table, with a row for each state of each group: `n`, `nevent`, and the restricted mean time there."""
        return super().table

    def _by_group(self, rmean: tables.Horizon) -> Sheet:
        estimate = self._estimate
        count = len(self._records)
        events = np.add.reduceat(estimate.events, estimate.table.starts[:-1], axis=1)
        columns = {"n": np.tile(self._records, len(self.states)), "nevent": np.append(np.zeros(count), events)}
        if rmean != "none":
            means, variances = estimate.time_in_states(self.origin, tables.horizons(self, rmean))
            columns |= {"rmean": means.ravel(), "se(rmean)": np.sqrt(variances).ravel()}
        groups = [f"{label}, " for label in self.design.strata_levels] or [""]
        return Sheet(columns, [g + state for state in self.states for g in groups], "state")

    def _by_time(self, times: ArrayLike | None, *, censored: bool, extend: bool) -> tables.TimeSheet:
        """A block of rows for each state. The times and counts are those of the curve of any event."""
        estimate = self._estimate
        table = self._estimate.table
        overall = tables.by_time(self, times, censored, extend)
        group = overall.columns.get("strata", np.zeros(len(overall), int))
        step = estimate.steps.search(table.times, group, overall["time"], "right") - 1
        begun = step >= table.starts[group]
        first_of_group = np.diff(group, prepend=-1) > 0
        count = len(self.states)

        def cumulated(values: np.ndarray) -> np.ndarray:
            return np.array([running_sum(row, table.starts)[step] * begun for row in values])

        events = estimate.events[:, step]
        if times is not None:
            totals = cumulated(estimate.events)
            events = np.where(first_of_group, totals, np.diff(totals, prepend=0))
        pstate = np.where(begun, estimate.pstate[:, step], np.eye(count, 1)).ravel()
        errors = np.sqrt(estimate.errors[0][:, step] * begun).ravel()
        lower, upper = self._limits(pstate, relative(errors, pstate) ** 2)
        columns = {
            "time": np.tile(overall["time"], count),
            "state": np.repeat(np.arange(count), len(step)),
            "n_risk": np.tile(overall["n_risk"], count),
            "n_event": np.append(overall["n_event"], events),
            "n_censor": np.tile(overall["n_censor"], count),
            "pstate": pstate,
            "std_err": errors,
            "lower": lower,
            "upper": upper,
            "cumhaz": np.append(overall["cumhaz"], cumulated(estimate.events / table.n_risk)),
        }
        return tables.TimeSheet.of(self, columns, np.tile(group, count), state=self.states)

    def _summary(self, by_time: tables.TimeSheet, by_group: Sheet, rmean: tables.Horizon) -> Summary:
        return display.summarise_states(self, by_time, by_group, rmean)

    def _brief(self) -> Summary:
        return display.brief_states(self)

    def plot(self, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw each cause's cumulative incidence in each group, with bands and the numbers at risk.

        Parameters
        ----------
        ax : Axes, optional
            The axes to draw on; by default those of a new figure. The numbers at risk hang below them, so give a
            figure of your own `layout="constrained"`.
        cause : str or list of str, optional
            The causes to draw; by default all.
        conf_int, risk_table : bool, optional
            Whether to draw the bands, and the numbers at risk. By default they are drawn where there is room.
        times : array-like, optional
            The ticks of the time axis, at which the numbers at risk are shown.
        xlim : (float, float), optional
            The first and the last time to show.
        labels : sequence of str, optional
            A name for each group.
        color : sequence of colours, optional
            One for each group, or if there is only one group, for each cause drawn.

        Returns
        -------
        Axes

        Examples
        --------
        >>> import survstat as ss
        >>> data = {"time": [1, 2, 3, 4, 5], "cause": ["relapse", "death", "censored", "relapse", "censored"]}
        >>> fit = ss.survfit("Surv(time, factor(cause)) ~ 1", data)
        >>> ax = fit.plot(cause="relapse")
        """
        from survstat.plots.competing import plot_states

        return plot_states(self, ax, **options)

    def _cause_risk(self, rows: Rows, k: int) -> np.ndarray:
        lost = self._estimate.time_in_states(self.origin, tables.horizons(self, "common"))[0][k + 1]
        return np.append(lost, np.nan)[self._group_of(rows)]
