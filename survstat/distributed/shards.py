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
from survstat.distributed.scheduler import Scheduler, TaskResult

T = TypeVar("T")
U = TypeVar("U")

_FAN_IN = 8  # results that one task adds up, so that no worker holds those of all the blocks


class _Input:
    """An argument that stands for one of a task's inputs."""

    def __init__(self, position: int) -> None:
        self._position = position

    def evaluate(self, inputs: list[Any]) -> Any:
        return inputs[self._position]


class _Call:
    """A call whose arguments may be inputs or other calls. A chain of maps is one task, with nothing held between."""

    def __init__(self, function: Callable[..., Any], arguments: Sequence[Any]) -> None:
        self._function = function
        self._arguments = arguments

    def evaluate(self, inputs: list[Any]) -> Any:
        values = [each.evaluate(inputs) if isinstance(each, _Call | _Input) else each for each in self._arguments]
        return self._function(*values)


class _Job:
    """What a worker runs. Its inputs are partitions, or other jobs' results, whose warnings and errors it hands on.

    A job that `splits` gives a list, of which each piece becomes a result of its own.
    """

    def __init__(self, call: _Call | _Input, splits: bool = False) -> None:
        self._call = call
        self._splits = splits

    def __call__(self, *inputs: Any) -> TaskResult:
        results = [each if isinstance(each, TaskResult) else TaskResult(each) for each in inputs]
        value = None
        error = next((result.error for result in results if result.error), None)
        with holding_warnings() as own_notes, serial_blas(), np.errstate(all="ignore"):
            try:
                if error is None:
                    value = self._call.evaluate([result.value for result in results])
            except InputError as raised:  # it travels as a result, so that workers log no failure
                error = raised.with_traceback(None)
        earlier_notes = [note for result in results for note in result.notes]
        notes = tuple(dict.fromkeys([*earlier_notes, *own_notes]))
        if self._splits and error is None:
            return TaskResult([TaskResult(piece, notes) for piece in cast(list, value)])
        return TaskResult(value, notes, error)


def _piece(split: TaskResult, k: int) -> TaskResult:
    return split if split.error else split.value[k]


def _as_list(*values: Any) -> list[Any]:
    return list(values)


class DaskShards(Shards[T]):
    """Blocks that are either held, as tasks, their results or futures, or are a function of other blocks.

    As an argument of a task, shards of one block give that block to every task.
    """

    in_memory = False

    def __init__(self, scheduler: Scheduler, held: Sequence[Any]) -> None:
        self.scheduler = scheduler
        self.count = len(held)
        self._held: Sequence[Any] | None = held
        self._recipe: tuple[Callable[..., Any], tuple[Any, ...]] | None = None

    def _call(self, sources: list[DaskShards]) -> _Call | _Input:
        """What makes a block from those of `sources`, to which this adds the held shards that it needs."""
        if self._recipe is not None:
            task, arguments = self._recipe
            return _Call(task, [each._call(sources) if isinstance(each, DaskShards) else each for each in arguments])
        if self not in sources:
            sources.append(self)
        return _Input(sources.index(self))

    def _tasks(self, splits: bool = False) -> list[Any]:
        """For each block, the task that makes it, or the block as it is held."""
        if self._held is not None and not splits:
            return list(self._held)
        sources: list[DaskShards] = []
        job = _Job(self._call(sources), splits)
        inputs = [list(source._held or ()) * (self.count // source.count) for source in sources]
        return [Task("block", job, *blocks) for blocks in zip(*inputs, strict=True)]

    def _persisted(self, tasks: list[Task]) -> DaskShards[Any]:
        return DaskShards(self.scheduler, self.scheduler.persist(tasks))

    def map(self, task: Callable[..., U], *arguments: Any) -> DaskShards[U]:
        result: DaskShards[U] = DaskShards(self.scheduler, ())
        result.count = self.count
        result._held = None
        result._recipe = (task, (self, *arguments))
        return result

    def keep(self) -> DaskShards[T]:
        return self if self._recipe is None else self._persisted(self._tasks())

    def gather(self, task: Callable[..., U], *arguments: Any) -> list[U]:
        return self.scheduler.fetch(self.map(task, *arguments)._tasks())

    def sum(self, task: Callable[..., U], *arguments: Any) -> U:
        tasks = self.map(task, *arguments)._tasks()
        while len(tasks) > 1:
            tasks = [_join(tasks[i : i + _FAN_IN], add, ()) for i in range(0, len(tasks), _FAN_IN)]
        return self.scheduler.fetch(tasks)[0]

    def each(self, values: Iterable[U]) -> DaskShards[U]:
        """A small value for each block, as an argument of a task."""
        return DaskShards(self.scheduler, [TaskResult(value) for value in values])

    def choose(self, wanted: Sequence[object]) -> DaskShards[T]:
        """The blocks for which `wanted` is true."""
        return DaskShards(self.scheduler, [task for task, kept in zip(self._tasks(), wanted, strict=True) if kept])

    def join(self, task: Callable[..., U], *arguments: Any) -> DaskShards[U]:
        """One kept block: task(all these blocks, *arguments), on a worker. They should be small."""
        return self._persisted([_join(self._tasks(), task, arguments)])

    def exchange(self: DaskShards[list[Any]], count: int, merge: Callable[..., U], *arguments: Any) -> DaskShards[U]:
        """A shuffle of blocks that are lists of `count` pieces. Block k is merge(every k-th piece, k, *arguments)."""
        splits = self._tasks(splits=True)
        if self.scheduler.is_local:  # here a task for each piece would cost more than its work
            pieces = [_piece(split, k) for split in self.scheduler.persist(splits) for k in range(count)]
        else:
            # With the merges in the same graph, Dask would take one piece from every split before any second piece,
            # and so read each spilled split again for every piece.
            pieces = self.scheduler.persist([Task("piece", _piece, split, k) for split in splits for k in range(count)])
        return self._persisted([_join(pieces[k::count], merge, (k, *arguments)) for k in range(count)])


def _join(tasks: list[Any], task: Callable[..., Any], arguments: Sequence[Any]) -> Task:
    """A task for task(list of the results of `tasks`, *arguments). Any shards among those have one block."""
    inputs = list(tasks)
    call_arguments: list[Any] = [_Call(_as_list, [_Input(i) for i in range(len(tasks))])]
    for argument in arguments:
        if isinstance(argument, DaskShards):
            call_arguments.append(_Input(len(inputs)))
            inputs += argument._tasks()
        else:
            call_arguments.append(argument)
    return Task("join", _Job(_Call(task, call_arguments)), *inputs)


def on_dask(shards: Shards[T]) -> DaskShards[T]:
    """`shards`, which are known to be on Dask."""
    return cast(DaskShards[T], shards)
