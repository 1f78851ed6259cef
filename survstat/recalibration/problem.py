"""The likelihood of a correction's coefficients, and its maximum. See docs/methods/recalibration.md."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from survstat.linear.penalty import Penalty, TermPenalty
from survstat.losses.cell_hazards import cell_loss
from survstat.optimize.likelihood import PenalisedFit, fit_penalised
from survstat.recalibration.correction import GROUPS, PLAIN, TERMS, Correction
from survstat.recalibration.grid import Outcomes

_ROUGHNESS = np.maximum(TERMS - [1, 0], 1).max(axis=1) ** 2.0  # a cosine's frequency squared, as for a random walk
_WEAK = 0.01  # a prior with a standard deviation of 10, which matters only where the data say nothing
_LARGEST_SCORE = 50  # as in `cell_loss`
_BLOCK_ROWS = 2000  # whose scores stay in the cache


class CorrectionProblem:
    """Its parameters are causes x the first few of `TERMS`, flattened."""

    def __init__(self, hazards: np.ndarray, outcomes: Outcomes) -> None:
        self._neutral = Correction.neutral(hazards, outcomes)
        self._outcomes = outcomes
        self._causes = len(hazards)
        self._logs = self._neutral.floored_logs(hazards)
        self._of_risk = self._neutral.of_risk(hazards)

    def level_and_slope(self, cluster: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """The plain correction, as causes x 2 coefficients, and their standard errors by the sandwich."""
        size = self._causes * len(PLAIN)
        optimum = self._fit(np.zeros(size), [TermPenalty("weak", np.arange(size), np.ones(size), _WEAK)]).optimum
        scores = self._row_gradients(optimum.parameters)[1] * self._outcomes.weights[:, None]
        if cluster is not None:
            scores = np.column_stack([np.bincount(cluster, column) for column in scores.T])
        errors = np.linalg.norm(scores @ optimum.covariance, axis=0)
        return optimum.parameters.reshape(self._causes, -1), errors.reshape(self._causes, -1)

    def fit(self, plain: np.ndarray) -> tuple[Correction, PenalisedFit]:
        """The whole correction, from the `plain` one. The data choose how much of each group of terms to keep."""
        start = np.zeros(self._neutral.coefficients.shape)
        start[:, : len(PLAIN)] = plain
        positions = np.arange(start.size).reshape(start.shape)
        roughness = np.tile(_ROUGHNESS, self._causes)
        penalties = []
        for name, terms in GROUPS.items():
            own = positions[:, [tuple(term) in terms for term in TERMS.tolist()]].ravel()
            penalties.append(TermPenalty(name, own, roughness[own], 1.0, tuned=True, form="ridge"))
        found = self._fit(start.ravel(), penalties)
        return replace(self._neutral, coefficients=found.optimum.parameters.reshape(start.shape)), found

    def objective(self, parameters: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradients = self._row_gradients(parameters)
        return loss, self._outcomes.weights @ gradients

    def hessian(self, parameters: np.ndarray) -> np.ndarray:
        """A row's Hessian in its scores has its gradient on the diagonal, plus terms of rank one for an event."""
        count = len(parameters) // self._causes
        of_risk, of_time = TERMS[:count].T
        by_time = self._neutral.of_time[of_time]
        result = np.zeros((len(parameters),) * 2)
        for outcomes, basis, scores in self._blocks(parameters):
            result += self._event_curvature(outcomes, basis, scores, count)
            cell_loss(scores, *outcomes)
            for k in range(self._causes):
                products = basis[k, :, :, None] * (basis[k] * outcomes.weights[:, None])[:, None]
                by_cell = np.tensordot(products, scores[k], (0, 0))[np.ix_(of_risk, of_risk)]
                own = slice(k * count, (k + 1) * count)
                result[own, own] += np.einsum("abj,aj,bj->ab", by_cell, by_time, by_time)
        return result

    def _fit(self, start: np.ndarray, penalties: list[TermPenalty]) -> PenalisedFit:
        gradients = self._row_gradients(start)[1]
        guess = gradients.T @ (gradients * self._outcomes.weights[:, None])  # which, unlike the Hessian, is definite
        return fit_penalised(self.objective, self.hessian, start, guess, Penalty(tuple(penalties)))

    def _blocks(self, parameters: np.ndarray) -> Iterator[tuple[Outcomes, np.ndarray, np.ndarray]]:
        """For a few rows at a time: their outcomes, their functions of the risk, and their log hazards."""
        by_cell = self._neutral.by_cell(parameters.reshape(self._causes, -1))
        for first in range(0, self._logs.shape[1], _BLOCK_ROWS):
            rows = slice(first, first + _BLOCK_ROWS)
            scores = self._of_risk[:, rows] @ by_cell
            scores += self._logs[:, rows]
            yield self._outcomes.take(rows), self._of_risk[:, rows], scores

    def _by_term(self, basis: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
        """From derivatives in the scores, rows x causes x `count` terms: those in the coefficients."""
        of_risk, of_time = TERMS[:count].T
        return (basis[..., of_risk] * (values @ self._neutral.of_time.T)[..., of_time]).swapaxes(0, 1)

    def _row_gradients(self, parameters: np.ndarray) -> tuple[float, np.ndarray]:
        """The loss, and rows x parameters: each row's unweighted gradient."""
        loss = 0.0
        gradients = []
        for outcomes, basis, scores in self._blocks(parameters):
            loss += cell_loss(scores, *outcomes)
            gradients.append(self._by_term(basis, scores, len(parameters) // self._causes))
        return loss, np.concatenate(gradients).reshape(-1, len(parameters))

    def _event_curvature(self, outcomes: Outcomes, basis: np.ndarray, scores: np.ndarray, count: int) -> np.ndarray:
        """The terms of rank one: in the hazard of any cause within the event's interval, and in that of its own."""
        events = outcomes.cause >= 0
        _, lower, upper = outcomes.spans[events].T[..., None]
        cells = np.arange(scores.shape[2])
        overlaps = (np.minimum(upper, cells + 1) - np.maximum(lower, cells)).clip(0)
        within = np.exp(np.minimum(scores[:, events], _LARGEST_SCORE)) * overlaps
        slopes = self._by_term(basis[:, events], within, count)
        totals = within.sum(axis=2).T
        is_own = outcomes.cause[events, None] == np.arange(self._causes)
        every = totals.sum(axis=1)
        shape = len(every), self._causes * count
        of_every = slopes.reshape(shape) / every[:, None]
        of_own = (slopes * is_own[..., None]).reshape(shape) / totals[is_own][:, None]
        bend = np.exp(-every) * (every / np.expm1(-every)) ** 2 - 1
        weights = outcomes.weights[events]
        return (of_every.T * (weights * bend)) @ of_every + (of_own.T * weights) @ of_own
