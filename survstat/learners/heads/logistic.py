"""The head whose scores are the log odds of an event in each time bin, given survival to it."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import ClassVar

import numpy as np
import pandas as pd

from survstat.curves.binned import BinnedCurves, Link
from survstat.curves.tail import ContinuedCurves
from survstat.data.rows import Rows
from survstat.learners.heads.base import Loss
from survstat.learners.heads.binned import BinnedHead
from survstat.learners.heads.specs import LossSpec, NetworkLossSpec
from survstat.losses.mtlr import logits_to_survival

_LARGEST_LOGIT = 600  # the sum of a few exponentials of this is finite


@dataclass(frozen=True, eq=False, kw_only=True)
class LogisticHead(BinnedHead):
    """Each cause in turn has a score for every closed bin. They give each cell's probability, and so MTLR's scores."""

    kind: ClassVar[str] = "logistic"
    specs: ClassVar[tuple[LossSpec, ...]] = (
        NetworkLossSpec("logistic", "logistic hazards", options=("breaks",), closed=True, smoothing=True),
        NetworkLossSpec(
            "plann",
            "logistic hazards, with time as an input",
            options=("breaks",),
            closed=True,
            smoothing=True,
            shared_shape=False,
            time_input=True,
            defaults={"hidden": (32,), "dropout": 0.0, "learning_rate": 0.01},
        ),
    )

    @property
    def size(self) -> int:
        return super().size - 1

    def _cells(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log probability of each cell, and the hazards as causes x bins x rows."""
        m = len(self.points)
        n = scores.shape[1]
        logits = scores.reshape(self.size // m, m, n).clip(-_LARGEST_LOGIT, _LARGEST_LOGIT)
        hazards = np.exp(logits)
        total = hazards.sum(axis=0)
        total += 1
        hazards /= total
        cumhaz = np.log(total, out=total)
        cells = np.empty((self.size + 1, n))
        for earlier, later in pairwise(cumhaz):  # several times quicker than cumsum down the rows
            later += earlier
        np.subtract(logits, cumhaz, out=cells[:-1].reshape(logits.shape))
        cells[-1] = -cumhaz[-1]
        return cells, hazards

    def loss(self, rows: Rows) -> Loss:
        kernel = super().loss(rows)

        def evaluate(scores: np.ndarray) -> tuple[float, np.ndarray]:
            cells, hazards = self._cells(scores)
            value, gradient = kernel(cells)
            by_bin = gradient[:-1].reshape(hazards.shape).sum(axis=0)
            by_bin[-1] += gradient[-1]
            hazards *= by_bin[::-1].cumsum(axis=0)[::-1]
            return value, gradient[:-1] - hazards.reshape(scores.shape)

        return evaluate

    def start(self, rows: Rows) -> np.ndarray:
        mass = np.exp(super().start(rows))
        closed = mass[:-1].reshape(-1, len(self.points))
        beyond = np.append(closed.sum(axis=0)[1:], mass[-1])[::-1].cumsum()[::-1]
        return np.log(closed / beyond).ravel()

    def curves(self, scores: np.ndarray, index: pd.Index, strata: np.ndarray | None = None) -> ContinuedCurves:
        link = Link(partial(logits_to_survival, causes=self.size // len(self.points)), self._log_mass)
        return ContinuedCurves(BinnedCurves(self.points, _with_open_bin, scores.T, index, tuple(self.causes), link))

    def _log_mass(self, logits: np.ndarray) -> np.ndarray:
        return self._cells(logits[:-1])[0]


def _with_open_bin(rows: np.ndarray) -> np.ndarray:
    logits = np.empty((rows.shape[1] + 1, len(rows)))
    logits[:-1] = rows.T
    return logits
