"""Decision curves: the net benefit of acting on a predicted risk."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from survstat._util.arguments import probabilities
from survstat._util.errors import InputError, UnsuitedError
from survstat._util.ordering import order_of
from survstat._util.report import Reported, Sheet, Summary, format_each
from survstat.curves.arguments import Cause
from survstat.data.surv import Surv
from survstat.metrics.observed import observed_risk
from survstat.metrics.sample import Predictions, Sample, Weights, from_either, one_time
from survstat.results.fit import Fit

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

_STEPS = 100  # between the default thresholds, from 0 to 1
_LEAST_STEPS = 20  # below the highest risk. If there would be fewer, as for a rare event, they are made finer
_MOST_THRESHOLDS = 1000
_MOST_SHOWN = 12  # thresholds in a summary


@dataclass(frozen=True, eq=False, repr=False)
class DecisionCurve(Reported):
    """What `decision_curve` returns.

    Attributes
    ----------
    time : float
        The predictions are of an event by then.
    table : DataFrame
        A row for each `threshold`, from which a row is treated. It has the model's `net_benefit`; that of `treat_all`;
        the share `treated`; the shares of all rows that are `true_positives` and `false_positives`; and the net share
        of treatments `avoided`, against treating all. NaN means that none of the treated was followed to `time`.

    See Also
    --------
    decision_curve : Makes it.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> fit = ss.coxph("Surv(time, status) ~ age + sex + ph.ecog", lung)
    >>> list(ss.decision_curve(fit, lung, 180).table)
    ['net_benefit', 'treat_all', 'treated', 'true_positives', 'false_positives', 'avoided']
    """

    time: float
    table: pd.DataFrame

    def summary(self) -> Summary:
        """The table, at up to 12 of its thresholds.

        Returns
        -------
        Summary
            It prints as text, and shows as HTML in a notebook.

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> fit = ss.coxph("Surv(time, status) ~ age + sex + ph.ecog", lung)
        >>> ss.decision_curve(fit, lung, 180).summary().title
        'Decision curve: treating by the risk of an event by time 180'
        """
        stride = -(-len(self.table) // _MOST_SHOWN)
        shown = self.table.iloc[stride - 1 :: stride]
        cells = {name: format_each(shown[name].to_numpy(), "%.4f") for name in shown}
        notes = ["Treating nobody has a net benefit of 0."]
        if shown["net_benefit"].isna().any():
            notes.append(f"NA means that none of the treated was followed to time {self.time:g}.")
        if stride > 1:
            notes.append(f"{len(shown)} of the {len(self.table):,} thresholds are shown; .table has them all.")
        title = f"Decision curve: treating by the risk of an event by time {self.time:g}"
        return Summary(title, {}, [Sheet(cells, [f"risk >= {least:g}" for least in shown.index])], notes)

    def plot(self, ax: Axes | None = None, label: str | None = None) -> Axes:
        """Draw the net benefit against the threshold, beside that of treating all or nobody.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on; by default those of a new figure.
        label : str, optional
            A name for the legend, so that several models can share the axes.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> fit = ss.coxph("Surv(time, status) ~ age + sex + ph.ecog", lung)
        >>> ss.decision_curve(fit, lung, 180).plot().get_ylabel()
        'Net benefit'
        """
        from survstat.plots.scores import plot_decision_curve

        return plot_decision_curve(self, ax, label)


def decision_curve(
    fit: Fit | Surv,
    data: Predictions,
    time: float,
    thresholds: ArrayLike | None = None,
    *,
    weights: Weights = None,
    cause: Cause = None,
) -> DecisionCurve:
    """The net benefit of treating the rows whose predicted risk of an event by `time` reaches a threshold.

    A threshold p says that treating one row which would have had the event is worth (1 - p) / p needless treatments.
    The net benefit is the share of true positives, less p / (1 - p) times that of false ones. The risk of the treated
    is Kaplan-Meier's, Turnbull's or Aalen and Johansen's. Delayed entry is refused.

    Parameters
    ----------
    fit : Fit or Surv
        A fit; or the outcomes, with curves (as for `brier`) in the place of `data`.
    data : DataFrame or dict of columns
        The rows to score.
    time : float
        When to judge.
    thresholds : array-like, optional
        Risks, below 1. By default 0.01, 0.02 and so on up to the highest predicted, or finer steps if that is small.
    weights : array-like or str, optional
        Case weights. With a fit, they may be the name of a column of `data`.
    cause : str or number, optional
        With competing risks, the one that the treatment is for.

    Returns
    -------
    DecisionCurve
        With `table` and `plot()`.

    See Also
    --------
    roc : Sensitivity and specificity at each threshold.
    calibration : Whether the risks are right, which the net benefit depends on.

    References
    ----------
    Vickers, A. J., Cronin, A. M., Elkin, E. B. and Gonen, M. (2008). Extensions to decision curve analysis, a novel
    method for evaluating diagnostic tests, prediction models and molecular markers. BMC Medical Informatics and
    Decision Making, 8, 53.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> fit = ss.coxph("Surv(time, status) ~ age + sex + ph.ecog", lung)
    >>> ss.decision_curve(fit, lung, 180, thresholds=0.25).table.iloc[0, :3].round(2).to_dict()
    {'net_benefit': 0.11, 'treat_all': 0.03, 'treated': 0.55}
    """
    at = one_time(time)
    sample = from_either(fit, data, weights, times=at, cause=cause)
    if sample.y.entry is not None and sample.y.entry.max() >= sample.y.time.min():
        raise UnsuitedError("a decision curve needs the share of all who would be treated, which delayed entry hides")
    assert sample.curves is not None
    order, risks = order_of(1 - sample.curves.survival(at)[:, 0])
    cuts = _default_thresholds(risks[-1]) if thresholds is None else probabilities("thresholds", thresholds)
    if cuts.max() == 1 or len(cuts) > _MOST_THRESHOLDS:
        raise InputError(f"thresholds must be below 1, and there may be at most {_MOST_THRESHOLDS:,}")

    ordered = Sample(sample.y, sample.weights, cause=sample.cause).take(order)
    firsts, which = np.unique(np.append(0, risks.searchsorted(cuts)), return_inverse=True)
    shares, observed = np.array([_of_treated(ordered, first, at) for first in firsts]).T
    if np.isnan(observed[0]):
        raise UnsuitedError(f"a decision curve needs rows followed up to time {at[0]:g}, but all follow-up ends sooner")
    treated = shares[which[1:]]
    true_positives = treated * observed[which[1:]]
    odds = cuts / (1 - cuts)
    net_benefit = true_positives - (treated - true_positives) * odds
    treat_all = observed[0] - (1 - observed[0]) * odds
    table = {
        "net_benefit": net_benefit,
        "treat_all": treat_all,
        "treated": treated,
        "true_positives": true_positives,
        "false_positives": treated - true_positives,
        "avoided": (net_benefit - treat_all) / np.where(odds > 0, odds, np.nan),
    }
    return DecisionCurve(float(at[0]), pd.DataFrame(table, pd.Index(cuts, name="threshold")))


def _default_thresholds(highest: float) -> np.ndarray:
    """Round thresholds, up to the first that the `highest` risk does not reach."""
    steps = _STEPS
    while 0 < highest * steps < _LEAST_STEPS:
        steps *= 10
    return np.arange(1, min(int(highest * steps) + 2, steps)) / steps


def _of_treated(ordered: Sample, first: int, at: np.ndarray) -> tuple[float, float]:
    """The share of the rows from `first` on, and their observed risk."""
    if first == len(ordered.y):
        return 0.0, 0.0
    treated = ordered.take(np.arange(first, len(ordered.y)))
    return treated.case_weights.sum() / ordered.case_weights.sum(), observed_risk(treated, at)
