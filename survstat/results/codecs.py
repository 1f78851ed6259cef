"""The kinds of saved field: plain values, arrays, and parts that have fields of their own."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from survstat._util.arguments import flag, number, whole
from survstat.losses.concordance import Concordance
from survstat.results.saving import Codec, Reader, SavedField, Writer, declarations, require

# A number; the name of a dimension, perhaps with a whole number added, as in "strata + 1"; or a function of the file.
Size = float | str | Callable[[Reader], float]
Order = Literal["rising", "not falling", "falling", "not rising"]
_IN_ORDER = {"rising": np.greater, "not falling": np.greater_equal, "falling": np.less, "not rising": np.less_equal}


def _split(dimension: str) -> tuple[str, int]:
    """The name in a dimension such as "strata + 1", and what is added to it."""
    name, _, added = dimension.partition(" ")
    return name, int(added.replace(" ", "") or 0)


def _resolve(size: Size, file: Reader) -> float:
    if isinstance(size, str):
        name, added = _split(size)
        return file.sizes[name] + added
    return size(file) if callable(size) else size


class Value(Codec):
    """A field that is saved in the JSON document."""

    def encode(self, value: Any) -> Any:
        """`value` as JSON holds it."""
        return value

    @abstractmethod
    def decode(self, file: Reader, key: str, raw: Any) -> Any:
        """The checked value of `raw`, which JSON held."""

    def write(self, file: Writer, key: str, value: Any) -> None:
        file.values[key] = self.encode(value)

    def read(self, file: Reader, key: str) -> Any:
        return self.decode(file, key, file.values[key])

    def is_in(self, file: Reader, key: str) -> bool:
        return key in file.values


@dataclass(frozen=True, kw_only=True)
class Number(Value):
    """A finite float. With `nan` it may be NaN, saved as null; with `infinite`, infinity, saved as "Inf" or "-Inf"."""

    least: Size = -math.inf
    most: Size = math.inf
    nan: bool = False
    infinite: bool = False

    def encode(self, value: float) -> float | str | None:
        if self.nan and math.isnan(value):
            return None
        if self.infinite and math.isinf(value):
            return "Inf" if value > 0 else "-Inf"
        return float(value)

    def decode(self, file: Reader, key: str, raw: Any) -> float:
        if self.nan and raw is None:
            return math.nan
        if self.infinite and raw in ("Inf", "-Inf"):
            raw = float(raw)
        least = _resolve(self.least, file)
        return number(key, raw, least=least, most=_resolve(self.most, file), finite=not self.infinite)


@dataclass(frozen=True, kw_only=True)
class Whole(Value):
    """An int, by default not negative."""

    least: Size = 0
    most: Size = math.inf

    def encode(self, value: int) -> int:
        return int(value)

    def decode(self, file: Reader, key: str, raw: Any) -> int:
        return whole(key, raw, least=int(_resolve(self.least, file)), most=_resolve(self.most, file))


class Flag(Value):
    """True or False."""

    def encode(self, value: bool) -> bool:
        return bool(value)

    def decode(self, file: Reader, key: str, raw: Any) -> bool:
        return flag(key, raw)


@dataclass(frozen=True)
class Text(Value):
    """A str: any, or one of `choices`, which may be a function of the file."""

    choices: Collection[str] | Callable[[Reader], Collection[str]] | None = None

    def decode(self, file: Reader, key: str, raw: Any) -> str:
        require(isinstance(raw, str), f"its {key} is not text")
        choices = self.choices(file) if callable(self.choices) else self.choices
        require(choices is None or raw in choices, f"its {key} is not a known one")
        return raw


@dataclass(frozen=True)
class Nullable(Value):
    """Another kind of value, or None, which is saved as null."""

    kind: Value

    def encode(self, value: Any) -> Any:
        return None if value is None else self.kind.encode(value)

    def decode(self, file: Reader, key: str, raw: Any) -> Any:
        return None if raw is None else self.kind.decode(file, key, raw)


@dataclass(frozen=True)
class ListOf(Value):
    """A JSON list of one kind of value, read `into` a tuple or a list. Its `length` is a dimension, as an array's."""

    kind: Value
    length: Size | None = None
    into: Callable[[Any], Any] = tuple

    def encode(self, value: Any) -> list[Any]:
        return [self.kind.encode(item) for item in value]

    def decode(self, file: Reader, key: str, raw: Any) -> Any:
        require(isinstance(raw, list) and _fits(len(raw), self.length, file), f"its {key} is not a list that fits")
        return self.into(self.kind.decode(file, key, item) for item in raw)


@dataclass(frozen=True)
class Json(Value):
    """Any other JSON value: `parse(raw, file)` checks and converts it, and `unparse(value)` converts it back."""

    parse: Callable[[Any, Reader], Any]
    unparse: Callable[[Any], Any] | None = None

    def encode(self, value: Any) -> Any:
        return value if self.unparse is None else self.unparse(value)

    def decode(self, file: Reader, key: str, raw: Any) -> Any:
        return self.parse(raw, file)


def _fits(length: int, dimension: Size | None, file: Reader) -> bool:
    """Whether `length` is that of a dimension. A name that is new takes its size from it."""
    if isinstance(dimension, str):
        name, added = _split(dimension)
        return file.sizes.setdefault(name, max(length - added, 0)) + added == length
    return dimension is None or length == _resolve(dimension, file)


class Array(Codec):
    """An array of finite numbers.

    Parameters
    ----------
    *shape : int, str, callable or None
        Each dimension: a number; a name, perhaps as in "strata + 1"; a function of the `Reader`; or None for any
        length. The formula sets "columns", "terms", "strata_levels" and "causes", which may be 0, and "strata" and
        "event_types", which are the last two but at least 1. Any other name takes its size where it is first met.
    least, most : float, str or callable
        The limits of the values, given like dimensions that are already known.
    dtype : dtype
        What it is read as. An integer type takes only whole numbers in its range. An array is written as it is.
    nan, infinite : bool
        Whether such values are allowed.
    order : {"rising", "not falling", "falling", "not rising"}, optional
        How the values must run along the last axis.
    empty : bool
        Whether it may have no values.
    """

    def __init__(
        self,
        *shape: Size | None,
        least: Size = -math.inf,
        most: Size = math.inf,
        dtype: DTypeLike = float,
        nan: bool = False,
        infinite: bool = False,
        order: Order | None = None,
        empty: bool = True,
    ) -> None:
        self.shape = shape
        self.least = least
        self.most = most
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.nan = nan
        self.infinite = infinite
        self.order = order
        self.empty = empty

    def write(self, file: Writer, key: str, value: np.ndarray) -> None:
        file.put_array(key, value)

    def is_in(self, file: Reader, key: str) -> bool:
        return file.has_array(key)

    def read(self, file: Reader, key: str) -> np.ndarray:
        array = file.array(key)
        name = f"its array {file.prefix}{key}"
        require(array.ndim == len(self.shape) and (self.empty or array.size), f"{name} has the wrong shape")
        for length, dimension in zip(array.shape, self.shape, strict=True):
            require(_fits(length, dimension, file), f"{name} has the wrong shape")
        require(self._allowed(array, file).all(), f"{name} has values out of range")
        if self.order is not None:
            require(_IN_ORDER[self.order](array[..., 1:], array[..., :-1]).all(), f"{name} is out of order")
        return array.astype(self.dtype, copy=False)

    def _allowed(self, array: np.ndarray, file: Reader) -> np.ndarray:
        allowed = (array >= _resolve(self.least, file)) & (array <= _resolve(self.most, file))
        if self.dtype.kind in "iu":
            limits = np.iinfo(self.dtype)
            allowed &= (array == np.floor(array)) & (array >= float(limits.min)) & (array < float(limits.max + 1))
        elif self.dtype.kind == "b":
            allowed &= (array == 0) | (array == 1)
        elif not self.infinite:
            allowed &= np.abs(array) <= np.finfo(self.dtype).max
        return allowed | np.isnan(array) if self.nan else allowed


class Part(Codec):
    """An object with saved fields of its own. Its `_check_saved(file)`, if it has one, checks them together.

    Parameters
    ----------
    cls : type or callable
        Its class, or a function of the `Reader` that picks the class.
    fields : mapping, optional
        For a class that does not declare its own, such as a NamedTuple or one from a lower layer: by name, each
        field's `Codec`, or its `SavedField`.
    prefix : str
        Goes before the names of its arrays.
    nested : bool
        Whether its values are a JSON object under the field's key. Otherwise they lie among its owner's.
    tag : str, optional
        An attribute of the class that is saved too, from which `cls` can pick it.
    check : callable, optional
        ``check(part, file)``, for a class that has no `_check_saved`.

    Notes
    -----
    With a `prefix`, or `nested`, the dimensions that the part names are its own. Otherwise it shares its owner's.
    """

    def __init__(
        self,
        cls: type | Callable[[Reader], type],
        fields: Mapping[str, Codec | SavedField] | None = None,
        *,
        prefix: str = "",
        nested: bool = False,
        tag: str | None = None,
        check: Callable[[Any, Reader], None] | None = None,
    ) -> None:
        self.cls = cls
        self.fields = None
        if fields is not None:
            self.fields = {name: SavedField(f) if isinstance(f, Codec) else f for name, f in fields.items()}
        self.prefix = prefix
        self.nested = nested
        self.tag = tag
        self.check = check

    def write(self, file: Writer, key: str, value: Any) -> None:
        inner = file.within(file.values.setdefault(key, {}) if self.nested else None, self.prefix)
        if self.tag is not None:
            inner.values[self.tag] = getattr(value, self.tag)
        inner.write(value, self.fields)

    def read(self, file: Reader, key: str) -> Any:
        require(not self.nested or isinstance(file.values[key], dict), f"its {key} is not a JSON object")
        inner = file.within(file.values[key] if self.nested else None, self.prefix)
        part: Any = inner.read(self._class(inner), self.fields)
        if self.check is not None:
            self.check(part, inner)
        return part

    def is_in(self, file: Reader, key: str) -> bool:
        """Whether any of the part is there."""
        if self.nested:
            return key in file.values
        inner = file.within(prefix=self.prefix)
        declared = self.fields or declarations(self._class(inner))
        return any(own.codec.is_in(inner, own.key_of(name)) for name, own in declared.items())

    def _class(self, file: Reader) -> type:
        return self.cls if isinstance(self.cls, type) else self.cls(file)


@dataclass(frozen=True)
class Converted(Codec):
    """A field that is saved in another form: `pack(value)` gives that, and `unpack(packed, file)` checks it."""

    kind: Codec
    pack: Callable[[Any], Any]
    unpack: Callable[[Any, Reader], Any]

    def write(self, file: Writer, key: str, value: Any) -> None:
        self.kind.write(file, key, self.pack(value))

    def read(self, file: Reader, key: str) -> Any:
        return self.unpack(self.kind.read(file, key), file)

    def is_in(self, file: Reader, key: str) -> bool:
        return self.kind.is_in(file, key)


@dataclass(frozen=True)
class Derived(Codec):
    """A field that is not written, since `compute(file)` finds it from the formula or from other fields."""

    compute: Callable[[Reader], Any]

    def write(self, file: Writer, key: str, value: Any) -> None:
        """Write nothing."""

    def read(self, file: Reader, key: str) -> Any:
        return self.compute(file)

    def is_in(self, file: Reader, key: str) -> bool:
        return False


_CONCORDANCE_FIELDS = dict.fromkeys(("c", "se", "concordant", "discordant", "tied"), Number(nan=True))
CONCORDANCE = Part(Concordance, _CONCORDANCE_FIELDS, nested=True)


def require_starts(name: str, starts: np.ndarray, count: int) -> None:
    """Refuse `starts` unless they cut `count` values into runs, none of them empty."""
    require(starts[0] == 0 and starts[-1] == count and (np.diff(starts) > 0).all(), f"its {name} cannot be right")


def require_order_within(name: str, values: np.ndarray, starts: np.ndarray, order: Order) -> None:
    """Refuse `values` unless they are in `order` along the last axis, within each run of checked `starts`."""
    in_order = _IN_ORDER[order](values[..., 1:], values[..., :-1])
    require(np.delete(in_order, starts[1:-1] - 1, axis=-1).all(), f"its {name} are out of order")
