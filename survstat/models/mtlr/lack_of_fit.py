"""How far a self-tuned MTLR's curves may be off because its scores are linear in the features.

Even proportional hazards need scores that bend with the risk, so with many rows this bias outgrows the sampling error.
It is estimated as Ramsey's RESET would test it: by the move that the square of each cause's risk score would make.
"""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from survstat.models.mtlr import covariance as posterior
from survstat.models.mtlr.curvature import Curvature
from survstat.models.mtlr.tuned import Mode
from survstat.results.codecs import Array
from survstat.results.saving import saved


def risk_directions(mode: Mode, causes: int) -> np.ndarray:
    """Features x causes: from centred covariates to each cause's proportional part of the log hazard."""
    proportional = slice(None, None, len(mode.basis) // causes)
    return mode.coefficients[:, proportional] * mode.term_sd[proportional] * mode.multiplier[:, None]


def _powers(centred: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Each cause's risk score, and then their squares, as features x rows."""
    risk = (centred @ directions).T
    return np.concatenate([risk, risk**2])


def sums(curvature: Curvature, centred: np.ndarray, mode: Mode, causes: int) -> tuple[np.ndarray, np.ndarray]:
    """The gradient and the Hessian of some rows' loss, in the biases and in coefficients of `_powers`."""
    features = _powers(centred, risk_directions(mode, causes))
    basis = mode.basis / mode.term_sd[:, None]
    in_cells = curvature.gradient * curvature.weights
    gradient = np.append(in_cells.sum(axis=1), features @ (basis @ in_cells).T)
    return gradient, curvature.hessian(features, basis)


@dataclass(frozen=True, eq=False)
class LackOfFit:
    """The bias of a row's scores is `moves`' first row, plus its `_powers` times the others."""

    directions: np.ndarray = field(metadata=saved(Array("columns", "event_types")))
    moves: np.ndarray = field(
        metadata=saved(Array(lambda file: 1 + 2 * file.sizes["event_types"], posterior.saved_cells))
    )

    @classmethod
    def of(cls, mode: Mode, causes: int, gradient: np.ndarray, hessian: np.ndarray) -> Self:
        """From `sums` over all the rows: Newton's step with the squares, less that without them."""
        terms, cells = mode.basis.shape
        precision = hessian + posterior.prior_precision(mode, hessian)
        linear = slice(cells + causes * terms)
        step = -posterior.inverse(precision) @ gradient
        step[linear] += posterior.inverse(precision[linear, linear]) @ gradient[linear]
        in_cells = step[cells:].reshape(-1, terms) @ (mode.basis / mode.term_sd[:, None])
        return cls(risk_directions(mode, causes), np.vstack([step[:cells], in_cells]))

    def __call__(self, centred: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        """The bias of functions of each row's scores, from their `gradients` (functions x cells x rows)."""
        return np.einsum("mkr,kr->mr", gradients, self.scores(centred))

    def scores(self, centred: np.ndarray) -> np.ndarray:
        """The bias of the scores, as cells x rows."""
        return self.moves[:1].T + self.moves[1:].T @ _powers(centred, self.directions)

    def power_slopes(self, centred: np.ndarray) -> np.ndarray:
        """The derivatives of `_powers` in each feature, as features x rows x powers."""
        linear = np.repeat(self.directions[:, None], len(centred), axis=1)
        return np.concatenate([linear, 2 * (centred @ self.directions) * linear], axis=-1)
