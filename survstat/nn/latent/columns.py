"""Covariates of mixed types, any of which may be missing: as inputs, and as things to be explained."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from survstat.formula import Design
from survstat.formula.coding import SINGLE
from survstat.nn.inputs import Standardiser

REAL, BINARY = 0, 1  # any other kind of column is a factor's number of levels
_DEGREES = 4  # of freedom, of Student's t
_LEAST_SCALE = 0.1  # standard deviations: without it, a column with few values would have an unbounded density


def factor_levels(design: Design) -> dict[int, tuple[str, ...]]:
    """The columns that hold a factor's codes, by position, and its levels."""
    return {
        start: coding.levels
        for term, start in zip(design.expanded.terms, design.layout.starts, strict=False)
        if (coding := design.codings.get(term.label)) and coding.contrast in SINGLE
    }


def column_kinds(design: Design, binary: Sequence[int]) -> list[int]:
    """The kind of each column, given the positions of those that hold only 0 and 1."""
    levels, flags = factor_levels(design), set(binary)
    return [max(len(levels[j]), 2) if j in levels else int(j in flags) for j in range(len(design.names))]


def scaling_of(x: np.ndarray, weights: np.ndarray | None, kinds: Sequence[int]) -> Standardiser:
    """It leaves codes and binary columns as they are, unless they are constant."""
    scaling, real = Standardiser.of(x, weights), np.array(kinds) == REAL
    return Standardiser(np.where(real, scaling.centre, 0), np.where(real, scaling.factor, scaling.factor > 0))


def sources(design: Design) -> np.ndarray:
    """Variables x columns: 1 where the column is missing whenever the variable is."""
    terms = design.expanded.terms
    labels = list(dict.fromkeys(label for term in terms for label in term.variables))
    uses = np.array([[label in term.variables for term in terms] for label in labels], dtype=float)
    return uses.reshape(len(labels), len(terms))[:, design.assign]


class Columns(nn.Module):
    """Given the latent variables: Student's t for numbers, Bernoulli for 0 and 1, and categorical for factors.

    A column has a *slot*, or one for each level if it is a factor.
    """

    def __init__(self, kinds: Sequence[int], latent: int) -> None:
        super().__init__()
        self.kinds, self.widths = list(kinds), [max(kind, 1) for kind in kinds]
        self.owner = np.repeat(np.arange(len(kinds)), self.widths)
        own = np.array(kinds, dtype=np.intp)[self.owner]
        self.level = np.arange(len(own)) - self.owner.searchsorted(self.owner)
        self.real, self.binary, self.coded = np.flatnonzero(own == REAL), np.flatnonzero(own == BINARY), own > BINARY
        self.factors = [np.flatnonzero(self.owner == j) for j, kind in enumerate(kinds) if kind > BINARY]
        self.slopes = nn.Parameter(0.1 * torch.randn(latent, len(own)))
        self.intercepts, self.log_scales = (
            nn.Parameter(torch.zeros(len(own))),
            nn.Parameter(torch.zeros(len(self.real))),
        )

    def slots(self, x: Tensor) -> Tensor:
        """Rows x slots, which are 0 where a value is missing."""
        spread = x[:, self.owner]
        level, coded = (torch.tensor(part, device=x.device) for part in (self.level, self.coded))
        return torch.where(coded, spread == level, spread.nan_to_num())

    def log_likelihood(self, x: Tensor, z: Tensor) -> Tensor:
        """Of each row's known values, up to a constant."""
        values, known, scores = self.slots(x), ~x.isnan()[:, self.owner], z @ self.slopes + self.intercepts
        scale = _LEAST_SCALE + self.log_scales.exp()
        errors = (values - scores)[:, self.real] / scale
        real = -(_DEGREES + 1) / 2 * (errors.square() / _DEGREES).log1p() - scale.log()
        rate = softplus(scores[:, self.binary]) + 1e-12
        binary = torch.where(values[:, self.binary] > 0, (-(-rate).expm1()).log(), -rate)
        total = (real * known[:, self.real]).sum(1) + (binary * known[:, self.binary]).sum(1)
        for own in self.factors:
            total = total + (scores[:, own].log_softmax(1) * values[:, own]).sum(1)
        return total
