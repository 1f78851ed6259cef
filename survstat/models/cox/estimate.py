"""Cox's model for callers that have rows and no formula."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from survstat._util.threads import ThreadPool
from survstat.curves.step import StepCurves
from survstat.data.rows import Rows
from survstat.linear.matrix import DesignMatrix
from survstat.linear.penalty import Penalty
from survstat.models.cox.baseline import Baseline
from survstat.models.cox.problem import CoxProblem, loss_of
from survstat.models.transformation.baseline import IntervalBaseline
from survstat.models.transformation.problem import problem_of, with_ridge
from survstat.optimize.likelihood import Optimum
from survstat.results.regression import report_trouble

_MAXIT = 500  # as in coxph


@dataclass(frozen=True, eq=False)
class CoxEstimate:
    """Coefficients, which are 0 where aliased, and the baseline hazard for the score x @ beta + offset."""

    beta: np.ndarray
    baseline: Baseline

    def scores(self, x: np.ndarray | DesignMatrix) -> np.ndarray:
        """The log hazard ratios of rows that have no offset."""
        return DesignMatrix.of(x).matvec(self.beta)

    def curves(self, x: np.ndarray | DesignMatrix, index: pd.Index, strata: np.ndarray | None = None) -> StepCurves:
        """The survival curves of rows that have no offset."""
        return self.baseline.curves(self.scores(x), np.zeros(len(index), np.intp) if strata is None else strata, index)


def fit_cox(rows: Rows, *, ridge: float = 0.0, label: str = "coxph") -> CoxEstimate:
    """Fit Cox's model to complete rows that have some events, by Efron's rule and with the `ridge` of `coxph`.

    `label` names the fit in a warning that it did not converge.
    """
    y = rows.y
    if (y.event & (y.lower < y.upper)).any():
        optimum, baseline = _by_full_likelihood(rows, ridge)
    else:
        optimum, baseline = _by_partial_likelihood(rows, ridge)
    if ridge:  # which keeps every coefficient finite, however flat the likelihood has become
        optimum = optimum._replace(diverging=np.zeros_like(optimum.diverging))
    report_trouble(label, optimum, [f"coefficient {j + 1}" for j in range(len(optimum.parameters))])
    return CoxEstimate(optimum.parameters, baseline)


def _by_partial_likelihood(rows: Rows, ridge: float) -> tuple[Optimum, Baseline]:
    loss = loss_of(rows, "efron")
    with ThreadPool(1) as thread_pool, np.errstate(over="ignore", invalid="ignore"):
        problem = CoxProblem(loss, rows.matrix, rows.offset, thread_pool)
        optimum = problem.fit(np.zeros(rows.matrix.shape[1]), Penalty.ridge(ridge, problem.variances), _MAXIT).optimum
        centred = Baseline.of(loss, problem.at(optimum.parameters))
    origin = problem.centre @ optimum.parameters + (0 if rows.offset is None else rows.offset.mean())
    return optimum, Baseline(centred.steps, centred.log_scale + origin)


def _by_full_likelihood(rows: Rows, ridge: float) -> tuple[Optimum, Baseline]:
    """For left- and interval-censored rows, which have no partial likelihood."""
    with problem_of(rows, odds=False) as problem:
        optimum = problem.fit(np.zeros(rows.matrix.shape[1]), with_ridge(Penalty(), ridge, rows), _MAXIT).optimum
        found = IntervalBaseline.of(problem, optimum.parameters)
    return optimum, Baseline(found.steps, problem.centres @ np.append(optimum.parameters, 1))
