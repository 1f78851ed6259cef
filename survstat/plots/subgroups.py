"""Drawing a treatment's effect in each subgroup."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from survstat.effects.subgroup_effects import NOT_ESTIMABLE, Line, Subgroups
from survstat.plots.forest import ForestRow, draw_forest
from survstat.plots.style import COLOURS, as_typed

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_subgroups(result: Subgroups, ax: Axes | None) -> Axes:
    rows = [_row(line) for line in result._lines()]
    ax = draw_forest(rows, ax, result.ratio_name, result.level, p_heading="p interaction")
    if len(result._overall) == 1:
        ax.axvline(result._overall[0].estimate, color=COLOURS[0], linewidth=0.8, linestyle=":")
    as_typed([ax.set_xlabel(f"{ax.get_xlabel()}\n{result._contrast}")])
    return ax


def _row(line: Line) -> ForestRow:
    effect = line.effect
    if effect is None:
        return ForestRow(line.label, p=line.p, depth=line.depth)
    note = NOT_ESTIMABLE if math.isnan(effect.estimate) else ""
    limits = (effect.estimate, effect.lower, effect.upper)
    return ForestRow(line.label, *limits, counts=line.counts, note=note, depth=line.depth)
