"""Plots of concordances."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import ndtri

from survstat.plots.style import COLOURS, GREY, legend, name_rows, prepare

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_POINTS = 2000  # more would only hide each other
_EVENTS_A_MEAN = 15  # at least; fewer give a mean that is mostly noise
_MOST_MEANS = 20


def plot_ranks(ranks: pd.DataFrame, ax: Axes | None) -> Axes:
    """The events' ranks as shares of their risk sets, with their weighted means over successive runs of events."""
    ax = prepare(ax, "Time", "Share of the risk set ranked as longer-lived")
    ranks = ranks.sort_values("time", kind="stable")
    times = ranks["time"].to_numpy()
    shares = (ranks["rank"].to_numpy() + 1) / 2
    weights = (ranks["timewt"] * ranks["casewt"]).to_numpy()
    shown = slice(None, None, -(-len(times) // _MOST_POINTS))
    points = ax.scatter(times[shown], shares[shown], s=9, color=COLOURS[0], alpha=0.4, linewidths=0, label="Event")
    count = int(np.clip(len(times) // _EVENTS_A_MEAN, 1, _MOST_MEANS))
    run = np.arange(len(times)) * count // len(times)
    middles, means = (np.bincount(run, weights * values) / np.bincount(run, weights) for values in (times, shares))
    (line,) = ax.plot(middles, means, marker="o", markersize=4, color=COLOURS[1], label="Local mean")
    ax.axhline(0.5, color=GREY, linewidth=0.8, linestyle=":")
    legend(ax, [points, line])
    return ax


def plot_concordances(c: pd.Series, se: pd.Series, ax: Axes | None) -> Axes:
    ax = prepare(ax, "Concordance (95% interval)", "", height=1.2 + 0.35 * len(c))
    rows = name_rows(ax, list(c.index))
    ax.errorbar(c.to_numpy(), rows, xerr=ndtri(0.975) * se.to_numpy(), fmt="o", color=COLOURS[0])
    ax.axvline(0.5, color=GREY, linewidth=0.8, linestyle=":")
    return ax
