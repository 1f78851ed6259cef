"""The baseline hazards of a whole path, in the form that a saved model keeps."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from survstat.models.cox.baseline import Baseline
from survstat.nonparametric.steps import Steps
from survstat.results.restoring import require_shapes, starts_and_knots


def with_hazard(like: Baseline, cumhaz: np.ndarray, levels: np.ndarray) -> Baseline:
    """A baseline on the times of another. A penalised fit has no standard errors, so its variance is left at 0."""
    return Baseline(Steps(like.steps.times, cumhaz, like.steps.starts), levels)


def blend(first: Baseline, second: Baseline, share: float) -> Baseline:
    """The baseline whose log cumulative hazard is `share` of the way from one to the other."""
    cumhaz = first.steps.cumhaz ** (1 - share) * second.steps.cumhaz**share
    return with_hazard(first, cumhaz, first.levels + share * (second.levels - first.levels))


@dataclass(frozen=True, eq=False)
class SavedBaselines:
    """The baseline at `lam` in full, and that of each lambda of the path at `knots`, which in a small fit are all."""

    lam: float
    whole: Baseline
    knots: np.ndarray
    table: np.ndarray  # lambdas x knots
    levels: np.ndarray  # lambdas x strata

    @classmethod
    def of(cls, lam: float, whole: Baseline, path: Iterable[Baseline], count: int) -> Self:
        knots = whole.knots(count)
        table, levels = zip(*((baseline.steps.cumhaz[knots], baseline.levels) for baseline in path), strict=True)
        return cls(lam, whole, knots, np.array(table), np.array(levels))

    def __getitem__(self, k: int) -> Baseline:
        return with_hazard(self.whole, self.whole.between(self.knots, self.table[k : k + 1])[0], self.levels[k])

    def arrays(self) -> dict[str, np.ndarray]:
        arrays = {name: getattr(self.whole.steps, name) for name in ("times", "cumhaz", "starts")}
        arrays |= {"levels": self.whole.levels, "knots": self.knots}
        return arrays | {"path_cumhaz": self.table, "path_levels": self.levels}

    @classmethod
    def restore(cls, lam: float, arrays: dict[str, np.ndarray], count: int, strata: int) -> Self:
        times, cumhaz, knots = (arrays[name] for name in ("times", "cumhaz", "knots"))
        shapes = {"times": (times.size,), "cumhaz": (times.size,), "starts": (strata + 1,), "levels": (strata,)}
        tables = {"path_cumhaz": (count, knots.size), "path_levels": (count, strata)}
        require_shapes(arrays, {**shapes, **tables, "knots": (knots.size,)})
        starts, knots = starts_and_knots(arrays, times.size)
        ends = starts[1:-1]
        table = arrays["path_cumhaz"]
        for values, breaks in ((times, ends), (cumhaz, ends), (table, knots.searchsorted(ends))):
            if (np.delete(np.diff(values), breaks - 1, axis=-1) < 0).any() or (
                values is not times and values.min() < 0
            ):
                raise ValueError("its baseline hazard does not rise")
        whole = Baseline(Steps(times, cumhaz, starts), arrays["levels"])
        return cls(lam, whole, knots, table, arrays["path_levels"])
