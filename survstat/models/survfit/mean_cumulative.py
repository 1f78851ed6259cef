"""What mcf returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from survstat._util.arguments import some_times
from survstat._util.errors import InputError
from survstat._util.report import Reported, Sheet, Summary, format_column
from survstat.curves.arguments import check_cells
from survstat.curves.bands import normal_quantile
from survstat.models.survfit.contrasts import compared, read_reference
from survstat.models.survfit.display import MOST_GROUPS, trimmed
from survstat.nonparametric.aalen_johansen import relative
from survstat.nonparametric.recurrence import MeanEstimate
from survstat.results.counts import Counts

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

_SUMMARY_TIMES = 4  # evenly spaced, if none are asked for


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MeanCumulative(Reported):
    """The mean number of recurrent events by each time in each group, as `mcf` returns.

    Attributes
    ----------
    call : str
        The call that made it, as text.
    counts : Counts
        The rows used, and those dropped.
    strata : list of str
        The labels of the groups. A single curve is "all".
    conf_int : float
        The level of the confidence limits.
    conf_type : str
        Their scale.
    has_terminal : bool
        Whether it allows for a terminal event.

    See Also
    --------
    mcf : Makes it.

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

    call: str
    counts: Counts
    strata: list[str]
    conf_int: float
    conf_type: str
    has_terminal: bool
    _estimate: MeanEstimate
    _subjects: np.ndarray  # their number in each group
    _independent: bool  # whether every cluster is in one group
    _censored: str | None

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

    def difference(self, times: ArrayLike | None = None, reference: str | int = 0) -> pd.DataFrame:
        """Each group's mean, against that of a reference group.

        Parameters
        ----------
        times : array-like, optional
            By default, the last time at which every group is followed.
        reference : str or int
            The group that the others are compared with, by its label or its position.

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
        base = read_reference(self.strata, reference)
        if not self._independent:
            raise InputError("means cannot be compared when a subject or cluster has rows in several groups: use coxph")
        at, mean, variance = self._read(self._estimate.table.last_times.min() if times is None else times)
        columns = compared(self._z, mean, variance, np.zeros(mean.shape), base)
        others = np.delete(np.array(self.strata, dtype=object), base)
        index = pd.MultiIndex.from_product([others, at], names=["strata", "time"])
        return pd.DataFrame({name: np.delete(values, base, axis=0).ravel() for name, values in columns.items()}, index)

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
            times = np.linspace(self._origin, estimate.table.last_times.min(), _SUMMARY_TIMES + 1)[1:]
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
        facts = {"Call": self.call, **self.counts.facts(self._censored)}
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

    @property
    def _z(self) -> float:
        return normal_quantile("conf_int", self.conf_int)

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

    def _figures(self, mean: np.ndarray, variance: np.ndarray) -> dict[str, np.ndarray]:
        error = np.sqrt(variance)
        margins = np.multiply.outer([-self._z, self._z], relative(error, mean))
        lower, upper = mean * (np.exp(margins) if self.conf_type == "log" else np.maximum(1 + margins, 0))
        return {"mean": mean, "std_err": error, "lower": lower, "upper": upper}

    def _frame(self, columns: dict[str, Any], group: np.ndarray) -> pd.DataFrame:
        if self.strata != ["all"]:
            columns["strata"] = pd.Categorical.from_codes(group, pd.Index(self.strata))
        return pd.DataFrame(columns, copy=True)
