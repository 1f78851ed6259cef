"""Fits that have no table of coefficients, and are read through importances and partial dependence instead."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from survstat._util.arguments import numbers, whole
from survstat._util.report import Sheet, format_column
from survstat.curves import SurvivalCurves
from survstat.formula import Design, codes_of
from survstat.formula.design import NewRows
from survstat.learners.heads import Head
from survstat.learners.partial_dependence import partial_dependence, some_rows
from survstat.results.fit import Env, Fit
from survstat.results.rows import Rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

_MOST_SHOWN = 20


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LearnedFit(Fit):
    """A boosted model, tree, forest, support vector machine or network.

    Attributes:
        _stored_importance: By term. Without it, importances are measured on the training rows when first asked for.
    """

    _importance_is: ClassVar[str] = "how far the risk moves when the term is shuffled among the training rows"

    _stored_importance: np.ndarray | None = None

    @cached_property
    def _importance(self) -> np.ndarray:
        if self._stored_importance is not None:
            return self._stored_importance
        rows = some_rows(self._rows("importance"))
        assign = self.design.assign
        risk = self._ranking(rows)[0]
        order = np.random.default_rng(0).permutation(len(rows.x))
        moves = np.zeros(len(self.terms))
        for term in range(len(moves)):
            x = np.where(assign == term, rows.x[order], rows.x)
            moves[term] = np.mean((self._ranking(replace(rows, x=np.asfortranarray(x)))[0] - risk) ** 2)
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
        notes = [f"Importance: {self._importance_is}, as a share of the total."] * (count > 0)
        notes += [f"{len(top)} of {count:,} terms are shown; .importance has them all."] * (len(top) < count)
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
        values: Any = None,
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
        values: Any = None,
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

    def _state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return {}, {"importance": self._importance}

    @classmethod
    def _restore(cls, values: dict[str, Any], arrays: dict[str, np.ndarray], design: Design) -> dict[str, Any]:
        importance = numbers("importance", arrays["importance"], least=0)
        if importance.shape != (len(design.terms),):
            raise ValueError("its importances do not match its formula")
        return {"_stored_importance": importance}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ScoredFit(LearnedFit):
    """A fit that gives each row some raw scores, which its head turns into curves and risks."""

    _head: Head

    @abstractmethod
    def _raw_scores(self, x: np.ndarray) -> np.ndarray:
        """A fresh array of scores x rows, without the offset, for rows that are complete."""

    def _scores(self, rows: Rows) -> np.ndarray:
        if isinstance(rows, NewRows) and not (rows.complete.all() and len(rows.x)):
            scores = np.full((self._head.size, len(rows.x)), np.nan)
            if rows.complete.any():
                scores[:, rows.complete] = self._raw_scores(rows.x[rows.complete])
        else:
            scores = self._raw_scores(rows.x)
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

    def _state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        values, arrays = super()._state()
        head, more = self._head.state()
        return values | {"head": head}, arrays | more

    @classmethod
    def _restore(cls, values: dict[str, Any], arrays: dict[str, np.ndarray], design: Design) -> dict[str, Any]:
        head = Head.restore(values["head"], arrays, len(design.strata_levels))
        return super()._restore(values, arrays, design) | {"_head": head}
