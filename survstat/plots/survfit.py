"""Drawing a survfit: curves, bands, censor marks, medians, numbers at risk, a p-value and hazard ratios."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from survstat._util.arguments import choice, flag
from survstat._util.errors import InputError
from survstat.models.survfit.fit import SurvFit
from survstat.models.survfit.tables import read_times
from survstat.nonparametric.measures import crossing
from survstat.nonparametric.turnbull import IntervalEstimate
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
    flag_or,
    group_names,
    group_styles,
    read_risk_table,
    time_axes,
    time_span,
    visible_steps,
    wants_bands,
    write_note,
)
from survstat.plots.style import COLOURS, GREY, shade

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

_SCALES = {
    "surv": "Survival probability",
    "event": "Cumulative incidence",
    "cumhaz": "Cumulative hazard",
    "cloglog": "log(-log survival)",
}
_MOST_MARKS = 500  # more censor marks would only thicken the lines


def _on_scale(fit: SurvFit, fun: str, bands: bool) -> np.ndarray:
    """The curve and, with `bands`, its limits, at every step. NaN where there is nothing to draw."""
    estimate = fit._estimate
    survival = np.exp(-estimate.cumhaz) if fun == "cumhaz" else estimate.survival
    limits = () if not bands else fit._limits(survival, estimate.cumhaz_variance) if fun == "cumhaz" else fit._band
    return _transformed(np.array([survival, *limits]), fun)


def _interval_band(fit: SurvFit, group: int) -> tuple[np.ndarray, np.ndarray]:
    """The times at which a Turnbull curve's band can change, and its lower and upper limit from each to the next.

    The band allows for a fall being anywhere in its interval, so it changes at their ends and not at the steps.
    """
    estimate = fit._estimate
    curves = fit._interval_curves(np.array([group]))
    assert isinstance(estimate, IntervalEstimate)
    assert curves is not None
    steps = slice(*estimate.table.starts[group : group + 2])
    ends = np.concatenate([estimate.left[steps], estimate.right[steps], estimate.table.times[steps]])
    times = np.append(fit.origin, np.unique(ends[np.isfinite(ends) & (ends > fit.origin)]))
    between = np.append((times[:-1] + times[1:]) / 2, times[-1])
    return times, np.array(curves.bands(between, fit.conf_int))[:, 0]


def _transformed(values: np.ndarray, fun: str) -> np.ndarray:
    """Probabilities of survival on the scale of `fun`."""
    if fun in ("surv", "event"):
        return values if fun == "surv" else 1 - values
    with np.errstate(divide="ignore"):
        values = -np.log(values) if fun == "cumhaz" else np.log(-np.log(values))
    return np.where(np.isfinite(values), values, np.nan)


def plot_survfit(
    fit: SurvFit,
    ax: Axes | None = None,
    *,
    fun: str = "surv",
    conf_int: bool | None = None,
    mark_time: bool | None = None,
    risk_table: bool | str | None = None,
    pvalue: Any = None,
    hazard_ratio: Any = None,
    median_lines: bool = False,
    times: ArrayLike | None = None,
    xlim: ArrayLike | None = None,
    labels: Labels = None,
    color: Any = None,
    linestyle: Any = None,
    **others: Any,
) -> Axes:
    """`SurvFit.plot` describes the arguments."""
    for name in others:
        raise InputError(f"the plot of survival curves has no option {name!r}")
    table = fit._estimate.table
    fun = choice("fun", fun, list(_SCALES))
    count = table.n_groups
    linear = fun != "cloglog"
    exact = fit.method != "Turnbull"
    if count > MOST_NAMED and (conf_int or mark_time or risk_table or median_lines):
        raise InputError(
            f"bands, marks, median lines and a risk table are for up to {MOST_NAMED} groups, not {count:,}"
        )
    bands = wants_bands(fit, conf_int, linear and count <= MOST_BANDS)
    marks = flag_or("mark_time", mark_time, linear and exact and int(np.count_nonzero(table.n_censor)) <= _MOST_MARKS)
    tabled = read_risk_table(risk_table, linear and exact and count <= MOST_IN_TABLE)
    if flag("median_lines", median_lines) and fun not in ("surv", "event"):
        raise InputError("median_lines is for fun='surv' or 'event'")
    names = group_names(fit._groups, labels)
    styles = group_styles(fit._groups, color, linestyle)
    findings = ratio_lines(fit, hazard_ratio, names) + p_lines(fit, False if pvalue is None and not linear else pvalue)
    ticks = None if times is None else np.unique(read_times(fit, times))
    span = time_span(table, fit.origin, linear, ticks) if xlim is None else read_xlim(xlim)
    if not linear and span[0] <= 0:
        raise InputError("xlim must be positive on the logarithmic time axis of fun='cloglog'")

    ax = time_axes(ax, _SCALES[fun], names if tabled else ())
    values = _on_scale(fit, fun, bands and exact)
    initial = np.full((len(values), 1), {"surv": 1, "cloglog": np.nan}.get(fun, 0))
    lines = []
    paths = []
    drawn = np.linspace(0, count - 1, min(count, MOST_DRAWN)).round().astype(int)
    for g in drawn:
        part = slice(*table.starts[g : g + 2])
        x, y = visible_steps(np.append(fit.origin, table.times[part]), np.hstack([initial, values[:, part]]), span, fun)
        corners = np.repeat(x, 2)[1:], np.repeat(y, 2, axis=1)[:, :-1]
        if count > MOST_NAMED:
            paths.append(np.column_stack([corners[0], corners[1][0]]))
            continue
        lines += ax.plot(corners[0], corners[1][0], linewidth=1.6, label=names[g], **styles[g])
        if bands and exact:
            shade(ax, corners[0], corners[1][1], corners[1][2], styles[g]["color"])
        elif bands:
            changes, limits = _interval_band(fit, g)
            changes, limits = visible_steps(changes, _transformed(limits, fun), span, fun)
            shade(ax, changes, limits[0], limits[1], styles[g]["color"], steps=True)
        if marks:
            at = part.start + np.flatnonzero(table.n_censor[part])
            ax.plot(table.times[at], values[0, at], "|", color=styles[g]["color"], markersize=6, markeredgewidth=1)
    if paths:
        from matplotlib.collections import LineCollection

        shades = COLOURS[0] if color is None else [styles[g]["color"] for g in drawn]
        ax.add_collection(LineCollection(paths, colors=shades, linewidths=0.8, alpha=min(3 / len(paths) ** 0.5, 0.7)))
        ax.set_title(f"{len(paths):,} of {count:,} curves", loc="right", fontsize="small")
        ax.autoscale_view()

    if not linear:
        from matplotlib.ticker import LogFormatter

        ax.set_xscale("log")
        ax.xaxis.set(major_formatter="{x:g}", minor_formatter=LogFormatter())
    else:
        ax.set_ylim(0, 1.02 if fun == "surv" else min(ax.get_ylim()[1], 1.02 if fun == "event" else np.inf))
    if ticks is not None:
        ax.set_xticks(ticks)
    ax.set_xlim(*span)
    if median_lines:
        _draw_medians(ax, fit, styles)
    is_named = count > 1 or labels is not None
    if lines and is_named:
        draw_legend(ax, lines)
    write_note(ax, findings)
    if tabled:
        draw_risk_table(ax, table, names if is_named else [""], [style["color"] for style in styles], tabled)
    return ax


def _draw_medians(ax: Axes, fit: SurvFit, styles: list[dict[str, Any]]) -> None:
    """A line across at one half, and one down from it at each median that is reached."""
    medians = crossing(fit._estimate.table, fit._estimate.survival, 0.5, printed=True)
    reached = np.flatnonzero(~np.isnan(medians))
    thin: dict[str, Any] = {"linestyle": "--", "linewidth": 0.8, "zorder": 1}
    if len(reached):
        ax.plot([fit.origin, medians[reached].max()], [0.5, 0.5], color=GREY, **thin)
    for g in reached:
        ax.plot([medians[g], medians[g]], [0, 0.5], color=styles[g]["color"], **thin)
