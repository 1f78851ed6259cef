"""survreg's matrix layer, with its sums taken over partitions."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from survstat._util.threads import ThreadPool
from survstat.distributed.clusters import Totals, cluster_crossproduct
from survstat.distributed.shards import on_dask
from survstat.fitting.frames import Frames
from survstat.formula import ModelFrame, codes_of
from survstat.models.survreg.families import CURE, Entry, entry_of
from survstat.models.survreg.layout import ParameterLayout, lay_out
from survstat.models.survreg.problem import BACKGROUND, SurvregProblem, loss_of, row_cost
from survstat.models.survreg.sums import Centring, SurvregSums

T = TypeVar("T")


class _Model(NamedTuple):
    """A family, in a form that pickles, with all its columns or as the null model."""

    dist: str
    settings: dict[str, Any]
    cure: bool
    scale: float | None
    null: bool = False

    @property
    def entry(self) -> Entry:
        return entry_of(self.dist, self.settings, self.cure)

    def layout(self, frame: ModelFrame) -> ParameterLayout:
        layout = lay_out(self.entry, frame.design, self.scale, frame)[0]
        return layout.null() if self.null else layout

    def problem(self, sample: ModelFrame) -> SurvregProblem:
        return SurvregProblem.of(self.entry, sample, self.layout(sample), ThreadPool(1))


class _Partition:
    """A partition's rows. The null model's has none of the columns."""

    def __init__(self, frame: ModelFrame, model: _Model, centring: Centring) -> None:
        self._model = model
        self._centring = centring
        self._y = frame.y
        self._weights = frame.weights
        self._background = frame.numbers(BACKGROUND)
        self._layout = model.layout(frame)
        self._cluster = codes_of(frame.cluster)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle leaves out the compiled loss."""
        return {name: value for name, value in self.__dict__.items() if name != "_sums"}

    @cached_property
    def _sums(self) -> SurvregSums:
        entry = self._model.entry
        loss = loss_of(entry, self._y, self._weights, self._background)
        return SurvregSums(loss, self._layout, self._centring, ThreadPool(1), row_cost(entry))

    def call(self, method: Callable[..., T], *arguments: Any) -> T:
        return method(self._sums, *arguments)

    def cluster_totals(self, coefficients: np.ndarray) -> Totals:
        assert self._cluster is not None
        keys, codes = np.unique(self._cluster, return_inverse=True)
        return keys, self._sums.cluster_scores(coefficients, codes).to_dense().T


class _DaskSums(SurvregSums):
    def __init__(self, frames: Frames, model: _Model, size: int) -> None:
        self.centring = frames.ask(lambda sample: Centring(model.layout(sample)))
        self._partitions = on_dask(frames.parts).map(_Partition, model, self.centring).keep()
        self._clustered = frames.ask(lambda sample: sample.cluster is not None)
        self._score_bytes = np.dtype(float).itemsize * frames.counts.used * size

    def objective(self, coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        return self._partitions.sum(_Partition.call, SurvregSums.objective, coefficients)

    def hessian(self, coefficients: np.ndarray) -> np.ndarray:
        return self._partitions.sum(_Partition.call, SurvregSums.hessian, coefficients)

    def gram(self) -> np.ndarray:
        return self._partitions.sum(_Partition.call, SurvregSums.gram)

    def column_sums(self) -> np.ndarray:
        return self._partitions.sum(_Partition.call, SurvregSums.column_sums)

    def score_crossproduct(self, coefficients: np.ndarray, cluster: np.ndarray | None) -> np.ndarray:
        if self._clustered:
            totals = self._partitions.map(_Partition.cluster_totals, coefficients)
            return cluster_crossproduct(totals, self._score_bytes)
        return self._partitions.sum(_Partition.call, SurvregSums.score_crossproduct, coefficients, None)


class DaskSurvregProblem(SurvregProblem):
    """Its layouts, `layout` and the null model's, have no rows. The starting point comes from the sample."""

    def __init__(self, frames: Frames, dist: str, settings: dict[str, Any], scale: float | None, maxit: int) -> None:
        self._frames = frames
        self._model = _Model(dist, settings, CURE in frames.design.extra, scale)
        self._entry = self._model.entry
        self.n = frames.counts.used
        self.unit = (frames.counts.total_weight or self.n) / self.n
        self.maxit = maxit
        self.layout, self.crude, self.rivals, self.one_peak = frames.ask(_beginning, self._model)
        self.null_layout = self.layout.null()

    def _sums(self, layout: ParameterLayout) -> SurvregSums:
        return _DaskSums(self._frames, self._model._replace(null=layout is self.null_layout), layout.size)

    def mean_curvature(self, constants: np.ndarray) -> np.ndarray:
        return self._frames.sample().map(self._model.problem).sum(SurvregProblem.mean_curvature, constants)


def _beginning(sample: ModelFrame, model: _Model) -> tuple[ParameterLayout, np.ndarray, list[np.ndarray], bool]:
    problem = model.problem(sample)
    return model.layout(sample).take(np.arange(0)), problem.crude, problem.rivals, problem.one_peak
