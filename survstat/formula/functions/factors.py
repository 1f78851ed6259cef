"""Functions that make or rearrange categories, and the specials strata, cluster and offset."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise, product
from math import prod

import numpy as np
import pandas as pd

from survstat._util.errors import InputError
from survstat.data.columns import CATEGORICAL, Vector, categorize, drop_unused, from_codes, list_some, positions_in
from survstat.data.status import means_no_event
from survstat.formula.call import Function, FunctionCall, as_numbers
from survstat.formula.limits import MAX_COLUMNS

_CONTRASTS = {"treatment": "treatment", "sas": "last", "sum": "sum", "helmert": "helmert", "poly": "poly"}
_WIDENING = 1000  # as in R, equal intervals reach past each end by the range over this
_MOST_DIGITS = 17  # that tell any two floats apart


def _column(call: FunctionCall, name: str = "x") -> Vector:
    x = call.vector(name)
    if x.kind == "matrix":
        raise call.error(f"{call.node(name).text} has several columns, where one is needed")
    return x


def _with_levels(call: FunctionCall, keep_unused: bool) -> Vector:
    """The argument x as a factor, with the levels that were given or else those found at the fit."""
    x = categorize(_column(call))
    kind = "ordered" if x.kind == "ordered" else "factor"
    if "levels" in call:
        levels = tuple(call.strings("levels"))
        if len(set(levels)) < len(levels):
            raise call.error("levels has a repeated value")
        return Vector(kind, positions_in(x.levels, levels)[x.values], levels, x.per_row, chosen=True)
    found = x if keep_unused and x.kind != "text" else drop_unused(x)
    # The key differs from the call's own text, under which the levels after relabelling may be kept.
    levels = call.scope.learn_levels(f"x in {call.text}", lambda: found.levels, x)
    codes = call.scope.recode(x, levels, call.node("x").text).values
    chosen = x.chosen and levels[:1] == x.levels[:1]
    return Vector(kind, codes, levels, x.per_row, chosen=chosen, stored_order=x.stored_order)


def _factor(call: FunctionCall, ordered: bool = False, keep_unused: bool = False) -> Vector:
    x = _with_levels(call, keep_unused)
    labels: Sequence[str] = x.levels
    if "labels" in call:
        labels = call.strings("labels")
        if len(labels) == 1 and len(x.levels) > 1:
            labels = [f"{labels[0]}{i + 1}" for i in range(len(x.levels))]
        if len(labels) != len(x.levels):
            raise call.error(f"there are {len(labels)} labels for the levels {list_some(x.levels)}")
    ordered = call.flag("ordered", ordered or x.kind == "ordered")
    chosen = x.chosen or ("labels" in call and any(map(means_no_event, x.levels[:1])))
    result = from_codes("ordered" if ordered else "factor", x.values, labels, x.per_row)
    return result._replace(chosen=chosen, stored_order=x.stored_order)


def _add_na(call: FunctionCall) -> Vector:
    x = _with_levels(call, keep_unused=True)
    return from_codes(x.kind, np.where(x.values < 0, len(x.levels), x.values), [*x.levels, "NA"], x.per_row)


def _find_level(call: FunctionCall, name: str, levels: tuple[str, ...], by_position: bool) -> int:
    """The position of the level that an argument names. In R's functions, a number counts the levels from 1."""
    if by_position and call.constant(name).kind == "number":
        return call.whole(name, 1, 1, len(levels)) - 1
    level = call.string(name)
    if level not in levels:
        raise call.error(f"{level!r} is not one of the levels, which are {list_some(levels)}")
    return levels.index(level)


def _relevel(call: FunctionCall) -> Vector:
    if _column(call).kind not in ("text", "factor"):
        raise call.error("it needs text or unordered categories; wrap the variable in factor(..., ordered = FALSE)")
    x = _with_levels(call, keep_unused=True)
    first = _find_level(call, "ref", x.levels, by_position=True)
    levels = (x.levels[first], *x.levels[:first], *x.levels[first + 1 :])
    return call.scope.recode(x, levels, call.text)._replace(chosen=True, stored_order=False)


def _contrast(call: FunctionCall) -> Vector:
    """C(x, contrast), in R's spellings and in those of patsy and formulaic."""
    x = _with_levels(call, keep_unused=True)
    name = "poly" if x.kind == "ordered" and "base" not in call else "treatment"
    base = 0
    if "contr" in call:
        node = call.node("contr")
        spelling = node.value if node.kind in ("name", "string", "call") else node.text
        name = _CONTRASTS.get(spelling.removeprefix("contr.").lower(), "")
        if not name:
            raise call.error("the contrast must be contr.treatment, contr.sum, contr.helmert, contr.poly or contr.SAS")
        if node.kind == "call":
            parameters = "reference base" if spelling == "Treatment" else "n base" if name == "treatment" else "n"
            options = FunctionCall(node, parameters, call.scope, call.evaluate)
            for option in options.nodes:
                if option != "n" or (name == "treatment" and options.constant("n").kind == "text"):
                    base = _find_level(options, option, x.levels, by_position=spelling != "Treatment")
                elif options.number("n", 0) != len(x.levels):
                    raise call.error(f"{node.text} does not match the {len(x.levels)} levels")
    if "base" in call:
        if name != "treatment":
            raise call.error("base applies only to treatment contrasts")
        base = _find_level(call, "base", x.levels, by_position=True)
    return x._replace(contrast=("treatment", len(x.levels) - 1) if name == "last" else (name, base))


def _even_breaks(call: FunctionCall, count: int, values: np.ndarray) -> np.ndarray:
    low = values.min()
    high = values.max()
    if low == high and call.scope.fold is None:
        raise InputError(f"in {call.text}: {call.node('x').text} is constant")
    breaks = np.linspace(low, high, count + 1)
    breaks[[0, -1]] += np.array([-1, 1]) * (high - low) / _WIDENING
    return breaks


def _interval_labels(breaks: np.ndarray, digits: int, right: bool, closed_end: bool) -> tuple[str, ...]:
    for precision in range(digits, _MOST_DIGITS + 1):
        ends = [f"{value + 0.0:.{precision}g}".replace("inf", "Inf") for value in breaks]
        if len(set(ends)) == len(ends):
            break
    labels = [f"({a},{b}]" if right else f"[{a},{b})" for a, b in pairwise(ends)]
    if closed_end:
        end = 0 if right else -1
        labels[end] = f"[{labels[end][1:-1]}]"
    return tuple(labels)


def _cut(call: FunctionCall) -> Vector:
    x = call.numbers("x")
    breaks = np.sort(as_numbers(call.constant("breaks"), f"breaks in {call.text}"))
    if len(breaks) == 1:
        count = call.whole("breaks", 2, 2, MAX_COLUMNS)
        breaks = call.learn("breaks", x, partial(_even_breaks, call, count), count + 1)
    if not 2 <= len(breaks) <= MAX_COLUMNS + 1 or np.isnan(breaks).any():
        raise call.error(f"breaks must be a number of intervals, or 2 to {MAX_COLUMNS:,} cut points with none missing")
    # Quantiles may tie within a fold, which only leaves an interval empty.
    if call.scope.fold is None and not (breaks[1:] > breaks[:-1]).all():
        raise call.error(f"the breaks are not distinct: {list_some(breaks)}")
    right = call.flag("right", True)
    closed_end = call.flag("include.lowest", False)
    count = len(breaks) - 1
    codes = np.searchsorted(breaks, x.values, side="left" if right else "right") - 1
    if closed_end:
        codes[x.values == breaks[0 if right else -1]] = 0 if right else count - 1
    codes[codes == count] = -1

    if "labels" not in call:
        digits = call.whole("dig.lab", 3, 1, _MOST_DIGITS)
        compute = partial(_interval_labels, breaks, digits, right, closed_end)
        labels: Sequence[str] = call.scope.learn_levels(f"intervals of {call.text}", compute)
    elif call.constant("labels").kind == "logical" and not call.flag("labels", True):
        return x._replace(values=np.where(codes < 0, np.nan, codes + 1))
    else:
        labels = call.strings("labels")
    if len(labels) != count:
        raise call.error(f"there are {len(labels)} labels for {count} intervals")
    return from_codes("ordered" if call.flag("ordered_result", False) else "factor", codes, labels, x.per_row)


def cross(factors: Sequence[Vector], separator: str, last_slowest: bool = False) -> Vector:
    """The combinations of levels that occur, by default in the order in which the first factor varies slowest."""
    if len(factors) == 1:
        return drop_unused(Vector("factor", factors[0].values, factors[0].levels))
    present = np.flatnonzero(np.logical_and.reduce([x.values >= 0 for x in factors]))
    combined = np.zeros(len(present), dtype=np.intp)
    for x in reversed(factors) if last_slowest else factors:
        # Renumbering at each step keeps the codes below rows x levels, however many factors there are.
        combined, distinct = pd.factorize(combined * len(x.levels) + x.values[present], sort=True)
    examples = np.empty(len(distinct), dtype=np.intp)
    examples[combined] = present
    parts = [[x.levels[code] for code in x.values[examples].tolist()] for x in factors]
    codes = np.full(len(factors[0].values), -1)
    codes[present] = combined
    return from_codes("factor", codes, [separator.join(labels) for labels in zip(*parts, strict=True)])


def _crossed_arguments(call: FunctionCall) -> list[tuple[Vector, bool]]:
    """Each argument with its levels frozen, and whether it was categorical to begin with."""
    arguments = []
    for x, (_, node) in zip(call.others(), call.rest, strict=True):
        if not x.per_row or x.kind == "matrix":
            raise call.error(f"{node.text} is not a single column")
        arguments.append((call.scope.freeze_levels(x, node.text), x.kind in CATEGORICAL))
    return arguments


def _interaction(call: FunctionCall) -> Vector:
    factors = [x for x, _ in _crossed_arguments(call)]
    separator = call.string("sep", ".")
    x = cross(factors, separator, last_slowest=True)
    if call.flag("drop", False):
        return call.scope.freeze_levels(x, call.text)
    if prod(len(factor.levels) for factor in factors) > MAX_COLUMNS:
        raise call.error(f"it has more than {MAX_COLUMNS:,} levels; add drop = TRUE to keep those that occur")
    combinations = product(*(factor.levels for factor in reversed(factors)))
    return call.scope.recode(x, tuple(dict.fromkeys(separator.join(c[::-1]) for c in combinations)), call.text)


def _strata(call: FunctionCall) -> Vector:
    arguments = _crossed_arguments(call)
    all_categorical = all(categorical for _, categorical in arguments)
    short = call.flag("shortlabel", all_categorical and not any(key for key, _ in call.rest))
    factors: list[Vector] = []
    for (x, _), (key, node) in zip(arguments, call.rest, strict=True):
        codes = x.values
        labels = list(x.levels)
        if call.flag("na.group", False):
            codes = np.where(codes < 0, len(labels), codes)
            labels = [*labels, "NA"]
        if not short:
            # R pads the labels of every variable but the first to a common width.
            width = max(map(len, x.levels), default=0) if factors else 0
            name = key or (node.value if node.kind == "name" else node.text)
            labels = [f"{name}={text:<{width}}" for text in labels]
        factors.append(from_codes("factor", codes, labels))
    return cross(factors, call.string("sep", ", "))


FUNCTIONS = {
    "factor": Function("x levels labels ordered", _factor),
    "ordered": Function("x levels labels", partial(_factor, ordered=True)),
    "as.factor": Function("x", partial(_factor, keep_unused=True)),
    "as.ordered": Function("x", partial(_factor, ordered=True, keep_unused=True)),
    "droplevels": Function("x", _factor),
    "addNA": Function("x", _add_na),
    "relevel": Function("x ref", _relevel),
    "C": Function("x contr base levels", _contrast),
    "cut": Function("x breaks labels include.lowest right dig.lab ordered_result", _cut),
    "interaction": Function("... drop sep", _interaction),
}
SPECIAL_FUNCTIONS = {
    "strata": Function("... na.group shortlabel sep", _strata),
    "cluster": Function("x", _column),
    "offset": Function("x", lambda call: call.numbers("x")),
}
