"""What a parametric fit prints."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import expit

from survstat._util.report import Sheet, Summary, format_each, format_estimates, format_p, listing
from survstat.curves.bands import normal_quantile
from survstat.models.survreg.families import CURE, FAMILIES
from survstat.models.survreg.reliability import weibull_parameters
from survstat.results.summary import coefficient_cells, regression_summary

if TYPE_CHECKING:
    from survstat.models.survreg.fit import SurvregFit

_ABOVE_ONE = {
    "time ratio": " Above 1, events come later.",
    "hazard ratio": " Above 1, events come sooner.",
    "rate ratio": " Above 1, events come sooner: the time ratio is exp(-coef).",
}
_BRIEF_LEVEL = 0.95  # of the intervals among the facts of the brief form
_STRATA_SHOWN = 4
_CHISQ_ROUNDING = 1e-6  # a likelihood ratio further below 0 means that the null model is not nested in this one


def _scale(value: float) -> str:
    """Three digits, or all those before the point."""
    return f"{value:.0f}" if 100 <= value < 1e9 else f"{value:.3g}"


def _interval(estimate: float, lower: float, upper: float, level: float) -> str:
    return f"{_scale(estimate)} ({100 * level:g}% CI {_scale(lower)} to {_scale(upper)})"


def _cured(fit: SurvregFit, level: float) -> str:
    intercept, *columns = fit._cure_rows
    if columns:
        return f"log odds {fit.design.extra[CURE].formula.strip()}"
    reach = normal_quantile("level", level) * fit.inference.se[intercept]
    estimate, lower, upper = expit(fit._parameters[intercept] + np.array([0, -reach, reach]))
    return _interval(estimate, lower, upper, level)


def _weibull_facts(fit: SurvregFit, level: float) -> dict[str, str]:
    """The lines on the shape and the characteristic life."""
    table = weibull_parameters(fit, level)
    rows = zip(table["estimate"], table["lower"], table["upper"], strict=True)
    *shapes, life = (_interval(*row, level) for row in rows)
    facts = {}
    if shapes:
        levels = fit.design.strata_levels
        named = [f"{name}: {text}" for name, text in zip(levels, shapes, strict=True)] if levels else shapes
        more = f" and {len(named) - _STRATA_SHOWN:,} more" if len(named) > _STRATA_SHOWN else ""
        facts["Shape"] = "; ".join(named[:_STRATA_SHOWN]) + more + _where(fit)
    whose = "" if fit._entry.uncured is None else " of the uncured"
    where = ", at the means of the columns" if fit.design.names else ""
    where += ", without offsets" * ("offset" in fit.design.expanded.specials)
    where += ", without random effects" * bool(fit._random)
    return facts | {"Characteristic life": f"{life}{whose}{where}"}


def _where(fit: SurvregFit) -> str:
    return " where the ancillary columns are 0" if fit._anc else ""


def _model(fit: SurvregFit, level: float) -> dict[str, str]:
    """The family's settings."""
    facts = {}
    if fit._anc:
        facts["Ancillary"] = "; ".join(f"{name} {other.formula.strip()}" for name, other in fit._anc.items())
    if CURE in fit.design.extra:
        facts["Cured"] = _cured(fit, level)
    facts |= FAMILIES[fit.dist].settings.facts(fit._settings)
    if fit._entry.classic:
        scale = fit.scale
        if isinstance(scale, pd.Series):
            facts["Scale"] = listing([f"{level}: {_scale(value)}" for level, value in scale.items()], 8)
        else:
            facts["Scale"] = f"{_scale(scale)}{_where(fit)}" if fit._fixed_scale is None else f"fixed at {scale:g}"
    return facts


def _meaning(fit: SurvregFit) -> list[str]:
    """The notes on what a coefficient is."""
    if not fit._ratio_rows:
        return []
    if fit.ratio_name:
        article = "an" if fit.ratio_name[0] in "aeiou" else "a"
        notes = [f"exp(coef) is {article} {fit.ratio_name}.{_ABOVE_ONE.get(fit._entry.ratio or '', '')}"]
    elif fit._entry.classic:
        notes = ["A coefficient is a difference in time, not a ratio."]
    else:
        notes = ["A coefficient is a difference in the probit of an event by any time, not a ratio."]
    if fit._entry.extreme and fit.ratio_name:
        varies = fit.design.strata_levels or fit._anc
        name = f"{'excess ' * fit._excess}hazard ratio{'' if fit._entry.uncured is None else ' among the uncured'}"
        notes.append(f"The {name} is exp(-coef / scale){', among rows of one scale' if varies else ''}.")
    return notes


def _notes(fit: SurvregFit) -> list[str]:
    notes = []
    if fit.ratio_name and len(fit._ratio_rows) < len(fit.design.names):
        notes.append(f"A variable that is also in anc has no constant {fit.ratio_name}: compare its curves.")
    if len(fit._cure_rows) > 1:
        notes.append("For cure(...), exp(coef) is the odds ratio of being cured. cured_interval() gives the fractions.")
    if fit._excess:
        notes.append("The curves are relative survival. all_cause_curves() adds the deaths of the general population.")
        if fit.counts.left or fit.counts.interval:
            notes.append("For an event within an interval, bhazard was read as the mean rate, not as a probability.")
    if len(fit.breaks):
        notes.append("piece2 is the log of the second piece's hazard over the first's, and so on.")
    if fit.robust:
        notes.append("The likelihood-ratio test assumes independent rows; the standard errors do not.")
    return notes


def _cells(fit: SurvregFit, level: float | None) -> Sheet:
    """The table under the headings of R's survreg, with the ratios beside it."""
    inference = fit.inference
    odds_ratios = fit._cure_rows[1:]
    if odds_ratios:
        own = fit._ratio_rows if fit.ratio_name else []
        inference = replace(inference, ratio_name="ratio", ratio_rows=own + odds_ratios)
    table = inference.sheet() if level is None else inference.sheet(level)
    cells = {"Value": format_estimates(table["coef"]), "Std. Error": format_estimates(table["se"], 3)}
    if fit.robust:
        cells["(Naive SE)"] = format_estimates(table["naive_se"], 3)
    cells["z"] = format_each(table["z"], "%.2f")
    cells["p"] = [format_p(p) for p in table["p"].tolist()]
    if inference.ratio_name and inference.ratio_rows:
        shared = coefficient_cells(table, level)
        cells |= {name: shared[name] for name in shared.columns if name.startswith(("exp", "lower", "upper"))}
    return Sheet(cells, table.index)


def summarise(fit: SurvregFit, level: float | None) -> Summary:
    """With no `level`, the brief form."""
    test = fit.lr_test
    coverage = level or _BRIEF_LEVEL
    facts = fit._facts() | _model(fit, coverage)
    if fit.dist == "weibull":
        facts |= _weibull_facts(fit, coverage)
    criteria = f"AIC {fit.aic:,.1f}; BIC {fit.bic:,.1f}"
    facts["Log-likelihood"] = f"{fit.loglik:,.1f} (intercept only {fit.null_loglik:,.1f}); {criteria}"
    if test.df > 0 and test.chisq > -_CHISQ_ROUNDING:
        facts["Likelihood ratio"] = str(test._replace(chisq=max(test.chisq, 0)))
    if level is not None or not fit.converged:
        facts["Iterations"] = f"{fit.iterations}" + ("" if fit.converged else "; did not converge")
    return regression_summary(
        fit.inference,
        f"{fit._entry.title} regression{' of the excess hazard' * fit._excess}",
        facts,
        level=level,
        references=fit.design.references,
        meaning=_meaning(fit),
        notes=_notes(fit),
        cells=_cells(fit, level),
    )
