"""Drawing MTLR's effects and weights over time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from survstat._util.arguments import whole
from survstat._util.errors import InputError
from survstat._util.report import listing, shorten
from survstat.curves.arguments import cause_position
from survstat.curves.bands import normal_quantile
from survstat.formula.splines import spline_terms
from survstat.plots.mtlr_smooths import plot_survival_along
from survstat.plots.smooths import check_room, new_panels
from survstat.plots.style import GREY, HEIGHT, MARKERS, as_typed, legend, prepare, series_style, shade

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from survstat.models.mtlr.fit import MTLRFit

_MOST_MARKED = 50  # time points
_BAND_ALPHA = 0.1  # faint, since the bands overlap


def _chosen(fit: MTLRFit, numfeatures: int, featurenames: str | Sequence[str] | None, effects: bool) -> list[str]:
    if featurenames is None:
        strength = fit._influence()
        if effects:
            found = fit._inference.effects
            strength = (
                np.abs(found.estimates).mean(axis=(1, 2)) * fit._moments.sd / np.where(found.steps, found.steps, 1)
            )
        bases = [j for term in spline_terms(fit.design) for j in term.columns]
        order = np.argsort(-strength, kind="stable")
        order = order[~np.isin(order, bases)][: whole("numfeatures", numfeatures, least=1)]
        return [fit._features[j] for j in order] or ["Bias"]
    names = [featurenames] if isinstance(featurenames, str) else list(featurenames)
    known = ["Bias", *fit._features]
    unknown = [str(name) for name in names if name not in known]
    if unknown or not names:
        raise InputError(f"featurenames must be among {listing(known, 12)}; not {listing(unknown) or 'empty'}")
    return list(dict.fromkeys(names))


def plot_features(
    fit: MTLRFit,
    ax: Axes | None,
    numfeatures: int,
    featurenames: str | Sequence[str] | None,
    cause: object,
    type: str | None,
    conf_int: bool | float,
) -> Axes:
    """The features that are named; or else a panel for each spline, above the most influential other features."""
    splines = spline_terms(fit.design)
    for term in splines:
        if isinstance(featurenames, str) and featurenames == term.label:
            return plot_survival_along(fit, term, ax, conf_int)
    if featurenames is not None or type is not None or not splines:
        return _plot_over_time(fit, ax, numfeatures, featurenames, cause, type, conf_int)
    has_others = sum(len(term.columns) for term in splines) < len(fit._features)
    if len(splines) == 1 and (ax is not None or not has_others):
        return plot_survival_along(fit, splines[0], ax, conf_int)
    check_room([term.label for term in splines], ax, "featurenames=")
    panels, others = new_panels(len(splines), HEIGHT if has_others else 0)
    if others is not None:
        _plot_over_time(fit, others, numfeatures, None, cause, None, conf_int)
    for term, panel in zip(splines, panels, strict=True):
        plot_survival_along(fit, term, panel, conf_int)
    return panels[0]


def _plot_over_time(
    fit: MTLRFit,
    ax: Axes | None,
    numfeatures: int,
    featurenames: str | Sequence[str] | None,
    cause: object,
    type: str | None,
    conf_int: bool | float,
) -> Axes:
    k = 0 if cause is None else cause_position(cause, fit.causes)
    event = shorten(fit.causes[k], 20) if len(fit.causes) > 1 else "event"
    effects = fit.C1 is None if type is None else type == "effects"
    names = _chosen(fit, numfeatures, featurenames, effects)
    if "Bias" in names and type == "effects":
        raise InputError("the bias is no feature's effect: draw it with type='weights'")
    if effects and "Bias" not in names:
        ax, lines = _draw_effects(fit, ax, names, k, event, conf_int)
    else:
        ax, lines = _draw_weights(fit, ax, names, k, event)
    as_typed([ax.yaxis.label])
    ax.axhline(0, color=GREY, linewidth=0.8, zorder=1)
    legend(ax, lines, "Feature")
    return ax


def _draw_effects(
    fit: MTLRFit, ax: Axes | None, names: list[str], k: int, event: str, conf_int: bool | float
) -> tuple[Axes, list[Any]]:
    effects = fit._inference.effects
    z = normal_quantile("conf_int", 0.95 if conf_int is True else conf_int) if conf_int else None
    ax = prepare(ax, "Time", f"Log hazard ratio (above 0: earlier {event})")
    lines = []
    for i, name in enumerate(names):
        j = fit._features.index(name)
        style = series_style(i)
        estimate = effects.estimates[j, k]
        error = effects.errors[j, k]
        label = f"{name}, per SD" if effects.steps[j] == fit._moments.sd[j] else name
        lines += ax.plot(effects.times, estimate, label=label, marker="o" if len(estimate) == 1 else None, **style)
        if z is not None:
            shade(ax, effects.times, estimate - z * error, estimate + z * error, style["color"], alpha=_BAND_ALPHA)
    return ax, lines


def _draw_weights(fit: MTLRFit, ax: Axes | None, names: list[str], k: int, event: str) -> tuple[Axes, list[Any]]:
    weights = fit.weight_matrix
    if len(fit.causes) > 1:
        weights = weights.xs(fit.causes[k])
    unit = " per SD" if fit.normalize and "Bias" not in names else ""
    ax = prepare(ax, "Time", f"Weight{unit} (above 0: earlier {event})")
    lines = []
    for i, (name, column) in enumerate(weights[names].items()):
        marker = MARKERS[i % len(MARKERS)] if len(weights) <= _MOST_MARKED else None
        lines += ax.plot(column.index, column, label=name, marker=marker, markersize=4, **series_style(i))
    return ax, lines
