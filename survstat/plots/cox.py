"""Drawing scaled Schoenfeld residuals."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from survstat._util.arguments import as_list, flag, whole
from survstat._util.errors import InputError
from survstat._util.report import listing, shorten, state_p
from survstat.curves.bands import normal_quantile
from survstat.plots.style import COLOURS, GREY, as_typed, panels, prepare, shade

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from survstat.models.cox.zph import CoxZph

_MOST_PANELS = 12  # by default: what fits on a page
_MOST_POINTS = 3000  # residuals in a panel: more would hide the smooth


def smooth(
    x: np.ndarray, y: np.ndarray, df: int, covariance: Callable[..., np.ndarray] | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A natural spline by least squares: a grid, the values on it, and their standard errors.

    `covariance(basis)` is that of basis(x)' y. Without it, the values of y are independent and have variance 1.
    """
    from scipy.interpolate import CubicSpline

    grid = np.linspace(x.min(), x.max(), 120)
    if grid[0] == grid[-1]:
        total = len(y) if covariance is None else covariance(lambda at: np.ones((len(at), 1))).item()
        return grid, np.full(len(grid), y.mean()), np.full(len(grid), np.sqrt(total) / len(y))
    # As in R, the knots are quantiles of the times together with 40 evenly spaced points.
    knots = np.unique(np.quantile(np.append(x, np.linspace(grid[0], grid[-1], 40)), np.linspace(0, 1, df)))
    distinct = np.unique(x)
    if len(knots) > len(distinct):
        knots = distinct
    spline = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")
    basis = spline(x)
    on_grid = spline(grid)
    smoother = on_grid @ np.linalg.pinv(basis.T @ basis, hermitian=True)
    variance = smoother * (on_grid if covariance is None else smoother @ covariance(spline))
    return grid, smoother @ (basis.T @ y), np.sqrt(np.maximum(variance.sum(axis=1), 0))


def _chosen(zph: CoxZph, var: Any) -> list[int]:
    names = list(zph.y.columns)
    if var is None:
        return sorted(zph.table["p"].to_numpy()[:-1].argsort(kind="stable")[:_MOST_PANELS].tolist())
    wanted = as_list(var)
    if not wanted or any(isinstance(name, str) and name not in names for name in wanted):
        raise InputError(f"var must pick among {listing(names, 12)}")
    return [names.index(v) if isinstance(v, str) else whole("var", v, least=0, most=len(names) - 1) for v in wanted]


def plot_zph(zph: CoxZph, ax: Any, var: Any, df: int, resid: bool, level: float) -> Axes | np.ndarray:
    chosen = _chosen(zph, var)
    z = normal_quantile("level", level)
    df = whole("df", df, least=2, most=50)
    resid = flag("resid", resid)
    given = panels(ax, len(chosen), "; var picks which to draw")
    drawn = [_panel(zph, j, panel, df, resid, z) for j, panel in zip(chosen, given, strict=True)]
    if ax is None and var is None and len(chosen) < zph.y.shape[1]:
        drawn[0].figure.suptitle(f"The {len(chosen)} of {zph.y.shape[1]:,} terms with the smallest p")
    return drawn[0] if len(drawn) == 1 else np.array(drawn, dtype=object)


def _panel(zph: CoxZph, j: int, ax: Axes | None, df: int, resid: bool, z: float) -> Axes:
    y = zph.y.iloc[:, j].to_numpy()
    x, time, y = (values[~np.isnan(y)] for values in (zph.x, zph.time, y))
    scale = {"identity": "", "km": " (Kaplan-Meier scale)"}.get(zph.transform, f" ({zph.transform} scale)")
    ax = prepare(ax, "Time" + scale, "Coefficient" if zph.coef.iloc[j] != 1 else "Multiple of the fitted effect")
    title = f"{shorten(zph.y.columns[j], 26)}, {state_p(zph.table['p'].iloc[j])}"
    as_typed([ax.set_title(title, loc="left", fontsize="medium"), ax.xaxis.label])
    if not len(y):
        return ax
    if resid:
        shown = np.linspace(0, len(x) - 1, min(len(x), _MOST_POINTS)).astype(int)
        ax.plot(x[shown], y[shown], "o", color=GREY, markersize=2.5, markeredgewidth=0, alpha=0.5)
    if zph._robust is None:
        grid, fitted, error = smooth(x, y, df)
        error *= z * np.sqrt(zph.var.to_numpy()[j, j])
    else:
        grid, fitted, error = smooth(x, y, df, partial(zph._robust.covariance, j))
        error *= z
    shade(ax, grid, fitted - error, fitted + error, COLOURS[0])
    ax.axhline(zph.coef.iloc[j], color=COLOURS[1], linewidth=1, linestyle="--")
    ax.plot(grid, fitted, color=COLOURS[0], linewidth=1.8)
    if zph.transform != "identity":
        times, first = np.unique(time, return_index=True)
        order = x[first].argsort(kind="stable")
        even = np.interp(np.linspace(grid[0], grid[-1], 11)[1::2], x[first][order], times[order])
        ticks = np.unique([float(f"{t:.2g}") for t in even])
        ticks = ticks if len(ticks) > 2 else np.unique(even)
        ax.set_xticks(np.interp(ticks, times, x[first]), [f"{t:g}" for t in ticks])
    return ax
