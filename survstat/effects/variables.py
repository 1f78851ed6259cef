"""A design's variables as a reader of a table thinks of them: `age`, whether it is in `ns(age)`, `tt(age)` or both."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from survstat.data.columns import format_number
from survstat.data.rows import Rows
from survstat.formula import Design
from survstat.formula.coding import Coding
from survstat.formula.parts import basis_grid, columns_in, first_argument, is_basis, is_built_in, values_at
from survstat.formula.syntax import Node, walk
from survstat.formula.terms import Term, special_of

_FACTOR_CALLS = frozenset({"factor", "ordered", "as.factor", "as.ordered", "droplevels", "addNA", "relevel", "C"})
CURVE_SHARES = (0.1, 0.25, 0.5, 0.75, 0.9)  # the quantiles at which a curve is tabulated
QUARTILES = (0.25, 0.5, 0.75)
_MOST_DISTINCT = 3  # a number with no more values is shown at each
_SPREAD_POINTS = 101  # over a basis, which stand in for the rows that a saved model lacks
_READ_ERROR = 1e-6  # as a share of its range: a variable that its columns give less exactly is not read from them
_GRID_POINTS = 8  # for each column of a basis, from which its argument is recovered


class Points(NamedTuple):
    """Some values of a variable, with their names. `base` is the position of the reference.

    `codes` has each training row's position among them, if every row has one.
    """

    values: np.ndarray
    names: list[str]
    base: int = 0
    codes: np.ndarray | None = None

    @classmethod
    def of_numbers(cls, values: np.ndarray, base: int, codes: np.ndarray | None = None) -> Points:
        return cls(values, [format_number(value, 6) for value in values.tolist()], base, codes)

    @classmethod
    def typical_of(cls, observed: np.ndarray, shares: Sequence[float]) -> Points:
        """The distinct values if they are few, or else round numbers near some quantiles, about the middle one."""
        known = observed[np.isfinite(observed)]
        distinct = np.unique(known)
        if len(distinct) <= _MOST_DISTINCT:
            return cls.of_numbers(distinct, 0, distinct.searchsorted(observed) if len(known) == len(observed) else None)
        quantiles = np.quantile(known, shares, method="lower")
        if not np.ptp(quantiles):  # most values are tied
            quantiles = np.quantile(distinct, shares, method="lower")
        gaps = np.diff(np.unique(quantiles))
        rounded = quantiles.round(-int(np.floor(np.log10(gaps.min() / 2))))
        rounded = np.where((rounded < distinct[0]) | (rounded > distinct[-1]), quantiles, rounded)
        values = np.unique(rounded)
        return cls.of_numbers(values, int(values.searchsorted(rounded[len(rounded) // 2])))


@dataclass(eq=False)
class Variable:
    """What one heading of a table varies.

    Attributes
    ----------
    design : Design
    node : Node
        The expression whose values are set.
    labels : list of str
        The formula's variables that follow from it.
    name : str
    """

    design: Design
    node: Node
    labels: list[str] = field(default_factory=list)
    name: str = ""

    @property
    def coding(self) -> Coding | None:
        """That of its levels or its columns. A single number has none."""
        nodes = self.design.expanded.variables
        own = [label for label in self.labels if _untransformed(self.design, nodes[label]).text == self.node.text]
        return self.design.codings.get(own[0]) if own else None

    @property
    def has_columns(self) -> bool:
        """Whether it is a matrix whose columns each have a meaning, as those of `ridge()` do."""
        return self.coding is not None and self.coding.kind == "matrix"

    @property
    def is_straight(self) -> bool:
        """Whether it is a number that enters only as itself, so that one unit always has the same ratio."""
        nodes = self.design.expanded.variables
        return not self.coding and all(_untransformed(self.design, nodes[v]) == self.node for v in self.labels)

    @property
    def varies_with_time(self) -> bool:
        return any(is_built_in(self.design, self.design.expanded.variables[v], ["tt"]) for v in self.labels)

    def values(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """Those of each of its `labels`, as `write_term` takes them."""
        coding = self.coding
        if coding and coding.kind == "matrix":  # the points number its columns from 1, and 0 is none
            return dict.fromkeys(self.labels, np.eye(len(coding.levels) + 1)[points.astype(np.intp), 1:])
        if coding:
            return dict.fromkeys(self.labels, points.astype(np.intp))
        nodes = self.design.expanded.variables
        return {label: values_at(self.design, nodes[label], self.node.text, points) for label in self.labels}

    def points(self, rows: Rows | None, shares: Sequence[float]) -> Points:
        """Its levels, or numbers at these quantiles of the training `rows`."""
        coding = self.coding
        observed = None if rows is None else self._observed(rows)
        if coding and coding.kind == "matrix":
            return Points(np.arange(len(coding.levels) + 1), ["0", *coding.levels])
        if coding:
            seen = np.array([k for k, level in enumerate(coding.levels) if level not in coding.empty])
            codes = None if observed is None or np.isnan(observed).any() else seen.searchsorted(observed.round())
            return Points(seen, [coding.levels[k] for k in seen], int(seen.searchsorted(coding.base)), codes)
        if observed is not None:
            return Points.typical_of(observed, shares)
        nodes = [self.design.expanded.variables[label] for label in self.labels]
        grids = [basis_grid(self.design, node, _SPREAD_POINTS) for node in nodes if self._is_own_basis(node)]
        return Points.typical_of(grids[0] if grids else np.arange(2.0), shares)._replace(codes=None)

    def _observed(self, rows: Rows) -> np.ndarray | None:
        """Its value in each row, as a linear function of the columns of a term that is its alone, if one will do."""
        design = self.design
        starts = design.layout.starts
        for position, term in enumerate(design.expanded.terms):
            if self._is_split_by_levels(term):
                return rows.matrix.matvec((design.assign == position).astype(float))
            if term.label not in self.labels:
                continue
            width = starts[position + 1] - starts[position]
            node = _untransformed(design, design.expanded.variables[term.label])
            coding = design.codings.get(term.label)
            if coding and coding.kind != "matrix" and node == self.node:
                grid = np.arange(len(coding.levels))
                columns = np.empty((width, len(grid)))
                coding.write(grid, term.contrasted[0], columns)
            elif self._is_own_basis(node):
                grid = basis_grid(design, node, _GRID_POINTS * width)
                columns = values_at(design, node, self.node.text, grid).reshape(len(grid), -1).T
            elif node == self.node and not coding:
                return rows.matrix.column(starts[position])
            else:
                continue
            basis = np.column_stack([np.ones(len(grid)), columns.T])
            is_square = len(grid) == width + 1  # as under any contrasts
            weights = np.linalg.solve(basis, grid) if is_square else np.linalg.lstsq(basis, grid)[0]
            if np.allclose(basis @ weights, grid, rtol=0, atol=_READ_ERROR * np.ptp(grid)):
                own = rows.matrix.select(np.arange(starts[position], starts[position + 1]))
                digits = 8 - int(np.log10(np.ptp(grid)))  # so that equal values stay so, and round ones round
                return (weights[0] + own.matvec(weights[1:])).round(digits)
        return rows.strata.codes if rows.strata and [self.node] == list(design.expanded.specials["strata"]) else None

    def _is_own_basis(self, node: Node) -> bool:
        return is_basis(self.design, node) and first_argument(node) == self.node

    def _is_split_by_levels(self, term: Term) -> bool:
        """Whether the term has this number in one of its columns for each row, as `g:x` does without `x`."""
        if len(term.variables) < 2 or self.node.text not in term.variables or self.coding:
            return False
        codings = self.design.codings
        others = [pair for pair in zip(term.variables, term.contrasted, strict=True) if pair[0] != self.node.text]
        return all(label in codings and codings[label].kind != "matrix" and not has_base for label, has_base in others)


def variables_of(design: Design) -> list[Variable]:
    """Those of its terms, in the order of the formula."""
    used = {label for term in design.expanded.terms for label in term.variables}
    nodes = {label: node for label, node in design.expanded.variables.items() if label in used}
    cores = {label: _core(design, node) for label, node in nodes.items()}
    numbers = {core.text: core for label, core in cores.items() if core != nodes[label] or label not in design.codings}
    found: dict[str, Variable] = {}
    for label, core in cores.items():
        coding = design.codings.get(label)
        if not coding or coding.kind == "logical" or is_basis(design, nodes[label]):
            core = _source(design, core, numbers)
        found.setdefault(core.text, Variable(design, core)).labels.append(label)

    short = {text: _short_name(design, variable.node) for text, variable in found.items()}
    uses = Counter(short.values())
    for text, variable in found.items():
        variable.name = short[text] if uses[short[text]] == 1 else design.shown(text)
    return list(found.values())


def _untransformed(design: Design, node: Node) -> Node:
    return first_argument(node) if is_built_in(design, node, ["tt"]) else node


def _core(design: Design, node: Node) -> Node:
    """The node without the `tt()` and the spline around it."""
    node = _untransformed(design, node)
    return first_argument(node) if is_basis(design, node) else node


def _source(design: Design, node: Node, numbers: dict[str, Node]) -> Node:
    """Another of the model's `numbers` of which this is a function, as I(age^2) is of age; or else itself."""
    columns = columns_in(design, node)
    calls_user = any(part.kind == "call" and part.value in design.right.functions for part in walk(node))
    plain = [part for part in walk(node) if part.kind == "name" and part.text in numbers and columns == {part.value}]
    is_number = plain and design.right.columns[plain[0].value] == "number"
    return plain[0] if is_number and not calls_user else node


def _short_name(design: Design, node: Node) -> str:
    """`sex` for `factor(sex)`."""
    while is_built_in(design, node, _FACTOR_CALLS):
        node = first_argument(node)
    if special_of(node) and len(node.args) == 1:
        node = node.args[0]
    return node.value if node.kind == "name" else node.text
