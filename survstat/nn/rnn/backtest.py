"""Judging predicted returns on a later window of the log, beside three baselines."""

from __future__ import annotations

import inspect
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
from survstat.losses.concordance import count_pairs
from survstat.metrics.predictions import as_floats
from survstat.nn.rnn.baselines import cox_gaps, squared_error_gaps
from survstat.nn.rnn.fit import ReturnFit, read_length
from survstat.nn.rnn.fitter import problem_of, survrnn
from survstat.nn.rnn.log import Columns, Sessions

if TYPE_CHECKING:
    from matplotlib.axes import Axes

METRICS = ("RMSE", "concordance", "non-returning AUC", "non-returning recall")


@dataclass(frozen=True, eq=False, repr=False)
class Backtest(Reported):
    """What `backtest_returns` returns. Its parts have a row for each user who was seen by the window's start.

    Attributes:
        fit: The `survrnn` model, which knows nothing of the window.
        predictions: The gap after the last session, from each of the four methods.
        absence: The time from that session to the start.
        response: The time from the start to the return, censored at the window's end.
        curves: The fit's curves for that time, so that `evaluate(response, curves)` scores them.
        length: That of the window.
        window: Its start and end, as text.
    """

    fit: ReturnFit
    predictions: pd.DataFrame
    absence: np.ndarray
    response: Surv
    curves: SurvivalCurves
    length: float
    window: tuple[str, str]

    def score(self, gaps: Any) -> pd.Series:
        """The four metrics for any predicted gaps: a Series by user, or an array in the order of `predictions`."""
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
        # A chance too small to divide by says nothing of when.
        wait = self.length - np.divide(early, chance, out=np.full(len(chance), self.length / 2), where=chance > 1e-6)
        return float(np.sqrt(np.mean((wait - self.response.time[returned]) ** 2))) if returned.any() else np.nan

    def summary(self) -> Summary:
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
        """Draw the share of users who have returned as the window goes by, beside the fit's expectation."""
        from survstat.plots.networks import plot_returns

        times = np.linspace(0, self.length, 101)
        expected = np.array([self.curves.incidence(time).mean() for time in times])
        return plot_returns(times, expected, self.response, ax)


def backtest_returns(
    formula: str, data: Any, *, user: str, time: str, start: Any, end: Any = None, horizon: Any = None, **options: Any
) -> Backtest:
    """Fit `survrnn` and three baselines to a log up to `start`, and score them on the returns that followed.

    The baselines are the time since the last session, a Cox model of each user's mean inputs, and the same network
    trained by squared error. No row after `start` reaches any of the four.

    Args:
        formula, data, user, time, options: As for `survrnn`. Weights are for the fits; every user's score counts alike.
        start, end: The window is (start, end]. By default it ends with the log.
        horizon: As for `ReturnFit.forecast`; by default the fit's, or twice the window's length if that is more.
    """
    data = collected(data)
    call = inspect.signature(survrnn).bind(formula, data, user=user, time=time, end=start, **options)
    call.apply_defaults()
    given = call.arguments
    table = Table(data)
    columns = Columns(user, time, given["duration"])
    whole = Sessions.of(table, columns, end, subset=given["subset"])
    cut = whole.clock.read("start", start)
    if not whole.start.min() <= cut < whole.end:
        first, last = map(whole.clock.text, (whole.start.min(), whole.end))
        raise InputError(f"start must lie within the log, from {first} to before {last}, not at {start!r}")
    random = generator(given["seed"])
    problem = problem_of(given, random)
    length = whole.end - cut
    past = problem.sessions
    limit = None if horizon is None else read_length("horizon", horizon)

    fit = survrnn(**given)
    limit = max(fit.horizon, 2 * length) if limit is None else limit
    curves = fit._waits(past, given["env"])
    predictions = {
        "absence": past.absence,
        "Cox": cox_gaps(problem, limit),
        "RNN-MSE": squared_error_gaps(problem, given, random),
        "survrnn": past.absence + curves.rmst(limit),
    }
    last_before = np.flatnonzero(whole.start <= cut)[past.latest]
    returned = whole.gaps.event[last_before]
    response = Surv(np.where(returned, np.roll(whole.start, -1)[last_before], whole.end) - cut, returned)
    window = whole.clock.text(cut), whole.clock.text(whole.end)
    return Backtest(fit, pd.DataFrame(predictions, past.users), past.absence, response, curves, length, window)
