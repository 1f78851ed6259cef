"""Curves that fall in steps: each row's is a power of its group's."""

import copy
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from survstat.curves.arguments import pick_rows
from survstat.curves.base import SurvivalCurves
from survstat.curves.deviations import AREA_PARTS, STEP, Deviation, Query, by_unit, hazard_moves, note
from survstat.curves.tail import ContinuedCurves, marks_back
from survstat.nonparametric.product_limit import running_sum
from survstat.nonparametric.steps import Steps

_LEVEL_ROUNDING = 1.5e-8  # a curve this close to a level is at it, as in R
_RISK_SPACING = 0.02  # of the log risks at which areas are computed, when there are more rows than that needs
_BLOCK_CELLS = 1_000_000  # of temporary arrays: 8 MB
_RISK_LIMITS = (1e-300, 1e300)  # so that no risk times a cumulative hazard is 0 times infinity


class StepCurves(SurvivalCurves):
    """S(t) = exp(-risk * cumhaz of the row's group), flat after the last time. A group of -1 is a missing row.

    The distribution is discrete, so `density` is the probability of an event at exactly t, and `hazard` is that
    given T >= t. A quantile that a curve never reaches is infinite; one that it sits at is the middle of that
    stretch, as in R. Means and conditional curves go on past the group's last time: see `tail.ContinuedCurves`.
    """

    steps = True
    _by_row: ClassVar[tuple[str, ...]] = ("index", "_group", "_risk")  # the attributes that picking rows cuts

    def __init__(self, baseline: Steps, group: np.ndarray, risk: np.ndarray | None, index: pd.Index) -> None:
        self.index = index
        self._baseline = baseline
        self._group = np.maximum(group, 0)
        self._risk = np.where(group < 0, np.nan, 1.0 if risk is None else np.clip(risk, *_RISK_LIMITS))

    @cached_property
    def times(self) -> np.ndarray:  # type: ignore[override]
        baseline = self._baseline
        used = np.bincount(self._group, minlength=len(baseline.starts) - 1) > 0
        times = baseline.times[used[baseline._groups]] if len(self) else baseline.times
        return np.union1d(times, [min(times.min(), 0.0)])

    def _take(self, rows: np.ndarray | slice) -> Self:
        picked = copy.copy(self)
        vars(picked).pop("times", None)
        vars(picked).update({name: getattr(self, name)[rows] for name in self._by_row})
        return picked

    def _moved(self, baseline: np.ndarray | None = None, scores: np.ndarray | None = None) -> Self:
        """These curves with something added to the `baseline` at each step, or to the rows' log risks."""
        moved = copy.copy(self)
        steps = self._baseline
        if baseline is not None:
            # Rounding must not make a step of a flat stretch, since the tail counts the steps.
            changes = np.zeros(len(baseline), dtype=np.intp)
            for positions in self._falls(), steps.starts[:-1]:
                changes[positions] = positions
            moved._baseline = Steps(steps.times, steps.cumhaz + baseline[np.maximum.accumulate(changes)], steps.starts)
        if scores is not None:
            moved._risk = self._risk * np.exp(scores)
        return moved

    def _baseline_deviations(
        self, variance: np.ndarray, design_effect: np.ndarray | float, query: Query
    ) -> Iterator[Deviation]:
        """Those of a baseline that has this `variance` at each step, which clusters have raised by a `design_effect`.

        The jumps are independent, but for what clusters add: that moves them all together.
        """
        steps = self._baseline
        jumps = Steps(steps.times, variance, steps.starts).increments() / design_effect
        for shift, units in hazard_moves(steps.times, steps._groups, jumps, self._group, query):
            yield Deviation(self._moved(running_sum(shift, steps.starts)), units)
        shared = STEP * np.sqrt(variance * (1 - 1 / design_effect))
        if shared.any():
            for shift, units in by_unit(shared, steps._groups, self._group, query):
                yield Deviation(self._moved(shift), units)

    @staticmethod
    def _link(scaled: np.ndarray) -> np.ndarray:
        """The cumulative hazard, from the risk times the baseline."""
        return scaled

    @staticmethod
    def _unlink(cumhaz: np.ndarray) -> np.ndarray:
        return cumhaz

    def _cumhaz(self, times: np.ndarray, side: str = "right") -> np.ndarray:
        note(times, side=side)
        values = self._baseline.at(self._baseline.cumhaz, self._group, times, side)
        with np.errstate(over="ignore"):
            values *= self._risk
        if np.isnan(times).any():
            np.copyto(values, np.nan, where=np.isnan(times))
        return self._link(values)

    def _survival(self, times: np.ndarray) -> np.ndarray:
        values = self._cumhaz(times)
        return np.exp(np.negative(values, out=values), out=values)

    def _density(self, times: np.ndarray) -> np.ndarray:
        return np.exp(-self._cumhaz(times, "left")) - self._survival(times)

    def _hazard(self, times: np.ndarray) -> np.ndarray:
        return 0.0 - np.expm1(self._cumhaz(times, "left") - self._cumhaz(times))

    def _time_at(self, levels: np.ndarray) -> np.ndarray:
        baseline = self._baseline
        ends = self._baseline.starts[self._group + 1]
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            targets = self._unlink(-np.log(levels)) / self._risk
        reached = baseline.search(baseline.cumhaz, self._group, targets * (1 - _LEVEL_ROUNDING), "left")
        passed = baseline.search(baseline.cumhaz, self._group, targets * (1 + _LEVEL_ROUNDING), "right")
        first = baseline.times[np.minimum(reached, ends - 1)]
        last = baseline.times[np.minimum(passed, ends - 1)]
        times = np.where(reached < ends, np.where(levels > 0, (first + last) / 2, first), np.inf)
        origin = np.minimum(baseline.times[baseline.starts[self._group]], 0)
        return np.where(np.isnan(targets), np.nan, np.where(levels < 1, times, origin))

    def _by_group(self, times: np.ndarray) -> np.ndarray:
        """Times x groups, as an argument for the rows."""
        return pick_rows(times, self._group)

    def _end(self) -> np.ndarray:
        return self._by_group(self._baseline.times[None, self._baseline.starts[1:] - 1])

    def _falls(self) -> np.ndarray:
        """The positions of the baseline's steps at which the curves fall."""
        cumhaz = self._baseline.cumhaz
        firsts = self._baseline.starts[:-1]
        before = np.roll(cumhaz, 1)
        before[firsts] = 0
        return np.flatnonzero(cumhaz > before)

    def _tail_marks(self) -> np.ndarray:
        times = self._baseline.times
        starts = self._baseline.starts
        falls = self._falls()
        bounds = falls.searchsorted(starts)
        marked = bounds[1:] - 1 - marks_back(np.diff(bounds)[None])
        origins = np.minimum(times[starts[:-1]], 0)
        marks = np.where(marked >= bounds[:-1], times[np.append(falls, 0)[marked]], origins)
        marks[0] = times[starts[1:] - 1]
        return self._by_group(marks)

    def _continued(self) -> SurvivalCurves:
        return ContinuedCurves(self)

    def _area(self, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        note(np.append(start, stop), AREA_PARTS)
        baseline = self._baseline
        out = np.full(len(self), np.nan)
        start = np.broadcast_to(start[0], len(self))
        stop = np.broadcast_to(stop[0], len(self))
        known = np.flatnonzero(~np.isnan(self._risk + start) & ~np.isnan(stop))
        known = known[self._group[known].argsort(kind="stable")]
        if not len(known):
            return out[None, :]
        for rows in np.split(known, np.flatnonzero(np.diff(self._group[known])) + 1):
            group = self._group[rows[0]]
            part = slice(baseline.starts[group], baseline.starts[group + 1])
            risk = self._risk[rows]
            out[rows] = _areas(baseline.times[part], baseline.cumhaz[part], self._link, risk, start[rows], stop[rows])
        return out[None, :]


def _cubic_weights(u: np.ndarray) -> np.ndarray:
    """Lagrange's weights on the nodes -1, 0, 1 and 2, for points `u` between 0 and 1."""
    a = u + 1
    b = u - 1
    c = u - 2
    return np.array([-u * b * c / 6, a * b * c / 2, -a * u * c / 2, a * u * b / 6])


def _areas(
    times: np.ndarray,
    cumhaz: np.ndarray,
    link: Callable[[np.ndarray], np.ndarray],
    risk: np.ndarray,
    start: np.ndarray,
    stop: np.ndarray,
) -> np.ndarray:
    """The integral of exp(-link(risk * cumhaz)) from `start` to `stop`, for rows of one group.

    It is smooth in the log risk. So, rather than cost rows x times, it is interpolated (cubic, to about 1e-9 of
    the range) from a grid of risks, unless the rows have fewer risks than that grid.
    """
    nodes, node = np.unique(risk, return_inverse=True)
    shares = np.ones((1, len(risk)))
    position = np.log(risk) / _RISK_SPACING
    below = np.floor(position)
    grid = np.unique(np.add.outer(np.unique(below), np.arange(-1, 3)))
    if len(grid) < len(nodes):
        nodes = np.exp(grid * _RISK_SPACING)
        node = grid.searchsorted(below) - 1
        shares = _cubic_weights(position - below)

    # Piece k is the stretch before times[k]; the last piece has no end, and is measured from the last time.
    cumhaz = np.concatenate([[0.0], cumhaz])
    ends = np.append(times, times[-1])
    endless = (stop == np.inf) & (start < stop)
    first = times.searchsorted(start, "right")
    last = times.searchsorted(stop, "right")
    to_first = ends[first] - np.where(np.isinf(start), times[-1], start)
    to_last = ends[last] - np.where(np.isinf(stop), times[-1], stop)
    out = np.zeros(len(risk))
    size = max(_BLOCK_CELLS // len(cumhaz), 1)
    widths = np.diff(ends)
    order = node.argsort(kind="stable")
    sorted_nodes = node[order]
    for low in range(0, len(nodes), size):
        with np.errstate(over="ignore"):
            height = np.exp(-link(nodes[low : low + size, None] * cumhaz))
        after = np.zeros_like(height)  # the area from the end of each piece to the last time
        np.cumsum((height[:, 1:] * widths)[:, ::-1], axis=1, out=after[:, -2::-1])
        for offset, share in enumerate(shares):
            rows = order[slice(*sorted_nodes.searchsorted([low - offset, low + size - offset]))]
            j = node[rows] + offset - low
            a = first[rows]
            b = last[rows]
            area = after[j, a] - after[j, b] + height[j, a] * to_first[rows] - height[j, b] * to_last[rows]
            out[rows] += share[rows] * area
    return np.where(endless & (cumhaz[-1] < np.inf), np.inf, out)
