"""Drawing a tree from left to right, with a panel of curves at the end of each branch."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from survstat._util.errors import InputError
from survstat._util.report import shorten
from survstat.curves import SurvivalCurves
from survstat.learners.trees.conditions import brief
from survstat.plots.style import COLOURS, GREY, as_typed, prepare, series_style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_USUAL_PANELS = 12  # what fits on a page
_MOST_PANELS = 64  # a whole tree of depth 6, which is over four feet tall
_MOST_LINES = 100  # in one panel: more would only darken it
_MOST_TIMES = 500  # in one panel: more than its pixels

# Sizes in inches.
_LEVEL = 1.35  # the width of a branch
_PANEL = 2.0  # the width of a panel of curves
_NOTE = 1.25  # the width of the counts beside it
_ROW = 0.85  # the height of a panel and its margin


def _opened(nodes: pd.DataFrame, children: dict[int, list[int]], max_depth: int | None) -> list[int]:
    """The nodes whose splits are drawn, in order."""
    if max_depth is not None:
        opened = nodes.index[~nodes["leaf"] & (nodes["depth"] < max_depth)].tolist()
        if len(opened) >= _MOST_PANELS:
            raise InputError(f"max_depth={max_depth} makes {len(opened) + 1:,} panels, but at most {_MOST_PANELS} fit")
        return opened
    opened = []
    waiting = {0} & children.keys()
    while waiting and len(opened) + 1 < _USUAL_PANELS:
        node = max(sorted(waiting), key=nodes["statistic"].__getitem__)
        opened.append(node)
        waiting = (waiting - {node}) | (set(children[node]) & children.keys())
    return sorted(opened)


def _draw_curves(panel: Axes, curves: SurvivalCurves, span: tuple[float, float]) -> None:
    curves = curves[np.linspace(0, len(curves) - 1, min(len(curves), _MOST_LINES)).astype(int)]
    times = np.union1d(curves.times, span)
    times = times if len(times) <= _MOST_TIMES else np.linspace(*span, _MOST_TIMES)
    thin: dict[str, Any] = {"linewidth": 1.4} if len(curves) == 1 else {"linewidth": 0.7, "alpha": 0.6}
    for k, cause in enumerate(curves.causes):
        panel.step(times, curves.incidence(times, cause).T, where="post", **series_style(k), **thin)
    if not curves.causes:
        panel.step(times, curves.survival(times).T, where="post", color=COLOURS[0], **thin)
    panel.set(ylim=(0, 1.04), yticks=[0, 0.5, 1], yticklabels=["0", "", "1"])
    if span[0] < span[1]:
        panel.set_xlim(*span)
    panel.tick_params(labelsize="x-small", length=2, pad=1.5)
    panel.grid(axis="y", color="#E5E5E5", linewidth=0.6)


def plot_tree(nodes: pd.DataFrame, curves: SurvivalCurves, max_depth: int | None, ax: Axes | None) -> Axes:
    """`nodes` is `TreeFit.nodes`, and `curves` are those of its leaves."""
    children: dict[int, list[int]] = {}
    for node, parent in enumerate(nodes["parent"].iloc[1:], 1):
        children.setdefault(parent, []).append(node)
    opened = _opened(nodes, children, max_depth)
    depth = nodes["depth"].to_numpy()
    ends = sorted({0, *(child for node in opened for child in children[node])} - set(opened))
    levels = int(depth[ends].max())
    own = ax is None
    left = levels * _LEVEL + 0.3
    width = left + _PANEL + _NOTE
    height = (len(ends) + 0.5) * _ROW
    ax = prepare(ax, "", "")
    if own:
        ax.figure.figure.set_size_inches(width + 0.2, height + 0.45)
    ax.set(xlim=(-0.05, width), ylim=(len(ends), -0.5))
    ax.set_axis_off()

    middle = {node: float(row) for row, node in enumerate(ends)}
    for node in reversed(opened):
        x = depth[node] * _LEVEL
        middle[node] = sum(middle[child] for child in children[node]) / 2
        for child in children[node]:
            stop = left - 0.2 if child in ends else x + _LEVEL
            y = middle[child]
            ax.plot([x, x, stop], [middle[node], y, y], color=GREY, linewidth=1)
            text = textwrap.fill(brief(nodes["condition"][child], 54), 20)
            side = ("bottom", -0.03) if y < middle[node] else ("top", 0.04)
            ax.text(x + 0.03, y + side[1], text, va=side[0], fontsize="x-small")

    span = float(curves.times[0]), float(curves.times[-1])
    bounds = curves.index.searchsorted([*ends, len(nodes)])
    for row, node in enumerate(ends):
        panel = prepare(ax.inset_axes((left, row - 0.4, _PANEL, 0.8), transform=ax.transData), "", "")
        inside = curves[bounds[row] : bounds[row + 1]]
        _draw_curves(panel, inside, span)
        panel.tick_params(labelbottom=node == ends[-1])
        panel.set_in_layout(node == ends[-1])  # the others lie within `ax`, and are slow to measure
        title = f"Node {node}" + (f": {len(inside):,} leaves" if len(inside) > 1 else "")
        note = f"{title}\n{nodes['n'][node]:,} rows\n{nodes['events'][node]:,} events"
        ax.text(left + _PANEL + 0.1, row, note, va="center", fontsize="x-small")
    panel.set_xlabel("Time", fontsize="small", labelpad=2)
    ax.set_title(
        "Cumulative incidence" if curves.causes else "Survival probability",
        fontsize="medium",
        x=(left + _PANEL / 2) / width,
        y=1,
    )
    if curves.causes:
        lines = panel.lines[:: len(panel.lines) // len(curves.causes)]
        names = [shorten(c, 20) for c in curves.causes]
        box = ax.legend(lines, names, loc="lower left", frameon=False, fontsize="x-small", ncols=4, borderpad=0)
        as_typed(box.get_texts())
    as_typed(ax.texts)
    return ax
