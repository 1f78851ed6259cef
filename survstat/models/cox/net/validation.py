"""Scoring a path on held-out rows, and the lambda at which a default path stands.

See "The default lambda" in docs/methods/elastic-net.md.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Polynomial

from survstat._util.arguments import has_fractions
from survstat._util.threads import ThreadPool
from survstat.data.holdout import validation_folds
from survstat.data.rows import Rows
from survstat.losses.concordance import count_pairs
from survstat.models.cox.net.likelihood import PartialLikelihood, strata_in, weights_in
from survstat.models.cox.net.problem import SATURATED, NetModel, NetProblem, PathPoint

FOLD_TOLERANCE = 3e-5  # a fold's coefficients are only scored, which needs fewer of their digits

_FOLDS = 5
_AMPLE_EVENTS = 100  # for each column. Overfitting then costs under 0.005 of log-likelihood for each event
_MOST_COPIES = 5  # of the mean row, beyond which whole weights would take too much memory as rows
_STRIDE = 0.2  # in log lambda, over which the held-out deviance is close to a parabola
_SEARCH_TOLERANCE = 0.2  # of a fold's last step, in standard errors of a coefficient: about 1 / sqrt(events)
_DECISIVE = 20.0  # a rise in the deviance that chance gives with odds of about exp(-10)


class HeldOut(NamedTuple):
    """A fold's result at one lambda."""

    measure: float
    weight: float  # of the held-out rows
    converged: bool


class Fold:
    """A path of the `train` rows, and how its fits do on the `test` rows."""

    def __init__(
        self,
        rows: Rows,
        train: np.ndarray,
        test: np.ndarray,
        model: NetModel,
        thread_pool: ThreadPool,
        tolerance: float = FOLD_TOLERANCE,
    ) -> None:
        self._rows = rows
        self._test = test
        self._ties = model.ties
        self._problem = NetProblem(rows, train, model, thread_pool, tolerance)
        self._matrix = rows.matrix.centred(self._problem.moments.mean)
        self._weight = float(len(test) if rows.weights is None else rows.weights[test].sum())

    def path(self, lambdas: np.ndarray, loss: str, may_saturate: bool) -> Iterator[HeldOut]:
        """The result at each lambda in turn. As in glmnet, a path that ends early keeps its last fit."""
        measure = self._concordance if loss == "concordance" else self._deviance
        points = self._problem.path(lambdas)
        ended = False
        for _ in lambdas:
            if not ended:
                point = next(points)
                result = HeldOut(measure(point) if len(self._test) else np.nan, self._weight, point.converged)
                ended = point.failed or (may_saturate and point.explained > SATURATED)
            yield result

    def _scores(self, point: PathPoint, positions: np.ndarray) -> np.ndarray:
        scores = self._matrix.matvec(point.beta)[positions]
        return scores if self._rows.offset is None else scores + self._rows.offset[positions]

    def _concordance(self, point: PathPoint) -> float:
        rows = self._rows
        test = self._test
        scores = self._scores(point, test)
        return count_pairs(
            rows.y[test], scores, strata_in(rows, test), weights_in(rows, test), rounded=True, n_jobs=1
        ).c

    @cached_property
    def _all_rows(self) -> tuple[np.ndarray, PartialLikelihood]:
        positions = np.concatenate([self._problem.positions, self._test])
        return positions, PartialLikelihood(self._rows, positions, self._ties)

    def _deviance(self, point: PathPoint) -> float:
        """Verweij and van Houwelingen's: that of all rows less that of the training rows, per unit of test weight."""
        positions, loss = self._all_rows
        of_all = loss.deviance(loss.evaluate(self._scores(point, positions)).value)
        return (of_all - self._problem.loss.deviance(-point.loglik)) / self._weight


def choose_lambda(rows: Rows, model: NetModel, lambdas: np.ndarray, thread_pool: ThreadPool) -> float:
    """The one of `lambdas`, which fall geometrically, with the least cross-validated deviance.

    It is the last, without a search, if the data are too ample to overfit.
    """
    rows = _with_weights_as_rows(rows)
    if len(lambdas) == 1 or np.count_nonzero(rows.y.event) >= _AMPLE_EVENTS * rows.matrix.shape[1]:
        return float(lambdas[-1])
    stride = max(int(_STRIDE / np.log(lambdas[0] / lambdas[1])), 1)
    scored = np.append(np.arange(0, len(lambdas) - 1, stride), len(lambdas) - 1)
    folds = validation_folds(rows, _FOLDS, np.random.default_rng(0))
    deviances = _summed_deviances(rows, folds, model, lambdas[scored], thread_pool, _DECISIVE)
    if deviances.argmin() == len(deviances) - 1 < len(scored) - 1:  # an early fold ended the search, and was outvoted
        deviances = _summed_deviances(rows, folds, model, lambdas[scored], thread_pool, np.inf)
    return float(lambdas[_lowest_between(scored, deviances)])


def _with_weights_as_rows(rows: Rows) -> Rows:
    """Whole weights become copies, so that both give the same folds."""
    weights = rows.weights
    if weights is None or has_fractions(weights) or weights.mean() > _MOST_COPIES:
        return rows
    return replace(rows.take(np.repeat(np.arange(len(rows)), weights.astype(np.intp))), weights=None)


def _summed_deviances(
    rows: Rows, folds: np.ndarray, model: NetModel, lambdas: np.ndarray, thread_pool: ThreadPool, most_rise: float
) -> np.ndarray:
    """The held-out deviance at the first few `lambdas`, for a mean weight of 1.

    The costly end of the path is dropped once the sum over the folds so far is `most_rise` above its least.
    """
    event = rows.y.event
    tolerance = _SEARCH_TOLERANCE / np.sqrt(np.count_nonzero(event))
    mean_weight = 1.0 if rows.weights is None else rows.weights.mean()
    total = np.zeros(len(lambdas))
    for label in np.unique(folds):
        train = np.flatnonzero(folds != label)
        if not event[train].any():
            continue
        fold = Fold(rows, train, np.flatnonzero(folds == label), model, thread_pool, tolerance)
        for k, result in enumerate(fold.path(lambdas[: len(total)], "deviance", may_saturate=True)):
            total[k] += result.measure * result.weight / mean_weight
            if total[k] > total[: k + 1].min() + most_rise:
                total = total[: k + 1]
                break
        del fold  # before the next one copies the rows
    return np.nan_to_num(total, nan=np.inf, posinf=np.inf)


def _lowest_between(places: np.ndarray, values: np.ndarray) -> int:
    """The whole number at which a parabola through the least of `values` and its two neighbours is lowest."""
    best = int(values.argmin())
    near = slice(best - 1, best + 2)
    if not 0 < best < len(values) - 1 or not np.isfinite(values[near]).all():
        return int(places[best])
    between = np.arange(places[best - 1], places[best + 1] + 1)
    return int(between[Polynomial.fit(places[near], values[near], 2)(between).argmin()])
