"""How curves go on past the last time that they were estimated for."""

from functools import cached_property

import numpy as np

from survstat.curves.arguments import pick_rows
from survstat.curves.base import SurvivalCurves
from survstat.curves.wrapped import WrappedCurves

_TAIL_SHARE = 3  # the tail's hazard comes from one in this many of a curve's steps or bins: the last
_LEAST_TAIL_STEPS = 5  # where there are so many. A bin has several events, so one will do
_TAIL_MARKS = 8  # the parts into which that stretch is cut, to average its hazard
_PLATEAU = 0.75  # if its last few steps take more than this share of the stretch's time, they alone are the stretch


def marks_back(count: np.ndarray, least: int = _LEAST_TAIL_STEPS) -> np.ndarray:
    """For curves of `count` steps (1 x curves), how many steps before the last each mark of the last stretch lies.

    The marks are evenly spread over its events, from its end to its start, at which any spare ones stay.
    """
    stretch = np.maximum(np.ceil(count / _TAIL_SHARE), np.minimum(count - 1, least))
    spacing = np.maximum(stretch / _TAIL_MARKS, 1)
    return np.minimum(np.arange(_TAIL_MARKS + 1)[:, None] * spacing, stretch).astype(np.intp)


class ContinuedCurves(WrappedCurves):
    """Curves that are flat past their end, continued at each row's mean hazard over their last stretch.

    That hazard is the cumulative hazard from the stretch's start to each of its marks, summed, over the same sum of
    the times. So the last few events, which few rows were at risk for, count for little. Each of several causes keeps
    its share of the stretch's events.
    """

    def _take(self, rows: np.ndarray | slice) -> "ContinuedCurves":
        return ContinuedCurves(self._inner._take(rows))

    def _around(self, inner: SurvivalCurves, rows: np.ndarray) -> SurvivalCurves:
        return ContinuedCurves(inner)

    @cached_property
    def _marks(self) -> np.ndarray:
        """The times of the last stretch, from its end back. After a plateau, the earlier hazard is not brought back."""
        marks = self._inner._tail_marks()
        return np.maximum(marks, np.where(self._has_plateau(marks), marks[1], -np.inf))

    @staticmethod
    def _has_plateau(marks: np.ndarray) -> np.ndarray:
        return (marks[0] - marks[1] > _PLATEAU * (marks[0] - marks[-1])) & (marks[1] > marks[-1])

    def _last_events(self) -> np.ndarray:
        marks = self._inner._tail_marks()
        unfinished = self._inner._cumhaz(marks[:1]) < np.inf
        return np.where(self._has_plateau(marks) & unfinished, marks[1], marks[0])

    @cached_property
    def _tail(self) -> tuple[np.ndarray, np.ndarray]:
        """The cumulative hazard at the end, and the hazard from there on. It is 0 for a curve that has reached 0."""
        marks = self._marks
        cumhaz = self._inner._cumhaz(marks)
        with np.errstate(divide="ignore", invalid="ignore"):
            rate = np.maximum(cumhaz - cumhaz[-1], 0).sum(axis=0) / (marks - marks[-1]).sum(axis=0)
        return cumhaz[:1], np.where(np.isfinite(rate + cumhaz[:1]), rate, 0)

    def _added_hazard(self, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        """The tail's cumulative hazard between two times."""
        rate = self._tail[1]
        with np.errstate(invalid="ignore", over="ignore"):
            return np.where(rate > 0, rate * np.maximum(stop - np.maximum(start, self._end()), 0), 0)

    def _cumhaz(self, times: np.ndarray) -> np.ndarray:
        values = self._inner._cumhaz(times)
        late = (times > self._end()).any(axis=1)
        if late.any():
            values[late] += self._added_hazard(self._end(), times[late])
        return values

    def _survival(self, times: np.ndarray) -> np.ndarray:
        values = self._inner._survival(times)
        late = (times > self._end()).any(axis=1)
        if late.any():
            values[late] *= np.exp(-self._added_hazard(self._end(), times[late]))
        return values

    def _log_error_since(self, t0: np.ndarray, times: np.ndarray) -> np.ndarray:
        is_late = times > self._end()
        late = is_late.any(axis=1)
        errors = self._inner._log_error_since(t0, times)
        if late.any():
            errors[late] = np.where(is_late[late], super()._log_error_since(t0, times[late]), errors[late])
        return errors

    def _hazard(self, times: np.ndarray) -> np.ndarray:
        values = self._inner._hazard(times)
        late = times > self._end()
        if not late.any():
            return values
        at_end, rate = self._tail
        return np.where(late, np.where(at_end < np.inf, rate, np.nan), values)

    def _density(self, times: np.ndarray) -> np.ndarray:
        values = self._inner._density(times)
        late = times > self._end()
        return np.where(late, self._tail[1] * self._survival(times), values) if late.any() else values

    def _cause_share(self, k: int) -> np.ndarray:
        if len(self.causes) < 2:
            return np.ones((1, 1))
        marks = self._marks
        parts = [self._inner._incidence_after(marks[-1:], marks[:-1], cause) for cause in range(len(self.causes))]
        totals = np.sum(parts, axis=1, keepdims=True)
        total = totals.sum(axis=0)
        return np.divide(totals[k], total, out=np.zeros(total.shape), where=total > 0)

    def _incidence(self, times: np.ndarray, k: int) -> np.ndarray:
        values = self._inner._incidence(times, k)
        if (times > self._end()).any():
            failed = -np.expm1(-self._added_hazard(self._end(), times))
            values += np.exp(-self._tail[0]) * failed * self._cause_share(k)
        return values

    def _incidence_after(self, t0: np.ndarray, times: np.ndarray, k: int) -> np.ndarray:
        values = self._inner._incidence_after(t0, times, k)
        if (times > self._end()).any():
            with np.errstate(invalid="ignore"):
                reaches_end = np.exp(self._inner._cumhaz(t0) - self._tail[0])
            values += reaches_end * -np.expm1(-self._added_hazard(t0, times)) * self._cause_share(k)
        return values

    def _time_at(self, levels: np.ndarray) -> np.ndarray:
        times = self._inner._time_at(levels)
        rows = np.flatnonzero((times == np.inf).any(axis=0))
        if len(rows):
            late = self._take(rows)
            at_end, rate = late._tail
            with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
                wait = np.where(rate > 0, np.maximum(-np.log(pick_rows(levels, rows)) - at_end, 0) / rate, np.inf)
            times[:, rows] = np.where(times[:, rows] == np.inf, late._end() + wait, times[:, rows])
        return times

    def _area(self, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        end = self._end()
        within = np.minimum(start, end), np.minimum(stop, end)
        if not (stop > end).any():
            return self._inner._area(*within)
        area = 0.0 if (start >= end).all() else self._inner._area(*within)
        at_end, rate = self._tail
        height = np.exp(-at_end - self._added_hazard(end, start))
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            length = np.where(start == stop, 0, np.maximum(stop - np.maximum(start, end), 0))
            mean_length = np.where(rate > 0, -np.expm1(-rate * length) / rate, length)
            return area + np.where(height == 0, 0, height * mean_length)


class StraightTailCurves(WrappedCurves):
    """R's MTLR continues a curve along the line from (0, 1) through its last point, down to zero."""

    def _take(self, rows: np.ndarray | slice) -> SurvivalCurves:
        return StraightTailCurves(self._inner._take(rows))

    @cached_property
    def _zero(self) -> np.ndarray:
        """When the line reaches zero."""
        with np.errstate(divide="ignore"):
            return self._end() / (1 - self._inner._survival(self._end()))

    def _line(self, times: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return np.where(times == np.inf, 0 * self._zero, np.maximum(1 - times / self._zero, 0))

    def _survival(self, times: np.ndarray) -> np.ndarray:
        values = self._inner._survival(times)
        late = times > self._end()
        return np.where(late, np.minimum(self._line(times), values), values) if late.any() else values

    def _density(self, times: np.ndarray) -> np.ndarray:
        return np.where(times > self._end(), (times <= self._zero) / self._zero, self._inner._density(times))

    _cumhaz = SurvivalCurves._cumhaz
    _hazard = SurvivalCurves._hazard

    def _time_at(self, levels: np.ndarray) -> np.ndarray:
        times = self._inner._time_at(levels)
        with np.errstate(invalid="ignore"):
            return np.where(times == np.inf, (1 - levels) * self._zero, times)

    def _area(self, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        end = self._end()
        area = self._inner._area(np.minimum(start, end), np.minimum(stop, end))
        if not (stop > end).any():
            return area
        low = np.clip(start, end, self._zero)
        high = np.clip(stop, end, self._zero)
        with np.errstate(invalid="ignore"):
            tail = np.where(high < np.inf, (high - low) * (self._line(low) + self._line(high)) / 2, np.inf)
        return area + np.where(high > low, tail, 0)
