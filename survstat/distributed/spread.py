"""Shards on Dask's workers.

Every block is made by a task, from the user's partitions or from other blocks, and none is ever sent from the client.
So the scheduler can make it again when a worker is lost.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from survstat._util.errors import InputError, holding_warnings
from survstat._util.shards import Shards, add
from survstat._util.threads import serial_blas
from survstat.distributed.graph import Task
from survstat.distributed.site import Box, Site, Store

T = TypeVar("T")
U = TypeVar("U")

_FAN_IN = 8  # results that one task adds up


class _Input:
    def __init__(self, position: int) -> None:
        self._position = position

    def value(self, inputs: list[Any]) -> Any:
        return inputs[self._position]


class _Step:
    """A call whose arguments may be inputs or other steps. A chain of maps is one task, with nothing held between."""

    def __init__(self, task: Callable[..., Any], arguments: Sequence[Any]) -> None:
        self._task = task
        self._arguments = arguments

    def value(self, inputs: list[Any]) -> Any:
        return self._task(*[a.value(inputs) if isinstance(a, _Step | _Input) else a for a in self._arguments])


class _Job:
    """What a worker runs. Its inputs are boxes or partitions. A job that `splits` boxes each of its results."""

    def __init__(self, step: _Step | _Input, store: Store | None = None, splits: bool = False) -> None:
        self._step = step
        self._store = store
        self._splits = splits

    def __call__(self, *inputs: Any) -> Box:
        boxes = [each if isinstance(each, Box) else Box(each) for each in inputs]
        value = None
        error = next((box.error for box in boxes if box.error), None)
        with holding_warnings() as notes, serial_blas(), np.errstate(all="ignore"):
            try:
                value = None if error else self._step.value([box.open() for box in boxes])
            except InputError as raised:  # it travels as a result, so that workers log no failure
                error = raised.with_traceback(None)
        heard = tuple(dict.fromkeys([*(note for box in boxes for note in box.notes), *notes]))
        hold = self._store.hold if self._store else lambda box: box
        if self._splits and not error:
            return Box([hold(Box(piece, heard)) for piece in cast(list, value)])
        return hold(Box(value, heard, error))


def _piece(split: Box, k: int) -> Box:
    return split if split.error else split.open()[k]


def _as_list(*values: Any) -> list[Any]:
    return list(values)


class DaskShards(Shards[T]):
    """Blocks that are either held, as tasks, boxes or futures, or are a task of others.

    As an argument, a spread of one block gives that block to every task.
    """

    in_memory = False

    def __init__(self, site: Site, held: Sequence[Any]) -> None:
        self.site = site
        self.count = len(held)
        self._held: Sequence[Any] | None = held
        self._recipe: tuple[Callable[..., Any], tuple[Any, ...]] | None = None

    def _step(self, sources: list[DaskShards]) -> _Step | _Input:
        """What makes a block from those of `sources`, to which this adds the held spreads that it needs."""
        if self._recipe is not None:
            task, arguments = self._recipe
            return _Step(task, [a._step(sources) if isinstance(a, DaskShards) else a for a in arguments])
        if self not in sources:
            sources.append(self)
        return _Input(sources.index(self))

    def _tasks(self, store: Store | None = None, splits: bool = False) -> list[Any]:
        if self._held is not None and not splits:
            return list(self._held)
        sources: list[DaskShards] = []
        job = _Job(self._step(sources), store, splits)
        inputs = [list(source._held or ()) * (self.count // source.count) for source in sources]
        return [Task("block", job, *blocks) for blocks in zip(*inputs, strict=True)]

    def map(self, task: Callable[..., U], *arguments: Any) -> DaskShards[U]:
        result: DaskShards[U] = DaskShards(self.site, ())
        result.count = self.count
        result._held = None
        result._recipe = (task, (self, *arguments))
        return result

    def keep(self) -> DaskShards[T]:
        if self._recipe is None:
            return self
        return DaskShards(self.site, self.site.persist(self._tasks(self.site.store)))

    def gather(self, task: Callable[..., U], *arguments: Any) -> list[U]:
        return self.site.fetch(self.map(task, *arguments)._tasks())

    def sum(self, task: Callable[..., U], *arguments: Any) -> U:
        tasks = self.map(task, *arguments)._tasks()
        while len(tasks) > 1:
            tasks = [_join(tasks[i : i + _FAN_IN], add, ()) for i in range(0, len(tasks), _FAN_IN)]
        return self.site.fetch(tasks)[0]

    def each(self, values: Iterable[U]) -> DaskShards[U]:
        """A small value for each block, as an argument of a task."""
        return DaskShards(self.site, [Box(value) for value in values])

    def choose(self, wanted: Sequence[object]) -> DaskShards[T]:
        """The blocks for which `wanted` is true."""
        return DaskShards(self.site, [task for task, kept in zip(self._tasks(), wanted, strict=True) if kept])

    def join(self, task: Callable[..., U], *arguments: Any) -> DaskShards[U]:
        """One kept block: task(all these blocks, *arguments), on a worker. They should be small."""
        return DaskShards(self.site, self.site.persist([_join(self._tasks(), task, arguments, self.site.store)]))

    def exchange(self: DaskShards[list[Any]], count: int, merge: Callable[..., U], *arguments: Any) -> DaskShards[U]:
        """From blocks that are lists of `count` pieces, kept blocks: merge(every k-th piece, k, *arguments)."""
        splits = self._tasks(self.site.store, splits=True)
        store = self.site.store
        if store:  # the splits are in this process, where a task for each piece would cost more than its work
            pieces = [_piece(split, k) for split in self.site.persist(splits) for k in range(count)]
        else:
            # With the merges in the same graph, Dask would take one piece from every split before any second piece,
            # and so read each spilled split again for every piece.
            pieces = self.site.persist([Task("piece", _piece, split, k) for split in splits for k in range(count)])
        merged = [_join(pieces[k::count], merge, (k, *arguments), store) for k in range(count)]
        return DaskShards(self.site, self.site.persist(merged))


def _join(tasks: list[Any], task: Callable[..., Any], arguments: Sequence[Any], store: Store | None = None) -> Any:
    """A task for task(list of the results of `tasks`, *arguments). Any spreads among those have one block."""
    inputs = list(tasks)
    rest = []
    for argument in arguments:
        rest.append(_Input(len(inputs)) if isinstance(argument, DaskShards) else argument)
        inputs += argument._tasks() if isinstance(argument, DaskShards) else []
    together = _Step(_as_list, [_Input(i) for i in range(len(tasks))])
    return Task("join", _Job(_Step(task, [together, *rest]), store), *inputs)


def spread(shards: Shards[T]) -> DaskShards[T]:
    """`shards`, which are known to be on Dask."""
    return cast(DaskShards[T], shards)
