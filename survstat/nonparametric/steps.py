"""Step functions of many groups, stored end to end."""

from functools import cached_property

import numpy as np

from survstat._util.grouping import grouped_keys


class Steps:
    """A step function -log S for each group, end to end.

    Group g has the rising `times` and the `cumhaz` from position `starts[g]` up to `starts[g + 1]`. Its last time
    should be its last time of follow-up, whether or not the curve falls there. No group is empty.
    """

    def __init__(self, times: np.ndarray, cumhaz: np.ndarray, starts: np.ndarray) -> None:
        self.times = times
        self.cumhaz = cumhaz
        self.starts = starts

    @cached_property
    def _groups(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def increments(self) -> np.ndarray:
        """How much `cumhaz` rises at each step."""
        increments = np.diff(self.cumhaz, prepend=0)
        increments[self.starts[:-1]] = self.cumhaz[self.starts[:-1]]
        return increments

    def search(self, table: np.ndarray, groups: np.ndarray, values: np.ndarray, side: str) -> np.ndarray:
        """Where each value falls within its group's part of `table`, which is `times` or `cumhaz`."""
        if len(self.starts) == 2:
            return table.searchsorted(values, side)  # type: ignore[call-overload]
        keys = grouped_keys(self._groups, table)
        found = keys.searchsorted(grouped_keys(groups, values), side)  # type: ignore[call-overload]
        return np.minimum(found, self.starts[groups + 1])  # NaN sorts past every group

    def at(self, table: np.ndarray, groups: np.ndarray, times: np.ndarray, side: str = "right") -> np.ndarray:
        """Any `table` with a value for each step, at `times` (or with "left", just before); 0 before the first step.

        `times` has one column, or one for each of `groups`. The result is times x groups, and then `table`'s own axes.
        """
        if times.shape[1] == 1 and len(groups) > len(self.starts):
            return self.at(table, np.arange(len(self.starts) - 1), times, side)[:, groups]
        k = self.search(self.times, groups, times, side) - 1
        begun = k >= self.starts[groups]
        return np.where(begun.reshape(begun.shape + (1,) * (table.ndim - 1)), table[k], 0.0)
