"""A boosted model."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from survstat._util.arguments import choice
from survstat._util.report import Sheet, Summary, format_estimates, listing
from survstat.data.rows import Rows
from survstat.learners.boost.componentwise import Lines
from survstat.learners.boost.learner import AdditiveFunction, boosted_sum
from survstat.learners.boost.splines import Splines
from survstat.learners.boost.trees import BoostedTrees
from survstat.learners.boost.trend import Trend
from survstat.learners.fit import ScoredFit
from survstat.learners.heads import (
    BinnedHead,
    BoostingLossSpec,
    ParametricHead,
    PiecewiseHead,
)
from survstat.results.codecs import (
    Array,
    Flag,
    Number,
    Part,
    Text,
    Whole,
)
from survstat.results.saving import Reader, require, saved

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LEARNERS: dict[str, tuple[str, type[AdditiveFunction]]] = {
    "tree": ("regression trees", BoostedTrees),
    "linear": ("componentwise least squares", Lines),
    "spline": ("componentwise splines", Splines),
}
_MOST_SHOWN = 30  # coefficients in a summary
_BINS_SHOWN = 4  # for each, which fit across a page


def read_learner(learner: Any) -> str:
    return choice("learner", learner, list(LEARNERS))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BoostFit(ScoredFit):
    """What `survboost` returns.

    `predict` also takes `type="lp"`: the boosted score, such as a log hazard ratio or a log time.

    Attributes
    ----------
    loss, learner : str
        Those that were used.
    n_rounds : int
        The rounds that were kept.
    learning_rate : float
        As given, or its default.
    nfolds : int
        The folds that were held out to choose the rounds: 0 if those were given, and 1 for a validation set.

    See Also
    --------
    survboost

    References
    ----------
    Bühlmann and Hothorn (2007). Boosting algorithms: regularization, prediction and model fitting. Statistical Science
    22.

    Examples
    --------
    >>> import survstat as ss
    >>> veteran = ss.datasets.load("veteran")
    >>> formula = "Surv(time, status) ~ karno + age"
    >>> fit = ss.survboost(formula, veteran, "weibull", "linear", mandatory="age", n_rounds=30)
    >>> fit.coef.round(2).to_dict()["karno"], fit.mandatory
    (0.03, ['age'])
    >>> round(fit.scale, 1), fit.breaks, fit.history.shape
    (1.0, None, (31, 1))
    """

    kind: ClassVar[str] = "survboost"
    _own_types: ClassVar[tuple[str, ...]] = ("lp",)
    _importance_is: ClassVar[str] = "how much the term's steps lowered the training loss"

    loss: str = field(metadata=saved(Text(lambda file: BoostingLossSpec.table)))
    learner: str = field(metadata=saved(Text(LEARNERS)))
    n_rounds: int = field(metadata=saved(Whole()))
    learning_rate: float = field(metadata=saved(Number(least=0)))
    nfolds: int = field(metadata=saved(Whole()))
    _own_validation: bool = field(metadata=saved(Flag(), absent=False))  # whether the one fold was the user's
    # The head's scores are level + basis @ (learnt + trend + mandatory).
    _level: np.ndarray = field(metadata=saved(Array("scores")))
    _basis: np.ndarray = field(metadata=saved(Array("scores", "boosted", empty=False)))
    _learnt: AdditiveFunction = field(
        metadata=saved(Part(lambda file: LEARNERS[file["learner"]][1], prefix="learner_"))
    )
    _trend: AdditiveFunction | None = field(metadata=saved(Part(Trend, prefix="trend_"), absent=None))
    _mandatory: Lines = field(metadata=saved(Part(Lines, prefix="mandatory_")))
    # The training loss by round, and then any held-out loss
    _history: np.ndarray = field(metadata=saved(Array(None, None, nan=True, infinite=True)))

    @property
    def mandatory(self) -> list[str]:
        """The columns that were not shrunk."""
        names = self.design.names
        return [names[j] for j in self._mandatory.columns]

    @property
    def history(self) -> pd.DataFrame:
        """The mean loss of a row after each round: in `training`, and in `validation` if that chose the rounds."""
        rounds = pd.RangeIndex(self._history.shape[1], name="round")
        return pd.DataFrame(self._history.T, rounds, ["training", "validation"][: len(self._history)], copy=True)

    @property
    def scale(self) -> float | None:
        """The scale of the errors in log time, for the Weibull, log-normal and log-logistic losses."""
        return float(np.exp(self._level[1])) if type(self._head) is ParametricHead else None

    @property
    def breaks(self) -> np.ndarray | None:
        """The times between bins, for the piecewise and MTLR losses."""
        return self._head.breaks

    def _by_bin(self, values: np.ndarray, index: pd.Index, name: str) -> pd.Series | pd.DataFrame:
        """The head's scores x anything, labelled."""
        breaks = self.breaks
        if breaks is None:
            return pd.Series(values[0], index, name=name)
        edges = np.r_[0, breaks, np.inf]
        bins = pd.IntervalIndex.from_breaks(edges, name="time")
        if isinstance(self._head, BinnedHead):
            values = values[:-1] - values[-1]
            bins = bins[:-1]
            bins = pd.MultiIndex.from_product([self.causes, bins], names=["cause", "time"]) if self.causes else bins
        return pd.DataFrame(values.T, index, bins)

    @property
    def coef(self) -> pd.Series | pd.DataFrame:
        """The linear effects: of every column with the linear learner, and otherwise of the mandatory ones.

        For the piecewise and MTLR losses they have a column for each time bin.
        """
        linear = self.learner == "linear"
        names = pd.Index(self.design.names)
        if not linear and not len(self._mandatory.columns):
            raise AttributeError(f"a fit with learner={self.learner!r} has no coef, other than for mandatory terms")
        slopes = np.zeros((self._basis.shape[1], len(names)))
        for part in (self._learnt, self._mandatory):
            if isinstance(part, Lines):
                slopes[:, part.columns] += part.slopes
        shown = slice(None) if linear else self._mandatory.columns
        return self._by_bin(self._basis @ slopes[:, shown], names[shown], "coef")

    def _raw_scores(self, x: np.ndarray) -> np.ndarray:
        parts = [part for part in (self._learnt, self._trend, self._mandatory) if part is not None]
        scores = self._basis @ boosted_sum(parts, x, self._basis.shape[1])
        scores += self._level[:, None]
        return scores

    def _scores(self, rows: Rows) -> np.ndarray:
        scores = super()._scores(rows)
        if isinstance(self._head, PiecewiseHead) and rows.offset is not None:
            scores[1:] += rows.offset
        return scores

    def _risk_from(self, scores: np.ndarray) -> np.ndarray:
        return -scores[0] if self.scale is not None else super()._risk_from(scores)

    def _predict_own(self, rows: Rows, type: str) -> pd.DataFrame | pd.Series:
        return self._by_bin(self._scores(rows), rows.index, type)

    def summary(self) -> Summary:
        """Describe the model, its importances and any coefficients.

        Returns
        -------
        Summary
            It prints as text, HTML or LaTeX. `.importance` and `.coefficients` have the numbers.

        Examples
        --------
        >>> import survstat as ss
        >>> veteran = ss.datasets.load("veteran")
        >>> fit = ss.survboost("Surv(time, status) ~ karno + age", veteran, learner="linear", n_rounds=30)
        >>> fit.summary().coefficients.index.tolist()
        ['karno', 'age']
        """
        facts = self._facts() | {"Loss": BoostingLossSpec.table[self.loss].title}
        breaks = self.breaks
        if breaks is not None:
            facts["Loss"] += f", {len(breaks) + 1} time {'bins' if len(breaks) else 'bin'}"
        if self.scale is not None:
            facts["Scale"] = f"{self.scale:.4g}"
        facts["Learner"] = LEARNERS[self.learner][0]
        if self._trend is not None:
            facts["Learner"] += " with linear trends"
        if self.mandatory:
            facts["Mandatory"] = listing(self.mandatory, 12)
        facts["Rounds"] = f"{self.n_rounds:,} at learning rate {self.learning_rate:g}"
        if self.nfolds:
            single = "the validation set" if self._own_validation else "a held-out tenth of the rows"
            way = f"{self.nfolds}-fold cross-validation" if self.nfolds > 1 else single
            losses = self._history[1]
            facts["Rounds"] += f", chosen by {way}"
            facts["Held-out loss"] = f"{losses[self.n_rounds]:.4g}, from {losses[0]:.4g} before boosting"
        if not self.converged:
            facts["Converged"] = "no"
        coefficients = pd.DataFrame(self.coef) if hasattr(self, "coef") else None
        importance, notes = self._importance_parts(zeros=False)
        tables = [importance]
        notes = notes if len(importance) else ["No round changed the model."]
        if coefficients is not None:
            cells, more = self._coefficient_parts(coefficients)
            linear = self.learner == "linear"  # whose coefficients say all that the importances would
            tables = [cells] if linear else [cells, *tables]
            notes = more if linear else more + notes
        return Summary(
            "Boosted survival model", facts, tables, notes, importance=self.importance, coefficients=coefficients
        )

    def _coefficient_parts(self, table: pd.DataFrame) -> tuple[Sheet, list[str]]:
        notes = [f"Coefficients are {BoostingLossSpec.table[self.loss].effect}."]
        used = table[table.to_numpy().any(axis=1)]
        if len(used) < len(table):
            notes.append(f"{len(table) - len(used):,} of {len(table):,} are 0, and are not shown.")
        if len(used) > _MOST_SHOWN:
            gains = pd.Series(self._importance[self.design.assign], self.design.names)
            gains[self.mandatory] = np.inf
            used = used[used.index.isin(gains[used.index].nlargest(_MOST_SHOWN).index)]
            notes.append(f"Only the {_MOST_SHOWN} most important are shown; .coef has them all.")
        if isinstance(self._head, PiecewiseHead) and np.allclose(used, used.iloc[:, :1], rtol=1e-9, atol=0):
            used = used.iloc[:, :1].set_axis(["coef"], axis=1)
        elif self.breaks is not None:
            used = used.iloc[:, np.unique(np.linspace(0, used.shape[1] - 1, _BINS_SHOWN).round().astype(int))]
            used = used.set_axis([_bin_name(label) for label in used.columns], axis=1)
            notes.append(f"The columns are {'some of the' if used.shape[1] < table.shape[1] else 'the'} time bins.")
        cells = {name: format_estimates(column.to_numpy(), 3) for name, column in used.items()}
        return Sheet(cells, used.index.tolist()), [" ".join(notes)]

    def plot_history(self, ax: Axes | None = None) -> Axes:
        """Draw the learning curve: the training loss by round, and any held-out loss.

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
        >>> fit = ss.survboost("Surv(time, status) ~ karno + age", veteran, learner="linear", n_rounds=30)
        >>> ax = fit.plot_history()
        """
        from survstat.plots.learned import plot_history

        return plot_history(self.history, self.n_rounds if self.nfolds else None, ax)

    def _check_saved(self, file: Reader) -> None:
        super()._check_saved(file)
        head = self._head
        same_family = getattr(head, "dist", self.loss) == self.loss
        require(
            type(head) is BoostingLossSpec.table[self.loss].head and same_family, "its curves do not match its loss"
        )
        require(getattr(head, "causes", []) == list(self.causes), "its causes do not match its formula")
        require(file.sizes["boosted"] <= file.sizes["scores"] == head.size, "its scores do not match its loss")
        curves, length = self._history.shape
        require(curves == (2 if self.nfolds else 1) and length > self.n_rounds, "its history does not match its rounds")


def _bin_name(label: pd.Interval | tuple[str, pd.Interval]) -> str:
    cause, span = label if isinstance(label, tuple) else ("", label)
    return f"{cause} ({span.left:.4g}, {span.right:.4g}]".strip()
