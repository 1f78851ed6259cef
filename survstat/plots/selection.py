"""Drawing cross-validation scores."""

from __future__ import annotations

from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from survstat._util.arguments import choice
from survstat.metrics.scorecard import METRICS
from survstat.plots.style import COLOURS, as_typed, legend, name_rows, prepare

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from survstat.selection.cross_validate import CrossValidation

_MOST_ROWS = 30  # candidates: what fits on a page
_LOG_SPAN = 50  # a grid whose ends differ by this factor gets a logarithmic axis


def plot_folds(folds: pd.DataFrame, best: Any, option: str | None, measure: str, ax: Axes | None) -> Axes:
    """`folds` has a column of scores for each value of the numeric `option`, or else for each candidate's label."""
    mean = folds.mean()
    # Folds differ in level, whatever the candidate is. Only the differences from the best bear on the choice.
    with np.errstate(invalid="ignore"):
        error = folds.sub(folds[best] if folds.shape[1] > 1 else 0, axis=0).sem().fillna(0)
    bars: dict[str, Any] = {"color": COLOURS[0], "marker": "o", "capsize": 3}
    bars["label"] = f"Mean of {len(folds)} folds ± SE"
    if folds.shape[1] > 1:
        bars["label"] += " of gap to best"
    ring: dict[str, Any] = {"marker": "o", "markersize": 13, "fillstyle": "none", "markeredgewidth": 1.6}
    ring |= {"linestyle": "none", "color": COLOURS[1], "label": "Best" if option is None else f"Best: {best:g}"}
    if option is None:
        ax = prepare(ax, measure, "", height=1.6 + 0.3 * len(mean))
        rows = name_rows(ax, list(mean.index))
        ax.set_ylim(top=-2)  # room for the legend
        drawn = (
            ax.errorbar(mean, rows, xerr=error, linestyle="none", **bars),
            *ax.plot(mean[best], mean.index.get_loc(best), **ring),
        )
    else:
        ax = prepare(ax, option, measure)
        grid = np.sort(mean.index)
        as_typed([ax.xaxis.label])
        positive = grid[grid > 0]
        if grid[0] >= 0 and len(positive) > 1 and positive[-1] >= _LOG_SPAN * positive[0]:
            if grid[0] > 0:
                ax.set_xscale("log")
            else:
                ax.set_xscale("symlog", linthresh=positive[0])
        drawn = ax.errorbar(grid, mean[grid], error[grid], **bars), *ax.plot(best, mean[best], **ring)
    legend(ax, drawn, beside=False)
    return ax


def plot_candidates(cv: CrossValidation, ax: Axes | None, metric: str | None) -> Axes:
    name = choice("metric", cv.metric if metric is None else metric, list(cv.scores))
    folds = cv.scores[name].unstack("candidate")
    measure = f"{METRICS[name].label}, held out"
    options = {option for candidate in cv.candidates for option in candidate}
    values = [next(iter(candidate.values()), None) for candidate in cv.candidates]
    if (
        len(options) == 1
        and all(isinstance(v, Real) and not isinstance(v, bool) for v in values)
        and len(set(values)) == len(values)
    ):
        return plot_folds(folds.set_axis(values, axis=1), values[cv.best], options.pop(), measure, ax)
    shown = sorted({cv.best, *(folds.mean() * METRICS[name].sign).nlargest(_MOST_ROWS).index})
    labels = cv.labels
    labels = [label if labels.count(label) == 1 else f"{i}: {label}" for i, label in enumerate(labels)]
    return plot_folds(folds[shown].set_axis([labels[i] for i in shown], axis=1), labels[cv.best], None, measure, ax)
