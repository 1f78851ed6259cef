"""Drawing MTLR's weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from survstat.arguments import whole
from survstat.curves.base import cause_position
from survstat.errors import InputError
from survstat.plots.style import GREY, MARKERS, as_typed, legend, prepare, series_style
from survstat.report import listing, shorten

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from survstat.models.mtlr.fit import MTLRFit


def plot_weights(
    fit: MTLRFit, ax: Axes | None, numfeatures: int, featurenames: str | Sequence[str] | None, cause: object
) -> Axes:
    weights, event = fit.weight_matrix, "event"
    k = 0 if cause is None else cause_position(cause, fit.causes)
    if len(fit.causes) > 1:
        weights, event = weights.xs(fit.causes[k]), shorten(fit.causes[k], 20)
    if featurenames is None:
        ranked = fit.influence.sort_values(ascending=False, kind="stable")
        names = list(ranked.index[: whole("numfeatures", numfeatures, least=1)]) or ["Bias"]
    else:
        names = [featurenames] if isinstance(featurenames, str) else list(featurenames)
        unknown = [str(name) for name in names if name not in weights.columns]
        if unknown or not names:
            known = listing(list(weights.columns), 12)
            raise InputError(f"featurenames must be among {known}; not {listing(unknown) or 'empty'}")

    unit = " per SD" if fit.normalize and "Bias" not in names else ""
    ax = prepare(ax, "Time", f"Weight{unit} (above 0: earlier {event})")
    as_typed([ax.yaxis.label])
    ax.axhline(0, color=GREY, linewidth=0.8, zorder=1)
    lines = []
    for i, (name, column) in enumerate(weights[list(dict.fromkeys(names))].items()):
        marker = MARKERS[i % len(MARKERS)] if len(weights) <= 50 else None
        lines += ax.plot(column.index, column, label=name, marker=marker, markersize=4, **series_style(i))
    legend(ax, lines, "Feature")
    return ax
