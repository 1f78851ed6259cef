"""Judging predicted returns on a later window of the log, beside three baselines."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from survstat._util.arguments import generator
from survstat._util.errors import InputError
from survstat._util.report import Reported, Sheet, Summary, format_column
from survstat.curves import SurvivalCurves
from survstat.data.surv import Surv
from survstat.data.table import Table, collected
from survstat.data.types import Data
from survstat.fitting.declaration import Call
from survstat.losses.concordance import count_pairs
from survstat.metrics.predictions import as_floats
from survstat.nn.rnn.baselines import cox_gaps, squared_error_gaps
from survstat.nn.rnn.fit import ReturnFit, read_length
from survstat.nn.rnn.fitter import survrnn
from survstat.nn.rnn.log import Length, LogColumns, Moment, Sessions
from survstat.nn.rnn.training import SessionTrainer

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

METRICS = ("RMSE", "concordance", "non-returning AUC", "non-returning recall")
_LEAST_CHANCE = 1e-6  # of a return: a smaller one is too inexact to divide by, and says nothing of when
_PLOTTED_TIMES = 101


@dataclass(frozen=True, eq=False, repr=False)
class Backtest(Reported):
    """What `backtest_returns` returns. Its parts have a row for each user who was seen by the window's start.

    Attributes
    ----------
    fit : ReturnFit
        The `survrnn` model, which knows nothing of the window.
    predictions : DataFrame
        The gap after the last session, from each of the four methods.
    absence : ndarray
        The time from that session to the start.
    response : Surv
        The time from the start to the return, censored at the window's end.
    curves : SurvivalCurves
        The fit's curves for that time, so that `evaluate(response, curves)` scores them.
    length : float
        That of the window.
    window : (str, str)
        Its start and end.

    See Also
    --------
    backtest_returns : Makes one.

    Examples
    --------
    >>> import survstat as ss
    >>> log = ss.nn.simulate_visits(20)
    >>> quick = {"dist": "gompertz", "hidden": 4, "epochs": 2}
    >>> result = ss.nn.backtest_returns("~ rating", log, user="user", time="time", start="2024-09-01", **quick)
    >>> result.table.index.tolist()
    ['RMSE', 'concordance', 'non-returning AUC', 'non-returning recall']
    >>> 0 < result.rmse_given_return < result.length
    True
    """

    fit: ReturnFit
    predictions: pd.DataFrame
    absence: np.ndarray
    response: Surv
    curves: SurvivalCurves
    length: float
    window: tuple[str, str]

    def score(self, gaps: pd.Series | ArrayLike) -> pd.Series:
        """Score predictions of your own.

        Parameters
        ----------
        gaps : Series or array-like
            Each user's predicted gap after their last session: by user, or in the order of `predictions`.

        Returns
        -------
        Series
            The four metrics of `table`.

        Examples
        --------
        >>> import survstat as ss
        >>> log = ss.nn.simulate_visits(20)
        >>> quick = {"dist": "gompertz", "hidden": 4, "epochs": 2}
        >>> result = ss.nn.backtest_returns("~ rating", log, user="user", time="time", start="2024-09-01", **quick)
        >>> result.score(result.absence + result.response.time)["RMSE"].item()  # the truth
        0.0
        """
        users = self.predictions.index
        gaps = as_floats("gaps", gaps.reindex(users) if isinstance(gaps, pd.Series) else gaps)
        if gaps.shape != users.shape or np.isnan(gaps).any():
            raise InputError(f"gaps must have a number for each of the {len(users):,} users")
        returned = self.response.event
        actual = self.absence + self.response.time
        scores = (
            np.sqrt(np.mean((gaps - actual)[returned] ** 2)) if returned.any() else np.nan,
            count_pairs(Surv(actual, returned), -gaps).c,
            count_pairs(Surv(2.0 - returned, returned), -gaps).c,  # only pairs of one who returned and one who did not
            np.mean((gaps >= actual)[~returned]) if not returned.all() else np.nan,
        )
        return pd.Series(scores, pd.Index(METRICS, name="metric"), name="score")

    @cached_property
    def table(self) -> pd.DataFrame:
        """The metrics, with a column for each method."""
        return pd.DataFrame({name: self.score(gaps.to_numpy()) for name, gaps in self.predictions.items()})

    @cached_property
    def rmse_given_return(self) -> float:
        """The fit's RMSE when it is told who returned in the window, as the metric is. It judges the timing alone."""
        returned = self.response.event
        curves = self.curves[returned]
        chance = curves.incidence(self.length)[:, 0]
        early = np.maximum(self.length - curves.rmst(self.length), 0)
        midway = np.full(len(chance), self.length / 2)
        wait = self.length - np.divide(early, chance, out=midway, where=chance > _LEAST_CHANCE)
        return float(np.sqrt(np.mean((wait - self.response.time[returned]) ** 2))) if returned.any() else np.nan

    def summary(self) -> Summary:
        """Describe the window, and each method's scores.

        Returns
        -------
        Summary
            It prints as text, HTML or LaTeX.

        Examples
        --------
        >>> import survstat as ss
        >>> log = ss.nn.simulate_visits(20)
        >>> quick = {"dist": "gompertz", "hidden": 4, "epochs": 2}
        >>> result = ss.nn.backtest_returns("~ rating", log, user="user", time="time", start="2024-09-01", **quick)
        >>> str(result.summary()).splitlines()[0]
        'Backtest of return times'
        """
        table = self.table
        returned = self.response.event
        cells = [format_column(table.to_numpy()[0]), *([f"{v:.3f}" for v in row] for row in table.to_numpy()[1:])]
        sheet = Sheet(dict(zip(table.columns, zip(*cells, strict=True), strict=True)), METRICS)
        facts = {
            "Window": "after {}, up to {}".format(*self.window),
            "Users": f"{len(returned):,} seen before it, of whom {returned.sum():,} returned in it",
            "Expected": f"{self.curves.incidence(self.length).sum():,.0f} to return, by survrnn",
        }
        notes = [
            "All are for the gap after each user's last session before the window. The RMSE counts only the users "
            "who returned, so it favours a method that expects everyone back soon. The recall favours the opposite."
        ]
        if returned.any():
            notes.append(f"Told who would return in the window, survrnn has an RMSE of {self.rmse_given_return:.3g}.")
        return Summary("Backtest of return times", facts, [sheet], notes, table=table)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the share of users who have returned as the window goes by, beside the fit's expectation.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import survstat as ss
        >>> log = ss.nn.simulate_visits(20)
        >>> quick = {"dist": "gompertz", "hidden": 4, "epochs": 2}
        >>> result = ss.nn.backtest_returns("~ rating", log, user="user", time="time", start="2024-09-01", **quick)
        >>> ax = result.plot()
        """
        from survstat.plots.networks import plot_returns

        times = np.linspace(0, self.length, _PLOTTED_TIMES)
        expected = np.array([self.curves.incidence(time).mean() for time in times])
        return plot_returns(times, expected, self.response, ax)


def backtest_returns(
    formula: str,
    data: Data,
    *,
    user: str,
    time: str,
    start: Moment,
    end: Moment | None = None,
    horizon: Length | None = None,
    **options: Any,
) -> Backtest:
    """Fit `survrnn` and three baselines to a log up to `start`, and score them on the returns that followed.

    The baselines are the time since the last session, a Cox model of each user's mean inputs, and the same network
    trained by squared error. No row after `start` reaches any of the four.

    Parameters
    ----------
    formula : str
    data : DataFrame
    user, time : str
        As for `survrnn`.
    start, end : number, date or str
        The window is (start, end]. By default it ends with the log.
    horizon : number or timedelta, optional
        As for `ReturnFit.forecast`; by default the fit's, or twice the window's length if that is more.
    **options
        `survrnn`'s other arguments. Weights are for the fits; every user's score counts alike.

    Returns
    -------
    Backtest
        It has `table`, `predictions`, `summary`, `plot` and `score`.

    See Also
    --------
    survrnn : The model.

    References
    ----------
    Grob, G. L., Cardoso, A., Liu, C. H. B., Little, D. A. and Chamberlain, B. P. (2018). A recurrent neural network
    survival model: predicting web user return time. ECML PKDD.

    Examples
    --------
    >>> import survstat as ss
    >>> log = ss.nn.simulate_visits(20)
    >>> quick = {"dist": "gompertz", "hidden": 4, "epochs": 2}
    >>> result = ss.nn.backtest_returns("~ rating", log, user="user", time="time", start="2024-09-01", **quick)
    >>> result.table.columns.tolist()
    ['absence', 'Cox', 'RNN-MSE', 'survrnn']
    """
    data = collected(data)
    call = Call.of(survrnn, formula=formula, data=data, user=user, time=time, end=start, **options)
    assert call is not None
    given = call.arguments
    whole = Sessions.of(Table(data), call.fill(LogColumns), end, subset=given["subset"])
    cut = whole.clock.read("start", start)
    if not whole.start.min() <= cut < whole.end:
        first, last = map(whole.clock.text, (whole.start.min(), whole.end))
        raise InputError(f"start must lie within the log, from {first} to before {last}, not at {start!r}")
    random = generator(given["seed"])
    trainer = SessionTrainer.of(call, random)
    length = whole.end - cut
    past = trainer.log.sessions
    limit = None if horizon is None else read_length("horizon", horizon)

    fit = survrnn(**given)
    limit = max(fit.horizon, 2 * length) if limit is None else limit
    curves = fit._waits(past, given["env"])
    predictions = {
        "absence": past.absence,
        "Cox": cox_gaps(trainer.log, limit),
        "RNN-MSE": squared_error_gaps(trainer, random),
        "survrnn": past.absence + curves.rmst(limit),
    }
    last_before = np.flatnonzero(whole.start <= cut)[past.latest]
    returned = whole.gaps.event[last_before]
    response = Surv(np.where(returned, np.roll(whole.start, -1)[last_before], whole.end) - cut, returned)
    window = (whole.clock.text(cut), whole.clock.text(whole.end))
    return Backtest(fit, pd.DataFrame(predictions, past.users), past.absence, response, curves, length, window)
