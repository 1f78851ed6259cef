"""Drawing an elastic-net path and its cross-validation."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from survstat._util.arguments import flag, whole
from survstat._util.ordering import evenly_spaced
from survstat.plots.style import COLOURS, GREY, legend, name_rows, prepare, series_style, shade

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from survstat.models.cox.net.fit import CoxnetFit
    from survstat.selection.coxnet_cv import CoxnetCV
    from survstat.selection.coxnet_stability import CoxnetStability

_MOST_LINES = 1000  # more would only darken the picture


def _lambda_axis(ax: Axes, fit: CoxnetFit) -> None:
    """Lambda falls to the right, as columns enter. The top edge counts them."""
    lambdas = fit.lambdas
    if lambdas[-1] > 0:
        ax.set_xscale("log")
    elif len(lambdas) > 1:
        ax.set_xscale("symlog", linthresh=lambdas[-2])
    if len(lambdas) > 1 and lambdas[-1] > 0:
        from matplotlib.ticker import LogLocator, NullFormatter

        decades = np.log10(lambdas[0] / lambdas[-1])
        ax.xaxis.set_major_locator(LogLocator(subs=(1,) if decades > 2.5 else (1, 2, 5) if decades > 0.8 else "all"))
        ax.xaxis.set_minor_formatter(NullFormatter())
        ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_inverted(True)
    shown = evenly_spaced(len(lambdas), 7)
    top = ax.secondary_xaxis("top")
    top.set_xticks(lambdas[shown], [f"{df:,}" for df in fit.table["df"].iloc[shown]])
    top.set_xticks([], minor=True)
    top.set_xlabel("Coefficients not zero")


def plot_path(fit: CoxnetFit, ax: Axes | None, top: int, standardized: bool) -> Axes:
    from matplotlib.collections import LineCollection

    top = whole("top", top, least=0)
    standardized = flag("standardized", standardized)
    ax = prepare(ax, "Penalty lambda", "Coefficient per standard deviation" if standardized else "Coefficient")
    lambdas = fit.lambdas
    names = fit.design.names
    effects = fit._betas * fit._sd[fit._columns]
    values = effects if standardized else fit._betas
    # At the end of a path the largest effects are often noise, so there the whole path decides which are named.
    overall = (np.abs(effects) / np.maximum(np.abs(effects).max(axis=1, keepdims=True, initial=0), 1e-300)).sum(axis=0)
    here = np.abs(fit._here(effects)) if fit.lam > lambdas[-1] else np.zeros(len(overall))
    order = np.lexsort((-overall, -here))
    rest = [np.column_stack([lambdas, values[:, j]]) for j in order[top:_MOST_LINES]]
    ax.add_collection(LineCollection(rest, colors=GREY, linewidths=0.5, alpha=0.3))
    if len(lambdas) == 1:
        ax.plot(np.repeat(lambdas, len(rest)), values[0, order[top:_MOST_LINES]], ".", color=GREY)
    marker = "o" if len(lambdas) < 10 else ""
    lines = [
        ax.plot(lambdas, values[:, j], label=names[fit._columns[j]], marker=marker, **series_style(i))[0]
        for i, j in enumerate(order[:top])
    ]
    ax.plot(lambdas, 0 * lambdas, color=GREY, linewidth=0.8)
    if fit.lam > lambdas[-1]:
        lines.append(ax.axvline(fit.lam, color=GREY, linestyle="--", label=f"lambda = {fit.lam:.3g}"))
    _lambda_axis(ax, fit)
    if lines:
        legend(ax, lines)
    return ax


def plot_validation(cv: CoxnetCV, ax: Axes | None) -> Axes:
    ax = prepare(ax, "Penalty lambda", f"Held-out {cv.measure}")
    lambdas = cv.fit.lambdas
    mean = cv.table["mean"].to_numpy()
    se = cv.table["se"].to_numpy()
    shade(ax, lambdas, mean - se, mean + se, COLOURS[0])
    lines = ax.plot(lambdas, mean, ".-", color=COLOURS[0], label=f"Mean of {len(cv.fold_loss)} folds ± SE")
    for name, colour, dashes in (("lambda_min", COLOURS[1], "--"), ("lambda_1se", COLOURS[2], ":")):
        lam = getattr(cv, name)
        lines.append(ax.axvline(lam, color=colour, linestyle=dashes, label=f"{name} = {lam:.3g}"))
    # An overfitted end of the path can be so bad that the minimum would look flat.
    low = np.nanmin(mean - se)
    ceiling = mean[0] + 2 * (mean[0] - mean.min()) + 10 * se[0]
    if cv.loss == "deviance" and mean.max() > ceiling > low:
        ax.set_ylim(low - 0.05 * (ceiling - low), ceiling)
    _lambda_axis(ax, cv.fit)
    legend(ax, lines, beside=False)
    return ax


def plot_stability(result: CoxnetStability, ax: Axes | None, top: int) -> Axes:
    shown = result.table.head(top)
    ax = prepare(ax, "Share of the half-samples that select it", "", height=1.2 + 0.25 * len(shown))
    rows = name_rows(ax, list(shown.index))
    ax.barh(rows, shown["probability"], 0.7, color=np.where(shown["selected"], COLOURS[0], GREY))
    cutoff = ax.axvline(result.cutoff, color=COLOURS[1], linestyle="--", label=f"cutoff {result.cutoff:g}")
    ax.set_xlim(0, 1)
    legend(ax, [cutoff], beside=False)
    return ax
