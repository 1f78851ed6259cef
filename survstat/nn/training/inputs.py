"""What a network is given: standardised columns, and rows to fit and to hold out."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from survstat._util.arguments import number, numbers
from survstat._util.errors import InputError
from survstat.data.holdout import canonical_order, validation_folds
from survstat.formula import ModelFrame

_FOLDS = 100
_FURTHEST = 1e6  # standard deviations: further out, single precision would overflow


@dataclass(frozen=True, eq=False)
class Standardiser:
    """Centres and scales columns. A constant column becomes 0 in all data, and missing values stay missing."""

    centre: np.ndarray
    factor: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, weights: np.ndarray | None = None) -> Self:
        known = ~np.isnan(x)
        shares = np.ones(len(x)) if weights is None else weights
        totals = np.maximum(np.einsum("i,ij->j", shares, known), 1e-300)
        x = np.where(known, x, 0.0)
        centre = np.einsum("i,ij->j", shares, x) / totals
        x -= centre
        x *= known
        spread = np.sqrt(np.einsum("i,ij,ij->j", shares, x, x) / totals)
        return cls(centre, 1 / np.where(spread > 1e-12 * np.abs(centre), spread, np.inf))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        z = x - self.centre
        z *= self.factor
        return z.clip(-_FURTHEST, _FURTHEST, out=z)

    def arrays(self) -> dict[str, np.ndarray]:
        return {"input_centre": self.centre, "input_factor": self.factor}

    @classmethod
    def restore(cls, arrays: dict[str, np.ndarray], columns: int) -> Self:
        centre, factor = (numbers(name, arrays[name]) for name in ("input_centre", "input_factor"))
        if centre.shape != (columns,) or factor.shape != (columns,):
            raise ValueError("its standardisation does not match its formula")
        return cls(centre, factor)


def validation_share(validation: Any) -> float:
    """The argument `validation`, where None and False are 0."""
    share = number("validation", 0 if validation is None else validation, least=0)
    if share >= 1:
        raise InputError(f"validation must be a share of the rows, below 1, not {validation!r}")
    return share


def split_rows(frame: ModelFrame, validation: Any, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The rows to fit and those held out, in an order that owes nothing to the data's. A `cluster()` stays whole.

    None are held out if either part would have no event.
    """
    share = validation_share(validation)
    order = canonical_order(frame)
    nfolds = min(max(round(1 / max(share, 1e-9)), 2), _FOLDS)
    nfolds = nfolds if abs(nfolds * share - 1) < 0.01 else _FOLDS
    held = validation_folds(frame, nfolds, random)[order] < max(round(share * nfolds), share > 0)
    event = frame.y.event[order]
    held &= event[held].any() and event[~held].any()
    return order[~held], order[held]
