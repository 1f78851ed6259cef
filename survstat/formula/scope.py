"""Where the names in a formula are looked up, and what a fit remembers so that new data is treated alike."""

import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from survstat._util.errors import FormulaError, InputError, warn
from survstat.data.columns import (
    CATEGORICAL,
    Vector,
    as_vector,
    categorize,
    describe_kind,
    list_some,
    name_row,
    positions_in,
    require_one_order,
)
from survstat.data.surv_reading import MissingnessChecks
from survstat.data.table import Table
from survstat.formula.unseen import Unseen


class MissingFunctionError(FormulaError):
    """A function that the fit took from env= is no longer at hand."""


class UnseenLevelError(InputError):
    """New data has a level that the fit did not see, in the rows that `rows` marks."""

    def __init__(self, message: str, rows: np.ndarray | None = None) -> None:
        super().__init__(message)
        self.rows = rows


def constant(value: float | np.ndarray | list[float], kind: str = "number") -> Vector:
    return Vector(kind, np.array(value, dtype=np.float64, ndmin=1), per_row=False)


# Unlike TRUE and Inf, these are ordinary names, which a column may take over.
_PREDEFINED = {
    **dict.fromkeys(("T", "True"), constant(1, "logical")),
    **dict.fromkeys(("F", "False"), constant(0, "logical")),
    **dict.fromkeys(("pi", "np.pi"), constant(np.pi)),
    "np.e": constant(np.e),
    "np.inf": constant(np.inf),
    "np.nan": constant(np.nan),
}


@dataclass
class Memory:
    """All that one side of a formula took from the training data and from env. It holds no rows."""

    columns: dict[str, str] = field(default_factory=dict)  # the kind of each variable that has a value per row
    constants: dict[str, Vector] = field(default_factory=dict)
    numbers: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)  # knots and the like, by call
    levels: dict[str, tuple[str, ...]] = field(default_factory=dict)  # by expression
    functions: dict[str, Callable[..., Any] | None] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        # A fit must pickle even if it used a lambda, which then has to come through env= again.
        return {**vars(self), "functions": {name: if_picklable(f) for name, f in self.functions.items()}}


def if_picklable(function: Callable[..., Any] | None) -> Callable[..., Any] | None:
    try:
        pickle.dumps(function)
    except (pickle.PicklingError, AttributeError, TypeError):
        return None
    return function


def check_env(env: object) -> Mapping[str, Any]:
    if env is not None and not isinstance(env, Mapping):
        raise InputError(f"env must be a dict from names to values, not {type(env).__name__}")
    return env or {}


@dataclass
class Scope(MissingnessChecks):
    """One pass over one table.

    A fit (`fitting`) fills the memory, and later passes only read it. The exception is a fold of a cross-validation,
    which keeps the levels but learns the numbers again from the rows in `fold`.
    """

    table: Table
    env: Mapping[str, Any]
    memory: Memory
    fitting: bool = False
    fold: np.ndarray | None = None
    coerce: bool = True  # whether columns must be of the kinds that they were at the fit
    unused: np.ndarray | None = None  # at the fit, the rows that a subset leaves out
    unseen: Unseen | None = None  # if given, a new level is recorded there and becomes a missing value
    _vectors: dict[str, Vector] = field(default_factory=dict)

    def row(self, faulty: np.ndarray) -> str:
        return name_row(int(np.argmax(faulty)), self.table.index)

    def warn(self, message: str) -> None:
        if self.fold is None:  # the fit itself has already warned
            warn(message)

    def lookup(self, name: str, as_constant: bool = False) -> Vector:
        """A column, else an entry of env. `as_constant` decides the case of a vector just as long as the table."""
        if name not in self._vectors:
            self._vectors[name] = self._discover(name, as_constant) if self.fitting else self._recall(name)
        return self._vectors[name]

    def _discover(self, name: str, as_constant: bool) -> Vector:
        if name in self.table:
            vector = self.table.column(name)
        elif self._in_env(name) is not None:
            vector = self._outside(name)
            if as_constant or not vector.per_row or vector.length != self.table.n:
                if vector.kind == "matrix":
                    raise self._wrong_length(name, vector)
                kind = "text" if vector.kind in CATEGORICAL else vector.kind
                self.memory.constants[name] = Vector(kind, vector.values.copy(), vector.levels, per_row=False)
                return self.memory.constants[name]
        elif name in _PREDEFINED:
            return _PREDEFINED[name]
        elif "$" in name and name.partition("$")[2] in self.table:
            raise FormulaError(f"the formula names {name}, which is not in env: name the column by itself")
        else:
            raise self.table.not_found(name)
        self.memory.columns[name] = vector.kind
        return vector

    def _recall(self, name: str) -> Vector:
        if name in self.memory.constants:
            return self.memory.constants[name]
        if name not in self.memory.columns:
            if name not in _PREDEFINED:
                raise FormulaError(f"the model has no record of the variable {name!r}")
            return _PREDEFINED[name]
        if name in self.table:
            vector = self.table.column(name)
        elif self._in_env(name) is not None:
            vector = self._outside(name)
            if vector.length != self.table.n:
                raise self._wrong_length(name, vector)
            vector = vector._replace(per_row=True)
        else:
            raise self.table.not_found(name, "the model needs")
        return self._as_kind(vector, self.memory.columns[name], name) if self.coerce else vector

    def _in_env(self, name: str) -> Any:
        """The entry of this name or, for `frame$column`, that column of an entry. None if there is neither."""
        if name in self.env:
            return self.env[name]
        owner, _, column = name.partition("$")
        frame = self.env.get(owner)
        return frame.get(column) if isinstance(frame, Mapping | pd.DataFrame) else None

    def _outside(self, name: str) -> Vector:
        values = self._in_env(name)
        if isinstance(values, pd.Series) and self.table.is_pandas:
            require_one_order([(self.table.argument, self.table.index.to_series()), (name, values)])
        return as_vector(values, name)

    def _wrong_length(self, name: str, vector: Vector) -> InputError:
        table = self.table
        return InputError(f"{name} in env has {vector.length:,} rows, but {table.argument} has {table.n:,}")

    def _as_kind(self, x: Vector, kind: str, name: str) -> Vector:
        if x.kind == kind:
            return x
        if "matrix" not in (kind, x.kind):
            if kind in CATEGORICAL:
                return categorize(x)._replace(kind=kind)
            missing = x.missing()
            if missing.all():
                return Vector(kind, np.full(len(missing), np.nan))
            if {kind, x.kind} == {"number", "logical"} and (missing | (x.values == 0) | (x.values == 1)).all():
                return Vector(kind, x.values)
        raise InputError(f"{name} held {describe_kind(kind)} when the model was fitted, but now holds {x.describe()}")

    def function(self, name: str) -> Callable[..., Any] | None:
        """The user's function of this name, if there is one."""
        function = self.env.get(name)
        if self.fitting:
            if not callable(function):
                return None
            self.memory.functions[name] = function
        elif name not in self.memory.functions:
            return None
        function = function if callable(function) else self.memory.functions[name]
        if function is None:
            raise MissingFunctionError(
                f"the formula calls {name}(), and functions are not saved: pass env={{{name!r}: ...}} again"
            )
        return function

    def pooled(self, key: str, values: np.ndarray) -> np.ndarray:
        """Values with the extremes and quantiles that `values` have in all the data, of which the table may be part."""
        return values

    def total(self, key: str, value: Any) -> Any:
        """A sum over the table's rows, as that over all the data."""
        return value

    def learn_levels(
        self, key: str, compute: Callable[[], tuple[str, ...]], source: Vector | None = None
    ) -> tuple[str, ...]:
        """The levels under `key`, which at the fit are computed from the values that `source` takes."""
        if key not in self.memory.levels:
            if not self.fitting:
                raise InputError(f"the model has no record of the levels of {key}")
            self.memory.levels[key] = compute()
        return self.memory.levels[key]

    def recode(
        self,
        x: Vector,
        levels: tuple[str, ...],
        name: str,
        ignore: np.ndarray | None = None,
        empty: tuple[str, ...] = (),
    ) -> Vector:
        """`x` on the levels of the fit. Another level, or an `empty` one, is an error, except in a fold or `ignore`.

        With a record of what is `unseen`, it goes there instead.
        """
        x = categorize(x)
        if x.levels == levels and not empty:
            return x
        codes = positions_in(x.levels, levels)[x.values]
        skipped = set(empty)
        seen = tuple(level for level in levels if level not in skipped)
        unseen = ((positions_in(x.levels, seen)[x.values] if empty else codes) < 0) & (x.values >= 0)
        if ignore is not None:
            unseen &= ~ignore
        if self.fold is None and unseen.any():
            first = x.levels[x.values[np.argmax(unseen)]]
            if self.unseen is None:
                raise UnseenLevelError(
                    f"{name} has the level {first!r} in {self.row(unseen)}, "
                    f"which the fit did not see; its levels were {list_some(seen)}",
                    unseen,
                )
            self.unseen.add_level(name, unseen, first)
            codes[unseen] = -1
        return Vector(x.kind, codes, levels, x.per_row)

    def freeze_levels(self, x: Vector, name: str) -> Vector:
        """`x` with the levels, in the order, that the expression `name` had at the fit."""
        x = categorize(x)
        return self.recode(x, self.learn_levels(name, lambda: x.levels, x), name) if x.per_row else x
