"""The curves of Fine and Gray's model, which are Cox's under other names."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from survstat.curves.arguments import Cause, cause_position
from survstat.curves.step import StepCurves
from survstat.models.cox.curves import CoxCurves

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class SubdistributionCurves(CoxCurves):
    """S is 1 less the incidence of the one cause, so both have the same standard errors and bands."""

    subdistribution = True
    _conf_type = "log-log"

    def incidence_std_err(self, times: ArrayLike, cause: Cause) -> np.ndarray:
        self._check_cause(cause)
        return self.std_err(times)

    def incidence_bands(
        self, times: ArrayLike, cause: Cause, level: float = 0.95, conf_type: str | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        self._check_cause(cause)
        return super().incidence_bands(times, None, level, conf_type)

    def _check_cause(self, cause: Cause) -> None:
        if cause is not None:
            cause_position(cause, self.causes)

    def _without_errors(self) -> StepCurves:
        bare = super()._without_errors()
        bare.causes = self.causes
        bare.subdistribution = True
        return bare
