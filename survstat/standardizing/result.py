"""What `standardize` returns."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from survstat._util.arguments import flag
from survstat._util.errors import InputError
from survstat._util.report import Reported, Sheet, Summary, format_column, format_p, shorten
from survstat.data.columns import format_number
from survstat.results.fit import Fit
from survstat.standardizing.estimates import Columns, Estimates
from survstat.standardizing.population import Population
from survstat.standardizing.quantities import Quantities

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CALL_WIDTH = 300  # characters of the call in a summary: about three lines


class Span(NamedTuple):
    """Where a result's `curve` is worked out."""

    quantities: Quantities
    has_every_step: bool
    ends: np.ndarray  # for each level, the time past which none of its rows' curves is estimated


class Standardized(Reported):
    """Adjusted risks and restricted means at each level of a variable. `standardize` returns it.

    Each table is indexed by the level and the time, and first by the cause or the state if there is one.

    Attributes
    ----------
    table : DataFrame
        The `risk` of an event by each time, or of being in the state then, with its `se`, `lower` and `upper`.
    contrasts : DataFrame
        Each later level against the first: the `difference`, with its `se`, `lower`, `upper` and `p`; and the `ratio`,
        with `ratio_lower` and `ratio_upper`.
    rmst, rmst_contrasts : DataFrame
        The same for the mean time without an event up to each `tau`, in the column `rmst`. For a cause, the column is
        `time_lost`: the mean time by which it shortens that. For a state, it is `time_in_state`.
    curve : DataFrame
        As `table`, at times that span the follow-up, and NaN past a level's own. It is worked out when first asked for.
    n : int
        The rows that were averaged over.
    level : float
        The coverage of the intervals.

    See Also
    --------
    standardize : Makes it.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> result = ss.standardize(ss.coxph("Surv(time, status) ~ sex + age", lung), lung, "sex", tau=365)
    >>> result.rmst["rmst"].round().tolist()
    [248.0, 286.0]
    """

    def __init__(
        self,
        fit: Fit,
        population: Population,
        used: np.ndarray,
        quantities: Quantities,
        span: Span,
        level: float,
        estimates: Estimates,
        curve: Callable[[], Estimates],
    ) -> None:
        self.n = int(used.sum())
        self.level = level
        self._levels = population.levels
        self._quantities = quantities
        self._span = span
        self._curve = curve
        self._risks = estimates[: quantities.n_risks]
        self._means = estimates[quantities.n_risks :]
        self._has_errors = estimates.covariance is not None or estimates.replicates is not None
        self._facts = {
            "Model": shorten(fit.call, _CALL_WIDTH),
            "Averaged over": _describe(population, used),
            "Intervals": _method(estimates, level),
        }
        self._notes = []
        if fit.counts.delayed and population.units is None:
            self._notes = ["Each row counts as a subject. If subjects have several rows, give the fitter their id."]

    @cached_property
    def table(self) -> pd.DataFrame:
        return self._frame(self._risks.of_levels("risk", 1, self.level), self._quantities.times, "time")

    @cached_property
    def contrasts(self) -> pd.DataFrame:
        return self._frame(self._risks.contrasts(self.level), self._quantities.times, "time", first=1)

    @cached_property
    def rmst(self) -> pd.DataFrame:
        name = "time_in_state" if self._quantities.is_state else "time_lost" if self._by_cause else "rmst"
        most = np.tile(self._taus, len(self._quantities.causes))[:, None]
        return self._frame(self._means.of_levels(name, most, self.level), self._taus, "tau")

    @cached_property
    def rmst_contrasts(self) -> pd.DataFrame:
        return self._frame(self._means.contrasts(self.level), self._taus, "tau", first=1)

    @cached_property
    def curve(self) -> pd.DataFrame:
        times = self._span.quantities.times
        is_late = np.tile(times, len(self._quantities.causes))[:, None] > self._span.ends
        columns = self._curve().of_levels("risk", 1, self.level)
        return self._frame({name: np.where(is_late, np.nan, each) for name, each in columns.items()}, times, "time")

    @property
    def _taus(self) -> np.ndarray:
        if not len(self._quantities.taus):
            raise InputError("restricted means need a horizon: give standardize tau=")
        return self._quantities.taus

    @property
    def _by_cause(self) -> bool:
        return self._quantities.causes != (None,)

    def _frame(self, columns: Columns, times: np.ndarray, name: str, first: int = 0) -> pd.DataFrame:
        """Columns of (causes x times) x the levels from the `first`, in order of cause, level and time."""
        causes = pd.Index(self._quantities.causes, name="state" if self._quantities.is_state else "cause")
        keys = [causes, self._levels[first:], pd.Index(times, name=name)]
        shape = (len(causes), len(times), len(keys[1]))
        flat = {heading: values.reshape(shape).swapaxes(1, 2).ravel() for heading, values in columns.items()}
        return pd.DataFrame(flat, _product(keys if self._by_cause else keys[1:]))

    def summary(self) -> Summary:
        """The risks and any restricted means, each with its contrasts.

        Returns
        -------
        Summary
            It prints as text, HTML or LaTeX.

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> result = ss.standardize(ss.coxph("Surv(time, status) ~ sex + age", lung), lung, "sex", times=365)
        >>> result.summary().facts["Averaged over"]
        '228 rows'
        """
        tables = [self.table, self.contrasts]
        if len(self._quantities.taus):
            tables += [self.rmst, self.rmst_contrasts]
        what = "chances of being in a state" if self._quantities.is_state else "risks"
        title = f"Standardised {what}, by {self._levels.name}"
        return Summary(title, self._facts, [self._sheet(table) for table in tables], self._notes)

    def _sheet(self, table: pd.DataFrame) -> Sheet:
        """Each estimate is followed by its interval."""
        name = str(table.columns[0])
        *_, levels, times = keys = [table.index.get_level_values(k) for k in range(table.index.nlevels)]
        against = f" vs {_label(self._levels[0])}" if name == "difference" else ""
        labels = [f"{self._levels.name}={_label(each)}{against}" for each in levels]
        if self._by_cause:
            labels = [f"{cause}: {label}" for cause, label in zip(keys[0], labels, strict=True)]
        cells = {str(times.name): [format_number(time, 6) for time in times]}
        cells |= self._cells(table, name, "")
        if name == "difference":
            cells |= {"p": [format_p(p) for p in table["p"]]} if self._has_errors else {}
            cells |= self._cells(table, "ratio", "ratio_")
        return Sheet(cells, labels)

    def _cells(self, table: pd.DataFrame, name: str, prefix: str) -> dict[str, list[str]]:
        if not self._has_errors:
            return {name.replace("_", " "): format_column(table[name].to_numpy())}
        three = table[[name, f"{prefix}lower", f"{prefix}upper"]].to_numpy()
        estimate, lower, upper = np.reshape(format_column(three.T.ravel()), (3, -1)).tolist()
        cells = {name.replace("_", " "): estimate}
        if not prefix:
            cells["se"] = format_column(table["se"].to_numpy(), 2)
        heading = f"{100 * self.level:g}% CI" + (" of ratio" if prefix else "")
        return cells | {heading: [f"{low} to {high}" for low, high in zip(lower, upper, strict=True)]}

    def plot(self, ax: Axes | None = None, *, risk: bool | None = None, conf_int: bool = True) -> Axes:
        """Draw the adjusted curves.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on; by default those of a new figure.
        risk : bool, optional
            Whether the curves rise as risks, or fall as survival. By default they rise only for a cause or state.
        conf_int : bool
            Whether to shade their pointwise intervals.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> ax = ss.standardize(ss.coxph("Surv(time, status) ~ sex + age", lung), lung, "sex").plot()
        >>> ax.get_ylabel()
        'Adjusted survival probability'
        """
        from survstat.plots.standardized import plot_standardized

        risk = self._by_cause if risk is None else flag("risk", risk)
        labels = [_label(each) for each in self._levels]
        return plot_standardized(self.curve, labels, self._span.has_every_step, risk, flag("conf_int", conf_int), ax)


def _product(keys: list[pd.Index]) -> pd.MultiIndex:
    """As `MultiIndex.from_product`, with the levels in their own order, so that pandas takes the rows as sorted."""
    codes, levels = zip(*(pd.factorize(key) for key in keys), strict=True)
    grid = [each.ravel() for each in np.meshgrid(*codes, indexing="ij")]
    return pd.MultiIndex(list(levels), grid, names=[key.name for key in keys], verify_integrity=False)


def _label(level: object) -> str:
    return format_number(level, 6) if isinstance(level, float) else str(level)


def _describe(population: Population, used: np.ndarray) -> str:
    count = np.count_nonzero(used)
    text = "1 row" if count == 1 else f"{count:,} rows"
    if population.are_first_rows:
        text += ", the first of each subject"
    clusters = count if population.units is None else len(np.unique(population.units[used]))
    if clusters < count:
        text += f", in {clusters:,} clusters"
    if (population.weights != 1).any():
        text += ", weighted"
    missing = len(used) - count + population.n_unknown
    return f"{text}; {missing:,} left out for missing values" if missing else text


def _method(estimates: Estimates, level: float) -> str:
    if estimates.replicates is not None:
        return f"{100 * level:g}%, from the percentiles of {len(estimates.replicates):,} refits"
    if estimates.covariance is None:
        return "none"
    return f"{100 * level:g}%, {estimates.method}, for the fit and the sampling of the rows"
