"""What a parametric fit prints."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

from survstat._util.report import Sheet, Summary, format_each, format_estimates, format_p, listing
from survstat.models.survreg.families import FAMILIES
from survstat.results.summary import coefficient_cells, regression_summary

if TYPE_CHECKING:
    from survstat.models.survreg.fit import SurvregFit

_ABOVE_ONE = {
    "time ratio": " Above 1, events come later.",
    "hazard ratio": " Above 1, events come sooner.",
    "rate ratio": " Above 1, events come sooner: the time ratio is exp(-coef).",
}
_CHISQ_ROUNDING = 1e-6  # a likelihood ratio further below 0 means that the null model is not nested in this one


def _scale(value: float) -> str:
    """Three digits, or all those before the point."""
    return f"{value:.0f}" if 100 <= value < 1e9 else f"{value:.3g}"


def _model(fit: SurvregFit) -> dict[str, str]:
    """The family's settings."""
    facts = {}
    if fit.design.extra:
        facts["Ancillary"] = "; ".join(f"{name} {other.formula.strip()}" for name, other in fit.design.extra.items())
    facts |= FAMILIES[fit.dist].settings.facts(fit._settings)
    if fit._entry.classic:
        scale = fit.scale
        if isinstance(scale, pd.Series):
            facts["Scale"] = listing([f"{level}: {_scale(value)}" for level, value in scale.items()], 8)
        else:
            where = " where the ancillary columns are 0" if fit.design.extra else ""
            facts["Scale"] = f"{_scale(scale)}{where}" if fit._fixed_scale is None else f"fixed at {scale:g}"
    return facts


def _meaning(fit: SurvregFit) -> list[str]:
    """The notes on what a coefficient is."""
    if not fit._ratio_rows:
        return []
    if fit.ratio_name:
        notes = [f"exp(coef) is a {fit.ratio_name}.{_ABOVE_ONE.get(fit.ratio_name, '')}"]
    elif fit._entry.classic:
        notes = ["A coefficient is a difference in time, not a ratio."]
    else:
        notes = ["A coefficient is a difference in the probit of an event by any time, not a ratio."]
    if fit._entry.extreme and fit.ratio_name:
        varies = fit.design.strata_levels or fit.design.extra
        notes.append(f"The hazard ratio is exp(-coef / scale){', among rows of one scale' if varies else ''}.")
    return notes


def _notes(fit: SurvregFit) -> list[str]:
    notes = []
    if fit.ratio_name and len(fit._ratio_rows) < len(fit.design.names):
        notes.append(f"A variable that is also in anc has no constant {fit.ratio_name}: compare its curves.")
    if len(fit.breaks):
        notes.append("piece2 is the log of the second piece's hazard over the first's, and so on.")
    if fit.robust:
        notes.append("The likelihood-ratio test assumes independent rows; the standard errors do not.")
    return notes


def _cells(fit: SurvregFit, level: float | None) -> Sheet:
    """The table under the headings of R's survreg, with the ratios beside it."""
    table = fit.inference.sheet() if level is None else fit.inference.sheet(level)
    cells = {"Value": format_estimates(table["coef"]), "Std. Error": format_estimates(table["se"], 3)}
    if fit.robust:
        cells["(Naive SE)"] = format_estimates(table["naive_se"], 3)
    cells["z"] = format_each(table["z"], "%.2f")
    cells["p"] = [format_p(p) for p in table["p"].tolist()]
    if fit.ratio_name and fit._ratio_rows:
        shared = coefficient_cells(table, level)
        cells |= {name: shared[name] for name in shared.columns if name.startswith(("exp", "lower", "upper"))}
    return Sheet(cells, table.index)


def summarise(fit: SurvregFit, level: float | None) -> Summary:
    """With no `level`, the brief form."""
    test = fit.lr_test
    facts = fit._facts() | _model(fit)
    facts["Log-likelihood"] = f"{fit.loglik:,.1f} (intercept only {fit.null_loglik:,.1f}); AIC {fit.aic:,.1f}"
    if test.df > 0 and test.chisq > -_CHISQ_ROUNDING:
        facts["Likelihood ratio"] = str(test._replace(chisq=max(test.chisq, 0)))
    if level is not None or not fit.converged:
        facts["Iterations"] = f"{fit.iterations}" + ("" if fit.converged else "; did not converge")
    return regression_summary(
        fit.inference,
        f"{fit._entry.title} regression",
        facts,
        level=level,
        references=fit.design.references,
        meaning=_meaning(fit),
        notes=_notes(fit),
        cells=_cells(fit, level),
    )
