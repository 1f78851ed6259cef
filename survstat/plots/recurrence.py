"""Drawing the mean number of recurrent events: a line for each group."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from survstat._util.arguments import some_times
from survstat._util.errors import InputError
from survstat.models.survfit.groups import Groups
from survstat.plots.curves import read_xlim
from survstat.plots.groups import (
    MOST_BANDS,
    MOST_DRAWN,
    MOST_IN_TABLE,
    MOST_NAMED,
    Labels,
    draw_legend,
    draw_risk_table,
    flag_or,
    group_names,
    group_styles,
    time_axes,
    time_span,
    visible_steps,
)
from survstat.plots.style import shade

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

    from survstat.models.survfit.mean_cumulative import MeanCumulative


def plot_means(
    means: MeanCumulative,
    ax: Axes | None = None,
    *,
    conf_int: bool | None = None,
    risk_table: bool | None = None,
    times: ArrayLike | None = None,
    xlim: ArrayLike | None = None,
    labels: Labels = None,
    color: Any = None,
    **others: Any,
) -> Axes:
    """`MeanCumulative.plot` describes the arguments."""
    for name in others:
        raise InputError(f"the plot of the mean cumulative function has no option {name!r}")
    estimate = means._estimate
    table = estimate.table
    count = table.n_groups
    if count > MOST_DRAWN:
        raise InputError(f"the plot takes up to {MOST_DRAWN} groups, not {count:,}")
    bands = flag_or("conf_int", conf_int, count <= MOST_BANDS)
    tabled = flag_or("risk_table", risk_table, count <= MOST_IN_TABLE)
    groups = Groups(means.strata, means.terms)
    names = group_names(groups, labels)
    styles = group_styles(groups, color, None)
    ticks = None if times is None else np.unique(some_times("times", times))
    span = time_span(table, means._origin, True, ticks) if xlim is None else read_xlim(xlim)

    figures = means._figures(estimate.mean, estimate.variance)
    values = np.array([figures[name] for name in ("mean", "lower", "upper")])
    ax = time_axes(ax, "Mean number of events", names if tabled else ())
    lines = []
    highest = 0.0
    for g, (name, style) in enumerate(zip(names, styles, strict=True)):
        part = slice(*table.starts[g : g + 2])
        from_zero = np.insert(values[:, part], 0, 0, axis=1)
        x, y = visible_steps(np.append(means._origin, table.times[part]), from_zero, span, "event")
        lines += ax.step(x, y[0], where="post", linewidth=1.6, label=name, **style)
        highest = max(highest, y[2 if bands else 0, x <= span[1]].max(initial=0))
        if bands:
            shade(ax, x, y[1], y[2], style["color"], steps=True)
    ax.set_ylim(0, 1.04 * highest or 1)
    if ticks is not None:
        ax.set_xticks(ticks)
    ax.set_xlim(*span)
    if 1 < count <= MOST_NAMED:
        draw_legend(ax, lines)
    if tabled:
        shown = names if count > 1 or labels is not None else [""]
        draw_risk_table(ax, table, shown, [style["color"] for style in styles], "at risk")
    return ax
