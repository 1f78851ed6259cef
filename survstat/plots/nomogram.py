"""Drawing a nomogram."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from survstat._util.report import shorten
from survstat._util.ticks import round_ticks
from survstat.plots.style import COLOURS, as_typed, prepare
from survstat.selection.nomogram import Scale
from survstat.selection.nomogram_axes import FULL_SCALE

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from survstat.selection.nomogram import Nomogram

# Heights are in inches.
_TIER = 0.14  # of a line of labels
_SPACE = 0.3  # between scales
_TICK = 0.05
_FONT_SIZE = 8
_CHARACTER = 0.0135  # the width of one, as a share of a scale's
_MARGIN = 0.04  # beside the scales, likewise
_RULER_GAP = 0.07  # between the numbers on a ruler of points, likewise
_MINOR_TICKS = 5  # steps from one of those to the next
_LONGEST_LABEL = 24
_LONGEST_TITLE = 40


class _Label(NamedTuple):
    text: str
    tick: float
    centre: float
    tier: int  # 1 is just above the line, -1 just below, 2 above 1, and so on


def plot_nomogram(result: Nomogram, ax: Axes | None) -> Axes:
    rows = [
        (_ruler("Points", FULL_SCALE), FULL_SCALE, None),
        *((scale, FULL_SCALE, COLOURS[0]) for scale in result._variables),
        (_ruler("Total points", result.most), result.most, None),
        *((scale, result.most, COLOURS[1]) for scale in result._outcomes),
    ]
    labels = [_place_labels(scale, width) for scale, width, _ in rows]
    above = _TIER * np.array([max(label.tier for label in each) for each in labels])
    below = _TIER * np.array([max(0, *(-label.tier for label in each)) for each in labels])
    heights = below - np.cumsum(above + below + _SPACE)
    bottom = heights[-1] - below[-1] - _SPACE / 2

    ax = prepare(ax, "", "", height=-bottom)
    ax.spines[:].set_visible(False)
    ax.set(xlim=(-_MARGIN, 1 + _MARGIN), ylim=(bottom, -_SPACE / 2), xticks=[])
    ax.set_yticks(heights, [shorten(scale.title, _LONGEST_TITLE) for scale, _, _ in rows])
    ax.tick_params(axis="y", length=0)
    as_typed(ax.get_yticklabels())
    for (scale, width, colour), placed, y in zip(rows, labels, heights, strict=True):
        ax.plot(np.array(scale.span) / width, [y, y], color=colour or "black", linewidth=1.3)
        if colour is None:
            minor = np.arange(0, width, scale.points[1] / _MINOR_TICKS)
            ax.vlines(minor / width, y, y + 0.6 * _TICK, color="black", linewidth=0.5)
        for label in placed:
            _draw_label(ax, label, y, colour or "black")
    return ax


def _ruler(title: str, most: float) -> Scale:
    ends = np.array([0, most])
    ticks = round_ticks(ends, ends, _RULER_GAP * most)
    return Scale(title, [f"{tick:g}" for tick in ticks], ticks, (0, most))


def _place_labels(scale: Scale, width: float) -> list[_Label]:
    """Each goes in the nearest tier in which it does not run into the one before."""
    labels = []
    reached: dict[int, float] = {}
    for k in scale.points.argsort(kind="stable"):
        text = shorten(scale.labels[k], _LONGEST_LABEL)
        half = _CHARACTER * (len(text) + 0.5) / 2
        tick = scale.points[k] / width
        centre = np.clip(tick, half - _MARGIN, 1 + _MARGIN - half)
        tier = 1
        while reached.get(tier, -np.inf) > centre - half:
            tier = -tier if tier > 0 else 1 - tier
        reached[tier] = centre + half
        labels.append(_Label(text, tick, centre, tier))
    return labels


def _draw_label(ax: Axes, label: _Label, y: float, colour: str) -> None:
    end = y + np.sign(label.tier) * (_TICK + _TIER * (abs(label.tier) - 1))
    is_near = abs(label.tier) == 1
    ax.plot([label.tick] * 2, [y, end], color=colour, linewidth=0.9, alpha=1 if is_near else 0.35)
    middle = end + np.sign(label.tier) * _TIER / 2
    as_typed([ax.text(label.centre, middle, label.text, ha="center", va="center_baseline", fontsize=_FONT_SIZE)])
