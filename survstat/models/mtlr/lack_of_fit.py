"""How far a self-tuned MTLR's curves may be off because its scores are linear in the features.

Even proportional hazards need scores that bend with the risk, so with many rows this bias outgrows the sampling error.
It is estimated as Ramsey's RESET would test it: by the move that the square of each cause's risk score would make.
With few rows that move is itself uncertain, so its variance counts too.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from survstat.curves.deviations import covariance_root
from survstat.models.mtlr import covariance as posterior
from survstat.models.mtlr.curvature import Curvature
from survstat.models.mtlr.tuned import Mode
from survstat.results.codecs import Array
from survstat.results.saving import Reader, saved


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


def _saved_moves(file: Reader) -> int:
    return 1 + 2 * file.sizes["event_types"]


@dataclass(frozen=True, eq=False)
class LackOfFit:
    """The bias of a row's scores is `moves`' first row, plus its `_powers` times the others.

    `move_errors` has one standard error of `moves` along each independent direction.
    """

    directions: np.ndarray = field(metadata=saved(Array("columns", "event_types")))
    moves: np.ndarray = field(metadata=saved(Array(_saved_moves, posterior.saved_cells)))
    move_errors: np.ndarray | None = field(
        metadata=saved(Array(None, _saved_moves, posterior.saved_cells), absent=None)
    )

    @classmethod
    def of(cls, mode: Mode, causes: int, gradient: np.ndarray, hessian: np.ndarray) -> Self:
        """From `sums` over all the rows: Newton's step in the squares, which the other parameters follow."""
        terms, cells = mode.basis.shape
        precision = hessian + posterior.prior_precision(mode, hessian)
        linear = slice(cells + causes * terms)
        squares = slice(linear.stop, None)
        following = -posterior.inverse(precision[linear, linear]) @ precision[linear, squares]
        paths = np.vstack([following, np.eye(causes * terms)])
        covariance = posterior.inverse(paths.T @ precision @ paths)
        steps = np.vstack([-gradient @ paths @ covariance, covariance_root(covariance)]) @ paths.T
        in_cells = steps[:, cells:].reshape(len(steps), -1, terms) @ (mode.basis / mode.term_sd[:, None])
        moves = np.concatenate([steps[:, None, :cells], in_cells], axis=1)
        return cls(risk_directions(mode, causes), moves[0], moves[1:])

    def squared_error(self, centred: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        """The expected squared bias of functions of each row's scores. `gradients` is functions x cells x rows."""
        return np.sum([np.einsum("mkr,kr->mr", gradients, each) ** 2 for each in self.deviations(centred)], axis=0)

    def scores(self, centred: np.ndarray) -> np.ndarray:
        """The bias of the scores, as cells x rows."""
        return next(self.deviations(centred))

    def deviations(self, centred: np.ndarray) -> Iterator[np.ndarray]:
        """That bias, and then each of its errors."""
        powers = _powers(centred, self.directions)
        for moves in [self.moves, *([] if self.move_errors is None else self.move_errors)]:
            yield moves[:1].T + moves[1:].T @ powers

    def power_slopes(self, centred: np.ndarray) -> np.ndarray:
        """The derivatives of `_powers` in each feature, as features x rows x powers."""
        linear = np.repeat(self.directions[:, None], len(centred), axis=1)
        return np.concatenate([linear, 2 * (centred @ self.directions) * linear], axis=-1)
