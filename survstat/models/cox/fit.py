"""A fitted Cox model."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd

from survstat._util.arguments import flag
from survstat._util.errors import InputError
from survstat._util.report import Summary
from survstat.curves import SurvivalCurves
from survstat.curves.pieced import Pieces
from survstat.data.rows import Rows
from survstat.data.types import Data
from survstat.formula import Design
from survstat.losses.cox import CoxLoss
from survstat.models.cox import paths, predictions
from survstat.models.cox.base import PartialLikelihoodFit
from survstat.models.cox.curves import CoxCurves
from survstat.models.cox.display import cox_facts, cox_summary, cox_tests
from survstat.models.cox.problem import loss_of
from survstat.models.transformation.fit import IntervalCoxFit
from survstat.optimize.profile import Likelihood
from survstat.results.fit import Env, lazy_on_dask

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_TITLE = "Cox proportional hazards model"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CoxFit(PartialLikelihoodFit):
    """A Cox model fitted by partial likelihood, which `coxph` returns.

    Attributes
    ----------
    coef, se : Series
        The log hazard ratios, and their standard errors.
    ties : str
        How tied events were handled.
    ridge : float
        The strength of the ridge penalty.
    loglik : float
        The log partial likelihood, without the penalty.
    null_loglik : float
        That at `init`, which by default is all zeros.

    See Also
    --------
    coxph : Fits it.
    basehaz, cox_zph, anova : Its baseline hazard, and tests of it.

    References
    ----------
    Therneau, T. M. and Grambsch, P. M. (2000). Modeling Survival Data: Extending the Cox Model. Springer.

    Examples
    --------
    >>> import survstat as ss
    >>> fit = ss.coxph("Surv(time, status) ~ age + sex", ss.datasets.load("lung"), robust=True)
    >>> fit.ratio_name, fit.ties
    ('hazard ratio', 'efron')
    >>> fit.means.round(1).to_dict()
    {'age': 62.4, 'sex': 1.4}
    >>> fit.linear_predictors[:2].round(2).tolist()
    [0.4, 0.3]
    >>> [round(test.chisq, 1) for test in (fit.lr_test, fit.score_test, fit.robust_score_test)]
    [14.1, 13.7, 13.2]
    """

    kind: ClassVar[str] = "coxph"
    _own_types: ClassVar[tuple[str, ...]] = ("lp", "risk", "expected", "terms", "survival")

    @property
    def ratio_name(self) -> str:
        """What exp(coef) is."""
        return "hazard ratio"

    def _pieced_curves(self, rows: Rows, pieces: Pieces) -> SurvivalCurves:
        return paths.path_curves(self, rows, pieces)

    @lazy_on_dask
    def predict(
        self,
        newdata: Data | None = None,
        type: str = "lp",
        times: ArrayLike | None = None,
        *,
        se_fit: bool = False,
        reference: str | None = None,
        cause: object = None,
        add_zero: bool | None = None,
        env: Env = None,
    ) -> pd.DataFrame | pd.Series:
        """Predict for each row. Missing covariates give NaN.

        Parameters
        ----------
        newdata : DataFrame, optional
            The rows to predict for; by default, those used in the fit.
        type : str
            "lp" is the linear predictor, "risk" its exponential, and "terms" its part from each term. "expected" is
            the expected number of events in the row's own follow-up, and "survival" is exp(-expected). The types of
            `Fit.predict` work too.
        times, cause, add_zero : optional
            As in `Fit.predict`.
        se_fit : bool
            Whether to give standard errors too.
        reference : {"strata", "sample", "zero"}, optional
            What "lp", "risk" and "terms" are relative to: the means of the row's stratum, `means`, or zeros. The
            default is "strata", but "sample" for "terms".
        env : mapping, optional
            Outside variables and functions that the formula names, if they differ from the fit's.

        Returns
        -------
        Series or DataFrame
            A value for each row, or for "terms" a column for each term. With `se_fit`, the columns `fit` and `se_fit`.

        Notes
        -----
        `means` is 0 for a column of only -1, 0 and 1. Only the reference "strata" needs the strata in `newdata`. For an
        interval of "risk", exponentiate that of "lp".

        Examples
        --------
        >>> import survstat as ss
        >>> fit = ss.coxph("Surv(time, status) ~ age + sex", ss.datasets.load("lung"))
        >>> fit.predict({"age": [60, 70], "sex": [1, 2]}, "risk", se_fit=True).round(2)
            fit  se_fit
        0  1.17    0.08
        1  0.83    0.11
        """
        type = self._checked_type(type, times, cause)
        reference = predictions.checked_reference(reference, type)
        se_fit = flag("se_fit", se_fit)
        if type in predictions.LINEAR_TYPES:
            return predictions.predict_linear(self, newdata, type, se_fit, reference, env)
        if type in self._own_types:
            return predictions.predict_expected(self, newdata, type, se_fit, env)
        return super().predict(newdata, type, times, cause=cause, se_fit=se_fit, add_zero=add_zero, env=env)

    def _summary(self, level: float | None) -> Summary:
        facts = cox_facts(self)
        tests = cox_tests(self, brief=level is None)
        if level is None:
            return cox_summary(self, _TITLE, facts, tests)
        notes = []
        if tests and self.robust_score_test is not None:
            tests["Robust score test"] = self.robust_score_test
            notes = ["The likelihood ratio and score tests assume independent rows; the Wald and robust tests do not."]
        return cox_summary(
            self, _TITLE, facts, tests, level, init=self._init, concordance=self.concordance, notes=notes
        )

    @property
    def _likelihood_name(self) -> str:
        return likelihood_name(self.design, self.ties)

    @contextmanager
    def _likelihood(self) -> Iterator[Likelihood]:
        with self._problem("a profile likelihood", exact=True) as problem:
            plain = Likelihood(problem.objective, problem.information, problem.rough_information(), problem.mean_weight)
            yield plain.penalised(self._penalty)

    def _loss_of(self, rows: Rows) -> CoxLoss:
        return loss_of(rows, self.ties)

    def _nested_logliks(self) -> list[tuple[float, float]]:
        results = []
        for count in self.design.assign.searchsorted(np.arange(len(self.terms))).tolist():
            with self._problem("anova", exact=True, columns=count) as problem:
                nested = problem.fit(np.zeros(count), problem.with_ridge(self.design.penalty.before(count), self.ridge))
            results.append((nested.loglik, nested.df))
        return [*results, (self.loglik, self.df)]

    def _curves(self, rows: Rows) -> SurvivalCurves:
        return self._curves_as(CoxCurves, rows)


def likelihood_name(design: Design, ties: str) -> str:
    """What two partial likelihoods must have in common to be compared."""
    strata = " + ".join(sorted(node.text for node in design.expanded.specials.get("strata", ())))
    return f"coxph with {ties} ties" + (f" and {strata}" if strata else "")


def describe_other(fit: object) -> str:
    """What was given in place of a `CoxFit`."""
    cure = "; for one cause, give fit.by_cause[cause]" if hasattr(fit, "by_cause") else ""
    if not cure and hasattr(fit, "coefficient_map"):
        cure = "; for one transition, give fit.by_transition[label]"
    if hasattr(fit, "hazard_ratio"):
        cure = "; fit the model without tt(), or see its hazard_ratio() and curves()"
    return type(fit).__name__ + cure


def basehaz(fit: PartialLikelihoodFit | IntervalCoxFit, centered: bool = True) -> pd.DataFrame:
    """The cumulative baseline hazard of a Cox model.

    Parameters
    ----------
    fit : CoxFit, IntervalCoxFit or FineGrayFit
        From `coxph` or `crr`. With competing risks, give ``fit.by_cause[cause]``.
    centered : bool
        Whether it is for covariates at `fit.means`, or else at zero. As in R, the offset is at its mean.

    Returns
    -------
    DataFrame
        A row for each distinct time, with the columns `time`, `hazard` and, if there are any, `strata`.

    See Also
    --------
    Fit.curves : Survival curves for any covariates, with confidence bands.

    References
    ----------
    Breslow, N. E. (1972). Discussion of the paper by D. R. Cox. Journal of the Royal Statistical Society, Series B,
    34, 216-217.

    Examples
    --------
    >>> import survstat as ss
    >>> fit = ss.coxph("Surv(time, status) ~ age + sex", ss.datasets.load("lung"))
    >>> ss.basehaz(fit)[:2].round(3)
       time  hazard
    0   5.0   0.004
    1  11.0   0.017
    """
    if isinstance(fit, IntervalCoxFit):
        return fit.baseline(centered)
    if not isinstance(fit, PartialLikelihoodFit):
        raise InputError(f"basehaz needs a fit from coxph, not {describe_other(fit)}")
    baseline = fit._baseline
    centres = fit._centres
    covariates = centres.sample if flag("centered", centered) else 0
    mean_offset, weighted_mean_offset = centres.offset
    score = (covariates - fit._centre) @ fit._beta + (weighted_mean_offset - mean_offset)
    strata = np.repeat(np.arange(len(baseline.log_scale)), np.diff(baseline.steps.starts))
    with np.errstate(divide="ignore", over="ignore"):
        hazard = np.exp(np.log(baseline.steps.cumhaz) + score - baseline.log_scale[strata])
    table = pd.DataFrame({"time": baseline.steps.times, "hazard": hazard})
    if fit.design.strata_levels:
        table["strata"] = pd.Categorical.from_codes(strata, pd.Index(fit.design.strata_levels))
    return table
