"""A Cox model in words and tables."""

from __future__ import annotations

from typing import TYPE_CHECKING

from survstat._util.report import Summary, listing
from survstat.results.hypotheses import ChiSquare, table_of_tests

if TYPE_CHECKING:
    from survstat.models.cox.fit import CoxFit

_TITLE = "Cox proportional hazards model"


def _facts(fit: CoxFit) -> dict[str, str]:
    facts = fit._facts() | {"Ties": fit.ties if fit.ties == "exact" else fit.ties.capitalize()}
    if levels := fit.design.strata_levels:
        facts["Strata"] = f"{len(levels):,} ({listing(levels, 4)})"
    if fit.ridge:
        facts["Ridge"] = f"{fit.ridge:g}, leaving {fit.df:.2f} effective degrees of freedom"
    facts["Log-likelihood"] = f"{fit.loglik:,.2f}" + (f" (AIC {fit.aic:,.2f})" if fit.df else "")
    if not fit.converged:
        facts["Converged"] = "no" if fit.iterations else "no: evaluated at init"
    return facts


def _notes(fit: CoxFit, tests: dict[str, ChiSquare]) -> list[str]:
    if not fit._names:
        return ["Null model: there are no coefficients."]
    return [f"{name + ':':<23}{test}" for name, test in tests.items()]


def brief(fit: CoxFit) -> Summary:
    """What `print(fit)` shows. It needs no further pass over the rows."""
    notes = [f"Likelihood ratio test: {fit.lr_test}"] if fit.df else _notes(fit, {})
    notes += [f"Aliased with other columns, so not estimated: {listing(fit.aliased)}."] * bool(fit.aliased)
    return Summary(_TITLE, _facts(fit), [fit._coefficient_cells(fit._coefficients(), None)], notes)


def summary(fit: CoxFit, level: float) -> Summary:
    table = fit._coefficients(level)
    tests = dict[str, ChiSquare]()
    if fit.df:
        wald = fit._wald_against(fit._init)
        tests["Likelihood ratio test"] = fit.lr_test
        tests["Wald test"] = ChiSquare(wald.chisq, fit.df) if fit.ridge else wald
        tests["Score (logrank) test"] = fit.score_test
        if fit.robust_score_test is not None:
            tests["Robust score test"] = fit.robust_score_test
    notes = [f"{'Concordance:':<23}{fit.concordance}"] * bool(tests) + _notes(fit, tests) + fit._coefficient_notes()
    if fit._init.any():
        notes.append("The tests of the whole model are against init.")
    if fit.robust and tests:
        notes.append("The likelihood ratio and score tests assume independent rows; the Wald and robust tests do not.")
    frame = table_of_tests(tests)
    cells = [fit._coefficient_cells(table, level)]
    return Summary(_TITLE, _facts(fit), cells, notes, coefficients=table, tests=frame, concordance=fit.concordance)
