"""The two ends of `survnet`'s network: from columns to its inputs, and from its outputs to a head's scores."""

import math
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal, Self

import numpy as np

from survstat.data.rows import Rows
from survstat.learners.heads import LossHead
from survstat.nn.training.inputs import InputScaling
from survstat.results.codecs import Array, Part
from survstat.results.saving import Reader, require, saved

_MOST_RAMPS = 256  # in all, so that wide data do not make a vast first layer
_SAMPLE = 5000  # rows, which are enough to place quantiles
_NARROWEST_RAMP = 1e-9  # standard deviations: closer knots differ only by rounding
_TAIL = 3.0  # standard deviations, towards which a column levels off

# A value is wild if it is beyond the middle 96% of its column by over three times the range of that middle.
_ONE_IN = 50
_FENCE = 3.0


def _winsorised(x: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """With wild values drawn in, which would otherwise squash the rest of their column. `sample` is sorted."""
    edge = math.ceil(len(sample) / _ONE_IN)
    low = sample[edge]
    high = sample[-1 - edge]
    reach = np.where(high > low, _FENCE * (high - low), np.inf)
    wild = (x.min(axis=0) < low - reach).any() or (x.max(axis=0) > high + reach).any()
    return x.clip(low - reach, high + reach) if wild else x


@dataclass(frozen=True, eq=False)
class InputFeatures:
    """Standardised columns, then ramps, each of which rises between two quantiles of a column and is flat beyond.

    Ramps let a small network find thresholds and U shapes, as a tree does, whatever the column's skew. Beside
    them the columns themselves level off, so that an outlier cannot pull a prediction far.

    Attributes
    ----------
    ramps : ndarray
        4 x ramps: the column, where the ramp begins and ends in standard units, and its mean height.
    """

    scaling: InputScaling = field(metadata=saved(Part(InputScaling)))
    ramps: np.ndarray = field(metadata=saved(Array(4, None)))

    @classmethod
    def of(cls, x: np.ndarray, weights: np.ndarray | None, ramps: int) -> Self:
        """With at most `ramps` for each column that has more than two values, and fewer in wide data."""
        sample = np.sort(x[:: len(x) // _SAMPLE + 1], axis=0) if ramps > 1 else x[:0]
        varied = np.flatnonzero((np.diff(sample, axis=0) > 0).sum(axis=0) > 1).tolist()
        ramps = min(ramps, _MOST_RAMPS // len(varied)) if varied else 0
        scaling = InputScaling.of(_winsorised(x, sample) if ramps > 1 else x, weights)
        table = []
        z = scaling(sample)
        for column in varied if ramps > 1 else ():
            values = z[:, column]
            knots = np.unique(values[np.linspace(0, len(values) - 1, ramps + 1).round().astype(np.intp)])
            knots = knots[np.append(True, np.diff(knots) > _NARROWEST_RAMP)]
            for low, high in pairwise(knots if len(knots) > 2 else ()):
                table.append((column, low, high, ((values - low) / (high - low)).clip(0, 1).mean()))
        if ramps > 1 and not table:  # without ramps nothing levels off, so the scale must allow for the outliers
            return cls.of(x, weights, 0)
        return cls(scaling, np.array(table, dtype=float).reshape(-1, 4).T)

    @property
    def width(self) -> int:
        return len(self.scaling.centre) + self.ramps.shape[1]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        z = self.scaling(x)
        columns, low, high, mean = self.ramps
        if not len(columns):
            return z
        heights = z[:, columns.astype(np.intp)] - low
        heights /= high - low
        heights.clip(0, 1, out=heights)
        heights -= mean
        return np.hstack([z / np.sqrt(1 + (z / _TAIL) ** 2), heights])

    def _check_saved(self, file: Reader) -> None:
        self.scaling.require_columns(file)
        columns, low, high, _ = self.ramps
        valid = np.isin(columns, range(file.sizes["columns"])) & (low < high)
        require(valid.all(), "its ramps do not match its formula")


@dataclass(frozen=True, eq=False)
class OutputLink:
    """scores = start + units * (bias + basis @ outputs). The network's own numbers then have no unit of time."""

    start: np.ndarray = field(metadata=saved(Array("scores")))
    units: np.ndarray = field(metadata=saved(Array("scores")))
    basis: np.ndarray = field(metadata=saved(Array("scores", None, empty=False)))

    @classmethod
    def of(cls, head: LossHead, outcomes: Rows, shape: Literal["free", "shared", "smooth"]) -> Self:
        """`shape` says how covariates act on the scores.

        With "free" each score has an output. With "shared" one output is the first score, or is added to all of a
        cause's bins. With "smooth" the outputs are cosines over the bins, and the faster a wave, the smaller its
        steps: the network then learns proportional effects first, and effects that vary slowly with time next.
        """
        start = head.start(outcomes)
        runs = head.runs
        basis = np.eye(head.size)
        if shape != "free" and runs.size:
            order = np.arange(1 if shape == "shared" else runs.shape[1])
            waves = np.cos(np.pi * np.outer(np.arange(runs.shape[1]) + 0.5, order) / runs.shape[1])
            waves = np.kron(np.eye(len(runs)), waves / (1 + order))
            basis = np.hstack([basis[:, : runs[0, 0]], basis[:, runs.ravel()] @ waves])
        elif shape == "shared":
            basis = basis[:, :1]
        return cls(start, head.units(outcomes, start), basis)

    def __call__(self, outputs: np.ndarray, bias: np.ndarray) -> np.ndarray:
        """From outputs x rows to scores x rows."""
        scores = (self.basis * self.units[:, None]).dot(outputs)
        scores += (self.start + self.units * bias)[:, None]
        return scores
