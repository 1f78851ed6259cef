"""Curves of a multi-state model: the chance of being in each state, which may rise and fall."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from survstat._util.arguments import choice
from survstat._util.errors import InputError
from survstat.curves.arguments import Cause, cause_position
from survstat.curves.bands import CONF_TYPES, limits, normal_quantile
from survstat.curves.base import SurvivalCurves
from survstat.curves.deviations import NoCovarianceError
from survstat.curves.intervals import in_blocks, interval_table
from survstat.curves.step import _LEVEL_ROUNDING
from survstat.curves.tail import ContinuedCurves, marks_back
from survstat.data.columns import list_some
from survstat.nonparametric.aalen_johansen import relative

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

Members = tuple[int, ...]  # positions of states, whose chances are added up


def state_position(state: Cause, states: tuple[str, ...]) -> int:
    """Where `state` is among `states`."""
    try:
        return cause_position(state, states)
    except InputError:
        raise InputError(f"state must be one of {list_some(states)}, not {state!r}") from None


class OccupancyCurves(SurvivalCurves):
    """For each row, the chance of being in each state. The `curves` of a multi-state or competing-risks fit return it.

    It has the methods of `SurvivalCurves` too. S(t) is the chance of not yet being in an absorbing state, which is one
    that nobody leaves, and `causes` are those states.

    Attributes
    ----------
    states : tuple of str
        The names of the states.

    See Also
    --------
    survfit : Aalen and Johansen's estimate, by group.
    coxph : Regression on each transition's hazard.

    References
    ----------
    Putter, H., Fiocco, M. and Geskus, R. B. (2007). Tutorial in biostatistics: competing risks and multi-state models.
    Statistics in Medicine 26, 2389-2430.

    Examples
    --------
    >>> import survstat as ss
    >>> data = {"id": [1, 1, 2, 3], "t0": [0, 2, 0, 0], "t1": [2, 5, 3, 6], "to": ["ill", "dead", "dead", "none"]}
    >>> curves = ss.survfit("Surv(t0, t1, factor(to)) ~ 1", data, id="id").curves()[0]
    >>> curves.states, curves.causes
    (('(s0)', 'dead', 'ill'), ('dead',))
    """

    states: tuple[str, ...]

    @abstractmethod
    def _occupancy(self, times: np.ndarray, members: Members) -> np.ndarray:
        """The chance of being in one of these states."""

    @abstractmethod
    def _occupancy_error(self, times: np.ndarray, members: Members) -> np.ndarray:
        """Its standard error."""

    @abstractmethod
    def _time_in(self, tau: np.ndarray, members: Members) -> np.ndarray:
        """The integral of `_occupancy` from `_first_time` up to `tau`, which is a single row."""

    @abstractmethod
    def _time_in_error(self, tau: np.ndarray, members: Members) -> np.ndarray:
        """Its standard error."""

    def _first_time(self) -> float:
        """Where the curves begin."""
        return float(self.times[0])

    def occupancy(self, times: ArrayLike, state: Cause) -> np.ndarray:
        """The chance of being in a state.

        Parameters
        ----------
        times : array-like
            One time, or a flat list of them. Past the last in the data, the chance stays as it was then.
        state : str or number
            One of `states`.

        Returns
        -------
        ndarray
            Rows x times.

        Examples
        --------
        >>> import survstat as ss
        >>> data = {"id": [1, 1, 2, 3], "t0": [0, 2, 0, 0], "t1": [2, 5, 3, 6], "to": ["ill", "dead", "dead", "none"]}
        >>> curves = ss.survfit("Surv(t0, t1, factor(to)) ~ 1", data, id="id").curves()[0]
        >>> curves.occupancy([1, 4, 5], "ill").round(2).tolist()
        [[0.0, 0.33, 0.0]]
        """
        return self._occupancy(self._shared("times", times), self._members(state)).T

    def occupancy_std_err(self, times: ArrayLike, state: Cause) -> np.ndarray:
        """The standard error of `occupancy`.

        Parameters
        ----------
        times : array-like
            One time, or a flat list of them.
        state : str or number
            One of `states`.

        Returns
        -------
        ndarray
            Rows x times.

        Examples
        --------
        >>> import survstat as ss
        >>> data = {"id": [1, 1, 2, 3], "t0": [0, 2, 0, 0], "t1": [2, 5, 3, 6], "to": ["ill", "dead", "dead", "none"]}
        >>> curves = ss.survfit("Surv(t0, t1, factor(to)) ~ 1", data, id="id").curves()[0]
        >>> curves.occupancy_std_err(4, "ill").round(2).item()
        0.27
        """
        return self._occupancy_error(self._shared("times", times), self._members(state)).T

    def occupancy_bands(
        self, times: ArrayLike, state: Cause, level: float = 0.95, conf_type: str | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Pointwise confidence limits of `occupancy`.

        Parameters
        ----------
        times : array-like
            One time, or a flat list of them.
        state : str or number
            One of `states`.
        level : float
            The coverage.
        conf_type : {"log", "log-log", "plain", "logit", "arcsin"}, optional
            The scale on which the limits are symmetric. By default it is the model's own choice.

        Returns
        -------
        lower, upper : ndarray
            Each is rows x times.

        Examples
        --------
        >>> import survstat as ss
        >>> data = {"id": [1, 1, 2, 3], "t0": [0, 2, 0, 0], "t1": [2, 5, 3, 6], "to": ["ill", "dead", "dead", "none"]}
        >>> curves = ss.survfit("Surv(t0, t1, factor(to)) ~ 1", data, id="id").curves()[0]
        >>> lower, upper = curves.occupancy_bands(4, "ill", conf_type="logit")
        >>> lower.round(2).item(), upper.round(2).item()
        (0.04, 0.85)
        """
        scale = choice("conf_type", conf_type or self._conf_type, CONF_TYPES)
        at = self._shared("times", times)
        z = normal_quantile("level", level)
        members = self._members(state)

        def ends(some: SurvivalCurves) -> tuple[np.ndarray, np.ndarray]:
            assert isinstance(some, OccupancyCurves)
            values = some._occupancy(at, members).T
            return limits(values, relative(some._occupancy_error(at, members).T, values), z, scale)

        lower, upper = in_blocks(self, at, ends)
        return lower, upper

    def time_in_state(self, tau: ArrayLike, state: Cause) -> np.ndarray:
        """The mean time spent in a state, from where the curves begin up to `tau`: the area under `occupancy`.

        Parameters
        ----------
        tau : array-like
            One time, or one for each row.
        state : str or number
            One of `states`.

        Returns
        -------
        ndarray
            A value for each row.

        Examples
        --------
        >>> import survstat as ss
        >>> data = {"id": [1, 1, 2, 3], "t0": [0, 2, 0, 0], "t1": [2, 5, 3, 6], "to": ["ill", "dead", "dead", "none"]}
        >>> curves = ss.survfit("Surv(t0, t1, factor(to)) ~ 1", data, id="id").curves()[0]
        >>> curves.time_in_state(6, "ill").round(2).tolist()
        [1.0]
        """
        return self._time_in(self._horizon(tau), self._members(state))[0]

    def time_in_state_interval(self, tau: ArrayLike, state: Cause, level: float = 0.95) -> pd.DataFrame:
        """The mean time in a state, with its standard error and confidence interval.

        The interval is symmetric in the logit of the mean's share of the whole time, and so stays within that.

        Parameters
        ----------
        tau : array-like
            One time, or one for each row.
        state : str or number
            One of `states`.
        level : float
            The coverage.

        Returns
        -------
        DataFrame
            A row for each curve, with the columns `estimate`, `se`, `lower` and `upper`.

        Examples
        --------
        >>> import survstat as ss
        >>> data = {"id": [1, 1, 2, 3], "t0": [0, 2, 0, 0], "t1": [2, 5, 3, 6], "to": ["ill", "dead", "dead", "none"]}
        >>> curves = ss.survfit("Surv(t0, t1, factor(to)) ~ 1", data, id="id").curves()[0]
        >>> curves.time_in_state_interval(6, "ill").round(2).iloc[0].to_dict()
        {'estimate': 1.0, 'se': 0.82, 'lower': 0.17, 'upper': 3.46}
        """
        z = normal_quantile("level", level)
        stop = self._horizon(tau)
        members = self._members(state)
        estimate = self._time_in(stop, members)[0]
        error = self._time_in_error(stop, members)[0]
        span = stop[0] - self._first_time()
        share = relative(estimate, span).clip(0, 1)
        lower, upper = limits(share, relative(error, estimate), z, "logit")
        return interval_table(self.index, estimate, error, lower * span, upper * span)

    def plot_occupancy(
        self, ax: Axes | None = None, index: int = 0, *, stacked: bool = True, conf_int: bool | float = False
    ) -> Axes:
        """Draw the chance of each state for one row.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on; by default those of a new figure.
        index : int
            The position of the row.
        stacked : bool
            Whether to stack the states, so that they fill the height.
        conf_int : bool or float
            Whether to draw them apart and shade their 95% bands, or the level of those.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import survstat as ss
        >>> data = {"id": [1, 1, 2, 3], "t0": [0, 2, 0, 0], "t1": [2, 5, 3, 6], "to": ["ill", "dead", "dead", "none"]}
        >>> curves = ss.survfit("Surv(t0, t1, factor(to)) ~ 1", data, id="id").curves()[0]
        >>> curves.plot_occupancy().get_ylabel()
        'Probability in state'
        """
        from survstat.plots.incidence import plot_occupancy

        return plot_occupancy(self, ax, index, stacked, conf_int)

    def incidence_std_err(self, times: ArrayLike, cause: Cause) -> np.ndarray:
        if cause is None:
            return self.std_err(times)
        return self.occupancy_std_err(times, self.causes[cause_position(cause, self.causes)])

    def _rmst_error(self, tau: np.ndarray) -> np.ndarray:
        """Past the end it needs the tail's, which only curves with deviations have. For others it is NaN there."""
        transient = tuple(k for k, state in enumerate(self.states) if state not in self.causes)
        late = tau > self._end()
        within = self._time_in_error(np.maximum(np.minimum(tau, self._end()), self._first_time()), transient)
        try:
            return np.where(late, super()._rmst_error(tau), within) if late.any() else within
        except NoCovarianceError:
            return np.where(late, np.nan, within)

    def _members(self, state: Cause) -> Members:
        return (state_position(state, self.states),)

    def _horizon(self, tau: ArrayLike) -> np.ndarray:
        stop = self._each("tau", tau)
        first = self._first_time()
        if (np.isinf(stop) | (stop < first)).any():
            raise InputError(f"tau must be finite, and not before {first:g}, where the curves begin")
        return stop


class MultiStateCurves(OccupancyCurves):
    """Step curves of which a subclass gives only the occupancy, and `_take`. S and the incidences follow from it.

    `times` begins where the curves do, and has every time at which any may step. `absorbing` marks some `states`.
    """

    steps = True

    def __init__(self, index: pd.Index, times: np.ndarray, states: tuple[str, ...], absorbing: np.ndarray) -> None:
        super().__init__(index, times)
        self.states = states
        self._absorbing: Members = tuple(np.flatnonzero(absorbing).tolist())
        self._transient: Members = tuple(np.flatnonzero(~absorbing).tolist())
        self.causes = tuple(states[k] for k in self._absorbing)

    def _survival(self, times: np.ndarray) -> np.ndarray:
        return self._occupancy(times, self._transient).clip(0, 1)

    def _incidence(self, times: np.ndarray, k: int) -> np.ndarray:
        return self._occupancy(times, (self._absorbing[k],))

    def _density(self, times: np.ndarray) -> np.ndarray:
        return self._survival(np.nextafter(times, -np.inf)) - self._survival(times)

    def _hazard(self, times: np.ndarray) -> np.ndarray:
        return 1 - self._survival(times) / self._survival(np.nextafter(times, -np.inf))

    def _log_error(self, times: np.ndarray) -> np.ndarray:
        return relative(self._occupancy_error(times, self._transient), self._survival(times))

    def _area(self, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        first = self._first_time()

        def up_to(end: np.ndarray) -> np.ndarray:
            return np.minimum(end, first) + self._time_in(np.maximum(end, first), self._transient)

        return up_to(stop) - up_to(start)

    def _time_at(self, levels: np.ndarray) -> np.ndarray:
        """By bisection over the steps."""
        count = len(self.times)
        low = np.full((len(levels), len(self)), -1)
        high = np.full(low.shape, count)
        unknown = np.zeros(low.shape, dtype=bool)
        for _ in range(count.bit_length()):
            middle = np.clip((low + high) // 2, 0, count - 1)
            survival = self._survival(self.times[middle])
            unknown = np.isnan(survival + levels)
            reached = survival <= levels + _LEVEL_ROUNDING
            low = np.where(reached, low, middle)
            high = np.where(reached, middle, high)
        return np.where(unknown, np.nan, np.append(self.times, np.inf)[high])

    def _end(self) -> np.ndarray:
        return self.times[None, -1:]

    def _tail_marks(self) -> np.ndarray:
        marked = len(self.times) - 1 - marks_back(np.array([[len(self.times) - 1]]))
        return self.times[np.maximum(marked, 0)]

    def _continued(self) -> SurvivalCurves:
        return ContinuedCurves(self)
