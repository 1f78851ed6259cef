"""`tt()`, which marks a variable for `coxph` to transform at each event time. Its columns are the variable's own."""

from survstat._util.errors import FormulaError
from survstat.data.columns import Vector
from survstat.formula.call import Function, FunctionCall
from survstat.formula.syntax import Node, walk
from survstat.formula.terms import Terms


def _tt(call: FunctionCall) -> Vector:
    x = call.vector("x")
    if x.penalty is not None:
        raise call.error("a penalised term cannot be transformed")
    return x._replace(kind="number") if x.kind == "logical" else x


def _is_tt(node: Node) -> bool:
    return node.kind == "call" and node.value == "tt"


def time_transforms(terms: Terms) -> list[str]:
    """The labels of the variables that are calls of `tt()`."""
    return [label for label, node in terms.variables.items() if _is_tt(node)]


def check_time_transforms(terms: Terms, fitter: str, supported: bool) -> None:
    """Refuse `tt()` unless it is `supported`, and is a term by itself."""
    for node in terms.variables.values():
        for inner in filter(_is_tt, walk(node) if node.args else ()):
            if not supported:
                raise FormulaError(
                    f"{fitter} does not support tt(); use coxph, or remove {inner.text} from the formula"
                )
            if inner is not node:
                raise FormulaError(f"{inner.text} must be a term of its own, not part of {node.text}")
    labels = set(time_transforms(terms))
    for term in terms.terms if labels else ():
        if len(term.variables) > 1 and labels.intersection(term.variables):
            raise FormulaError(
                f"tt() cannot be part of an interaction, as in {term.label}: put the product inside, as in tt(a * b)"
            )


FUNCTIONS = {"tt": Function("x", _tt)}
