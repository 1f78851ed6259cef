"""The baseline hazards of a whole path, in the form that a saved model keeps."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from survstat.models.cox.baseline import Baseline, BaselineCodec
from survstat.nonparametric.steps import Steps
from survstat.results.codecs import Array, Number, require_order_within
from survstat.results.saving import Reader, saved


def with_hazard(like: Baseline, cumhaz: np.ndarray, log_scale: np.ndarray) -> Baseline:
    """A baseline on the times of another. A penalised fit has no standard errors, so it has no variance."""
    return Baseline(Steps(like.steps.times, cumhaz, like.steps.starts), log_scale)


def blend(first: Baseline, second: Baseline, share: float) -> Baseline:
    """The baseline whose log cumulative hazard is `share` of the way from one to the other."""
    cumhaz = first.steps.cumhaz ** (1 - share) * second.steps.cumhaz**share
    return with_hazard(first, cumhaz, first.log_scale + share * (second.log_scale - first.log_scale))


@dataclass(frozen=True, eq=False)
class SavedBaselines:
    """The baseline at `lam` in full, and each lambda's at `kept_steps`, which in a small fit are all the steps."""

    lam: float = field(metadata=saved(Number(), "baseline_lam"))
    whole: Baseline = field(metadata=saved(BaselineCodec()))
    kept_steps: np.ndarray = field(metadata=saved(Array("kept", dtype=np.intp, order="rising", empty=False), "knots"))
    path_cumhaz: np.ndarray = field(metadata=saved(Array("lambdas", "kept", least=0)))
    path_log_scale: np.ndarray = field(metadata=saved(Array("lambdas", "strata"), "path_levels"))

    @classmethod
    def of(cls, lam: float, whole: Baseline, path: Iterable[Baseline], count: int) -> Self:
        """From the `count` baselines of a `path`, which need not all be in memory at once."""
        kept = whole.kept_steps(count)
        cumhaz = np.empty((count, len(kept)))
        log_scale = np.empty((count, len(whole.log_scale)))
        for k, baseline in enumerate(path):
            cumhaz[k] = baseline.steps.cumhaz[kept]
            log_scale[k] = baseline.log_scale
        return cls(lam, with_hazard(whole, whole.steps.cumhaz, whole.log_scale), kept, cumhaz, log_scale)

    def __getitem__(self, k: int) -> Baseline:
        """The baseline at the k-th lambda."""
        cumhaz = self.whole.interpolate(self.kept_steps, self.path_cumhaz[k : k + 1])[0]
        return with_hazard(self.whole, cumhaz, self.path_log_scale[k])

    def _check_saved(self, file: Reader) -> None:
        self.whole.check_kept_steps(self.kept_steps)
        starts = self.kept_steps.searchsorted(self.whole.steps.starts)
        require_order_within("baseline hazards", self.path_cumhaz, starts, "not falling")
