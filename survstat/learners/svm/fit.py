"""A fitted survival support vector machine."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd

from survstat._util.errors import InputError
from survstat._util.report import Sheet, Summary, format_estimates
from survstat._util.threads import ThreadPool
from survstat.data.rows import Rows, codes_of
from survstat.learners.fit import ScoredFit
from survstat.learners.heads import RankHead
from survstat.learners.svm.machine import DecisionFunction
from survstat.learners.svm.options import SVMOptions
from survstat.losses.concordance import count_pairs
from survstat.results.codecs import (
    Flag,
    Json,
    Number,
    Part,
    Whole,
)
from survstat.results.saving import Reader, require, saved, stored

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_SHOWN = 30  # coefficients in a summary
_LARGEST_LOG = 700  # of a predicted time, whose exponential is finite


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SVMFit(ScoredFit):
    """What `survsvm` returns. A row's score is higher for a later event, and its risk is minus the score.

    `predict` also takes `type="score"`, and for the losses on log time, its exponential, "time".

    Attributes
    ----------
    options : SVMOptions
        The loss, the kernel, C and their own arguments, with the defaults filled in.
    objective : float
        The penalty plus C times the loss, at the fit.
    iterations : int
        The solver's steps.
    low_rank : bool
        Whether the kernel is approximated from a sample of the rows.

    See Also
    --------
    survsvm

    References
    ----------
    Pölsterl, Navab and Katouzian (2015). Fast training of support vector machines for survival analysis. ECML PKDD.

    Examples
    --------
    >>> import survstat as ss
    >>> veteran = ss.datasets.load("veteran")
    >>> fit = ss.survsvm("Surv(time, status) ~ karno + age", veteran)
    >>> fit.coef.round(3).to_dict(), round(fit.intercept, 1), fit.n_landmarks
    ({'karno': 0.018, 'age': 0.002}, -1.2, 0)
    >>> len(fit.loo_scores), round(float(fit.loo_concordance), 1)
    (137, 0.7)
    """

    kind: ClassVar[str] = "survsvm"
    _own_types: ClassVar[tuple[str, ...]] = ("score", "time")

    options: SVMOptions = field(metadata=saved(Json(lambda raw, _: SVMOptions(**raw).checked(), asdict)))
    objective: float = field(metadata=saved(Number()))
    iterations: int = field(metadata=saved(Whole()))
    low_rank: bool = field(metadata=saved(Flag()))
    _decision: DecisionFunction = field(metadata=saved(Part(DecisionFunction)))
    _left_out: np.ndarray | None = None
    _n_jobs: int | None = None

    def _require_linear(self, wanted: str) -> DecisionFunction:
        if self._decision.kernel is not None:
            raise AttributeError(f"only kernel='linear' has {wanted}; use importance or partial_dependence")
        return self._decision

    @property
    def coef(self) -> pd.Series:
        """With the linear kernel, the change in score for a unit of each column."""
        decision = self._require_linear("coef")
        return pd.Series(decision.weights * decision.multiplier, list(self.design.names), name="coef")

    @property
    def intercept(self) -> float:
        """With the linear kernel, the score of a row whose columns are all 0."""
        decision = self._require_linear("an intercept")
        return float(decision.intercept - (decision.weights * decision.multiplier) @ decision.centre)

    @property
    def n_landmarks(self) -> int:
        """The number of training rows whose covariates the model keeps."""
        return len(self._decision.landmarks)

    @property
    def loo_scores(self) -> pd.Series:
        """Each training row's score from a fit without it or its cluster, approximated by one of Newton's steps."""
        index = self._rows("loo_scores").index
        return pd.Series(self._left_out, index, name="loo_score", copy=True)

    @stored(Number(nan=True))
    def loo_concordance(self) -> float:
        """Harrell's concordance of `loo_scores`, which unlike `concordance` does not reward overfitting."""
        rows = self._rows("loo_concordance")
        return count_pairs(rows.y, -self.loo_scores.to_numpy(), codes_of(rows.strata), rows.weights, rounded=True).c

    def _raw_scores(self, x: np.ndarray) -> np.ndarray:
        with ThreadPool(self._n_jobs) as thread_pool:
            return -self._decision.scores(x, thread_pool)[None]

    def _predict_own(self, rows: Rows, type: str) -> pd.Series:
        if type == "time" and not self.options.predicts_time:
            raise InputError("type='time' needs a regression loss, or rank_ratio below 1: use type='median_time'")
        scores = -self._risk(rows)
        return pd.Series(scores if type == "score" else np.exp(np.minimum(scores, _LARGEST_LOG)), rows.index, name=type)

    def summary(self) -> Summary:
        """Describe the settings, concordances and importances, and any coefficients.

        Returns
        -------
        Summary
            It prints as text, HTML or LaTeX. `.importance`, and if linear `.coefficients`, have the numbers.

        Examples
        --------
        >>> import survstat as ss
        >>> veteran = ss.datasets.load("veteran")
        >>> fit = ss.survsvm("Surv(time, status) ~ karno + age", veteran)
        >>> fit.summary().coefficients.columns.tolist()
        ['coef', 'standardised']
        """
        kernel = self._decision.kernel
        kept = f"{self.n_landmarks:,} landmarks, " + ("a low-rank approximation" if self.low_rank else "exact")
        each = "each cluster" if self.design.expanded.specials.get("cluster") else "each"
        left_out = f"about {self.loo_concordance:.3f} with {each} left out"
        facts = self._facts() | {
            "Loss": self.options.describe(),
            "Kernel": "linear" if kernel is None else f"{kernel}; {kept}",
            "C": f"{self.options.C:g}",
            "Objective": f"{self.objective:.6g}" + ("" if self.converged else "; not converged"),
            "Concordance": f"{self.concordance} on the rows used; {left_out}",
        }
        shares, notes = self._importance_parts()
        tables = [shares]
        frames = dict[str, Sheet]()
        if kernel is None and self.design.names:
            weights = self._decision.weights
            table = Sheet({"coef": self.coef.to_numpy(), "standardised": weights}, self.design.names)
            frames["coefficients"] = table
            shown = table.take(np.sort(np.argsort(-np.abs(weights), kind="stable")[:_MOST_SHOWN]))
            tables.insert(0, Sheet({k: format_estimates(v, 3) for k, v in shown.columns.items()}, shown.index))
            unit = "log time" if self.options.predicts_time else "score"
            more = f" The {len(shown)} largest of {len(table):,} are shown." if len(shown) < len(table) else ""
            notes.insert(0, f"A coefficient is a change in {unit}: above 0, events come later.{more}")
        if not self.terms:
            notes.append("Null model: there are no covariates.")
        return Summary("Survival support vector machine", facts, tables, notes, importance=self.importance, **frames)

    def plot_scores(self, ax: Axes | None = None) -> Axes:
        """Draw the training rows' observed times against their leave-one-out scores.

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
        >>> ax = fit.plot_scores()
        """
        from survstat.plots.svm import plot_scores

        y = self._rows("plot_scores").y
        return plot_scores(self.loo_scores.to_numpy(), y, self.options.predicts_time, ax)

    def _check_saved(self, file: Reader) -> None:
        super()._check_saved(file)
        require(isinstance(self._head, RankHead), "its curves are of another model")
