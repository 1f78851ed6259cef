"""Drawing Aalen-Johansen estimates: a line for each state in each group."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from survstat._util.errors import InputError
from survstat.curves.arguments import cause_position
from survstat.curves.occupancy import state_position
from survstat.models.survfit.groups import Groups
from survstat.models.survfit.tables import read_times
from survstat.nonparametric.aalen_johansen import relative
from survstat.nonparametric.chain import START
from survstat.plots.curves import read_xlim
from survstat.plots.findings import p_lines, ratio_lines
from survstat.plots.groups import (
    MOST_BANDS,
    MOST_DRAWN,
    MOST_IN_TABLE,
    MOST_NAMED,
    Labels,
    draw_legend,
    draw_risk_table,
    group_colours,
    group_names,
    read_risk_table,
    time_axes,
    time_span,
    visible_steps,
    wants_bands,
    write_note,
)
from survstat.plots.style import DASHES, as_typed, shade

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
    risk_table: bool | str | None = None,
    pvalue: Any = False,
    hazard_ratio: Any = None,
    times: ArrayLike | None = None,
    xlim: ArrayLike | None = None,
    labels: Labels = None,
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
    tabled = read_risk_table(risk_table, count <= MOST_IN_TABLE)
    names = group_names(fit._groups, labels)
    state_names = [fit.states[k] for k in states]
    colours = group_colours(fit._groups if count > 1 else Groups(state_names), color)
    findings = ratio_lines(fit, hazard_ratio, names) + p_lines(fit, pvalue, state_names)
    ticks = None if times is None else np.unique(read_times(fit, times))
    span = time_span(table, fit.origin, True, ticks) if xlim is None else read_xlim(xlim)

    title = "Cumulative incidence" if estimate.is_competing and 0 not in states else "Probability in state"
    if len(states) == 1:
        title = f"{title.removesuffix(' in state')} of {fit.states[states[0]]}"
    ax = time_axes(ax, title, names if tabled else ())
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
            words = [names[g]] if count > 1 else []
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
        draw_legend(ax, lines)
    write_note(ax, findings)
    if tabled:
        shown = names if count > 1 or labels is not None else [""]
        draw_risk_table(ax, table, shown, colours if count > 1 else ["black"], tabled)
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
