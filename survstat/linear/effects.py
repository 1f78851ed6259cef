"""The priors of random effects, as penalties. See docs/methods/random-effects.md."""

import math
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from scipy.special import digamma, gammaln

from survstat.linear.evidence import LONGEST_MOVE
from survstat.linear.penalty import TermPenalty

Distribution = Literal["gamma", "gaussian"]
Method = Literal["likelihood", "fixed", "df", "aic", "caic"]

_NO_DF = 1e-4  # effects with so few degrees of freedom between them are as good as 0
_SERIES_FROM = 100.0  # beyond this, differences of gamma functions cancel, and a few terms of their series are exact


@dataclass(frozen=True, eq=False, kw_only=True)
class RandomTerm:
    """A random intercept for each of some groups, as a formula asks for it.

    Attributes
    ----------
    label, name : str
        The term, as "(1 | g)", and its groups, as "g".
    distribution : {"gamma", "gaussian"}
        That of exp(effect), with mean 1, or that of the effect, with mean 0.
    method : {"likelihood", "fixed", "df", "aic", "caic"}
        How its variance is chosen.
    target : float
        The variance if that is "fixed", or the degrees of freedom for "df".
    sparse : bool or None
        R's argument. True approximates the information as R does, and False shows the effects among the
        coefficients. None, for ``(1 | g)``, does neither.
    """

    label: str
    name: str
    distribution: Distribution = "gaussian"
    method: Method = "likelihood"
    target: float = math.nan
    sparse: bool | None = None

    @property
    def is_null(self) -> bool:
        """Whether its variance is fixed at 0."""
        return self.method == "fixed" and self.target == 0


@dataclass(frozen=True, eq=False)
class GaussianPrior(TermPenalty):
    """Normal effects of variance 1 / strength.

    The levels may be too many for a covariance matrix, so `covariance` is only its diagonal, here and in subclasses.
    """

    def at(self, strength: float) -> Self:
        """The same prior with another strength."""
        return replace(self, strength=strength)

    def curvature(self, parameters: np.ndarray) -> np.ndarray:
        """The penalty's second derivative in each effect."""
        return np.full(len(self.positions), self.strength)

    def level_df(self, parameters: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        """The degrees of freedom of each effect."""
        return 1 - self.curvature(parameters) * covariance[self.positions]

    def expected_squares(self, parameters: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        """What each effect's share of twice the penalty would be, on average, were the strength right."""
        return self.level_df(parameters, covariance)

    def mean_shift(self, variances: np.ndarray) -> np.ndarray:
        """How far the posterior means of effects with these `variances` are from their estimates."""
        return np.zeros(len(variances))

    def log_volume(self, variances: np.ndarray) -> float:
        """What the integrated log-likelihood has, besides minus the penalty and half the Hessian's log determinant."""
        return len(variances) * math.log(self.strength) / 2

    def move(self, parameters: np.ndarray, covariance: np.ndarray) -> float:
        """Newton's step towards the `df`, or else a step of Fisher scoring in the variance."""
        if self.is_fixed:
            return 0.0
        if self.df is not None:
            shares = np.clip(self.level_df(parameters, covariance), np.finfo(float).eps, 1 - np.finfo(float).eps)
            df = max(float(self.level_df(parameters, covariance).sum()), np.finfo(float).eps)
            return math.log(df / self.df) * shares.sum() / (shares @ (1 - shares))
        expected = self.expected_squares(parameters, covariance)
        excess = 2 * self.value(parameters) - expected.sum()
        if excess <= 0 and expected.sum() < _NO_DF:
            return 0.0
        ratio = 1 + excess / max(expected @ expected, np.finfo(float).eps ** 2)
        return -math.log(np.clip(ratio, 1 / LONGEST_MOVE, LONGEST_MOVE))


@dataclass(frozen=True, eq=False)
class GammaPrior(GaussianPrior):
    """exp(sign * effect) is gamma, with mean 1 and variance 1 / strength. The penalty is not quadratic."""

    sign: int = 1
    symmetric: bool = False  # whether the likelihood adds no skewness to the posterior, which is then not quite gamma

    def value(self, parameters: np.ndarray) -> float:
        own = self.sign * parameters[self.positions]
        return self.strength * float((np.expm1(own) - own).sum())

    def gradient(self, parameters: np.ndarray) -> np.ndarray:
        return self.sign * self.strength * np.expm1(self.sign * parameters[self.positions])

    def curvature(self, parameters: np.ndarray) -> np.ndarray:
        return self.strength * np.exp(self.sign * parameters[self.positions])

    def expected_squares(self, parameters: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        """Each frailty's posterior is gamma too, with a shape of one over the variance of its logarithm."""
        prior = _mean_log(np.array([self.strength]))
        variances = covariance[self.positions]
        expected = 2 * self.strength * (_mean_log(1 / variances) - prior)
        if self.symmetric:
            expected -= self.sign * self.gradient(parameters) * variances * self.level_df(parameters, covariance)
        return expected

    def mean_shift(self, variances: np.ndarray) -> np.ndarray:
        return self.sign * _mean_log(1 / variances)

    def log_volume(self, variances: np.ndarray) -> float:
        """With what Laplace's method misses of the gamma prior, and of posteriors with these `variances`."""
        missed = _stirling_error(1 / variances) - _stirling_error(np.array([self.strength]))
        return super().log_volume(variances) + float(missed.sum())


def _stirling_error(shape: np.ndarray) -> np.ndarray:
    """The logarithm of the gamma function, less Stirling's approximation to it."""
    series = 1 / (12 * shape) - 1 / (360 * shape**3)
    exact = gammaln(shape) - (shape - 0.5) * np.log(shape) + shape - math.log(2 * math.pi) / 2
    return np.where(shape > _SERIES_FROM, series, exact)


def _mean_log(shape: np.ndarray) -> np.ndarray:
    """The mean of the logarithm of a gamma variable that has mean 1."""
    series = -1 / (2 * shape) - 1 / (12 * shape**2) + 1 / (120 * shape**4)
    return np.where(shape > _SERIES_FROM, series, digamma(shape) - np.log(shape))


def prior_of(term: RandomTerm, positions: np.ndarray, variance: float, sign: int, symmetric: bool) -> GaussianPrior:
    """The term's penalty, at its fixed variance or else at this one. The last two are as in `GammaPrior`."""
    strength = 1 / (term.target if term.method == "fixed" else variance)
    identity = np.ones(len(positions))
    tuned = term.method == "likelihood"
    df = term.target if term.method == "df" else None
    if term.distribution == "gamma":
        return GammaPrior(term.label, positions, identity, strength, tuned, df, sign=sign, symmetric=symmetric)
    return GaussianPrior(term.label, positions, identity, strength, tuned, df)
