"""Fits that have no table of coefficients, and are read through importances and partial dependence instead."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd

from survstat._util.arguments import whole
from survstat._util.report import Sheet, format_column
from survstat.curves import SurvivalCurves
from survstat.data.rows import Rows, codes_of
from survstat.data.types import Data
from survstat.formula import Design
from survstat.learners.heads import SAVED_HEAD, Head
from survstat.learners.stand_ins import read_leniently, typical_values
from survstat.results.codecs import Array
from survstat.results.fit import Env, Fit
from survstat.results.partial_dependence import some_rows
from survstat.results.saving import saved, stored

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_SHOWN = 20  # terms, in a summary or a plot
_STAND_INS_FORMAT = 4  # the first version of saved files that has them


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LearnedFit(Fit):
    """What boosted models, trees, forests, support vector machines and networks share.

    They are read through importances and partial dependence, since they need have no coefficients. In new data, a new
    level or a newly missing value gets a prediction from the row's other values, and an `UnseenValueWarning`.

    See Also
    --------
    BoostFit, TreeFit, ForestFit, SVMFit
    permutation_importance : Importances that are measured on new rows, for any fit.

    References
    ----------
    Friedman (2001). Greedy function approximation: a gradient boosting machine. Annals of Statistics 29.

    Examples
    --------
    >>> import survstat as ss
    >>> veteran = ss.datasets.load("veteran")
    >>> fit = ss.survtree("Surv(time, status) ~ karno + celltype", veteran, max_depth=2, min_leaf=15)
    >>> fit.importance.round(1).to_dict()
    {'karno': 0.6, 'celltype': 0.4}
    """

    _importance_is: ClassVar[str] = "how far the risk moves when the term is shuffled among the training rows"

    _gains: np.ndarray | None = None  # by term, if fitting measured them

    @stored(Array("terms", least=0))
    def _importance(self) -> np.ndarray:
        """By term: the gains, or else what shuffling does to the training rows."""
        if self._gains is not None:
            return self._gains
        rows = some_rows(self._rows("importance"))
        assign = self.design.assign
        risk = self._ranking(rows)[0]
        order = np.random.default_rng(0).permutation(len(rows))
        moves = np.zeros(len(self.terms))
        for term in range(len(moves)):
            x = np.where(assign == term, rows.x[order], rows.x)
            moves[term] = np.mean((self._ranking(rows.with_x(x))[0] - risk) ** 2)
        return moves

    @stored(Array("columns"), absent=None)
    def _stand_ins(self) -> np.ndarray | None:
        return typical_values(self.design, self._rows("a stand-in").x)

    def _apply(self, design: Design, newdata: Data, env: Env) -> Rows:
        return read_leniently(design, newdata, env, lambda: self._stand_ins)

    @property
    def _format_version(self) -> int:
        return super()._format_version if self._stand_ins is None else _STAND_INS_FORMAT

    @property
    def importance(self) -> pd.Series:
        """Each term's share of the whole, from the largest. `permutation_importance` measures it on new rows."""
        shares = self._shares()
        return pd.Series(shares["importance"], pd.Index(shares.index, name="term"), name="importance")

    def _shares(self) -> Sheet:
        shares = self._importance / (self._importance.sum() or 1)
        return Sheet({"importance": shares}, self.terms).take(np.argsort(-shares, kind="stable"))

    def _importance_parts(self, zeros: bool = True) -> tuple[Sheet, list[str]]:
        """A summary's table of importances, with or without those that are 0, and its notes."""
        top = self._shares().take(slice(_MOST_SHOWN))
        count = len(self.terms)
        notes = []
        if count:
            notes.append(f"Importance: {self._importance_is}, as a share of the total.")
        if len(top) < count:
            notes.append(f"{len(top)} of {count:,} terms are shown; .importance has them all.")
        shown = top if zeros else top.take(np.flatnonzero(top["importance"] > 0))
        return Sheet({"importance": format_column(shown["importance"].round(4), 2)}, shown.index), notes

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the importances.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a new figure is made.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import survstat as ss
        >>> veteran = ss.datasets.load("veteran")
        >>> fit = ss.survsvm("Surv(time, status) ~ karno + age", veteran)
        >>> ax = fit.plot()
        """
        return self.plot_importance(ax)

    def plot_importance(self, ax: Axes | None = None, most: int = _MOST_SHOWN) -> Axes:
        """Draw the importances of the most important terms.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a new figure is made.
        most : int
            The most terms to show.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import survstat as ss
        >>> veteran = ss.datasets.load("veteran")
        >>> fit = ss.survtree("Surv(time, status) ~ karno + celltype", veteran, max_depth=2, min_leaf=15)
        >>> ax = fit.plot_importance(most=5)
        """
        from survstat.plots.learned import plot_importance

        return plot_importance(self.importance.head(whole("most", most, least=1)), ax)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ScoredFit(LearnedFit):
    """A fit that gives each row some raw scores, which its head turns into curves and risks."""

    _head: Head = field(metadata=saved(SAVED_HEAD))

    @abstractmethod
    def _raw_scores(self, x: np.ndarray) -> np.ndarray:
        """A fresh array of scores x rows, without the offset, for rows that are complete."""

    def _scores(self, rows: Rows) -> np.ndarray:
        if len(rows) and rows.complete.all():
            scores = self._raw_scores(rows.x)
        else:
            scores = np.full((self._head.size, len(rows)), np.nan)
            if rows.complete.any():
                scores[:, rows.complete] = self._raw_scores(rows.x[rows.complete])
        if rows.offset is not None:
            scores[0] += rows.offset
        return scores

    def _curves_from(self, scores: np.ndarray, rows: Rows) -> SurvivalCurves:
        return self._head.curves(scores, rows.index, codes_of(rows.strata))

    def _risk_from(self, scores: np.ndarray) -> np.ndarray:
        return self._head.risk(scores)

    def _curves(self, rows: Rows) -> SurvivalCurves:
        return self._curves_from(self._scores(rows), rows)

    def _risk(self, rows: Rows) -> np.ndarray:
        return self._risk_from(self._scores(rows))

    def _ranked_curves(self, rows: Rows) -> tuple[SurvivalCurves, np.ndarray, np.ndarray | None]:
        scores = self._scores(rows)
        risk = self._risk_from(scores)
        return self._curves_from(scores, rows), risk, codes_of(rows.strata)
