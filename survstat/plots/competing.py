"""Drawing Aalen-Johansen estimates: a line for each cause in each group."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from survstat.curves.base import cause_position
from survstat.errors import InputError
from survstat.models.survfit.tables import read_times
from survstat.nonparametric.aalen_johansen import relative
from survstat.plots.curves import read_colours, read_xlim
from survstat.plots.style import DASHES, as_typed, legend, prepare, series_style, shade
from survstat.plots.survfit import (
    _LINE,
    _MOST_BANDS,
    _MOST_IN_TABLE,
    _draw_risk_table,
    _group_names,
    _path,
    _span,
    _wanted,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

    from survstat.models.competing.states import AalenJohansenFit

_MOST_NAMED, _MOST_DRAWN = 28, 500  # lines


def plot_states(
    fit: AalenJohansenFit,
    ax: Axes | None = None,
    *,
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
        raise InputError(f"the plot of competing risks has no option {name!r}")
    estimate, table, count = fit._estimate, fit._estimate.table, len(fit.strata)
    wanted = fit.causes if cause is None else list(cause) if np.ndim(cause) else [cause]
    states = [cause_position(name, fit.causes) + 1 for name in wanted]
    if not 0 < (n_lines := count * len(states)) <= _MOST_DRAWN:
        raise InputError(f"the plot takes 1 to {_MOST_DRAWN} lines, but cause and the groups make {n_lines:,}")
    if conf_int and fit.conf_type == "none":
        raise InputError("conf_int needs confidence limits, but the fit has conf_type='none'")
    bands = _wanted("conf_int", conf_int, n_lines <= _MOST_BANDS and fit.conf_type != "none")
    tabled = _wanted("risk_table", risk_table, count <= _MOST_IN_TABLE)
    names = _group_names(fit.strata, labels)
    series = count if count > 1 else len(states)  # what the colours tell apart
    colours = [series_style(i)["color"] for i in range(series)] if color is None else read_colours(color, series)
    ticks = None if times is None else np.unique(read_times(fit, times))
    span = _span(fit, True, ticks) if xlim is None else read_xlim(xlim)

    title = "Cumulative incidence" + (f" of {fit.states[states[0]]}" if len(states) == 1 else "")
    ax, lines = prepare(ax, "Time", title, 4.2 + tabled * (count + 1.5) * _LINE / 72), []
    as_typed([ax.yaxis.label])
    for i, k in enumerate(states):
        curve = estimate.pstate[k]
        values = np.array([curve, *(fit._limits(curve, relative(estimate.errors[0, k], curve**2)) if bands else ())])
        for g in range(count):
            part, start = slice(*table.starts[g : g + 2]), np.zeros((len(values), 1))
            x, y = _path(np.append(fit.origin, table.times[part]), np.hstack([start, values[:, part]]), span, "event")
            colour, dashes = (colours[g], DASHES[i % len(DASHES)]) if count > 1 else (colours[i], "-")
            label = ", ".join([names[g].rstrip()] * (count > 1) + [fit.states[k]] * (len(states) > 1))
            lines += ax.step(x, y[0], where="post", color=colour, linestyle=dashes, linewidth=1.6, label=label)
            if bands:
                shade(ax, x, y[1], y[2], colour, steps=True)
    ax.set_ylim(0, min(ax.get_ylim()[1], 1.02))
    if ticks is not None:
        ax.set_xticks(ticks)
    ax.set_xlim(*span)
    if 1 < n_lines <= _MOST_NAMED:
        legend(ax, lines, beside=n_lines > _MOST_BANDS)
    if tabled:
        styles = [{"color": colour} for colour in colours] if count > 1 else [{"color": "black"}]
        _draw_risk_table(ax, fit, names if count > 1 or labels is not None else [""], styles, span)
    return ax
