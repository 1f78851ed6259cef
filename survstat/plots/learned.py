"""Drawing importances, partial dependence and learning curves."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from survstat._util.report import shorten
from survstat.plots.style import COLOURS, GREY, as_typed, legend, name_rows, prepare, series_style

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_importance(shares: pd.Series, ax: Axes | None) -> Axes:
    return plot_shares(shares, "Share of importance", ax)


def plot_shares(shares: pd.Series, label: str, ax: Axes | None) -> Axes:
    ax = prepare(ax, label, "", height=1.2 + 0.3 * len(shares))
    ax.barh(name_rows(ax, list(shares.index) or ["(no terms)"])[: len(shares)], shares, 0.7, color=COLOURS[0])
    return ax


def plot_partial(table: pd.DataFrame, ax: Axes | None, cause: object = None) -> Axes:
    by_time = table.columns.name == "time"
    name = shorten(str(table.index.name), 60)
    mean = "Mean survival probability" if by_time else "Mean risk"
    mean = mean if cause is None else f"Mean incidence of {shorten(str(cause), 40)}"
    labels = [f"{time:g}" if by_time else "risk" for time in table.columns]
    if table.index.dtype.kind in "fiuM":
        ax = prepare(ax, name, mean)
        marker = "o" if len(table) <= 10 else None
        for i, (label, values) in enumerate(zip(labels, table.to_numpy().T, strict=True)):
            ax.plot(table.index, values, marker=marker, label=label, **series_style(i))
    else:
        ax = prepare(ax, mean, name, height=1.4 + 0.3 * len(table))
        rows = name_rows(ax, list(map(str, table.index)))
        for i, (label, values) in enumerate(zip(labels, table.to_numpy().T, strict=True)):
            ax.plot(values, rows, "o", label=label, color=series_style(i)["color"])
    as_typed([ax.xaxis.label, ax.yaxis.label])
    if by_time:
        legend(ax, ax.lines[-len(labels) :], "Time")
    return ax


def plot_history(history: pd.DataFrame, chosen: int | None, ax: Axes | None) -> Axes:
    """Draw each column of losses against the index, which is named for its steps, and mark the step that was kept."""
    from matplotlib.ticker import MaxNLocator

    ax = prepare(ax, str(history.index.name).capitalize(), "Loss")
    lines = [
        ax.plot(history[name].dropna(), label=name, **series_style(i))[0]
        for i, name in enumerate(history.columns)
        if np.isfinite(history[name]).any()
    ]
    if chosen is not None:
        lines.append(ax.axvline(chosen, color=GREY, linewidth=0.8, linestyle="--", label=f"kept: {chosen:,}"))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    legend(ax, lines, beside=False)
    return ax
