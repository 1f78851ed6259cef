"""Drawing the optimism of a fit."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from survstat._util.arguments import choice
from survstat.metrics.scorecard import METRICS
from survstat.plots.style import COLOURS, legend, prepare
from survstat.selection.rescoring import SLOPE

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from survstat.selection.validate import Validation

_BINS = 40
_HEADROOM = 1.45  # leaves room for the legend


def plot_validation(result: Validation, ax: Axes | None, metric: str | None) -> Axes:
    names = list(result.table.index)
    name = choice("metric", names[0] if metric is None else metric, names)
    ax = prepare(ax, "Calibration slope" if name == SLOPE else METRICS[name].label, "Resamples")
    tested_on = "all the rows" if result.correction == "boot" else "the rows left out"
    scores = {"Refits on their own resamples": result.training[name], f"Refits on {tested_on}": result.test[name]}
    scores = {label: values[np.isfinite(values)] for label, values in scores.items()}
    edges = np.histogram_bin_edges(np.concatenate(list(scores.values())), _BINS)
    drawn = [
        ax.stairs(np.histogram(values, edges)[0], edges, fill=True, color=colour, alpha=0.4, label=label)
        for (label, values), colour in zip(scores.items(), COLOURS, strict=False)
    ]
    ax.set_ylim(0, _HEADROOM * max(ax.dataLim.y1, 1))
    lines = []
    for column, colour in zip(("apparent", "corrected"), COLOURS, strict=False):
        value = result.table.loc[name, column]
        lines.append(ax.axvline(value, 0, 1.05 / _HEADROOM, color=colour, label=f"{column.capitalize()}: {value:.3f}"))
    legend(ax, [*drawn, *lines], beside=False)
    return ax
