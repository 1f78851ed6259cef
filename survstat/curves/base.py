"""The one object through which every model predicts."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from survstat.arguments import choice, numbers
from survstat.columns import as_vector, categorize, list_some
from survstat.curves.bands import CONF_TYPES, limits, normal_quantile
from survstat.errors import InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

MAX_CELLS = 500_000_000


def check_cells(rows: int, times: int) -> None:
    """Refuse a rows x times matrix of more than 4 GB."""
    if rows * times > MAX_CELLS:
        raise InputError(
            f"{rows:,} rows at {times:,} times pass the limit of {MAX_CELLS:,} values: "
            "ask for fewer times, or take the rows in batches"
        )


def cause_position(cause: object, causes: tuple[str, ...]) -> int:
    """Where `cause`, a level of the status, is among `causes`."""
    if not causes:
        raise InputError(f"cause={cause!r} was given, but there is only one kind of event")
    levels = categorize(as_vector([cause], "cause")).levels if np.ndim(cause) == 0 and cause is not None else ()  # type: ignore[arg-type]
    if not levels or levels[0] not in causes:
        raise InputError(f"cause must be one of {list_some(causes)}, not {cause!r}")
    return causes.index(levels[0])


class SurvivalCurves(ABC):
    """One survival curve S(t) = P(T > t) for each row, evaluated on demand. A row with missing data gives NaN.

    Times may be numbers or timedeltas (days). `curves[i]`, `curves[a:b]` and `curves[positions or mask]` pick rows.

    Attributes:
        index: The labels of the rows.
        times: The times at which the curves bend or step, or else a grid that spans the data.
        steps: Whether the curves fall in steps.
        causes: With competing risks, their names. S is then the chance of having had none of them.
        subdistribution: Whether the curves know only one of the causes. S is then 1 less its incidence.
    """

    causes: tuple[str, ...] = ()
    subdistribution = False
    steps: ClassVar[bool] = False
    _conf_type = "log"

    # A subclass supplies the five abstract methods. Their arguments are 2-D, with one column if they hold for every
    # row, or else a column for each row; their results have a column for each row.

    def __init__(self, index: pd.Index, times: np.ndarray) -> None:
        self.index, self.times = index, times

    @abstractmethod
    def _survival(self, times: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _density(self, times: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _time_at(self, levels: np.ndarray) -> np.ndarray:
        """The first time at which S is at or below each level."""

    @abstractmethod
    def _area(self, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        """The integral of S between two times, each given as a single row."""

    @abstractmethod
    def _take(self, rows: np.ndarray | slice) -> SurvivalCurves: ...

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

    def _last_estimated(self) -> float:
        """The time past which the curves follow a convention, rather than the model."""
        return np.inf

    def _horizon(self) -> np.ndarray:
        """Where the integral for the mean ends."""
        return np.full((1, 1), np.inf)

    def _negative_part(self, after: np.ndarray) -> np.ndarray:
        """The mean of min(T, 0), where a T that is not past `after` counts as 0."""
        return np.zeros((1, 1))

    def _log_error(self, times: np.ndarray) -> np.ndarray:
        """The standard error of log S."""
        raise InputError("these curves have no standard errors, and so no confidence bands")

    def _shared(self, name: str, values: ArrayLike, durations: bool = True) -> np.ndarray:
        array = numbers(name, values, finite=False, durations=durations)
        if array.ndim > 1 or np.isnan(array).any():
            raise InputError(f"{name} must be one value or a flat list of them, with none missing")
        check_cells(len(self), array.size)
        return array.reshape(-1, 1)

    def _each(self, name: str, values: ArrayLike) -> np.ndarray:
        array = numbers(name, values, finite=False, durations=True)
        if array.ndim > 1 or array.size not in (1, len(self)):
            raise InputError(f"{name} must be one time, or one for each of the {len(self):,} rows, not {array.size:,}")
        return array.reshape(1, -1)

    def survival(self, times: ArrayLike) -> np.ndarray:
        """P(T > t), as rows x times."""
        return self._survival(self._shared("times", times)).T

    def survival_at(self, times: ArrayLike) -> np.ndarray:
        """P(T > t) for each row at a time of its own."""
        return self._survival(self._each("times", times))[0]

    def incidence(self, times: ArrayLike, cause: object = None) -> np.ndarray:
        """P(T <= t), as rows x times. With competing risks and a `cause`, the chance of that event by t."""
        if cause is None:
            return 1 - self.survival(times)
        return self._incidence(self._shared("times", times), cause_position(cause, self.causes)).T

    def cumhaz(self, times: ArrayLike) -> np.ndarray:
        """The cumulative hazard -log S(t), as rows x times."""
        return self._cumhaz(self._shared("times", times)).T

    def density(self, times: ArrayLike) -> np.ndarray:
        """The density -S'(t), as rows x times. Where the curve bends, it is the density just before."""
        return self._density(self._shared("times", times)).T

    def hazard(self, times: ArrayLike) -> np.ndarray:
        """The density divided by S(t), as rows x times. It is NaN after the curve has reached zero."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return self._hazard(self._shared("times", times)).T

    def std_err(self, times: ArrayLike) -> np.ndarray:
        """The standard error of S(t), as rows x times, for models that have one."""
        at = self._shared("times", times)
        with np.errstate(invalid="ignore"):
            return (self._survival(at) * self._log_error(at)).T

    def bands(
        self, times: ArrayLike, level: float = 0.95, conf_type: str | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper pointwise confidence limits of S(t), each as rows x times, for models that have them.

        `conf_type` is the scale on which they are symmetric: "log", "log-log", "plain", "logit" or "arcsin".
        """
        at, scale = self._shared("times", times), choice("conf_type", conf_type or self._conf_type, CONF_TYPES)
        lower, upper = limits(self._survival(at), self._log_error(at), normal_quantile("level", level), scale)
        return lower.T, upper.T

    def incidence_bands(
        self, times: ArrayLike, cause: object, level: float = 0.95, conf_type: str | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper pointwise limits of `incidence(times, cause)`, for models that have them."""
        if cause is not None:
            raise InputError("these curves have no bands for the incidence of one cause")
        lower, upper = self.bands(times, level, conf_type)
        return 1 - upper, 1 - lower

    def quantile(self, q: ArrayLike) -> np.ndarray:
        """The first time by which the event has probability `q`: a value per row, or rows x q for several."""
        shares = self._shared("q", q, durations=False)
        if ((shares < 0) | (shares > 1)).any():
            raise InputError("q must lie between 0 and 1")
        times = self._time_at(1 - shares)
        return times.T if np.ndim(q) else times[0]

    def median(self) -> np.ndarray:
        """The median time of each row."""
        return self.quantile(0.5)

    def mean(self) -> np.ndarray:
        """The mean time of each row. Step curves end with the data, so theirs is restricted to their last time."""
        return self._area(np.zeros((1, 1)), self._horizon())[0]

    def rmst(self, tau: ArrayLike) -> np.ndarray:
        """The restricted mean time E[min(T, tau)] of each row."""
        stop = self._each("tau", tau)
        if (stop < 0).any():
            raise InputError("tau must not be negative")
        return self._area(np.zeros((1, 1)), stop)[0]

    def conditional(self, t0: ArrayLike) -> SurvivalCurves:
        """The curves given T > t0 (one time, or one for each row), on the same clock. NaN where S(t0) is 0."""
        return ConditionalCurves(self, self._each("t0", t0))

    def to_frame(self, times: ArrayLike | None = None) -> pd.DataFrame:
        """S(t) with a row for each of `times` (by default `self.times`) and a column for each curve."""
        at = self._shared("times", self.times if times is None else times)
        table = pd.DataFrame(self._survival(at), pd.Index(at[:, 0], name="time"), self.index, copy=False)
        table.attrs["steps"] = self.steps  # tells plots and metrics how to join the points
        return table

    def plot(self, ax: Axes | None = None, index: ArrayLike | slice | None = None, **options: Any) -> Axes:
        """Draw the curves, by default all of them. The options are those of `plotcurves`."""
        from survstat.plots.curves import plotcurves

        return plotcurves(self, index, ax=ax, **options)

    def plot_incidence(
        self, ax: Axes | None = None, index: int = 0, *, stacked: bool = True, conf_int: bool | float = False
    ) -> Axes:
        """Draw each cause's incidence for one row, by default stacked so that the top is that of any event.

        `conf_int` draws them apart, and shades their 95% bands, or those at its level.
        """
        from survstat.plots.incidence import plot_incidence

        return plot_incidence(self, ax, index, stacked, conf_int)

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, rows: Any) -> SurvivalCurves:
        if isinstance(rows, slice):
            return self._take(rows)
        picked = np.atleast_1d(np.asarray(rows))
        if picked.ndim > 1 or (picked.size and picked.dtype.kind not in "biu"):
            raise InputError("curves are picked by position: with a whole number, a slice, positions or a mask")
        if picked.dtype == bool and len(picked) != len(self):
            raise InputError(f"the mask has {len(picked):,} values, but there are {len(self):,} curves")
        return self._take(picked if picked.size else picked.astype(int))

    def __iter__(self) -> Iterator[SurvivalCurves]:
        return (self[i] for i in range(len(self)))

    def __repr__(self) -> str:
        return f"<SurvivalCurves: {len(self):,} rows, times {self.times[0]:g} to {self.times[-1]:g}>"


class ConditionalCurves(SurvivalCurves):
    """Other curves, given survival to `t0`."""

    def __init__(self, whole: SurvivalCurves, t0: np.ndarray) -> None:
        bends = t0[np.isfinite(t0)] if t0.size == 1 else []
        super().__init__(whole.index, np.union1d(whole.times, bends))
        vars(self).update(steps=whole.steps, causes=whole.causes, subdistribution=whole.subdistribution)
        self._whole, self._t0 = whole, t0
        alive = whole._survival(t0)
        self._alive = np.where(alive > 0, alive, np.nan)

    def _survival(self, times: np.ndarray) -> np.ndarray:
        return np.minimum(self._whole._survival(np.maximum(times, self._t0)) / self._alive, 1)

    def _density(self, times: np.ndarray) -> np.ndarray:
        return self._whole._density(times) * (times > self._t0) / self._alive

    def _hazard(self, times: np.ndarray) -> np.ndarray:
        return np.where(times > self._t0, self._whole._hazard(times), 0 * self._alive)

    def _incidence(self, times: np.ndarray, k: int) -> np.ndarray:
        return (
            self._whole._incidence(np.maximum(times, self._t0), k) - self._whole._incidence(self._t0, k)
        ) / self._alive

    def _last_estimated(self) -> float:
        return self._whole._last_estimated()

    def _horizon(self) -> np.ndarray:
        return np.maximum(self._whole._horizon(), self._t0)

    def _time_at(self, levels: np.ndarray) -> np.ndarray:
        return np.maximum(self._whole._time_at(levels * self._alive), self._t0)

    def _area(self, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        middle = np.clip(self._t0, start, stop)
        return middle - start + self._whole._area(middle, stop) / self._alive

    def _negative_part(self, after: np.ndarray) -> np.ndarray:
        return self._whole._negative_part(np.maximum(after, self._t0)) / self._alive

    def mean(self) -> np.ndarray:
        return super().mean() + self._negative_part(self._t0)[0]

    def rmst(self, tau: ArrayLike) -> np.ndarray:
        return super().rmst(tau) + self._negative_part(self._t0)[0]

    def _take(self, rows: np.ndarray | slice) -> SurvivalCurves:
        return ConditionalCurves(self._whole._take(rows), self._t0 if self._t0.size == 1 else self._t0[:, rows])
