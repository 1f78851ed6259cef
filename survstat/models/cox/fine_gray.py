"""`crr`: Fine and Gray's regression on one cause's cumulative incidence."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from survstat._util.arguments import has_fractions, whole
from survstat._util.errors import InputError
from survstat._util.report import Summary, listing
from survstat.curves.base import cause_position
from survstat.curves.step import StepCurves
from survstat.data.table import collected
from survstat.fitting.calls import describe_call
from survstat.fitting.checks import remark_on_response
from survstat.formula import ModelFrame, codes_of, model_frame
from survstat.losses.fine_gray import CensoringInfluence, FineGrayLoss
from survstat.models.cox import fitter
from survstat.models.cox.fit import CoxFit
from survstat.models.cox.problem import CoxProblem
from survstat.models.survfit.fitter import identifiers
from survstat.results.fit import Env
from survstat.results.hypotheses import ChiSquare, table_of_tests
from survstat.results.rows import Rows, Training, strata_of
from survstat.results.variance import is_robust

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_TITLE = "Fine-Gray proportional subdistribution hazards model"


class FineGrayProblem(CoxProblem):
    """Its rows' scores include their part in estimating the curve of censoring."""

    loss: FineGrayLoss

    def _score_columns(self, beta: np.ndarray, use: Callable[[int, np.ndarray], None], which: range) -> None:
        loss = self.loss
        at = self.at(beta)
        influence = CensoringInfluence(loss, at)
        layers = loss.weighted(at)

        def completed(j: int, shares: np.ndarray) -> None:
            loss.means(layers, self.columns[j], self.centre[j], means := np.empty(loss.sums.n_slots))
            shares += influence(self.columns[j], self.centre[j], means)
            use(j, shares)

        super()._score_columns(beta, completed, which)

    def score_totals(self, beta: np.ndarray, cluster: np.ndarray | None, which: range | None = None) -> np.ndarray:
        """Without clusters, whole weights count subjects, so a row's squared score counts that many times."""
        totals = super().score_totals(beta, cluster, which)
        weights = self.loss.weights
        if cluster is None and weights.max() > 1 and not has_fractions(weights):
            totals /= np.sqrt(weights)
        return totals


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FineGrayFit(CoxFit):
    """What `crr` returns. Its curves are 1 less the incidence of `cause`, and `loglik` is a pseudo-likelihood.

    Attributes:
        cause: The cause of interest.
        ncause: Its number of events.
    """

    kind: ClassVar[str] = "crr"
    _own_types: ClassVar[tuple[str, ...]] = ("lp", "risk", "terms")
    _problem_type: ClassVar[type[CoxProblem]] = FineGrayProblem

    cause: str
    ncause: int
    _cengroup: np.ndarray | None = None

    @property
    def ratio_name(self) -> str:
        return "subdistribution hazard ratio"

    @property
    def _likelihood_name(self) -> str:
        return f"crr for {self.cause}"

    def _nested_logliks(self) -> list[tuple[float, float]]:
        raise InputError("anova does not support crr, whose likelihood is only a pseudo-likelihood: use wald_test")

    def _loss_for(self, ties: str) -> FineGrayLoss:
        return _loss(self._rows("this"), self.causes.index(self.cause), self._cengroup)

    def _own_cause(self, rows: Rows) -> str:
        return self.cause

    def _curves(self, rows: Rows) -> StepCurves:
        strata = strata_of(rows)
        curves = StepCurves(self._baseline.steps, strata, self._baseline.risk(self._scores(rows), strata), rows.index)
        curves.causes = (self.cause,)
        curves.subdistribution = True
        return curves

    def predict(
        self,
        newdata: Any = None,
        type: str = "survivalcurve",
        times: ArrayLike | None = None,
        *,
        cause: object = None,
        **options: Any,
    ) -> pd.DataFrame | pd.Series:
        """The types of `Fit.predict`, and "lp" and "terms". The options are those of `CoxFit.predict`.

        "incidence" is that of the fit's cause, and the types that give S give 1 less that.
        """
        if cause is not None:
            cause_position(cause, (self.cause,))
        return super().predict(newdata, type, times, **options)

    def _report(self, level: float | None, notes: list[str], **frames: Any) -> Summary:
        table = self._coefficients(level or 0.95)
        facts = self._facts()
        facts["Cause"] = f"{self.cause} ({self.ncause:,} events; {self.nevent - self.ncause:,} competing)"
        if levels := self.design.strata_levels:
            facts["Strata"] = f"{len(levels):,} ({listing(levels, 4)})"
        facts |= {"Pseudo log-likelihood": f"{self.loglik:,.2f}"} | ({} if self.converged else {"Converged": "no"})
        # The model's own standard error means nothing here, so as in cmprsk only the sandwich's is shown.
        del table.columns["naive_se"]
        return Summary(_TITLE, facts, [self._coefficient_cells(table, level)], notes, coefficients=table, **frames)

    def summary(self, level: float = 0.95) -> Summary:
        """The coefficients with intervals at `level`, the concordance and the tests of the whole model."""
        tests = dict[str, ChiSquare]()
        self._coefficients(level)  # checks the level
        if self.df:
            tests["Pseudo likelihood ratio test"] = self.lr_test
            tests["Wald test"] = self._wald_against(self._init)
        lines = {"Concordance": self.concordance, **tests} if tests else {}
        notes = [f"{name + ':':<30}{value}" for name, value in lines.items()] + self._coefficient_notes()
        notes += ["The tests of the whole model are against init."] * bool(self._init.any())
        frame = table_of_tests(tests)
        return self._report(level, notes, tests=frame, concordance=self.concordance)

    def __repr__(self) -> str:
        notes = [f"Wald test: {self.wald_test()}" if self.df else "Null model: there are no coefficients."]
        notes += [f"Aliased with other columns, so not estimated: {listing(self.aliased)}."] * bool(self.aliased)
        return self._report(None, notes).as_text()

    def _drift(self) -> np.ndarray:
        """The curves have no bands, so a saved model needs none."""
        return np.broadcast_to(0.0, (len(self._names), len(self._baseline.variance)))

    def _state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        values, arrays = super()._state()
        return values | {"cause": self.cause, "ncause": self.ncause}, arrays

    @classmethod
    def _restore(cls, values: dict[str, Any], arrays: dict[str, np.ndarray], design: Any) -> dict[str, Any]:
        if values["cause"] not in design.status_coding.levels[1:] or "naive_covariance" not in arrays:
            raise ValueError("its cause or its covariance does not match its formula")
        own = {"cause": values["cause"], "ncause": whole("ncause", values["ncause"], least=1)}
        return super()._restore(values, arrays, design) | own


def _loss(rows: Training | ModelFrame, k: int, cengroup: np.ndarray | None) -> FineGrayLoss:
    return FineGrayLoss(rows.y, k + 1, codes_of(rows.strata), rows.weights, cengroup)


def crr(
    formula: str,
    data: Any,
    cause: object = None,
    *,
    weights: Any = None,
    subset: Any = None,
    cengroup: Any = None,
    init: Any = None,
    maxit: int = 500,
    env: Env = None,
    n_jobs: int | None = None,
) -> FineGrayFit:
    """Fit Fine and Gray's model, in which covariates multiply -log(1 - the cumulative incidence of one cause).

    Args:
        formula: `Surv(time, status)` on the left, where the status is categorical and one level means
            censored. The right may have `strata()`, `cluster()` and `offset()`.
        data: A frame, a dict of columns or a list of records.
        cause: The level of interest; by default the first after censoring.
        weights: Case weights: a column's name or an array. Whole numbers count subjects, unless there are clusters.
        subset: The rows to use: a column's name, a mask or positions.
        cengroup: Groups whose censoring may differ: a column's name or an array. Strata always have their own.
        init: The coefficients to start from, and to test against; by default zeros.
        maxit: The most iterations. With 0, the model is evaluated at `init`.
        env: Outside variables and functions that the formula names.
        n_jobs: The most threads; by default one for each core.
    """
    data = collected(data)
    call = describe_call(crr, locals())
    maxit = whole("maxit", maxit, least=0)
    specials = ("strata", "cluster", "offset")
    frame = model_frame(
        formula,
        data,
        fitter="crr",
        specials=specials,
        weights=weights,
        subset=subset,
        env=env,
        most_columns=fitter.MOST_COLUMNS,
    )
    y = frame.y
    if y.cause is None:
        raise InputError(
            f"crr needs a categorical status, such as factor({y.status_name}) for the codes 0, 1, 2, ..., "
            "of which 0 means censored"
        )
    if y.entry is not None and y.entry.max() >= y.lower.min():
        raise InputError("crr does not support delayed entry or start-stop rows; coxph and survfit do")
    k = 0 if cause is None else cause_position(cause, y.causes)
    if not (ncause := int(np.count_nonzero(y.cause == k + 1))):
        raise InputError(f"crr needs events of its cause, but no row used has {y.status_name} == {y.causes[k]!r}")
    remark_on_response(y, "crr", frame.rows)
    groups = identifiers("cengroup", cengroup, data, frame)
    codes = codes_of(groups)
    return fitter.fit_frame(
        frame,
        Training.of(frame),
        robust=is_robust(True, frame),
        start=fitter.read_init(init, frame.design.names),
        label="crr",
        call=call,
        ties="breslow",
        ridge=0.0,
        maxit=maxit,
        n_jobs=n_jobs,
        loss=_loss(frame, k, codes),
        model=FineGrayFit,
        cause=y.causes[k],
        ncause=ncause,
        _cengroup=codes,
    )
