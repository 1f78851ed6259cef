"""`pyears`: follow-up, events and rates, by groups that subjects may pass through."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import gammaincinv

from survstat._util.arguments import choice, has_fractions, number
from survstat._util.errors import FormulaError, InputError
from survstat._util.report import Reported, Sheet, Summary, format_column, format_each
from survstat.data.types import Data, PerRow
from survstat.models.population.cohort import read_cohort
from survstat.results.fit import Env

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_SHOWN = 60  # cells: as many rows as pandas shows


@dataclass(frozen=True, eq=False, repr=False)
class PersonYears(Reported):
    """The table that `pyears` returns. It leaves out the cells that nobody was in.

    Attributes
    ----------
    offtable : float
        The follow-up that fell outside the breaks of a ``tcut()``.
    observations : int
        The number of rows used.

    See Also
    --------
    pyears : Makes it.

    References
    ----------
    Breslow, N. E. and Day, N. E. (1987). Statistical Methods in Cancer Research, Volume II: The Design and Analysis of
    Cohort Studies. IARC.

    Examples
    --------
    >>> import survstat as ss
    >>> result = ss.pyears("Surv(time, status) ~ sex", ss.datasets.load("lung"))
    >>> result.event.tolist(), result.pyears.round().tolist()
    ([112.0, 53.0], [107.0, 84.0])
    """

    offtable: float
    observations: int
    _margins: dict[str, pd.Categorical]
    _sums: dict[str, np.ndarray]
    _facts: dict[str, str]
    _expects_events: bool
    _weighted: bool

    @property
    def table(self) -> pd.DataFrame:
        """A row for each cell: the formula's variables, `pyears`, `n`, and any `event` and `expected`."""
        return pd.DataFrame(self._margins | self._sums, copy=True)

    @property
    def pyears(self) -> pd.Series:
        """The follow-up in each cell, over `scale`. With several variables, ``.unstack()`` makes it a grid."""
        return pd.Series(self._sums["pyears"], self._index, name="pyears", copy=True)

    @property
    def n(self) -> pd.Series:
        """The number of rows that spend time in each cell."""
        return pd.Series(self._sums["n"], self._index, name="n", copy=True)

    @property
    def event(self) -> pd.Series | None:
        """The events in each cell, if the left side is a Surv."""
        return self._optional("event")

    @property
    def expected(self) -> pd.Series | None:
        """The events, or the follow-up, that the `ratetable` leads one to expect in each cell."""
        return self._optional("expected")

    def rates(self, level: float = 0.95) -> pd.DataFrame:
        """The rate of events in each cell, and any standardised mortality ratio, with exact Poisson limits.

        Parameters
        ----------
        level : float
            The coverage of the intervals. With weights that are not whole numbers there are none.

        Returns
        -------
        DataFrame
            `rate`, `lower` and `upper`, for each unit of `pyears`. With expected events, also `smr`, `smr_lower` and
            `smr_upper`.

        Examples
        --------
        >>> import survstat as ss
        >>> ss.pyears("Surv(time, status) ~ sex", ss.datasets.load("lung")).rates()["rate"].round(2).tolist()
        [1.05, 0.63]
        """
        return pd.DataFrame(self._rates(level), self._index)

    def summary(self, level: float = 0.95) -> Summary:
        """The totals, and the cells with their rates.

        Parameters
        ----------
        level : float
            The coverage of the intervals.

        Returns
        -------
        Summary

        Examples
        --------
        >>> import survstat as ss
        >>> ss.pyears("Surv(time, status) ~ sex", ss.datasets.load("lung")).summary().facts["Events"]
        '165'
        """
        facts = self._facts | {"Person-years": f"{self._sums['pyears'].sum():,.6g}"}
        if self.offtable:
            facts["Off the table"] = f"{self.offtable:,.6g}"
        for name, label in (("event", "Events"), ("expected", "Expected")):
            if name in self._sums:
                facts[label] = f"{self._sums[name].sum():,.6g}"
        figures = self._sums | (self._rates(level) if "event" in self._sums else {})
        shown = {name: values[:MOST_SHOWN] for name, values in figures.items()}
        cells = {name: format_column(x) if (x % 1).any() else format_each(x, "%.0f") for name, x in shown.items()}
        count = len(self._sums["n"])
        notes = [f"The first {MOST_SHOWN} of {count:,} cells are shown; .table has all."] if count > MOST_SHOWN else []
        if self._margins:
            facts["Cells"] = ", ".join(self._margins)
        return Summary("Person-years", facts, [Sheet(cells, self._cell_names(MOST_SHOWN))], notes)

    def plot(self, ax: Axes | None = None, level: float = 0.95) -> Axes:
        """Draw the rates with their intervals along the first variable, or without events, the follow-up.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on; by default those of a new figure.
        level : float
            The coverage of the intervals.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import survstat as ss
        >>> ss.pyears("Surv(time, status) ~ sex", ss.datasets.load("lung")).plot().get_xlabel()
        'sex'
        """
        from survstat.plots.population import plot_rates

        if "event" not in self._sums:
            return plot_rates(self._margins, self._sums["pyears"], None, "Person-years", ax)
        rates = self._rates(level)
        return plot_rates(self._margins, rates["rate"], (rates["lower"], rates["upper"]), "Rate of events", ax)

    @property
    def _index(self) -> pd.Index:
        if len(self._margins) > 1:
            return pd.MultiIndex.from_frame(pd.DataFrame(self._margins))
        return next((pd.Index(cells, name=name) for name, cells in self._margins.items()), pd.RangeIndex(1))

    def _optional(self, name: str) -> pd.Series | None:
        return pd.Series(self._sums[name], self._index, name=name, copy=True) if name in self._sums else None

    def _cell_names(self, most: int) -> list[str]:
        names = [", ".join(levels) for levels in zip(*(cells[:most] for cells in self._margins.values()), strict=True)]
        return names if self._margins else ["all"]

    def _rates(self, level: float) -> dict[str, np.ndarray]:
        if "event" not in self._sums:
            raise InputError("rates need events: write the left side as Surv(time, status)")
        tail = (1 - number("level", level, least=0, most=1)) / 2
        events = self._sums["event"]
        limits = [np.where(events > 0, gammaincinv(events, tail), 0), gammaincinv(events + 1, 1 - tail)]
        counts = np.array([events, *limits])
        if self._weighted:
            counts[1:] = np.nan
        with np.errstate(divide="ignore", invalid="ignore"):
            rates = dict(zip(("rate", "lower", "upper"), counts / self._sums["pyears"], strict=True))
            if self._expects_events:
                rates |= dict(zip(("smr", "smr_lower", "smr_upper"), counts / self._sums["expected"], strict=True))
        return rates


def pyears(
    formula: str,
    data: Data,
    *,
    weights: PerRow | None = None,
    subset: PerRow | None = None,
    scale: float = 365.25,
    ratetable: Data | None = None,
    rmap: Mapping[str, str] | None = None,
    unit: str | None = None,
    expect: str = "event",
    env: Env = None,
) -> PersonYears:
    """Add up follow-up and events by groups, some of which may change as subjects grow older.

    Parameters
    ----------
    formula : str
        ``Surv(time, status)``, ``Surv(start, stop, status)`` or a length of follow-up on the left. On the right,
        variables that make groups. ``tcut(x, breaks, labels, scale)`` is one that is `x` at time 0, and advances with
        follow-up: times its `scale`, it must be in the same unit.
    data : DataFrame
        A frame, a dict of columns or a list of records. Rows with missing values are dropped.
    weights, subset : str or array-like, optional
        Case weights, and the rows to use, as in `coxph`.
    scale : float
        What the sums of follow-up are divided by. The default turns days into years.
    ratetable, rmap, unit : optional
        A life table, as in `survexp`, which adds the column `expected`.
    expect : {"event", "pyears"}
        Whether that is the expected number of events, or the expected follow-up.
    env : mapping, optional
        Outside variables and functions that the formula names.

    Returns
    -------
    PersonYears
        Its `table` has `pyears`, `n` and `event` for each cell, and it has `rates`, `summary` and `plot`.

    See Also
    --------
    survexp : Expected survival from the same life table.
    survsplit : Splits the rows themselves.

    Notes
    -----
    ``tcut(0, ...)`` is the time since entry. The table may have 10 million cells, and lists those that anyone was in.

    References
    ----------
    Berry, G. (1983). The analysis of mortality by the subject-years method. Biometrics, 39, 173-184.

    Examples
    --------
    >>> import survstat as ss
    >>> data = {"age": [58, 65], "years": [5, 3], "died": [1, 0]}
    >>> ss.pyears("Surv(years, died) ~ tcut(age, c(50, 60, 70))", data, scale=1).table
      tcut(age, c(50, 60, 70))  pyears  n  event
    0              50+ thru 60     2.0  1    0.0
    1              60+ thru 70     6.0  2    1.0
    """
    cohort = read_cohort("pyears", locals())
    if number("scale", scale) <= 0:
        raise InputError("scale must be above 0")
    expects_time = choice("expect", expect, ("event", "pyears")) == "pyears"
    if cohort.stop is None:
        raise FormulaError("pyears needs the follow-up on the left of the formula, as in 'Surv(time, status) ~ sex'")
    for margin in cohort.margins:
        if margin.name in ("pyears", "n", "event", "expected"):
            raise FormulaError(f"the table has its own column {margin.name!r}: write that variable as I({margin.name})")
    event = np.zeros(len(cohort.rows)) if cohort.event is None else cohort.event
    sums = cohort.lexis().tabulate(cohort.start, cohort.stop, event, cohort.weights, prod(cohort.shape), expects_time)
    cells = np.flatnonzero(sums[:-1].any(axis=1)) if cohort.margins else np.zeros(1, dtype=np.intp)
    if not len(cells):
        raise InputError("no follow-up falls within the breaks: check that each tcut() is in the unit of follow-up")
    time, rows, events, expected = sums[cells].T
    columns = {"pyears": time / scale, "n": rows.astype(int)}
    if cohort.event is not None:
        columns["event"] = events
    if cohort.rates is not None:
        columns["expected"] = expected / scale if expects_time else expected
    return PersonYears(
        offtable=float(sums[-1, 0] / scale),
        observations=len(cohort.rows),
        _margins=cohort.cell_labels(cells),
        _sums=columns,
        _facts=cohort.facts(),
        _expects_events=cohort.rates is not None and not expects_time,
        _weighted=has_fractions(cohort.weights),
    )
