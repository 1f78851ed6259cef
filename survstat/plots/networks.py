"""Drawing what the image and sequence models predict."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from survstat.data.surv import Surv
from survstat.plots.style import legend, prepare, series_style

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_returns(times: np.ndarray, expected: np.ndarray, waits: Surv, ax: Axes | None) -> Axes:
    ax = prepare(ax, "Time into the window", "Share of users who have returned")
    returns, counts = np.unique(waits.time[waits.event], return_counts=True)
    shares = np.r_[0, counts, 0].cumsum() / len(waits)
    lines = ax.step(np.r_[0, returns, times[-1]], shares, where="post", label="observed", **series_style(0))
    lines += ax.plot(times, expected, label="expected", **series_style(1))
    ax.set(xlim=(0, times[-1]), ylim=(0, None))
    legend(ax, lines, beside=False)
    return ax


def plot_risk_map(picture: np.ndarray, risks: np.ndarray, size: tuple[int, int], ax: Axes | None) -> Axes:
    """`picture` is a region of `size` pixels, in grey and perhaps thinned; `risks` is a grid that covers it."""
    ax = prepare(ax, "", "")
    extent = (0.0, size[1], size[0], 0.0)
    ax.imshow(picture, cmap="gray", extent=extent)
    layer = ax.imshow(risks, cmap="coolwarm", alpha=0.55, extent=extent, interpolation="bilinear")
    ax.figure.colorbar(layer, cax=ax.inset_axes((1.04, 0, 0.05, 1)), label="Risk of the patch around a point")
    ax.set_axis_off()
    return ax
