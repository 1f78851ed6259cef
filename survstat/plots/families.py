"""Drawing several families over what the rows show by themselves."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import logit, ndtri

from survstat._util.arguments import choice
from survstat._util.errors import InputError
from survstat.models.survreg.smoothed_hazard import smoothed_hazard
from survstat.plots.parametric import observed_steps
from survstat.plots.style import COLOURS, DASHES, GREY, as_typed, legend, panels, prepare

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

    from survstat.models.survreg.mean_curves import MeanCurves

Paper = Callable[[np.ndarray], np.ndarray]  # from the share that has failed to a height

_LABELS = {"survival": "Survival probability", "hazard": "Hazard", "probability": "Percent failed"}
_PAPERS: dict[str, tuple[str, Paper]] = {
    "weibull": ("Weibull", lambda failed: np.log(-np.log1p(-failed))),
    "lognormal": ("log-normal", ndtri),
    "loglogistic": ("log-logistic", logit),
}
_PERCENTS = np.array([0.001, 0.01, 0.1, 1, 2, 5, 10, 20, 50, 80, 95, 99.9])
_POINTS = 300
_HEADROOM = 2.5  # times the highest smoothed hazard, above which a family's is cut off
_FAMILY_COLOURS = COLOURS[:-1]  # black is for the data
_OBSERVED: dict[str, Any] = {"color": "black", "zorder": 3}
_LEGEND_WIDTH = 1.9  # inches


def plot_families(
    means: Sequence[MeanCurves], names: Sequence[str], horizon: float, ax: Any, scale: str, paper: str
) -> Axes:
    scale = choice("scale", scale, tuple(_LABELS))
    paper_name, height_of = _PAPERS[choice("paper", paper, tuple(_PAPERS))]
    ylabel = _LABELS[scale] + (f" ({paper_name} paper)" if scale == "probability" else "")
    if ax is not None and np.size(ax) != len(means):
        raise InputError(f"ax must have one Axes for each of the {len(means)} groups")
    axes = [prepare(each, "Time", ylabel) for each in panels(ax, len(means))]
    for panel, each in zip(axes, means, strict=True):
        if scale == "probability":
            lines = _on_paper(panel, each, names, horizon, height_of)
        else:
            lines = (_hazards if scale == "hazard" else _curves)(panel, each, names, horizon)
        last = each.group.observed.table.times[-1]
        if last < horizon:
            panel.axvspan(last, horizon, color=GREY, alpha=0.08, linewidth=0)
        as_typed([panel.set_title(each.group.label, fontsize="medium")])
    shared = (min(each.get_ylim()[0] for each in axes), max(each.get_ylim()[1] for each in axes))
    for panel in axes:
        panel.set_ylim(shared)
    if ax is None and len(axes) > 1:
        figure = axes[0].figure.figure
        figure.set_figwidth(figure.get_figwidth() + _LEGEND_WIDTH)
        labels = [str(line.get_label()) for line in lines]
        as_typed(figure.legend(lines, labels, loc="outside right upper", frameon=False).get_texts())
    else:
        legend(axes[-1], lines)
    return axes[0]


def _draw(ax: Axes, times: np.ndarray, heights: np.ndarray, names: Sequence[str]) -> list[Line2D]:
    lines = []
    for i, (name, values) in enumerate(zip(names, heights, strict=True)):
        lap, place = divmod(i, len(_FAMILY_COLOURS))
        dashes = DASHES[lap % len(DASHES)]
        lines += ax.plot(times, values, color=_FAMILY_COLOURS[place], linestyle=dashes, linewidth=1.4, label=name)
    return lines


def _times(means: MeanCurves, horizon: float) -> np.ndarray:
    """They are closer at first, where curves bend most."""
    return means.start + np.linspace(0, 1, _POINTS) ** 2 * (horizon - means.start)


def _curves(ax: Axes, means: MeanCurves, names: Sequence[str], horizon: float) -> list[Line2D]:
    group = means.group
    times = _times(means, horizon)
    lines = ax.step(*observed_steps(group, means.start), where="post", linewidth=1, label=group.estimator, **_OBSERVED)
    ax.set(xlim=(means.start, horizon), ylim=(0, 1.02))
    return lines + _draw(ax, times, means.at(times)[0], names)


def _hazards(ax: Axes, means: MeanCurves, names: Sequence[str], horizon: float) -> list[Line2D]:
    times = _times(means, horizon)[1:]
    fitted = means.at(times)[1]
    at, smoothed = smoothed_hazard(means.group)
    lines = ax.plot(at, smoothed, linewidth=2.2, label="Smoothed hazard", **_OBSERVED)
    top = fitted[np.isfinite(fitted)].max(initial=smoothed.max(initial=0))
    if smoothed.any():
        top = min(top, _HEADROOM * smoothed.max())
    ax.set(xlim=(means.start, horizon), ylim=(0, 1.05 * top or 1))
    return lines + _draw(ax, times, fitted, names)


def _on_paper(ax: Axes, means: MeanCurves, names: Sequence[str], horizon: float, height_of: Paper) -> list[Line2D]:
    from matplotlib.ticker import LogFormatter

    group = means.group
    at, survival = observed_steps(group, means.start)
    # Each point is half way down its step, which keeps the last off the infinite edge of the paper.
    falls = np.flatnonzero((np.diff(survival) < 0) & (at[1:] > 0))
    observed = height_of(1 - (survival[falls] + survival[falls + 1]) / 2)
    lines = ax.plot(at[falls + 1], observed, "o", markersize=2.5, label=group.estimator, **_OBSERVED)
    first = max(at[falls + 1].min(initial=horizon) / 1.5, means.start)
    times = np.geomspace(first, horizon, _POINTS)
    with np.errstate(all="ignore"):
        fitted = height_of(1 - means.at(times)[0])
    ticks = height_of(_PERCENTS / 100)
    ax.set_yticks(ticks, [f"{percent:g}" for percent in _PERCENTS])
    top = max(observed.max(initial=-np.inf), min(np.nanmax(fitted), ticks[-1]))
    bottom = observed.min(initial=ticks[3])
    margin = 0.05 * abs(top - bottom) or 1
    ax.set(xscale="log", xlim=(first, horizon), ylim=(bottom - margin, top + margin))
    ax.xaxis.set(major_formatter="{x:g}", minor_formatter=LogFormatter())
    ax.grid(color=GREY, alpha=0.2, linewidth=0.5)
    return lines + _draw(ax, times, fitted, names)
