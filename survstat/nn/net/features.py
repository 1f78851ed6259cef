"""The two ends of `survnet`'s network: from columns to its inputs, and from its outputs to a head's scores."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from survstat._util.arguments import numbers
from survstat.learners.heads import LossHead, Targets
from survstat.nn.training.inputs import Standardiser

_MOST_RAMPS = 256
_SAMPLE = 5000
_TAIL = 3.0  # standard deviations
_FENCE = 3.0  # times the range of the middle 96% of a column, beyond that range


def _tamed(x: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """With wild values drawn in, which would otherwise squash the rest of their column. `sample` is sorted."""
    edge = -(-len(sample) // 50)
    low = sample[edge]
    high = sample[-1 - edge]
    reach = np.where(high > low, _FENCE * (high - low), np.inf)
    wild = (x.min(axis=0) < low - reach).any() or (x.max(axis=0) > high + reach).any()
    return x.clip(low - reach, high + reach) if wild else x


@dataclass(frozen=True, eq=False)
class Features:
    """Standardised columns, then ramps, each of which rises between two quantiles of a column and is flat beyond.

    Ramps let a small network find thresholds and U shapes, as a tree does, whatever the column's skew. Beside
    them the columns themselves level off, so that an outlier cannot pull a prediction far.

    Attributes:
        ramps: 4 x ramps: the column, where the ramp begins and ends in standard units, and its mean height.
    """

    scaling: Standardiser
    ramps: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, weights: np.ndarray | None, ramps: int) -> Self:
        """With at most `ramps` for each column that has more than two values, and fewer in wide data."""
        sample = np.sort(x[:: len(x) // _SAMPLE + 1], axis=0) if ramps > 1 else x[:0]
        varied = np.flatnonzero((np.diff(sample, axis=0) > 0).sum(axis=0) > 1).tolist()
        ramps = min(ramps, _MOST_RAMPS // len(varied)) if varied else 0
        scaling = Standardiser.of(_tamed(x, sample) if ramps > 1 else x, weights)
        table = []
        z = scaling(sample)
        for column in varied if ramps > 1 else ():
            values = z[:, column]
            knots = np.unique(values[np.linspace(0, len(values) - 1, ramps + 1).round().astype(np.intp)])
            knots = knots[np.append(True, np.diff(knots) > 1e-9)]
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

    def arrays(self) -> dict[str, np.ndarray]:
        return self.scaling.arrays() | {"ramps": self.ramps}

    @classmethod
    def restore(cls, arrays: dict[str, np.ndarray], columns: int) -> Self:
        ramps = numbers("ramps", arrays["ramps"])
        if ramps.ndim != 2 or len(ramps) != 4 or not (np.isin(ramps[0], range(columns)) & (ramps[1] < ramps[2])).all():
            raise ValueError("its ramps do not match its formula")
        return cls(Standardiser.restore(arrays, columns), ramps)


@dataclass(frozen=True, eq=False)
class Link:
    """scores = start + units * (bias + basis @ outputs). The network's own numbers then have no unit of time."""

    start: np.ndarray
    units: np.ndarray
    basis: np.ndarray

    @classmethod
    def of(cls, head: LossHead, targets: Targets, shape: str) -> Self:
        """`shape` says how covariates act on the scores.

        With "free" each score has an output. With "shared" one output is the first score, or is added to all of a
        cause's bins. With "smooth" the outputs are cosines over the bins, and the faster a wave, the smaller its
        steps: the network then learns proportional effects first, and effects that vary slowly with time next.
        """
        start = head.start(targets)
        runs = head.runs
        basis = np.eye(head.size)
        if shape != "free" and runs.size:
            order = np.arange(1 if shape == "shared" else runs.shape[1])
            waves = np.cos(np.pi * np.outer(np.arange(runs.shape[1]) + 0.5, order) / runs.shape[1])
            waves = np.kron(np.eye(len(runs)), waves / (1 + order))
            basis = np.hstack([basis[:, : runs[0, 0]], basis[:, runs.ravel()] @ waves])
        elif shape == "shared":
            basis = basis[:, :1]
        return cls(start, head.units(targets, start), basis)

    def __call__(self, outputs: np.ndarray, bias: np.ndarray) -> np.ndarray:
        """From outputs x rows to scores x rows."""
        scores = (self.basis * self.units[:, None]).dot(outputs)
        scores += (self.start + self.units * bias)[:, None]
        return scores

    def arrays(self) -> dict[str, np.ndarray]:
        return {f"link_{name}": value for name, value in vars(self).items()}

    @classmethod
    def restore(cls, arrays: dict[str, np.ndarray], size: int) -> Self:
        start, units, basis = (numbers(name, arrays[name]) for name in ("link_start", "link_units", "link_basis"))
        if not start.shape == units.shape == basis.shape[:-1] == (size,) or not basis.size:
            raise ValueError("its outputs do not match its loss")
        return cls(start, units, basis)
