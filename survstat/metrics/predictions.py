"""Predicted survival probabilities, from our curves or from another library's table."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from survstat._util.arguments import require_in_memory
from survstat._util.errors import InputError, UnsuitedError
from survstat.curves import SurvivalCurves
from survstat.curves.arguments import cause_position

CELLS = 8_000_000  # the most values of S that a metric holds at a time
COSTLY_CELLS = 4 * CELLS  # the same, where to hold fewer would mean making costly curves again
_COPIES = 8  # of a block of rows that a metric may hold at once
_ROUNDING = 1e-6  # how far another library's probabilities, perhaps in single precision, may pass 0 or 1


def as_floats(name: str, values: Any) -> np.ndarray:
    """Numbers with NaN for missing, without a copy where they already are."""
    require_in_memory(values, name)
    try:
        if isinstance(values, pd.Series | pd.DataFrame):
            return values.to_numpy(float, na_value=np.nan)
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"{name} must hold numbers, not {type(values).__name__}") from None


class Tabulated:
    """S at some times, as rows x times. Between them it steps, unless it is `linear`; before the first it is 1."""

    _rows_at_once = None

    def __init__(self, times: np.ndarray, values: np.ndarray, linear: bool = False) -> None:
        self.times = times
        self.values = values
        self.steps = not linear

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: np.ndarray | slice) -> Tabulated:
        return Tabulated(self.times, self.values[rows], not self.steps)

    def _look_up(self, rows: Any, times: np.ndarray) -> np.ndarray:
        k = self.times.searchsorted(times, "right") - 1
        values = np.where(k < 0, 1.0, self.values[rows, np.maximum(k, 0)])
        if self.steps:
            return values
        part = np.interp(times, self.times, np.arange(len(self.times))) % 1
        return values + part * (self.values[rows, np.minimum(k + 1, len(self.times) - 1)] - values)

    def survival(self, times: np.ndarray) -> np.ndarray:
        return self.values if np.array_equal(times, self.times) else self._look_up(slice(None), times)

    def survival_at(self, times: np.ndarray) -> np.ndarray:
        return self._look_up(np.arange(len(self)), times)


class OneCause:
    """1 less the incidence of one of competing risks, which a metric can treat as a survival curve."""

    def __init__(self, curves: SurvivalCurves, cause: str) -> None:
        self.all_causes = curves
        self._cause = cause
        self._k = cause_position(cause, curves.causes)
        self._rows_at_once = curves._rows_at_once
        self.steps = curves.steps

    def __len__(self) -> int:
        return len(self.all_causes)

    def __getitem__(self, rows: np.ndarray | slice) -> OneCause:
        return OneCause(self.all_causes[rows], self._cause)

    def survival(self, times: np.ndarray) -> np.ndarray:
        return 1 - self.all_causes._incidence(times[:, None], self._k).T

    def survival_at(self, times: np.ndarray) -> np.ndarray:
        return 1 - self.all_causes._incidence(times[None, :], self._k)[0]


@dataclass(frozen=True, eq=False)
class Since:
    """Curves given that there has been no event of any cause by some time."""

    whole: Curves
    shift: np.ndarray  # by row: less the incidence of the other causes by then
    free: np.ndarray  # the chance of no event by then

    @property
    def _rows_at_once(self) -> int | None:
        return self.whole._rows_at_once

    @property
    def steps(self) -> bool:
        return self.whole.steps

    def __len__(self) -> int:
        return len(self.whole)

    def __getitem__(self, rows: np.ndarray | slice) -> Since:
        return Since(self.whole[rows], self.shift[rows], self.free[rows])

    def _given(self, survival: np.ndarray) -> np.ndarray:
        return ((survival + self.shift) / np.where(self.free > 0, self.free, np.inf)).clip(0, 1)

    def survival(self, times: np.ndarray) -> np.ndarray:
        return self._given(self.whole.survival(times).T).T

    def survival_at(self, times: np.ndarray) -> np.ndarray:
        return self._given(self.whole.survival_at(times))


class Needs(NamedTuple):
    """What a metric will ask of the curves."""

    times: Sequence[np.ndarray] = ()  # sets of times for every row
    own: Sequence[np.ndarray] = ()  # a time for each row
    median: bool = False


@dataclass(frozen=True, eq=False)
class Recorded:
    """Costly curves, with the answers to several metrics' needs. Anything else is asked of the `whole` curves."""

    whole: Curves
    times: np.ndarray
    values: np.ndarray  # times x rows
    own: np.ndarray  # (time, S) x sets x rows
    medians: np.ndarray | None

    @classmethod
    def of(cls, whole: Curves, needs: Sequence[Needs]) -> Recorded:
        """From one pass over the rows. A set of times is left out if there is no room for it."""
        n = len(whole)
        size = whole._rows_at_once or len(whole)
        times = np.zeros(0)
        for wanted in (wanted for need in needs for wanted in need.times):
            more = np.union1d(times, wanted)
            if n * len(more) <= COSTLY_CELLS:
                times = more
        values = np.empty((len(times), n))
        own = np.array([[at for need in needs for at in need.own]] * 2)
        medians = np.empty(n) if any(need.median for need in needs) else None
        for rows in (slice(first, first + size) for first in range(0, n, size)):
            block = whole if n <= size else whole[rows]
            if len(times):
                values[:, rows] = block.survival(times).T
            for at, survival in zip(*own, strict=True):
                survival[rows] = block.survival_at(at[rows])
            if medians is not None:
                assert isinstance(block, SurvivalCurves)
                medians[rows] = block._median()
        return cls(whole, times, values, own.reshape(2, own.shape[1], n), medians)

    @property
    def _rows_at_once(self) -> int | None:
        return self.whole._rows_at_once

    @property
    def steps(self) -> bool:
        return self.whole.steps

    def __len__(self) -> int:
        return len(self.whole)

    def __getitem__(self, rows: np.ndarray | slice) -> Recorded:
        medians = None if self.medians is None else self.medians[rows]
        return Recorded(self.whole[rows], self.times, self.values[:, rows], self.own[..., rows], medians)

    def has(self, times: np.ndarray) -> bool:
        return bool(np.isin(times, self.times).all())

    def survival(self, times: np.ndarray) -> np.ndarray:
        return self.values[self.times.searchsorted(times)].T if self.has(times) else self.whole.survival(times)

    def survival_at(self, times: np.ndarray) -> np.ndarray:
        known = [survival for at, survival in zip(*self.own, strict=True) if np.array_equal(at, times)]
        return known[0] if known else self.whole.survival_at(times)


Curves = SurvivalCurves | Tabulated | OneCause | Since | Recorded


def read_curves(curves: Any, n: int, times: np.ndarray | None, cause: str | None) -> tuple[Curves, np.ndarray]:
    """`curves` for `n` rows, and which of them are missing. An array holds S, or `cause`'s incidence, at `times`."""
    if isinstance(curves, SurvivalCurves):
        if len(curves) != n:
            raise InputError(f"there are {len(curves):,} curves, but y has {n:,} rows")
        return curves if cause is None else OneCause(curves, cause), np.isnan(curves.survival(0.0)[:, 0])
    values = as_floats("curves", curves)
    linear = False
    if isinstance(curves, pd.DataFrame):
        if cause is not None and "steps" in curves.attrs and curves.attrs.get("cause") != cause:
            raise InputError(f"curves is not the incidence of {cause}: predict it with type='incidence' and that cause")
        if curves.shape[1] != n:
            raise InputError(
                f"a frame of curves needs time as its index and a column for each of the {n:,} rows of y, but it is "
                f"{curves.shape[0]:,} x {curves.shape[1]:,}; for rows x times, pass its .to_numpy()"
            )
        times = as_floats("the index of curves", curves.index)
        values = values.T
        linear = not curves.attrs.get("steps", True)
    elif times is None:
        raise UnsuitedError("an array of curves says nothing of its times: give a frame with time as its index")
    elif values.ndim == 1 and len(times) == 1:
        values = values[:, None]
    if values.shape != (n, len(times)):
        raise InputError(f"curves must be rows x times, {n:,} x {len(times):,}, but has the shape {values.shape}")
    if (np.diff(times) < 0).any():
        order = times.argsort()
        times = times[order]
        values = values[:, order]
    low = values.min(initial=0)
    high = values.max(initial=1)
    missing = np.zeros(n, dtype=bool)
    if np.isnan(low):
        missing = np.isnan(values).any(axis=1)
        low = values[~missing].min(initial=0)
        high = values[~missing].max(initial=1)
    if low < -_ROUNDING or high > 1 + _ROUNDING:
        raise InputError(f"curves must hold probabilities, from 0 to 1, but has {low if low < 0 else high:g}")
    is_incidence = cause is not None or getattr(curves, "attrs", {}).get("incidence")
    return Tabulated(times, 1 - values if is_incidence else values, linear), missing


def row_blocks(n: int, width: int) -> list[slice]:
    """Blocks of rows with `width` values each, small enough to leave room for several copies."""
    size = max(CELLS // _COPIES // width, 1)
    return [slice(first, first + size) for first in range(0, n, size)]


def by_rows(curves: Curves, times: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """S at `times`, for a block of rows at a time."""
    blocks = row_blocks(len(curves), len(times))
    for rows in blocks:
        yield rows, (curves if len(blocks) == 1 else curves[rows]).survival(times)


def by_time(curves: Curves, times: np.ndarray) -> Iterator[np.ndarray]:
    """S of all rows, at each of `times` in turn."""
    if isinstance(curves, Recorded) and curves.has(times):
        yield from (curves.values[k] for k in curves.times.searchsorted(times))
        return
    size = max((CELLS if curves._rows_at_once is None else COSTLY_CELLS) // len(curves), 1)
    for first in range(0, len(times), size):
        # Copies, so that the caller's last one does not keep this block alive beside the next.
        yield from map(np.array, curves.survival(times[first : first + size]).T)
