"""The finished text of a regression's table: its headings, its cells and its note."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from survstat._util.publication import PaperRow, PaperTable, format_interval, format_p_value
from survstat._util.report import listing
from survstat.effects.columns import Column, Labels, depth_of, format_count, row_keys
from survstat.effects.lines import Line, Model

_MOST_COLUMNS = 3  # that fit across a page, each with its events, interval and p-value
_BLANK = Line(())

Cells = dict[str, list[str]]  # by heading


def lay_out(columns: Sequence[Column], labels: Labels, level: float, digits: int, notes: Sequence[str]) -> PaperTable:
    """The `columns` side by side. If they are too many, their outcomes go one below another."""
    ratio_names = {column.model: column.ratio_name for column in columns}
    is_stacked = len(columns) > _MOST_COLUMNS and all(each.ratio_name == ratio_names[each.model] for each in columns)
    blocks: dict[str, dict[str, Column]] = defaultdict(dict)
    for column in columns:
        outcome, name = (column.outcome, column.model) if is_stacked else ("", column.name)
        blocks[outcome][name] = column
    ratio_names = {name: column.ratio_name for block in blocks.values() for name, column in block.items()}

    stubs = []  # the label and the depth of each row
    lines: dict[str, list[Line]] = defaultdict(list)
    for outcome, block in blocks.items():
        keys = row_keys(list(block.values()))
        title = [(outcome, 0)] if outcome else []
        stubs += title + [(labels.row(key), depth_of(key) + len(title)) for key in keys]
        for name in ratio_names:
            own = block[name].lines if name in block else {}
            lines[name] += [_BLANK] * len(title) + [own.get(key, _BLANK) for key in keys]

    counts = {name: _count_cells(own) for name, own in lines.items()}
    shared = _merged(list(counts.values()))
    groups = [("", shared)]
    for name, own_lines in lines.items():
        own_counts = {heading: cells for heading, cells in counts[name].items() if heading not in shared}
        groups.append((name, own_counts | _ratio_cells(own_lines, ratio_names[name], level, digits)))
    groups = [(name, {heading: cells for heading, cells in group.items() if any(cells)}) for name, group in groups]

    body = zip(*(cells for _, group in groups for cells in group.values()), strict=True)
    next_depths = [depth for _, depth in stubs[1:]] + [0]
    rows = [
        PaperRow(label, cells, depth, is_heading=next_depth > depth)
        for (label, depth), next_depth, cells in zip(stubs, next_depths, body, strict=True)
    ]
    return PaperTable([(name, list(group)) for name, group in groups if group], rows, _footnote(columns, notes))


def _ratio_cells(lines: Sequence[Line], ratio_name: str | None, level: float, digits: int) -> Cells:
    intervals = [line.note or format_interval(*line.shown(ratio_name), digits) for line in lines]
    heading = f"{_abbreviation(ratio_name)} ({100 * level:g}% CI)"
    return {heading: intervals, "p": [format_p_value(line.p) for line in lines]}


def _count_cells(lines: Sequence[Line]) -> Cells:
    return {"N": [format_count(line.n) for line in lines], "Events": [format_count(line.events) for line in lines]}


def _merged(counts: Sequence[Cells]) -> Cells:
    """N, and then the events, for all the columns as one, as far as no two disagree."""
    merged = {}
    for heading in counts[0]:
        rows = [set(cells) - {""} for cells in zip(*(each[heading] for each in counts), strict=True)]
        if any(len(row) > 1 for row in rows):
            break
        merged[heading] = ["".join(row) for row in rows]
    return merged


def _footnote(columns: Sequence[Column], notes: Sequence[str]) -> str:
    names = dict.fromkeys(column.ratio_name for column in columns if column.ratio_name)
    terms = "; ".join([*(f"{_abbreviation(name)}, {name}" for name in names), "CI, confidence interval."])
    lines = [line for column in columns for line in column.lines.values()]
    sentences = [terms, *notes]
    if any(math.isnan(line.estimate) and not math.isnan(line.p) for line in lines):
        sentences.append("A p-value without an estimate tests all the coefficients of its variable or interaction.")
    return " ".join(sentences)


def _method_of(model: Model) -> str:
    if model.profile:
        return "from the profile likelihood"
    return "Wald's, with robust errors" if model.fits[0].robust else "Wald's"


def _method_note(groups: Mapping[str, Sequence[Model]]) -> str:
    """How the intervals were made, and if the columns differ in that, in which."""
    headings: dict[str, list[str]] = defaultdict(list)
    for heading, models in groups.items():
        headings[" or ".join(dict.fromkeys(map(_method_of, models)))].append(heading)
    methods = [f"{method} ({', '.join(own)})" if len(headings) > 1 else method for method, own in headings.items()]
    return f"Intervals and p-values are {'; '.join(methods)}."


def notes_on(groups: Mapping[str, Sequence[Model]]) -> list[str]:
    """What a reader must know of how the fits were made."""
    models = [model for group in groups.values() for model in group]
    fits = [model.fits[0] for model in models]
    training = [fit._training for fit in fits if fit._training is not None]
    imputations = sorted({len(model.fits) for model in models} - {1})
    strata = [node for fit in fits for node in fit.design.expanded.specials.get("strata", ())]
    stratifiers = {
        each.text: None for node in strata for each, key in zip(node.args, node.keys, strict=True) if not key
    }
    random_terms = {label: None for fit in fits for label in fit.design.random_terms}
    notes = [_method_note(groups)]
    if stratifiers:
        notes.append(f"Stratified by {listing(list(stratifiers))}.")
    if random_terms:
        notes.append(f"Ratios are within the groups of {listing(list(random_terms))}.")
    if imputations:
        counts = " and ".join(map(str, imputations))
        notes.append(f"Rubin's rules pool {counts} imputations, over which the counts are averaged.")
    if any(rows.weights is not None for rows in training):
        notes.append("The counts are not weighted.")
    if any(rows.y.entry is not None and rows.factor("id") is None for rows in training):
        notes.append("N counts rows, of which a subject may have several.")
    return notes


def _abbreviation(ratio_name: str | None) -> str:
    """Such as HR for a hazard ratio. Any words after "ratio" are left to the footnote."""
    if ratio_name is None:
        return "Coefficient"
    return "".join(word[0].upper() for word in re.findall(r"\w+", "".join(ratio_name.partition("ratio")[:2])))
