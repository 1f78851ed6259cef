"""A tree's splits in words."""

import numpy as np

from survstat._util.report import shorten
from survstat.formula import Design
from survstat.learners.trees.bins import Binning
from survstat.learners.trees.pruning import Tree


def conditions(tree: Tree, binning: Binning, design: Design) -> list[str]:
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
        known = possible.pop(node)
        coding = design.codings.get(term.label)
        may_lack = bool(set(term.variables) & set(design.may_lack))
        possible |= dict.fromkeys(children, known)
        if coding is not None and low < 0:
            labels = ("NA", *coding.levels)
            left = set(tree.listed_at(node).tolist())
            used = (
                {k for k, level in enumerate(coding.levels, 1) if level not in coding.empty}
                if column not in known
                else ()
            )
            right = known.get(column, set(used)) - left or {0}
            possible |= {child: known | {column: side} for child, side in zip(children, (left, right), strict=True)}
            sets = ["{" + ", ".join(labels[k] for k in sorted(side)) + "}" for side in (left, right)]
            sides = [f"{name} in {sets[0]}", f"{name} in {sets[1]}"]
            if len(right) > max(len(left), 5):
                sides[1] = f"{name} not in {sets[0]}"
        elif high > len(binning.edges[column]):
            sides = [f"{name} is known", f"{name} is NA"]
        else:
            edges = binning.edges[column]
            if coding is not None and coding.kind == "logical":
                sides = [f"{design.shown(term.label)} is {value}" for value in ("FALSE", "TRUE")]
            else:
                if coding is not None and coding.contrast == "ranks":
                    cut = coding.levels[int(np.clip(edges[high - 1], 0, len(coding.levels) - 1))]
                elif design.right.columns.get(name) == "date" and abs(edges[high - 1]) < 1e9:
                    cut = str(np.datetime64(round(edges[high - 1] * 86400), "s")).removesuffix("T00:00:00")
                else:
                    cut = _short(edges, high - 1)
                sides = [f"{name} <= {cut}", f"{name} > {cut}"]
            sides[low] += " or NA" * may_lack
        texts[children[0]], texts[children[1]] = sides
    return texts


def _short(edges: np.ndarray, k: int) -> str:
    """An edge, with four digits or as many more as keep it apart from its neighbours."""
    room = np.diff(edges[max(k - 1, 0) : k + 2]).min(initial=np.inf) / 4 if len(edges) > 1 else abs(edges[k]) * 1e-9
    return next(text for digits in range(4, 18) if abs(float(text := f"{edges[k]:.{digits}g}") - edges[k]) <= room)


def brief(text: str, width: int) -> str:
    """A condition in at most `width` characters. A list of levels loses whole ones from its end."""
    end = text.rfind(", ", 0, width - 4)
    return shorten(f"{text[:end]}, ...}}" if len(text) > width and text.endswith("}") and end > 0 else text, width)
