"""What `tt=` may be: text, a function, or by default the odds of the rank among those at risk."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from survstat._util.errors import InputError
from survstat.formula import Design
from survstat.formula.frame import model_frame
from survstat.formula.scope import if_picklable
from survstat.formula.syntax import ONE, Formula, Node, call_node, chain_node, parse_expression, walk
from survstat.results.saving import Reader, require

TimeTransform = str | Callable[..., Any]

_AGREEMENT = 1e-9  # between two calls of a function on the same values, relative to the largest result


class Members(Protocol):
    """Pairs of a row and a time."""

    def __len__(self) -> int: ...

    def by_row(self, values: np.ndarray) -> np.ndarray:
        """For each pair, its row's value."""

    def by_time(self, values: np.ndarray) -> np.ndarray:
        """For each pair, its time's value."""


@dataclass(frozen=True)
class Grid:
    """Each of some rows at each of some times, row after row."""

    rows: np.ndarray
    times: np.ndarray

    def __len__(self) -> int:
        return len(self.rows) * len(self.times)

    def by_row(self, values: np.ndarray) -> np.ndarray:
        return values[self.rows].repeat(len(self.times))

    def by_time(self, values: np.ndarray) -> np.ndarray:
        return np.tile(values[self.times], len(self.rows))


class Inputs(NamedTuple):
    """A column and the case weights, by row, and the times of the risk sets."""

    x: np.ndarray
    times: np.ndarray
    weights: np.ndarray | None = None


Filler = Callable[[Members, np.ndarray], None]  # writes the transform of some members, as columns x members


class Transform(ABC):
    """A function of a column and of time, which makes a column for each of its `suffixes`.

    It is `pointwise` if a row's value does not depend on the others at risk, so that a new row has one.
    """

    text: str
    suffixes: tuple[str, ...]
    pointwise: bool

    @abstractmethod
    def bound(self, inputs: Inputs) -> Filler:
        """The transform of these inputs, with all done that need not be done for each member."""

    @abstractmethod
    def to_json(self) -> dict[str, Any]:
        """What a saved model keeps."""


@dataclass(frozen=True, eq=False)
class TextTransform(Transform):
    """An expression in x and t, as a product of `parts`. One in x or t alone is evaluated once a row or a time."""

    text: str
    parts: tuple[Design, ...]
    pointwise = True

    @classmethod
    def of(cls, text: str, inputs: Inputs, sample: Members) -> TextTransform:
        """Learn knots and the like: those in t alone from the event times, and those in both from a `sample`."""
        tables = {
            ("x",): {"x": inputs.x},
            ("t",): {"t": inputs.times},
            ("t", "x"): {"x": sample.by_row(inputs.x), "t": sample.by_time(inputs.times)},
        }
        with _naming(text, inputs.times):
            parts = [
                model_frame(_as_term(product), tables[names], fitter="tt", left_side=False).design
                for names, product in _products(text).items()
            ]
            if sum(len(part.names) > 1 for part in parts) > 1:
                raise InputError("only one of its factors may have several columns")
        return cls(text, tuple(parts))

    @property
    def suffixes(self) -> tuple[str, ...]:  # type: ignore[override]
        widest = max(self.parts, key=lambda part: len(part.names))
        return ("",) if len(widest.names) == 1 else tuple(name.removeprefix(widest.terms[0]) for name in widest.names)

    def bound(self, inputs: Inputs) -> Filler:
        factors = [self._factor(part, inputs) for part in self.parts]

        def fill(members: Members, out: np.ndarray) -> None:
            first, *others = (factor(members) for factor in factors)
            np.multiply(first, others.pop() if others else 1.0, out=out)
            for other in others:
                out *= other

        return fill

    def _factor(self, part: Design, inputs: Inputs) -> Callable[[Members], np.ndarray]:
        def columns(**table: np.ndarray) -> np.ndarray:
            with _naming(self.text, inputs.times):
                return part.apply(table).x.T

        def stacked(expand: Callable[[np.ndarray], np.ndarray], values: np.ndarray) -> np.ndarray:
            return expand(values[0]) if len(values) == 1 else np.array([expand(column) for column in values])

        if part.variables == ["x"]:
            of_rows = columns(x=inputs.x)
            return lambda members: stacked(members.by_row, of_rows)
        if part.variables == ["t"]:
            of_times = columns(t=inputs.times)
            return lambda members: stacked(members.by_time, of_times)
        return lambda members: columns(x=members.by_row(inputs.x), t=members.by_time(inputs.times))

    def to_json(self) -> dict[str, Any]:
        return {"text": self.text, "parts": [part.to_dict() for part in self.parts]}


@contextmanager
def _naming(text: str, times: np.ndarray) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        cure = ". A log needs times above 0: shift them, as in log(t + 1)" if "log" in text and times.min() <= 0 else ""
        raise InputError(f"in tt={text!r}, where x is the column and t the times: {error}{cure}") from None


def _as_term(node: Node) -> str:
    return Formula(None, call_node("I", [node])).text


def _products(text: str) -> dict[tuple[str, ...], Node]:
    """The factors of a product, multiplied together according to which of x and t they have."""
    node = parse_expression(text)
    factors = [("*", node)]
    if node.kind == "chain" and node.value[0] in ("*", "/"):
        factors = list(zip(("*", *node.value), node.args, strict=True))
    products: dict[tuple[str, ...], Node] = {}
    constants = []
    for operator, factor in factors:
        names = tuple(sorted({part.value for part in walk(factor) if part.kind == "name"} & {"x", "t"}))
        if not names:
            constants.append((operator, factor))
        elif names in products or operator == "/":
            products[names] = chain_node(products.get(names, ONE), [(operator, factor)])
        else:
            products[names] = factor
    with_x = [names for names in products if "x" in names]
    if not with_x:
        raise InputError('it must use x, as "x * log(t)" does')
    products[with_x[0]] = chain_node(products[with_x[0]], constants)
    return products


@dataclass(frozen=True, eq=False)
class FunctionTransform(Transform):
    """A function of (x, t, riskset, weights), or of the first two or three. A pickle leaves out a lambda."""

    text: str
    function: Callable[..., Any] | None
    n_arguments: int = 4
    suffixes: tuple[str, ...] = ("",)
    pointwise: bool = False

    @classmethod
    def of(cls, function: Callable[..., Any], inputs: Inputs, sample: Members) -> FunctionTransform:
        """Try the function on a `sample` of whole risk sets, to see what it makes, and what that depends on."""
        trial = cls(getattr(function, "__name__", "function"), function, _count_arguments(function))
        arguments = _arguments(inputs, sample, 4)
        table = trial._call([values.copy() for values in arguments])
        values = _columns(table, len(sample))

        def agrees(chosen: np.ndarray) -> bool:
            alone = _columns(trial._call([each[chosen] for each in arguments]), len(chosen))
            tolerance = _AGREEMENT * np.abs(np.nan_to_num(values, posinf=0, neginf=0)).max()
            return len(alone) == len(values) and np.allclose(alone, values[:, chosen], 0, tolerance, equal_nan=True)

        riskset = arguments[2]
        if not all(agrees(np.flatnonzero(riskset == k)) for k in riskset[[0, -1]]):
            raise InputError(
                "the function in tt= gets a few risk sets at a time, but its values for one depend on the others. Give "
                'it fixed knots and centres, or use text such as "x * ns(t, 3)", whose knots are learnt once'
            )
        by_size = arguments[0].argsort(kind="stable")
        pointwise = all(agrees(np.sort(half)) for half in np.array_split(by_size, min(2, len(by_size))))
        suffixes = [str(j + 1) for j in range(len(values))] if len(values) > 1 else [""]
        if isinstance(table, pd.DataFrame) and len(values) > 1 and table.columns.inferred_type == "string":
            suffixes = list(table.columns) if table.columns.is_unique else suffixes
        return cls(trial.text, function, trial.n_arguments, tuple(suffixes), pointwise)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.text, if_picklable(self.function), self.n_arguments, self.suffixes, self.pointwise)

    def _call(self, arguments: Sequence[np.ndarray]) -> Any:
        if self.function is None:
            raise InputError('the function in tt= could not be pickled: fit with text, such as tt="x * log(t)"')
        try:
            with np.errstate(all="ignore"):
                return self.function(*arguments[: self.n_arguments])
        except Exception as error:
            raise InputError(f"the function in tt= failed: {type(error).__name__}: {error}") from error

    def bound(self, inputs: Inputs) -> Filler:
        def fill(members: Members, out: np.ndarray) -> None:
            values = _columns(self._call(_arguments(inputs, members, self.n_arguments)), len(members))
            if len(values) != len(out):
                raise InputError("the function in tt= must always return the same number of columns")
            out[:] = values

        return fill

    def to_json(self) -> dict[str, Any]:
        if self.function is not rank_odds:
            raise InputError('a function in tt= cannot be saved: fit with text, such as tt="x * log(t)"')
        return {"text": self.text}


def _count_arguments(function: Callable[..., Any]) -> int:
    """How many of the four it is given: all that it has room for, but none that would replace a default."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return 2
    if any(each.kind is each.VAR_POSITIONAL for each in parameters):
        return 4
    positional = [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    return min(max(sum(each.default is each.empty for each in positional), 2), 4)


def _arguments(inputs: Inputs, members: Members, count: int) -> list[np.ndarray]:
    arguments = [members.by_row(inputs.x), members.by_time(inputs.times)]
    if count > 2:
        arguments.append(members.by_time(np.arange(len(inputs.times), dtype=np.int32)))
        weights = inputs.weights
        arguments.append(np.broadcast_to(1.0, len(members)) if weights is None else members.by_row(weights))
    return arguments


def _columns(result: Any, length: int) -> np.ndarray:
    """What a function returned, as columns x members."""
    try:
        values = np.asarray(result, dtype=float)
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.ndim not in (1, 2) or len(values) != length or not values.size:
        raise InputError("the function in tt= must return a number, or a row of numbers, for each value of x")
    return values.reshape(length, -1).T


def rank_odds(x: np.ndarray, t: np.ndarray, riskset: np.ndarray) -> np.ndarray:
    """R's default: (r - 1/2) / (n - r + 1/2), where r is the mid-rank of x among the n at risk."""
    odds = np.empty(len(x))
    edges = [0, *(np.flatnonzero(np.diff(riskset)) + 1).tolist(), len(x)]
    for span in map(slice, edges[:-1], edges[1:]):
        _, value, counts = np.unique(x[span], return_inverse=True, return_counts=True)
        below = counts.cumsum() - counts / 2
        odds[span] = (below / (len(value) - below))[value]
    return odds


RANK_ODDS = FunctionTransform("odds of the rank among those at risk", rank_odds, 3)


def read_transforms(tt: object, n_terms: int) -> list[TimeTransform | None]:
    """What `tt=` gives for each term. None is the default."""
    given: list[Any] = list(tt) if isinstance(tt, list | tuple) else [tt]
    if tt is not None and not all(isinstance(each, str) or callable(each) for each in given):
        raise InputError('tt must be text such as "x * log(t)", a function of (x, t, ...), or a list of them')
    if len(given) not in (1, n_terms):
        raise InputError(f"tt has {len(given)} transforms, but the formula has {n_terms} tt(): give one, or one each")
    return given * (n_terms // len(given))


def learn(given: TimeTransform | None, inputs: Inputs, sample: Members) -> Transform:
    """The transform of one column."""
    if given is None:
        return RANK_ODDS
    if isinstance(given, str):
        return TextTransform.of(given, inputs, sample)
    return FunctionTransform.of(given, inputs, sample)


def from_json(raw: Any, file: Reader) -> Transform:
    """A transform from its `to_json`, checked."""
    require(isinstance(raw, dict) and isinstance(raw["text"], str), "its time transform is not one")
    if "parts" not in raw:
        require(raw["text"] == RANK_ODDS.text, "its time transform is not a known one")
        return RANK_ODDS
    parts = tuple(Design.from_dict(part) for part in raw["parts"])
    for part in parts:
        known = set(part.variables) in ({"x"}, {"t"}, {"x", "t"})
        require(known and len(part.terms) == 1 and part.names, "its time transform is not of x and t")
    require(parts and sum(len(part.names) > 1 for part in parts) < 2, "its time transform has the wrong factors")
    return TextTransform(raw["text"], parts)
