"""How an MTLR fit prints and what its summary says."""

from __future__ import annotations

from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from survstat.curves.binned import at_the_knots
from survstat.losses.mtlr import scores_to_survival
from survstat.models.mtlr.objective import to_bins
from survstat.report import Sheet, Summary, fill, format_column, listing, shorten

if TYPE_CHECKING:
    from survstat.models.mtlr.fit import MTLRFit

_MOST_CAUSES = 5
_CROSSING = 0.1  # an effect is "mixed" if this share of the area between the two curves has the other sign


def _time_labels(points: np.ndarray) -> list[str]:
    """With the fewest digits, from three, that tell the points apart."""
    for digits in range(3, 17):
        labels = format_column(points, digits)
        if len(set(labels)) == len(points):
            break
    return labels


def as_r_prints(fit: MTLRFit) -> str:
    """The call, the time points and the weights, without the middle of a large matrix."""
    m, names, several = len(fit.time_points), ["Bias", *fit._features], len(fit.causes) > 1
    rows = np.arange(m) if m <= (24 if several else 60) else np.r_[:10, m - 10 : m]
    columns = np.arange(len(names)) if len(names) <= 30 else np.r_[:8, len(names) - 4 : len(names)]
    times = _time_labels(fit.time_points[rows])
    if len(rows) < m:
        times.insert(10, "...")
    lines = [f"Call:  {shorten(fit.call, 300)}", "", "Time points:", fill(" ".join(times))]
    for k, cause in enumerate([f" for {cause}" for cause in fit.causes[:_MOST_CAUSES]] if several else [""]):
        cells = [[shorten(names[j], 40), *format_column(fit._weights[j, k * m + rows])] for j in columns]
        for column in cells if len(rows) < m else ():
            column.insert(11, "...")
        if len(columns) < len(names):
            cells.insert(8, ["..."] * (len(times) + 1))
        lines += ["", f"Weights{cause}:", *_matrix_lines(times, cells)]
    if len(rows) < m or len(columns) < len(names) or len(fit.causes) > _MOST_CAUSES:
        lines.append(f"[{m:,} time points x {len(names):,} columns; weight_matrix has them all]")
    if not fit.converged:
        lines += ["", "The fit did not converge."]
    return "\n".join(lines)


def _matrix_lines(times: list[str], cells: list[list[str]]) -> list[str]:
    width = max(map(len, times))
    blocks = [[width]]  # the widths of the columns that share a line
    for column in cells:  # as in R, columns that do not fit on the line continue below
        size = max(map(len, column)) + 1
        if sum(blocks[-1]) + size > 100:
            blocks.append([width])
        blocks[-1].append(size)
    lines: list[str] = []
    remaining = iter(cells)
    for _, *sizes in blocks:
        form = f"%-{width}s" + "".join(f"%{size}s" for size in sizes)
        lines += [form % row for row in zip(["", *times], *islice(remaining, len(sizes)), strict=True)]
    return lines


def feature_effects(fit: MTLRFit) -> Sheet:
    """Each feature's influence, and what a rise of one standard deviation around the mean does to the curve."""
    moments = fit._moments
    centre = fit._predictor(moments.mean[None, :])
    half = (
        to_bins(fit._weights[1:], max(len(fit.causes), 1)).T * (moments.multiplier(fit.normalize) * moments.sd / 2)
    ).copy()
    above, below = centre + half, centre - half
    scores_to_survival(above)
    scores_to_survival(below)
    change = at_the_knots(above, len(fit.causes)) - at_the_knots(below, len(fit.causes))
    knots = np.concatenate([[0], fit.time_points])
    gained, lost = (np.trapezoid(np.maximum(sign * change, 0), knots, axis=0) for sign in (1, -1))
    direction = np.select(
        [gained + lost == 0, np.minimum(gained, lost) > _CROSSING * (gained + lost), gained > lost],
        ["none", "mixed", "later"],
        "earlier",
    )
    table = {"influence": fit._influence(), "rmst_change": gained - lost, "direction": direction}
    for k, cause in enumerate(fit.causes if len(fit.causes) > 1 else ()):
        free_above, free_below = (at_the_knots(tails, len(fit.causes), k)[-1] for tails in (above, below))
        table[f"incidence_change:{cause}"] = free_below - free_above
    return Sheet(table, fit._features).take(np.argsort(-table["influence"], kind="stable"))


def summarise(fit: MTLRFit, numfeatures: int) -> Summary:
    features, points = feature_effects(fit), fit.time_points
    first, last = (f"{time:,.0f}" if time >= 1000 else f"{time:.4g}" for time in points[[0, -1]])
    steps = f"{fit.iterations:,} iteration" + "s" * (fit.iterations != 1)
    facts = fit._facts() | {
        "Time points": f"{len(points):,}, from {first} to {last}" + " (R's bins)" * fit.r_compatible,
        "Penalty": f"C1 = {fit.C1:g}, on {'normalised' if fit.normalize else 'raw'} features",
        "Converged": f"yes, in {steps}" if fit.converged else f"NO, stopped after {steps}",
        "Log-likelihood": f"{fit.loglik:,.2f}",
        "Concordance": f"{fit.concordance}, on the training rows",
    }
    top = features.take(slice(numfeatures))
    cells = {
        "influence": [f"{value:.3g}" if value < 1e-3 else f"{value:.4f}" for value in top["influence"]],
        "RMST change": ["+" * (cell[0] != "-") + cell for cell in format_column(top["rmst_change"], 2)],
        "event": top["direction"].tolist(),
    }
    notes = []
    if len(top):
        notes += [
            "Influence: the sum of a feature's absolute weights, per standard deviation.",
            f"RMST change: in the mean time up to {last}, as the feature rises by one standard deviation.",
            "Event: whether that rise brings it earlier or later; 'mixed' if the two curves cross.",
        ]
    if len(fit.causes) > 1:
        facts["Causes"] = f"{listing(fit.causes, 8)}; concordance, RMST and event are for any of them"
        for cause in fit.causes[:_MOST_CAUSES]:
            cells[f"P({shorten(cause, 20)})"] = [f"{value:+.3f}" for value in top[f"incidence_change:{cause}"]]
        notes += [f"P(cause): the change in its incidence by {last} with that rise."] * bool(len(top))
    if len(top) < len(features):
        notes.append(f"{len(top):,} of {len(features):,} features are shown; summary().features has them all.")
    references = [f"{name} = {level}" for name, level in fit.design.references.items()]
    if references:
        notes.append(f"Reference levels: {listing(references, 8)}.")
    held = ((fit._weights[1:] <= fit.lower) | (fit._weights[1:] >= fit.upper)).any(axis=1) & (fit._moments.sd > 0)
    if held.any():
        notes.append(
            f"Weights are held at lower or upper for {listing([fit._features[j] for j in held.nonzero()[0]])}."
        )
    return Summary("Multi-task logistic regression", facts, [Sheet(cells, top.index)], notes, features=features)
