"""Royston and Parmar's family, in scores that keep every row's spline rising."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from survstat.learners.heads.base import Loss, Targets
from survstat.learners.heads.parametric import ParametricHead, best_near, family_spec
from survstat.learners.heads.specs import LossSpec
from survstat.losses.parametric import linked
from survstat.losses.parametric.family import Kind
from survstat.models.survreg.families import FAMILIES
from survstat.models.survreg.problem import loss_of

_STEEPEST = 30.0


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

    def loss(self, targets: Targets) -> Loss:
        kernel = loss_of(self.entry, targets.y, targets.weights)

        def evaluate(scores: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = kernel.evaluate(self.parameters(scores))
            gradient[1:] = self._ramps.T @ gradient * self._slopes(scores)
            return value, gradient

        return evaluate

    def start(self, targets: Targets) -> np.ndarray:
        knots = self.settings["knots"]
        guess = np.append(-2.0, np.full(self.size - 1, np.log(6 / (knots[-1] - knots[0]))))
        return best_near(self.loss(targets), guess, 8.0, targets)

    def units(self, targets: Targets, start: np.ndarray) -> np.ndarray:
        return np.append(1, np.full(self.size - 1, 0.5))

    def check(self, n_strata: int) -> None:
        if self.dist != "spline":
            raise ValueError("its family is not a spline")
        super().check(n_strata)
