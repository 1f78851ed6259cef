"""Drawing random effects."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from survstat.plots.style import COLOURS, GREY, name_rows, prepare

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NAMED = 40  # groups whose names fit on a page
_MOST_DRAWN = 400  # groups, beyond which their intervals would merge into a block


def plot_effects(table: pd.DataFrame, ratio_name: str | None, level: float, ax: Axes | None) -> Axes:
    """A caterpillar plot of a fit's `random_table`. Of very many groups it shows some at even steps of rank."""
    total = len(table)
    name = str(table.index.name)
    table = table.sort_values("effect", ascending=False, kind="stable")
    heading = f"{f'Log {ratio_name}' if ratio_name else 'Effect'} ({100 * level:g}% interval)"
    if total <= _MOST_NAMED:
        ax = prepare(ax, heading, name, height=1.4 + 0.2 * total)
        rows = name_rows(ax, list(map(str, table.index)))
        width = 1.6
    else:
        ax = prepare(ax, heading, f"Rank of {name}")
        ranks = np.unique(np.linspace(0, total - 1, _MOST_DRAWN).round().astype(int))
        table = table.iloc[ranks]
        rows = ranks + 1
        ax.invert_yaxis()
        width = 0.5
        if len(ranks) < total:
            ax.set_title(f"{len(ranks)} of {total:,} groups, at even steps of rank", loc="left", fontsize="small")
    ax.axvline(0, color=GREY, linewidth=0.8, linestyle="--")
    ax.hlines(rows, table["lower"], table["upper"], color=COLOURS[0], linewidth=width, alpha=0.6)
    ax.plot(table["effect"], rows, "o", color=COLOURS[0], markersize=3 * width)
    return ax
