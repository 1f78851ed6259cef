"""What survfit returns for a categorical status."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from survstat._util.report import Sheet, Summary
from survstat.curves.arguments import Cause
from survstat.curves.occupancy import state_position
from survstat.data.rows import Rows
from survstat.data.surv import Surv
from survstat.data.types import Data
from survstat.fitting.absorption import Histories
from survstat.fitting.multistate import transition_table
from survstat.losses.concordance import Concordance
from survstat.models.survfit import contrasts, display, storage, tables
from survstat.models.survfit.course import sources
from survstat.models.survfit.fit import SurvFit
from survstat.models.survfit.groups import GroupName
from survstat.models.survfit.influence import Influences, StateInfluences
from survstat.nonparametric.aalen_johansen import StateEstimate, relative
from survstat.nonparametric.chain import Course
from survstat.nonparametric.product_limit import running_sum
from survstat.results.codecs import Text
from survstat.results.fit import Env
from survstat.results.saving import Reader, require, saved

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

_MULTI_STATE_FORMAT = 3  # the first version of the saved format that names states


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AalenJohansenFit(SurvFit):
    """The probability of each state for each group, as `survfit` returns for competing risks and multi-state models.

    It has the methods of a `SurvFit`. `summary`, `table` and `to_frame` have a row for each state, and the restricted
    mean is the mean time spent there. `curves` are `OccupancyCurves`. `quantile`, `rmst` and their differences are
    about the time to any absorbing state, which is one that nobody leaves.

    In `to_frame`, `n_risk` and `n_censor` count those in the state, and `n_event` those who enter it. With competing
    risks, every state has the counts at risk and censored of the first, which has all the events; and there is the
    `cumhaz` of each.

    Attributes
    ----------
    influence_pstate : DataFrame or None
        If `survfit` was asked for the `influence`: that of each cluster, or else of each row, on the probabilities.
        There is a column for each row of `to_frame`. It is not saved.

    See Also
    --------
    survdiff : Gray's test that groups have the same incidences.
    survcheck : Checks the rows of a multi-state model.
    crr : Regression on a cause's incidence.

    Notes
    -----
    By default the curves begin at the first time of entry, from the shares of the subjects who enter then. If subjects
    enter at different times and in different states, they begin at the first transition, from the shares of those at
    risk then. A given `p0` adds nothing to the errors. The variance is the infinitesimal jackknife's, so weights count
    as sampling weights. Cumulative hazards of transitions have no standard errors.

    Rows x states, and times x kinds of transition, may each be 50 million, and rows may be at risk in up to 40 states.
    ``stype=2``, ``ctype=2``, ``robust=False`` and Dask are refused. Without `id`, rows that start just as others end in
    events are refused, since they would count as new subjects. Where coarse times leave doubt, there is only a warning.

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

    influence_pstate: pd.DataFrame | None = None
    _estimate: StateEstimate = field(metadata=saved(storage.AalenJohansen()))
    _transitions: np.ndarray | None = field(metadata=saved(storage.TRANSITIONS, absent=None))  # `StateRows.counts`
    _course: Course | None = None  # that of the training rows
    # For a multi-state model, by `column_name`:
    _id_column: str | None = field(default=None, metadata=saved(Text(), absent=None))
    _istate_column: str | None = field(default=None, metadata=saved(Text(), absent=None))

    @property
    def method(self) -> str:
        """The estimator: "Aalen-Johansen"."""
        return "Aalen-Johansen"

    @property
    def states(self) -> list[str]:
        """Those that are only started in, which without `istate` is "(s0)", and then the levels of the status."""
        return list(self._estimate.states)

    @property
    def p0(self) -> pd.DataFrame:
        """The probability of each state where the curves begin, with a row for each group."""
        return pd.DataFrame(
            self._estimate.initial.T, tables.labels(self), pd.Index(self.states, name="state"), copy=True
        )

    @property
    def transitions(self) -> pd.DataFrame:
        """The number of transitions from each state to each, and of subjects censored in each, with no weights."""
        return transition_table(self._estimate.states, self._counts)

    @property
    def _counts(self) -> np.ndarray:
        if self._transitions is not None:
            return self._transitions
        estimate = self._estimate  # an older file has only the weighted counts
        counts = np.zeros((len(self.states), len(self.states) + 1), dtype=np.intp)
        counts[*estimate.pairs] = estimate.events.sum(axis=1).round()
        counts[estimate.occupied, -1] = estimate.censored.sum(axis=1).round()
        return counts

    @property
    def table(self) -> pd.DataFrame:
        """R's table, with a row for each state of each group: `n`, `nevent`, and the restricted mean time there."""
        return super().table

    def _arrivals(self, k: int) -> np.ndarray:
        """The weight that enters a state at each step."""
        estimate = self._estimate
        return estimate.events[estimate.pairs[1] == k].sum(axis=0)

    def _by_group(self, rmean: tables.Horizon) -> Sheet:
        estimate = self._estimate
        events = [estimate.table.total(self._arrivals(k)) for k in range(len(self.states))]
        columns = {"n": np.tile(self._records, len(self.states)), "nevent": np.concatenate(events)}
        if rmean != "none":
            means, variances = estimate.time_in_states(self.origin, tables.horizons(self, rmean))
            columns |= {"rmean": means.ravel(), "se(rmean)": np.sqrt(variances).ravel()}
        groups = [f"{label}, " for label in self.design.strata_levels] or [""]
        return Sheet(columns, [g + state for state in self.states for g in groups], "state")

    def _by_time(self, times: ArrayLike | None, *, censored: bool, extend: bool) -> tables.TimeSheet:
        """A block of rows for each state."""
        estimate = self._estimate
        readings = tables.Readings(self, times, censored, extend)
        group = readings.group
        states = range(len(self.states))
        pstate = np.concatenate([readings.read(estimate.pstate[k], estimate.initial[k, group]) for k in states])
        variances = [readings.read(estimate.errors[0, k], estimate.initial_variance[k, group]) for k in states]
        errors = np.sqrt(np.concatenate(variances))
        lower, upper = self._limits(pstate, relative(errors, pstate) ** 2)
        columns = {"time": np.tile(readings.time, len(states)), "state": np.repeat(states, len(group))}
        columns |= {name: counts.ravel() for name, counts in self._counts_by_time(readings).items()}
        columns |= {"pstate": pstate, "std_err": errors, "lower": lower, "upper": upper}
        if estimate.is_competing:
            cumhaz = [estimate.cumhaz, *(running_sum(row, estimate.table.starts) for row in estimate.hazards())]
            columns["cumhaz"] = np.concatenate([readings.read(row) for row in cumhaz])
        return tables.TimeSheet.of(self, columns, np.tile(group, len(states)), state=self.states)

    def _counts_by_time(self, readings: tables.Readings) -> dict[str, np.ndarray]:
        """Each is states x readings."""
        estimate = self._estimate
        shape = (len(self.states), len(readings.time))
        at_risk = np.zeros(shape)
        censored = np.zeros(shape)
        events = np.array([readings.events(self._arrivals(k)) for k in range(shape[0])])
        for row, k in enumerate(estimate.occupied):
            shown = slice(None) if estimate.is_competing else k
            at_risk[shown] = readings.at_risk(estimate.table_of(row))
            censored[shown] = readings.since_the_last(estimate.censored[row])
        if estimate.is_competing:
            events[0] = readings.events(estimate.table.n_event)
        counts = {"n_risk": at_risk, "n_event": events, "n_censor": censored}
        if self._entering is not None:
            counts["n_enter"] = np.zeros(shape)
            counts["n_enter"][: len(self._entering)] = [readings.entering(row) for row in self._entering]
        return counts

    def hazards(self) -> pd.DataFrame:
        """The discrete hazard at each time with events: of each transition, or with competing risks, of any event.

        Returns
        -------
        DataFrame
            For a multi-state model, a row for each transition and each time at which it is made: `time`, `from`, `to`,
            `n_risk`, `n_event`, the `hazard`, Nelson and Aalen's `cumhaz` and, with groups, `strata`. For competing
            risks it is that of `SurvFit.hazards`, and `to_frame` has each cause's `cumhaz`.

        Examples
        --------
        >>> import survstat as ss
        >>> data = {"id": [1, 1, 2, 3], "t0": [0, 2, 0, 0], "t1": [2, 5, 3, 6], "to": ["ill", "dead", "dead", "none"]}
        >>> fit = ss.survfit("Surv(t0, t1, factor(to)) ~ 1", data, id="id")
        >>> fit.hazards()[["time", "from", "to", "hazard"]].round(2)
           time  from    to  hazard
        0   3.0  (s0)  dead    0.50
        1   2.0  (s0)   ill    0.33
        2   5.0   ill  dead    1.00
        """
        estimate = self._estimate
        if estimate.is_competing:
            return super().hazards()
        table = estimate.table
        hazards = estimate.hazards()
        cumhaz = np.array([running_sum(row, table.starts) for row in hazards]).reshape(hazards.shape)
        transition, step = np.nonzero(estimate.events)
        leaves, enters = estimate.pairs[:, transition]
        columns = {
            "time": table.times[step],
            "from": leaves,
            "to": enters,
            "n_risk": estimate.at_risk[estimate.occupied.searchsorted(leaves), step],
            "n_event": estimate.events[transition, step],
            "hazard": hazards[transition, step],
            "cumhaz": cumhaz[transition, step],
        }
        levels = dict.fromkeys(("from", "to"), self.states)
        return tables.TimeSheet.of(self, columns, table.groups[step], **levels).frame()

    def rmst(self, tau: ArrayLike | None = None, *, state: Cause = None) -> pd.DataFrame:
        """The restricted mean time in a state: the area under its curve, from `origin` up to `tau`.

        Parameters
        ----------
        tau : float or array-like, optional
            The ends. By default, the last time at which every group's curve is known.
        state : str or number, optional
            One of `states`. By default it is the time before any absorbing state.

        Returns
        -------
        DataFrame
            A row for each group and `tau`: `rmst`, its `std_err`, and Wald's limits `lower` and `upper`.

        Examples
        --------
        >>> import survstat as ss
        >>> data = {"id": [1, 1, 2, 3], "t0": [0, 2, 0, 0], "t1": [2, 5, 3, 6], "to": ["ill", "dead", "dead", "none"]}
        >>> fit = ss.survfit("Surv(t0, t1, factor(to)) ~ 1", data, id="id")
        >>> fit.rmst(6, state="ill")["rmst"].round(2).tolist(), fit.rmst(6)["rmst"].round(2).tolist()
        ([1.0], [4.67])
        """
        return contrasts.means(self, tau, self._curve_of(state))

    def rmst_difference(
        self, tau: ArrayLike | None = None, reference: GroupName = None, *, state: Cause = None
    ) -> pd.DataFrame:
        """Each group's restricted mean time in a state, against that of a reference group.

        Parameters
        ----------
        tau : float or array-like, optional
            The ends. By default, the last time at which every group's curve is known.
        reference : str, number or tuple, optional
            As in `SurvFit.rmst_difference`.
        state : str or number, optional
            One of `states`. By default it is the time before any absorbing state.

        Returns
        -------
        DataFrame
            As that of `SurvFit.rmst_difference`.

        Examples
        --------
        >>> import survstat as ss
        >>> data = {"time": [1, 2, 3, 4], "cause": ["relapse", "death", "relapse", "censored"], "arm": list("aabb")}
        >>> fit = ss.survfit("Surv(time, factor(cause)) ~ arm", data)
        >>> fit.rmst_difference(4, state="relapse")["difference"].tolist()
        [-1.0]
        """
        return contrasts.mean_differences(self, tau, reference, self._curve_of(state))

    def difference(self, times: ArrayLike, reference: GroupName = None, *, state: Cause = None) -> pd.DataFrame:
        """Each group's probability of a state at some landmark times, against that of a reference group.

        Parameters
        ----------
        times : float or array-like
            The landmarks. One that is after a group's follow-up gives NaN.
        reference : str, number or tuple, optional
            As in `SurvFit.difference`.
        state : str or number, optional
            One of `states`, such as a cause, for its cumulative incidence. By default it is any that is not absorbing.

        Returns
        -------
        DataFrame
            As that of `SurvFit.difference`.

        Examples
        --------
        >>> import survstat as ss
        >>> data = {"time": [1, 2, 3, 4], "cause": ["relapse", "death", "relapse", "censored"], "arm": list("aabb")}
        >>> fit = ss.survfit("Surv(time, factor(cause)) ~ arm", data)
        >>> fit.difference(2, state="relapse")["difference"].tolist()
        [-0.5]
        """
        return contrasts.differences(self, times, reference, self._curve_of(state))

    def _curve_of(self, state: Cause) -> int:
        return self._estimate.surviving if state is None else state_position(state, self._estimate.states)

    def _summary(self, by_time: tables.TimeSheet, by_group: Sheet, rmean: tables.Horizon) -> Summary:
        return display.summarise_states(self, by_time, by_group, rmean)

    def _brief(self) -> Summary:
        return display.brief_states(self)

    def plot(self, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw the probability of each state in each group, with bands and the numbers at risk.

        Parameters
        ----------
        ax : Axes, optional
            The axes to draw on; by default those of a new figure. The numbers at risk hang below them, so give a
            figure of your own `layout="constrained"`.
        state : str or list of str, optional
            The states to draw. By default all, but for "(s0)". With competing risks it may be called `cause`.
        conf_int, risk_table : optional
            As in `SurvFit.plot`. By default they are drawn where there is room.
        pvalue : float or GrayTest, optional
            A test of these groups to show, from `survdiff`.
        hazard_ratio : Fit, optional
            A regression for one cause, as from `crr`, whose ratios for these groups are shown.
        times : array-like, optional
            The ticks of the time axis, at which the numbers at risk are shown.
        xlim : (float, float), optional
            The first and the last time to show.
        labels : sequence or mapping, optional
            A name for each group, in order or by level.
        color : sequence or mapping, optional
            One for each group, or if there is only one group, for each state drawn.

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

    def plot_transitions(self, ax: Axes | None = None) -> Axes:
        """Draw a box for each state and an arrow for each kind of transition, with their numbers.

        Parameters
        ----------
        ax : Axes, optional
            The axes to draw on; by default those of a new figure.

        Returns
        -------
        Axes

        Examples
        --------
        >>> import survstat as ss
        >>> data = {"id": [1, 1, 2, 3], "t0": [0, 2, 0, 0], "t1": [2, 5, 3, 6], "to": ["ill", "dead", "dead", "none"]}
        >>> ax = ss.survfit("Surv(t0, t1, factor(to)) ~ 1", data, id="id").plot_transitions()
        """
        from survstat.plots.states import plot_transitions

        return plot_transitions(self._estimate.states, self._counts, ax)

    def _influences(self) -> Influences:
        rows = self._rows("the rows' influence")
        assert self._course is not None
        return StateInfluences(rows, self._course)

    def _histories(self, rows: Rows) -> Histories:
        """Those of the training rows."""
        source = sources(rows)
        return Histories(rows.y, rows.factor("id"), np.zeros(len(rows), dtype=np.intp) if source is None else source)

    def _response_of(self, newdata: Data | None, env: Env) -> Surv:
        estimate = self._estimate
        y = super()._response_of(newdata, env)
        if estimate.is_competing:
            return y
        rows = self._rows_of(newdata, env)
        if newdata is None:
            histories = self._histories(rows)
        else:
            names = {"id": self._id_column, "istate": self._istate_column}
            histories = Histories.read(replace(rows, y=y), newdata, names, estimate.states, "survfit")
        is_mixture = (estimate.initial.max(axis=0) < 1).any()  # such curves are for a subject in any starting state
        return histories.outcomes(estimate.absorbing, None if is_mixture else estimate.initial.T)

    def _tying_columns(self) -> list[str]:
        return [self._id_column] if self._id_column else []

    def _concordance_of(self, rows: Rows) -> Concordance:
        if self._estimate.is_competing:
            return super()._concordance_of(rows)
        y = self._histories(rows).outcomes(self._estimate.absorbing)
        return super()._concordance_of(replace(rows, y=y).take(np.flatnonzero(~y.isna())))

    def _mean_times(self, curve: int, rows: Rows) -> np.ndarray:
        """The restricted mean time under a curve, in each row's group."""
        ends = tables.horizons(self, "common")
        means = self._estimate.time_in(curve, self.origin, np.arange(len(ends)), ends)[0]
        return np.append(means, np.nan)[rows.stratum_codes()]

    def _risk(self, rows: Rows) -> np.ndarray:
        return -self._mean_times(self._estimate.surviving, rows)

    def _cause_risk(self, rows: Rows, k: int) -> np.ndarray:
        return self._mean_times(self.states.index(self.causes[k]), rows)

    @property
    def _format_version(self) -> int:
        return super()._format_version if storage.is_plain(self._estimate) else _MULTI_STATE_FORMAT

    def _check_saved(self, file: Reader) -> None:
        super()._check_saved(file)
        count = len(self.states)
        require(self._counts.shape == (count, count + 1), "its transitions do not match its states")
        require(self._entering is None or len(self._entering) <= count, "its entries do not match its states")
