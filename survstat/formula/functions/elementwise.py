"""Functions that treat each row by itself, and those that make constants."""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np
import pandas as pd

from survstat.data.columns import CATEGORICAL, Vector, categorize, from_codes
from survstat.formula.call import Function, FunctionCall, as_numbers, check_lengths
from survstat.formula.limits import MAX_CONSTANT, check_size
from survstat.formula.operators import as_dates, sequence, truth
from survstat.formula.scope import constant


def _mathematical(function: Callable[[np.ndarray], np.ndarray], call: FunctionCall) -> Vector:
    x = call.numbers("x")
    values = function(x.values)
    undefined = np.isnan(values) & ~np.isnan(x.values)
    if undefined.any():
        where = f" in {call.scope.row(undefined)}; such rows count as missing" if x.per_row else ""
        call.scope.warn(f"{call.text} is not defined{where}")
    return x._replace(values=values)


def _log(call: FunctionCall) -> Vector:
    x = _mathematical(np.log, call)
    if "base" not in call:
        return x
    base = call.numbers("base")
    per_row = check_lengths([x, base], call.text)
    return Vector("number", x.values / np.log(base.values), per_row=per_row)


def _round(call: FunctionCall) -> Vector:
    digits = call.whole("digits", 0, -15, 15)
    return _mathematical(lambda x: np.round(x, digits), call)


def _power(call: FunctionCall) -> Vector:
    x = call.numbers("x")
    y = call.numbers("y")
    per_row = check_lengths([x, y], call.text)
    return Vector("number", x.values**y.values, per_row=per_row)


def _numeric_kind(vectors: list[Vector]) -> str:
    """The kind of a mixture of values. A bare NA is logical, and goes with anything."""
    kinds = {x.kind for x in vectors} - {"logical"}
    return "logical" if not kinds else "date" if kinds == {"date"} else "number"


def _extreme(strict: np.ufunc, skipping: np.ufunc, call: FunctionCall) -> Vector:
    vectors = call.others()
    for key, _ in call.rest:
        if key:
            raise call.error(f"{key} is not one of its arguments")
    per_row = check_lengths(vectors, call.text)
    columns = [as_numbers(x, node.text) for x, (_, node) in zip(vectors, call.rest, strict=True)]
    values = reduce(skipping if call.flag("na.rm", False) else strict, columns)
    return Vector("date" if _numeric_kind(vectors) == "date" else "number", values, per_row=per_row)


def _clip(call: FunctionCall) -> Vector:
    x = call.numbers("x")
    return x._replace(values=np.clip(x.values, call.number("min", -np.inf), call.number("max", np.inf)))


def _pool(vectors: list[Vector]) -> tuple[list[np.ndarray], list[str]]:
    """The codes of several vectors into one list of labels."""
    codes = []
    labels = list[str]()
    for x in map(categorize, vectors):
        codes.append(np.where(x.values < 0, -1, x.values + len(labels)))
        labels += x.levels
    return codes, labels


def _ifelse(call: FunctionCall) -> Vector:
    condition, *branches = (call.vector(name) for name in ("test", "yes", "no"))
    per_row = check_lengths([condition, *branches], call.text)
    test = truth(condition, call.node("test").text)
    if any(x.kind in CATEGORICAL for x in branches):
        codes, labels = _pool(branches)
        return from_codes("text", np.where(np.isnan(test), -1, np.where(test == 1, *codes)), labels, per_row)
    yes, no = (as_numbers(x, call.node(name).text) for x, name in zip(branches, ("yes", "no"), strict=True))
    values = np.where(np.isnan(test), np.nan, np.where(test == 1, yes, no))
    return Vector(_numeric_kind(branches), values, per_row=per_row)


def _is_na(call: FunctionCall) -> Vector:
    x = call.vector("x")
    return Vector("logical", x.missing().astype(np.float64), per_row=x.per_row)


def _as_numeric(call: FunctionCall) -> Vector:
    x = call.vector("x")
    name = call.node("x").text
    if x.kind not in CATEGORICAL:
        return Vector("number", as_numbers(x, name), per_row=x.per_row)
    if x.kind != "text":
        codes = call.scope.freeze_levels(x, name).values
        return Vector("number", np.where(codes < 0, np.nan, codes + 1), per_row=x.per_row)
    values = np.append(pd.to_numeric(np.array(x.levels, dtype=object), errors="coerce"), np.nan)[x.values]
    lost = np.isnan(values) & (x.values >= 0)
    if lost.any():
        call.scope.warn(
            f"in {call.text}: {x.levels[x.values[np.argmax(lost)]]!r} is not a number, and counts as missing"
        )
    return Vector("number", values, per_row=x.per_row)


def _as_integer(call: FunctionCall) -> Vector:
    x = _as_numeric(call)
    return x._replace(values=np.trunc(x.values))


def _as_logical(call: FunctionCall) -> Vector:
    x = call.vector("x")
    if x.kind not in CATEGORICAL:
        return Vector("logical", truth(x, call.node("x").text), per_row=x.per_row)
    meanings = {"true": 1, "t": 1, "false": 0, "f": 0}
    values = np.array([*(meanings.get(level.lower(), np.nan) for level in x.levels), np.nan])
    return Vector("logical", values[x.values], per_row=x.per_row)


def _as_character(call: FunctionCall) -> Vector:
    x = categorize(call.vector("x"))
    return from_codes("text", x.values, x.levels, x.per_row)


def _concatenate(call: FunctionCall) -> Vector:
    vectors = []
    length = 0
    for _, node in call.rest:
        vectors.append(call.evaluate(node, call.scope))
        if vectors[-1].per_row:
            raise call.error(f"it joins constants, but {node.text} has a value for each row")
        length += vectors[-1].length
        if length > MAX_CONSTANT:
            raise call.error(f"it has more than {MAX_CONSTANT:,} values")
    if any(x.kind in CATEGORICAL for x in vectors):
        codes, labels = _pool(vectors)
        return from_codes("text", np.concatenate(codes), labels, per_row=False)
    return constant(np.concatenate([[], *(x.values for x in vectors)]), _numeric_kind(vectors))


def _seq(call: FunctionCall) -> Vector:
    start = call.number("from", 1)
    stop = call.number("to", 1)
    step = call.number("by", 1)
    if "length.out" in call:
        count = call.whole("length.out", 1, 1, MAX_CONSTANT)
        if "to" not in call:
            stop = start + step * (count - 1)
        elif "from" not in call:
            start = stop - step * (count - 1)
        elif "by" in call:
            raise call.error("give by or length.out, not both")
        return constant(np.linspace(start, stop, count))
    if "to" not in call:
        stop = start
        start = 1
    return sequence(start, stop, step if "by" in call or stop >= start else -1, call.text)


def _cbind(call: FunctionCall) -> Vector:
    check_size(call.scope.table.n, len(call.rest), call.text)
    columns = []
    names = []
    for x, (key, node) in zip(call.others(), call.rest, strict=True):
        if not x.per_row:
            raise call.error(f"{node.text} is not a column")
        columns.append(as_numbers(x, node.text))
        names.append(key or (node.value if node.kind == "name" else ""))
    return Vector("matrix", np.array(columns).T, tuple(names)) if len(names) > 1 else Vector("number", columns[0])


_MATHEMATICAL: dict[str, np.ufunc] = {
    name: getattr(np, name)
    for name in "log2 log10 log1p exp expm1 sqrt abs sign floor trunc sin cos tan tanh".split()  # noqa: SIM905
}
_MATHEMATICAL |= {f"np.{name}": function for name, function in _MATHEMATICAL.items()}
_MATHEMATICAL |= {f"np.{name}": getattr(np, name) for name in ("log", "ceil", "square", "cbrt", "absolute", "arctan")}
_MATHEMATICAL |= {"ceiling": np.ceil, "atan": np.arctan}

FUNCTIONS = {
    **{name: Function("x", partial(_mathematical, function)) for name, function in _MATHEMATICAL.items()},
    "I": Function("x", lambda call: call.vector("x")),
    "log": Function("x base", _log),
    **dict.fromkeys(("round", "np.round"), Function("x digits", _round)),
    **dict.fromkeys(("pmin", "np.minimum"), Function("... na.rm", partial(_extreme, np.minimum, np.fmin))),
    **dict.fromkeys(("pmax", "np.maximum"), Function("... na.rm", partial(_extreme, np.maximum, np.fmax))),
    "np.power": Function("x y", _power),
    "np.clip": Function("x min max", _clip),
    **dict.fromkeys(("ifelse", "np.where"), Function("test yes no", _ifelse)),
    **dict.fromkeys(("is.na", "np.isnan"), Function("x", _is_na)),
    **dict.fromkeys(("as.numeric", "as.double"), Function("x", _as_numeric)),
    "as.integer": Function("x", _as_integer),
    "as.logical": Function("x", _as_logical),
    "as.character": Function("x", _as_character),
    "as.Date": Function("x", lambda call: as_dates(call.vector("x"), call.node("x").text)),
    "c": Function("...", _concatenate),
    "seq": Function("from to by length.out", _seq),
    "cbind": Function("...", _cbind),
}
