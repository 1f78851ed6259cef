"""Rows in blocks that stay where they are. A matrix layer written on these runs in memory and on Dask alike."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Generic, NamedTuple, TypeVar

T = TypeVar("T")
U = TypeVar("U")


class Shards(Generic[T]):
    """Blocks of rows. This class has the single block of data in memory, and `distributed.shards.DaskShards` has many.

    A `task` is called with a block and then the `arguments`, of which any that are shards give their matching block.
    It may run elsewhere and more than once, so it must not refer to other rows, nor change what others will read.
    """

    in_memory = True

    def __init__(self, block: T) -> None:
        self.block = block

    def map(self, task: Callable[..., U], *arguments: Any) -> Shards[U]:
        """New blocks. They may be worked out again for each use, unless they are kept."""
        return Shards(self.sum(task, *arguments))

    def keep(self) -> Shards[T]:
        """These blocks, for many passes."""
        return self

    def sum(self, task: Callable[..., U], *arguments: Any) -> U:
        """The blocks' results, added in a fixed order. Tuples are added part by part."""
        return task(self.block, *[each.block if isinstance(each, Shards) else each for each in arguments])

    def gather(self, task: Callable[..., U], *arguments: Any) -> list[U]:
        """Each block's result, which should be small."""
        return [self.sum(task, *arguments)]


class Fold(NamedTuple):
    """The training or the test rows of a cross-validation, and a single block that stands for them."""

    rows: Shards[Any]
    sample: Shards[Any]


def add(results: Iterable[Any]) -> Any:
    """The sum that `Shards.sum` takes."""
    first, *rest = results
    return tuple(map(add, zip(first, *rest, strict=True))) if isinstance(first, tuple) else sum(rest, first)
