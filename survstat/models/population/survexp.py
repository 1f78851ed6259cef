"""`survexp`: the survival that a cohort would have had at the rates of its population."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from survstat._util.arguments import choice, number, some_times
from survstat._util.errors import FormulaError, InputError
from survstat._util.ordering import evenly_spaced
from survstat._util.report import Reported, Sheet, Summary, format_column, format_each
from survstat.data.types import Data, PerRow
from survstat.models.population.cohort import MOST_CELLS, Cohort, read_cohort
from survstat.models.survfit.groups import Groups
from survstat.results.fit import Env

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

_METHODS = ("ederer", "hakulinen", "conditional", "individual.h", "individual.s", "individual.rate")
_MOST_WORK = 20_000_000_000  # rows x the times that each reaches: about a minute
_TIMES_SHOWN = 10
_GROUPS_SHOWN = 8


@dataclass(frozen=True, eq=False, repr=False)
class ExpectedSurvival(Reported):
    """The expected survival of each group of a cohort, which `survexp` returns.

    Attributes
    ----------
    time : ndarray
        The times, over `scale`.
    surv, n_risk : ndarray
        The expected survival, and the number of rows followed so far: by time, or with groups, times x groups.
    groups : tuple of str
        The groups' names, if the formula has variables.
    method : str
        As in `survexp`.

    See Also
    --------
    survexp : Makes it.

    References
    ----------
    Therneau, T. M. and Grambsch, P. M. (2000). Modeling Survival Data: Extending the Cox Model, chapter 10. Springer.

    Examples
    --------
    >>> import survstat as ss
    >>> life = {"age": [0, 70], "rate": [0.01, 0.1]}
    >>> ss.survexp("~ 1", {"age": [65]}, ratetable=life, unit="years", times=[5, 10]).surv.round(2)
    array([0.95, 0.58])
    """

    time: np.ndarray
    surv: np.ndarray
    n_risk: np.ndarray
    groups: tuple[str, ...]
    method: str
    _facts: dict[str, str]
    _variables: tuple[str, ...]

    @property
    def table(self) -> pd.DataFrame:
        """A row for each group and time: any `group`, then `time`, `n_risk` and `surv`."""
        columns = {"time": np.resize(self.time, self.surv.size), "n_risk": self.n_risk.T.ravel()}
        table = pd.DataFrame(columns | {"surv": self.surv.T.ravel()}, copy=True)
        if self.groups:
            table.insert(0, "group", pd.Categorical(self.groups, self.groups).repeat(len(self.time)))
        return table

    def summary(self) -> Summary:
        """The expected survival at some of the times.

        Returns
        -------
        Summary

        Examples
        --------
        >>> import survstat as ss
        >>> ss.survexp("~ 1", {"x": [1]}, ratetable={"rate": [0.1]}, unit="years", times=5).summary().facts["Method"]
        'ederer'
        """
        shown = evenly_spaced(len(self.time), _TIMES_SHOWN)
        cells = {}
        for name, surv, n_risk in zip(
            self._names[:_GROUPS_SHOWN], self._by_group(self.surv), self._by_group(self.n_risk), strict=False
        ):
            prefix = f"{name} " if self.groups else ""
            cells[f"{prefix}at risk"] = format_each(n_risk[shown], "%.0f")
            cells[f"{prefix}survival"] = format_each(surv[shown], "%.4f")
        is_partial = len(shown) < len(self.time) or len(self.groups) > _GROUPS_SHOWN
        notes = ["Only some of the figures are shown; .table has all."] if is_partial else []
        times = [f"time {text}" for text in format_column(self.time[shown])]
        return Summary("Expected survival", self._facts | {"Method": self.method}, [Sheet(cells, times)], notes)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the curves, dashed, so that they can go on the axes of the observed ones.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on, such as those of ``survfit(...).plot()``; by default those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import survstat as ss
        >>> ss.survexp("~ 1", {"x": [1]}, ratetable={"rate": [0.1]}, unit="years", times=[1, 5]).plot().get_ylabel()
        'Expected survival'
        """
        from survstat.plots.population import plot_expected

        return plot_expected(self.time, self._by_group(self.surv), Groups(self.groups, self._variables), ax)

    @property
    def _names(self) -> tuple[str, ...]:
        return self.groups or ("all",)

    def _by_group(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(len(self.time), -1).T


def survexp(
    formula: str,
    data: Data,
    *,
    ratetable: Data,
    unit: str | None = None,
    rmap: Mapping[str, str] | None = None,
    times: ArrayLike | None = None,
    method: str | None = None,
    weights: PerRow | None = None,
    subset: PerRow | None = None,
    scale: float = 1,
    env: Env = None,
) -> ExpectedSurvival | pd.Series:
    """The survival of people like these in the general population, from a life table.

    Parameters
    ----------
    formula : str
        Variables that make groups on the right, or 1. The left side, if any, is each row's length of follow-up.
    data : DataFrame
        A frame, a dict of columns or a list of records. Rows with missing values are dropped.
    ratetable : DataFrame
        A row for each cell of the life table. It has the column `rate` (deaths per person-year) or `qx` (the chance of
        dying within a year). Any columns `age` and `year` hold the start of each cell, in years, and advance with
        follow-up; the last cell goes on for ever. Every other column, such as `sex`, is matched as it is.
    unit : {"days", "weeks", "months", "years"}
        That of follow-up, and of `times`. It has no default, since a wrong one would give plausible curves.
    rmap : mapping, optional
        The column or expression in `data` for each column of the table that `data` lacks or has in another form, as in
        ``{"year": "entered", "sex": "'female'"}``. `age` is in years at time 0, and `year` is a number or a date.
    times : array-like, optional
        When to give the curves; by default, at each length of follow-up.
    method : str, optional
        "ederer" follows everyone for ever, and is the default with no left side. "hakulinen", the default with one,
        takes it for how long each could have been followed. "conditional" (Ederer II) takes it for how long each was.
        "individual.h" and "individual.s" give each row's own cumulative hazard or survival at its time.
        "individual.rate" gives its hazard then, per `unit`, which is the `bhazard` of `survreg`.
    weights, subset : str or array-like, optional
        Case weights, and the rows to use, as in `coxph`.
    scale : float
        What the result's times are divided by.
    env : mapping, optional
        Outside variables and functions that the formula or `rmap` names.

    Returns
    -------
    ExpectedSurvival or Series
        The curves, with `table`, `summary` and `plot`. The individual methods give a value for each row of `data`,
        which is missing in one that was not used.

    See Also
    --------
    pyears : Observed and expected events, and their ratio.
    survfit : The observed curves.

    Notes
    -----
    "hakulinen" and "conditional" take time in proportion to the rows times their distinct lengths of follow-up, which
    may be 20 billion.

    References
    ----------
    Ederer, F., Axtell, L. M. and Cutler, S. J. (1961). The relative survival rate: a statistical methodology. National
    Cancer Institute Monograph, 6, 101-121.

    Hakulinen, T. (1982). Cancer survival corrected for heterogeneity in patient withdrawal. Biometrics, 38, 933-942.

    Examples
    --------
    >>> import survstat as ss
    >>> life = {"age": [0, 70, 0, 70], "sex": ["F", "F", "M", "M"], "rate": [0.01, 0.05, 0.02, 0.08]}
    >>> ss.survexp("~ sex", ss.datasets.load("mgus2"), ratetable=life, unit="months", times=[120]).table.round(2)
       group   time  n_risk  surv
    0  sex=F  120.0     631  0.69
    1  sex=M  120.0     753  0.56
    """
    if ratetable is None:
        raise InputError("survexp needs a life table, as ratetable")
    cohort = read_cohort("survexp", locals())
    if number("scale", scale) <= 0:
        raise InputError("scale must be above 0")
    default = "ederer" if cohort.stop is None else "hakulinen"
    method = choice("method", default if method is None else method, _METHODS)
    if method != "ederer" and cohort.stop is None:
        raise FormulaError(f"method={method!r} needs each row's follow-up on the left of the formula, as in 'time ~ 1'")
    if any(margin.breaks is not None for margin in cohort.margins):
        raise FormulaError("tcut() is for pyears: in survexp, use cut() for groups by the value at entry")
    if method.startswith("individual"):
        if times is not None:
            raise InputError(f"times has no meaning for method={method!r}, which is at each row's own time")
        return _individual(cohort, method)
    if cohort.start.any():
        raise InputError(
            "survexp's curves need rows that start at 0: give the length of follow-up, and the age at entry"
        )
    if times is None and cohort.stop is None:
        raise InputError("survexp needs times, or each row's follow-up on the left of the formula")
    wanted = np.unique(some_times("times", cohort.stop if times is None else times))
    if wanted[0] < 0:
        raise InputError("times must not be negative")
    surv, n_risk, cells = _curves(cohort, wanted, method)
    by_variable = cohort.cell_labels(cells)
    labels = [[f"{name}={level}" for level in levels] for name, levels in by_variable.items()]
    groups = tuple(", ".join(parts) for parts in zip(*labels, strict=True))
    surv, n_risk = (values.T if groups else values[0] for values in (surv, n_risk))
    return ExpectedSurvival(wanted / scale, surv, n_risk, groups, method, cohort.facts(), tuple(by_variable))


def _individual(cohort: Cohort, method: str) -> pd.Series:
    assert cohort.stop is not None and cohort.rates is not None
    if method == "individual.rate":
        times = np.full(cohort.table.n, np.nan)
        times[cohort.rows] = cohort.stop
        return pd.Series(np.where(np.isnan(times), np.nan, cohort.rates.at(times)), cohort.table.index, name=method)
    ones = np.ones(len(cohort.rows))
    hazards = np.full(cohort.table.n, np.nan)
    sums = cohort.lexis(by_row=True).tabulate(cohort.start, cohort.stop, ones, ones, len(ones), False)
    *_, expected = sums[:-1].T
    hazards[cohort.rows] = expected
    return pd.Series(hazards if method == "individual.h" else np.exp(-hazards), cohort.table.index, name=method)


def _curves(cohort: Cohort, wanted: np.ndarray, method: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The survival and the rows followed, as groups x times, and those groups' cells. Past its last row it is NaN."""
    if method == "ederer" or cohort.stop is None:
        grid = wanted
        reach = np.full(len(cohort.rows), len(grid))
    else:  # so that the same rows are followed throughout each step
        grid = np.union1d(wanted, cohort.stop[cohort.stop < wanted[-1]])
        reach = grid.searchsorted(cohort.stop, "right")
    n_cells = prod(cohort.shape)
    if reach.sum() > _MOST_WORK or n_cells * len(grid) > MOST_CELLS:
        raise InputError(
            f"{len(reach):,} rows in {n_cells:,} groups at {len(grid):,} distinct times are too many: round the "
            "follow-up, to days for instance, or use fewer groups"
        )
    sums = cohort.lexis().follow(grid, reach, cohort.weights, n_cells, method != "conditional")
    codes = [margin.values[cohort.rows] for margin in cohort.margins]
    cell = np.ravel_multi_index(codes, cohort.shape, order="F") if codes else np.zeros(len(reach), dtype=np.intp)
    ending = np.bincount(cell * (len(grid) + 1) + reach, minlength=n_cells * (len(grid) + 1)).reshape(n_cells, -1)
    cells = np.flatnonzero(ending.any(axis=1))
    n_risk = ending[cells, :0:-1].cumsum(axis=1)[:, ::-1]
    totals, bases = sums[cells].transpose(2, 0, 1)
    ratios = np.divide(totals, bases, out=np.where(n_risk > 0, 0.0, np.nan), where=bases > 0)
    surv = np.exp(-ratios.cumsum(axis=1)) if method == "conditional" else ratios.cumprod(axis=1)
    at = grid.searchsorted(wanted)
    return surv[:, at], n_risk[:, at], cells
