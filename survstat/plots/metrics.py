"""Drawing calibration, comparisons and importances."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from survstat._util.arguments import choice
from survstat._util.errors import UnsuitedError
from survstat.metrics.scorecard import METRICS
from survstat.plots.style import COLOURS, GREY, MARKERS, legend, name_rows, prepare, shade

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from survstat.metrics.calibration import Calibration
    from survstat.metrics.d_calibration import DCalibration
    from survstat.selection.compare import Comparison
    from survstat.selection.importance import Importance

_SHOWN = (0.005, 0.995)  # the quantiles of the predictions between which the smooth curve is drawn
_SPIKES = 100  # bins of the predictions
_SPIKE_HEIGHT = 0.07  # of the axes


def plot_calibration(result: Calibration, ax: Axes | None, label: str | None, smooth: bool) -> Axes:
    xlabel = f"Predicted probability of an event by time {result.time:g}"
    ax = prepare(ax, xlabel, "Observed probability (95% CI)", height=5.2)
    table = result.table.dropna(subset="observed")
    drawn = len(ax.containers)
    colour = COLOURS[drawn % len(COLOURS)]
    if not drawn:
        ax.axline((0, 0), slope=1, color=GREY, linewidth=0.8, linestyle="--")
    joined = "-"
    with suppress(UnsuitedError):
        if smooth:
            _draw_smooth(ax, result, colour)
            joined = "none"
    margins = np.nan_to_num(np.abs(table[["lower", "upper"]].to_numpy().T - table["observed"].to_numpy()))
    style = {"color": colour, "marker": MARKERS[drawn % len(MARKERS)], "markersize": 4.5, "linestyle": joined}
    ax.errorbar(table["predicted"], table["observed"], margins, linewidth=1.2, elinewidth=0.8, label=label, **style)  # type: ignore[arg-type]
    top = min(1.02, 1.05 * max(ax.dataLim.x1, ax.dataLim.y1, 1e-3))
    ax.set(xlim=(0, top), ylim=(0, top), aspect="equal")
    _draw_spikes(ax, result.predicted, top, colour)
    if label is not None:
        legend(ax, [bars for bars in ax.containers if not str(bars.get_label()).startswith("_container")], beside=False)
    return ax


def _draw_smooth(ax: Axes, result: Calibration, colour: str) -> None:
    curve = result.curve.loc[slice(*np.quantile(result.predicted, _SHOWN))]
    shade(ax, curve.index, curve["lower"], curve["upper"], colour, alpha=0.15)
    ax.plot(curve.index, curve["observed"], color=colour, linewidth=1.6)


def _draw_spikes(ax: Axes, predicted: np.ndarray, top: float, colour: str) -> None:
    """A histogram of the predictions, along the foot."""
    counts, edges = np.histogram(predicted, _SPIKES, (0, top))
    middles = (edges[:-1] + edges[1:]) / 2
    heights = _SPIKE_HEIGHT * top * counts / max(counts.max(), 1)
    ax.vlines(middles[counts > 0], 0, heights[counts > 0], color=colour, alpha=0.5)


def plot_d_calibration(result: DCalibration, ax: Axes | None) -> Axes:
    ax = prepare(ax, "Predicted survival probability at the event time", "Share of rows")
    bins = len(result.shares)
    ax.bar(result.shares.index.mid, result.shares, 0.94 / bins, color=COLOURS[0])
    ideal = ax.axhline(1 / bins, color=COLOURS[1], linestyle="--", label="A calibrated model")
    ax.set(xlim=(0, 1), ylim=(0, 1.2 * result.shares.max()))
    legend(ax, [ideal], beside=False)
    return ax


def plot_comparison(result: Comparison, ax: Axes | None, metric: str | None, differences: bool) -> Axes:
    names = list(result.scores)
    name = choice("metric", names[0] if metric is None else metric, names)
    columns = ["difference", "difference_lower", "difference_upper"] if differences else ["score", "lower", "upper"]
    table = result.table.xs(name)[columns]
    shown = METRICS[name]
    heading = f"{shown.label}, difference from the reference" if differences else shown.label
    hint = f"{100 * result.level:g}% intervals; {'right' if shown.sign > 0 else 'left'} is better"
    ax = prepare(ax, f"{heading}\n({hint})", "", height=1.4 + 0.35 * len(table))
    centre, lower, upper = table.to_numpy().T
    marked = result.reference if differences else None
    rows = name_rows(ax, [f"{model} (reference)" if model == marked else model for model in table.index])
    if differences:
        ax.axvline(0, color=GREY, linewidth=0.8, linestyle="--")
    ax.hlines(rows, lower, upper, color=COLOURS[0], linewidth=1.6)
    ax.plot(centre, rows, "o", color=COLOURS[0])
    return ax


def plot_importance(result: Importance, ax: Axes | None, most: int) -> Axes:
    table = result.table.head(most)
    ax = prepare(ax, f"{METRICS[result.metric].label}: loss when shuffled (± SD)", "", height=1.2 + 0.3 * len(table))
    ax.barh(name_rows(ax, list(table.index)), table["importance"], 0.7, xerr=table["sd"].fillna(0), color=COLOURS[0])
    ax.axvline(0, color=GREY, linewidth=0.8)
    return ax
