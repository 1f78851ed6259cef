"""Tasks as a Dask collection.

`dask.delayed` would do, but takes two to four times as long to make and schedule each task. A fit has a task for each
partition in each of its passes, and a shuffle has one for each pair of partitions.
"""

from __future__ import annotations

import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from survstat._util.extras import require


def library(module: str = "dask") -> Any:
    """A module of the extra that a Dask DataFrame needs."""
    return require(module, "a Dask DataFrame")


class Task:
    """job(*inputs), where an input that is a task stands for its result."""

    def __init__(self, name: str, job: Callable[..., Any], *inputs: Any) -> None:
        self.key: Any = f"survstat-{name}-{uuid.uuid4().hex}"
        self._job = job
        self._inputs = inputs

    def add_to(self, graph: dict[Any, Any]) -> None:
        if self.key not in graph:
            graph[self.key] = (self._job, *[each.key if isinstance(each, Task) else each for each in self._inputs])
            for each in self._inputs:
                if isinstance(each, Task):
                    each.add_to(graph)


class _Borrowed(Task):
    """A key of another collection's graph."""

    def __init__(self, key: Any, graph: Mapping[Any, Any]) -> None:
        self.key = key
        self._graph = graph

    def add_to(self, graph: dict[Any, Any]) -> None:
        if self.key not in graph:
            graph.update(self._graph)


def partitions_of(data: Any) -> list[Task]:
    """Those of a Dask DataFrame, after Dask has pushed its choice of columns and filters down to the files."""
    data = data.optimize()
    graph = dict(data.__dask_graph__())
    return [_Borrowed(key, graph) for key in data.__dask_keys__()]


class Batch:
    """Tasks for `dask.compute`, which gives their results, or `dask.persist`, which gives those or their futures."""

    __dask_optimize__ = None

    def __init__(self, tasks: Sequence[Task]) -> None:
        self._keys = [task.key for task in tasks]
        self._graph = dict[Any, Any]()
        for task in tasks:
            task.add_to(self._graph)

    @property
    def __dask_scheduler__(self) -> Any:
        return library("dask.threaded").get

    def __dask_graph__(self) -> dict[Any, Any]:
        return self._graph

    def __dask_keys__(self) -> list[Any]:
        return self._keys

    def __dask_tokenize__(self) -> Any:
        return self._keys[0]

    def __dask_postcompute__(self) -> tuple[Callable[..., Any], tuple[()]]:
        return list, ()

    def __dask_postpersist__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return _values, (self._keys,)


def _values(graph: Mapping[Any, Any], keys: list[Any], rename: object = None) -> list[Any]:
    return [graph[key] for key in keys]
