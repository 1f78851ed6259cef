"""The baseline hazards of a whole path, in the form that a saved model keeps."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from survstat.models.cox.baseline import Baseline
from survstat.nonparametric.steps import Steps


def with_hazard(like: Baseline, cumhaz: np.ndarray, levels: np.ndarray) -> Baseline:
    """A baseline on the times of another. A penalised fit has no standard errors, so its variance is left at 0."""
    return Baseline(Steps(like.steps.times, cumhaz, like.steps.starts), np.zeros(len(cumhaz)), levels)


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
        times, cumhaz, starts, knots = (arrays[name] for name in ("times", "cumhaz", "starts", "knots"))
        shapes = {"times": (times.size,), "cumhaz": (times.size,), "starts": (strata + 1,), "levels": (strata,)}
        tables = {"path_cumhaz": (count, knots.size), "path_levels": (count, strata)}
        require_shapes(arrays, {**shapes, **tables, "knots": (knots.size,)})
        starts, knots = positions("starts", starts, times.size + 1), positions("knots", knots, times.size)
        if (starts[0], starts[-1]) != (0, times.size) or not np.isin(starts[:-1], knots).all():
            raise ValueError("its strata do not match its baseline hazard")
        ends, table = starts[1:-1], arrays["path_cumhaz"]
        for values, breaks in ((times, ends), (cumhaz, ends), (table, knots.searchsorted(ends))):
            if (np.delete(np.diff(values), breaks - 1, axis=-1) < 0).any() or (
                values is not times and values.min() < 0
            ):
                raise ValueError("its baseline hazard does not rise")
        whole = Baseline(Steps(times, cumhaz, starts), np.zeros(times.size), arrays["levels"])
        return cls(lam, whole, knots, table, arrays["path_levels"])


def require_shapes(arrays: dict[str, np.ndarray], shapes: dict[str, tuple[int, ...]]) -> None:
    for name, shape in shapes.items():
        if arrays[name].shape != shape or not np.isfinite(arrays[name]).all():
            raise ValueError(f"its {name} do not match its formula and lambdas")


def positions(name: str, values: np.ndarray, count: int) -> np.ndarray:
    """Saved `values` as rising positions below `count`."""
    if (values % 1).any() or (np.diff(values, prepend=-1, append=count) < 1).any():
        raise ValueError(f"its {name} are not in order")
    return values.astype(np.intp)
