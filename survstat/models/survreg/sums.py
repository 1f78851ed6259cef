"""survreg's sums over the rows."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import TypeVar

import numpy as np

from survstat._util.shards import add
from survstat._util.threads import ThreadPool
from survstat.linear.matrix import DesignMatrix, count_pieces
from survstat.linear.standardise import Moments
from survstat.losses.parametric.likelihood import ParametricLoss
from survstat.models.survreg.layout import Component, ParameterLayout

_SLICE_CELLS = 400_000  # in a slice's columns and curvatures, which stay in the cache between its passes
_LEAST_SLICE = 1000  # rows, below which calls would take longer than the work
_FAR = 30  # standard deviations from 0, beyond which a column would cost the Hessian three digits, and is centred
_SAMPLE_ROWS = 100  # which are enough to judge that

T = TypeVar("T")


class Centring:
    """Shifts of the columns that lie so far from 0 that they are nearly collinear with their parameter's constants.

    The constants make up for the shifts, so a parameter that has none is left as it is.
    """

    def __init__(self, layout: ParameterLayout) -> None:
        constants = {each.parameter: span for each, span in layout.spans if each.x is None}
        self._centres = [_centre(each) if each.parameter in constants else None for each in layout.components]
        self._shifts = [
            (constants[each.parameter], span, each.sign * centre)
            for (each, span), centre in zip(layout.spans, self._centres, strict=True)
            if centre is not None
        ]

    def applied_to(self, layout: ParameterLayout) -> ParameterLayout:
        components = [
            each if each.x is None or centre is None else replace(each, x=each.x.centred(centre))
            for each, centre in zip(layout.components, self._centres, strict=True)
        ]
        return replace(layout, components=components)

    def for_centred(self, coefficients: np.ndarray) -> np.ndarray:
        """The coefficients of the centred columns, from those of the columns as given."""
        return self._moved(coefficients, 1)

    def for_given(self, coefficients: np.ndarray) -> np.ndarray:
        """The reverse of `for_centred`."""
        return self._moved(coefficients, -1)

    def covariance_for_given(self, covariance: np.ndarray) -> np.ndarray:
        return self.for_given(self.for_given(covariance).T)

    def _moved(self, coefficients: np.ndarray, direction: int) -> np.ndarray:
        result = coefficients.copy() if self._shifts else coefficients
        for constants, columns, shift in self._shifts:
            result[constants] += direction * (shift @ result[columns])
        return result


def _centre(component: Component) -> np.ndarray | None:
    """What to subtract from a component's columns, or None if none is far from 0, as no sparse one can be."""
    if component.x is None:
        return None
    dense = component.x.split.dense
    sample = dense.values[:: len(component.x) // _SAMPLE_ROWS + 1]
    far = np.abs(sample[0]) > _FAR * sample.std(axis=0)
    if not far.any():
        return None
    centre = np.zeros(component.size)
    centre[dense.positions[far]] = Moments.of(sample[:, far]).mean
    return centre


class SurvregSums:
    """The loss as a function of a layout's coefficients, for its columns under a `centring`.

    The rows are cut into slices that depend on the problem alone and are summed in order, so that results do not
    depend on the number of threads. `row_cost` is the family's work in a row, in multiplications.
    """

    def __init__(
        self, loss: ParametricLoss, layout: ParameterLayout, centring: Centring, pool: ThreadPool, row_cost: int
    ) -> None:
        self.centring = centring
        self._loss = loss
        self._layout = centring.applied_to(layout)
        self._pool = pool
        n = layout.n
        entries = sum(each.x.entries_per_row for each in layout.components if each.x is not None)
        width = entries + loss.n_scores**2 + row_cost
        # Each slice makes a whole Hessian, so it has at least as many cells as that.
        hessian_cells = layout.size**2
        slice_rows = max(max(_SLICE_CELLS, hessian_cells) // width, _LEAST_SLICE)
        count = max(-(-n // slice_rows), 1)
        if count > 1:
            count += count % 2  # so that two threads finish together
        self._pieces = min(count, count_pieces(n, width, hessian_cells))
        self._slices = [(0, self._layout)]
        if count > 1:
            bounds = pairwise(n * i // count for i in range(count + 1))
            self._slices = [(first, self._layout.take(slice(first, stop))) for first, stop in bounds]

    def _total(self, task: Callable[[int, ParameterLayout], T]) -> T:
        """The sum of task(first row, layout) over the slices."""

        def piece(i: int) -> T:
            return add(task(first, layout) for first, layout in self._slices[i :: self._pieces])

        with np.errstate(all="ignore"):
            return task(*self._slices[0]) if len(self._slices) == 1 else add(self._pool.map(piece, self._pieces))

    def objective(self, coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        """Minus the log-likelihood, and its gradient."""

        def task(first: int, layout: ParameterLayout) -> tuple[float, np.ndarray]:
            values, slopes = self._loss.rows(layout.scores(coefficients), first)
            return float(values.sum()), layout.gradient(slopes)

        return self._total(task)

    def hessian(self, coefficients: np.ndarray) -> np.ndarray:
        def task(first: int, layout: ParameterLayout) -> np.ndarray:
            curvature = self._loss.curvature(layout.scores(coefficients), first)
            return layout.products(lambda j, k: curvature[j, k])

        return self._total(task)

    def gram(self) -> np.ndarray:
        """The weighted products of all the columns."""
        return self._total(lambda first, layout: layout.products(lambda j, k: self._weights(first, layout)))

    def column_sums(self) -> np.ndarray:
        """The weighted sums of all the columns."""
        copies = (self._loss.n_scores, 1)
        return self._total(lambda first, layout: layout.gradient(np.tile(self._weights(first, layout), copies)))

    def _weights(self, first: int, layout: ParameterLayout) -> np.ndarray:
        return self._loss.weights[first : first + layout.n]

    def cluster_scores(self, coefficients: np.ndarray, cluster: np.ndarray) -> DesignMatrix:
        """The weighted score of each cluster (codes from 0), as clusters x coefficients."""
        with np.errstate(all="ignore"):
            return self._layout.cluster_scores(self._loss.rows(self._layout.scores(coefficients))[1], cluster)

    def score_crossproduct(self, coefficients: np.ndarray, cluster: np.ndarray | None) -> np.ndarray:
        """The cross-products of the clusters' scores, or else of the rows': the middle of the sandwich."""
        if cluster is not None:
            return self.cluster_scores(coefficients, cluster).gram(pool=self._pool)

        def task(first: int, layout: ParameterLayout) -> np.ndarray:
            slopes = self._loss.rows(layout.scores(coefficients), first)[1]
            return layout.products(lambda j, k: slopes[j] * slopes[k])

        return self._total(task)
