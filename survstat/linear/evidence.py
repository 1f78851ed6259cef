"""Choosing a normal prior's variances by their marginal likelihood. docs/methods/mtlr.md has the derivation.

The coefficients are features x terms, and each one's prior variance is its feature's times that of its term's group.
"""

from typing import NamedTuple, TypeVar

import numpy as np

from survstat.linear.standardise import Axes

_STEPS = 5  # of one search. A test for convergence would let the last digits of its input decide the result
_MOST_WORK = 2e9  # multiply-adds, in all the steps of one search
LONGEST_MOVE = 30.0  # the greatest factor by which a quadratic model is trusted to change a variance

T = TypeVar("T", float, np.ndarray)


def mackay_variance(squares: T, df: T, prior_count: float = 0, prior_variance: T | float = 0) -> T:
    """MacKay's update: a prior's variance becomes its coefficients' sum of squares over their degrees of freedom.

    A hyperprior adds `prior_count` more coefficients, seen at `prior_variance`.
    """
    return (prior_count * prior_variance + squares) / (prior_count + df)


class Variances(NamedTuple):
    features: np.ndarray
    groups: np.ndarray

    def distance(self, other: "Variances") -> float:
        """The greatest change in the log of a variance."""
        return float(np.abs(np.log(np.concatenate(self) / np.concatenate(other))).max())

    def damped(self, last: "Variances", earlier: "Variances") -> "Variances":
        """These, which follow `last`, but with half the move wherever it turns back on the one from `earlier`."""
        moves = zip(self, last, earlier, strict=True)
        return Variances(*(np.where((c - b) * (b - a) < 0, np.sqrt(b * c), c) for c, b, a in moves))


class Hyperprior(NamedTuple):
    """Scaled inverse chi-squared priors: each variance has been seen, at `centre`, in so many more coefficients."""

    centre: Variances
    feature_count: float
    group_count: float


class KroneckerQuadratic:
    """A quadratic model of a log-likelihood, whose Hessian is minus the features' covariance (x) `information`.

    Parameters
    ----------
    axes : Axes
        The principal axes of the features' covariance.
    information : ndarray
        Terms x terms.
    groups : ndarray of int
        Each term's group.
    coefficients : ndarray
        The posterior mode under `variances`, at which the model touches the log-likelihood.
    variances : Variances
        Those of the prior.
    scaled_axes : Axes
        `axes` once each feature is multiplied by its prior deviation, which the caller has at hand.
    """

    def __init__(
        self,
        axes: Axes,
        information: np.ndarray,
        groups: np.ndarray,
        coefficients: np.ndarray,
        variances: Variances,
        scaled_axes: Axes,
    ) -> None:
        values, vectors = np.linalg.eigh(information)
        self.information = vectors * np.maximum(values, 0) @ vectors.T
        self._axes = axes
        self._scaled_axes = scaled_axes
        self._groups = groups
        self._variances = variances
        # At the mode the likelihood's gradient balances the prior's. The score is the model's gradient at 0.
        gradient = coefficients / np.outer(variances.features, variances.groups[groups])
        covariances = axes.vectors @ (axes.variances[:, None] * (axes.vectors.T @ coefficients))
        self._score = gradient + covariances @ self.information

    def posterior(self, variances: Variances) -> tuple[np.ndarray, np.ndarray]:
        """Each coefficient's effective degrees of freedom, and its mode in units of its prior's deviation."""
        feature_sd = np.sqrt(variances.features)
        term_sd = np.sqrt(variances.groups[self._groups])
        axes = self._scaled_axes if variances is self._variances else self._axes.rescaled(feature_sd)[0]
        values, vectors = np.linalg.eigh(self.information * term_sd * term_sd[:, None])
        shrinkage = 1 / (1 + axes.variances[:, None] * np.maximum(values, 0))
        score = axes.vectors.T @ (self._score * feature_sd[:, None] * term_sd) @ vectors
        mode = axes.vectors @ (score * shrinkage @ vectors.T)
        df = axes.vectors**2 @ ((1 - shrinkage) @ vectors.T**2)
        return df, mode

    def _update(self, variances: Variances, prior: Hyperprior) -> Variances:
        """MacKay's update of the features' variances, and then of the groups'."""
        df, mode = self.posterior(variances)
        squares = mode**2
        feature_squares = squares.sum(axis=1) * variances.features
        features = mackay_variance(feature_squares, df.sum(axis=1), prior.feature_count, prior.centre.features)
        squares *= (variances.features / features)[:, None]
        group_squares = np.bincount(self._groups, squares.sum(axis=0)) * variances.groups
        group_df = np.bincount(self._groups, df.sum(axis=0))
        groups = mackay_variance(group_squares, group_df, prior.group_count, prior.centre.groups)
        return Variances(features, groups)

    def best_variances(self, prior: Hyperprior) -> Variances:
        """A move most of the way to those that maximise the marginal likelihood times the hyperprior."""
        features, rank = self._axes.vectors.shape
        steps = int(np.clip(_MOST_WORK / max(features * rank**2, 1), 1, _STEPS))
        variances = self._variances
        for _ in range(steps):
            variances = self._update(variances, prior)
        pairs = zip(variances, self._variances, strict=True)
        return Variances(*(np.clip(new, old / LONGEST_MOVE, old * LONGEST_MOVE) for new, old in pairs))
