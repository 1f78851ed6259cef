"""How the error of a parametric fit moves the parameters of rows: see `curves/deviations.py`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from survstat.curves.deviations import STEP, GroupErrors, Move, Query, covariance_root
from survstat.models.survreg.families import Entry
from survstat.models.survreg.layout import ParameterLayout

# On the way to an edge, a standard error on a log scale is thousands of times both 1 and its estimate.
_LOST = 100


def held_at_edges(
    entry: Entry, layout: ParameterLayout, coefficients: np.ndarray, covariance: np.ndarray
) -> np.ndarray:
    """The covariance given those coefficients that have run off to one of the family's `edges`.

    They no longer bear on the curves, but a small share of their standard errors would be a step back from the edge.
    """
    for component, span in layout.spans:
        if component.parameter in entry.edges:
            for j in range(span.start, span.stop):
                if covariance[j, j] > (_LOST * max(abs(coefficients[j]), 1)) ** 2:
                    covariance = covariance - np.outer(covariance[j], covariance[j] / covariance[j, j])
    return covariance


@dataclass(frozen=True, eq=False)
class ParameterMoves:
    """The `curves.parametric.Moves` of a layout's rows. With random effects, `slopes` are as in `EffectErrors`."""

    layout: ParameterLayout
    covariance: np.ndarray
    slopes: np.ndarray | None
    effects: GroupErrors

    def __call__(self, rows: np.ndarray, query: Query) -> Iterator[Move]:
        count = len(self.layout.base)
        linear = replace(self.layout.take(rows), base=np.zeros(count), offset=None)
        for direction in STEP * covariance_root(self.covariance):
            shift = linear.scores(direction)
            if self.slopes is not None:
                shift[0] -= self.slopes[rows] @ direction
            yield Move(shift)
        for shift, units in self.effects[rows].moves(query):
            yield Move(np.outer(np.arange(count) == 0, shift), units)
