"""Each row's chance of staying uncensored: by Kaplan-Meier, within strata, or by Cox's model of the censoring times.

All that the metrics know of censoring comes from `CensoringModel`. docs/methods/metrics.md has the formulas.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from survstat._util.errors import InputError
from survstat._util.threads import ThreadPool
from survstat.data.rows import Rows
from survstat.data.surv import Surv
from survstat.data.table import Table, collected
from survstat.formula import model_frame
from survstat.linear.matrix import DesignMatrix
from survstat.linear.penalty import Penalty
from survstat.losses.cox import CoxLoss
from survstat.models.cox.assemble import MOST_COLUMNS
from survstat.models.cox.problem import CoxProblem
from survstat.nonparametric.censoring import Censoring
from survstat.nonparametric.risk import rank_times
from survstat.results.fit import Env

_MOST_LOG_RISK = 30  # in size. Where a level is never censored its coefficient is infinite, and its risk is then nil


def read_censoring(
    censoring: Any, n: int, newdata: Any = None, outcomes: Collection[str] = (), env: Env = None
) -> Rows | None:
    """The covariates of the argument `censoring` for `n` rows, or None if it has none.

    It is a formula on `newdata`, which may not use the columns of the `outcomes`; or else a table of its own.
    """
    if censoring is None:
        return None
    if not isinstance(censoring, str):
        newdata = collected(censoring, "censoring")
        if (count := Table(newdata, "censoring").n) != n:
            raise InputError(f"censoring has {count:,} rows, but y has {n:,}")
        censoring = "~ ."
    elif not censoring.lstrip().startswith("~"):
        raise InputError(f"censoring must be a formula with no left side, such as '~ age + sex', not {censoring!r}")
    elif newdata is None:
        raise InputError("a formula for censoring needs a fit and newdata; without them, give a frame of covariates")
    options = {"specials": ("strata",), "left_side": False, "env": env, "most_columns": MOST_COLUMNS}
    design = model_frame(censoring, newdata, fitter="censoring=", **options).design
    for name in design.variables:
        if name in outcomes:
            raise InputError(f"censoring must name covariates, but it uses {name}, which is part of the response")
    return design.apply(newdata, env) if design.variables else None


def late_entries(y: Surv) -> np.ndarray:
    """Which rows start only once some other has ended."""
    return np.zeros(len(y), dtype=bool) if y.entry is None else y.entry >= np.nanmin(y.time)


def _with_entries(y: Surv, weights: np.ndarray, late: np.ndarray) -> tuple[Surv, np.ndarray]:
    """The rows, and then for each that is `late` one of the opposite weight, censored as it enters."""
    assert y.entry is not None
    times = {"lower": np.append(y.lower, y.entry[late]), "upper": np.append(y.upper, np.full(late.sum(), np.inf))}
    return Surv._from_fields(**vars(y) | times | {"entry": None, "cause": None}), np.append(weights, -weights[late])


class CensoringModel:
    """G for each of some right-censored rows. Without `covariates` it is `shared`, and so serves other rows too.

    With `late` entries, which cannot have covariates, G is in proportion to the chance of being under observation. It
    is scaled so that the cases and controls of any time still weigh as much as all the rows.
    """

    def __init__(self, y: Surv, weights: np.ndarray | None, covariates: Rows | None = None) -> None:
        self.late = late_entries(y)
        self._scale = 1.0
        self._log_scale_slopes = None  # in the case weights
        if self.late.any():
            weights = np.ones(len(y)) if weights is None else weights
            early = weights[~self.late].sum()
            self._scale = early / weights.sum()
            self._log_scale_slopes = ~self.late / early - 1 / weights.sum()
            y, weights = _with_entries(y, weights, self.late)
        self._strata = None
        self._regression = None
        if covariates is not None and covariates.strata is not None:
            self._strata = np.unique(covariates.strata.codes, return_inverse=True)[1]
        if covariates is not None and covariates.matrix.shape[1] and not y.event.all():
            self._regression = _Regression(y, weights, covariates.matrix, self._strata)
        self._risk = None if self._regression is None else self._regression.risk
        self._baseline = Censoring(y, weights, self._strata, self._risk)
        self.shared = self._strata is None and self._risk is None

    def before(self, times: np.ndarray) -> np.ndarray:
        """G(t-), at a time for each row."""
        return self._of_rows(self._baseline.before(times, self._strata))

    def through(self, times: np.ndarray) -> np.ndarray:
        """The chance of being seen to get through a time: at each of `times` if `shared`, or else by row at the one.

        It is G(t), except that a study which ends for everyone on one day still knows who got through that day.
        """
        groups = None if self._strata is None else np.arange(len(self._baseline.ends))
        at = self._baseline.at(times, groups)
        at = np.where((at == 0) & (times == self._baseline.ends), self._baseline.before(times, groups), at)
        return self._of_rows(at if self._strata is None else at[self._strata])

    def closing_times(self) -> np.ndarray:
        """The day on which censoring leaves nobody, or infinity: one if there are no strata, or else each row's."""
        ends = self._baseline.ends
        closing = np.where(self._baseline.at(ends, np.arange(len(ends))) == 0, ends, np.inf)
        return closing if self._strata is None else closing[self._strata]

    def influence(self, values: np.ndarray, time: float) -> np.ndarray:
        """The derivatives in the rows' case weights of the sum of `values` x their log censoring weights at `time`."""
        if self._log_scale_slopes is not None:
            with_entries = self._baseline.derivatives(np.append(values, np.zeros(self.late.sum())), time).by_weight
            by_weight, by_entry = np.split(with_entries, [len(values)])
            by_weight[self.late] -= by_entry
            return by_weight - values.sum() * self._log_scale_slopes
        by_weight, by_log_risk = self._baseline.derivatives(values, time)
        if self._regression is None or by_log_risk is None:
            return by_weight
        return by_weight + self._regression.influence(by_log_risk)

    def _of_rows(self, baseline: np.ndarray) -> np.ndarray:
        return baseline * self._scale if self._risk is None else baseline**self._risk


class _Regression:
    """Cox's model of the censoring times, in which an event at the same time comes first."""

    def __init__(self, y: Surv, weights: np.ndarray | None, matrix: DesignMatrix, strata: np.ndarray | None) -> None:
        censored = ~y.event
        turns = 2.0 * rank_times(y.lower, rounded=False)[1] + censored + 1
        loss = CoxLoss(Surv(turns, censored), strata, weights, rounding=0.0)
        problem = CoxProblem(loss, matrix, None, ThreadPool(1))
        optimum = problem.fit(np.zeros(matrix.shape[1]), Penalty()).optimum
        at = problem.at(optimum.parameters)
        self.risk = np.exp(at.scores.clip(-_MOST_LOG_RISK, _MOST_LOG_RISK))
        self._matrix = problem.matrix
        self._covariance = optimum.covariance
        self._score_residuals = loss.score_residuals(at)

    def influence(self, by_log_risk: np.ndarray) -> np.ndarray:
        """From derivatives in the rows' log risks, those in their weights that act through the coefficients."""
        direction = self._covariance @ self._matrix.rmatvec(by_log_risk)
        return self._score_residuals(self._matrix.matvec(direction), 0.0)
