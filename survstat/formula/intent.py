"""Catching formulas that can be evaluated, but hardly give the model that was meant."""

from collections.abc import Collection, Iterable, Iterator

import numpy as np

from survstat._util.errors import FormulaError, warn
from survstat.formula.left_side import response_call, time_nodes
from survstat.formula.matrix import Covariates
from survstat.formula.syntax import Node, name_node, parse, walk
from survstat.formula.terms import Terms

LEAST_NUMBERED = 20  # rows; in fewer, a real covariate may well look like a row number
_EXPECTED_TIES = 10  # among whole numbers drawn at random; to find none then has a chance of exp(-10)
_LOGICAL_OPERATORS = frozenset({"==", "!=", "<", "<=", ">", ">=", "&", "|", "!", "%in%"})


def refuse_random_effects(terms: Terms) -> None:
    """Refuse random slopes. R would take (x | g) for a logical `or`. That reading is kept only beside a condition."""
    for node in terms.variables.values():
        if node.kind == "chain" and node.value[0] == "|" and not any(map(_is_condition, node.args)):
            raise FormulaError(
                f"({node.text}) is a random effect with a slope, which is not supported. For a random intercept write "
                f"(1 | {node.args[-1].text}), with its brackets. For a logical `or`, write I({node.text})"
            )


def _is_condition(node: Node) -> bool:
    if node.kind == "group":
        return _is_condition(node.args[0])
    if node.kind == "call":
        return node.value in ("is.na", "np.isnan", "as.logical")
    return node.kind in ("chain", "unary") and node.value[0] in _LOGICAL_OPERATORS


def refuse_unnamed(terms: Terms) -> None:
    """pandas calls a column without a heading "Unnamed: 0". If it is a saved index, it may give the outcome away."""
    for name in terms.dot:
        if name.startswith("Unnamed: ") and f"`{name}`" in terms.variables:
            raise FormulaError(
                f"`.` includes {name!r}, a column that had no heading, most likely row numbers or empty cells: "
                "drop it (read_csv has index_col=0 for row numbers), or rename it"
            )


def _names(nodes: Iterable[Node]) -> set[str]:
    return {part.value for node in nodes for part in walk(node) if part.kind == "name"}


def _subtracted(node: Node) -> Iterator[Node]:
    for part in walk(node):
        if part.kind == "chain":
            yield from (arg for operator, arg in zip(part.value, part.args[1:], strict=True) if operator == "-")


def remark_on_time(main: Terms, sides: Iterable[Terms], columns: Collection[str]) -> None:
    """Warn of a covariate made from the time at which a row ends. When it starts is known beforehand, so is fair."""
    call = response_call(main.response)
    is_one_sample_test = {"groups", "offset"} <= main.specials.keys()  # its offset is a function of the time
    if call is None or is_one_sample_test:
        return
    starts, ends = time_nodes(call)
    outcome = _names(ends) - _names(starts) - _names(part for end in ends for part in _subtracted(end))
    for terms in sides:
        written = (node for node in terms.variables.values() if node.kind != "name" or node.value in outcome)
        for name in sorted(outcome & _names(written)):
            if name in columns:
                warn(
                    f"{name} is on both sides of the formula, so a covariate gives the outcome away. For an effect "
                    "that changes with time, use tt() in coxph, or split the rows with survsplit"
                )


def row_numbers(covariates: Covariates) -> set[str]:
    """The columns that `.` reached, and that count the rows."""
    if not covariates.terms.dot or covariates.scope.table.n < LEAST_NUMBERED:
        return set()
    columns: dict[str, np.ndarray] = {}
    for block in covariates.blocks:  # the first rows rule out nearly every column
        head = np.sort(block.values[:, :LEAST_NUMBERED], axis=1)
        possible = ((head[:, 1:] > head[:, :-1]) & (head == np.floor(head))[:, 1:]).all(axis=1)
        columns |= {block.names[j]: block.values[j] for j in np.flatnonzero(possible)}
    for label, x in covariates.vectors.items():
        node = covariates.terms.variables[label]
        if node.kind == "name" and x.kind == "number":
            columns[node.value] = x.values
    return {name for name, values in columns.items() if _counts_rows(values) and name in covariates.terms.dot}


def _counts_rows(values: np.ndarray) -> bool:
    """Whether these are distinct whole numbers that are in order, or too close together to differ by chance."""
    if not (np.isfinite(values) & (values == np.floor(values))).all():
        return False
    if (values[1:] > values[:-1]).all() or (values[1:] < values[:-1]).all():
        return True
    n = len(values)
    span = float(values.max()) - float(values.min())
    crowded = span < 2 * n or n * n / (2 * span) > _EXPECTED_TIES
    return crowded and len(np.unique(values)) == n


def remark_on_row_numbers(formula: str, names: set[str]) -> None:
    """Warn of those of the `row_numbers` that the formula does not ask for by name."""
    for name in sorted(names and names - _names([parse(formula).right])):
        text = name_node(name).text
        warn(
            f"`.` includes {name}, which looks like a row number or an identifier, and may give the outcome away. "
            f"Write `. - {text}` to leave it out, or `. + {text}` if it is meant"
        )
