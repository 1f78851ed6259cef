"""Drawing Shapley values, with the plots of the shap library. They print two decimals, so they are given per cent."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from survstat._util.report import shorten
from survstat.explaining.explanation import Explanation, value_label
from survstat.explaining.shapley import import_shap, seeded
from survstat.plots.style import COLOURS, GREY, as_typed, legend, prepare

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PER_CENT = 100
_NO_SHAFT = 1e-9  # just enough length to give an arrow a direction
_LABEL_WIDTH = 0.2  # as a share of the axis: enough for a signed number in a small panel
_MARGIN = 0.05  # of the range of a number, at each end of its axis
_JITTER = 0.4  # of the distance between levels
_MOST_UPRIGHT = 60  # characters in all the names of levels, which then fit side by side


def _names(why: Explanation) -> list[str]:
    return [shorten(name, 40) for name in why.values]


def _is_unordered(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype) and not column.cat.ordered


def _height(why: Explanation, most: int) -> float:
    return 1.5 + 0.4 * min(why.values.shape[1], most)


def _finish(ax: Axes) -> Axes:
    """Give shap's labels the size that they have in other plots, and keep the user's words from being read as TeX."""
    from matplotlib import rcParams

    labels = [ax.xaxis.label, ax.yaxis.label, *ax.get_xticklabels(), *ax.get_yticklabels()]
    for text in labels:
        text.set_fontsize(rcParams["font.size"])
    as_typed(labels)
    return ax


def plot_bars(why: Explanation, ax: Axes | None, most: int) -> Axes:
    shap = import_shap()
    ax = prepare(ax, "", "", _height(why, most))
    shown = shap.Explanation(why.to_shap().values * _PER_CENT, feature_names=_names(why))
    shap.plots.bar(shown, most, ax=ax, show=False)
    ax.set_xlabel(f"Mean |contribution| to the chance of {why._quantity} (points)")
    return _finish(ax)


def plot_beeswarm(why: Explanation, ax: Axes | None, most: int) -> Axes:
    shap = import_shap()
    ax = prepare(ax, "", "", _height(why, most))
    found = why.to_shap()
    data = found.data.astype(object)
    for j, (_, column) in enumerate(why.data.items()):
        if _is_unordered(column) or np.isnan(found.data[:, j]).all():
            data[:, j] = "text"  # which shap draws in grey
    shown = shap.Explanation(found.values * _PER_CENT, data=data, feature_names=_names(why))
    with seeded(0):
        shap.plots.beeswarm(shown, most, ax=ax, plot_size=None, color_bar_label="Variable's value", show=False)
    ax.set_xlabel(f"Contribution to the chance of {why._quantity} (points)")
    return _finish(ax)


def plot_waterfall(why: Explanation, row: int, ax: Axes | None, most: int) -> Axes:
    import matplotlib.pyplot as plt

    shap = import_shap()
    ax = prepare(ax, "", "", _height(why, most))
    labels = np.array([shorten(value_label(value), 25) for value in why.data.iloc[row]], object)
    values = why.values.to_numpy()[row] * _PER_CENT
    shown = shap.Explanation(values, why.base * _PER_CENT, data=labels, feature_names=_names(why))
    figure = ax.figure.figure
    size = figure.get_size_inches()
    others = set(figure.axes)
    with plt.ioff():  # shap turns interactive mode off, draws on the current axes, and resizes their figure
        plt.sca(ax)
        shap.plots.waterfall(shown, most, show=False)
    figure.set_size_inches(*size)
    _point_arrows(ax)
    _make_room_on_the_left(ax, others)
    ax.set_xlabel(f"Chance of {why._quantity} (%)", labelpad=20)
    return _finish(ax)


def _make_room_on_the_left(ax: Axes, others: set[Axes]) -> None:
    """shap may write a number left of the axes, over the names. Its twin axes, which are not `others`, must follow."""
    left, right = ax.get_xlim()
    tips = [text.get_position()[0] for text in ax.texts if text.get_horizontalalignment() == "right"]
    left = min([left, *(tip - _LABEL_WIDTH * (right - left) for tip in tips)])
    for each in {ax, *(set(ax.figure.figure.axes) - others)}:
        each.set_xlim(left, right)


def _point_arrows(ax: Axes) -> None:
    """shap draws an arrow backwards if it is shorter than its head. Such an arrow becomes its head alone."""
    from matplotlib.colors import to_rgba
    from matplotlib.patches import FancyArrow

    for arrow in ax.patches:
        if isinstance(arrow, FancyArrow):
            red, _, blue, _ = to_rgba(arrow.get_facecolor())
            direction = 1 if red > blue else -1
            x = arrow.get_xy()[:, 0]  # from the tip
            if (x[0] - x.mean()) * direction < 0:
                arrow.set_data(dx=direction * _NO_SHAFT)


def plot_dependence(why: Explanation, variable: str, by: str | None, ax: Axes | None) -> Axes:
    from matplotlib.lines import Line2D

    shap = import_shap()
    ax = prepare(ax, "", "")
    found = why.to_shap()
    j = why.values.columns.get_loc(variable)
    x = found.data[:, j]
    levels = why.data[variable].cat.categories if isinstance(why.data[variable].dtype, pd.CategoricalDtype) else None
    margin = 0.5 if levels is not None else (np.nanmax(x) - np.nanmin(x)) * _MARGIN or 0.5
    groups = pd.Categorical(np.zeros(len(x))) if by is None else _groups(why.data[by].iloc[why._known()])
    keys = []
    with seeded(0):
        for k, name in enumerate(groups.categories):
            rows = groups.codes == k
            shown = shap.Explanation(found.values[rows, j] * _PER_CENT, data=x[rows], feature_names=variable)
            shap.plots.scatter(
                shown,
                COLOURS[k],
                hist=False,
                x_jitter=0 if levels is None else _JITTER,
                xmin=np.nanmin(x) - margin,
                xmax=np.nanmax(x) + margin,
                ax=ax,
                show=False,
            )
            keys.append(Line2D([], [], color=COLOURS[k], marker="o", linestyle="", label=str(name)))
    ax.axhline(0, color=GREY, linewidth=0.8, zorder=0)
    if levels is not None:
        used = np.unique(x[~np.isnan(x)]).astype(int)
        names = [shorten(name, 25) for name in levels[used]]
        ax.set_xticks(used, names, rotation=0 if sum(map(len, names)) <= _MOST_UPRIGHT else 90)
    if by is not None:
        legend(ax, keys, shorten(by, 40))
    ax.set(xlabel=shorten(variable, 60), ylabel=f"Contribution to the chance of\n{why._quantity} (points)")
    return _finish(ax)


def _groups(column: pd.Series) -> pd.Categorical:
    """No more groups than there are colours: the commonest values, or else the thirds of a number."""
    most = len(COLOURS) - 2  # which leaves one for the other values, and one for the missing
    codes, distinct = pd.factorize(column, sort=True)
    counts = np.bincount(codes[codes >= 0])
    if isinstance(column.dtype, pd.CategoricalDtype) or len(distinct) <= most:
        common = np.sort(np.argsort(-counts, kind="stable")[:most])
        names = [value_label(value) if k in common else "(others)" for k, value in enumerate(distinct)]
    else:
        thirds = 3 * (counts.cumsum() - counts) // counts.sum()
        spans = {third: distinct[thirds == third][[0, -1]] for third in set(thirds)}
        names = [" to ".join(dict.fromkeys(map(value_label, spans[third]))) for third in thirds]
    names.append("(missing)")
    return pd.Categorical(np.array(names)[codes], list(dict.fromkeys(names))).remove_unused_categories()
