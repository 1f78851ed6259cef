"""Saving from declared fields.

A fit, or a part of one, says once how each of its fields is saved, and both writing and checked reading follow::

    @dataclass(frozen=True, kw_only=True)
    class SomeFit(Fit):
        ridge: float = field(metadata=saved(Number(least=0)))
        _centre: np.ndarray = field(metadata=saved(Array("columns")))

        @stored(Part(Baseline, prefix="baseline_"))
        def _baseline(self) -> Baseline: ...  # computed from the rows when first wanted, or read from the file

        def _check_saved(self, file: Reader) -> None:
            require(self.converged or not self.ridge, "it cannot have converged")

`survstat.results.codecs` has the kinds of field. `load` reports any ValueError as a damaged file.
"""

from __future__ import annotations

import dataclasses
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from survstat.results.lazy import Lazy

if TYPE_CHECKING:
    from survstat.formula import Design

T = TypeVar("T")
_METADATA_KEY = "saved"
UNSET = object()  # marks an option that was not given, where None is a value


def require(condition: Any, fault: str) -> None:
    """Refuse a file unless `condition` holds. `fault` reads as in "its times do not rise"."""
    if not condition:
        raise ValueError(fault)


class Codec(ABC):
    """How one kind of field is written to a file, and read back and checked."""

    @abstractmethod
    def write(self, file: Writer, key: str, value: Any) -> None:
        """Put `value` in the file."""

    @abstractmethod
    def read(self, file: Reader, key: str) -> Any:
        """The value in the file. Raises ValueError, TypeError or KeyError if it makes no sense."""

    def is_in(self, file: Reader, key: str) -> bool:
        """Whether the file has the field. Only a field that may be absent is asked."""
        return key in file.values or file.has_array(key)


@dataclass(frozen=True)
class SavedField:
    """How a field is saved. `saved` describes the attributes."""

    codec: Codec
    key: str | None = None
    absent: Any = UNSET
    older: Any = UNSET

    def key_of(self, name: str) -> str:
        return self.key or name.lstrip("_")

    def write(self, file: Writer, name: str, value: Any) -> None:
        if value is not self.absent:
            self.codec.write(file, self.key_of(name), value)

    def read(self, file: Reader, name: str) -> Any:
        key = self.key_of(name)
        fallback = self.older if self.absent is UNSET else self.absent
        if fallback is not UNSET and not self.codec.is_in(file, key):
            return fallback
        return self.codec.read(file, key)


def saved(codec: Codec, key: str | None = None, *, absent: Any = UNSET, older: Any = UNSET) -> dict[str, SavedField]:
    """The `metadata` of a dataclass field that is saved. A subclass that only narrows its type keeps it.

    Parameters
    ----------
    codec : Codec
        Its type, shape and limits.
    key : str, optional
        Its name in the file. By default that is the field's, less any leading underscore.
    absent : None or bool, optional
        A value that is saved by leaving the key out.
    older : optional
        The value for files from before the key was written.
    """
    return {_METADATA_KEY: SavedField(codec, key, absent, older)}


class Stored(Lazy[T]):
    """A `Lazy` attribute that is saved, and that a loaded fit is given."""

    def __init__(self, compute: Callable[[Any], T], declaration: SavedField) -> None:
        super().__init__(compute)
        self.declaration = declaration


def stored(
    codec: Codec, key: str | None = None, *, absent: Any = UNSET, older: Any = UNSET
) -> Callable[[Callable[[Any], T]], Stored[T]]:
    """Decorate a method as a `Lazy` attribute that is saved. The arguments are those of `saved`."""
    return lambda compute: Stored(compute, SavedField(codec, key, absent, older))


def declarations(cls: type) -> dict[str, SavedField]:
    """The saved fields and attributes of a class and its bases, by name."""
    found = {}
    for base in reversed(cls.__mro__):
        own = base.__dict__
        for name, member in own.get("__dataclass_fields__", {}).items():
            if _METADATA_KEY in member.metadata and name in inspect.get_annotations(base):
                found[name] = member.metadata[_METADATA_KEY]
        found |= {name: member.declaration for name, member in own.items() if isinstance(member, Stored)}
    return found


@dataclass(frozen=True)
class Writer:
    """A place in a file that is being written: a JSON object, and a prefix for the names of arrays."""

    values: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    prefix: str = ""

    def put_array(self, key: str, array: np.ndarray) -> None:
        self.arrays[self.prefix + key] = array

    def within(self, values: dict[str, Any] | None = None, prefix: str = "") -> Writer:
        """The place of a part, with another JSON object or a further prefix."""
        return Writer(self.values if values is None else values, self.arrays, self.prefix + prefix)

    def write(self, instance: object, declared: Mapping[str, SavedField] | None = None) -> None:
        """Write all that the class of `instance` declares, or else the fields in `declared`."""
        for name, declaration in (declarations(type(instance)) if declared is None else declared).items():
            declaration.write(self, name, getattr(instance, name))


@dataclass
class UserModule:
    """The `network` that was passed to `load`, and whether the model had a use for it."""

    module: Any = None
    taken: bool = False

    def take(self) -> Any:
        self.taken = True
        return self.module


@dataclass(frozen=True)
class Reader:
    """A place in a file that is being read.

    ``file["name"]`` is another saved field of the object being read, or of one that holds it, read when first wanted.

    Attributes
    ----------
    values : dict
        The JSON object.
    arrays : dict
        All of the file's arrays, as float64. `array` applies the prefix.
    design : Design
        The fit's formula, and what it learnt.
    sizes : dict
        The named dimensions that are known so far.
    network : UserModule
        ``file.network.take()`` is the user's own module, or None.
    env : mapping or None
        The user's own functions, for the formulas of fits that the file's fit holds.
    """

    values: Mapping[str, Any]
    arrays: Mapping[str, np.ndarray]
    design: Design
    sizes: dict[str, int]
    network: UserModule = field(default_factory=UserModule)
    prefix: str = ""
    _declared: Mapping[str, SavedField] = field(default_factory=dict)
    _fields: dict[str, Any] = field(default_factory=dict)
    _outer: Reader | None = None
    env: Mapping[str, Any] | None = None

    @classmethod
    def of(cls, values: Mapping[str, Any], arrays: Mapping[str, np.ndarray], design: Design) -> Reader:
        """The top of a file, with the dimensions that its formula sets."""
        causes = len(design.status_coding.levels[1:])
        sizes = {
            "columns": len(design.names),
            "terms": len(design.terms),
            "strata_levels": len(design.strata_levels),
            "strata": max(len(design.strata_levels), 1),
            "causes": causes,
            "event_types": max(causes, 1),
        }
        return cls(_json_object(values), arrays, design, sizes)

    def array(self, key: str) -> np.ndarray:
        return self.arrays[self.prefix + key]

    def has_array(self, key: str) -> bool:
        return self.prefix + key in self.arrays

    def within(self, values: Any = None, prefix: str = "") -> Reader:
        """The place of a part, with another JSON object or a further prefix. The dimensions it names are its own."""
        if values is None and not prefix:
            return self
        return Reader(
            self.values if values is None else _json_object(values),
            self.arrays,
            self.design,
            dict(self.sizes),
            self.network,
            self.prefix + prefix,
            _outer=self,
            env=self.env,
        )

    def __getitem__(self, name: str) -> Any:
        if name not in self._fields and name in self._declared:
            self._fields[name] = self._declared[name].read(self, name)
        if name in self._fields or self._outer is None:
            return self._fields[name]
        return self._outer[name]

    def fields(self, declared: Mapping[str, SavedField], given: Mapping[str, Any]) -> dict[str, Any]:
        """The `given` fields, and the others that are `declared`."""
        file = dataclasses.replace(self, _declared=declared, _fields=dict(given), _outer=self)
        return {name: file[name] for name in (*given, *declared)}

    def read(self, cls: type[T], declared: Mapping[str, SavedField] | None = None, /, **given: Any) -> T:
        """An instance of `cls` from all that it declares, and `given` fields, checked by its `_check_saved`."""
        fields = self.fields(declarations(cls) if declared is None else declared, given)
        lazy = _lazy_attributes(cls, fields)
        instance = cls(**{name: value for name, value in fields.items() if name not in lazy})
        for name, attribute in lazy.items():
            attribute.give(instance, fields[name])
        if hasattr(instance, "_check_saved"):
            instance._check_saved(self)
        return instance


def _lazy_attributes(cls: type, names: Iterable[str]) -> dict[str, Lazy[Any]]:
    members = {name: getattr(cls, name, None) for name in names}
    return {name: member for name, member in members.items() if isinstance(member, Lazy)}


def _json_object(value: Any) -> Mapping[str, Any]:
    require(isinstance(value, dict), "it has something else in place of a JSON object")
    return value
