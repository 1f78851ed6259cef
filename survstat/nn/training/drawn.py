"""What the models whose curves are a mean over draws share: their rows, their fixed draws and their fit."""

from __future__ import annotations

import copy
from abc import abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from scipy.special import ndtri

from survstat._util.report import Summary
from survstat.data.rows import Rows
from survstat.fitting.checks import check_causes
from survstat.formula import ModelFrame
from survstat.learners.fit import ScoredFit
from survstat.learners.heads import outcomes_of, with_unit_weights
from survstat.learners.heads.draws import DrawsHead
from survstat.linear.standardise import check_magnitude
from survstat.nn.training.fit import NetworkFit
from survstat.nn.training.inputs import InputScaling
from survstat.nn.training.run import Run
from survstat.nn.training.runtime import forward
from survstat.nn.training.weight_arrays import saved_weights
from survstat.results.codecs import Part
from survstat.results.counts import Counts
from survstat.results.saving import Reader, require, saved


def checked_outcomes(frame: ModelFrame, model: str) -> Rows:
    """The rows' outcomes, with weights whose mean is 1, if `model` can fit them."""
    check_causes(frame.y, model)
    check_magnitude(frame.matrix, frame.design.names)
    return with_unit_weights(outcomes_of(frame))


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
    _scaling: InputScaling = field(metadata=saved(Part(InputScaling)))
    if TYPE_CHECKING:  # a subclass declares it last, since a file's fields are read in order
        network: torch.nn.Module

    @classmethod
    def _of(
        cls, call: str, frame: ModelFrame, module: torch.nn.Module, head: DrawsHead, scaling: InputScaling, run: Run
    ) -> Self:
        """The fit with the module's present weights."""
        return cls(
            call=call,
            counts=Counts.of(frame),
            converged=run.converged,
            design=frame.design,
            network=copy.deepcopy(module).cpu(),
            _training=frame.detached(),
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
        """Describe the model, its training, and the importance of each term.

        Returns
        -------
        Summary
            It prints as text, HTML or LaTeX.

        Examples
        --------
        >>> import survstat as ss
        >>> veteran = ss.datasets.load("veteran")
        >>> fit = ss.nn.deepgp("Surv(time, status) ~ karno", veteran, "weibull", epochs=2)
        >>> str(fit.summary()).splitlines()[0]
        'Deep multi-task Gaussian process'
        """
        title, own = self._description()
        table, notes = self._importance_parts()
        own["Times"] = self._head.entry.title + (f", for each of {', '.join(self.causes)}" if self.causes else "")
        facts = self._facts() | own | self._training_facts() | {"Concordance": f"{self.concordance}, on the rows used"}
        return Summary(title, facts, [table], notes, importance=self.importance)

    def _raw_scores(self, x: np.ndarray) -> np.ndarray:
        return forward(self.network, self._scaling(x), None).T

    def _check_saved(self, file: Reader) -> None:
        super()._check_saved(file)
        self._scaling.require_columns(file)
        require(all(np.isfinite(array).all() for array in saved_weights(file).values()), "its weights are not finite")


def saved_cause_count(file: Reader) -> int:
    """The number of times that a saved `DrawnFit` models, which is 1 without competing risks."""
    head = file["_head"]
    causes = list(file.design.status_coding.levels[1:])
    require(isinstance(head, DrawsHead) and head.causes == causes, "its causes do not match its formula")
    return len(head.locations)
