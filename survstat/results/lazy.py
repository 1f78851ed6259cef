"""Attributes that a fit computes from its rows when they are first wanted, or is given if it has no rows."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar, overload

T = TypeVar("T")


class Lazy(Generic[T]):
    """A cached property that can also be given its value. Use it as a decorator.

    A fit from Dask has no rows to compute it from, so the fitter calls ``CoxFit._baseline.give(fit, baseline)``
    before it hands the fit out. Copies and pickles keep the value; `dataclasses.replace` does not.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute
        self.name = compute.__name__
        self.__doc__ = compute.__doc__

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...

    @overload
    def __get__(self, instance: object, owner: type | None = None) -> T: ...

    def __get__(self, instance: object, owner: type | None = None) -> Self | T:
        if instance is None:
            return self
        value = self._compute(instance)
        self.give(instance, value)
        return value

    def give(self, instance: object, value: T) -> None:
        """Set the value, so that it is not computed."""
        object.__setattr__(instance, self.name, value)

    def is_known(self, instance: object) -> bool:
        """Whether the value has been computed or given."""
        return self.name in instance.__dict__


class Transient(Lazy[T]):
    """A `Lazy` attribute that a fit leaves out of its pickles and copies, such as a compiled loss."""
