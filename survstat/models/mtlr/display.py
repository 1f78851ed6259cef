"""How an MTLR fit prints and what its summary says."""

from __future__ import annotations

from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from survstat._util.report import Sheet, Summary, fill, format_column, format_each, format_p, listing, shorten
from survstat.curves.binned import at_the_knots
from survstat.losses.mtlr import scores_to_survival

if TYPE_CHECKING:
    from survstat.models.mtlr.fit import MTLRFit

# What a printout has room for.
_WIDTH = 100
_WIDEST_CALL = 300
_WIDEST_NAME = 40
_MOST_ROWS = 60
_MOST_ROWS_BY_CAUSE = 24
_END_ROWS = 10
_MOST_COLUMNS = 30
_FIRST_COLUMNS = 8
_LAST_COLUMNS = 4
_MOST_CAUSES = 5
_MOST_LEVELS = 8  # of a factor, for each to get a line
_LEVEL = 0.05  # of the test of a change with time
_CROSSING = 0.1  # an effect is "mixed" if this share of the area between the two curves has the other sign


def _time_labels(points: np.ndarray) -> list[str]:
    """With the fewest digits, from three, that tell the points apart."""
    for digits in range(3, 17):
        labels = format_column(points, digits)
        if len(set(labels)) == len(points):
            break
    return labels


def _ends(count: int, most: int, first: int, last: int) -> np.ndarray:
    """All of `count` positions, or only the `first` and the `last` few if there are over `most`."""
    return np.arange(count) if count <= most else np.r_[:first, count - last : count]


def as_r_prints(fit: MTLRFit) -> str:
    """The call, the time points and the weights, without the middle of a large matrix."""
    m = len(fit.time_points)
    names = ["Bias", *fit._features]
    several = len(fit.causes) > 1
    rows = _ends(m, _MOST_ROWS_BY_CAUSE if several else _MOST_ROWS, _END_ROWS, _END_ROWS)
    columns = _ends(len(names), _MOST_COLUMNS, _FIRST_COLUMNS, _LAST_COLUMNS)

    def with_ellipsis(cells: list[str]) -> list[str]:
        return cells if len(rows) == m else [*cells[:_END_ROWS], "...", *cells[_END_ROWS:]]

    times = with_ellipsis(_time_labels(fit.time_points[rows]))
    lines = [f"Call:  {shorten(fit.call, _WIDEST_CALL)}"]
    coding = fit.design.status_coding
    if coding.levels or coding.values:
        lines.append(f"Status: {coding.censored_label!r} means censored")
    lines += ["", "Time points:", fill(" ".join(times))]
    headings = [f"Weights for {cause}:" for cause in fit.causes[:_MOST_CAUSES]] if several else ["Weights:"]
    for k, heading in enumerate(headings):
        weights = fit._weights[:, k * m + rows]
        cells = [[shorten(names[j], _WIDEST_NAME), *with_ellipsis(format_column(weights[j]))] for j in columns]
        if len(columns) < len(names):
            cells.insert(_FIRST_COLUMNS, ["..."] * (len(times) + 1))
        lines += ["", heading, *_matrix_lines(times, cells)]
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
        if sum(blocks[-1]) + size > _WIDTH:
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
    half = fit._predictor.slopes * (moments.sd / 2)
    above = centre + half
    below = centre - half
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
    if fit.C1 is None:
        suffixes = [f":{cause}" for cause in fit.causes] if len(fit.causes) > 1 else [""]
        for suffix, average in zip(suffixes, fit._inference.effects.averages.T, strict=True):
            table[f"hazard_ratio{suffix}"] = np.exp(average)
    return Sheet(table, fit._features).take(np.argsort(-table["influence"], kind="stable"))


def _weights_report(fit: MTLRFit, features: Sheet, numfeatures: int, last: str) -> tuple[Sheet, list[str]]:
    """The table and the notes of a fit with a number for C1."""
    top = features.take(slice(numfeatures))
    cells = {
        "influence": [f"{value:.3g}" if value < 1e-3 else f"{value:.4f}" for value in top["influence"]],
        "RMST change": [cell if cell[0] == "-" else f"+{cell}" for cell in format_column(top["rmst_change"], 2)],
        "event": top["direction"].tolist(),
    }
    notes = []
    if len(top):
        notes += [
            "Influence: the sum of a feature's absolute weights, per standard deviation.",
            f"RMST change: in the mean time up to {last}, as the feature rises by one standard deviation.",
            "Event: whether that rise brings it earlier or later; 'mixed' if the two curves cross.",
        ]
    if len(fit.causes) > 1 and len(top):
        for cause in fit.causes[:_MOST_CAUSES]:
            cells[f"P({shorten(cause, 20)})"] = [f"{value:+.3f}" for value in top[f"incidence_change:{cause}"]]
        notes.append(f"P(cause): the change in its incidence by {last} with that rise.")
    if len(top) < len(features):
        notes.append(f"{len(top):,} of {len(features):,} features are shown; summary().features has them all.")
    return Sheet(cells, top.index), notes


def term_table(fit: MTLRFit) -> Sheet:
    """Each term's size and tests, from the largest down."""
    size, p, p_time = fit._inference.effects.terms.T
    columns = np.bincount(fit.design.assign, minlength=len(size))
    table = {"size": size, "columns": columns, "p": p, "p_time": p_time, "changes": p_time < _LEVEL}
    return Sheet(table, fit.terms).take(np.argsort(-size, kind="stable"))


def _terms_report(fit: MTLRFit, terms: Sheet, numfeatures: int) -> tuple[Sheet, list[str]]:
    """The table and the notes of a self-tuned fit. A factor with few levels is followed by a line for each."""
    top = terms.take(slice(numfeatures))
    design = fit.design
    ratios = np.exp(fit._inference.effects.averages[:, :_MOST_CAUSES])
    blank = [""] * ratios.shape[1]
    positions = {term: k for k, term in enumerate(design.terms)}
    assign = design.assign
    labels = []
    lines = []
    for term, size, _, p, p_time, changes in zip(top.index, *top.columns.values(), strict=True):
        columns = np.flatnonzero(assign == positions[term])
        cells = [format_each(ratios[column], "%#.3g") for column in columns[: _MOST_LEVELS + 1]]
        alone = len(columns) == 1
        verdict = "NA" if np.isnan(p_time) else "yes" if changes else "no"
        labels.append(fit._features[columns[0]] if alone else term)
        lines.append([f"{size:.3f}", *(cells[0] if alone else blank), format_p(p), verdict, format_p(p_time)])
        if term in design.references and 1 < len(columns) <= _MOST_LEVELS:
            labels += [f"- {fit._features[column].removeprefix(term)}" for column in columns]
            lines += [["", *ratio, "", "", ""] for ratio in cells]
    several = len(fit.causes) > 1
    by_cause = [f"HR\n{shorten(cause, 20)}" for cause in fit.causes[:_MOST_CAUSES]] if several else ["HR"]
    headings = ["size", *by_cause, "p", "changes\nwith time", "p of\nchange"]
    notes = []
    if len(top):
        notes += [
            "Size: the standard deviation of the term's part of the log hazard. p: of no effect at any time.",
            "HR: the mean hazard ratio over time, per standard deviation, or between a feature's two values.",
            "Changes with time: by more than the fade of a third that this model gives a proportional effect.",
        ]
    if len(top) < len(terms):
        notes.append(f"{len(top):,} of {len(terms):,} terms are shown; summary().terms has them all.")
    return Sheet({name: [line[k] for line in lines] for k, name in enumerate(headings)}, labels), notes


def _penalty(fit: MTLRFit) -> str:
    if fit.C1 is None:
        return f"self-tuned, with {fit.edf:.1f} effective degrees of freedom"
    return f"C1 = {fit.C1:g}, on {'normalised' if fit.normalize else 'raw'} features"


def summarise(fit: MTLRFit, numfeatures: int) -> Summary:
    frames = {"features": feature_effects(fit)}
    points = fit.time_points
    first, last = (f"{time:,.0f}" if time >= 1000 else f"{time:.4g}" for time in points[[0, -1]])
    steps = "1 iteration" if fit.iterations == 1 else f"{fit.iterations:,} iterations"
    bins = " (R's bins)" if fit.r_compatible else ""
    facts = fit._facts() | {
        "Time points": f"{len(points):,}, from {first} to {last}{bins}",
        "Penalty": _penalty(fit),
        "Converged": f"yes, in {steps}" if fit.converged else f"NO, stopped after {steps}",
        "Log-likelihood": f"{fit.loglik:,.2f}",
        "Concordance": f"{fit.concordance}, on the training rows",
    }
    if fit.C1 is None:
        frames["terms"] = term_table(fit)
        table, notes = _terms_report(fit, frames["terms"], numfeatures)
        together = "concordance, size and tests are for all of them"
    else:
        table, notes = _weights_report(fit, frames["features"], numfeatures, last)
        together = "concordance, RMST and event are for any of them"
    if len(fit.causes) > 1:
        facts["Causes"] = f"{listing(fit.causes, 8)}; {together}"
    references = [f"{name} = {level}" for name, level in fit.design.references.items()]
    if references:
        notes.append(f"Reference levels: {listing(references, 8)}.")
    held = ((fit._weights[1:] <= fit.lower) | (fit._weights[1:] >= fit.upper)).any(axis=1) & (fit._moments.sd > 0)
    if held.any():
        names = listing([fit._features[j] for j in held.nonzero()[0]])
        ignored = " The tests and the widths of bands ignore those bounds." if fit.C1 is None else ""
        notes.append(f"Weights are held at lower or upper for {names}.{ignored}")
    return Summary("Multi-task logistic regression", facts, [table], notes, **frames)
