"""What recalibrate returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd

from survstat._util.errors import ModelFileError
from survstat._util.report import Sheet, Summary, format_each
from survstat.curves import SurvivalCurves
from survstat.curves.arguments import Cause
from survstat.curves.bands import normal_quantile
from survstat.curves.binned import BinnedCurves, transposed
from survstat.curves.tail import ContinuedCurves
from survstat.data.rows import Rows
from survstat.recalibration.correction import Correction
from survstat.recalibration.grid import cell_hazards
from survstat.recalibration.held_out import CorrectedFit
from survstat.results.codecs import Array, ListOf, Number, Part, Text
from survstat.results.saving import Reader, require, saved

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

    from survstat.data.types import Data

_LOG_HAZARDS = (-700, 50)  # between which a cell's hazard neither vanishes nor overflows
_DIAGNOSTICS = ("observed / expected", "slope")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RecalibratedFit(CorrectedFit):
    """A fit whose hazards have been corrected on held-out rows, as `recalibrate` returns.

    Attributes
    ----------
    original : Fit
        The fit that was corrected.
    time_points : ndarray
        The times between which the curves are straight. After the last, they go on at a constant hazard.
    follow_up : float
        The last time of the held-out rows. The correction of that time serves for all later ones.
    df : float
        The effective number of parameters of the correction.

    See Also
    --------
    recalibrate : Makes it.

    References
    ----------
    van Houwelingen, H. C. (2000). Validation, calibration, revision and combination of prognostic survival models.
    Statistics in Medicine, 19, 3401-3415.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> fit = ss.recalibrate(ss.coxph("Surv(time, status) ~ age + sex", lung[::2]), lung[1::2])
    >>> fit.n, fit.original.kind, list(fit.table.index)
    (114, 'coxph', ['observed / expected', 'slope'])
    """

    kind: ClassVar[str] = "recalibrated"

    time_points: np.ndarray = field(metadata=saved(Array("cells", least=0, order="rising", empty=False)))
    follow_up: float = field(metadata=saved(Number(least=0)))
    df: float = field(metadata=saved(Number()))
    _causes: tuple[str, ...] = field(metadata=saved(ListOf(Text())))  # those of the curves
    _correction: Correction = field(metadata=saved(Part(Correction)))
    # Kinds of event x 2: the original's log ratio of observed to expected hazards, and its slope; and their errors.
    _diagnostics: np.ndarray = field(metadata=saved(Array("kinds", 2, nan=True, least=-1e9, most=1e9)))
    _errors: np.ndarray = field(metadata=saved(Array("kinds", 2, nan=True, least=0, most=1e9)))

    @property
    def table(self) -> pd.DataFrame:
        """How far off the original was, with 95% limits. Both rows are 1 for a calibrated model.

        "observed / expected" is the ratio of the true hazard to the predicted one, at the mean predicted risk. The
        "slope" is below 1 if the predictions were too far apart, and above if too close. Competing risks have both for
        each cause.
        """
        return self._table(0.95)

    def summary(self, level: float = 0.95) -> Summary:
        """The held-out rows, and how far off the original was on them.

        Parameters
        ----------
        level : float
            The coverage of the intervals.

        Returns
        -------
        Summary
            It prints as text, HTML or LaTeX. Its `table` is the fit's.

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> fit = ss.recalibrate(ss.coxph("Surv(time, status) ~ age + sex", lung[::2]), lung[1::2])
        >>> fit.summary().facts["Rows"]
        '114 used'
        """
        table = self._table(level)
        headings = {"estimate": "original", **{end: f"{end} {100 * level:g}% CI" for end in ("lower", "upper")}}
        cells = {heading: format_each(table[name].to_numpy(), "%.3f") for name, heading in headings.items()}
        stubs = [label if isinstance(label, str) else ": ".join(label) for label in table.index]
        facts = self._facts() | {"Correction": f"{self.df:.1f} effective df, up to time {self.follow_up:g}"}
        notes = [
            "Both are 1 for a calibrated model. The first compares hazards, at the mean predicted risk. "
            "A slope below 1 means predictions that were too far apart, and one above 1 too close together."
        ]
        return Summary("Recalibrated model", facts, [Sheet(cells, stubs)], notes, table=table)

    def plot(
        self,
        ax: Axes | None = None,
        times: ArrayLike | None = None,
        *,
        cause: Cause = None,
        data: Data | None = None,
    ) -> Axes:
        """Draw the recalibrated chance of an event against the original's, at a few times.

        Parameters
        ----------
        ax : Axes, optional
            The axes to draw on; by default those of a new figure.
        times : array-like, optional
            By default, three that are spread over the held-out events.
        cause : str or number, optional
            With competing risks, the one to show. By default it is any event.
        data : DataFrame, optional
            The rows to show, by default the held-out ones. A saved model needs it.

        Returns
        -------
        Axes

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> fit = ss.recalibrate(ss.coxph("Surv(time, status) ~ age + sex", lung[::2]), lung[1::2])
        >>> ax = fit.plot(times=[180, 365])
        """
        from survstat.plots.recalibration import plot_recalibration

        rows = self._rows("plot", ": give data=") if data is None else self._rows_of(data, None)
        if times is None:
            places = self._correction.progress.searchsorted([0.25, 0.5, 0.9]).clip(max=len(self.time_points) - 1)
            times = np.unique(self.time_points[places])
        return plot_recalibration(self.original._curves(rows)._continued(), self._curves(rows), times, cause, ax)

    def _table(self, level: float) -> pd.DataFrame:
        margins = np.multiply.outer([0, -1, 1], normal_quantile("level", level) * self._errors)
        values = self._diagnostics + margins
        with np.errstate(over="ignore"):
            values[..., 0] = np.exp(values[..., 0])
        index: pd.Index = pd.Index(_DIAGNOSTICS, name="measure")
        if len(self._diagnostics) > 1:
            index = pd.MultiIndex.from_product([self._causes, index], names=["cause", "measure"])
        return pd.DataFrame(values.reshape(3, -1).T, index, ["estimate", "lower", "upper"])

    def _curves(self, rows: Rows) -> SurvivalCurves:
        original = self.original._curves(rows)._continued()
        if original.causes != self._causes:
            raise ModelFileError("the file that this fit came from is damaged: its causes are not its original's")
        logs = self._correction.log_hazards(cell_hazards(original, self.time_points))
        binned = BinnedCurves(self.time_points, transposed, _log_masses(logs), rows.index, original.causes)
        binned.subdistribution = original.subdistribution
        return ContinuedCurves(binned)

    def _risk(self, rows: Rows) -> np.ndarray:
        return self._ranked_curves(rows)[1]

    def _ranking(self, rows: Rows) -> tuple[np.ndarray, None]:
        return self._risk(rows), None

    def _ranked_curves(self, rows: Rows) -> tuple[SurvivalCurves, np.ndarray, None]:
        """The risk is the cumulative hazard, averaged over the times of the held-out events."""
        curves = self._curves(rows)
        followed = self.time_points[self.time_points <= self.follow_up]
        return curves, curves._cumhaz(followed[:, None]).mean(axis=0), None

    def _check_saved(self, file: Reader) -> None:
        super()._check_saved(file)
        require(self.time_points[0] <= self.follow_up and self.time_points[-1] > 0, "its times cannot be right")
        require(len(self._diagnostics) == max(len(self._causes), 1), "its correction does not match its causes")


def _log_masses(log_hazards: np.ndarray) -> np.ndarray:
    """From causes x rows x cells, to rows x the log probability of each cause in each cell in turn, and of none."""
    hazards = np.exp(log_hazards.clip(*_LOG_HAZARDS))
    total = hazards.sum(axis=0)
    cumhaz = total.cumsum(axis=1)
    before = np.insert(cumhaz[:, :-1], 0, 0, axis=1)
    masses = log_hazards.clip(*_LOG_HAZARDS) + np.log(-np.expm1(-total) / total) - before
    return np.hstack([*masses, -cumhaz[:, -1:]])
