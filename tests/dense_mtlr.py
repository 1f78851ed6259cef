"""MTLR written straight from its definition, with dense matrices and loops, as a truth to test against."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp


def shares(lower, upper, points):
    """The share of each bin (a, b] that lies in (lower, upper]: rows x bins."""
    out = np.zeros((len(lower), len(points) + 1))
    for i, (low, high) in enumerate(zip(lower, upper, strict=True)):
        for k, (a, b) in enumerate(zip([0, *points], [*points, np.inf], strict=True)):
            if low == high:
                out[i, k] = a < low <= b or (low == 0 and k == 0)
            elif b == np.inf:
                out[i, k] = high > a
            elif a == b:
                out[i, k] = low < 0
            else:
                out[i, k] = max(min(high, b) - max(low, a), 0) / (b - a)
    return out


class Dense:
    def __init__(self, x, y, points, C1=0.0, weights=None):
        self.x, self.C1 = np.c_[np.ones(len(y)), x], C1
        self.weights = np.ones(len(y)) if weights is None else np.asarray(weights, dtype=float)
        entry = np.full(len(y), -np.inf) if y.entry is None else y.entry
        self.seen = shares(np.where(y.lower == y.upper, y.lower, np.maximum(y.lower, entry)), y.upper, points)
        self.possible = shares(entry, np.full(len(y), np.inf), points)
        self.later = np.tril(np.ones((len(points), len(points) + 1)))  # time point j counts for bins up to j

    def loglik(self, matrix):
        """Of a matrix laid out like weight_matrix, with its gradient."""
        scores = self.x @ matrix.T @ self.later
        top, bottom = (logsumexp(scores, b=a, axis=1, keepdims=True) for a in (self.seen, self.possible))
        slope = self.seen * np.exp(np.minimum(scores - top, 700)) - self.possible * np.exp(
            np.minimum(scores - bottom, 700)
        )
        return self.weights @ (top - bottom)[:, 0], self.later @ (slope.T * self.weights) @ self.x

    def objective(self, flat):
        matrix = flat.reshape(len(self.later), -1)
        value, gradient = (-part / self.weights.sum() for part in self.loglik(matrix))
        gradient[:, 1:] += self.C1 * matrix[:, 1:]
        return value + self.C1 / 2 * (matrix[:, 1:] ** 2).sum(), gradient.ravel()

    def optimum(self, bound=15, start=None):
        start = np.zeros(len(self.later) * self.x.shape[1]) if start is None else np.ravel(start)
        options = {"ftol": 0, "gtol": 1e-10, "maxiter": 20_000, "maxcor": 30}
        bounds = [(-bound, bound)] * len(start)
        result = minimize(self.objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        return result.x.reshape(len(self.later), -1)

    def survival(self, matrix):
        """At the time points: rows x time points."""
        scores = self.x @ matrix.T @ self.later
        return 1 - np.exp(scores - logsumexp(scores, axis=1, keepdims=True)).cumsum(axis=1)[:, :-1]


def in_prior_coordinates(fit, x):
    """A self-tuned fit's dense model in the coordinates of its prior, its basis, and its weights from flat ones."""
    mode = fit._tuning.mode
    dense = Dense((x - mode.centre) * mode.multiplier, fit.response, fit.time_points)
    basis = -np.diff(mode.basis)
    m = len(fit.time_points)
    return dense, basis, lambda flat: np.c_[flat[:m], (flat[m:].reshape(x.shape[1], -1) @ basis).T]
