"""Fits that have no table of coefficients, and are read through importances and partial dependence instead."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from survstat._util.arguments import numbers, whole
from survstat._util.report import Sheet, format_column
from survstat.curves import SurvivalCurves
from survstat.data.rows import Rows, codes_of
from survstat.learners.heads import SAVED_HEAD, Head
from survstat.learners.partial_dependence import partial_dependence, some_rows
from survstat.results.codecs import Array
from survstat.results.fit import Env, Fit
from survstat.results.saving import saved, stored

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

_MOST_SHOWN = 20  # terms, in a summary or a plot


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LearnedFit(Fit):
    """A boosted model, tree, forest, support vector machine or network.

    Attributes:
        _stored_importance: By term. Without it, importances are measured on the training rows when first asked for.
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
        """Draw the importances."""
        return self.plot_importance(ax)

    def plot_importance(self, ax: Axes | None = None, most: int = _MOST_SHOWN) -> Axes:
        """Draw the `most` important terms."""
        from survstat.plots.learned import plot_importance

        return plot_importance(self.importance.head(whole("most", most, least=1)), ax)

    def partial_dependence(
        self,
        variable: str,
        data: Any = None,
        values: ArrayLike | None = None,
        *,
        times: ArrayLike | None = None,
        cause: object = None,
        env: Env = None,
    ) -> pd.DataFrame:
        """The mean prediction over rows, with `variable` set to each of `values` in all of them.

        Args:
            variable: A column that the formula uses.
            data: The rows to average over, of which at most 500 are used. By default they are the training rows, which
                will do for a variable that is in the formula only as itself.
            values: By default the levels, or up to 30 quantiles.
            times: Without these the result has one column, the mean risk. With them it has S at each.
            cause: With competing risks and `times`, the cause whose incidence to give in place of S.
            env: Outside variables and functions that the formula names.
        """
        at = None if times is None else np.atleast_1d(numbers("times", times, durations=True))
        return partial_dependence(self, variable, data, values, at, cause, env)

    def plot_partial(
        self,
        variable: str,
        data: Any = None,
        values: ArrayLike | None = None,
        *,
        times: ArrayLike | None = None,
        cause: object = None,
        env: Env = None,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw `partial_dependence`."""
        from survstat.plots.learned import plot_partial

        return plot_partial(
            self.partial_dependence(variable, data, values, times=times, cause=cause, env=env), ax, cause
        )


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
