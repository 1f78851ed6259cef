"""Distribution calibration: whether the predicted curves are right over all times at once."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from survstat._util.arguments import whole
from survstat._util.report import Reported, Sheet, Summary
from survstat.data.surv import Surv
from survstat.metrics.calibration import LEAST_PROBABILITY, MOST_ASKED
from survstat.metrics.sample import Predictions, Sample, Weights, from_either
from survstat.results.fit import Fit
from survstat.results.hypotheses import ChiSquare

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LEAST_SURVIVAL = 1e-300  # keeps a curve that has reached 0 by a row's entry from being divided by


@dataclass(frozen=True, eq=False, repr=False)
class DCalibration(Reported):
    """What `d_calibration` returns.

    Attributes
    ----------
    shares : Series
        For each range of S(T), the share of rows in it. A calibrated model has equal shares.
    test : ChiSquare
        Pearson's test of that: `chisq`, `df` and `pvalue`. Censoring makes it conservative.

    See Also
    --------
    d_calibration : Makes it.

    References
    ----------
    Haider, H., Hoehn, B., Davis, S. and Greiner, R. (2020). Effective ways to build and evaluate individual survival
    distributions. Journal of Machine Learning Research, 21(85), 1-63.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> fit = ss.coxph("Surv(time, status) ~ age + sex", lung[::2])
    >>> result = ss.d_calibration(fit, lung[1::2], bins=5)
    >>> len(result.shares), result.test.df, round(result.pvalue, 1)
    (5, 4, 0.0)
    """

    shares: pd.Series
    test: ChiSquare

    @property
    def pvalue(self) -> float:
        """The p-value of `test`."""
        return self.test.pvalue

    def summary(self) -> Summary:
        """The shares and their test.

        Returns
        -------
        Summary
            It prints as text, and shows as HTML in a notebook.

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> fit = ss.coxph("Surv(time, status) ~ age + sex", lung[::2])
        >>> result = ss.d_calibration(fit, lung[1::2], bins=5)
        >>> list(result.summary().facts)
        ['Test of equal shares']
        """
        ranges = [f"{i.left:.3g} to {i.right:.3g}" for i in self.shares.index]
        cells = Sheet({str(self.shares.name): [f"{share:.3f}" for share in self.shares]}, ranges)
        return Summary(
            "D-calibration: rows by S at their event time", {"Test of equal shares": str(self.test)}, [cells]
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the shares as bars.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on; by default those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> fit = ss.coxph("Surv(time, status) ~ age + sex", lung[::2])
        >>> result = ss.d_calibration(fit, lung[1::2], bins=5)
        >>> len(result.plot().patches)
        5
        """
        from survstat.plots.metrics import plot_d_calibration

        return plot_d_calibration(self, ax)


def d_calibration(
    y: Surv | Fit, curves: Predictions = None, bins: int = 10, *, weights: Weights = None
) -> DCalibration:
    """Distribution calibration: whether S at each row's event time is uniform on 0 to 1.

    A censored row is spread over the values that its interval allows, so any response will do.

    Parameters
    ----------
    y : Surv or Fit
        The outcomes; or a fit, with its `newdata` in the place of `curves`.
    curves : SurvivalCurves or DataFrame
        A curve for each row, or a frame with time as its index and a column for each row.
    bins : int
        The number of equal ranges.
    weights : array-like or str, optional
        Case weights. With a fit, they may be the name of a column of `newdata`.

    Returns
    -------
    DCalibration
        With `shares`, `test`, `pvalue` and `plot()`.

    See Also
    --------
    calibration : Calibration at one time, by predicted risk.

    References
    ----------
    Haider, H., Hoehn, B., Davis, S. and Greiner, R. (2020). Effective ways to build and evaluate individual survival
    distributions. Journal of Machine Learning Research, 21(85), 1-63.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> fit = ss.coxph("Surv(time, status) ~ age + sex", lung[::2])
    >>> ss.d_calibration(fit, lung[1::2], bins=5).shares.round(2).tolist()
    [0.12, 0.13, 0.16, 0.19, 0.4]
    """
    return distribution_calibration(from_either(y, curves, weights), whole("bins", bins, least=2, most=MOST_ASKED))


def own_times(sample: Sample) -> list[np.ndarray]:
    """Where D-calibration reads each row's curve: at the start of its interval, at the end, and at any entry."""
    sample.require_any_event("D-calibration")
    y = sample.y
    lower = np.where(y.lower == y.upper, np.nextafter(y.lower, -np.inf), y.lower)
    return [lower, y.upper] if y.entry is None else [np.maximum(lower, y.entry), y.upper, y.entry]


def distribution_calibration(sample: Sample, bins: int) -> DCalibration:
    assert sample.curves is not None
    high, low, *entered = map(sample.curves.survival_at, own_times(sample))
    low = np.where(sample.y.event, low, 0)
    weights = sample.case_weights
    if entered:
        alive = np.maximum(entered[0], _LEAST_SURVIVAL)
        low = low / alive
        high = high / alive
    edges = np.linspace(0, 1, bins + 1)
    width = np.maximum(high - low, LEAST_PROBABILITY)
    below = [np.average(np.clip((edge - low) / width, 0, 1), weights=weights) for edge in edges[1:-1]]
    shares = np.diff([0, *below, 1])
    effective = weights.sum() ** 2 / (weights @ weights)  # Kish's effective number of rows
    test = ChiSquare(float(effective * bins * ((shares - 1 / bins) ** 2).sum()), bins - 1)
    return DCalibration(pd.Series(shares, pd.IntervalIndex.from_breaks(edges, name="survival"), name="share"), test)
