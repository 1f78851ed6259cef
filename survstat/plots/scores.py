"""Drawing scores over time, ROC curves and decision curves."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from survstat._util.errors import InputError
from survstat.metrics.by_time import AUC, BRIER, IPA
from survstat.plots.style import GREY, legend, prepare, series_style, shade

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

    from survstat.metrics.decision import DecisionCurve
    from survstat.metrics.roc import ROC

_GUIDE: dict[str, Any] = {"color": GREY, "linewidth": 0.8, "linestyle": "--"}
_MODEL = "model"  # marks the lines of results, as against guides, so that each further one gets the next colour
_RULE = "rule"  # and this those of the rules that need no model
_USELESS = {AUC.name: 0.5, IPA.name: 0.0}  # the score of predictions that say nothing
_MOST_BARS = 8  # times: more are drawn as a band
_HARM_SHOWN = 0.15  # how far below 0 a decision curve is drawn, as a share of the greatest net benefit
_MOST_POINTS = 5000  # of an ROC curve, which is far more than a page can show


def _model_lines(ax: Axes) -> list[Line2D]:
    return [line for line in ax.lines if line.get_gid() == _MODEL]


def _draw_model(ax: Axes, x: Any, y: Any, label: str | None, **options: Any) -> Line2D:
    """A line in the next colour."""
    style = series_style(len(_model_lines(ax)))
    return ax.plot(x, y, gid=_MODEL, label=label, **style | options)[0]


def plot_scores(scores: pd.Series | pd.DataFrame, ax: Axes | None = None, label: str | None = None) -> Axes:
    """Draw the AUC, the Brier score or the index of prediction accuracy over time, with any limits.

    Parameters
    ----------
    scores : Series or DataFrame
        What `auc`, `brier` or `ipa` returned.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default those of a new figure.
    label : str, optional
        A name for the legend, so that several models can share the axes.

    Returns
    -------
    matplotlib.axes.Axes

    See Also
    --------
    auc, brier, ipa : The scores.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> fit = ss.coxph("Surv(time, status) ~ age + sex", lung[::2])
    >>> ss.plot_scores(ss.brier(fit, lung[1::2], range(30, 700, 30), se=True)).get_ylabel()
    'Brier score'
    """
    if isinstance(scores, pd.Series):
        scores = scores.to_frame("estimate").rename_axis(columns=scores.name)
    labels = {score.name: score.label for score in (AUC, BRIER, IPA)}
    if not isinstance(scores, pd.DataFrame) or scores.columns.name not in labels or "estimate" not in scores:
        raise InputError("scores must be what auc, brier or ipa returned")
    name = scores.columns.name
    table = scores.sort_index()
    ax = prepare(ax, "Time", labels[name])
    if name in _USELESS and not _model_lines(ax):
        ax.axhline(_USELESS[name], **_GUIDE)
    few = len(table) <= _MOST_BARS
    colour = _draw_model(ax, table.index, table["estimate"], label, marker="o" if few else "").get_color()
    if {"lower", "upper"} <= set(table) and few:
        ax.vlines(table.index, table["lower"], table["upper"], color=colour, linewidth=1)
    elif {"lower", "upper"} <= set(table):
        shade(ax, table.index, table["lower"], table["upper"], colour)
    if label is not None:
        legend(ax, [line for line in _model_lines(ax) if not str(line.get_label()).startswith("_child")], beside=False)
    return ax


def plot_roc(result: ROC, ax: Axes | None, label: str | None) -> Axes:
    ax = prepare(ax, "1 - specificity", "Sensitivity", height=5.2)
    if not _model_lines(ax):
        ax.plot([0, 1], [0, 1], **_GUIDE)
    for time, curve in result._whole.groupby("time"):
        curve = curve.iloc[np.linspace(0, len(curve) - 1, min(len(curve), _MOST_POINTS)).round().astype(int)]
        area, _, lower, upper = result.auc.loc[time]
        name = f"Time {time:g}" if label is None else label if len(result.auc) == 1 else f"{label}, {time:g}"
        text = f"{name}: {area:.2f} ({lower:.2f}, {upper:.2f})"
        line = _draw_model(ax, 1 - curve["specificity"], curve["sensitivity"], text)
        if result.table is not result._whole:
            cuts = result.table.loc[time]
            ax.plot(1 - cuts["specificity"], cuts["sensitivity"], "o", color=line.get_color())
    ax.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.01), aspect="equal")
    legend(ax, _model_lines(ax), f"AUC ({100 * result.level:g}% CI)", beside=False)
    ax.get_legend().set_loc("lower right")  # type: ignore[union-attr]
    return ax


def plot_decision_curve(result: DecisionCurve, ax: Axes | None, label: str | None) -> Axes:
    ax = prepare(ax, f"Threshold: the risk of an event by time {result.time:g} from which to treat", "Net benefit")
    table = result.table.sort_index()
    if not _model_lines(ax):
        ax.axhline(0, color="black", linewidth=0.8, label="Treat nobody", gid=_RULE)
        ax.plot(table.index, table["treat_all"], color=GREY, linestyle="--", label="Treat all", gid=_RULE)
    _draw_model(ax, table.index, table["net_benefit"], label or "Model", marker="o" if len(table) <= _MOST_BARS else "")
    top = 1.05 * max(ax.dataLim.y1, 0) or 1
    ax.set_ylim(-_HARM_SHOWN * top, top)
    legend(ax, [*_model_lines(ax), *(line for line in ax.lines[::-1] if line.get_gid() == _RULE)], beside=False)
    return ax
