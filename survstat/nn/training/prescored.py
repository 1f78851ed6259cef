"""Fits whose networks need more than a row's covariates, and so score new data once, as they read it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NoReturn

import numpy as np

from survstat._util.errors import InputError
from survstat.curves import SurvivalCurves
from survstat.data.rows import Rows, codes_of
from survstat.learners.heads import (
    SAVED_HEAD,
    Head,
)
from survstat.losses.concordance import count_pairs
from survstat.nn.training.fit import NetworkFit
from survstat.nn.training.inputs import InputScaling
from survstat.results.codecs import Nullable, Number, Part
from survstat.results.saving import saved

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def held_out_concordance(outcomes: Rows, risk: np.ndarray, rows: np.ndarray) -> float | None:
    """Harrell's C of the rows held out, if they have a pair to compare."""
    if not len(rows):
        return None
    held_out = outcomes.take(rows)
    c = count_pairs(held_out.y, risk[rows], codes_of(held_out.strata), held_out.weights, None, rounded=True).c
    return None if np.isnan(c) else float(c)


def scores_in(rows: Rows) -> np.ndarray:
    """Scores x rows, from the column in which a `PrescoredFit` keeps them."""
    scores = rows.numbers("scores")
    assert scores is not None
    return np.ascontiguousarray(scores.T)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PrescoredFit(NetworkFit):
    """Its rows, those of the fit and those from `_rows_of`, have the named column "scores", as rows x scores."""

    validation_concordance: float | None = field(metadata=saved(Nullable(Number())))
    _head: Head = field(metadata=saved(SAVED_HEAD))
    _scaling: InputScaling = field(metadata=saved(Part(InputScaling)))

    def _curves(self, rows: Rows) -> SurvivalCurves:
        return self._head.curves(scores_in(rows), rows.index, codes_of(rows.strata))

    def _risk(self, rows: Rows) -> np.ndarray:
        return np.array(self._head.risk(scores_in(rows)))

    def _result_facts(self) -> dict[str, str]:
        text = f"{self.concordance.c:.3f} on all"
        if self.validation_concordance is not None:
            text += f"; {self.validation_concordance:.3f} on those held out"
        return self._training_facts() | {"Concordance": text}

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the learning curve.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import survstat as ss
        >>> log = ss.nn.simulate_visits(20)
        >>> ax = ss.nn.survrnn("~ 1", log, user="user", time="time", dist="gompertz", epochs=2).plot()
        """
        return self.plot_history(ax)

    def plot_effect(self, *args: object, **options: object) -> NoReturn:
        """Refuse, since there is no typical image or history to hold fixed.

        Raises
        ------
        InputError
            Always. Change the variable in some data instead, and plot its curves.
        """
        raise InputError(
            f"{self.kind} has no typical row to vary: change the variable in some data, and plot its curves"
        )
