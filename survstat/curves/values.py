"""What can be read from any curves: probabilities, hazards, quantiles and means."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from survstat._util.errors import ExtrapolationWarning, warn
from survstat.curves.arguments import Cause, cause_position, horizons, survival_levels
from survstat.curves.deviations import note_quantile
from survstat.curves.interface import CurveInterface

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


_ROUNDING = 1e-12  # a time that passes a curve's end by only this share of it is at the end
_MOSTLY = 0.5  # the share of a mean that may lie in the tail without a warning


class CurveValues(CurveInterface):
    """The methods of `SurvivalCurves` that give estimates."""

    def survival(self, times: ArrayLike) -> np.ndarray:
        """The survival probability S(t) = P(T > t).

        Parameters
        ----------
        times : array-like
            One time, or a flat list of them.

        Returns
        -------
        ndarray
            Rows x times.

        Examples
        --------
        >>> import survstat as ss
        >>> curves = ss.survreg("Surv(time, status) ~ sex", ss.datasets.load("lung")).curves({"sex": [1, 2]})
        >>> curves.survival([180, 365]).round(2).tolist()
        [[0.67, 0.36], [0.79, 0.55]]
        """
        return self._survival(self._shared("times", times)).T

    def survival_at(self, times: ArrayLike) -> np.ndarray:
        """P(T > t) for each row at a time of its own.

        Parameters
        ----------
        times : array-like
            One time, or one for each row.

        Returns
        -------
        ndarray
            A value for each row.

        Examples
        --------
        >>> import survstat as ss
        >>> curves = ss.survreg("Surv(time, status) ~ sex", ss.datasets.load("lung")).curves({"sex": [1, 2]})
        >>> curves.survival_at([180, 365]).round(2).tolist()
        [0.67, 0.55]
        """
        return self._survival(self._each("times", times))[0]

    def incidence(self, times: ArrayLike, cause: Cause = None) -> np.ndarray:
        """The chance of an event by t: P(T <= t), or with competing risks that of one cause.

        Parameters
        ----------
        times : array-like
            One time, or a flat list of them.
        cause : str or number or None
            One of `causes`, or None for any event.

        Returns
        -------
        ndarray
            Rows x times.

        Examples
        --------
        >>> import survstat as ss
        >>> data = {"time": [1, 2, 3, 4, 5], "cause": ["relapse", "death", "none", "relapse", "none"]}
        >>> curves = ss.survfit("Surv(time, factor(cause)) ~ 1", data).curves()[0]
        >>> curves.incidence([1, 4], "relapse").round(2).tolist()
        [[0.2, 0.5]]
        """
        if cause is None:
            return 1 - self.survival(times)
        return self._incidence(self._shared("times", times), cause_position(cause, self.causes)).T

    def cumhaz(self, times: ArrayLike) -> np.ndarray:
        """The cumulative hazard, -log S(t).

        Parameters
        ----------
        times : array-like
            One time, or a flat list of them.

        Returns
        -------
        ndarray
            Rows x times.

        Examples
        --------
        >>> import survstat as ss
        >>> curves = ss.survreg("Surv(time, status) ~ sex", ss.datasets.load("lung")).curves({"sex": [1, 2]})
        >>> curves.cumhaz(365).round(2).tolist()
        [[1.02], [0.6]]
        """
        return self._cumhaz(self._shared("times", times)).T

    def density(self, times: ArrayLike) -> np.ndarray:
        """The density, -S'(t).

        Where a curve bends, it is the density just before. For steps, it is the probability of exactly t.

        Parameters
        ----------
        times : array-like
            One time, or a flat list of them.

        Returns
        -------
        ndarray
            Rows x times.

        Examples
        --------
        >>> import survstat as ss
        >>> curves = ss.survreg("Surv(time, status) ~ sex", ss.datasets.load("lung")).curves({"sex": [1, 2]})
        >>> curves.density(365).round(4).tolist()
        [[0.0013], [0.0012]]
        """
        return self._density(self._shared("times", times)).T

    def hazard(self, times: ArrayLike) -> np.ndarray:
        """The hazard: the density divided by S(t). It is NaN after the curve has reached zero.

        Parameters
        ----------
        times : array-like
            One time, or a flat list of them.

        Returns
        -------
        ndarray
            Rows x times.

        Examples
        --------
        >>> import survstat as ss
        >>> curves = ss.survreg("Surv(time, status) ~ sex", ss.datasets.load("lung")).curves({"sex": [1, 2]})
        >>> curves.hazard(365).round(4).tolist()
        [[0.0037], [0.0022]]
        """
        with np.errstate(divide="ignore", invalid="ignore"):
            return self._hazard(self._shared("times", times)).T

    def quantile(self, q: ArrayLike) -> np.ndarray:
        """The first time by which the event has probability `q`.

        One that lies in the tail, past the estimated curve, gives an `ExtrapolationWarning`.

        Parameters
        ----------
        q : float or array-like
            One probability, or a flat list of them.

        Returns
        -------
        ndarray
            A value for each row, or rows x q for a list. It is infinite where a curve never falls so far.

        Examples
        --------
        >>> import survstat as ss
        >>> curves = ss.survreg("Surv(time, status) ~ sex", ss.datasets.load("lung")).curves({"sex": [1, 2]})
        >>> curves.quantile(0.25).round().tolist()
        [140.0, 208.0]
        """
        if self.steps:
            note_quantile()
        times = self._time_at(survival_levels(q, len(self)))
        in_tail = (times > self._end()) & (times < np.inf)
        _warn_of_tail(
            self, in_tail, self._end(), "the quantile lies", "a lower quantile or a restricted mean would need none"
        )
        return times.T if np.ndim(q) else times[0]

    def median(self) -> np.ndarray:
        """The median time, which is ``quantile(0.5)``.

        Returns
        -------
        ndarray
            A value for each row.

        Examples
        --------
        >>> import survstat as ss
        >>> curves = ss.survreg("Surv(time, status) ~ sex", ss.datasets.load("lung")).curves({"sex": [1, 2]})
        >>> curves.median().round().tolist()
        [272.0, 405.0]
        """
        return self.quantile(0.5)

    def mean(self) -> np.ndarray:
        """The mean time. Past its end, a curve counts as going on at the hazard of its last stretch.

        A mean that lies mostly in that tail gives an `ExtrapolationWarning`. A heavy tail can make it infinite.

        Returns
        -------
        ndarray
            A value for each row.

        Examples
        --------
        >>> import survstat as ss
        >>> curves = ss.survreg("Surv(time, status) ~ sex", ss.datasets.load("lung")).curves({"sex": [1, 2]})
        >>> curves.mean().round().tolist()
        [331.0, 491.0]
        """
        forever = np.full((1, 1), np.inf)
        whole = self._continued()
        means = whole._rmst(forever)
        if (self._end() < np.inf).any():
            last = whole._last_events()
            tail = whole._area(np.maximum(last, self._origin()), forever)
            mostly = (tail > _MOSTLY * (means - self._origin())) | (tail == np.inf)
            _warn_of_tail(self, mostly, last, "most of the mean lies", "rmst(tau) up to that time would need none")
        return means[0]

    def rmst(self, tau: ArrayLike) -> np.ndarray:
        """The restricted mean time, E[min(T, tau)].

        A `tau` past the estimated curve uses the tail, as `mean` does, and gives an `ExtrapolationWarning`.

        Parameters
        ----------
        tau : array-like
            One time, or one for each row.

        Returns
        -------
        ndarray
            A value for each row.

        Examples
        --------
        >>> import survstat as ss
        >>> curves = ss.survreg("Surv(time, status) ~ sex", ss.datasets.load("lung")).curves({"sex": [1, 2]})
        >>> curves.rmst(365).round().tolist()
        [246.0, 286.0]
        """
        stop = horizons(tau, len(self))
        beyond = stop > self._end() * (1 + _ROUNDING)
        if beyond.any():
            going_on = self._cumhaz(self._end()) < np.inf
            _warn_of_tail(self, beyond & going_on, self._end(), "tau lies", "a lower tau would need none")
        return self._rmst(stop)[0]


def _warn_of_tail(curves: CurveInterface, rests: np.ndarray, past: np.ndarray, what: str, cure: str) -> None:
    """Warn of the rows in which `what` mostly `rests` on the curve `past` a time. Both have a column for each."""
    rows = np.broadcast_to(rests.any(axis=0), len(curves))
    if rows.any():
        end = np.broadcast_to(past[0], len(curves))[rows].min()
        warn(
            f"{what} past time {end:g}, where the data give out, in {rows.sum():,} of {len(curves):,} rows. "
            f"That is an extrapolation: {cure}",
            ExtrapolationWarning,
        )
