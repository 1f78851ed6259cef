"""A tree's splits in words."""

import numpy as np

from survstat._util.report import shorten
from survstat.formula import Design
from survstat.formula.coding import Coding
from survstat.learners.trees.bins import Binning
from survstat.learners.trees.pruning import PrunableTree

_MOST_LISTED = 5  # levels on the larger side, beyond which it is described as "not in" the smaller
_LATEST_DAY = 1e9  # beyond which a count of days is no date
_LONE_PRECISION = 1e-9  # relative, of an edge that has no neighbours to say how many digits it needs
_SECONDS_IN_DAY = 86400


def conditions(tree: PrunableTree, binning: Binning, design: Design) -> list[str]:
    """For each node, what sends a row to it from its parent."""
    texts = ["all"] * len(tree.splits)
    assign = design.assign
    # By node, the bins of each factor that can still reach it.
    possible: dict[int, dict[int, set[int]]] = {0: {}}
    for node in np.flatnonzero(~tree.is_leaf).tolist():
        column, low, high = tree.splits[node].tolist()
        children = (node + 1, int(tree.right[node]))
        name = design.names[column]
        term = design.expanded.terms[assign[column]]
        coding = design.codings.get(term.label)
        reaching = possible.pop(node)
        possible |= dict.fromkeys(children, reaching)
        if coding is not None and low < 0:
            here = reaching[column] if column in reaching else _used_bins(coding)
            left = set(tree.listed_at(node).tolist())
            right = here - left or {0}
            for child, side in zip(children, (left, right), strict=True):
                possible[child] = reaching | {column: side}
            sides = _level_sides(name, coding, left, right)
        elif high > len(binning.edges[column]):
            sides = [f"{name} is known", f"{name} is NA"]
        else:
            if coding is not None and coding.kind == "logical":
                sides = [f"{design.shown(term.label)} is {value}" for value in ("FALSE", "TRUE")]
            else:
                is_date = design.right.columns.get(name) == "date"
                cut = _cut(binning.edges[column], high - 1, coding, is_date)
                sides = [f"{name} <= {cut}", f"{name} > {cut}"]
            if set(term.variables) & set(design.may_lack):
                sides[low] += " or NA"  # `low` is 0 if the missing bin goes left, and else 1
        for child, side_text in zip(children, sides, strict=True):
            texts[child] = side_text
    return texts


def _used_bins(coding: Coding) -> set[int]:
    return {k for k, level in enumerate(coding.levels, 1) if level not in coding.empty}


def _level_sides(name: str, coding: Coding, left: set[int], right: set[int]) -> list[str]:
    def listed(bins: set[int]) -> str:
        return "{" + ", ".join(coding.levels[k - 1] if k else "NA" for k in sorted(bins)) + "}"

    if len(right) > max(len(left), _MOST_LISTED):
        return [f"{name} in {listed(left)}", f"{name} not in {listed(left)}"]
    return [f"{name} in {listed(left)}", f"{name} in {listed(right)}"]


def _cut(edges: np.ndarray, k: int, coding: Coding | None, is_date: bool) -> str:
    """An edge as an ordered level, as a date, or with four digits or as many more as part it from its neighbours."""
    edge = edges[k]
    if coding is not None and coding.contrast == "ranks":
        return coding.levels[int(np.clip(edge, 0, len(coding.levels) - 1))]
    if is_date and abs(edge) < _LATEST_DAY:
        return str(np.datetime64(round(edge * _SECONDS_IN_DAY), "s")).removesuffix("T00:00:00")
    room = np.diff(edges[max(k - 1, 0) : k + 2]).min() / 4 if len(edges) > 1 else abs(edge) * _LONE_PRECISION
    texts = (f"{edge:.{digits}g}" for digits in range(4, 18))
    return next(text for text in texts if abs(float(text) - edge) <= room)


def brief(text: str, width: int) -> str:
    """A condition in at most `width` characters. A list of levels loses whole ones from its end."""
    end = text.rfind(", ", 0, width - 4)
    if len(text) > width and text.endswith("}") and end > 0:
        text = f"{text[:end]}, ...}}"
    return shorten(text, width)
