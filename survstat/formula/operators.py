"""R's operators inside calls. Arithmetic is in float64, and logic has three values: TRUE, FALSE and NA."""

import numpy as np
import pandas as pd

from survstat._util.errors import FormulaError
from survstat.data.columns import (
    CATEGORICAL,
    Vector,
    as_vector,
    categorize,
    collation_key,
    list_some,
    positions_in,
    true_zeros,
)
from survstat.data.text import respelling
from survstat.formula.call import as_numbers, check_lengths
from survstat.formula.limits import MAX_CONSTANT
from survstat.formula.scope import Scope, constant

_ARITHMETIC: dict[str, np.ufunc] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "%%": np.mod,
    "%/%": np.floor_divide,
}
_COMPARISONS: dict[str, np.ufunc] = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}

_FUZZ = 1e-10  # of a step, so that rounding does not cost a sequence its last value

Names = tuple[str, str]  # the text of the left and the right operand


def truth(x: Vector, name: str) -> np.ndarray:
    """1 for TRUE, 0 for FALSE, NaN for NA."""
    return np.abs(np.sign(true_zeros(as_numbers(x, name))))


def unary(operator: str, x: Vector, name: str) -> Vector:
    if operator == "!":
        return Vector("logical", 1 - truth(x, name), per_row=x.per_row)
    values = as_numbers(x, name)
    return Vector("number", -values if operator == "-" else values, per_row=x.per_row)


def binary(operator: str, a: Vector, b: Vector, names: Names, text: str, scope: Scope) -> Vector:
    if operator == "%in%":
        return Vector("logical", _is_in(a, b, names).astype(np.float64), per_row=a.per_row)
    if operator == ":":
        if any(x.per_row or x.kind != "number" or len(x.values) != 1 for x in (a, b)):
            raise FormulaError(f"inside a call, {text} needs two single numbers; to cross factors use interaction()")
        start = a.values[0]
        stop = b.values[0]
        return sequence(start, stop, 1 if stop >= start else -1, text)
    per_row = check_lengths([a, b], text)
    if operator in _COMPARISONS:
        left, right = _comparable(operator, a, b, names, scope)
        values = np.where(np.isnan(left) | np.isnan(right), np.nan, _COMPARISONS[operator](left, right))
        return Vector("logical", values, per_row=per_row)
    if operator in ("&", "|"):
        left = truth(a, names[0])
        right = truth(b, names[1])
        decisive = float(operator == "|")
        values = np.where((left == decisive) | (right == decisive), decisive, np.maximum(left, right))
        return Vector("logical", values, per_row=per_row)
    values = _ARITHMETIC[operator](as_numbers(a, names[0]), as_numbers(b, names[1]))
    is_date = operator in ("+", "-") and (a.kind == "date") != (b.kind == "date")
    return Vector("date" if is_date else "number", values, per_row=per_row)


def sequence(start: float, stop: float, step: float, text: str) -> Vector:
    steps = np.divide(stop - start, step) if stop != start else 0.0
    if not 0 <= steps < MAX_CONSTANT:
        raise FormulaError(f"{text} must give between 1 and {MAX_CONSTANT:,} values")
    values = start + step * np.arange(int(steps + _FUZZ) + 1)
    return constant(np.minimum(values, stop) if step > 0 else np.maximum(values, stop))


def as_dates(x: Vector, name: str) -> Vector:
    if x.kind not in CATEGORICAL:
        return Vector("date", as_numbers(x, name), per_row=x.per_row)
    dates = pd.to_datetime(list(x.levels), format="ISO8601", utc=True, errors="coerce")
    if dates.hasnans:
        raise FormulaError(
            f"{name} holds {x.levels[int(dates.isna().argmax())]!r}, not a date such as '2020-12-31': "
            "convert it with pd.to_datetime, giving the format"
        )
    return Vector("date", np.append(as_vector(dates, name).values, np.nan)[x.values], per_row=x.per_row)


def _ranks(x: Vector, levels: tuple[str, ...]) -> np.ndarray:
    codes = positions_in(x.levels, levels)[x.values]
    return np.where(codes < 0, np.nan, codes)


def _check_spelling(a: Vector, b: Vector, names: Names) -> None:
    """Refuse to count "Yes " as other than "yes"."""
    for column, given, name in ((a, b, names[0]), (b, a, names[1])):
        if column.kind == "text" and not given.per_row and (pair := respelling(column.levels, given.levels)):
            raise FormulaError(
                f"{name} is compared with {pair[0]!a}, but has {pair[1]!a}: spell them alike, as with "
                f".str.strip().str.lower(), or write factor({name}) if they do differ"
            )


def _comparable(operator: str, a: Vector, b: Vector, names: Names, scope: Scope) -> tuple[np.ndarray, np.ndarray]:
    """Numbers that compare as `a` and `b` do."""
    kinds = {a.kind, b.kind}
    if kinds.isdisjoint(CATEGORICAL) or "matrix" in kinds:
        return true_zeros(as_numbers(a, names[0])), true_zeros(as_numbers(b, names[1]))
    if "date" in kinds:
        return as_dates(a, names[0]).values, as_dates(b, names[1]).values
    _check_spelling(a, b, names)
    a = categorize(a)
    b = categorize(b)
    levels = tuple({*a.levels, *b.levels})
    if operator in ("==", "!="):
        return _ranks(a, levels), _ranks(b, levels)
    if "ordered" in kinds:
        side = 0 if a.kind == "ordered" else 1
        levels = scope.freeze_levels((a, b)[side], names[side]).levels
        for x, name in zip((a, b), names, strict=True):
            if (np.isnan(_ranks(x, levels)) & (x.values >= 0)).any():
                raise FormulaError(f"{name} is not among the levels of {names[side]}: {list_some(levels)}")
    elif kinds == {"text"}:
        levels = tuple(sorted(levels, key=collation_key))
    else:
        raise FormulaError(
            f"{names[0]} {operator} {names[1]} has no meaning for unordered categories, or between text and numbers; "
            "use %in%, an ordered categorical, or a numeric column"
        )
    return _ranks(a, levels), _ranks(b, levels)


def _is_in(a: Vector, b: Vector, names: Names) -> np.ndarray:
    """Never NA: as in R, a missing value is in the set only if the set has one."""
    if a.kind in CATEGORICAL or b.kind in CATEGORICAL:
        _check_spelling(a, b, names)
        a = categorize(a)
        b = categorize(b)
        found = np.isin(positions_in(a.levels, b.levels)[a.values], b.values[b.values >= 0])
    else:
        found = np.isin(true_zeros(as_numbers(a, names[0])), true_zeros(as_numbers(b, names[1])))
    return found | (a.missing() & b.missing().any())
