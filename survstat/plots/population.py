"""Plots of rates and of expected survival."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from survstat._util.errors import InputError
from survstat._util.report import shorten
from survstat.models.survfit.groups import Groups
from survstat.plots.groups import group_names
from survstat.plots.style import COLOURS, MARKERS, as_typed, legend, prepare

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_SERIES = 20  # more cannot be told apart
_MOST_TICKS = 20
_LEVEL_LETTERS = 70  # of labels that fit along the axis without being turned
_DODGE = 0.4  # the share of a level's width over which its series are spread


def _require_few(count: int) -> None:
    if count > _MOST_SERIES:
        raise InputError(f"the plot would have {count:,} series, above the limit of {_MOST_SERIES}: draw from .table")


def plot_rates(
    margins: Mapping[str, pd.Categorical],
    values: np.ndarray,
    limits: tuple[np.ndarray, np.ndarray] | None,
    label: str,
    ax: Axes | None,
) -> Axes:
    """A value for each cell along the first margin, with a series for each combination of the others."""
    (name, first), *others = margins.items() or [("", pd.Categorical(["all"]))]
    parts = [[f"{other}={level}" for level in cells] for other, cells in others]
    series, names = pd.factorize(np.array([", ".join(each) for each in zip(*parts, strict=True)] or [""] * len(values)))
    _require_few(len(names))
    ax = prepare(ax, shorten(name, 70), label)
    lines = []
    for k, own_name in enumerate(names):
        own = series == k
        x = first.codes[own] + _DODGE * ((k + 0.5) / len(names) - 0.5)
        colour = COLOURS[k % len(COLOURS)]
        lines += ax.plot(x, values[own], MARKERS[k % len(MARKERS)], color=colour, label=own_name)
        if limits is not None:
            ax.vlines(x, limits[0][own], limits[1][own], color=colour, linewidth=1)
    ticks = range(0, len(first.categories), -(-len(first.categories) // _MOST_TICKS))
    texts = [shorten(first.categories[k], 25) for k in ticks]
    turned: dict[str, Any] = {"rotation": 45, "ha": "right"} if sum(map(len, texts)) > _LEVEL_LETTERS else {}
    ax.set_xticks(ticks, texts, **turned)
    ax.set(xlim=(-0.5, len(first.categories) - 0.5), ylim=(0, None))
    as_typed([*ax.get_xticklabels(), ax.xaxis.label])
    if others:
        legend(ax, lines)
    return ax


def plot_expected(times: np.ndarray, curves: np.ndarray, groups: Groups, ax: Axes | None) -> Axes:
    """Dashed curves from (0, 1). Axes that already have curves keep their labels, and their legend is added to."""
    _require_few(len(curves))
    is_new = not getattr(ax, "lines", None)
    if ax is None or is_new:
        ax = prepare(ax, "Time", "Expected survival")
        ax.set_ylim(0, 1.02)
    earlier = [line for line in ax.lines if not str(line.get_label()).startswith("_")]
    names = [f"{name}, expected" for name in group_names(groups, None)] or ["Expected"]
    lines = []
    for k, (name, curve) in enumerate(zip(names, curves, strict=True)):
        lines += ax.plot(np.r_[0, times], np.r_[1, curve], "--", color=COLOURS[k % len(COLOURS)], label=name)
    if groups or not is_new:
        legend(ax, [*earlier, *lines])
    return ax
