"""The summary that the Cox, cause-specific and Fine-Gray models share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from survstat._util.report import Summary
from survstat.losses.concordance import Concordance
from survstat.results.hypotheses import ChiSquare
from survstat.results.regression import RegressionFit
from survstat.results.summary import regression_summary, ridge_fact, strata_fact

if TYPE_CHECKING:
    from survstat.models.cox.fit import CoxFit
    from survstat.models.cox.multistate.fit import MultiStateFit
    from survstat.models.cox.tt_fit import TimeVaryingCoxFit

_DF_DIGITS = 8  # so that what rounding leaves of a whole number prints as one


def convergence_fact(fit: RegressionFit) -> dict[str, str]:
    """The line on a fit that did not converge."""
    if fit.converged:
        return {}
    return {"Converged": "no" if fit.iterations else "no: evaluated at init"}


def cox_facts(fit: CoxFit | MultiStateFit | TimeVaryingCoxFit) -> dict[str, str]:
    """The lines above the coefficients of a fit from `coxph`."""
    facts = fit._facts() | {"Ties": fit.ties if fit.ties == "exact" else fit.ties.capitalize()}
    facts |= strata_fact(fit.design.strata_levels) | ridge_fact(fit.ridge, fit.df)
    return facts | fit._loglik_fact() | convergence_fact(fit)


def cox_tests(fit: CoxFit | MultiStateFit | TimeVaryingCoxFit, brief: bool) -> dict[str, ChiSquare]:
    """The tests of the whole model: in `brief`, only the one that needs no pass over the rows."""
    if not fit.df:
        return {}
    tests = {"Likelihood ratio test": fit.lr_test}
    if not brief:
        tests |= wald_tests(fit, fit._init)
        if not fit.design.random_terms:
            tests["Score (logrank) test"] = fit.score_test
    return tests


def wald_tests(fit: RegressionFit, init: np.ndarray) -> dict[str, ChiSquare]:
    """Wald's test of the coefficients against `init`, if there are any. It has no part in random effects."""
    if not fit.inference.rank:
        return {}
    test = fit.inference.wald_against(init)
    random_df = sum(line.test.df for line in fit.inference.lines if line.label in fit.design.random_terms)
    return {"Wald test": test._replace(df=round(test.df - random_df, _DF_DIGITS)) if random_df else test}


def cox_summary(
    fit: RegressionFit,
    title: str,
    facts: dict[str, str],
    tests: dict[str, ChiSquare],
    level: float | None = None,
    *,
    init: np.ndarray | None = None,
    concordance: Concordance | None = None,
    notes: Sequence[str] = (),
    naive_se: bool = True,
) -> Summary:
    """`regression_summary`, which also says if the `tests` are against an `init` other than zeros."""
    if init is not None and init.any():
        notes = ["The tests of the whole model are against init.", *notes]
    return regression_summary(
        fit.inference,
        title,
        facts,
        level=level,
        tests=tests,
        concordance=concordance,
        references=fit.design.references,
        notes=notes,
        naive_se=naive_se,
    )
