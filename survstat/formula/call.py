"""A call of a built-in function: R's argument matching, and arguments checked as they are asked for."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from survstat._util.errors import FormulaError, InputError
from survstat.data.columns import CATEGORICAL, Vector
from survstat.data.text import guess_type
from survstat.formula.scope import Scope
from survstat.formula.syntax import Node

Evaluator = Callable[[Node, Scope], Vector]


class Function(NamedTuple):
    parameters: str  # R's, in R's order; "..." collects any number of unnamed or unknown arguments
    run: Callable[["FunctionCall"], Vector]


def as_numbers(x: Vector, name: str) -> np.ndarray:
    """The values of `x` for arithmetic, where TRUE is 1 and a date is a count of days."""
    if x.kind in CATEGORICAL:
        if not x.levels:
            return np.full(len(x.values), np.nan)
        found = guess_type(x.levels)
        raise FormulaError(
            f"{name} holds {x.describe()} (such as {x.levels[0]!r}), where numbers are needed; "
            + (f"it {found.advice}" if found else "if they are meant as numbers, convert it with pd.to_numeric")
        )
    if x.kind == "matrix":
        raise FormulaError(f"{name} has several columns, where one is needed")
    return x.values


def check_lengths(vectors: list[Vector], text: str) -> bool:
    """Whether an operation on `vectors` has a value per row. Only single values are recycled."""
    per_row = any(x.per_row for x in vectors)
    lengths = {len(x.values) for x in vectors if not x.per_row} - {1}
    if len(lengths) + per_row > 1:
        raise FormulaError(
            f"{text} combines {max(lengths):,} values with {'a column' if per_row else 'another number of values'}; "
            "lengths must agree, or be 1. To test for one of several values, use %in%"
        )
    return per_row


def match_arguments(node: Node, parameters: str) -> tuple[dict[str, Node], list[tuple[str, Node]]]:
    """A call's arguments by parameter, and those that "..." collects."""
    nodes: dict[str, Node] = {}
    rest = []
    names = parameters.split()
    leading = names[: names.index("...")] if "..." in names else names
    unnamed = []
    for key, arg in zip(node.keys, node.args, strict=True):
        name = _match(key, names, leading) if key else None
        if name in nodes:
            raise FormulaError(f"in {node.text}: {name} is given twice")
        if name:
            nodes[name] = arg
        elif key and "..." not in names:
            raise FormulaError(f"in {node.text}: {key} is not one of its arguments, which are {', '.join(names)}")
        else:
            unnamed.append((key, arg))
    free = [name for name in leading if name not in nodes]
    for key, arg in unnamed:
        if free and not key:
            nodes[free.pop(0)] = arg
        elif "..." in names:
            rest.append((key, arg))
        else:
            raise FormulaError(f"in {node.text}: too many arguments; it takes {', '.join(names)}")
    return {name: arg for name, arg in nodes.items() if arg.text not in ("NULL", "None")}, rest


class FunctionCall:
    """One call in a formula. Each method evaluates an argument by its parameter's name, and checks what it holds."""

    def __init__(self, node: Node, parameters: str, scope: Scope, evaluate: Evaluator) -> None:
        self.whole_node = node
        self.text = node.text
        self._node = node
        self._names = parameters.split()
        self.scope = scope
        self.evaluate = evaluate
        self.nodes, self.rest = match_arguments(node, parameters)
        self._vectors: dict[str, Vector] = {}  # evaluating an argument twice would double the work at each nesting
        self._pool = node.text  # names the values that `learn` draws on

    def error(self, problem: str) -> FormulaError:
        return FormulaError(f"in {self.text}: {problem}")

    def __contains__(self, name: str) -> bool:
        return name in self.nodes

    def is_null(self, name: str) -> bool:
        """Whether an argument is given by name as NULL, which most functions take for leaving it out."""
        return name not in self and any(_match(key, self._names, self._names) == name for key in self._node.keys if key)

    def node(self, name: str) -> Node:
        if name not in self.nodes:
            raise self.error(f"the argument {name} is missing")
        return self.nodes[name]

    def vector(self, name: str) -> Vector:
        if name not in self._vectors:
            self._vectors[name] = self.evaluate(self.node(name), self.scope)
        return self._vectors[name]

    def numbers(self, name: str) -> Vector:
        x = self.vector(name)
        return Vector("number", as_numbers(x, self.nodes[name].text), per_row=x.per_row)

    def others(self) -> list[Vector]:
        """The arguments collected by "...", of which there must be one at least."""
        if not self.rest:
            raise self.error("it needs an argument")
        return [self.evaluate(node, self.scope) for _, node in self.rest]

    def constant(self, name: str) -> Vector:
        if name not in self._vectors:
            what = f"in {self.text}: {name}"
            self._vectors[name] = evaluate_constant(self.node(name), self.scope, self.evaluate, what)
        return self._vectors[name]

    def finite(self, name: str, count: int | None = None) -> np.ndarray:
        x = self.constant(name)
        if x.kind in CATEGORICAL or not np.isfinite(x.values).all() or count not in (None, len(x.values)):
            wanted = {None: "finite numbers", 1: "one finite number"}.get(count, f"{count} finite numbers")
            raise self.error(f"{name} must be {wanted}")
        return x.values

    def number(self, name: str, default: float) -> float:
        return float(self.finite(name, 1)[0]) if name in self else default

    def whole(self, name: str, default: int, least: int, most: int) -> int:
        value = self.number(name, default)
        if value != int(value) or not least <= value <= most:
            raise self.error(f"{name} must be a whole number from {least:,} to {most:,}")
        return int(value)

    def flag(self, name: str, default: bool) -> bool:
        if name not in self:
            return default
        x = self.constant(name)
        if x.kind in CATEGORICAL or x.values.tolist() not in ([0], [1]):
            raise self.error(f"{name} must be TRUE or FALSE")
        return bool(x.values[0])

    def strings(self, name: str) -> list[str]:
        texts = self.constant(name).strings().tolist()
        if None in texts:
            raise self.error(f"{name} has a missing value")
        return texts

    def string(self, name: str, default: str | None = None) -> str:
        texts = self.strings(name) if name in self or default is None else [default]
        if len(texts) != 1:
            raise self.error(f"{name} must be a single value")
        return texts[0]

    def training(self, x: Vector) -> np.ndarray:
        """The table's finite training values of `x`."""
        values = x.values[self.scope.fold] if x.per_row and self.scope.fold is not None else x.values
        return values[np.isfinite(values)]

    def total(self, x: Vector, term: Callable[[np.ndarray], np.ndarray]) -> tuple[float, float]:
        """The sum of term(values) over all the training values of `x`, and their number."""
        values = self.training(x)
        sums = np.array([term(values).sum(), len(values)])
        total, count = self.scope.total(self.text, sums) if x.per_row else sums
        return total, count

    def mean(self, x: Vector) -> float:
        total, count = self.total(x, lambda values: values)
        return total / count

    def spanning(self, x: Vector, stretches: int) -> Vector:
        """`x`, or only its values in the subset if that has none in some of so many stretches between quantiles."""
        scope = self.scope
        if scope.unused is None or not x.per_row:
            return x
        values = scope.pooled(self._pool, self.training(x))
        if not len(values):
            return x
        chosen = x._replace(values=np.where(scope.unused, np.nan, x.values))
        places = np.quantile(values, np.arange(1, stretches) / stretches).searchsorted(self.training(chosen))
        counts = scope.total(self.text, np.bincount(places, minlength=stretches))
        if counts.all() or not counts.any():
            return x
        self._pool = f"subset of {self.text}"
        return chosen

    def learn(self, name: str, x: Vector, compute: Callable[[np.ndarray], Any], size: int) -> np.ndarray:
        """`size` numbers computed from the finite training values of `x`, and the same ever after.

        If the data is in parts, `compute` gets their extremes and quantiles. For sums it must use `total` or `mean`.
        """
        scope = self.scope
        learnt = scope.memory.numbers.get(self.text, {}).get(name)
        if learnt is None and (scope.fitting or scope.fold is not None or not x.per_row):
            values = scope.pooled(self._pool, self.training(x)) if x.per_row else self.training(x)
            if not len(values):
                raise InputError(f"in {self.text}: every value is missing")
            learnt = np.array(compute(values), dtype=np.float64, ndmin=1)
            if not np.isfinite(learnt).all():
                raise InputError(f"in {self.text}: the values are too few or too large to give its {name}")
            if x.per_row:
                scope.memory.numbers.setdefault(self.text, {})[name] = learnt
        if learnt is None or len(learnt) != size:
            raise InputError(f"the model has no valid record of the {name} of {self.text}")
        return learnt


def evaluate_constant(node: Node, scope: Scope, evaluate: Evaluator, what: str) -> Vector:
    x = scope.lookup(node.value, as_constant=True) if node.kind == "name" else evaluate(node, scope)
    if x.per_row:
        raise FormulaError(f"{what} must be a constant, but {node.text} has a value for each row")
    return x


def _match(key: str, names: list[str], leading: list[str]) -> str | None:
    """As in R, a parameter before "..." may be abbreviated. `_` may stand for `.`, and case is ignored."""
    key = key.replace("_", ".").lower()
    matches = [name for name in names if name != "..." and name.replace("_", ".").lower() == key]
    matches = matches or [name for name in leading if name.replace("_", ".").lower().startswith(key)]
    return matches[0] if len(matches) == 1 else None
