"""Evaluation of an expression. It can reach only columns, entries of env, and the built-in functions."""

from collections.abc import Callable
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd

from survstat._util.errors import FormulaError
from survstat.data.columns import CATEGORICAL, Vector, as_vector
from survstat.formula import operators
from survstat.formula.call import FunctionCall, evaluate_constant
from survstat.formula.functions import FUNCTIONS, REPLACEABLE, SPECIAL_FUNCTIONS
from survstat.formula.scope import Scope, constant
from survstat.formula.syntax import Node
from survstat.formula.terms import special_of

_LITERALS = {
    "TRUE": constant(1, "logical"),
    "FALSE": constant(0, "logical"),
    "NA": constant(np.nan, "logical"),
    **dict.fromkeys(("NA_real_", "NA_integer_", "NaN"), constant(np.nan)),
    "NA_character_": Vector("text", np.array([-1]), per_row=False),
    "NULL": constant([]),
    "Inf": constant(np.inf),
}


def evaluate_variable(node: Node, scope: Scope) -> Vector:
    """A whole variable of the formula, which must have a value for each row."""
    with np.errstate(all="ignore"):  # overflow and the like are reported later, with the column and row
        special = special_of(node)
        if special:
            function = SPECIAL_FUNCTIONS[special]
            x = function.run(FunctionCall(node, function.parameters, scope, evaluate))
        else:
            x = evaluate(node, scope)
    if not x.per_row:
        table = scope.table
        raise FormulaError(
            f"{node.text} must have a value for each of the {table.n:,} rows of {table.argument}, "
            f"but is a constant of length {x.length:,}"
        )
    return x


def evaluate(node: Node, scope: Scope) -> Vector:
    match node.kind:
        case "name":
            return scope.lookup(node.value)
        case "number":
            return constant(node.value)
        case "string":
            return Vector("text", np.array([0]), (node.value,), per_row=False)
        case "literal":
            return _LITERALS[node.value]
        case "group":
            return evaluate(node.args[0], scope)
        case "unary":
            return operators.unary(node.value, evaluate(node.args[0], scope), node.args[0].text)
        case "chain":
            return _chain(node, scope)
        case "call":
            return _call(node, scope)
    raise FormulaError("`.` stands for the other columns only as a term on the right side, not inside a call")


def _chain(node: Node, scope: Scope) -> Vector:
    x = evaluate(node.args[0], scope)
    name = node.args[0].text
    for operator, operand in zip(node.value, node.args[1:], strict=True):
        if operator == "%in%":
            other = evaluate_constant(operand, scope, evaluate, "the right side of %in%")
        else:
            other = evaluate(operand, scope)
        x = operators.binary(operator, x, other, (name, operand.text), node.text, scope)
        name = node.text
    return x


def _call(node: Node, scope: Scope) -> Vector:
    name = node.value
    if name in FUNCTIONS and not (name in REPLACEABLE and scope.function(name)):
        return FUNCTIONS[name].run(FunctionCall(node, FUNCTIONS[name].parameters, scope, evaluate))
    if name == "[":
        return _index(node, scope)
    if special_of(node):
        raise FormulaError(f"{node.text} must be a term of its own, not part of another expression")
    if name == "tcut":
        raise FormulaError("tcut() can only be a term of pyears; elsewhere use cut(), after survsplit if it must move")
    if name == "Surv":
        raise FormulaError(f"{node.text} must be the whole of the left side")
    function = scope.function(name)
    if function:
        return _call_user_function(function, node, scope)
    _refuse_column(node, scope)
    close = get_close_matches(name[:100], [*FUNCTIONS, *SPECIAL_FUNCTIONS], n=1, cutoff=0.75)
    raise FormulaError(
        f"the formula calls {name}(), which is not built in; "
        + (f"did you mean {close[0]}()? If not, " if close else "")
        + f"supply it with env={{{name!r}: ...}}"
    )


def _index(node: Node, scope: Scope) -> Vector:
    """Some values of a constant. A column's rows have no positions that would mean the same in new data."""
    x, positions = (evaluate_constant(arg, scope, evaluate, f"{arg.text} in {node.text}") for arg in node.args)
    if positions.kind != "number" or not np.isin(positions.values, np.arange(1, x.length + 1)).all():
        raise FormulaError(f"in {node.text}, positions must be from 1 to {x.length:,}, since formulas count as R does")
    return x._replace(values=x.values[positions.values.astype(np.intp) - 1], exact=None)


def _refuse_column(node: Node, scope: Scope) -> None:
    """Catch a column's name, such as `time (days)`, that reads as a call."""
    for column in scope.table.positions:
        if column.replace(" ", "") == node.text.replace(" ", ""):
            quoting = scope.table.quoting(column)
            raise FormulaError(f"the formula calls {node.value}(), but {column!r} is a column.{quoting}")


def _call_user_function(function: Callable[..., Any], node: Node, scope: Scope) -> Vector:
    vectors = [evaluate(arg, scope) for arg in node.args]
    arguments = list(zip(node.keys, map(_to_python, vectors), strict=True))
    try:
        result = function(*(x for key, x in arguments if not key), **{key: x for key, x in arguments if key})
    except Exception as error:
        raise FormulaError(f"{node.text} failed: {type(error).__name__}: {error}") from error
    x = as_vector(result, node.text)
    per_row = any(vector.per_row for vector in vectors)
    # A summary by the user's function could not be frozen, so predictions would depend on the other new rows.
    if per_row and not (x.per_row and x.length == scope.table.n):
        raise FormulaError(f"{node.text} must return a value for each of the {scope.table.n:,} rows")
    if x.kind == "matrix" and not per_row:
        raise FormulaError(f"{node.text} returns a matrix, but none of its arguments is a column")
    return x._replace(per_row=per_row)


def _to_python(x: Vector) -> Any:
    """A copy for a user's function, which may well write to its arguments."""
    if x.kind in CATEGORICAL and x.kind != "text":
        return pd.Categorical.from_codes(x.values.copy(), pd.Index(x.levels), ordered=x.kind == "ordered")
    values = x.strings() if x.kind == "text" else x.values.copy()
    if x.kind == "logical" and not x.missing().any():
        values = values.astype(bool)
    if x.per_row or len(values) != 1:
        return values
    value = values.item()
    return int(value) if isinstance(value, float) and value.is_integer() else value
