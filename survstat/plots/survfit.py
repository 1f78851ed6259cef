"""Drawing a survfit: curves, bands, censor marks, numbers at risk and the log-rank p-value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from survstat._util.arguments import choice, flag
from survstat._util.errors import InputError
from survstat.models.survfit.fit import MOST_TESTED, SurvFit
from survstat.models.survfit.tables import read_times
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
from survstat.plots.style import COLOURS, legend, series_style, shade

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


def _transformed(values: np.ndarray, fun: str) -> np.ndarray:
    """Probabilities of survival on the scale of `fun`."""
    if fun in ("surv", "event"):
        return values if fun == "surv" else 1 - values
    with np.errstate(divide="ignore"):
        values = -np.log(values) if fun == "cumhaz" else np.log(-np.log(values))
    return np.where(np.isfinite(values), values, np.nan)


def _p_value(fit: SurvFit, asked: bool | None) -> float | None:
    if asked is not None and not flag("pvalue", asked):
        return None
    p = fit._logrank_p
    if p is None and asked:
        raise InputError(
            f"pvalue is the log-rank test's, which needs 2 to {MOST_TESTED} groups, no left or interval censoring, "
            "no robust variance, and curves that are not thinned"
        )
    return p


def plot_survfit(
    fit: SurvFit,
    ax: Axes | None = None,
    *,
    fun: str = "surv",
    conf_int: bool | None = None,
    mark_time: bool | None = None,
    risk_table: bool | None = None,
    pvalue: bool | None = None,
    times: ArrayLike | None = None,
    xlim: ArrayLike | None = None,
    labels: Sequence[str] | None = None,
    color: Any = None,
) -> Axes:
    """`SurvFit.plot` describes the arguments."""
    table = fit._estimate.table
    fun = choice("fun", fun, list(_SCALES))
    count = table.n_groups
    linear = fun != "cloglog"
    exact = fit.method != "Turnbull"
    if count > MOST_NAMED and (conf_int or mark_time or risk_table):
        raise InputError(f"conf_int, mark_time and risk_table are for up to {MOST_NAMED} groups, not {count:,}")
    bands = wants_bands(fit, conf_int, linear and count <= MOST_BANDS)
    marks = flag_or("mark_time", mark_time, linear and exact and int(np.count_nonzero(table.n_censor)) <= _MOST_MARKS)
    tabled = flag_or("risk_table", risk_table, linear and exact and count <= MOST_IN_TABLE)
    p = _p_value(fit, pvalue if linear or pvalue else False)
    names = group_names(fit.strata, labels)
    colours = None if color is None else read_colours(color, count)
    styles = [series_style(g) if colours is None else {"color": colours[g]} for g in range(min(count, MOST_NAMED))]
    ticks = None if times is None else np.unique(read_times(fit, times))
    span = time_span(table, fit.origin, linear, ticks) if xlim is None else read_xlim(xlim)
    if not linear and span[0] <= 0:
        raise InputError("xlim must be positive on the logarithmic time axis of fun='cloglog'")

    ax = time_axes(ax, _SCALES[fun], count if tabled else 0)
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
        lines += ax.plot(corners[0], corners[1][0], linewidth=1.6, label=names[g].rstrip(), **styles[g])
        if bands and exact:
            shade(ax, corners[0], corners[1][1], corners[1][2], styles[g]["color"])
        elif bands:
            changes, limits = fit._interval_band(g)
            changes, limits = visible_steps(changes, _transformed(limits, fun), span, fun)
            shade(ax, changes, limits[0], limits[1], styles[g]["color"], steps=True)
        if marks:
            at = part.start + np.flatnonzero(table.n_censor[part])
            ax.plot(table.times[at], values[0, at], "|", color=styles[g]["color"], markersize=6, markeredgewidth=1)
    if paths:
        from matplotlib.collections import LineCollection

        shades = COLOURS[0] if colours is None else [colours[g] for g in drawn]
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
    if len(lines) > 1 or (lines and labels is not None):
        legend(ax, lines, beside=count > MOST_IN_TABLE)
        box = ax.get_legend()
        if box and _crosses(ax, lines, box.get_window_extent()):
            legend(ax, lines)
    if p is not None:
        _write_p(ax, p, lines, "left" if fun == "surv" else "right")
    if tabled:
        draw_risk_table(ax, table, names if count > 1 or labels is not None else [""], styles, span)
    return ax


def _crosses(ax: Axes, lines: list[Any], box: Any) -> bool:
    return any(line.get_path().transformed(ax.transData).intersects_bbox(box, filled=False) for line in lines)


def _write_p(ax: Axes, p: float, lines: list[Any], side: str) -> None:
    """In a lower corner, or above the axes if a curve passes through that corner."""
    from matplotlib.transforms import Bbox

    corner = Bbox.from_bounds(0 if side == "left" else 0.6, 0, 0.4, 0.11).transformed(ax.transAxes)
    crossed = _crosses(ax, lines, corner)
    text = "Log-rank p " + ("< 0.001" if p < 0.001 else f"= {p:#.2g}")
    if crossed:
        ax.text(1, 1.01, text, transform=ax.transAxes, ha="right", va="bottom")
    else:
        ax.text(0.02 if side == "left" else 0.98, 0.03, text, transform=ax.transAxes, ha=side, va="bottom")
