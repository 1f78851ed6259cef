"""Drawing adjusted curves."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pandas as pd

from survstat.plots.style import COLOURS, DASHES, legend, prepare, series_style, shade

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_standardized(
    curve: pd.DataFrame, labels: Sequence[str], steps: bool, risk: bool, conf_int: bool, ax: Axes | None
) -> Axes:
    """A colour for each level, and with several causes, dashes for each."""
    *cause_name, variable, _ = curve.index.names
    causes = curve.index.unique(0).tolist() if cause_name else [None]
    if cause_name == ["state"]:
        title = "Adjusted probability in state" if risk else "1 - adjusted probability in state"
    elif risk:
        title = "Adjusted cumulative incidence" if cause_name else "Adjusted risk"
    else:
        title = "1 - adjusted cumulative incidence" if cause_name else "Adjusted survival probability"
    ax = prepare(ax, "Time", title)
    values = curve[["risk", "lower", "upper"]].to_numpy().reshape(len(causes), len(labels), -1, 3)
    times = curve.index.get_level_values(-1)[: values.shape[2]].to_numpy()
    lines = []
    for k, cause in enumerate(causes):
        for i, label in enumerate(labels):
            estimate, lower, upper = (values[k, i] if risk else 1 - values[k, i]).T
            style = series_style(i)
            if len(causes) > 1:
                style = {"color": COLOURS[i % len(COLOURS)], "linestyle": DASHES[k % len(DASHES)]}
            name = label if cause is None else f"{label}: {cause}"
            drawstyle = "steps-post" if steps else "default"
            lines += ax.plot(times, estimate, linewidth=1.6, label=name, drawstyle=drawstyle, **style)
            if conf_int:
                shade(ax, times, lower, upper, style["color"], steps)
    legend(ax, lines, f"{variable}: {cause_name[0]}" if cause_name else str(variable))
    ax.margins(x=0)
    ax.set_ylim(0, None if risk else 1.02)
    return ax
