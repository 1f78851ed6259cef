"""Drawing coefficients."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from survstat._util.errors import InputError
from survstat._util.report import format_p
from survstat.plots.style import COLOURS, GREY, name_rows, prepare

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

    from survstat.results.inference import Inference

_MOST_ROWS = 40  # what fits on a page
_LARGEST_RATIO = 1e6  # a limit beyond this, or its inverse, is that of an estimate on its way to infinity
_MARGIN = 0.05  # of the range, on each side


def _figure(value: float) -> str:
    """Three significant digits, or all those before the point."""
    return f"{value:.0f}" if 99.95 <= abs(value) < 1e6 else f"{value:#.3g}"


def _ratio_ticks(low: float, high: float) -> np.ndarray:
    """Round ratios, with 1 among them, that are far enough apart on a log axis for their labels."""
    from matplotlib.ticker import MaxNLocator

    span = np.log(high / low)
    decades = 10.0 ** np.arange(-7, 8)
    if high / low < 6:
        candidates = np.asarray(MaxNLocator(8, steps=[1, 2, 5, 10]).tick_values(low, high))
    else:
        candidates = np.outer(decades, [1, 2, 5]).ravel() if high / low < 200 else decades
    ticks = [1.0]
    for tick in sorted(candidates[(candidates >= low) & (candidates <= high)], key=lambda x: abs(np.log(x))):
        if np.abs(np.log(tick / np.array(ticks))).min() > span * max(len(f"{tick:.12g}"), 4) / 36:
            ticks.append(tick)
    return np.sort(ticks)


def ratio_axis(axis: Axis, low: float, high: float) -> None:
    """Mark round ratios on a log `axis`."""
    from matplotlib.ticker import FuncFormatter, NullLocator

    axis.set_ticks(_ratio_ticks(low, high))
    axis.set(major_formatter=FuncFormatter(lambda x, _: f"{x:.12g}"), minor_locator=NullLocator())


def forest_height(inference: Inference) -> float:
    """In inches."""
    return 1.2 + 0.3 * min(len(inference.shown(inference.ratio_positions)), _MOST_ROWS)


def plot_forest(inference: Inference, ax: Axes | None, level: float) -> Axes:
    table = inference.table(level).iloc[inference.shown(inference.ratio_positions)]
    ratio = inference.ratio_name
    total = len(table)
    if not total:
        raise InputError("the model has no coefficients to plot; for its curve, use fit.curves()[0].plot()")
    table = table.iloc[np.sort(np.argsort(-table["z"].abs().to_numpy(), kind="stable")[:_MOST_ROWS])]
    columns = ["ratio", "ratio_lower", "ratio_upper"] if ratio else ["coef", "lower", "upper"]
    centre, lower, upper = table[columns].to_numpy().T
    heading = f"{(ratio or 'coefficient').capitalize()} ({100 * level:g}% CI)"
    ax = prepare(ax, heading, "", height=forest_height(inference))
    null = 1.0 if ratio else 0.0
    rows = name_rows(ax, list(table.index))

    # An estimate on its way to infinity would squash all the others, so it does not set the range.
    bounded = (lower > 1 / _LARGEST_RATIO) & (upper < _LARGEST_RATIO) if ratio else np.isfinite(centre)
    low = lower[bounded].min(initial=null)
    high = upper[bounded].max(initial=null)
    if ratio:
        if low == high:
            low = 0.5
            high = 2
        margin = (high / low) ** _MARGIN
        low /= margin
        high *= margin
        ax.set_xscale("log")
        ratio_axis(ax.xaxis, low, high)
    else:
        margin = _MARGIN * (high - low or 1)
        low -= margin
        high += margin
    ax.axvline(null, color=GREY, linewidth=0.8, linestyle="--")
    ax.hlines(rows, np.clip(lower, low, high), np.clip(upper, low, high), color=COLOURS[0], linewidth=1.6)
    ax.plot(centre, rows, "s", color=COLOURS[0], markersize=5)
    ax.set_xlim(low, high)

    place = {"xycoords": ax.get_yaxis_transform(), "textcoords": "offset points", "va": "center", "fontsize": "small"}
    texts = [
        ("aliased", "") if np.isnan(c) else (f"{_figure(c)} ({_figure(a)}, {_figure(b)})", format_p(p))
        for c, a, b, p in zip(centre, lower, upper, table["p"], strict=True)
    ]
    p_column = 14 + 5.2 * max(len(f"Estimate ({100 * level:g}% CI)"), *(len(text) for text, _ in texts))
    for row, cells in [(-1, (f"Estimate ({100 * level:g}% CI)", "p")), *enumerate(texts)]:
        for text, shift in zip(cells, (8, p_column), strict=True):
            weight = "bold" if row < 0 else "normal"
            # The heading is a fixed distance above the axes, so that the layout can make room for it.
            at = ax.get_ylim()[1] if row < 0 else row
            lift = 6 if row < 0 else 0
            ax.annotate(text, (1, at), (shift, lift), annotation_clip=False, fontweight=weight, **place)  # type: ignore[arg-type]
    if total > len(table):
        ax.set_title(f"The {len(table)} of {total:,} with the largest |z|", loc="left", fontsize="small")
    return ax
