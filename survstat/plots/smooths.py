"""Drawing a regression that has splines: each as a curve, and the other terms as a forest plot."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from survstat._util.errors import InputError
from survstat._util.report import listing, shorten, state_p
from survstat.curves.bands import normal_quantile
from survstat.effects.lines import Model
from survstat.formula import as_known
from survstat.plots.ratios import band_axis, on_axis
from survstat.plots.regression import Forest
from survstat.plots.style import COLOURS, WIDTH, as_typed, prepare, shade
from survstat.results.term_lines import table_of_lines

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from survstat.results.regression import RegressionFit
    from survstat.results.smooths import SmoothCurve

_PANEL_HEIGHT = 2.9  # inches
_MOST_PANELS = 12  # what fits on a page
_TITLE_LETTERS = 32  # what fits above a panel


def plot_terms(
    fit: RegressionFit, curves: Sequence[SmoothCurve], ax: Axes | None, level: float, term: str | None
) -> Axes:
    """One `term`'s curve; or all, with the forest plot. Returns the axes of the first curve."""
    z = normal_quantile("level", level)
    if term is not None:
        return _plot_curve(_chosen(curves, term), fit.ratio_name, ax, z)
    drawn = [spline.variable for spline in fit._splines]
    forest = Forest.of_model(Model.of(fit), level, without=drawn)
    if not curves:
        return forest.draw(ax)
    if len(curves) == 1 and (ax is not None or not forest.rows):
        return _plot_curve(curves[0], fit.ratio_name, ax, z)
    check_room([curve.label for curve in curves], ax, "term=")
    panels, below = new_panels(len(curves), forest.height)
    if below is not None:
        forest.draw(below)
    for curve, panel in zip(curves, panels, strict=True):
        _plot_curve(curve, fit.ratio_name, panel, z)
    return panels[0]


def _chosen(curves: Sequence[SmoothCurve], term: object) -> SmoothCurve:
    known = {curve.variable: curve for curve in reversed(curves)} | {curve.label: curve for curve in curves}
    name = as_known(term, known) if isinstance(term, str) else None
    if name not in known:
        labels = listing([curve.label for curve in curves]) or "the model has none"
        raise InputError(f"term must be a term of pspline(), s(), rcs() or nsk(), or its variable: {labels}")
    return known[name]


def check_room(labels: Sequence[str], ax: Axes | None, argument: str) -> None:
    """Refuse several splines on the user's `ax`, and too many for a figure."""
    if ax is not None or len(labels) > _MOST_PANELS:
        room = "ax has room for one spline" if ax is not None else f"a figure has room for {_MOST_PANELS} splines"
        raise InputError(f"{room}: choose among {listing(labels)} with {argument}")


def new_panels(count: int, below: float) -> tuple[list[Axes], Axes | None]:
    """Panels for `count` curves; and one for the other terms, if they are given any inches `below` those."""
    import matplotlib.pyplot as plt

    across = min(count, 2)
    down = -(-count // across)
    height = down * _PANEL_HEIGHT
    figure = plt.figure(figsize=(WIDTH, height + below), layout="constrained")
    # In grids of their own, the panels are not narrowed by the text beside the other terms.
    parts = figure.add_gridspec(2, height_ratios=[height, below]) if below else figure.add_gridspec()
    grid = parts[0].subgridspec(down, across)
    panels = [figure.add_subplot(grid[i]) for i in range(count)]
    return panels, figure.add_subplot(parts[1].subgridspec(1, 1)[0]) if below else None


def _plot_curve(curve: SmoothCurve, ratio: str | None, ax: Axes | None, z: float) -> Axes:
    ax = prepare(ax, shorten(curve.variable, 40), ratio.capitalize() if ratio else "Effect on the linear predictor")
    title = f"{shorten(curve.label, _TITLE_LETTERS)}\n{curve.line.effective_df:.1f} df"
    if curve.line.nonlinear is not None:
        title += f", non-linear {state_p(table_of_lines([curve.line])['nonlinear_p'][0])}"
    as_typed([ax.set_title(title, loc="left", fontsize="small"), ax.xaxis.label])
    lower = curve.effect - z * curve.se
    upper = curve.effect + z * curve.se
    is_ratio = bool(ratio)
    ax.plot(curve.x, on_axis(curve.effect, is_ratio), color=COLOURS[0], linewidth=1.8, zorder=3)
    shade(ax, curve.x, on_axis(lower, is_ratio), on_axis(upper, is_ratio), COLOURS[0])
    ax.margins(x=0)
    band_axis(ax, curve.effect, lower, upper, is_ratio)
    return ax
