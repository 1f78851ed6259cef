"""What mcf returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

import numpy as np
import pandas as pd

from survstat._util.arguments import choice, flag, some_times
from survstat._util.errors import InputError
from survstat._util.report import Sheet, Summary, format_column
from survstat.curves.arguments import Cause, check_cells
from survstat.data.rows import Rows
from survstat.data.surv import Surv
from survstat.data.types import Data
from survstat.models.cox.residuals import collapsing_groups
from survstat.models.survfit import storage
from survstat.models.survfit.contrasts import compared
from survstat.models.survfit.display import MOST_GROUPS, trimmed
from survstat.models.survfit.grouped import GroupedFit
from survstat.models.survfit.groups import GroupName
from survstat.nonparametric.aalen_johansen import relative
from survstat.nonparametric.recurrence import MeanEstimate, counting
from survstat.results.codecs import Array, Flag, Text
from survstat.results.fit import Env, lazy_on_dask
from survstat.results.saving import saved

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

_SUMMARY_TIMES = 4  # evenly spaced, if none are asked for
CONF_TYPES = ("log", "plain")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MeanCumulative(GroupedFit):
    """The mean number of recurrent events by each time in each group, as `mcf` returns.

    A mean is no chance of survival, so it has no `curves`: `predict` gives the mean for new rows.

    Attributes
    ----------
    conf_int : float
        The level of the confidence limits.
    conf_type : str
        Their scale.
    has_terminal : bool
        Whether it allows for a terminal event.

    See Also
    --------
    mcf : Makes it.

    Notes
    -----
    Of the metrics, only `concordance` applies. `difference` needs each subject to stay in one group.

    Examples
    --------
    >>> import survstat as ss
    >>> data = {"id": [1, 1, 2, 2], "t0": [0, 2, 0, 4], "t1": [2, 5, 4, 6], "status": [1, 1, 1, 0]}
    >>> ss.mcf("Surv(t0, t1, status) ~ 1", data, id="id").table[["time", "n_risk", "n_event", "mean"]]
       time  n_risk  n_event  mean
    0   2.0     2.0      1.0   0.5
    1   4.0     2.0      1.0   1.0
    2   5.0     2.0      1.0   1.5
    3   6.0     1.0      0.0   1.5
    """

    kind: ClassVar[str] = "mcf"

    conf_type: str = field(metadata=saved(Text(CONF_TYPES)))
    has_terminal: bool = field(metadata=saved(Flag()))
    _estimate: MeanEstimate = field(metadata=saved(storage.MEANS))
    _counted: np.ndarray = field(metadata=saved(Array("causes", dtype=bool)))  # the levels of the status that count
    _subjects: np.ndarray = field(metadata=saved(storage.GROUP_SIZES))  # their number in each group
    _independent: bool = field(metadata=saved(Flag()))  # whether every cluster is in one group

    @property
    def causes(self) -> tuple[str, ...]:
        """There are none: the levels that are counted make one kind of event, which is that of `response`."""
        return ()

    @property
    def table(self) -> pd.DataFrame:
        """A row for each time of each group, with `n_risk`, `n_event`, the `mean`, `std_err`, `lower` and `upper`.

        With a terminal event it has `n_terminal`, and with groups, `strata`.
        """
        estimate = self._estimate
        table = estimate.table
        columns = {"time": table.times, "n_risk": table.n_risk, "n_event": estimate.recurrent}
        if self.has_terminal:
            columns["n_terminal"] = estimate.terminal
        return self._frame(columns | self._figures(estimate.mean, estimate.variance), table.groups)

    def at(self, times: ArrayLike) -> pd.DataFrame:
        """The means at some times.

        Parameters
        ----------
        times : array-like
            One time, or several. After a group's follow-up, its mean is not known, and is NaN.

        Returns
        -------
        DataFrame
            A row for each group and time: `time`, `n_risk`, `mean`, `std_err`, `lower`, `upper` and any `strata`.

        Examples
        --------
        >>> import survstat as ss
        >>> data = {"id": [1, 1, 2, 2], "t0": [0, 2, 0, 4], "t1": [2, 5, 4, 6], "status": [1, 1, 1, 0]}
        >>> ss.mcf("Surv(t0, t1, status) ~ 1", data, id="id").at([3, 5])["mean"].tolist()
        [0.5, 1.5]
        """
        at, mean, variance = self._read(times)
        columns = {"time": np.tile(at, len(mean)), "n_risk": self._estimate.table.at_risk(at).ravel()}
        return self._frame(
            columns | self._figures(mean.ravel(), variance.ravel()), np.arange(len(mean)).repeat(len(at))
        )

    def difference(self, times: ArrayLike | None = None, reference: GroupName = None) -> pd.DataFrame:
        """Each group's mean, against that of a reference group.

        Parameters
        ----------
        times : array-like, optional
            By default, the last time at which every group is followed.
        reference : str, number or tuple, optional
            As in `SurvFit.difference`.

        Returns
        -------
        DataFrame
            A row for each other group and time: the `difference`, with `std_err`, `lower`, `upper` and `p`, and the
            `ratio`, with `ratio_lower`, `ratio_upper` and `ratio_p`.

        Examples
        --------
        >>> import survstat as ss
        >>> data = {"id": [1, 1, 2, 2], "t0": [0, 2, 0, 4], "t1": [2, 5, 4, 6], "status": [1, 1, 1, 0]}
        >>> ss.mcf("Surv(t0, t1, status) ~ id", data, id="id").difference()["ratio"].tolist()
        [0.5]
        """
        base = self._groups.reference(reference)
        if not self._independent:
            raise InputError("means cannot be compared when a subject or cluster has rows in several groups: use coxph")
        at, mean, variance = self._read(self._horizon if times is None else times)
        columns = compared(self._z, mean, variance, np.zeros(mean.shape), base)
        others = np.delete(np.array(self.strata, dtype=object), base)
        index = pd.MultiIndex.from_product([others, at], names=["strata", "time"])
        return pd.DataFrame({name: np.delete(values, base, axis=0).ravel() for name, values in columns.items()}, index)

    @lazy_on_dask
    def predict(
        self,
        newdata: Data | None = None,
        type: str = "mean",
        times: ArrayLike | None = None,
        *,
        se_fit: bool = False,
        cause: Cause = None,
        add_zero: bool | None = None,
        env: Env = None,
    ) -> pd.DataFrame | pd.Series:
        """Predict for each row, from its group. A row that lacks its group gives NaN.

        Parameters
        ----------
        newdata : DataFrame, optional
            The rows to predict for; by default, those used in the fit.
        type : {"mean", "risk", "expected"}
            The mean number of events by each of `times`; that at the last time at which every group is followed; or
            the number expected of a subject who is at risk from the row's own start to its stop.
        times : array-like, optional
            For "mean". By default, those of the events.
        se_fit : bool
            For "mean", whether to add standard errors and confidence limits.
        env : mapping, optional
            Outside variables and functions that the formula names, if they differ from the fit's.
        cause, add_zero : None
            They have no meaning here.

        Returns
        -------
        DataFrame or Series
            "mean" has a row for each time, and a column for each row of the data. With `se_fit` there are four such
            tables side by side: "fit", "se_fit", "lower" and "upper". A time past a group's follow-up gives NaN.

        Examples
        --------
        >>> import survstat as ss
        >>> data = {"id": [1, 1, 2, 2], "t0": [0, 2, 0, 4], "t1": [2, 5, 4, 6], "status": [1, 1, 1, 0]}
        >>> ss.mcf("Surv(t0, t1, status) ~ id", data, id="id").predict({"id": [2, 1]}, times=5).to_numpy()
        array([[1., 2.]])
        """
        type = choice("type", type, ("mean", "risk", "expected"))
        if cause is not None or add_zero is not None:
            raise InputError("cause and add_zero have no meaning for mcf, which counts the events that event= named")
        if type != "mean" and (times is not None or flag("se_fit", se_fit)):
            raise InputError(f"times and se_fit have no meaning for type={type!r}; they are for 'mean'")
        rows = self._rows_of(newdata, env)
        if type == "mean":
            return self._means_of(rows, times, flag("se_fit", se_fit))
        if type == "risk":
            return pd.Series(self._risk(rows), rows.index, name=type)
        expected = self._estimate.expected(self._response_of(newdata, env), rows.stratum_codes())
        return pd.Series(expected, rows.index, name=type)

    def residuals(self, type: str = "martingale", *, collapse: ArrayLike | bool | None = None) -> pd.Series:
        """Each row's events, less the number that its group's rate leads one to expect while it is at risk.

        Parameters
        ----------
        type : {"martingale"}
            The only kind.
        collapse : bool or array-like, optional
            True sums them by cluster, which by default is the subject; or give a label for each row.

        Returns
        -------
        Series
            Their weighted sum is 0 in each group. A subject's is high if it is more prone to events than its group.

        Examples
        --------
        >>> import survstat as ss
        >>> data = {"id": [1, 1, 2, 2], "t0": [0, 2, 0, 4], "t1": [2, 5, 4, 6], "status": [1, 1, 1, 0]}
        >>> ss.mcf("Surv(t0, t1, status) ~ 1", data, id="id").residuals(collapse=True).tolist()
        [0.5, -0.5]
        """
        type = choice("type", type, ("martingale",))
        rows = self._rows("residuals")
        residuals = pd.Series(rows.y.event - self._estimate.expected(rows.y, rows.stratum_codes()), name=type)
        groups = collapsing_groups(collapse, rows)
        return residuals.set_axis(rows.index) if groups is None else residuals.groupby(groups, observed=True).sum()

    def summary(self, times: ArrayLike | None = None) -> Summary:
        """Each group's counts, and its means at some times.

        Parameters
        ----------
        times : array-like, optional
            By default, four that are evenly spaced up to the last time at which every group is followed.

        Returns
        -------
        Summary
            It prints as text, HTML or LaTeX. Its `table` is that of `at`.

        Examples
        --------
        >>> import survstat as ss
        >>> data = {"id": [1, 1, 2, 2], "t0": [0, 2, 0, 4], "t1": [2, 5, 4, 6], "status": [1, 1, 1, 0]}
        >>> ss.mcf("Surv(t0, t1, status) ~ 1", data, id="id").summary().table["mean"].tolist()
        [0.0, 0.5, 1.0, 1.5]
        """
        estimate = self._estimate
        if times is None:
            times = np.linspace(self._origin, self._horizon, _SUMMARY_TIMES + 1)[1:]
        table = self.at(times)
        each = len(table) // len(self.strata)
        shown = table[: MOST_GROUPS * each]
        totals = {"subjects": self._subjects, "events": estimate.table.total(estimate.recurrent)}
        if self.has_terminal:
            totals["terminal"] = estimate.table.total(estimate.terminal)
        labels = self.strata[:MOST_GROUPS]
        by_group = Sheet({name: trimmed(values[:MOST_GROUPS], 4) for name, values in totals.items()}, labels)
        cells = {"time": trimmed(shown["time"].to_numpy(), 4), "n.risk": trimmed(shown["n_risk"].to_numpy(), 3)}
        names = {"mean": "mean", "std.err": "std_err"}
        names |= {f"{end} {100 * self.conf_int:g}% CI": end for end in ("lower", "upper")}
        cells |= {title: format_column(shown[name].to_numpy()) for title, name in names.items()}
        stubs = [stub for label in labels for stub in (label, *[""] * (each - 1))]
        facts = self._facts()
        facts["Variance"] = f"robust; limits on the {self.conf_type} scale"
        notes = ["The mean counts no events after a terminal one."] if self.has_terminal else []
        if len(self.strata) > MOST_GROUPS:
            notes.append(f"These are the first {MOST_GROUPS} of {len(self.strata):,} groups; .table has them all.")
        return Summary("Mean cumulative number of events", facts, [by_group, Sheet(cells, stubs)], notes, table=table)

    def plot(self, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw the means, with bands and the numbers at risk.

        Parameters
        ----------
        ax : Axes, optional
            The axes to draw on; by default those of a new figure. The numbers at risk hang below them, so give a
            figure of your own `layout="constrained"`.
        conf_int, risk_table : bool, optional
            Whether to draw the bands, and the numbers at risk. By default they are drawn where there is room.
        times : array-like, optional
            The ticks of the time axis, at which the numbers at risk are shown.
        xlim : (float, float), optional
            The first and the last time to show.
        labels : sequence of str, optional
            A name for each group.
        color : sequence of colours, optional
            One for each group.

        Returns
        -------
        Axes

        Examples
        --------
        >>> import survstat as ss
        >>> data = {"id": [1, 1, 2, 2], "t0": [0, 2, 0, 4], "t1": [2, 5, 4, 6], "status": [1, 1, 1, 0]}
        >>> ss.mcf("Surv(t0, t1, status) ~ 1", data, id="id").plot().get_ylabel()
        'Mean number of events'
        """
        from survstat.plots.recurrence import plot_means

        return plot_means(self, ax, **options)

    def _repr_html_(self) -> str:
        return self.summary().as_html()

    def _curves(self, rows: Rows) -> NoReturn:
        raise InputError(
            "mcf estimates a mean number of events, which is no chance of survival, so it has no curves: predict "
            "gives the means, and concordance scores them. For the time to the first event, use survfit"
        )

    def _risk(self, rows: Rows) -> np.ndarray:
        mean = self._read(self._horizon)[1][:, 0]
        return np.append(mean, np.nan)[rows.stratum_codes()]

    def _response_of(self, newdata: Data | None, env: Env) -> Surv:
        return counting(super()._response_of(newdata, env), self._counted)

    @property
    def _format_version(self) -> int:
        return 4

    @property
    def _horizon(self) -> float:
        """The last time at which every group is followed."""
        return float(self._estimate.table.last_times.min())

    @property
    def _origin(self) -> float:
        """The first time of entry."""
        entered = self._estimate.table.entered
        assert entered is not None
        return float(entered.times.min())

    def _read(self, times: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The checked times, and the means and their variances as groups x times."""
        estimate = self._estimate
        at = some_times("times", times)
        check_cells(len(self.strata), len(at))
        unknown = np.where(at > estimate.table.last_times[:, None], np.nan, 0)
        return at, estimate.at(estimate.mean, at) + unknown, estimate.at(estimate.variance, at) + unknown

    def _means_of(self, rows: Rows, times: ArrayLike | None, se_fit: bool) -> pd.DataFrame:
        """Times x rows: the mean of each row's group, and perhaps beside it the rest of its `_figures`."""
        estimate = self._estimate
        at, mean, variance = self._read(
            np.unique(estimate.table.times[estimate.recurrent > 0]) if times is None else times
        )
        check_cells(len(rows), len(at))
        figures = list(self._figures(mean, variance).values()) if se_fit else [mean]
        by_row = (np.vstack([values, np.full(len(at), np.nan)])[rows.stratum_codes()] for values in figures)
        tables = [pd.DataFrame(values.T, pd.Index(at, name="time"), rows.index) for values in by_row]
        table = pd.concat(tables, axis=1, keys=["fit", "se_fit", "lower", "upper"]) if se_fit else tables[0]
        table.attrs["steps"] = True  # marks a table by time, which Dask turns round
        table.attrs["same_times"] = True  # whatever the rows are
        return table

    def _figures(self, mean: np.ndarray, variance: np.ndarray) -> dict[str, np.ndarray]:
        error = np.sqrt(variance)
        margins = np.multiply.outer([-self._z, self._z], relative(error, mean))
        lower, upper = mean * (np.exp(margins) if self.conf_type == "log" else np.maximum(1 + margins, 0))
        return {"mean": mean, "std_err": error, "lower": lower, "upper": upper}

    def _frame(self, columns: dict[str, Any], group: np.ndarray) -> pd.DataFrame:
        if self.strata != ["all"]:
            columns["strata"] = pd.Categorical.from_codes(group, pd.Index(self.strata))
        return pd.DataFrame(columns, copy=True)
