"""Drawing ratios on a log axis."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axis import Axis

LARGEST_RATIO = 1e6  # a limit beyond this, or its inverse, is that of an estimate on its way to infinity
MARGIN = 0.05  # of the range, on each side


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
