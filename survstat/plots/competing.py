"""Drawing Aalen-Johansen estimates: a line for each state in each group."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from survstat._util.errors import InputError
from survstat.curves.arguments import cause_position
from survstat.curves.occupancy import state_position
from survstat.models.survfit.tables import read_times
from survstat.nonparametric.aalen_johansen import relative
from survstat.nonparametric.chain import START
from survstat.plots.curves import read_colours, read_xlim
from survstat.plots.groups import (
    MOST_BANDS,
    MOST_DRAWN,
    MOST_IN_TABLE,
    MOST_NAMED,
    draw_risk_table,
    flag_or,
    group_names,
    time_axes,
    time_span,
    visible_steps,
    wants_bands,
)
from survstat.plots.style import DASHES, as_typed, legend, series_style, shade

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

    from survstat.models.survfit.states import AalenJohansenFit


def plot_states(
    fit: AalenJohansenFit,
    ax: Axes | None = None,
    *,
    state: Any = None,
    cause: Any = None,
    conf_int: bool | None = None,
    risk_table: bool | None = None,
    times: ArrayLike | None = None,
    xlim: ArrayLike | None = None,
    labels: Sequence[str] | None = None,
    color: Any = None,
    **others: Any,
) -> Axes:
    """`AalenJohansenFit.plot` describes the arguments."""
    for name in others:
        raise InputError(f"the plot of states has no option {name!r}")
    estimate = fit._estimate
    table = fit._estimate.table
    count = len(fit.strata)
    states = _chosen(fit, state, cause)
    n_lines = count * len(states)
    if not 0 < n_lines <= MOST_DRAWN:
        raise InputError(f"the plot takes 1 to {MOST_DRAWN} lines, but the states and the groups make {n_lines:,}")
    bands = wants_bands(fit, conf_int, n_lines <= MOST_BANDS)
    tabled = flag_or("risk_table", risk_table, count <= MOST_IN_TABLE)
    names = group_names(fit.strata, labels)
    series = count if count > 1 else len(states)  # what the colours tell apart
    colours = [series_style(i)["color"] for i in range(series)] if color is None else read_colours(color, series)
    ticks = None if times is None else np.unique(read_times(fit, times))
    span = time_span(table, fit.origin, True, ticks) if xlim is None else read_xlim(xlim)

    title = "Cumulative incidence" if estimate.is_competing and 0 not in states else "Probability in state"
    if len(states) == 1:
        title = f"{title.removesuffix(' in state')} of {fit.states[states[0]]}"
    ax = time_axes(ax, title, count if tabled else 0)
    lines = []
    as_typed([ax.yaxis.label])
    for i, k in enumerate(states):
        values = _with_limits(fit, estimate.pstate[k], estimate.errors[0, k], bands)
        initial = _with_limits(fit, estimate.initial[k], estimate.initial_variance[k], bands)
        for g in range(count):
            part = slice(*table.starts[g : g + 2])
            start = initial[:, g : g + 1]
            x, y = visible_steps(
                np.append(fit.origin, table.times[part]), np.hstack([start, values[:, part]]), span, "event"
            )
            colour = colours[g if count > 1 else i]
            dashes = DASHES[i % len(DASHES)] if count > 1 else "-"
            words = [names[g].rstrip()] if count > 1 else []
            if len(states) > 1:
                words.append(fit.states[k])
            label = ", ".join(words)
            lines += ax.step(x, y[0], where="post", color=colour, linestyle=dashes, linewidth=1.6, label=label)
            if bands:
                shade(ax, x, y[1], y[2], colour, steps=True)
    ax.set_ylim(0, min(ax.get_ylim()[1], 1.02))
    if ticks is not None:
        ax.set_xticks(ticks)
    ax.set_xlim(*span)
    if 1 < n_lines <= MOST_NAMED:
        legend(ax, lines, beside=n_lines > MOST_BANDS)
    if tabled:
        styles = [{"color": colour} for colour in colours] if count > 1 else [{"color": "black"}]
        draw_risk_table(ax, table, names if count > 1 or labels is not None else [""], styles, span)
    return ax


def _chosen(fit: AalenJohansenFit, state: Any, cause: Any) -> list[int]:
    """The positions of the states to draw."""
    if state is not None and cause is not None:
        raise InputError("give state or cause, not both")
    if cause is not None:
        state = [fit.causes[cause_position(name, fit.causes)] for name in (cause if np.ndim(cause) else [cause])]
    if state is None:
        return list(range(fit._estimate.is_competing or fit.states[0].strip() == START, len(fit.states)))
    return [state_position(name, fit._estimate.states) for name in (state if np.ndim(state) else [state])]


def _with_limits(fit: AalenJohansenFit, curve: np.ndarray, variance: np.ndarray, bands: bool) -> np.ndarray:
    """A row for the curve and, with `bands`, one for each limit."""
    return np.array([curve, *(fit._limits(curve, relative(variance, curve**2)) if bands else ())])
