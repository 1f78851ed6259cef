"""Drawing MTLR's weights and its cross-validation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from survstat.arguments import whole
from survstat.errors import InputError
from survstat.plots.style import COLOURS, GREY, MARKERS, legend, prepare, series_style
from survstat.report import listing

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from survstat.models.mtlr.fit import MTLRFit
    from survstat.selection.mtlr_cv import MTLRCV


def plot_weights(fit: MTLRFit, ax: Axes | None, numfeatures: int, featurenames: str | Sequence[str] | None) -> Axes:
    weights = fit.weight_matrix
    if featurenames is None:
        ranked = fit.influence.sort_values(ascending=False, kind="stable")
        names = list(ranked.index[: whole("numfeatures", numfeatures, least=1)]) or ["Bias"]
    else:
        names = [featurenames] if isinstance(featurenames, str) else list(featurenames)
        unknown = [str(name) for name in names if name not in weights.columns]
        if unknown or not names:
            known = listing(list(weights.columns), 12)
            raise InputError(f"featurenames must be among {known}; not {listing(unknown) or 'empty'}")

    unit = " per SD" if fit.normalize and "Bias" not in names else ""
    ax = prepare(ax, "Time", f"Weight{unit} (above 0: earlier event)")
    ax.axhline(0, color=GREY, linewidth=0.8, zorder=1)
    lines = []
    for i, (name, column) in enumerate(weights[list(dict.fromkeys(names))].items()):
        marker = MARKERS[i % len(MARKERS)] if len(weights) <= 50 else None
        lines += ax.plot(column.index, column, label=name, marker=marker, markersize=4, **series_style(i))
    legend(ax, lines, "Feature")
    return ax


def plot_cv(cv: MTLRCV, ax: Axes | None) -> Axes:
    folds = cv.fold_loss.sort_index(axis=1)
    grid, mean = folds.columns.to_numpy(), folds.mean()
    # Folds differ in level, whatever C1 is. Only the differences from the best C1 bear on the choice.
    error = folds.sub(folds[cv.best_C1], axis=0).sem()

    ax = prepare(ax, "Penalty C1", f"Held-out {cv.measure}")
    if grid[0] > 0:
        ax.set_xscale("log")
    elif len(grid) > 1:
        ax.set_xscale("symlog", linthresh=grid[1])
    label = f"Mean of {len(folds)} folds ± SE of gap to best"
    bars = ax.errorbar(grid, mean, np.nan_to_num(error), color=COLOURS[0], marker="o", capsize=3, label=label)
    ring: dict[str, Any] = {
        "marker": "o",
        "markersize": 13,
        "fillstyle": "none",
        "markeredgewidth": 1.6,
        "linestyle": "none",
    }
    best = ax.plot(cv.best_C1, mean[cv.best_C1], color=COLOURS[1], label=f"Best C1 = {cv.best_C1:g}", **ring)
    legend(ax, [bars, *best], beside=False)
    return ax
