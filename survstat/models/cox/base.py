"""What the fits by partial likelihood share: Cox's, and Fine and Gray's."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from survstat._util.report import Summary
from survstat.data.rows import Rows, codes_of
from survstat.linear.penalty import Penalty
from survstat.losses.cox import TIES, CoxLoss, Evaluation
from survstat.models.cox import predictions, residuals
from survstat.models.cox.baseline import Baseline, BaselineCodec, cumhaz_derivative, step_cells
from survstat.models.cox.centres import Centres, centre_sums
from survstat.models.cox.curves import CoxCurves, CumhazErrors
from survstat.models.cox.problem import CoxProblem, loss_of, thread_pool_for
from survstat.models.cox.regression import CoxRegression
from survstat.results.codecs import Array, Number, Part, Text
from survstat.results.lazy import Transient
from survstat.results.proportional import ProportionalFit
from survstat.results.random import MixedRegressionFit
from survstat.results.saving import Reader, SavedField, require, saved, stored
from survstat.results.variance import cluster_effect

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_HELD_CELLS = 5_000_000  # a table of columns x steps is held up to 40 MB, or if the design is dense and so as large


class KeptDerivative(NamedTuple):
    """Minus the derivative of the baseline in each coefficient, as columns x those steps that a saved model keeps."""

    steps: np.ndarray
    dcumhaz_dbeta: np.ndarray


_KEPT_DERIVATIVE = {
    "steps": SavedField(Array("kept", least=0, dtype=np.intp, order="rising", empty=False), "knots"),
    "dcumhaz_dbeta": SavedField(Array("columns", "kept"), "drift"),
}
_CENTRES = {
    "sample": SavedField(Array("columns"), "sample_means"),
    "strata": SavedField(Array("strata_levels", "columns"), "strata_means"),
    "offset": SavedField(Array(2), "offset_means"),
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PartialLikelihoodFit(CoxRegression, MixedRegressionFit, ProportionalFit):
    """The base of `CoxFit` and `FineGrayFit`, which differ in their risk sets.

    What needs a further pass over the rows is worked out when it is first asked for.
    """

    ties: str = field(metadata=saved(Text(TIES)))
    ridge: float = field(metadata=saved(Number(least=0)))
    loglik: float
    null_loglik: float = field(metadata=saved(Number()))
    _init: np.ndarray = field(metadata=saved(Array("columns")))
    _centre: np.ndarray = field(metadata=saved(Array("columns")))  # the scores are of x less this
    _df: float = field(metadata=saved(Number()))
    _penalty: Penalty = field(default_factory=Penalty)  # with the strengths that were chosen; a file lacks it
    _n_jobs: int | None = None

    @property
    def means(self) -> pd.Series:
        """Where the linear predictor is 0: each column's mean, but 0 for a column of only -1, 0 and 1."""
        return pd.Series(self._centres.sample, list(self._names), name="mean", copy=True)

    @property
    def linear_predictors(self) -> pd.Series:
        """(x - means) @ coef + offset, for the rows used."""
        rows = self._rows("linear_predictors")
        return pd.Series(self._scores(rows, self._centres.sample) + self._centres.offset[0], rows.index, name="lp")

    def residuals(
        self, type: str = "martingale", *, weighted: bool | None = None, collapse: ArrayLike | bool | None = None
    ) -> pd.Series | pd.DataFrame:
        """Residuals of the rows used.

        Parameters
        ----------
        type : str
            "martingale", "deviance", "score", "dfbeta", "dfbetas", "partial", "schoenfeld" or "scaledsch".
        weighted : bool, optional
            Whether to multiply by the case weights. By default only "dfbeta" and "dfbetas" are.
        collapse : array-like or bool, optional
            Sum within groups: a label for each row used, a Series on the data's index, or True for the fit's clusters.

        Returns
        -------
        Series or DataFrame
            A Series for "martingale" and "deviance". "partial" has a column for each term, and the others one for
            each coefficient. "schoenfeld" and "scaledsch" have a row for each event, in order of stratum and time,
            and indexed by time.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.coxph("Surv(time, status) ~ age + sex", ss.datasets.load("lung"))
        >>> fit.residuals("deviance")[:3].round(2).tolist()
        [0.0, -0.44, -2.5]
        >>> fit.residuals("schoenfeld").shape
        (165, 2)
        """
        return residuals.residuals(self, type, weighted, collapse)

    def summary(self, level: float = 0.95) -> Summary:
        """The coefficients with their intervals, the concordance and the tests of the whole model.

        Parameters
        ----------
        level : float
            The coverage of the intervals.

        Returns
        -------
        Summary
            It prints as text, HTML or LaTeX. Its `coefficients` and `tests` are data frames.

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.coxph("Surv(time, status) ~ age + sex", ss.datasets.load("lung"))
        >>> fit.summary().tests["chisq"].round(1).to_dict()
        {'Likelihood ratio test': 14.1, 'Wald test': 13.5, 'Score (logrank) test': 13.7}
        """
        return self._summary(level)

    def __repr__(self) -> str:
        return self._summary(None).as_text()

    @abstractmethod
    def _summary(self, level: float | None) -> Summary:
        """The summary, or without a `level` the brief one, which needs no further pass over the rows."""

    @abstractmethod
    def _loss_of(self, rows: Rows) -> CoxLoss:
        """The loss that was minimised."""

    @property
    def _column_means(self) -> np.ndarray:
        return self._centres.sample

    @Transient
    def _loss(self) -> CoxLoss:
        """The loss behind residuals and curves. As in R, after exact ties that is Breslow's."""
        rows = self._rows("this")
        if self.ties == "exact":
            return loss_of(rows, "breslow")
        return self._loss_of(rows)

    @contextmanager
    def _problem(self, wanted: str, exact: bool = False, columns: int | None = None) -> Iterator[CoxProblem]:
        """The likelihood of the rows, under `_loss` unless `exact`, and perhaps with only the first `columns`."""
        rows = self._rows(wanted)
        loss = self._loss_of(rows) if exact and self.ties == "exact" else self._loss
        matrix = rows.matrix if columns is None else rows.matrix.select(np.arange(columns))
        with thread_pool_for(matrix, self._n_jobs) as pool:
            yield CoxProblem(loss, matrix, rows.offset, pool, self._centre[:columns], codes_of(rows.cluster))

    @stored(Array(None))
    def _score_tests(self) -> np.ndarray:
        with self._problem("the score test", exact=True) as problem:
            return problem.score_tests(self._init, self.inference, self._penalty)

    @stored(Part(Centres, _CENTRES))
    def _centres(self) -> Centres:
        return Centres.of(centre_sums(self._rows("the means")), self._centre)

    @stored(BaselineCodec())
    def _baseline(self) -> Baseline:
        with self._problem("the baseline hazard") as problem:
            at = problem.at(self._beta)
            return Baseline.of(problem.loss, at, self._design_effect(problem.loss, at) if self.robust else None)

    def _design_effect(self, loss: CoxLoss, at: Evaluation) -> float | None:
        """How many times clusters raise the baseline's variance. They do not unless one has several events."""
        cluster = self._rows("the baseline hazard").cluster
        if cluster is None or np.bincount(cluster.codes, loss.event).max() <= 1:
            return 1.0
        totals = np.bincount(cluster.codes, at.gradient)
        return cluster_effect(float(totals @ totals), loss.observed @ loss.observed)

    @stored(Part(KeptDerivative, _KEPT_DERIVATIVE))
    def _kept_derivative(self) -> KeptDerivative:
        steps = self._baseline.kept_steps(len(self._names))
        return KeptDerivative(steps, self._dcumhaz_dbeta_at(steps))

    def _get_cumhaz_errors(self) -> CumhazErrors:
        """`_cumhaz_errors` as a method, which curves can hold and pickle without working them out."""
        return self._cumhaz_errors

    @Transient
    def _cumhaz_errors(self) -> CumhazErrors:
        baseline = self._baseline
        steps = np.arange(len(baseline.steps.times))
        dense = self._training is not None and self._training.matrix.is_dense
        if not dense and len(self._names) * len(steps) > _HELD_CELLS:
            return CumhazErrors(baseline, self._centre, self._covariance, self._dcumhaz_along)
        if self._training is None:
            return CumhazErrors(baseline, self._centre, self._covariance, baseline.interpolate(*self._kept_derivative))
        return CumhazErrors(baseline, self._centre, self._covariance, self._dcumhaz_dbeta_at(steps))

    def _dcumhaz_dbeta_at(self, steps: np.ndarray) -> np.ndarray:
        with self._problem("standard errors") as problem:
            return problem.dcumhaz_dbeta(self._beta, step_cells(problem.loss)[steps])

    def _dcumhaz_along(self, directions: np.ndarray) -> np.ndarray:
        """Minus the derivative of the baseline along some `directions` of the coefficients, as those x steps."""
        if self._training is None:
            kept = self._kept_derivative
            return self._baseline.interpolate(kept.steps, directions @ kept.dcumhaz_dbeta)
        with self._problem("standard errors") as problem:
            derivative = cumhaz_derivative(problem.loss, problem.at(self._beta), step_cells(problem.loss))
            return np.array([derivative(problem.matrix.matvec(direction), 0.0) for direction in directions])

    def _scores(self, rows: Rows, centre: np.ndarray | None = None) -> np.ndarray:
        """The linear predictor with the offset less its mean. Equal rows get equal scores."""
        scores = rows.matrix.centred(self._centre if centre is None else centre).matvec(self._beta)
        if rows.offset is not None:
            scores += rows.offset - self._centres.offset[0]
        return scores if rows.strata is None else np.where(rows.strata.codes < 0, np.nan, scores)

    def _curves_as(self, kind: type[CoxCurves], rows: Rows) -> CoxCurves:
        strata = rows.stratum_codes()
        matrix = self._error_columns(rows)[0]
        effects = self._group_errors(rows)
        return kind(self._baseline, strata, self._scores(rows), matrix, rows.index, self._get_cumhaz_errors, effects)

    def _risk(self, rows: Rows) -> np.ndarray:
        return predictions.linear(self, rows, "risk", "strata", False)[0]

    def _check_saved(self, file: Reader) -> None:
        super()._check_saved(file)
        require(len(self._names) == len(self._centre), "its coefficients do not match its formula")
        require(self._baseline.variance is not None, "its baseline hazard has no variance")
        self._baseline.check_kept_steps(self._kept_derivative.steps)
