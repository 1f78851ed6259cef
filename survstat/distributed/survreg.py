"""survreg's matrix layer, with its sums taken over partitions."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from survstat._util.threads import ThreadPool
from survstat.distributed.clusters import Totals, cluster_spread
from survstat.distributed.spread import spread
from survstat.fitting.frames import Frames
from survstat.formula import ModelFrame
from survstat.models.survreg.families import Entry, entry_of
from survstat.models.survreg.layout import Layout, lay_out
from survstat.models.survreg.problem import Problem, cost_of, loss_of, null_layout
from survstat.models.survreg.sums import Centres, Sums, centres_of
from survstat.results.rows import Training


class _Model(NamedTuple):
    """A family, in a form that pickles, with all its columns or as the null model."""

    dist: str
    settings: dict[str, Any]
    scale: float | None
    null: bool = False

    @property
    def entry(self) -> Entry:
        return entry_of(self.dist, self.settings)

    def layout(self, frame: ModelFrame) -> Layout:
        layout = lay_out(self.entry, frame.design, self.scale, Training.of(frame))[0]
        return null_layout(layout) if self.null else layout


def _problem(sample: ModelFrame, model: _Model) -> Problem:
    return Problem(model.entry, sample.y, sample.weights, null_layout(model.layout(sample)), ThreadPool(1))


class _Block:
    """A partition's rows. The null model's has none of the columns."""

    def __init__(self, frame: ModelFrame, model: _Model, centres: Centres) -> None:
        self._parts = model, frame.y, frame.weights, model.layout(frame), centres
        self._keys = None if frame.cluster is None else frame.cluster.codes

    def __getstate__(self) -> dict[str, Any]:
        return {"_parts": self._parts, "_keys": self._keys}

    @cached_property
    def _sums(self) -> Sums:
        model, y, weights, layout, centres = self._parts
        return Sums(loss_of(model.entry, y, weights), layout, ThreadPool(1), cost_of(model.entry), centres)

    def call(self, method: Any, *arguments: Any) -> Any:
        return method(self._sums, *arguments)

    def totals(self, coefficients: np.ndarray) -> Totals:
        assert self._keys is not None
        keys, codes = np.unique(self._keys, return_inverse=True)
        return keys, self._sums.score_totals(coefficients, codes)


class _SpreadSums(Sums):
    def __init__(self, frames: Frames, model: _Model, layout: Layout) -> None:
        self._centre_on(layout, frames.ask(lambda sample: centres_of(model.layout(sample))))
        self._blocks = spread(frames.parts).map(_Block, model, self.centres).keep()
        self._clustered = "cluster" in frames.design.expanded.specials
        self._size = 8 * frames.counts.used * layout.size

    def objective(self, coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        return self._blocks.sum(_Block.call, Sums.objective, coefficients)

    def hessian(self, coefficients: np.ndarray) -> np.ndarray:
        return self._blocks.sum(_Block.call, Sums.hessian, coefficients)

    def gram(self) -> np.ndarray:
        return self._blocks.sum(_Block.call, Sums.gram)

    def spread(self, coefficients: np.ndarray, cluster: np.ndarray | None) -> np.ndarray:
        if self._clustered:
            return cluster_spread(self._blocks.map(_Block.totals, coefficients), self._size)
        return self._blocks.sum(_Block.call, Sums.spread, coefficients, None)


class SpreadProblem(Problem):
    """Its layouts, `whole` and the null model's, have no rows. The starting point comes from the sample."""

    def __init__(self, frames: Frames, dist: str, settings: dict[str, Any], scale: float | None, maxit: int) -> None:
        self._frames, self._model, counts = frames, (model := _Model(dist, settings, scale)), frames.counts
        self.n = counts.used
        self.unit = (counts.total_weight or counts.used) / counts.used
        self.maxit = maxit
        self.names = lay_out(model.entry, frames.design, scale, None)[1]
        self.whole, self.crude, self.direct = frames.ask(_beginning, model)
        self.layout = null_layout(self.whole)

    def _sums(self, layout: Layout) -> Sums:
        return _SpreadSums(self._frames, self._model._replace(null=layout is self.layout), layout)

    def _information(self, constants: np.ndarray) -> np.ndarray:
        return self._frames.sample().map(_problem, self._model).sum(Problem._information, constants)

    def _products(self, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
        parts = self._frames.parts
        return parts.map(_problem, self._model).sum(Problem._products, parts.map(self._model.layout))


def _beginning(sample: ModelFrame, model: _Model) -> tuple[Layout, np.ndarray, bool]:
    problem = _problem(sample, model)
    return model.layout(sample).take(np.arange(0)), problem.crude, problem.direct
