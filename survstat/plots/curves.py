"""Drawing survival curves."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from survstat._util.arguments import numbers
from survstat._util.errors import InputError
from survstat.curves import SurvivalCurves
from survstat.plots.style import COLOURS, legend, prepare, series_style, shade

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from numpy.typing import ArrayLike

_MOST_NAMED = 15  # curves: more cannot be told apart in a legend
_MOST_BY_DEFAULT = 500  # more would only darken the picture
_POINTS = 200  # across `xlim`, for a smooth line beyond the curves' own times


def _positions(index: Any, n: int) -> np.ndarray:
    if index is None:
        return np.linspace(0, n - 1, min(n, _MOST_BY_DEFAULT)).round().astype(int)
    try:
        return np.atleast_1d(np.arange(n)[index if isinstance(index, slice) else np.asarray(index)])
    except IndexError:
        raise InputError(f"index must pick among {n:,} curves by position, from 0 to {n - 1:,}") from None


def read_colours(color: Any, count: int) -> list[Any]:
    from matplotlib.colors import is_color_like

    if is_color_like(color):
        return [color] * count
    colours = list(color) if np.iterable(color) else []
    if len(colours) != count or not all(map(is_color_like, colours)):
        raise InputError(f"color must be one colour, or one for each of the {count} curves")
    return colours


def read_xlim(xlim: ArrayLike) -> np.ndarray:
    limits = numbers("xlim", xlim, durations=True)
    if limits.shape != (2,) or limits[0] >= limits[1]:
        raise InputError("xlim must be a first and a later last time")
    return limits


def plotcurves(
    curves: pd.DataFrame | SurvivalCurves,
    index: ArrayLike | slice | None = 0,
    color: str | Sequence[Any] | None = None,
    xlim: ArrayLike | None = None,
    remove_legend: bool = True,
    *,
    conf_int: bool | float = False,
    ax: Axes | None = None,
) -> Axes:
    """Draw survival curves.

    Parameters
    ----------
    curves : DataFrame or SurvivalCurves
        What ``fit.predict(...)`` or ``fit.curves(...)`` returned.
    index : int, array-like, slice or None
        The curves to draw, by position from 0. None draws all, or 500 spread evenly if there are more.
    color : str or list, optional
        One colour, or one for each curve.
    xlim : array-like, optional
        The first and the last time to show.
    remove_legend : bool
        Whether to leave out the legend if there are more than 15 curves.
    conf_int : bool or float
        Whether to shade 95% confidence bands, or their level. It needs ``fit.curves(...)``.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    See Also
    --------
    SurvivalCurves.plot : The same, for all the curves.
    Fit.plot_effect : Curves as one variable varies.

    References
    ----------
    Pocock, S. J., Clayton, T. C. and Altman, D. G. (2002). Survival plots of time-to-event outcomes in clinical
    trials: good practice and pitfalls. The Lancet, 359, 1686-1689.

    Examples
    --------
    >>> import survstat as ss
    >>> lung = ss.datasets.load("lung")
    >>> fit = ss.coxph("Surv(time, status) ~ age + sex", lung[::2])
    >>> ax = ss.plotcurves(fit.curves(lung), [0, 6], conf_int=True)
    >>> [line.get_label() for line in ax.lines]
    ['0', '6']
    """
    if not isinstance(curves, pd.DataFrame | SurvivalCurves):
        raise InputError("curves must come from fit.curves(), or from fit.predict() with a type that gives curves")
    limits = None if xlim is None else read_xlim(xlim)
    total = curves.shape[1] if isinstance(curves, pd.DataFrame) else len(curves)
    rows = _positions(index, total)
    if not len(rows):
        raise InputError("index picks no curve")
    if isinstance(curves, pd.DataFrame):
        table = curves.iloc[:, rows].sort_index()
    else:
        further = curves.times if limits is None else np.linspace(limits[0], limits[1], _POINTS)
        table = curves[rows].to_frame(np.union1d(curves.times, further))
    times = numbers("the index of curves", table.index, finite=False)
    values = table.to_numpy(float, na_value=np.nan)
    colours = None if color is None else read_colours(color, len(rows))

    bands = None
    steps = table.attrs.get("steps", False)
    if conf_int:
        if isinstance(curves, pd.DataFrame):
            raise InputError("conf_int needs fit.curves(...), since a table of curves has no standard errors")
        bands = curves[rows].bands(times, 0.95 if conf_int is True else conf_int)
    if steps:
        times = np.repeat(times, 2)[1:]
        values = np.repeat(values, 2, axis=0)[:-1]

    title = "Cumulative incidence" if table.attrs.get("incidence") else "Survival probability"
    if isinstance(curves, SurvivalCurves) and curves.subdistribution:
        title = "1 - cumulative incidence"
    ax = prepare(ax, "Time", title)
    if len(rows) > _MOST_NAMED and remove_legend and bands is None:
        from matplotlib.collections import LineCollection

        paths = np.stack(np.broadcast_arrays(times, values.T), axis=-1)
        alpha = float(np.clip(4 / np.sqrt(len(rows)), 0.02, 0.7))
        ax.add_collection(LineCollection(list(paths), colors=colours or COLOURS[0], linewidths=0.8, alpha=alpha))
    else:
        drawn = len(ax.lines)
        for i, (label, curve) in enumerate(zip(table.columns, values.T, strict=True)):
            if np.isnan(curve).all():
                ax.plot(times, curve, linestyle="none", label=f"{label} (missing data)")
                continue
            style = series_style(drawn) if colours is None else {"color": colours[i]}
            ax.plot(times, curve, linewidth=1.6, label=str(label), **style)
            if bands is not None:
                shade(ax, table.index, bands[0][i], bands[1][i], style["color"], steps)
            drawn += 1
        legend(ax, [line for line in ax.lines if not str(line.get_label()).startswith("_child")], "Row")
    if index is None and len(rows) < total:
        ax.set_title(f"{len(rows):,} of {total:,} curves", loc="right", fontsize="small")
    ax.margins(x=0)
    ax.autoscale_view()
    ax.set_ylim(0, 1.02)
    if limits is not None:
        ax.set_xlim(*limits)
    return ax


def redraw_curves(curves: SurvivalCurves, title: str, ax: Axes | None) -> Axes:
    """Draw curves over earlier ones of the same rows, which fade and leave the legend."""
    for artist in [] if ax is None else [*ax.lines, *ax.collections]:
        artist.set(alpha=0.2, linewidth=0.8, label="_child")
    count = min(len(curves), _MOST_BY_DEFAULT)
    ax = plotcurves(curves, None, [COLOURS[i % len(COLOURS)] for i in range(count)], ax=ax)
    ax.set_title(title, loc="left")
    ax.figure.canvas.draw_idle()
    return ax
