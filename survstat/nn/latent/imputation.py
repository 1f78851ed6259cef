"""From a fit's completed columns back to the variables of the user's data."""

import numpy as np
import pandas as pd

from survstat.formula import Design
from survstat.formula.coding import SINGLE, Coding
from survstat.formula.syntax import Node

_LABELLING = ("factor", "as.factor", "ordered", "as.ordered")  # the calls whose levels are their column's values


def as_variables(design: Design, x: np.ndarray, index: pd.Index) -> pd.DataFrame:
    """A column for each term that is one variable in one column of `x`."""
    table = {}
    starts = design.layout.starts
    for term, start, stop in zip(design.expanded.terms, starts, starts[1:], strict=False):
        coding = design.codings.get(term.label)
        is_indicator = coding is not None and coding.contrast not in SINGLE and coding.kind != "logical"
        if len(term.variables) > 1 or stop - start > 1 or is_indicator:
            continue
        name = _column_name(design.expanded.variables[term.label]) or term.label
        values = x[:, start]
        table[name] = values if coding is None else _levels(values, coding, design.right.columns.get(name))
    return pd.DataFrame(table, index)


def _column_name(node: Node) -> str | None:
    """That of the data's column, if the variable has that column's own values."""
    if node.kind == "call" and node.value in _LABELLING and node.text == f"{node.value}({node.args[0].text})":
        node = node.args[0]
    return node.value if node.kind == "name" else None


def _levels(codes: np.ndarray, coding: Coding, kind: str | None) -> np.ndarray | pd.api.extensions.ExtensionArray:
    """The levels that have these codes, as values of the `kind` that the data's column had."""
    positions = np.nan_to_num(codes, nan=-1).round().astype(np.intp)
    if "logical" in (coding.kind, kind):
        return pd.array(np.array([level == "TRUE" for level in coding.levels] + [None])[positions], dtype="boolean")
    if kind == "number":
        return np.array([*coding.levels, np.nan], dtype=float)[positions]
    return np.array([*coding.levels, None], dtype=object)[positions]
