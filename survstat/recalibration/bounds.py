"""What conformal returns, and the weights by which censored rows tell how often a bound fails."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd

from survstat._util.errors import InputError, UnsuitedError
from survstat._util.report import Sheet, Summary, format_each
from survstat.curves import SurvivalCurves
from survstat.curves.arguments import Cause
from survstat.curves.pieced import Pieces
from survstat.data.rows import Rows
from survstat.data.types import Data, PerRow
from survstat.linear.matrix import DesignMatrix
from survstat.metrics.sample import CensoredBy
from survstat.nonparametric.censoring import Censoring
from survstat.recalibration.held_out import CorrectedFit, HeldOut
from survstat.results.codecs import Array, Number
from survstat.results.fit import Env, lazy_on_dask
from survstat.results.saving import saved

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

NOMINAL_LEVELS = np.arange(50, 100) / 100  # at which the coverage of the original's own quantiles is kept
_LEAST_UNCENSORED = 0.1  # no bound passes the time at which fewer are followed, so that no event stands for many rows
_CENSORED_PER_COLUMN = 10  # the usual rule for the events that a regression needs
_BELOW = 1 - 1e-6  # a step curve that sits at a level gives the middle of the step; a bound must be its start


def event_shares(held_out: HeldOut, censoring: CensoredBy) -> tuple[np.ndarray, float]:
    """The share of the population that each row's event stands for, and the time up to which those can be trusted."""
    sample = held_out.sample
    y = sample.y
    try:
        sample.require_right_censoring("")
    except UnsuitedError:
        raise InputError(
            "conformal bounds need right-censored rows that are followed from the start: with left or interval "
            "censoring, or delayed entry, recalibrate the fit and take a quantile of its curves"
        ) from None
    if censoring is None:
        sample = replace(sample, censoring_on=_censoring_covariates(held_out))
    uncensored = sample.censoring.before(y.lower)
    shares = sample.case_weights * held_out.events / np.where(uncensored > 0, uncensored, np.inf)
    followed = Censoring(y, sample.weights).before(y.lower) >= _LEAST_UNCENSORED
    return shares / sample.case_weights.sum(), float(y.lower[followed].max())


def _censoring_covariates(held_out: HeldOut) -> Rows | None:
    """The rank of the predicted risk, and the fit's own columns, as far as the censored rows can bear them."""
    rows = held_out.rows
    room = np.count_nonzero(~rows.y.event) // _CENSORED_PER_COLUMN
    if not room:
        return None
    risk = held_out.sample.risk
    assert risk is not None
    # Single precision ties the risks of equal rows, which may differ by rounding.
    columns = pd.DataFrame(rows.x if rows.matrix.shape[1] < room else None, pd.RangeIndex(len(rows)))
    columns["risk"] = pd.Series(risk.clip(-np.finfo(np.float32).max, np.finfo(np.float32).max), dtype=np.float32).rank()
    columns = columns.fillna(columns.mean()).loc[:, columns.max() > columns.min()]
    return Rows(DesignMatrix.of(columns.to_numpy(float)), rows.index)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ConformalFit(CorrectedFit):
    """A fit that also gives each row a lower bound on its time, as `conformal` returns.

    Attributes
    ----------
    original : Fit
        The fit whose curves and risks it has.
    level : float
        The share of rows whose event comes no sooner than their bound.
    horizon : float
        The greatest bound. The held-out rows were too few, or too heavily censored, to vouch for a later one.

    See Also
    --------
    conformal : Makes it.

    References
    ----------
    Gui, Y., Hore, R., Ren, Z. and Barber, R. F. (2024). Conformalized survival analysis with adaptive cut-offs.
    Biometrika, 111, 459-477.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> bounds = ss.conformal(ss.survreg("Surv(time, status) ~ sex", lung[::2]), lung[1::2], 0.8)
    >>> bounds.level, list(bounds.table.index)
    (0.8, ['original', 'conformal'])
    """

    kind: ClassVar[str] = "conformal"
    _own_types: ClassVar[tuple[str, ...]] = ("lower_bound",)

    level: float = field(metadata=saved(Number(least=0, most=1)))
    horizon: float = field(metadata=saved(Number()))
    _threshold: float = field(metadata=saved(Number(least=0, infinite=True)))  # the cumulative hazard at a bound
    # The held-out coverage of the original's quantiles, at each of `NOMINAL_LEVELS` and then at `level`.
    _covered: np.ndarray = field(metadata=saved(Array(len(NOMINAL_LEVELS) + 1, least=0, most=1)))

    @property
    def table(self) -> pd.DataFrame:
        """For the original's own quantile and for the bound: the predicted `survival` there, and the `coverage`.

        The first coverage is measured on the held-out rows. The second is `level`, which the bound was set to reach.
        """
        columns = {"survival": [self.level, np.exp(-self._threshold)], "coverage": [self._covered[-1], self.level]}
        return pd.DataFrame(columns, pd.Index(["original", "conformal"], name="bound"))

    @lazy_on_dask
    def predict(
        self,
        newdata: Data | None = None,
        type: str = "lower_bound",
        times: ArrayLike | None = None,
        *,
        se_fit: bool = False,
        cause: Cause = None,
        add_zero: bool | None = None,
        env: Env = None,
    ) -> pd.DataFrame | pd.Series:
        """Predict for each row, by default its lower bound. Missing covariates give NaN.

        Parameters
        ----------
        newdata : DataFrame, optional
            The rows to predict for; by default, the held-out ones.
        type : str
            "lower_bound", or a type of `Fit.predict`, which is the original's.
        times, se_fit, cause, add_zero, env : optional
            As in `Fit.predict`.

        Returns
        -------
        Series or DataFrame

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> bounds = ss.conformal(ss.survreg("Surv(time, status) ~ sex", lung[::2]), lung[1::2], 0.8)
        >>> bounds.predict(lung[:2]).name
        'lower_bound'
        """
        return super().predict(newdata, type, times, se_fit=se_fit, cause=cause, add_zero=add_zero, env=env)

    def coverage(
        self, newdata: Data, *, censoring: CensoredBy = None, weights: PerRow | None = None, env: Env = None
    ) -> pd.Series:
        """The share of further rows whose event came no sooner than their bound, allowing for censoring.

        Parameters
        ----------
        newdata : DataFrame
            Right-censored rows with their outcomes, which were used neither for the fit nor for the bounds.
        censoring, weights, env : optional
            As in `conformal`.

        Returns
        -------
        Series
            The `coverage`, its `se`, and the `median_bound`. The error takes the censoring weights as known, so it errs
            on the large side, and takes the rows as independent.

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> bounds = ss.conformal(ss.survreg("Surv(time, status) ~ sex", lung[::3]), lung[1::3], 0.8)
        >>> bounds.coverage(lung[2::3]).round(1)["coverage"].item()
        0.8
        """
        held_out = HeldOut.read("coverage", self, newdata, weights, env, censoring)
        sample = held_out.sample
        bounds = self._bounds(held_out.curves)
        if bounds.max() > sample.y.lower.max() and not sample.y.event[sample.y.lower.argmax()]:
            raise UnsuitedError(
                f"the bounds reach time {bounds.max():g}, but the follow-up in newdata ends at {sample.y.lower.max():g}"
            )
        misses = event_shares(held_out, censoring)[0] * (sample.y.lower < bounds)
        error = np.linalg.norm(misses - misses.sum() * sample.case_weights / sample.case_weights.sum())
        return pd.Series({"coverage": max(1 - misses.sum(), 0), "se": error, "median_bound": np.median(bounds)})

    def summary(self) -> Summary:
        """The held-out rows, and where on each curve the bound lies.

        Returns
        -------
        Summary
            It prints as text, HTML or LaTeX. Its `table` is the fit's.

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> ss.conformal(ss.survreg("Surv(time, status) ~ sex", lung[::2]), lung[1::2]).summary().facts["Level"]
        '90%'
        """
        table = self.table
        headings = {"survival": "predicted survival at the bound", "coverage": "coverage"}
        cells = {heading: format_each(table[name].to_numpy(), "%.3f") for name, heading in headings.items()}
        facts = self._facts() | {"Level": f"{100 * self.level:g}%", "Greatest bound": f"{self.horizon:g}"}
        notes = ["Coverage is the share of rows whose event comes no sooner than their bound, on average over rows."]
        return Summary("Conformal lower bounds", facts, [Sheet(cells, list(table.index))], notes, table=table)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the held-out coverage of the original's quantiles against what it claims, and mark the bound.

        Parameters
        ----------
        ax : Axes, optional
            The axes to draw on; by default those of a new figure.

        Returns
        -------
        Axes

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> ax = ss.conformal(ss.survreg("Surv(time, status) ~ sex", lung[::2]), lung[1::2]).plot()
        """
        from survstat.plots.recalibration import plot_coverage

        return plot_coverage(NOMINAL_LEVELS, self._covered[:-1], np.exp(-self._threshold), self.level, ax)

    def _bounds(self, curves: SurvivalCurves) -> np.ndarray:
        """The first time at which each cumulative hazard reaches the threshold, or else the horizon."""
        if self._threshold == np.inf:
            return self.horizon + 0 * curves._survival(np.zeros((1, 1)))[0]
        return np.minimum(curves._time_at(np.full((1, 1), np.exp(-self._threshold * _BELOW)))[0], self.horizon)

    def _predict_own(self, rows: Rows, type: str) -> pd.Series:
        return pd.Series(self._bounds(self._curves(rows)._continued()), rows.index, name=type)

    def _curves(self, rows: Rows) -> SurvivalCurves:
        return self.original._curves(rows)

    def _pieced_curves(self, rows: Rows, pieces: Pieces) -> SurvivalCurves:
        return self.original._pieced_curves(rows, pieces)

    def _risk(self, rows: Rows) -> np.ndarray:
        return self.original._risk(rows)

    def _ranking(self, rows: Rows) -> tuple[np.ndarray, np.ndarray | None]:
        return self.original._ranking(rows)

    def _cause_risk(self, rows: Rows, k: int) -> np.ndarray:
        return self.original._cause_risk(rows, k)
