"""`cch`: Cox's model from a random subcohort and all the cases."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, NoReturn

import numpy as np
import pandas as pd

from survstat._util.arguments import choice, flag, numbers, whole
from survstat._util.errors import FormulaError, InputError
from survstat._util.report import Summary
from survstat.data.columns import label, list_some, name_row
from survstat.data.row_arguments import RowArgument
from survstat.data.rows import Factor, Rows
from survstat.data.types import Data, PerRow
from survstat.fitting.checks import KINDS
from survstat.fitting.declaration import Call, Declaration
from survstat.formula import ModelFrame
from survstat.linear.penalty import Penalty
from survstat.losses.cox import CoxLoss, Evaluation
from survstat.models.cox.assemble import MOST_COLUMNS
from survstat.models.cox.display import convergence_fact, cox_summary
from survstat.models.cox.fit import CoxFit
from survstat.models.cox.problem import CoxProblem, thread_pool_for
from survstat.models.sampled import designs
from survstat.models.sampled.designs import ALL_CASES_AT_RISK, METHODS, STRATIFIED, Sampled
from survstat.optimize.likelihood import Optimum
from survstat.results.codecs import Array, Text, Whole
from survstat.results.counts import Counts
from survstat.results.fit import Env
from survstat.results.regression import report_trouble
from survstat.results.saving import saved

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_NO_LIKELIHOOD = "a case-cohort fit has only a pseudo-likelihood, so it has no {}: use wald_test"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CaseCohortFit(CoxFit):
    """A Cox model of a case-cohort sample, which `cch` returns.

    Its curves, residuals and concordance are for the whole cohort: each case counts once, and each other row for all
    those whom it stands for.

    Attributes
    ----------
    coef, se : Series
        The log hazard ratios, and their standard errors, which allow for the sampling.
    method : str
        The estimator.
    cohort_size, subcohort_size : int
        The numbers of subjects in each.
    loglik, null_loglik : float
        The log partial likelihood of the weighted rows at the fit and at zeros. No test rests on them.

    See Also
    --------
    cch : Fits it.

    References
    ----------
    Therneau, T. M. and Li, H. (1999). Computing the Cox model for case cohort designs. Lifetime Data Analysis, 5,
    99-112.

    Examples
    --------
    >>> import survstat as ss
    >>> sample = ss.datasets.load("mgus2").eval("chosen = index % 4 == 0").query("chosen or cause == 'pcm'")
    >>> fit = ss.cch("Surv(etime, cause == 'pcm') ~ age", sample, subcoh="chosen", cohort_size=1384)
    >>> fit.method, fit.subcohort_size, fit.phase2var.shape
    ('Prentice', 346, (1, 1))
    """

    kind: ClassVar[str] = "cch"

    method: str = field(metadata=saved(Text(METHODS)))
    cohort_size: int = field(metadata=saved(Whole(least=1)))
    subcohort_size: int = field(metadata=saved(Whole(least=1)))
    _sampling_covariance: np.ndarray = field(metadata=saved(Array("columns", "columns")))
    _non_cases: Sampled | None = None  # which a file lacks

    @property
    def phase2var(self) -> pd.DataFrame:
        """The part of `vcov` that comes from sampling, and that measuring the whole cohort would remove."""
        return pd.DataFrame(self._sampling_covariance, list(self._names), list(self._names), copy=True)

    @property
    def lr_test(self) -> NoReturn:
        """There is none, since the sample has no likelihood."""
        raise InputError(_NO_LIKELIHOOD.format("likelihood-ratio test"))

    @property
    def score_test(self) -> NoReturn:
        """There is none, since the sample has no likelihood."""
        raise InputError(_NO_LIKELIHOOD.format("score test"))

    def _nested_logliks(self) -> NoReturn:
        raise InputError(_NO_LIKELIHOOD.format("analysis of deviance"))

    def _summary(self, level: float | None) -> Summary:
        facts = {name: text for name, text in self._facts().items() if name != "Weights"} | {"Method": self.method}
        facts["Subcohort"] = f"{self.subcohort_size:,} of {self.cohort_size:,}"
        facts |= convergence_fact(self)
        title = "Cox model of a case-cohort sample"
        concordance = None if level is None else self.concordance
        tests = {"Wald test": self.wald_test()}
        return cox_summary(self, title, facts, tests, level, concordance=concordance, naive_se=False)

    def _design_effect(self, loss: CoxLoss, at: Evaluation) -> float:
        """How many times the sampling raises the variance of the expected number of events, and so the baseline's."""
        assert self._non_cases is not None
        return 1 + float(self._non_cases.variance(at.gradient[None, :]).item() / loss.observed.sum())

    @property
    def _likelihood_name(self) -> NoReturn:
        raise InputError(_NO_LIKELIHOOD.format("analysis of deviance"))

    @property
    def _format_version(self) -> int:
        return 3


@Declaration(
    columns={"subcoh": RowArgument("numbers"), "id": RowArgument(role="subject"), "stratum": RowArgument(in_dot=True)},
    responses=KINDS - {"left", "interval", "causes", "left at 0"},
    most_columns=MOST_COLUMNS,
    indivisible="a part of a case-cohort sample is no longer one of a cohort of that size: test terms with wald_test",
)
def cch(
    call: Call,
    formula: str,
    data: Data,
    *,
    subcoh: PerRow,
    cohort_size: float | Mapping[Any, float] | ArrayLike,
    id: PerRow | None = None,
    stratum: PerRow | None = None,
    method: str = "Prentice",
    robust: bool = False,
    maxit: int = 500,
    env: Env = None,
    n_jobs: int | None = None,
) -> CaseCohortFit:
    """Fit Cox's model where covariates are known only for a random subcohort, and for those who had the event.

    Parameters
    ----------
    formula : str
        ``Surv(time, status)`` or ``Surv(entry, time, status)`` on the left, and covariates on the right.
    data : DataFrame
        One row for each case and each member of the subcohort. Rows with missing values are dropped.
    subcoh : str or array-like
        TRUE or 1 for a member of the subcohort, as a column name or an array.
    cohort_size : number, mapping or array-like
        The size of the whole cohort. With `stratum`, that of each: by label, or in the order of the sorted labels.
    id : str or array-like, optional
        The subjects, which are checked to have one row each.
    stratum : str or array-like, optional
        For Borgan's methods, the groups within which the subcohort was drawn. They share one baseline hazard.
    method : {"Prentice", "SelfPrentice", "LinYing", "I.Borgan", "II.Borgan"}
        Who is in a risk set: the subcohort and that case; the subcohort; or every case, with the rest of the subcohort
        weighted, which is usually the most precise. Borgan's are the second and third for a stratified subcohort.
    robust : bool
        For "LinYing", whether the variance that the whole cohort would have is a sandwich too.
    maxit, env, n_jobs : optional
        As in `coxph`.

    Returns
    -------
    CaseCohortFit
        It has `coef`, `summary`, `plot`, `predict`, `curves`, `residuals` and `save`.

    See Also
    --------
    clogit : For controls that are matched to each case.
    coxph : With sampling weights, for other designs.

    References
    ----------
    Prentice, R. L. (1986). A case-cohort design for epidemiologic cohort studies and disease prevention trials.
    Biometrika, 73, 1-11.

    Lin, D. Y. and Ying, Z. (1993). Cox regression with incomplete covariate measurements. Journal of the American
    Statistical Association, 88, 1341-1349.

    Borgan, O., Langholz, B., Samuelsen, S. O., Goldstein, L. and Pogoda, J. (2000). Exposure stratified case-cohort
    designs. Lifetime Data Analysis, 6, 39-58.

    Examples
    --------
    >>> import survstat as ss
    >>> sample = ss.datasets.load("mgus2").eval("chosen = index % 4 == 0").query("chosen or cause == 'pcm'")
    >>> fit = ss.cch("Surv(etime, cause == 'pcm') ~ mspike", sample, subcoh="chosen", cohort_size=1384)
    >>> fit.coef.round(1).to_dict()
    {'mspike': 0.9}
    """
    method = choice("method", method, METHODS)
    maxit = whole("maxit", maxit, least=1)
    if (stratum is not None) != (method in STRATIFIED):
        raise InputError("stratum goes with method='I.Borgan' or 'II.Borgan', which need it, and with no other")
    if flag("robust", robust) and method != "LinYing":
        raise InputError("robust is only for method='LinYing'")
    frame = call.read()
    if not frame.design.names:
        raise FormulaError("cch needs a covariate")
    members = _members(frame)
    groups = frame.factor("stratum") or Factor(np.zeros(len(frame), dtype=np.intp), ("",))
    sizes = _cohort_sizes(cohort_size, groups, members & ~frame.y.event, stratum is not None)
    rows = replace(frame.detached(), columns={})
    non_cases = designs.non_cases(rows.y, groups.codes, sizes)
    weighted = replace(rows, weights=non_cases.weights_among(len(rows)))

    if method in ALL_CASES_AT_RISK:
        sampled = non_cases
        # Without strata the weights go in as an offset, which differs from them only under Efron's rule for ties.
        fitted = weighted if method in STRATIFIED else replace(rows, offset=np.log(sampled.weights_among(len(rows))))
    else:
        fitted, sampled = designs.against_subcohort(rows, members, sizes, groups.codes)
        fitted = replace(fitted, weights=sampled.weights_among(len(fitted))) if method in STRATIFIED else fitted
    optimum, scores = _solve(fitted, maxit, n_jobs)
    influence = optimum.covariance @ scores
    centred = method not in ("Prentice", "SelfPrentice")
    sampling = sampled.variance(influence, centred, unbiased=method in STRATIFIED)
    cohort = (influence / sampled.weights_among(len(fitted))) @ influence.T if robust else optimum.covariance
    if method == "Prentice":  # its variance is that of Self and Prentice's estimate
        optimum = _solve(designs.entering_at_event(rows, members), maxit, n_jobs, with_scores=False).optimum

    with thread_pool_for(rows.matrix, n_jobs) as pool:
        problem = CoxProblem(CoxLoss(rows.y, None, weighted.weights), rows.matrix, None, pool)
        null_loglik = -problem.value(np.zeros(len(optimum.parameters)))
        loglik = -problem.value(optimum.parameters)
        inverse_information = _inverse(problem.information(optimum.parameters), optimum.aliased)
    return CaseCohortFit(
        call=call.text,
        counts=Counts.of(frame),
        converged=report_trouble("cch", optimum, frame.design.names),
        design=frame.design,
        ties="efron",
        ridge=0.0,
        loglik=loglik,
        null_loglik=null_loglik,
        iterations=optimum.iterations,
        method=method,
        cohort_size=int(sizes.sum()),
        subcohort_size=int(np.count_nonzero(members)),
        _training=weighted,
        _names=tuple(frame.design.names),
        _parameters=np.where(optimum.aliased, np.nan, optimum.parameters),
        _covariance=cohort + sampling,
        _naive_covariance=inverse_information,
        _sampling_covariance=sampling,
        _non_cases=non_cases,
        _init=np.zeros(len(optimum.parameters)),
        _centre=problem.centre,
        _df=float(np.count_nonzero(~optimum.aliased)),
        _n_jobs=n_jobs,
    )


class _Solution(NamedTuple):
    optimum: Optimum
    scores: np.ndarray  # weighted, as columns x rows


def _solve(rows: Rows, maxit: int, n_jobs: int | None, with_scores: bool = True) -> _Solution:
    loss = CoxLoss(rows.y, None, rows.weights)
    with thread_pool_for(rows.matrix, n_jobs) as pool, np.errstate(over="ignore", invalid="ignore"):
        problem = CoxProblem(loss, rows.matrix, rows.offset, pool)
        optimum = problem.fit(np.zeros(rows.matrix.shape[1]), Penalty(), maxit).optimum
        return _Solution(
            optimum, problem.score_residuals(optimum.parameters) * loss.weights if with_scores else np.empty(0)
        )


def _inverse(information: np.ndarray, aliased: np.ndarray) -> np.ndarray:
    """The inverse on the columns that are not aliased, found on the scale of correlations, and 0 elsewhere."""
    kept = np.ix_(~aliased, ~aliased)
    scale = np.sqrt(information.diagonal()[~aliased])
    scale = np.outer(scale, scale)
    inverse = np.zeros_like(information)
    inverse[kept] = np.linalg.pinv(information[kept] / scale, hermitian=True) / scale
    return inverse


def _members(frame: ModelFrame) -> np.ndarray:
    """Who is in the subcohort, if the rows are those of a case-cohort sample."""
    marks = frame.numbers("subcoh")
    if marks is None or not np.isin(marks, (0, 1)).all():
        raise InputError("subcoh must be TRUE or 1 for each member of the subcohort, and FALSE or 0 for the others")
    strays = (marks == 0) & ~frame.y.event
    if strays.any():
        raise InputError(
            f"{np.count_nonzero(strays):,} rows are neither cases nor in the subcohort, such as "
            f"{name_row(int(frame.rows[strays.argmax()]))}: keep only those that are one or the other"
        )
    subject = frame.factor("id")
    if subject is not None and len(subject.levels) < len(frame):
        name = subject.levels[int(np.bincount(subject.codes).argmax())]
        raise InputError(f"id {name} has several rows, but cch needs one for each subject")
    return marks == 1


def _cohort_sizes(given: Any, groups: Factor, is_control: np.ndarray, is_stratified: bool) -> np.ndarray:
    """The size of the cohort in each stratum."""
    levels = groups.levels
    if is_stratified and isinstance(given, Mapping | pd.Series):
        by_label = {label(key): size for key, size in given.items()}
        if set(by_label) != set(levels):
            raise InputError(f"cohort_size is for {list_some(by_label)}, but the strata are {list_some(levels)}")
        given = [by_label[level] for level in levels]
    sizes = np.ravel(numbers("cohort_size", given))
    if len(sizes) != len(levels) or (sizes % 1).any():
        wanted = f"a whole number for each stratum: {list_some(levels)}" if is_stratified else "one whole number"
        raise InputError(f"cohort_size must be {wanted}")
    counts = np.bincount(groups.codes)
    controls = np.bincount(groups.codes, is_control)
    for level, size, count, others in zip(levels, sizes, counts, controls, strict=True):
        where = f" in the stratum {level}" if is_stratified else ""
        if size < count:
            raise InputError(f"cohort_size is {size:,.0f}{where}, but the sample alone has {count:,} rows")
        if others < 2 and (size > count or not others):
            raise InputError(f"the subcohort has fewer than two members without an event{where}, which is too few")
    return sizes
