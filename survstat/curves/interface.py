"""What a kind of curve supplies, and what it may override. `base.py` builds the public methods on this."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd

from survstat.curves.arguments import pick_rows, shared_values, time_for_each
from survstat.curves.bands import limits, upper_limit_near_zero
from survstat.curves.deviations import Deviation, NoCovarianceError, Query, error_of

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from survstat.curves.base import SurvivalCurves

# A function of some curves, and of the positions of the rows that they stand for. Its result has a column for each.
Statistic = Callable[["SurvivalCurves", np.ndarray], np.ndarray]


class CurveInterface(ABC):
    """A subclass supplies the five abstract methods.

    Their arguments are 2-D, with one column if they hold for every row, or else a column for each row. Their results
    have a column for each row. Curves that end add `_end` and `_tail_marks`. Those with a covariance add
    `_deviations`, from which all standard errors follow, and may override the others where they know a quicker way.
    """

    causes: tuple[str, ...] = ()
    subdistribution = False
    steps = False
    _step_width = 0.0  # as a share of its time: more than the rounding within which a step is placed
    _conf_type = "log"  # the default scale of the bands
    _least_exact = 1e-6  # below this S, areas and quantiles have too few digits to be divided by it

    def __init__(self, index: pd.Index, times: np.ndarray) -> None:
        self.index = index
        self.times = times

    def __len__(self) -> int:
        return len(self.index)

    @abstractmethod
    def _survival(self, times: np.ndarray) -> np.ndarray:
        """S(t)."""

    @abstractmethod
    def _density(self, times: np.ndarray) -> np.ndarray:
        """-S'(t), or for steps the probability of exactly t."""

    @abstractmethod
    def _time_at(self, levels: np.ndarray) -> np.ndarray:
        """The first time at which S is at or below each level."""

    @abstractmethod
    def _area(self, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        """The integral of S between two times, each given as a single row."""

    @abstractmethod
    def _take(self, rows: np.ndarray | slice) -> SurvivalCurves:
        """The curves of some rows, by position."""

    @property
    def _rows_at_once(self) -> int | None:
        """For curves that are costly to make: how many rows to pick, to ask several things of them at least cost."""
        return None

    def _cumhaz(self, times: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return 0.0 - np.log(self._survival(times))

    def _hazard(self, times: np.ndarray) -> np.ndarray:
        return self._density(times) / self._survival(times)

    def _incidence(self, times: np.ndarray, k: int) -> np.ndarray:
        """Of `causes[k]`. Curves with several causes supply their own."""
        return 1 - self._survival(times)

    def _incidence_after(self, t0: np.ndarray, times: np.ndarray, k: int) -> np.ndarray:
        """Of `causes[k]` by `times`, given survival to `t0`, which is no later."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return (self._incidence(times, k) - self._incidence(t0, k)) / self._survival(t0)

    def _end(self) -> np.ndarray:
        """The time past which the curves are not estimated. It is infinite for a model that extrapolates by itself."""
        return np.full((1, 1), np.inf)

    def _tail_marks(self) -> np.ndarray:
        """For curves that have an end: times that fall from there over their last stretch. See `tail.marks_back`."""
        raise NotImplementedError

    def _last_events(self) -> np.ndarray:
        """The time past which the curves rest on few events or none: the start of a final plateau, or else the end."""
        return self._end()

    def _continued(self) -> SurvivalCurves:
        """These curves with their tail, which step curves by themselves lack."""
        return cast("SurvivalCurves", self)

    def _without_errors(self) -> SurvivalCurves:
        """These curves without their standard errors, for which some hold on to all their fit's rows."""
        return cast("SurvivalCurves", self)

    def _origin(self) -> np.ndarray:
        """The time up to which survival is taken for granted."""
        return np.zeros((1, 1))

    def _rmst(self, tau: np.ndarray) -> np.ndarray:
        """The mean of min(T, `tau`), which may be infinite."""
        return self._continued()._area(np.zeros((1, 1)), tau)

    def _median(self) -> np.ndarray:
        """As `median`, without its warning."""
        return self._time_at(np.full((1, 1), 0.5))[0]

    def _negative_part(self, after: np.ndarray) -> np.ndarray:
        """The mean of min(T, 0), where a T that is not past `after` counts as 0."""
        return np.zeros((1, 1))

    def _deviations(self, query: Query) -> Iterator[Deviation]:
        """These curves, moved along each independent direction of their error: see `deviations.py`."""
        raise NoCovarianceError

    def _error_of(self, statistic: Statistic) -> np.ndarray:
        """The standard error of any smooth function of each row's curve."""
        rows = np.arange(len(self))
        return error_of(cast("SurvivalCurves", self), lambda curves: statistic(curves, rows))[1]

    def _log_error(self, times: np.ndarray) -> np.ndarray:
        """The standard error of log S."""
        return self._error_of(lambda curves, rows: curves._cumhaz(pick_rows(times, rows)))

    def _std_err(self, times: np.ndarray) -> np.ndarray:
        """The standard error of S."""
        with np.errstate(invalid="ignore"):
            return self._survival(times) * self._log_error(times)

    def _log_error_since(self, t0: np.ndarray, times: np.ndarray) -> np.ndarray:
        """The standard error of log S less that at `t0`, which is no later."""
        return self._error_of(
            lambda curves, rows: curves._cumhaz(pick_rows(times, rows)) - curves._cumhaz(pick_rows(t0, rows))
        )

    def _rmst_error(self, tau: np.ndarray) -> np.ndarray:
        """The standard error of `_rmst`."""
        return self._error_of(lambda curves, rows: curves._rmst(pick_rows(tau, rows)))

    def _limits(self, times: np.ndarray, z: float, conf_type: str) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper limits of S, at `z` standard errors."""
        survival = self._survival(times)
        error = self._log_error(times)
        lower, upper = limits(survival, error, z, conf_type)
        if not (survival == 0).any():
            return lower, upper
        cumhaz = self._cumhaz(times)
        underflow = (survival == 0) & ((cumhaz < np.inf) | (times == np.inf))
        near_zero = upper_limit_near_zero(cumhaz, error, z, conf_type)
        return np.where(underflow, 0, lower), np.where(underflow, near_zero, upper)

    def _quantile_limits(self, estimate: np.ndarray, level: float, z: float) -> tuple[np.ndarray, np.ndarray]:
        """The limits of the times, `estimate`, at which S falls to `level`."""
        known = np.isfinite(estimate)
        error = self._log_error(np.where(known, estimate, 0)[None])
        low, high = limits(np.full((1, len(self)), level), np.where(known, error, np.nan), z, self._conf_type)
        lower, upper = self._time_at(np.vstack([high, low]))
        return lower, upper

    def _shared(self, name: str, values: ArrayLike) -> np.ndarray:
        """A user's times for every row, checked and laid out as the methods above take them."""
        return shared_values(name, values, len(self))

    def _each(self, name: str, values: ArrayLike) -> np.ndarray:
        """A user's time for each row, likewise."""
        return time_for_each(name, values, len(self))
