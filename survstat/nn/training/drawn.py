"""What the models whose curves are a mean over draws share: their rows, their fixed draws and their fit."""

from __future__ import annotations

import copy
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from scipy.special import ndtri

from survstat._util.report import Summary
from survstat.fitting.checks import check_causes, check_response
from survstat.formula import Design, ModelFrame
from survstat.learners.fit import ScoredFit
from survstat.learners.heads import Targets
from survstat.learners.heads.draws import DrawsHead
from survstat.linear.standardise import check_magnitude
from survstat.nn.training.fit import NetworkFit
from survstat.nn.training.inputs import Standardiser
from survstat.nn.training.runtime import forward
from survstat.nn.training.trainer import Run
from survstat.results.rows import Counts, Training


def checked_targets(frame: ModelFrame, model: str) -> Targets:
    """The rows' outcomes, with weights whose mean is 1, if `model` can fit them."""
    check_response(frame.y, model, DrawsHead.takes, frame.rows, cluster=frame.cluster)
    check_causes(frame.y, model)
    check_magnitude(np.nan_to_num(frame.x), frame.design.names)
    return Targets(frame.y, None if frame.weights is None else frame.weights / frame.weights.mean())


def even_normals(count: int, size: int, random: np.random.Generator) -> torch.Tensor:
    """Draws x `size` standard normals: a Latin hypercube with mean 0, variance 1 and, if it can, no correlation."""
    normals = random.permuted(np.tile(ndtri((np.arange(count) + 0.5) / count), (size, 1)), axis=1).T
    if size < count:
        left, _, right = np.linalg.svd(normals, full_matrices=False)
        normals = left @ right
    return torch.tensor(normals / normals.std(axis=0), device="cpu")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DrawnFit(NetworkFit, ScoredFit):
    """Its network maps standardised rows to the scores of a `DrawsHead`, by draws that are the same for every row."""

    _head: DrawsHead
    _scaling: Standardiser

    @classmethod
    def _of(
        cls, call: str, frame: ModelFrame, module: torch.nn.Module, head: DrawsHead, scaling: Standardiser, run: Run
    ) -> Self:
        """The fit with the module's present weights."""
        return cls(
            call=call,
            counts=Counts.of(frame),
            converged=run.converged,
            design=frame.design,
            network=copy.deepcopy(module).cpu(),
            _training=Training.of(frame),
            _run=run,
            _head=head,
            _scaling=scaling,
        )

    @abstractmethod
    def _description(self) -> tuple[str, dict[str, str]]:
        """The title of a summary, and its lines about the model."""

    @property
    def dist(self) -> str:
        """The family of the times, given the latent variables."""
        return self._head.dist

    def summary(self) -> Summary:
        """The model, its training, and the importance of each term."""
        title, own = self._description()
        table, notes = self._importance_parts()
        own["Times"] = self._head.entry.title + (f", for each of {', '.join(self.causes)}" if self.causes else "")
        facts = self._facts() | own | self._training_facts() | {"Concordance": f"{self.concordance}, on the rows used"}
        return Summary(title, facts, [table], notes, importance=self.importance)

    def _raw_scores(self, x: np.ndarray) -> np.ndarray:
        return forward(self.network, self._scaling(x), None).T

    def _state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        values, arrays = super()._state()
        more, weights = self._network_state()
        return values | more | {"sizes": self.network.sizes}, arrays | weights | self._scaling.arrays()

    @classmethod
    def _restore(cls, values: dict[str, Any], arrays: dict[str, np.ndarray], design: Design) -> dict[str, Any]:
        fields = super()._restore(values, arrays, design)
        head = fields["_head"]
        if not isinstance(head, DrawsHead) or head.causes != list(design.status_coding.levels[1:]):
            raise ValueError("its causes do not match its formula")
        if not all(np.isfinite(array).all() for name, array in arrays.items() if name != "history"):
            raise ValueError("its weights are not finite")
        return fields | {"_scaling": Standardiser.restore(arrays, len(design.names))}
