"""survreg's sums over the rows."""

from collections.abc import Callable
from itertools import pairwise
from typing import TypeVar

import numpy as np

from survstat._util.shards import add
from survstat._util.threads import ThreadPool
from survstat.losses.parametric.likelihood import ParametricLoss
from survstat.models.survreg.layout import Layout, Part
from survstat.models.survreg.products import Passes

_CELLS = 400_000  # in a slice of rows, whose curvature and scores are held at once
_MOST_PIECES = 16
_FAR = 30  # standard deviations from 0, beyond which a column is centred

T = TypeVar("T")
Centres = list[np.ndarray | None]  # for each part of a layout


class Sums:
    """The loss as a function of a layout's coefficients, with columns that are far from 0 centred on the way.

    The rows are cut into pieces that depend on the problem alone and are summed in order, so that results do not
    depend on the number of threads. No copy of the columns is kept.
    """

    def __init__(
        self, loss: ParametricLoss, layout: Layout, thread_pool: ThreadPool, cost: int, centres: Centres | None = None
    ) -> None:
        self._centre_on(layout, centres_of(layout) if centres is None else centres)
        self.loss = loss
        self.thread_pool = thread_pool
        self.passes = Passes(layout, self.centres)
        n = layout.n
        width = sum([part.size for part in layout.parts if part.x is not None]) + loss.n_scores**2 + 12
        slices = -(-n // max(_CELLS // width, 1000))
        slices = max(slices + (slices > 1) * (slices % 2), 2 * (n * cost >= 20_000))
        self.slices = list(pairwise([n * i // slices for i in range(slices + 1)]))
        self.pieces = max(min(slices, _MOST_PIECES, 20_000_000 // max(layout.size, 1) ** 2), 1)

    def _centre_on(self, layout: Layout, centres: Centres) -> None:
        # The coefficients of the columns as given are `back` times those of the centred ones, if there are such.
        self.centres = centres
        self.back = None
        spans = layout.spans()
        for (part, across), centre in zip(spans, centres, strict=True):
            for other, down in spans:
                if centre is not None and other.x is None and other.parameter == part.parameter:
                    self.back = np.eye(layout.size) if self.back is None else self.back
                    self.back[down, across] = -part.sign * centre

    def total(self, task: Callable[[int, int], T]) -> T:
        """The sum of task(first row, stop) over slices of the rows."""
        if len(self.slices) == 1:
            return task(*self.slices[0])

        def piece(i: int) -> T:
            with np.errstate(all="ignore"):
                return add(task(*rows) for rows in self.slices[i :: self.pieces])

        with np.errstate(all="ignore"):
            return add(self.thread_pool.map(piece, self.pieces))

    def objective(self, coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        return self.total(lambda first, stop: self.passes.objective(self.loss, coefficients, first, stop))

    def hessian(self, coefficients: np.ndarray) -> np.ndarray:
        def task(first: int, stop: int) -> np.ndarray:
            return self.passes.hessian(self.loss.curvature(self.passes.scores(coefficients, first, stop), first), first)

        return self.total(task)

    def gram(self) -> np.ndarray:
        """The weighted inner products of all the columns."""
        return self.total(lambda first, stop: self.passes.gram(self.loss.weights[first:stop], first))

    def _scores(self, coefficients: np.ndarray, first: int, stop: int) -> np.ndarray:
        return self.passes.by_row(self.loss.rows(self.passes.scores(coefficients, first, stop), first)[1], first)

    def score_totals(self, coefficients: np.ndarray, cluster: np.ndarray) -> np.ndarray:
        """The weighted score of each cluster (codes from 0), as coefficients x clusters."""
        sums = np.zeros((len(coefficients), int(cluster.max()) + 1))
        for first, stop in self.slices:
            for total, row in zip(sums, self._scores(coefficients, first, stop), strict=True):
                np.add.at(total, cluster[first:stop], row)
        return sums

    def spread(self, coefficients: np.ndarray, cluster: np.ndarray | None) -> np.ndarray:
        """The cross-products of the clusters' scores, or else the rows': the middle of the sandwich."""
        with np.errstate(all="ignore"):
            if cluster is None:
                return self.total(lambda *rows: (scores := self._scores(coefficients, *rows)) @ scores.T)
            return (totals := self.score_totals(coefficients, cluster)) @ totals.T


def centres_of(layout: Layout) -> Centres:
    return [_centre(part, layout) for part in layout.parts]


def _centre(part: Part, layout: Layout) -> np.ndarray | None:
    """What to subtract from a part's columns, if a constant can make up for it and precision would otherwise suffer."""
    if part.x is None or not any(other.x is None and other.parameter == part.parameter for other in layout.parts):
        return None
    sample = part.x[:: layout.n // 100 + 1]
    far = np.abs(sample[0]) > _FAR / 4 * (np.maximum.reduce(sample) - np.minimum.reduce(sample))
    return far * sample[0] if np.count_nonzero(far) else None
