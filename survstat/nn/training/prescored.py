"""Fits whose networks need more than a row's covariates, and so score new data once, as they read it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from survstat._util.errors import InputError
from survstat.curves import SurvivalCurves
from survstat.formula import Design
from survstat.learners.heads import Head, Targets
from survstat.losses.concordance import count_pairs
from survstat.nn.training.fit import NetworkFit
from survstat.nn.training.inputs import Standardiser
from survstat.results.rows import Rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def held_out_concordance(targets: Targets, risk: np.ndarray, rows: np.ndarray) -> float | None:
    """Harrell's C of the rows held out, if they have a pair to compare."""
    if not len(rows):
        return None
    y, weights, strata = targets.take(rows)
    c = count_pairs(y, risk[rows], strata, weights, None, rounded=True).c
    return None if np.isnan(c) else float(c)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PrescoredFit(NetworkFit):
    """A subclass's `_rows_of` puts the scores, as rows x scores, in the rows' `extra["scores"]`.

    Attributes:
        validation_concordance: Harrell's C on what was held out to stop the training, or None if nothing was.
    """

    validation_concordance: float | None
    _head: Head
    _scaling: Standardiser

    def _curves(self, rows: Rows) -> SurvivalCurves:
        strata = None if rows.strata is None else rows.strata.codes
        return self._head.curves(rows.extra["scores"].T, rows.index, strata)

    def _risk(self, rows: Rows) -> np.ndarray:
        return np.array(self._head.risk(rows.extra["scores"].T))

    def _result_facts(self) -> dict[str, str]:
        held_out = (
            "" if self.validation_concordance is None else f"; {self.validation_concordance:.3f} on those held out"
        )
        return self._training_facts() | {"Concordance": f"{self.concordance.c:.3f} on all{held_out}"}

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the learning curve."""
        return self.plot_history(ax)

    def plot_effect(self, *args: Any, **options: Any) -> Axes:
        """Not available, since there is no typical image or history to hold fixed."""
        raise InputError(
            f"{self.kind} has no typical row to vary: change the variable in some data, and plot its curves"
        )

    def _state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        values, weights = self._network_state()
        head, more = self._head.state()
        values |= {"head": head, "validation_concordance": self.validation_concordance}
        return values, weights | more | self._scaling.arrays()

    @classmethod
    def _restore_shared(
        cls, values: dict[str, Any], arrays: dict[str, np.ndarray], design: Design, columns: int
    ) -> dict[str, Any]:
        c = values["validation_concordance"]
        return {
            "validation_concordance": None if c is None else float(c),
            "_head": Head.restore(values["head"], arrays, len(design.strata_levels)),
            "_scaling": Standardiser.restore(arrays, columns),
        }
