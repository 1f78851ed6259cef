"""Firth's penalty for Cox's model: see "Firth's penalty" in docs/methods/cox.md."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from survstat._util.errors import InputError
from survstat._util.report import Summary
from survstat.data.rows import codes_of
from survstat.formula import ModelFrame
from survstat.linear.penalty import Penalty
from survstat.models.cox.assemble import CoxOptions, fit_partial_likelihood
from survstat.models.cox.fit import CoxFit
from survstat.models.cox.problem import CoxProblem, loss_of, thread_pool_for
from survstat.optimize.cholesky import Cholesky, aliased_columns
from survstat.optimize.likelihood import PenalisedFit, fit_penalised
from survstat.optimize.profile import Likelihood
from survstat.results.codecs import Number
from survstat.results.counts import Counts
from survstat.results.hypotheses import ChiSquare
from survstat.results.saving import stored

_MOST_COLUMNS = 200  # each evaluation forms and factors the information, and passes over the rows for each column


class FirthProblem(CoxProblem):
    """Fits by the partial likelihood times the root of the information's determinant."""

    @cached_property
    def _guess(self) -> np.ndarray:
        return self.rough_information()

    @cached_property
    def aliased(self) -> np.ndarray:
        """The columns that the determinant leaves out."""
        return aliased_columns(self.information(np.zeros(len(self.centre))), self._guess.diagonal())

    def penalised(self, beta: np.ndarray) -> tuple[float, np.ndarray]:
        """Minus the penalised log-likelihood, and its gradient."""
        free = ~self.aliased
        if not free.any():
            return self.objective(beta)
        at = self.at(beta)
        factor = Cholesky.of(self.information(beta), free) if np.isfinite(at.value) else None
        if factor is None:
            return np.inf, np.zeros(len(beta))
        # In whitened columns u the penalty's slope in a row's score is half of: its expected events times
        # |u - m|^2 less the mean of that, summed over its risk sets, whose means are m.
        loss = self.loss
        layers = loss.weighted(at)
        squares = np.zeros(len(self.matrix))
        slope = np.zeros(len(self.matrix))
        squared_means = np.zeros(loss.sums.n_slots)
        means = np.empty(loss.sums.n_slots)
        for unit in np.eye(len(factor.lower)):
            column = self.matrix.matvec(factor.unwhiten(unit))
            loss.means(layers, column, 0.0, means)
            squares += column**2
            squared_means += means**2
            slope -= 2 * column * loss.exposure(at, means)
        loss.means(layers, squares, 0.0, means)
        slope += squares * at.expected + loss.exposure(at, 2 * squared_means - means)
        log_root = float(np.log(factor.lower.diagonal() * factor.units).sum())
        return at.value - log_root, self.matrix.rmatvec(at.gradient - loss.weights * slope / 2, self.thread_pool)

    def fit(self, start: np.ndarray, penalty: Penalty, maxit: int = 500) -> PenalisedFit:
        # The information stands in for the Hessian, to which the penalty adds little, and gives the covariance.
        if not np.isfinite(self.penalised(np.where(self.aliased, 0.0, start))[0]):
            raise InputError("Firth's penalty cannot be evaluated at the start: init or the offset is too extreme")
        found = fit_penalised(
            self.penalised, self.information, start, self._guess, penalty, maxit, self.mean_weight, self.aliased
        )
        return found._replace(loglik=-self.value(found.optimum.parameters))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FirthFit(CoxFit):
    """A Cox model with Firth's penalty, which ``coxph(firth=True)`` returns. It has all that a `CoxFit` has.

    Its coefficients are finite even if a group has no events. Wald intervals are then poor: use
    ``confint(method="profile")``. That, `lr_test`, and the limits and tests of `regression_table` and `plot` have the
    penalty; `loglik` and `null_loglik` leave it out.

    See Also
    --------
    coxph : Fits it.

    References
    ----------
    Firth, D. (1993). Bias reduction of maximum likelihood estimates. Biometrika, 80, 27-38.

    Heinze, G. and Schemper, M. (2001). A solution to the problem of monotone likelihood in Cox regression.
    Biometrics, 57, 114-119.

    Examples
    --------
    >>> import survstat as ss
    >>> data = {"time": [1, 2, 3, 4, 5, 6], "status": [1, 1, 1, 0, 0, 0], "treated": [0, 0, 0, 1, 1, 1]}
    >>> fit = ss.coxph("Surv(time, status) ~ treated", data, firth=True)
    >>> bool(-3 < fit.coef["treated"] < -2)
    True
    """

    kind: ClassVar[str] = "coxph-firth"
    _prefers_profile: ClassVar[bool] = True

    @property
    def lr_test(self) -> ChiSquare:
        """The penalised likelihood-ratio test against `init`."""
        return self.inference.lr_test(self._penalised_gain, 0.0)

    @stored(Number())
    def _penalised_gain(self) -> float:
        with self._likelihood() as likelihood:
            start = np.where(self.inference.estimated, self._init, 0.0)
            return likelihood.objective(start)[0] - likelihood.objective(self._beta)[0]

    @contextmanager
    def _likelihood(self) -> Iterator[Likelihood]:
        rows = self._rows("a profile likelihood")
        with thread_pool_for(rows.matrix, self._n_jobs) as pool:
            problem = FirthProblem(self._loss, rows.matrix, rows.offset, pool, self._centre)
            yield Likelihood(problem.penalised, problem.information, problem.rough_information(), problem.mean_weight)

    def _facts(self) -> dict[str, str]:
        return super()._facts() | {"Penalty": "Firth's"}

    def _summary(self, level: float | None) -> Summary:
        summary = super()._summary(level)
        if level is not None:
            summary.notes.append('These intervals are Wald\'s; confint(method="profile") is better with few events.')
        return summary

    def _required_loglik(self, wanted: str) -> float:
        if wanted == "anova":
            raise InputError(
                "anova cannot compare fits with Firth's penalty, which differs with their columns: "
                'use confint(method="profile")'
            )
        return self.loglik

    @property
    def _format_version(self) -> int:
        return 3


def fit_firth(frame: ModelFrame, start: np.ndarray, options: CoxOptions) -> FirthFit:
    """Fit a checked frame of right-censored rows, perhaps with delayed entry."""
    if len(start) > _MOST_COLUMNS:
        raise InputError(f"firth=True takes up to {_MOST_COLUMNS} columns, but there are {len(start):,}: use ridge=")
    if frame.design.penalty:
        raise InputError("firth=True cannot be combined with penalised terms")
    loss = loss_of(frame, options.ties)
    if loss.n_tied_sets:
        raise InputError("firth=True does not support ties='exact' where events are tied: use ties='efron'")
    training = frame.detached().clustered(options.robust)
    with thread_pool_for(frame.matrix, options.n_jobs) as pool, np.errstate(over="ignore", invalid="ignore"):
        problem = FirthProblem(loss, frame.matrix, frame.offset, pool, cluster=codes_of(frame.cluster))
        return fit_partial_likelihood(FirthFit, problem, frame.design, Counts.of(frame), training, start, options)
