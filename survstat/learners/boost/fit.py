"""A boosted model."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from survstat._util.arguments import choice, number, numbers, whole
from survstat._util.report import Sheet, Summary, format_estimates, listing
from survstat.formula import Design
from survstat.learners.boost.componentwise import Lines
from survstat.learners.boost.learner import Function
from survstat.learners.boost.splines import Splines
from survstat.learners.boost.trees import Trees
from survstat.learners.boost.trend import Trend
from survstat.learners.fit import ScoredFit
from survstat.learners.heads import BinnedHead, BoostingLossSpec, ParametricHead, PiecewiseHead
from survstat.results.rows import Rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LEARNERS: dict[str, tuple[str, type[Function]]] = {
    "tree": ("regression trees", Trees),
    "linear": ("componentwise least squares", Lines),
    "spline": ("componentwise splines", Splines),
}
_MOST_SHOWN = 30


def read_learner(learner: Any) -> str:
    return choice("learner", learner, list(LEARNERS))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BoostFit(ScoredFit):
    """What `survboost` returns.

    `predict` also takes `type="lp"`: the boosted score, such as a log hazard ratio or a log time.

    Attributes:
        loss: The loss that was boosted.
        n_rounds: The rounds that were kept.
        nfolds: The folds that were held out to choose them: 0 if they were given.
    """

    kind: ClassVar[str] = "survboost"
    _own_types: ClassVar[tuple[str, ...]] = ("lp",)
    _importance_is: ClassVar[str] = "how much the term's steps lowered the training loss"

    loss: str
    n_rounds: int
    learning_rate: float
    nfolds: int
    _level: np.ndarray  # the head's scores are level + basis @ (functions + mandatory)
    _basis: np.ndarray
    _functions: tuple[Function, ...]  # the learner's, and then any trend
    _mandatory: Lines
    _history: np.ndarray  # the training loss by round, and then any held-out loss

    @property
    def learner(self) -> str:
        return self._functions[0].kind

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
        if (breaks := self.breaks) is None:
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
        for part in (self._functions[0], self._mandatory):
            if isinstance(part, Lines):
                slopes[:, part.columns] += part.slopes
        shown = slice(None) if linear else self._mandatory.columns
        return self._by_bin(self._basis @ slopes[:, shown], names[shown], "coef")

    def _raw_scores(self, x: np.ndarray) -> np.ndarray:
        f = np.zeros((self._basis.shape[1], len(x)))
        for part in (*self._functions, self._mandatory):
            part.add(x, f)
        scores = self._basis @ f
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
        """The model, its importances and any coefficients. `.importance` and `.coefficients` have them as numbers."""
        facts = self._facts() | {"Loss": BoostingLossSpec.table[self.loss].title}
        breaks = self.breaks
        if breaks is not None:
            facts["Loss"] += f", {len(breaks) + 1} time bin{'s' * (len(breaks) > 0)}"
        if self.scale is not None:
            facts["Scale"] = f"{self.scale:.4g}"
        facts["Learner"] = LEARNERS[self.learner][0] + " with linear trends" * (len(self._functions) > 1)
        if self.mandatory:
            facts["Mandatory"] = listing(self.mandatory, 12)
        facts["Rounds"] = f"{self.n_rounds:,} at learning rate {self.learning_rate:g}"
        if self.nfolds:
            way = f"{self.nfolds}-fold cross-validation" if self.nfolds > 1 else "a held-out tenth of the rows"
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
            tables, notes = ([cells], more) if self.learner == "linear" else ([cells, *tables], more + notes)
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
        if isinstance(self._head, PiecewiseHead) and np.allclose(used, used.iloc[:, :1], 1e-9, 0):
            used = used.iloc[:, :1].set_axis(["coef"], axis=1)
        elif self.breaks is not None:
            used = used.iloc[:, np.unique(np.linspace(0, used.shape[1] - 1, 4).round().astype(int))]
            used = used.set_axis([_bin_name(label) for label in used.columns], axis=1)
            notes.append(f"The columns are {'some of ' * (used.shape[1] < table.shape[1])}the time bins.")
        cells = {name: format_estimates(column.to_numpy(), 3) for name, column in used.items()}
        return Sheet(cells, used.index.tolist()), [" ".join(notes)]

    def plot_history(self, ax: Axes | None = None) -> Axes:
        """Draw the learning curve: the training and held-out loss by round."""
        from survstat.plots.learned import plot_history

        return plot_history(self.history, self.n_rounds if self.nfolds else None, ax)

    def _state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        values, arrays = super()._state()
        values |= {name: getattr(self, name) for name in ("loss", "learner", "n_rounds", "learning_rate", "nfolds")}
        arrays |= {"level": self._level, "basis": self._basis, "history": self._history}
        for prefix, part in zip(("mandatory", "learner", "trend"), (self._mandatory, *self._functions), strict=False):
            arrays |= {f"{prefix}_{name}": array for name, array in vars(part).items()}
        return values, arrays

    @classmethod
    def _restore(cls, values: dict[str, Any], arrays: dict[str, np.ndarray], design: Design) -> dict[str, Any]:
        common = super()._restore(values, arrays, design)
        spec = BoostingLossSpec.named(values["loss"])
        level = numbers("level", arrays["level"])
        basis = numbers("basis", arrays["basis"])
        history = arrays["history"]
        head = common["_head"]
        rounds = whole("n_rounds", values["n_rounds"], least=0)
        nfolds = whole("nfolds", values["nfolds"], least=0)
        if type(head) is not spec.head or getattr(head, "dist", spec.name) != spec.name:
            raise ValueError("its curves do not match its loss")
        if getattr(head, "causes", []) != list(design.status_coding.levels[1:]):
            raise ValueError("its causes do not match its formula")
        if level.shape != (head.size,) or basis.ndim != 2 or not 0 < basis.shape[1] <= len(basis) == head.size:
            raise ValueError("its scores do not match its loss")
        if history.ndim != 2 or len(history) != 1 + (nfolds > 0) or history.shape[1] <= rounds:
            raise ValueError("its history does not match its rounds")

        def part(prefix: str, kind: type[Function]) -> Function:
            own = (numbers(f"{prefix}_{field.name}", arrays[f"{prefix}_{field.name}"]) for field in fields(kind))
            return kind(*own).checked(basis.shape[1], len(design.names))

        learnt = part("learner", LEARNERS[read_learner(values["learner"])][1])
        return common | {
            "loss": spec.name,
            "n_rounds": rounds,
            "learning_rate": number("learning_rate", values["learning_rate"], least=0),
            "nfolds": nfolds,
            "_level": level,
            "_basis": basis,
            "_functions": (learnt, part("trend", Trend)) if "trend_slopes" in arrays else (learnt,),
            "_mandatory": part("mandatory", Lines),
            "_history": history,
        }


def _bin_name(label: pd.Interval | tuple[str, pd.Interval]) -> str:
    cause, span = label if isinstance(label, tuple) else ("", label)
    return f"{cause} ({span.left:.4g}, {span.right:.4g}]".strip()
