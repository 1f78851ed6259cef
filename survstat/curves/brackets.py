"""Bands for step curves that are estimated from intervals, where the data do not say just when a curve falls."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from survstat.curves.bands import limits
from survstat.curves.step import StepCurves
from survstat.nonparametric.steps import Steps


@dataclass(frozen=True, eq=False)
class Brackets:
    """Which steps of a curve bound it at each time.

    A step's own limits can have no width, as before the first fall, or span all of (0, 1), where few rows bear on it.
    But a curve never rises. So any earlier step's upper limit holds too, as does any later step's lower limit.

    Attributes
    ----------
    steps : Steps
        The cumulative hazard or odds, which rise at the middle of each interval.
    left, right : ndarray
        The ends of each step's interval; equal for a point.
    error : ndarray
        The standard error of the logarithm of each step's value.
    """

    steps: Steps
    left: np.ndarray
    right: np.ndarray
    error: np.ndarray
    _tightest: dict[tuple[float, str | None], tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)

    def tightest(self, z: float, conf_type: str | None = None) -> tuple[np.ndarray, np.ndarray]:
        """For each step, the one up to it with the highest lower limit, and that from it on with the lowest upper.

        The limits are those of the logarithms. If the steps are -log S, they can be those of S by `conf_type` instead.
        """
        if (z, conf_type) not in self._tightest:
            values = self.steps.cumhaz
            groups = self.steps._groups
            known = (values > 0) & (values < np.inf) & np.isfinite(self.error)
            values = np.where(known, values, 1)
            if conf_type is None:
                lower = np.log(values) - z * self.error
                upper = np.log(values) + z * self.error
            else:
                upper, lower = np.negative(limits(np.exp(-values), self.error * values, z, conf_type))
            earlier = _highest_so_far(np.where(known, lower, -np.inf), groups)
            later = _highest_so_far(np.where(known, -upper, -np.inf)[::-1], groups[::-1])
            self._tightest[z, conf_type] = earlier, len(values) - 1 - later[::-1]
        return self._tightest[z, conf_type]

    def times_around(
        self, times: np.ndarray, groups: np.ndarray, z: float, conf_type: str | None
    ) -> tuple[np.ndarray, ...]:
        """The times of three steps, each as `times` x `groups`.

        The first gives S its upper limit, and is -inf where no fall is complete. The second gives the lower limit. The
        third is the next fall, if that is not timed exactly: the truth slopes towards it where the estimate is flat.
        """
        steps = self.steps
        first = steps.starts[groups]
        last = steps.starts[groups + 1] - 1
        complete = steps.search(self.right, groups, times, "right") - 1
        following = np.minimum(complete + 1, last)
        falling = (self.left[following] < times) | (complete < first)
        sloping = (self.left[following] < self.right[following]) & (times > self.right[complete])
        earlier, later = self.tightest(z, conf_type)
        before = np.where(complete >= first, steps.times[earlier[complete]], -np.inf)
        after = steps.times[later[np.where(falling, following, complete)]]
        return before, after, np.where(sloping, steps.times[following], after)

    def widened(self, lower: np.ndarray, upper: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The limits of a quantile, moved out from the times of steps to all the times that their falls stand for.

        A fall in an interval stands for the flat stretch before it too, over which the truth slopes.
        """
        steps = self.steps
        since = np.roll(self.right, 1)
        since[steps.starts[:-1]] = self.left[steps.starts[:-1]]
        left = steps.at(np.where(self.left < self.right, since, self.left), groups, lower[None])[0]
        right = steps.at(self.right, groups, upper[None])[0]
        left = np.where(left == -np.inf, np.minimum(lower, 0), left)
        return np.where(lower < np.inf, np.minimum(lower, left), lower), np.maximum(upper, right)


class BracketedCurves(StepCurves):
    """Step curves whose bands and quantiles' limits allow for a fall being anywhere in its interval."""

    _brackets: Brackets
    _are_the_steps = False  # whether the curves are the brackets' own, and not moved by a linear predictor

    def _limits(self, times: np.ndarray, z: float, conf_type: str) -> tuple[np.ndarray, np.ndarray]:
        steps = self._brackets.steps
        groups = self._group if len(steps.starts) > 2 else np.zeros(1, dtype=np.intp)
        scale = conf_type if self._are_the_steps else None
        before, after, next_fall = self._brackets.times_around(times, groups, z, scale)
        highest = self._survival(before)
        lowest = self._survival(after)
        upper = limits(highest, self._log_error(before), z, conf_type)[1]
        lower = limits(lowest, self._log_error(after), z, conf_type)[0]
        lower = np.minimum(lower, self._survival(next_fall))
        upper[highest == 0] = 1  # nothing is known of a curve whose only step is to 0
        lower[(lowest == 0) | (lowest == 1)] = 0
        unbegun = (times <= 0) & (steps.times.min() > 0)
        return np.where(unbegun, upper, lower), upper

    def _quantile_limits(self, estimate: np.ndarray, level: float, z: float) -> tuple[np.ndarray, np.ndarray]:
        return self._brackets.widened(*super()._quantile_limits(estimate, level, z), self._group)


def _highest_so_far(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The position of the highest value so far in each run of `groups`; the latest, of several."""
    highest = pd.Series(values).groupby(groups).cummax().to_numpy()
    return np.maximum.accumulate(np.where(values == highest, np.arange(len(values)), 0))
