"""Drawing coefficients."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from survstat._util.errors import InputError
from survstat.plots import forest

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from survstat.results.inference import Inference

_MOST_ROWS = 40  # what fits on a page


def forest_height(inference: Inference) -> float:
    """In inches."""
    return forest.forest_height(min(len(inference.shown(inference.ratio_positions)), _MOST_ROWS))


def plot_forest(inference: Inference, ax: Axes | None, level: float) -> Axes:
    table = inference.table(level).iloc[inference.shown(inference.ratio_positions)]
    total = len(table)
    if not total:
        raise InputError("the model has no coefficients to plot; for its curve, use fit.curves()[0].plot()")
    table = table.iloc[np.sort(np.argsort(-table["z"].abs().to_numpy(), kind="stable")[:_MOST_ROWS])]
    columns = ["ratio", "ratio_lower", "ratio_upper"] if inference.ratio_name else ["coef", "lower", "upper"]
    rows = [
        forest.ForestRow(*cells, note="aliased" if np.isnan(cells[1]) else "")
        for cells in table[[*columns, "p"]].itertuples()
    ]
    ax = forest.draw_forest(rows, ax, inference.ratio_name, level)
    if total > len(table):
        ax.set_title(f"The {len(table)} of {total:,} with the largest |z|", loc="left", fontsize="small")
    return ax
