"""What a network is given: standardised columns, and rows to fit and to hold out."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from survstat._util.arguments import number
from survstat._util.errors import InputError
from survstat.data.holdout import canonical_order, validation_folds
from survstat.formula import ModelFrame
from survstat.linear.standardise import Moments
from survstat.results.codecs import Array
from survstat.results.saving import Reader, require, saved

_STRATUM_RUN = 32  # rows: enough for risk sets, and few enough that a batch mixes large strata
_FURTHEST = 1e6  # standard deviations: further out, single precision would overflow
_MOST_FOLDS = 100  # so a share is held out to the nearest hundredth


@dataclass(frozen=True, eq=False)
class InputScaling:
    """(x - centre) * factor. A constant column becomes 0 in all data, and missing values stay missing."""

    centre: np.ndarray = field(metadata=saved(Array("inputs"), "input_centre"))
    factor: np.ndarray = field(metadata=saved(Array("inputs"), "input_factor"))

    @classmethod
    def of(cls, x: np.ndarray, weights: np.ndarray | None = None) -> Self:
        """The one that standardises the columns of `x`."""
        moments = Moments.of(x, weights, sample=False)
        return cls(moments.mean, moments.multiplier(True))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        z = x - self.centre
        z *= self.factor
        return z.clip(-_FURTHEST, _FURTHEST, out=z)

    def require_columns(self, file: Reader, further: int = 0) -> None:
        """Refuse a file unless this is for the columns of its formula, and some `further` ones."""
        require(len(self.centre) == file.sizes["columns"] + further, "its standardisation does not match its formula")


def validation_share(validation: object) -> float:
    """The argument `validation`, where None and False are 0."""
    share = number("validation", 0 if validation is None else validation, least=0)
    if share >= 1:
        raise InputError(f"validation must be a share of the rows, below 1, not {validation!r}")
    return share


def _as_folds(share: float) -> tuple[int, int]:
    """How many folds to hold out, and of how many: one, if the share is within 1% of one over a whole number."""
    if share == 0:
        return 0, _MOST_FOLDS
    folds = max(round(min(1 / share, _MOST_FOLDS)), 2)
    if abs(folds * share - 1) < 1 / _MOST_FOLDS:
        return 1, folds
    return max(round(share * _MOST_FOLDS), 1), _MOST_FOLDS


def split_rows(frame: ModelFrame, validation: object, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The rows to fit and those held out, in an order that owes nothing to the data's. A `cluster()` stays whole.

    None are held out if either part would have no event.
    """
    held_folds, folds = _as_folds(validation_share(validation))
    order = canonical_order(frame)
    held = validation_folds(frame, folds, random)[order] < held_folds
    event = frame.y.event[order]
    held &= event[held].any() and event[~held].any()
    return order[~held], order[held]


def shuffled_by_stratum(rows: np.ndarray, strata: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """`rows` in random runs from one stratum each, since a batch compares only rows that share a stratum."""
    rows = random.permutation(rows)
    rows = rows[strata[rows].argsort(kind="stable")]
    codes = strata[rows]
    place_in_stratum = np.arange(len(rows)) - codes.searchsorted(codes)
    runs = (place_in_stratum % _STRATUM_RUN == 0).cumsum() - 1
    return rows[random.permutation(runs[-1] + 1)[runs].argsort(kind="stable")]
