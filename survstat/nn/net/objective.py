"""The loss of `survnet`'s ensemble on a batch and on the rows held out, and its exact minimum for a linear model."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from survstat.data.rows import Rows
from survstat.learners.heads import (
    Loss,
    LossHead,
    case_weights,
    outcomes_of,
)
from survstat.learners.heads.parametric import best_near
from survstat.nn.net.features import InputFeatures, OutputLink
from survstat.nn.net.perceptrons import WindowDropout
from survstat.nn.net.scorer import Scorer
from survstat.nn.training.autograd import array_loss
from survstat.nn.training.inputs import shuffled_by_stratum
from survstat.nn.training.runtime import as_array, as_input
from survstat.optimize.lbfgs import descend

_BLOCK = 4096  # rows whose features are held in double precision at once
_STEEPEST = 5.0  # the root mean square of the rows' gradients, beyond which a batch's is scaled down
_START_RADIUS = 20.0  # how far smoothing may move a starting log hazard: a bin without events would go to -inf

# L-BFGS-B, for a model with no hidden layer. The tolerances are on the distance of the mean loss from its minimum.
_TOLERANCE = 1e-13  # aimed at: near the rounding of the loss
_ACCEPTED = 1e-9  # accepted as converged, where rounding ends the search sooner
_MOST_ITERATIONS = 2000
_MEMORY = 30  # more than the usual 10, since the problem has no preconditioner


class Split(NamedTuple):
    """A member's rows, as positions."""

    fitting: np.ndarray
    held_out: np.ndarray


def _padded(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Members x slots. A member with fewer rows repeats some, which are computed but never scored."""
    longest = max(map(len, parts))
    return np.array([np.resize(part, longest) for part in parts])


class EnsembleObjective:
    """Each member has its own rows, so the trainer shuffles `slots`, and a member takes its row in each slot."""

    def __init__(
        self,
        scorer: Scorer,
        features: InputFeatures,
        link: OutputLink,
        head: LossHead,
        rows: Rows,
        splits: Sequence[Split],
        smoothing: float,
        random: np.random.Generator,
    ) -> None:
        self.scorer = scorer
        self.link = link
        self.head = head
        self.offset = rows.offset
        self.smoothing = smoothing
        self.runs = head.runs
        self.dropout = WindowDropout(scorer.shape.dropout) if scorer.shape.dropout else None
        x = rows.x
        outcomes = outcomes_of(rows)
        self.outcomes = outcomes
        if outcomes.weights is not None:
            fitted = np.concatenate([split.fitting for split in splits])
            self.outcomes = replace(outcomes, weights=outcomes.weights / outcomes.weights[fitted].mean())
        blocks = [as_input(features(x[first : first + _BLOCK]), scorer) for first in range(0, len(x), _BLOCK)]
        self.inputs = torch.cat(blocks)
        self.basis = as_input(link.basis, scorer).expand(scorer.members, -1, -1)
        self.fitting = [random.permutation(split.fitting) for split in splits]
        self.rows_in_slots = _padded(self.fitting)
        self.slots = np.arange(self.rows_in_slots.shape[1])
        self.held_out = [split.held_out for split in splits]
        self.held_out_losses = [self._loss(self.outcomes.take(own)) for own in self.held_out if len(own)]
        if len(splits) > 1 or smoothing or rows.offset is not None:  # otherwise the link has the start already
            starts = np.array([self._start(split.fitting) for split in splits])
            scorer.bias.data.copy_(as_input((starts - link.start) / link.units, scorer))

    def shuffle(self, random: np.random.Generator) -> np.ndarray:
        """The slots in an epoch's order. With strata it is the rows that move, since each member has its own."""
        strata = self.outcomes.strata
        if strata is None:
            return random.permutation(self.slots)
        self.rows_in_slots = _padded([shuffled_by_stratum(own, strata.codes, random) for own in self.fitting])
        return self.slots

    def _start(self, rows: np.ndarray) -> np.ndarray:
        """A member's own fit without covariates, so that it never starts from the outcomes that judge it."""
        outcomes = self.outcomes.take(rows)
        start = self.head.start(outcomes).copy()
        if self.offset is not None:
            start[0] -= self.offset[rows].mean()
        return best_near(self._loss(outcomes), start, _START_RADIUS, outcomes) if self.smoothing else start

    def _standard_scores(self, rows: np.ndarray, dropout: WindowDropout | None = None) -> torch.Tensor:
        """Members x scores x rows, for members x rows: the scores' distances from the link's start, in its units."""
        positions = torch.from_numpy(rows.ravel()).to(self.inputs.device)
        x = self.inputs.index_select(0, positions).view(*rows.shape, self.inputs.shape[1])
        return torch.baddbmm(self.scorer.bias.unsqueeze(2), self.basis, self.scorer(x, dropout).mT)

    def _scores(self, standard: np.ndarray, rows: np.ndarray) -> np.ndarray:
        scores = np.multiply(standard, self.link.units[:, None], order="C")
        scores += self.link.start[:, None]
        if self.offset is not None:
            scores[0] += self.offset[rows]
        return scores

    def _loss(self, outcomes: Rows) -> Loss:
        """The head's, with the penalty on steps between neighbouring log hazards."""
        loss = self.head.loss(outcomes)
        runs = self.runs

        def smoothed(scores: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = loss(scores)
            steps = np.diff(scores[runs], axis=1)
            steps_per_row = max(steps[..., 0].size, 1)
            step_gradient = steps * (2 * self.smoothing / steps_per_row * case_weights(outcomes))
            gradient[runs[:, 1:]] += step_gradient
            gradient[runs[:, :-1]] -= step_gradient
            return value + float(np.vdot(step_gradient, steps)) / 2, gradient

        return smoothed if self.smoothing else loss

    def batch_loss(self, slots: np.ndarray, clip: bool = True) -> torch.Tensor:
        """The mean, over the members, of each one's mean loss on its rows in these slots."""
        table = self.rows_in_slots.take(slots, axis=1)
        members = len(table)

        def mean_loss(standard: np.ndarray) -> tuple[float, np.ndarray]:
            total = 0.0
            gradients = np.zeros_like(standard)
            for member, own in enumerate(self.fitting):
                used = slice(None) if len(own) == len(self.slots) else np.flatnonzero(slots < len(own))
                rows = table[member, used]
                if not len(rows):
                    continue
                value, gradient = self._loss(self.outcomes.take(rows))(self._scores(standard[member][:, used], rows))
                gradient *= (self.link.units / len(rows) / members)[:, None]
                steepness = members * math.sqrt(np.vdot(gradient, gradient) * len(rows))
                if clip and steepness > _STEEPEST:
                    gradient *= _STEEPEST / steepness
                gradients[member][:, used] = gradient
                total += value / len(rows)
            return total / members, gradients

        return array_loss(mean_loss, self._standard_scores(table, self.dropout))

    def validation_loss(self) -> float:
        """The mean loss of the rows held out, each by a member that has never seen it."""
        table = _padded(self.held_out)
        size = self.scorer.shape.block
        blocks = [self._standard_scores(table[:, first : first + size]) for first in range(0, table.shape[1], size)]
        total = 0.0
        for loss, standard, rows in zip(
            self.held_out_losses, as_array(torch.cat(blocks, 2)), self.held_out, strict=True
        ):
            total += loss(self._scores(standard[:, : len(rows)], rows))[0]
        return total / float(case_weights(self.outcomes)[np.concatenate(self.held_out)].sum())

    @torch.enable_grad()
    def solve(self) -> bool:
        """Take a model with no hidden layer, in double precision, to its optimum. Returns whether it got there."""
        weights = list(self.scorer.parameters())
        start = as_array(parameters_to_vector(weights))

        def objective(move: np.ndarray) -> tuple[float, np.ndarray]:
            vector_to_parameters(torch.from_numpy(start + move), weights)
            value = self.batch_loss(self.slots, clip=False)
            gradients = torch.autograd.grad(value, weights, materialize_grads=True)
            return value.item(), as_array(torch.cat([gradient.ravel() for gradient in gradients]))

        move = np.zeros(len(start))
        distance = np.inf
        with suppress(FloatingPointError):
            move, _, distance, _ = descend(objective, *objective(move), _TOLERANCE, _MOST_ITERATIONS, memory=_MEMORY)
        vector_to_parameters(torch.from_numpy(start + move), weights)
        return distance < _ACCEPTED
