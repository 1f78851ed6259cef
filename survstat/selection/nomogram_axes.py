"""The scales of a nomogram: where each value of a variable lies, and each probability."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from survstat._util.arguments import as_list, numbers
from survstat._util.errors import InputError, UnsuitedError
from survstat._util.ticks import monotone_pieces, round_ticks
from survstat.data.columns import CATEGORICAL, as_vector, categorize
from survstat.data.table import take_values
from survstat.selection.additive import AdditiveScore

MOST_AXES = 40  # that fit on a page
FULL_SCALE = 100  # the points of the strongest variable
DECIMALS = 12  # of a probability: the rest are rounding
_ROUND_DIGITS = 7  # a value with no more is shown whole
_DIGITS = 4  # that are shown of any other, or more to reach its first decimal
_GAP = 0.055  # between ticks, as a share of the page's width: room for four digits
_FEW_VALUES = 8  # a number with no more gets a tick at each
_GRID = 400  # values at which a continuous variable is followed
_SPAN = (0.01, 0.99)  # its quantiles that are shown, so that outliers do not set the scale
_END_SHIFT = 0.02  # of that span, by which an end may move to be a round number
_HELD = (0.1, 0.5, 0.9)  # those at which it is held, where it interacts with another
_MOST_LEVELS = 30
_MARGIN = 0.001  # of the span of the probabilities: none nearer to 0 or 1 is marked
_LOW_TICKS = (0.1, 0.05, 0.02, 0.01)  # of S: the scale is too tight there for even steps, but not for some of these
_ROUNDING = 1e-9  # of points, and of probabilities


class Axis(NamedTuple):
    """One line of a nomogram."""

    variable: str
    given: dict[str, Any]  # the values of those that it interacts with
    values: list[Any]  # at the ticks
    points: np.ndarray  # of the ticks
    span: tuple[float, float]  # of the line, in points


class _Variable(NamedTuple):
    name: str
    column: Any  # the values at which it is followed, as the fit reads them
    values: list[Any]  # and as they are shown
    is_continuous: bool
    ticks: np.ndarray | None = None  # the user's own, on a continuous scale
    typical: Sequence[float] = ()  # or else a few of its values

    def held(self) -> _Variable:
        """At the few values for which another variable gets an axis."""
        if not self.is_continuous:
            return self
        values = self.ticks
        if values is None:
            values = np.unique([float(shown(value)) for value in self.typical])
        return _Variable(self.name, values, values.tolist(), False)


def _read_variable(score: AdditiveScore, name: str, given: Any) -> _Variable:
    vector = score.table.column(name)
    if vector.kind not in CATEGORICAL | {"number", "logical"}:
        raise UnsuitedError(f"a nomogram needs numbers or levels, but {name} has {vector.describe()}")
    if given is not None and not as_list(given):
        raise InputError(f"values has none for {name}")
    known = vector.values[score.complete]
    distinct, first = np.unique(known, return_index=True)
    if vector.kind != "number":
        column = (
            take_values(score.table.raw(name), score.complete[first]) if given is None else pd.Series(as_list(given))
        )
        if len(column) > _MOST_LEVELS:
            raise InputError(f"{name} has {len(column):,} levels, too many for a nomogram: choose some with values=")
        return _Variable(name, column, categorize(as_vector(column, name)).strings().tolist(), False)
    is_continuous = len(distinct) > _FEW_VALUES and name not in score.categorised
    if given is not None:
        ticks = np.unique(numbers(f"values of {name}", given))
        grid = np.union1d(ticks, np.linspace(ticks[0], ticks[-1], _GRID)) if is_continuous else ticks
        return _Variable(name, grid, grid.tolist(), is_continuous and len(ticks) > 1, ticks)
    known = known[~np.isnan(known)]
    values = np.unique(np.quantile(known, np.linspace(*_SPAN, _GRID), method="inverted_cdf"))
    is_spread = is_continuous and len(values) > _FEW_VALUES  # nearly all rows may have one value, as a dose of 0
    values = _with_round_ends(values, known) if is_spread else np.unique(known)
    typical = np.quantile(known, _HELD, method="inverted_cdf").tolist()
    return _Variable(name, values, values.tolist(), is_continuous, typical=typical)


def _with_round_ends(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The rising `values`, from and to the roundest numbers that are near their ends and within those `known`."""
    reach = _END_SHIFT * np.ptp(values)
    ends = []
    for end in values[[0, -1]]:
        rounded = (float(f"{end:.{digits}g}") for digits in range(2, _ROUND_DIGITS))
        ends.append(next((x for x in rounded if abs(x - end) <= reach and known.min() <= x <= known.max()), end))
    low, high = ends
    return np.unique(np.append(values.clip(low, high), ends))


class Group:
    """Variables that interact. That with the most values has an axis for each combination of the others' values.

    Attributes
    ----------
    scores : ndarray
        Combinations x the values of that variable.
    """

    def __init__(self, score: AdditiveScore, names: list[str], values: Mapping[str, Any]) -> None:
        variables = [_read_variable(score, name, values.get(name)) for name in names]
        self._score = score
        self._along = max(variables, key=lambda each: (each.is_continuous, each.name not in values, len(each.values)))
        self._held = [each.held() for each in variables if each is not self._along]
        self._shape = tuple(len(each.values) for each in (*self._held, self._along))
        if math.prod(self._shape[:-1]) > MOST_AXES:
            raise InputError(f"the interaction of {', '.join(names)} needs too many axes: choose fewer with values=")
        self.scores = score(self.columns(np.arange(math.prod(self._shape)))).reshape(-1, self._shape[-1])
        if not np.isfinite(self.scores).all():
            raise InputError(f"the formula is undefined at some of the values of {', '.join(names)}")

    def columns(self, cells: np.ndarray) -> dict[str, Any]:
        """The variables, at some positions in the flattened `scores`."""
        places = np.unravel_index(cells, self._shape)
        return {
            each.name: take_values(each.column, at) for each, at in zip((*self._held, self._along), places, strict=True)
        }

    def axes(self, points_per_unit: float) -> Iterator[Axis]:
        along = self._along
        points = (self.scores - self.scores.min()) * points_per_unit
        for row, places in enumerate(np.ndindex(self._shape[:-1])):
            given = {each.name: each.values[place] for each, place in zip(self._held, places, strict=True)}
            is_stepped = len(np.unique(points[row].round(DECIMALS))) <= _FEW_VALUES and along.ticks is None
            if not along.is_continuous or is_stepped:
                yield Axis(along.name, given, *_levels(along.values, points[row]), _span(points[row]))
                continue
            for piece in monotone_pieces(points[row], _ROUNDING):
                ticks = self._ticks(along.column[piece], points[row, piece])
                others = self.columns(np.full(len(ticks), row * self._shape[-1]))
                placed = (self._score(others | {along.name: ticks}) - self.scores.min()) * points_per_unit
                yield Axis(along.name, given, ticks.tolist(), placed, _span(points[row, piece]))

    def _ticks(self, values: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Those of a piece of a continuous axis. It has one at each end, unless there is one near."""
        own = self._along.ticks
        gap = _GAP * FULL_SCALE
        if own is None:
            ticks = round_ticks(values, points, gap, whole=not (self._along.column % 1).any())
        else:
            ticks = own[(own >= values[0]) & (own <= values[-1])]
        if len(ticks) < 2:
            return values[[0, -1]] if own is None else np.union1d(ticks, values[[0, -1]])
        near = np.abs(np.interp(ticks[[0, -1]], values, points) - points[[0, -1]]) < gap
        return np.union1d(ticks, values[[0, -1]][~near])


def _span(points: np.ndarray) -> tuple[float, float]:
    return float(points.min()), float(points.max())


def shown(value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    if value != float(f"{value:.{_ROUND_DIGITS}g}"):
        value = round(value, 1) if abs(value) >= 10 ** (_DIGITS - 1) else float(f"{value:.{_DIGITS}g}")
    return np.format_float_positional(value + 0.0, trim="-")


def _levels(values: list[Any], points: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """The ticks of a discrete axis. A run of numbers with equal points, as `cut` makes, is one tick."""
    if len(values) <= _FEW_VALUES or not isinstance(values[0], float):
        return values, points
    runs = [list(run) for _, run in groupby(range(len(values)), key=lambda k: round(points[k] / _ROUNDING))]
    if len(runs) > _MOST_LEVELS:
        raise InputError("a variable that the formula uses as levels has too many: choose some with values=")
    labels = [
        values[run[0]] if len(run) == 1 else f"{shown(values[run[0]])} to {shown(values[run[-1]])}" for run in runs
    ]
    return labels, points[[run[0] for run in runs]]


def probability_axes(
    score: AdditiveScore, groups: list[Group], times: np.ndarray, points_per_unit: float
) -> Iterator[tuple[str, int, np.ndarray, np.ndarray]]:
    """For each stratum and position in `times`: those, round values of S, and the total points that give them."""
    path = _rising_path(groups)
    scores = score(path)
    most = (scores[-1] - scores[0]) * points_per_unit
    for stratum, members in score.strata.items():
        in_stratum = path | score.columns(members[:1].repeat(len(scores)), score.stratifiers)
        tried = [in_stratum, score.some_rows(members)]
        totals = (np.concatenate([score(columns) for columns in tried]) - scores[0]) * points_per_unit
        survival = np.concatenate([score.curves(columns).survival(times) for columns in tried])
        for k, time in enumerate(times):
            ticks, placed = _probability_ticks(totals, survival[:, k], most)
            if not len(ticks):
                where = f" of {stratum}" if stratum else ""
                raise InputError(f"the probability at time {time:g} is the same for every row{where}")
            yield stratum, k, ticks, placed


def _rising_path(groups: list[Group]) -> dict[str, Any]:
    """Rows from the least score to the greatest, in which each group in turn runs through all its values."""
    steps = np.arange(sum(group.scores.size for group in groups))
    columns: dict[str, Any] = {}
    for group in groups:
        columns |= group.columns(group.scores.ravel().argsort()[steps.clip(0, group.scores.size - 1)])
        steps -= group.scores.size
    return columns


def _probability_ticks(totals: np.ndarray, survival: np.ndarray, most: float) -> tuple[np.ndarray, np.ndarray]:
    """Round values of S, and the total points from 0 to `most` that give them, from those of some rows."""
    order = totals.argsort()
    totals = totals[order]
    survival = survival[order]
    if (np.diff(survival) > _ROUNDING).any():
        raise UnsuitedError("a nomogram needs curves that depend on the covariates through one score, and these do not")
    known = (survival > 0) & (survival < 1) & (totals >= -_ROUNDING) & (totals <= most + _ROUNDING)
    if not known.any() or np.ptp(survival[known]) < _ROUNDING:
        return np.empty(0), np.empty(0)

    def total_at(probability: np.ndarray) -> np.ndarray:  # exact under proportional hazards
        return np.interp(np.log(-np.log(probability)), np.log(-np.log(survival[known])), totals[known])

    low, high = survival[known][[-1, 0]]
    margin = _MARGIN * (high - low)
    hazards = np.geomspace(-np.log(max(low, margin)), -np.log(min(high, 1 - margin)), _GRID)
    grid = np.exp(-hazards).round(DECIMALS)
    ticks = round_ticks(grid, total_at(grid), _GAP * most)
    for tick in _LOW_TICKS:
        if len(ticks) and low <= tick < ticks[0] and np.ptp(total_at(np.array([tick, ticks[0]]))) >= _GAP * most:
            ticks = np.append(tick, ticks)
    return ticks, total_at(ticks)
