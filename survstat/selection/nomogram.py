"""A nomogram: a fit as scales of points, which are added up by hand and read off as a probability."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from survstat._util.arguments import flag, some_times
from survstat._util.errors import InputError, UnsuitedError
from survstat._util.report import Reported, Sheet, Summary, listing
from survstat.data.types import Data
from survstat.fitting.random import refuse_random_terms
from survstat.metrics.sample import describe_other
from survstat.results.fit import Env, Fit
from survstat.selection.additive import AdditiveScore
from survstat.selection.nomogram_axes import DECIMALS, FULL_SCALE, MOST_AXES, Axis, Group, probability_axes, shown

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike


class Scale(NamedTuple):
    """An axis as it is shown."""

    title: str
    labels: list[str]
    points: np.ndarray
    span: tuple[float, float]


@dataclass(frozen=True, eq=False, repr=False)
class Nomogram(Reported):
    """What `nomogram` returns.

    Attributes
    ----------
    table : DataFrame
        A row for each tick of a variable: the `variable`, the values `given` to any that it interacts with, its own
        `value`, and the `points` for that.
    totals : DataFrame
        A row for each tick of a probability: the `time`, any `stratum`, the `probability`, and the total `points` that
        give it.
    most : float
        The greatest total.

    See Also
    --------
    nomogram : Makes it.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> result = ss.nomogram(ss.coxph("Surv(time, status) ~ age + sex + ph.ecog", lung), lung, 365)
    >>> list(result.table), list(result.totals), round(result.most)
    (['variable', 'given', 'value', 'points'], ['time', 'stratum', 'probability', 'points'], 172)
    """

    table: pd.DataFrame
    totals: pd.DataFrame
    most: float
    _variables: list[Scale]
    _outcomes: list[Scale]

    def summary(self) -> Summary:
        """The points for each value, and the total for each probability.

        Returns
        -------
        Summary
            It prints as text, HTML or LaTeX.

        Examples
        --------
        >>> import survstat as ss
        >>> lung = ss.datasets.load("lung")
        >>> result = ss.nomogram(ss.coxph("Surv(time, status) ~ age + sex + ph.ecog", lung), lung, 365)
        >>> "total points" in result.summary().as_text()
        True
        """

        def sheet(scales: list[Scale], value: str, points: str) -> Sheet:
            cells = {
                value: [label for scale in scales for label in scale.labels],
                points: [f"{each:.0f}" for scale in scales for each in scale.points.clip(0)],
            }
            return Sheet(cells, ["" if k else scale.title for scale in scales for k in range(len(scale.labels))])

        tables = [sheet(self._variables, "value", "points"), sheet(self._outcomes, "probability", "total points")]
        return Summary("Nomogram", {}, tables)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the nomogram.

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
        >>> ax = ss.nomogram(ss.coxph("Surv(time, status) ~ age + sex + ph.ecog", lung), lung, 365).plot()
        >>> [label.get_text() for label in ax.get_yticklabels()]
        ['Points', 'age', 'sex', 'ph.ecog', 'Total points', 'Survival at 365']
        """
        from survstat.plots.nomogram import plot_nomogram

        return plot_nomogram(self, ax)


def nomogram(
    fit: Fit,
    data: Data,
    times: ArrayLike | Mapping[str, float],
    *,
    values: Mapping[str, ArrayLike] | None = None,
    labels: Mapping[str, str] | None = None,
    risk: bool | None = None,
    env: Env = None,
) -> Nomogram:
    """Lay out a fit as a scale of points for each variable, whose total gives the probability at each time.

    The fit's curves must depend on one score that is a sum over its terms, as those of `coxph`, `coxnet`, `crr`,
    `survreg`, `propodds` and `aftrank` do. An effect that rises and falls gets a line for each stretch. An interaction
    gets one for each value of the other variables, and each stratum has its own scale of probabilities.

    Parameters
    ----------
    fit : Fit
        The model.
    data : DataFrame or dict of columns
        Rows that show what values the variables take, such as the training data.
    times : array-like or mapping
        When to give the probability; or a mapping from the titles of those scales to their times.
    values : mapping of str to array-like, optional
        The values to mark, by variable. By default every level, or round numbers from the 1st to the 99th percentile.
    labels : mapping of str to str, optional
        Titles, by variable.
    risk : bool, optional
        Whether to give the probability of the event, rather than of survival. By default, only for one of competing
        risks.
    env : mapping, optional
        Outside variables and functions that the formula names.

    Returns
    -------
    Nomogram
        With `table`, `totals` and `plot()`.

    See Also
    --------
    validate : How well the fit will predict.
    explain : The part of each variable in a prediction, for any fit.

    References
    ----------
    Harrell, F. E. (2015). Regression Modeling Strategies, second edition. Springer.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> result = ss.nomogram(ss.coxph("Surv(time, status) ~ age + sex + ph.ecog", lung), lung, 365)
    >>> result.table.query("variable == 'ph.ecog'")["points"].round().tolist()
    [0.0, 33.0, 67.0, 100.0]
    """
    if not isinstance(fit, Fit):
        raise InputError(f"fit must be a survstat fit, not {describe_other(fit)}")
    refuse_random_terms(fit.design, {"a nomogram, which has no scale for it": True})
    at = some_times("times", list(times.values()) if isinstance(times, Mapping) else times)
    values = _by_variable("values", values, fit)
    labels = _by_variable("labels", labels, fit)
    score = AdditiveScore(fit, data, env)
    if len(score.groups) + len(at) * len(score.strata) > MOST_AXES:
        raise InputError(f"a nomogram has room for {MOST_AXES} scales: it needs fewer variables, times or strata")
    groups = [Group(score, names, values) for names in score.groups]
    spans = np.array([np.ptp(group.scores) for group in groups])
    if not spans.any():
        raise UnsuitedError("a nomogram needs a variable that has an effect")
    points_per_unit = FULL_SCALE / spans.max()
    axes = [axis for group, span in zip(groups, spans, strict=True) if span for axis in group.axes(points_per_unit)]

    curves = score.curves(score.some_rows(score.complete))
    risk = curves.subdistribution if risk is None else flag("risk", risk)
    event = curves.causes[0] if curves.subdistribution else "the event"
    titles = [f"Risk of {event} by {time:g}" if risk else f"Survival at {time:g}" for time in at]
    titles = list(map(str, times)) if isinstance(times, Mapping) else titles
    outcomes = []
    totals = []
    for stratum, k, survival, placed in probability_axes(score, groups, at, points_per_unit):
        ticks = (1 - survival).round(DECIMALS) if risk else survival
        title = f"{titles[k]} ({stratum})" if stratum else titles[k]
        outcomes.append(Scale(title, [f"{tick:.{DECIMALS}g}" for tick in ticks], placed, (placed.min(), placed.max())))
        totals += [(at[k], stratum, tick, total) for tick, total in zip(ticks, placed, strict=True)]

    table = [
        (axis.variable, _given(axis, {}), value, points)
        for axis in axes
        for value, points in zip(axis.values, axis.points, strict=True)
    ]
    return Nomogram(
        pd.DataFrame(table, columns=["variable", "given", "value", "points"]),
        pd.DataFrame(totals, columns=["time", "stratum", "probability", "points"]),
        float(spans.sum() * points_per_unit),
        [_scale(axis, labels) for axis in axes],
        outcomes,
    )


def _by_variable(name: str, given: Any, fit: Fit) -> Mapping[str, Any]:
    if given is not None and not (isinstance(given, Mapping) and set(given) <= set(fit.variables)):
        raise InputError(f"{name} must be a mapping whose keys are among {listing(fit.variables, 12)}")
    return given or {}


def _given(axis: Axis, labels: Mapping[str, str]) -> str:
    return ", ".join(f"{labels.get(name, name)} = {shown(value)}" for name, value in axis.given.items())


def _scale(axis: Axis, labels: Mapping[str, str]) -> Scale:
    title = str(labels.get(axis.variable, axis.variable)) + (f" ({_given(axis, labels)})" if axis.given else "")
    return Scale(title, [shown(value) for value in axis.values], axis.points, axis.span)
