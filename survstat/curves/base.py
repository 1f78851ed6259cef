"""The one object through which every model predicts."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from survstat._util.arguments import choice, number, numbers
from survstat._util.errors import ExtrapolationWarning, InputError, warn
from survstat.curves.bands import CONF_TYPES, limits, normal_quantile, upper_limit_near_zero
from survstat.data.columns import as_vector, categorize, list_some
from survstat.nonparametric.aalen_johansen import relative

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

MAX_CELLS = 500_000_000
_BAND_CELLS = 200_000  # rows x times at once: limits need about ten temporary tables
_ROUNDING = 1e-12  # of a time
_MOSTLY = 0.5  # the share of a mean that may lie in the tail without a warning

# A function of some curves, and of the positions of the rows that they stand for. Its result has a column for each.
Statistic = Callable[["SurvivalCurves", np.ndarray], np.ndarray]


def pick_rows(values: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
    """Some rows' part of an argument that has one column for all rows, or one for each."""
    return values if values.shape[1] == 1 else values[:, rows]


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
    steps = False
    _step_width = 0.0  # as a share of its time: more than the rounding within which a step is placed
    _conf_type = "log"
    _least_exact = 1e-6  # below this S, areas and quantiles have too few digits to be divided by it

    # A subclass supplies the five abstract methods. Their arguments are 2-D, with one column if they hold for every
    # row, or else a column for each row; their results have a column for each row.

    def __init__(self, index: pd.Index, times: np.ndarray) -> None:
        self.index = index
        self.times = times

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
        return self

    def _without_errors(self) -> SurvivalCurves:
        """These curves without their standard errors, for which some hold on to all their fit's rows."""
        return self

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

    def _error_of(self, statistic: Statistic) -> np.ndarray:
        """The standard error of any smooth function of the curves."""
        raise InputError("these curves have no standard errors for that: bootstrap_curves gives them")

    def _log_error(self, times: np.ndarray) -> np.ndarray:
        """The standard error of log S."""
        return self._error_of(lambda curves, rows: curves._cumhaz(pick_rows(times, rows)))

    def _warn_of_tail(self, rests: np.ndarray, past: np.ndarray, what: str, cure: str) -> None:
        """Warn of the rows in which `what` mostly `rests` on the curve `past` a time. Both have a column for each."""
        rows = np.broadcast_to(rests.any(axis=0), len(self))
        if rows.any():
            end = np.broadcast_to(past[0], len(self))[rows].min()
            warn(
                f"{what} past time {end:g}, where the data give out, in {rows.sum():,} of {len(self):,} rows. "
                f"That is an extrapolation: {cure}",
                ExtrapolationWarning,
            )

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
            return self._in_blocks(at, lambda some: [(some._survival(at) * some._log_error(at)).T])[0]

    def _in_blocks(self, times: np.ndarray, tables: Callable[[SurvivalCurves], Sequence[np.ndarray]]) -> np.ndarray:
        """tables(self), each of rows x `times`, made for a few rows at a time so that little more memory is needed."""
        size = max(_BAND_CELLS // max(len(times), 1), 1)
        if len(self) <= size:
            return np.asarray(tables(self))
        first = tables(self._take(slice(size)))
        result = np.empty((len(first), len(self), len(times)))
        result[:, :size] = first
        for start in range(size, len(self), size):
            rows = slice(start, start + size)
            result[:, rows] = tables(self._take(rows))
        return result

    def _limits(self, times: np.ndarray, z: float, conf_type: str) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper limits of S, at `z` standard errors."""
        survival = self._survival(times)
        error = self._log_error(times)
        lower, upper = limits(survival, error, z, conf_type)
        if not (survival == 0).any():
            return lower, upper
        cumhaz = self._cumhaz(times)
        underflow = (survival == 0) & ((cumhaz < np.inf) | (times == np.inf))
        return np.where(underflow, 0, lower), np.where(
            underflow, upper_limit_near_zero(cumhaz, error, z, conf_type), upper
        )

    def bands(
        self, times: ArrayLike, level: float = 0.95, conf_type: str | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper pointwise confidence limits of S(t), each as rows x times, for models that have them.

        `conf_type` is the scale on which they are symmetric: "log", "log-log", "plain", "logit" or "arcsin".
        """
        at = self._shared("times", times)
        scale = choice("conf_type", conf_type or self._conf_type, CONF_TYPES)
        z = normal_quantile("level", level)
        lower, upper = self._in_blocks(at, lambda some: [end.T for end in some._limits(at, z, scale)])
        return lower, upper

    def incidence_bands(
        self, times: ArrayLike, cause: object, level: float = 0.95, conf_type: str | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper pointwise limits of `incidence(times, cause)`, for models that have them."""
        if cause is None:
            lower, upper = self.bands(times, level, conf_type)
            return 1 - upper, 1 - lower
        scale = choice("conf_type", conf_type or self._conf_type, CONF_TYPES)
        at = self._shared("times", times)
        z = normal_quantile("level", level)

        def ends(some: SurvivalCurves) -> tuple[np.ndarray, np.ndarray]:
            values = some.incidence(at[:, 0], cause)
            return limits(values, relative(some.incidence_std_err(at[:, 0], cause), values), z, scale)

        lower, upper = self._in_blocks(at, ends)
        return lower, upper

    def incidence_std_err(self, times: ArrayLike, cause: object) -> np.ndarray:
        """The standard error of `incidence(times, cause)`, as rows x times, for models that have one."""
        if cause is None:
            return self.std_err(times)
        at = self._shared("times", times)
        k = cause_position(cause, self.causes)
        return self._error_of(lambda curves, rows: curves._incidence(at, k)).T

    def _levels(self, q: ArrayLike) -> np.ndarray:
        shares = self._shared("q", q, durations=False)
        if ((shares < 0) | (shares > 1)).any():
            raise InputError("q must lie between 0 and 1")
        return 1 - shares

    def quantile(self, q: ArrayLike) -> np.ndarray:
        """The first time by which the event has probability `q`: a value per row, or rows x q for several.

        One that lies in the tail, past the estimated curve, gives an `ExtrapolationWarning`.
        """
        times = self._time_at(self._levels(q))
        in_tail = (times > self._end()) & (times < np.inf)
        self._warn_of_tail(
            in_tail, self._end(), "the quantile lies", "a lower quantile or a restricted mean would need none"
        )
        return times.T if np.ndim(q) else times[0]

    def median(self) -> np.ndarray:
        """The median time of each row."""
        return self.quantile(0.5)

    def mean(self) -> np.ndarray:
        """The mean time of each row. Past its end, a curve counts as going on at the hazard of its last stretch.

        A mean that lies mostly in that tail gives an `ExtrapolationWarning`. A heavy tail can make it infinite.
        """
        forever = np.full((1, 1), np.inf)
        whole = self._continued()
        means = whole._rmst(forever)
        if (self._end() < np.inf).any():
            last = whole._last_events()
            tail = whole._area(np.maximum(last, self._origin()), forever)
            mostly = (tail > _MOSTLY * (means - self._origin())) | (tail == np.inf)
            self._warn_of_tail(mostly, last, "most of the mean lies", "rmst(tau) up to that time would need none")
        return means[0]

    def _tau(self, tau: ArrayLike) -> np.ndarray:
        stop = self._each("tau", tau)
        if (stop < 0).any():
            raise InputError("tau must not be negative")
        return stop

    def rmst(self, tau: ArrayLike) -> np.ndarray:
        """The restricted mean time E[min(T, tau)] of each row.

        A `tau` past the estimated curve uses the tail, as `mean` does, and gives an `ExtrapolationWarning`.
        """
        stop = self._tau(tau)
        beyond = stop > self._end() * (1 + _ROUNDING)
        if beyond.any():
            going_on = self._cumhaz(self._end()) < np.inf
            self._warn_of_tail(beyond & going_on, self._end(), "tau lies", "a lower tau would need none")
        return self._rmst(stop)[0]

    def quantile_interval(self, q: float = 0.5, level: float = 0.95) -> pd.DataFrame:
        """Each row's `q` quantile, by default the median, with its standard error and confidence interval.

        The limits are the times at which the curve passes the limits of S at the quantile (Woodruff 1952).

        Returns
        -------
        pandas.DataFrame
            A row for each curve, with the columns `estimate`, `se`, `lower` and `upper`.

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> ss.mtlr("Surv(time, status) ~ age + sex", lung).curves(lung[:2]).quantile_interval().columns.tolist()
        ['estimate', 'se', 'lower', 'upper']
        """
        z = normal_quantile("level", level)
        estimate = self.quantile(number("q", q))
        lower, upper = self._quantile_limits(estimate, 1 - q, z)
        return self._intervals(estimate, (upper - lower) / (2 * z), lower, upper)

    def _quantile_limits(self, estimate: np.ndarray, level: float, z: float) -> tuple[np.ndarray, np.ndarray]:
        """The limits of the times, `estimate`, at which S falls to `level`."""
        known = np.isfinite(estimate)
        error = self._log_error(np.where(known, estimate, 0)[None])
        low, high = limits(np.full((1, len(self)), level), np.where(known, error, np.nan), z, self._conf_type)
        lower, upper = self._time_at(np.vstack([high, low]))
        return lower, upper

    def rmst_interval(self, tau: ArrayLike, level: float = 0.95) -> pd.DataFrame:
        """Each row's restricted mean time up to `tau`, with its standard error and confidence interval.

        The interval is symmetric in the logit of the mean's share of `tau`, and so stays below `tau`.

        Returns
        -------
        pandas.DataFrame
            A row for each curve, with the columns `estimate`, `se`, `lower` and `upper`.

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> table = ss.mtlr("Surv(time, status) ~ age + sex", lung).curves(lung[:2]).rmst_interval(365)
        >>> bool((table["lower"] < table["estimate"]).all())
        True
        """
        z = normal_quantile("level", level)
        stop = self._tau(tau)
        if np.isinf(stop).any():
            raise InputError("tau must be finite")
        estimate = self.rmst(tau)
        error = self._error_of(lambda curves, rows: curves._rmst(pick_rows(stop, rows)))[0]
        origin = np.minimum(self._origin(), stop)[0]
        span = stop[0] - origin
        share = np.divide(estimate - origin, span, out=np.ones(len(self)), where=span > 0).clip(0, 1)
        lower, upper = limits(share, relative(error, estimate - origin), z, "logit")
        return self._intervals(estimate, error, origin + lower * span, origin + upper * span)

    def _intervals(self, estimate: np.ndarray, error: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame({"estimate": estimate, "se": error, "lower": lower, "upper": upper}, self.index)

    def conditional(self, t0: ArrayLike) -> SurvivalCurves:
        """The curves given T > t0 (one time, or one for each row), on the same clock. NaN where S(t0) is 0.

        Being forecasts, they go on past the estimated curve at the hazard of its last stretch, even if it has steps.
        """
        from survstat.curves.conditional import ConditionalCurves

        return ConditionalCurves(self._continued(), self._each("t0", t0))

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
