"""Covariates of mixed types, any of which may be missing: as inputs, and as things to be explained."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, softplus

from survstat.formula import Design
from survstat.formula.coding import SINGLE
from survstat.nn.training.inputs import InputScaling

# The kinds of column. Any other kind is a factor's number of levels.
REAL = 0
BINARY = 1

START_SD = 0.1  # of the random starting weights
_DEGREES = 4  # of freedom, of Student's t
_LEAST_SCALE = 0.1  # standard deviations: without it, a column with few values would have an unbounded density
_LEAST_RATE = 1e-12  # keeps the log of a Bernoulli probability finite


def factor_levels(design: Design) -> dict[int, tuple[str, ...]]:
    """The columns that hold a factor's codes, by position, and its levels."""
    levels = {}
    for term, start in zip(design.expanded.terms, design.layout.starts, strict=False):
        coding = design.codings.get(term.label)
        if coding and coding.contrast in SINGLE:
            levels[start] = coding.levels
    return levels


def column_kinds(design: Design, binary: Sequence[int]) -> list[int]:
    """The kind of each column, given the positions of those that hold only 0 and 1."""
    levels = factor_levels(design)
    flags = set(binary)
    return [max(len(levels[j]), 2) if j in levels else int(j in flags) for j in range(len(design.names))]


def scaling_of(x: np.ndarray, weights: np.ndarray | None, kinds: Sequence[int]) -> InputScaling:
    """It leaves codes and binary columns as they are, unless they are constant."""
    scaling = InputScaling.of(x, weights)
    scaled = (np.array(kinds) == REAL) | (scaling.factor == 0)
    return InputScaling(np.where(scaled, scaling.centre, 0), np.where(scaled, scaling.factor, 1))


def sources(design: Design) -> np.ndarray:
    """Variables x columns: 1 where the column is missing whenever the variable is."""
    terms = design.expanded.terms
    labels = list(dict.fromkeys(label for term in terms for label in term.variables))
    uses = np.array([[label in term.variables for term in terms] for label in labels], dtype=float)
    return uses.reshape(len(labels), len(terms))[:, design.assign]


class CovariateModel(nn.Module):
    """Given the latent variables: Student's t for numbers, Bernoulli for 0 and 1, and categorical for factors.

    A column has a *slot*, or one for each level if it is a factor.
    """

    def __init__(self, kinds: Sequence[int], latent: int) -> None:
        super().__init__()
        self.kinds = list(kinds)
        own = np.array(kinds, dtype=np.intp)
        self.widths = np.maximum(own, 1)
        self.starts = self.widths.cumsum() - self.widths
        self.n_slots = int(self.widths.sum())
        self.real = np.flatnonzero(own == REAL)
        self.binary = np.flatnonzero(own == BINARY)
        self.factors = np.flatnonzero(own > BINARY)
        self.slopes = nn.Parameter(START_SD * torch.randn(latent, self.n_slots))
        self.intercepts = nn.Parameter(torch.zeros(self.n_slots))
        self.log_scales = nn.Parameter(torch.zeros(len(self.real)))

    def slots(self, x: Tensor) -> Tensor:
        """Rows x slots, which are 0 where a value is missing."""
        starts = torch.tensor(self.starts, device=x.device)
        last = torch.tensor(self.widths - 1, device=x.device)
        values = x.nan_to_num()
        levels = values.long().clamp_(min=0).minimum(last)
        return x.new_zeros(len(x), self.n_slots).scatter_(
            1, starts + levels, torch.where(last > 0, x == levels, values)
        )

    def likeliest(self, z: Tensor) -> Tensor:
        """Rows x columns: the mean of a number, and the most probable value of any other column."""
        scores = torch.addmm(self.intercepts, z, self.slopes)
        values = scores[:, self.starts]
        values[:, self.binary] = (values[:, self.binary] > 0).to(values)
        for j in self.factors:
            values[:, j] = scores[:, self.starts[j] : self.starts[j] + self.widths[j]].argmax(1)
        return values

    def log_likelihood(self, x: Tensor, z: Tensor) -> Tensor:
        """Of each row's known values, up to a constant."""

        def scores(slots: np.ndarray | slice) -> Tensor:
            return torch.addmm(self.intercepts[slots], z, self.slopes[:, slots])

        values = x.nan_to_num()
        known = ~x.isnan()
        scale = _LEAST_SCALE + self.log_scales.exp()
        errors = (values[:, self.real] - scores(self.starts[self.real])) / scale
        real = -(_DEGREES + 1) / 2 * (errors.square() / _DEGREES).log1p() - scale.log()
        total = (real * known[:, self.real]).sum(1)
        if len(self.binary):
            rate = softplus(scores(self.starts[self.binary])) + _LEAST_RATE
            binary = torch.where(values[:, self.binary] > 0, (-(-rate).expm1()).log(), -rate)
            total = total + (binary * known[:, self.binary]).sum(1)
        for j in self.factors:
            own = scores(slice(self.starts[j], self.starts[j] + self.widths[j]))
            total = total - cross_entropy(own, values[:, j].long(), reduction="none") * known[:, j]
        return total
