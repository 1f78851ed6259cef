"""What `explain` returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from survstat._util.arguments import whole
from survstat._util.errors import InputError
from survstat._util.report import Reported, Sheet, Summary, format_each, listing, shorten
from survstat.data.columns import label
from survstat.explaining.shapley import import_shap

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_LISTED = 20  # variables, in a summary
_MOST_DRAWN = 12  # and by default in a plot
_SHOWN_DIGITS = 4  # of a variable's value


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Explanation(Reported):
    """Shapley values of the chance of an event by a time, as `explain` returns. The plots show them in per cent.

    Attributes
    ----------
    base : float
        The mean prediction over the rows that stand for the background.
    values : DataFrame
        Rows x variables. Each row adds up to its prediction less `base`.
    predictions : Series
        Each row's chance of an event by `time`.
    data : DataFrame
        The variables' own values, in the shape of `values`. A set of columns, a matrix or an image has "...".
    time : float
    cause : str or None
        The competing risk that is explained, or None for any event.
    n_background : int
        The rows of the background that were used.
    n_permutations : int
        The random orders of the variables behind each row's values, or 0 if they are exact.

    See Also
    --------
    explain : Makes it.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> why = ss.explain(ss.coxph("Surv(time, status) ~ age + sex", lung), lung[:30], time=365)
    >>> list(why.table), list(why.importance.index)
    (['row', 'variable', 'value', 'contribution'], ['sex', 'age'])
    """

    base: float
    values: pd.DataFrame
    predictions: pd.Series
    data: pd.DataFrame
    time: float
    cause: str | None
    n_background: int
    n_permutations: int

    @property
    def table(self) -> pd.DataFrame:
        """A line for each `row` and `variable`, with the variable's `value` and its `contribution`."""
        n, p = self.values.shape
        columns = {
            "row": self.values.index.to_flat_index().repeat(p),
            "variable": np.tile(self.values.columns, n),
            "value": self.data.to_numpy(object).ravel(),
            "contribution": self.values.to_numpy().ravel(),
        }
        return pd.DataFrame(columns)

    @property
    def importance(self) -> pd.Series:
        """Each variable's mean absolute contribution, from the largest."""
        return self.values.abs().mean().sort_values(ascending=False, kind="stable").rename("importance")

    @property
    def _quantity(self) -> str:
        return f"{'an event' if self.cause is None else shorten(self.cause, 40)} by time {self.time:g}"

    def summary(self) -> Summary:
        """The base, and the 20 variables that contribute most. For one row, their values and contributions.

        Returns
        -------
        Summary
            It prints as text, HTML or LaTeX.

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> why = ss.explain(ss.coxph("Surv(time, status) ~ age + sex", lung), lung[:30], time=365)
        >>> why.summary().facts["Values"]
        'exact'
        """
        importance = self.importance
        names = list(importance.index[:_MOST_LISTED])
        top = self.values[names]
        unknown = int(self.predictions.isna().sum())
        rows = "row" if self.n_background == 1 else "rows"
        estimated = f"estimated from {self.n_permutations:,} orders of the variables"
        facts = {
            "Explains": f"the chance of {self._quantity}",
            "Rows": f"{len(top) - unknown:,}" + (f", and {unknown:,} with no prediction" if unknown else ""),
            "Base": f"{self.base:.4f}, the mean prediction of {self.n_background:,} background {rows}",
            "Values": estimated if self.n_permutations else "exact",
        }
        if len(top) == 1:
            facts["Prediction"] = format_each(self.predictions.to_numpy(), "%.4f")[0]
            cells = {"value": [shorten(value_label(value), 40) for value in self.data[names].iloc[0]]}
            cells["contribution"] = format_each(top.to_numpy()[0], "%+.4f")
        else:
            cells = {"mean |contribution|": format_each(importance[names].to_numpy(), "%.4f")}
            cells["least"] = format_each(top.min().to_numpy(), "%+.4f")
            cells["greatest"] = format_each(top.max().to_numpy(), "%+.4f")
        notes = []
        if len(names) < len(importance):
            notes.append(f"{len(names)} of {len(importance):,} variables are shown; .values has them all.")
        return Summary("Shapley values", facts, [Sheet(cells, names)], notes, importance=importance)

    def to_shap(self) -> Any:
        """The rows that have a prediction, as the shap library holds them, for its other plots and tools.

        Returns
        -------
        shap.Explanation
            Its `data` has the codes of categories, and its `display_data` their names.

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> why = ss.explain(ss.coxph("Surv(time, status) ~ age + sex", lung), lung[:30], time=365)
        >>> why.to_shap().shape
        (30, 2)
        """
        known = self._known()
        return import_shap().Explanation(
            self.values.to_numpy()[known],
            base_values=np.full(len(known), self.base),
            data=np.column_stack([_as_numbers(column) for _, column in self.data.items()])[known],
            display_data=self.data.to_numpy(object)[known],
            feature_names=list(self.values),
        )

    def _known(self) -> np.ndarray:
        """The positions of the rows that have a prediction."""
        known = np.flatnonzero(self.predictions.notna())
        if not len(known):
            raise InputError("no row has a prediction, so there is nothing to show")
        return known

    def plot(self, ax: Axes | None = None, most: int = _MOST_DRAWN) -> Axes:
        """Draw each variable's mean absolute contribution as a bar.

        Parameters
        ----------
        ax : Axes, optional
            The axes to draw on; by default those of a new figure.
        most : int
            The most bars. The last then sums the remaining variables.

        Returns
        -------
        Axes

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> ax = ss.explain(ss.coxph("Surv(time, status) ~ age + sex", lung), lung[:30], time=365).plot()
        """
        from survstat.plots.explanation import plot_bars

        return plot_bars(self, ax, whole("most", most, least=2))

    def plot_beeswarm(self, ax: Axes | None = None, most: int = _MOST_DRAWN) -> Axes:
        """Draw every row's contributions, coloured by the variable's value. Unordered categories are grey.

        Parameters
        ----------
        ax, most
            As for `plot`.

        Returns
        -------
        Axes

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> ax = ss.explain(ss.coxph("Surv(time, status) ~ age + sex", lung), lung[:30], time=365).plot_beeswarm()
        """
        from survstat.plots.explanation import plot_beeswarm

        return plot_beeswarm(self, ax, whole("most", most, least=2))

    def plot_waterfall(self, index: int = 0, ax: Axes | None = None, most: int = _MOST_DRAWN) -> Axes:
        """Draw the steps from the base to one row's prediction.

        Parameters
        ----------
        index : int
            The position of the row.
        ax, most
            As for `plot`.

        Returns
        -------
        Axes

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> ax = ss.explain(ss.coxph("Surv(time, status) ~ age + sex", lung), lung[:30], time=365).plot_waterfall(6)
        """
        from survstat.plots.explanation import plot_waterfall

        row = whole("index", index, least=0, most=len(self.values) - 1)
        if np.isnan(self.predictions.iloc[row]):
            raise InputError(f"row {row} has no prediction, since it lacks a value that the model needs")
        return plot_waterfall(self, row, ax, whole("most", most, least=2))

    def plot_dependence(self, variable: str, by: str | None = None, ax: Axes | None = None) -> Axes:
        """Draw one variable's contributions against its values. Spread at one value shows an interaction.

        Parameters
        ----------
        variable : str
            One of the columns of `values`.
        by : str, optional
            Another, by which to colour the points.
        ax : Axes, optional
            The axes to draw on; by default those of a new figure.

        Returns
        -------
        Axes

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> why = ss.explain(ss.coxph("Surv(time, status) ~ age + sex", lung), lung[:30], time=365)
        >>> ax = why.plot_dependence("age", by="sex")
        """
        from survstat.plots.explanation import plot_dependence

        drawable = list(self.data.columns[self.data.iloc[self._known()].notna().any()])
        for argument, name in (("variable", variable), ("by", variable if by is None else by)):
            if name not in drawable:
                raise InputError(f"{argument} must be one of {listing(drawable, 12)}, not {name!r}")
        return plot_dependence(self, variable, by, ax)


def _as_numbers(column: pd.Series) -> np.ndarray:
    """Numbers as they are, categories as their codes, and dates as years. NaN where missing."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return np.where(column.isna(), np.nan, column.cat.codes)
    if column.dtype.kind == "M":
        return (column.dt.year + (column.dt.day_of_year - 1) / (365 + column.dt.is_leap_year)).to_numpy(float)
    return column.to_numpy()


def value_label(value: Any) -> str:
    """One of a variable's own values, as short text."""
    if pd.isna(value):
        return "NA"
    if isinstance(value, pd.Timestamp):
        return str(value.date())
    return value if isinstance(value, str) else label(float(f"{value:.{_SHOWN_DIGITS}g}") if value % 1 else value)
