"""Parts of a design by themselves: some of its terms, and its variables as functions of one number."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from survstat._util.errors import holding_warnings
from survstat.data.table import Table
from survstat.formula.call import match_arguments
from survstat.formula.design import Design
from survstat.formula.evaluate import evaluate, evaluate_variable
from survstat.formula.functions import FUNCTIONS, SPLINES
from survstat.formula.matrix import Layout
from survstat.formula.scope import Scope, check_env
from survstat.formula.splines import spline_of
from survstat.formula.syntax import Node, walk

_BASES = frozenset({"ns", "bs", "poly", *SPLINES})


def columns_in(design: Design, node: Node) -> set[str]:
    """The columns of the data that an expression reads."""
    return {part.value for part in walk(node) if part.kind == "name" and part.value in design.right.columns}


def term_columns(design: Design, terms: Sequence[int]) -> np.ndarray:
    """The positions of the columns of some terms."""
    starts = design.layout.starts
    return np.array([j for term in terms for j in range(starts[term], starts[term + 1])], dtype=np.intp)


def narrowed(design: Design, terms: Sequence[int], offsets: Collection[Node]) -> Design:
    """A design of only these terms and offsets, which needs only their variables."""
    whole = design.expanded
    kept = tuple(whole.terms[term] for term in terms)
    labels = {label for term in kept for label in term.variables} | {node.text for node in offsets}
    variables = {label: node for label, node in whole.variables.items() if label in labels}
    expanded = replace(whole, terms=kept, variables=variables, lone={}, specials={"offset": tuple(offsets)})
    widths = np.diff(design.layout.starts)[list(terms)]
    names = tuple(design.layout.names[j] for j in term_columns(design, terms))
    assign = np.arange(len(kept)).repeat(widths)
    layout = Layout(names, tuple(assign.tolist()), (0, *widths.cumsum().tolist()), design.layout.plain)
    return replace(design, expanded=expanded, layout=layout, extra={}, may_lack=())


def refuse_new_levels(design: Design, table: Table, env: Mapping[str, Any] | None = None) -> None:
    """Raise the error of a regression if `table`, which may have only some variables, has a level that is new."""
    for label, node in design.expanded.variables.items():
        columns = columns_in(design, node)
        if label in design.random_terms or not columns or not all(name in table for name in columns):
            continue
        scope = Scope(table, check_env(env), design.right)
        with holding_warnings():  # reading the rows in earnest gives them
            values = evaluate_variable(node, scope)
        coding = design.codings.get(label)
        if coding is not None and "matrix" not in (coding.kind, values.kind):
            scope.recode(values, coding.levels, label, empty=coding.empty)


def is_built_in(design: Design, node: Node, functions: Collection[str]) -> bool:
    """Whether the node calls one of these `functions`, and not a function of the user's that has its name."""
    return node.kind == "call" and node.value in functions and node.value not in design.right.functions


def first_argument(node: Node) -> Node:
    """The `x` of a call of a built-in function."""
    return match_arguments(node, FUNCTIONS[node.value].parameters)[0]["x"]


def is_basis(design: Design, node: Node) -> bool:
    """Whether it is a spline or a polynomial of its `first_argument`."""
    return is_built_in(design, node, _BASES)


def basis_grid(design: Design, node: Node, count: int) -> np.ndarray:
    """Evenly spaced arguments, over `basis_span`."""
    low, high = basis_span(design, node)
    return np.linspace(low, high, count)


def basis_span(design: Design, node: Node) -> np.ndarray:
    """Two numbers between which a basis has all its knots. For a polynomial they are the mean, give or take an SD."""
    if node.value in SPLINES:
        return spline_of(design, node).span
    learnt = design.right.numbers.get(node.text, {})
    if "recurrence" in learnt:
        recurrence = learnt["recurrence"]
        return recurrence[0] + np.array([-1, 1]) * recurrence[len(recurrence) // 2 + 1]
    boundary = match_arguments(node, FUNCTIONS[node.value].parameters)[0].get("Boundary.knots")
    if boundary is None:
        return learnt.get("boundary", np.array([0.0, 1.0]))
    return np.sort(evaluate(boundary, Scope(Table({}), {}, design.right)).values)


def values_at(design: Design, node: Node, argument: str, points: np.ndarray) -> np.ndarray:
    """A variable's values where the part of it that is written `argument` takes the values `points`."""

    def substituted(part: Node) -> Node:
        if part.text == argument:
            return Node("name", argument, argument)
        return part._replace(args=tuple(map(substituted, part.args)))  # its text, the key of its knots, stays

    memory = replace(design.right, columns={argument: "number"})
    return evaluate_variable(substituted(node), Scope(Table({argument: points}), {}, memory)).values
