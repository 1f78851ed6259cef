"""A fitted stack."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd

from survstat._util.report import Sheet, Summary
from survstat.curves import SurvivalCurves
from survstat.data.rows import Rows
from survstat.learners.fit import LearnedFit
from survstat.results.codecs import Array, ListOf, Number, Part, Text, Whole
from survstat.results.lazy import Transient
from survstat.results.nested import NestedFits, nesting_version
from survstat.results.saving import Reader, require, saved
from survstat.stacking.columns import Member, MemberColumns
from survstat.stacking.curves import Grid, MeanCurves

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class StackFit(LearnedFit):
    """What `survstack` returns. Its curves are the weighted mean of its members'.

    Attributes
    ----------
    members : dict of str to Fit
        Each member's own fit to all the rows, by the name of its fitter.
    left_out : tuple of str
        Why each of the other default members is not among them.
    nfolds : int
        The folds that were held out to find the weights: 0 if the weights are equal for want of any.
    held_out_loss : float
        The negative log-likelihood of a held-out row under the weighted curves, or NaN.

    See Also
    --------
    survstack

    References
    ----------
    Wolpert (1992). Stacked generalization. Neural Networks 5.

    Examples
    --------
    >>> import survstat as ss
    >>> veteran = ss.datasets.load("veteran")
    >>> fit = ss.survstack("Surv(time, status) ~ karno + age", veteran, ["mtlr", "survforest"])
    >>> list(fit.members), fit.left_out, fit.nfolds, round(fit.held_out_loss)
    (['mtlr', 'survforest'], (), 3, 2)
    >>> round(float(fit.weights.sum()), 6), fit.table.columns.tolist()
    (1.0, ['weight', 'held_out_loss', 'rows'])
    """

    kind: ClassVar[str] = "survstack"

    members: dict[str, Member] = field(metadata=saved(NestedFits()))
    left_out: tuple[str, ...] = field(metadata=saved(ListOf(Text(), into=tuple)))
    nfolds: int = field(metadata=saved(Whole()))
    held_out_loss: float = field(metadata=saved(Number(nan=True)))
    _weights: np.ndarray = field(metadata=saved(Array("members", least=0, most=1, empty=False)))
    _losses: np.ndarray = field(metadata=saved(Array("members", nan=True)))
    _grid: Grid = field(metadata=saved(Part(Grid)))
    _horizon: float = field(metadata=saved(Number(least=0)))  # up to which risks are judged

    @property
    def table(self) -> pd.DataFrame:
        """A row for each member: its `weight`, its `held_out_loss` by itself, and the `rows` that it could use."""
        rows = [member.n for member in self.members.values()]
        columns = {"weight": self._weights, "held_out_loss": self._losses, "rows": rows}
        return Sheet(columns, list(self.members), "member").frame()

    @property
    def weights(self) -> pd.Series:
        """Each member's weight. They add up to 1."""
        return self.table["weight"]

    @Transient
    def _columns(self) -> list[MemberColumns]:
        return [MemberColumns(self.design, member) for member in self.members.values()]

    def _member_rows(self, rows: Rows) -> list[tuple[Member, Rows]]:
        """Each member, with the rows as it takes them."""
        members = zip(self.members.values(), self._columns, strict=True)
        return [(member, rows.with_x(columns(rows.x))) for member, columns in members]

    def _member_curves(self, rows: Rows) -> list[SurvivalCurves]:
        return [member._curves(own) for member, own in self._member_rows(rows)]

    def _curves(self, rows: Rows) -> SurvivalCurves:
        if len(self.members) == 1:
            return self._member_curves(rows)[0]
        return MeanCurves(self._member_curves, self._weights, self._grid, rows, self.causes).curves()

    def _risk(self, rows: Rows) -> np.ndarray:
        """The time lost before the horizon."""
        if len(self.members) == 1:
            ((member, own),) = self._member_rows(rows)
            return member._risk(own)
        return self._horizon - self._curves(rows)._rmst(np.full((1, 1), self._horizon))[0]

    def summary(self) -> Summary:
        """Describe the members, their weights and the importances.

        Returns
        -------
        Summary
            It prints as text, HTML or LaTeX. `.members` and `.importance` have the numbers.

        Examples
        --------
        >>> import survstat as ss
        >>> veteran = ss.datasets.load("veteran")
        >>> fit = ss.survstack("Surv(time, status) ~ karno + age", veteran, ["mtlr", "survforest"])
        >>> fit.summary().members.index.tolist()
        ['mtlr', 'survforest']
        """
        table = self.table
        facts = self._facts()
        cells = {"weight": [f"{weight:.3f}" for weight in self._weights]}
        if self.nfolds:
            facts["Weights"] = f"from {self.nfolds} held-out {'folds' if self.nfolds > 1 else 'fold'}"
            facts["Weights"] += ", shrunk towards equal"
            facts["Held-out loss"] = f"{self.held_out_loss:.4f}"
            cells["held-out loss"] = [f"{loss:.4f}" for loss in self._losses]
        elif len(table) > 1:
            facts["Weights"] = "equal, since there were too few rows to hold some out"
        if not self.converged:
            facts["Converged"] = "no"
        importance, notes = self._importance_parts()
        if (table["rows"] < self.n).any():
            cells["rows"] = [f"{rows:,}" for rows in table["rows"]]
            notes.append(
                "A member with fewer rows was fitted to the complete ones, and takes typical values in the rest."
            )
        tables = [Sheet(cells, list(self.members)), importance]
        return Summary(
            "Stack of survival models",
            facts,
            tables,
            [*notes, *self.left_out],
            members=table,
            importance=self.importance,
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the members' weights. `plot_importance` draws the terms'.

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
        >>> ax = ss.survstack("Surv(time, status) ~ karno + age", veteran, ["mtlr", "survforest"]).plot()
        """
        from survstat.plots.learned import plot_shares

        return plot_shares(self.weights, "Weight in the stack", ax)

    @property
    def _format_version(self) -> int:
        return nesting_version(*self.members.values())

    def _check_saved(self, file: Reader) -> None:
        super()._check_saved(file)
        members = self.members.values()
        require(all(isinstance(member, Member) for member in members), "it has a member that no stack can have")
        require(all(member.causes == self.causes for member in members), "its members' causes are not its own")
        require(len(self._weights) == len(self._columns), "its weights do not match its members")
        require(np.isclose(self._weights.sum(), 1), "its weights do not add up to 1")
        points = self._grid.points
        require(self._grid.steps or (points[0] >= 0 and points[-1] > 0), "its times are not above 0")
