"""Drawing ratios on a log axis."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from survstat.plots.style import GREY

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

LARGEST_RATIO = 1e6  # a limit beyond this, or its inverse, is that of an estimate on its way to infinity
MARGIN = 0.05  # of the range, on each side
_WIDEST_BAND = 1.5  # times the curve's own range, beyond the curve: where data are sparse the band would flatten it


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


def on_axis(values: np.ndarray, is_ratio: bool) -> np.ndarray:
    """Log ratios as ratios that can be drawn. Differences stay as they are."""
    reach = np.log(LARGEST_RATIO)
    return np.exp(np.clip(values, -reach, reach)) if is_ratio else values


def band_axis(ax: Axes, effect: np.ndarray, lower: np.ndarray, upper: np.ndarray, is_ratio: bool) -> None:
    """Mark no effect, and fit the vertical axis to log ratios or differences and to most of their band."""
    ax.axhline(1 if is_ratio else 0, color=GREY, linewidth=0.8, linestyle="--")
    known = np.isfinite(effect)
    if not known.any():
        return
    effect = effect[known]
    lower = np.fmin(lower[known], effect)
    upper = np.fmax(upper[known], effect)
    reach = max(_WIDEST_BAND * np.ptp(effect), np.quantile(upper - lower, 0.5, method="higher"))
    low = min(max(lower.min(), effect.min() - reach), 0)
    high = max(min(upper.max(), effect.max() + reach), 0)
    margin = MARGIN * (high - low or 1)
    limits = on_axis(np.array([low - margin, high + margin]), is_ratio)
    if np.isfinite(limits).all():
        if is_ratio:
            ax.set_yscale("log")
            ratio_axis(ax.yaxis, *limits)
        ax.set_ylim(*limits)
