"""Drawing a support vector machine's scores against the observed times."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from survstat._util.report import shorten
from survstat.data.surv import Surv
from survstat.plots.style import COLOURS, GREY, as_typed, legend, prepare

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ROWS = 3000  # more points would hide each other


def plot_scores(scores: np.ndarray, y: Surv, log_times: bool, ax: Axes | None) -> Axes:
    """With `log_times` the scores are predictions of log time, and are shown as times."""
    from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

    rows = scores.argsort()[np.linspace(0, len(y) - 1, min(len(y), _MOST_ROWS)).astype(np.intp)]
    x = np.exp(scores[rows]) if log_times else scores[rows]
    total = len(y)
    y = y[rows]
    name = "Predicted time" if log_times else "Score"
    ax = prepare(ax, f"{name}, with the row left out", f"Observed {shorten(y.time_name, 40)}")
    as_typed([ax.yaxis.label])
    left = y.event & ((y.lower == -np.inf) | ((y.lower == 0) & (y.upper > 0)))
    between = y.event & ~left & (y.lower < y.upper)
    times = np.where(left, y.upper, y.lower)
    look: dict[str, Any] = {"linestyle": "", "markersize": 4, "alpha": 0.7 if len(y) < 500 else 0.35}
    lines: list[Any] = [
        ax.plot(x[shown], times[shown], marker=marker, color=colour, label=label, fillstyle=fill, **look)[0]
        for shown, label, marker, fill, colour in (
            (y.lower == y.upper, "event", "o", "full", COLOURS[0]),
            (~y.event, "event is later", "^", "none", COLOURS[1]),
            (left, "event is earlier", "v", "none", COLOURS[2]),
        )
        if shown.any()
    ]
    if between.any():
        spans = x[between], y.lower[between], y.upper[between]
        lines.append(ax.vlines(*spans, color=COLOURS[0], linewidth=0.8, alpha=look["alpha"], label="event is within"))
    if log_times:
        ends = [x.min(), x.max()]
        lines += ax.plot(ends, ends, color=GREY, linewidth=1, linestyle="--", label="as predicted")
        ax.set(xscale="log", yscale="log")
        for axis in (ax.xaxis, ax.yaxis):
            low, high = axis.get_view_interval()
            steps = (1,) if high > 300 * low else (1, 2, 5) if high > 5 * low else range(1, 10)
            axis.set(major_locator=LogLocator(subs=steps), minor_formatter=NullFormatter())
            axis.set_major_formatter(StrMethodFormatter("{x:g}"))
    if total > len(y):
        ax.set_title(f"{len(y):,} of {total:,} rows", loc="left", fontsize="small")
    legend(ax, lines)
    return ax
