"""Which coefficients of a model with `tt()` belong to fixed columns, and which to transforms."""

from collections.abc import Sequence

import numpy as np

from survstat.formula import Design
from survstat.formula.functions.time_transform import time_transforms
from survstat.models.cox.tt_transforms import Filler, Inputs, Members, Transform


def transformed_columns(design: Design) -> np.ndarray:
    """The columns of the design that are in `tt()`. They hold x, before it is transformed."""
    labels = set(time_transforms(design.expanded))
    return np.flatnonzero(np.array([term.label in labels for term in design.expanded.terms], bool)[design.assign])


class VaryingColumns:
    """The coefficients, in the formula's order, of a design whose `transformed` columns each have a transform.

    Attributes
    ----------
    names : list of str
    source : ndarray
        The design's column behind each coefficient.
    fixed, varying : ndarray
        The positions of the two kinds of coefficient.
    """

    def __init__(self, design: Design, transforms: Sequence[Transform]) -> None:
        self.transformed = transformed_columns(design)
        self.transforms = transforms
        suffixes = {j: each.suffixes for j, each in zip(self.transformed.tolist(), transforms, strict=True)}
        named = [(j, name + suffix) for j, name in enumerate(design.names) for suffix in suffixes.get(j, ("",))]
        self.names = [name for _, name in named]
        self.source = np.array([j for j, _ in named], dtype=np.intp)
        is_varying = np.isin(self.source, self.transformed)
        self.fixed = np.flatnonzero(~is_varying)
        self.varying = np.flatnonzero(is_varying)

    def bound(self, x: np.ndarray, times: np.ndarray, weights: np.ndarray | None = None) -> Filler:
        """All the transforms of `x`, which is rows x the `transformed` columns."""
        fillers = [
            transform.bound(Inputs(np.ascontiguousarray(column), times, weights))
            for transform, column in zip(self.transforms, x.T, strict=True)
        ]
        edges = self.source[self.varying].searchsorted(self.transformed)[1:]

        def fill(members: Members, out: np.ndarray) -> None:
            for filler, own in zip(fillers, np.split(out, edges), strict=True):
                filler(members, own)

        return fill
