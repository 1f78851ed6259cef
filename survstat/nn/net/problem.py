"""The matrix layer of `survnet`: an ensemble's loss and gradient, for the trainer."""

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import torch
from torch.nn.utils import parameters_to_vector

from survstat.learners.heads import Loss, LossHead, Targets
from survstat.learners.heads.parametric import best_near
from survstat.nn.net.features import Features, Link
from survstat.nn.net.perceptrons import Backpropagation
from survstat.nn.net.scorer import Scorer
from survstat.nn.training.runtime import as_array, as_input
from survstat.optimize.lbfgs import descend

Split = tuple[np.ndarray, np.ndarray]  # a member's rows to fit, and those that it holds out
_BLOCK = 4096
_STEEPEST = 5.0  # the root mean square of the rows' gradients, beyond which a batch's is scaled down
_TOLERANCE = 1e-13


def _table(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Members x places. A member with fewer rows repeats some, which are computed but never scored."""
    return np.array([np.resize(part, max(map(len, parts))) for part in parts])


class Problem:
    """Each member has its own rows, so the trainer shuffles `places`, and a member takes its row at each place."""

    def __init__(
        self,
        scorer: Scorer,
        features: Features,
        link: Link,
        head: LossHead,
        x: np.ndarray,
        targets: Targets,
        offset: np.ndarray | None,
        splits: Sequence[Split],
        smoothing: float,
        random: np.random.Generator,
    ) -> None:
        self.scorer = scorer
        self.link = link
        self.head = head
        self.offset = offset
        self.smoothing = smoothing
        weights = targets.weights
        fitted = np.concatenate([rows for rows, _ in splits])
        self.targets = targets._replace(weights=None if weights is None else weights / weights[fitted].mean())
        blocks = [as_input(features(x[first : first + _BLOCK]), scorer) for first in range(0, len(x), _BLOCK)]
        self.passes = Backpropagation(scorer.dense, scorer.dropout)
        self.bias_grad = torch.zeros_like(scorer.bias)
        self.inputs, self.bias, self.bias_slopes = map(
            self.passes.view, (torch.cat(blocks), scorer.bias, self.bias_grad)
        )
        self.direct = not (scorer.bins or scorer.trunks)
        self.fitting = [random.permutation(rows) for rows, _ in splits]
        self.table = _table(self.fitting)
        self.held = [rows for _, rows in splits]
        self.places = np.arange(self.table.shape[1])
        self.runs = head.runs
        self.held_losses = [self._loss(self.targets.take(rows)) for rows in self.held if len(rows)]
        if len(splits) > 1 or smoothing or offset is not None:  # otherwise the link has the start already
            starts = np.array([self._start(rows) for rows, _ in splits])
            scorer.bias.data.copy_(as_input((starts - link.start) / link.units, scorer))

    def _start(self, rows: np.ndarray) -> np.ndarray:
        """A member's own fit without covariates, so that it never starts from the outcomes that judge it."""
        targets = self.targets.take(rows)
        start = self.head.start(targets).copy()
        if self.offset is not None:
            start[0] -= self.offset[rows].mean()
        return best_near(self._loss(targets), start, 20.0, targets) if self.smoothing else start

    def _scores(self, outputs: np.ndarray, bias: np.ndarray, rows: np.ndarray) -> np.ndarray:
        scores = self.link(outputs.T, bias)
        if self.offset is not None:
            scores[0] += self.offset[rows]
        return scores

    def _loss(self, targets: Targets) -> Loss:
        """The head's, with the penalty on steps between neighbouring log hazards."""
        loss = self.head.loss(targets)
        runs = self.runs

        def smoothed(scores: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = loss(scores)
            steps = np.diff(scores[runs], axis=1)
            pull = steps * (2 * self.smoothing / max(steps[..., 0].size, 1) * targets.case_weights)
            gradient[runs[:, 1:]] += pull
            gradient[runs[:, :-1]] -= pull
            return value + float(np.vdot(pull, steps)) / 2, gradient

        return smoothed if self.smoothing else loss

    def step(self, places: np.ndarray, clip: bool = True) -> float:
        """The mean loss of a batch. Every parameter gets its `grad`."""
        scorer = self.scorer
        link = self.link
        passes = self.passes
        table = self.table.take(places, axis=1)
        x = self.inputs[table]
        features = None if self.direct else scorer.features(torch.as_tensor(x, device=scorer.bias.device))
        outputs, tape = passes.forward(x if features is None else passes.view(features))
        outputs = scorer.by_row(passes.to_host(outputs))
        biases = passes.to_host(self.bias)
        slopes = np.zeros(outputs.shape, outputs.dtype)
        bias_slopes = np.zeros(biases.shape, biases.dtype)
        total = 0.0
        for member, own in enumerate(self.fitting):
            used = slice(None) if len(own) == len(self.places) else np.flatnonzero(places < len(own))
            if not len(rows := table[member, used]):
                continue
            scores = self._scores(outputs[member, used], biases[member], rows)
            value, gradient = self._loss(self.targets.take(rows))(scores)
            gradient *= (link.units / len(rows))[:, None]
            if clip and (size := math.sqrt(np.vdot(gradient, gradient) * len(rows))) > _STEEPEST:
                gradient *= _STEEPEST / size
            slopes[member, used], bias_slopes[member] = gradient.T.dot(link.basis), gradient.sum(axis=1)
            total += value / len(rows)
        self.bias_slopes[...], scorer.bias.grad = passes.from_host(bias_slopes), self.bias_grad
        further = features is not None and features.requires_grad
        slopes = passes.backward(tape, passes.from_host(scorer.by_bin(slopes)), further)
        if features is not None and further:
            features.backward(torch.as_tensor(slopes, device=features.device))
        return total / len(table)

    def validate(self) -> float:
        """The mean loss of the rows held out, each by a member that has never seen it."""
        scorer = self.scorer
        table = _table(self.held)
        blocks = [table[:, first : first + scorer.block] for first in range(0, table.shape[1], scorer.block)]
        outputs = as_array(
            torch.cat([scorer(torch.as_tensor(self.inputs[rows], device=scorer.bias.device)) for rows in blocks], 1)
        )
        biases = as_array(scorer.bias)
        parts = zip(self.held_losses, outputs, biases, self.held, strict=True)
        total = sum(loss(self._scores(own[: len(rows)], bias, rows))[0] for loss, own, bias, rows in parts)
        return total / float(self.targets.case_weights[np.concatenate(self.held)].sum())

    def solve(self) -> bool:
        """Take a model with no hidden layer, in double precision, to its optimum. Returns whether it got there."""
        weights = list(self.scorer.parameters())
        start = as_array(parameters_to_vector(weights))

        def place(move: np.ndarray) -> None:
            for weight, values in zip(
                weights, torch.from_numpy(start + move).split([w.numel() for w in weights]), strict=True
            ):
                weight.data.copy_(values.view(weight.shape))

        def objective(move: np.ndarray) -> tuple[float, np.ndarray]:
            place(move)
            value = self.step(self.places, clip=False)
            return value, as_array(torch.cat([w.grad.ravel() for w in weights])) / self.scorer.members  # type: ignore[union-attr]

        move = np.zeros(len(start))
        gap = np.inf
        with suppress(FloatingPointError):
            move, _, gap, _ = descend(objective, *objective(move), _TOLERANCE, 2000, memory=30)
        place(move)
        self.scorer.zero_grad()
        return gap < 1e4 * _TOLERANCE
