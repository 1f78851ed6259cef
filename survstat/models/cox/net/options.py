"""The arguments that shape a path, checked."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from survstat._util.arguments import choice, flag, number, numbers, whole
from survstat._util.errors import InputError
from survstat._util.report import listing
from survstat.formula import Design, by_name
from survstat.models.cox.net.problem import NetModel

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

TIES = ("efron", "breslow")
MOST_LAMBDAS = 10_000  # a fit keeps the coefficients at each

# glmnet's last default lambda over its first. With more columns than rows the model saturates sooner.
_WIDE_RATIO = 0.01
_TALL_RATIO = 1e-4


@dataclass(kw_only=True)
class PathOptions:
    """The arguments of `coxnet` that have these names. Making one checks all that needs no data."""

    alpha: float
    lambdas: ArrayLike | None
    nlambda: int
    lambda_min_ratio: float | None
    penalty_factor: ArrayLike | Mapping[str, float] | None
    standardize: bool
    ties: str

    def __post_init__(self) -> None:
        self.alpha = number("alpha", self.alpha, least=0, most=1)
        self.ties = choice("ties", self.ties, TIES)
        self.nlambda = whole("nlambda", self.nlambda, least=1, most=MOST_LAMBDAS)
        self.standardize = flag("standardize", self.standardize)
        if self.lambda_min_ratio is not None:
            self.lambda_min_ratio = number("lambda_min_ratio", self.lambda_min_ratio)
            if not 0 < self.lambda_min_ratio < 1:
                raise InputError(f"lambda_min_ratio must be above 0 and below 1, not {self.lambda_min_ratio:g}")
        if self.lambdas is not None:
            self.lambdas = np.unique(numbers("lambdas", self.lambdas, least=0))[::-1]
            if not 0 < len(self.lambdas) <= MOST_LAMBDAS:
                raise InputError(f"lambdas must have from 1 to {MOST_LAMBDAS:,} values, not {len(self.lambdas):,}")
            if self.lambda_min_ratio is not None:
                raise InputError("give lambdas or lambda_min_ratio, not both")

    def model(self, design: Design, fitter: str) -> NetModel:
        """The objective for the columns of `design`."""
        if not design.names:
            raise InputError(f"{fitter} needs at least one covariate in the formula")
        return NetModel(self.alpha, _factors(self.penalty_factor, design), self.standardize, self.ties)

    def sequence(self, lambda_max: float, shape: tuple[int, int]) -> np.ndarray:
        """The falling lambdas, for a design matrix of this `shape`."""
        if self.lambdas is not None:
            return np.array(self.lambdas)
        if lambda_max == 0:
            raise InputError("no penalised column varies with the outcome, so there is no path of lambdas to follow")
        default = _WIDE_RATIO if shape[0] < shape[1] else _TALL_RATIO
        return lambda_max * np.geomspace(1, self.lambda_min_ratio or default, self.nlambda)


def _factors(given: ArrayLike | Mapping[str, float] | None, design: Design) -> np.ndarray:
    """Each column's penalty factor, rescaled as in glmnet to a mean of 1, in which an excluded column counts as 1."""
    names = design.names
    if given is None:
        return np.ones(len(names))
    if isinstance(given, Mapping) or (isinstance(given, pd.Series) and given.index.inferred_type == "string"):
        given = _by_column(given, design)
    factors = np.atleast_1d(numbers("penalty_factor", given, least=0, finite=False))
    if factors.shape != (len(names),):
        raise InputError(f"penalty_factor must have a value for each of {len(names):,} columns: {listing(names, 12)}")
    if np.isnan(factors).any():
        raise InputError(f"penalty_factor is missing for {names[np.isnan(factors).argmax()]}")
    if not ((factors > 0) & (factors < np.inf)).any():
        raise InputError("penalty_factor leaves no column to penalise; coxph fits a model with no penalty")
    return factors / np.where(factors == np.inf, 1, factors).mean()


def _by_column(given: Mapping[str, float] | pd.Series, design: Design) -> list[float]:
    """The factor that is given for each column, or else for its term, or else 1."""
    names = design.names
    terms = design.terms
    known = {*names, *terms}
    named = by_name(given, known)
    unknown = [str(name) for name in named if name not in known]
    if unknown:
        raise InputError(f"penalty_factor names {listing(unknown)}, but the columns are {listing(names, 12)}")
    return [named.get(name, named.get(terms[term], 1)) for name, term in zip(names, design.assign, strict=True)]
