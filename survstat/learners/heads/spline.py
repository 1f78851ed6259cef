"""Royston and Parmar's family, in scores that keep every row's spline rising."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from survstat.data.rows import Rows
from survstat.learners.heads.base import Loss
from survstat.learners.heads.parametric import ParametricHead, best_near, family_spec
from survstat.learners.heads.specs import LossSpec
from survstat.losses.parametric import linked
from survstat.losses.parametric.family import Kind
from survstat.models.survreg.families import FAMILIES
from survstat.models.survreg.problem import loss_of
from survstat.results.saving import Reader, require

_STEEPEST = 30.0  # a log slope, beyond which the likelihood would overflow
# The first guess: a log cumulative hazard of -2 between the end knots, which rises by 6 from one to the other
_FIRST_HEIGHT = -2.0
_FIRST_RISE = 6.0
_REACH = 8.0  # of the start from that guess, in any score


@dataclass(frozen=True, eq=False, kw_only=True)
class SplineHead(ParametricHead):
    """The scores are the spline's height between its end knots, then the logs of its slope's B-spline coefficients."""

    kind: ClassVar[str] = "spline"
    takes: ClassVar[frozenset[str]] = FAMILIES["spline"].takes
    specs: ClassVar[tuple[LossSpec, ...]] = (family_spec("spline"),)

    @cached_property
    def _ramps(self) -> np.ndarray:
        """As columns, the family's coefficients for rising splines that are 0 in the middle and add up to a line."""
        from scipy.interpolate import BSpline

        knots = np.array(self.settings["knots"])
        size = self.size
        at = np.linspace(knots[:-1], knots[1:], 4).ravel()
        # At coefficients of 0, the extreme family's log S has minus the basis for its gradient.
        family = linked.Spline(linked.Extreme(), knots)
        basis = -family.evaluate(Kind.SURVIVAL, at[None], np.zeros((size, len(at))), True)[1:, 0].T
        slopes = np.pad(np.eye(size - 1), [(1, 1), (0, 0)], "edge")  # flat at both ends, as a natural spline's is
        rising = BSpline(np.pad(knots, 2, "edge"), slopes, 2).antiderivative()
        return np.linalg.lstsq(basis, rising(at) - rising(knots[[0, -1]].mean()))[0]

    def _slopes(self, scores: np.ndarray) -> np.ndarray:
        return np.exp(scores[1:].clip(-_STEEPEST, _STEEPEST))

    def parameters(self, scores: np.ndarray) -> np.ndarray:
        theta = self._ramps @ self._slopes(scores)
        theta[0] += scores[0]
        return theta

    def loss(self, rows: Rows) -> Loss:
        kernel = loss_of(self.entry, rows.y, rows.weights)

        def evaluate(scores: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = kernel.evaluate(self.parameters(scores))
            gradient[1:] = self._ramps.T @ gradient * self._slopes(scores)
            return value, gradient

        return evaluate

    def start(self, rows: Rows) -> np.ndarray:
        knots = self.settings["knots"]
        guess = np.append(_FIRST_HEIGHT, np.full(self.size - 1, np.log(_FIRST_RISE / (knots[-1] - knots[0]))))
        return best_near(self.loss(rows), guess, _REACH, rows)

    def units(self, rows: Rows, start: np.ndarray) -> np.ndarray:
        return np.append(1, np.full(self.size - 1, 0.5))

    def _check_saved(self, file: Reader) -> None:
        require(self.dist == "spline", "its family is not a spline")
        super()._check_saved(file)
