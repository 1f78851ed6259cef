"""What a parametric fit prints."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

from survstat._util.report import Sheet, Summary, format_each, format_estimates, format_p, listing
from survstat.models.survreg.families import FAMILIES

if TYPE_CHECKING:
    from survstat.models.survreg.fit import SurvregFit


def _scale(value: float) -> str:
    return f"{value:.0f}" if 100 <= value < 1e9 else f"{value:.3g}"


def _model(fit: SurvregFit) -> dict[str, str]:
    """The family's settings."""
    facts = {name: other.formula for name, other in fit.design.extra.items()}
    facts = {"Ancillary": "; ".join(f"{name} {text.strip()}" for name, text in facts.items())} if facts else {}
    facts |= FAMILIES[fit.dist].settings.facts(fit._settings)
    if fit._entry.classic:
        scale = fit.scale
        if isinstance(scale, pd.Series):
            facts["Scale"] = listing([f"{level}: {_scale(value)}" for level, value in scale.items()], 8)
        else:
            where = " where the ancillary columns are 0" if fit.design.extra else ""
            facts["Scale"] = f"{_scale(scale)}{where}" if fit._fixed_scale is None else f"fixed at {scale:g}"
    return facts


def _notes(fit: SurvregFit) -> list[str]:
    notes = fit._coefficient_notes()
    if fit._ratio_rows:
        meaning = {
            "time ratio": " Above 1, events come later.",
            "hazard ratio": " Above 1, events come sooner.",
            "rate ratio": " Above 1, events come sooner: the time ratio is exp(-coef).",
        }
        if fit.ratio_name:
            notes[0] += meaning.get(fit.ratio_name, "")
        elif fit._entry.classic:
            notes.insert(0, "A coefficient is a difference in time, not a ratio.")
        else:
            notes.insert(0, "A coefficient is a difference in the probit of an event by any time, not a ratio.")
        if fit.dist in ("weibull", "exponential", "rayleigh"):
            varies = fit.design.strata_levels or fit.design.extra
            notes.insert(1, f"The hazard ratio is exp(-coef / scale){', among rows of one scale' if varies else ''}.")
    if fit.ratio_name and len(fit._ratio_rows) < len(fit.design.names):
        notes.append(f"A variable that is also in anc has no constant {fit.ratio_name}: compare its curves.")
    if fit.dist == "piecewise" and len(fit.breaks):
        notes.append("piece2 is the log of the second piece's hazard over the first's, and so on.")
    if fit.robust:
        notes.append("The likelihood-ratio test assumes independent rows; the standard errors do not.")
    return notes


def summarise(fit: SurvregFit, level: float, brief: bool = False) -> Summary:
    table = fit._coefficients(level)
    test = fit.lr_test
    facts = fit._facts() | _model(fit)
    facts["Log-likelihood"] = f"{fit.loglik:,.1f} (intercept only {fit.null_loglik:,.1f}); AIC {fit.aic:,.1f}"
    if test.df > 0 and test.chisq > -1e-6:
        facts["Likelihood ratio"] = str(test._replace(chisq=max(test.chisq, 0)))
    if not (brief and fit.converged):
        facts["Iterations"] = f"{fit.iterations}" + ("" if fit.converged else "; did not converge")

    cells = {
        "Value": format_estimates(table["coef"]),
        "Std. Error": format_estimates(table["se"], 3),
    }
    if fit.robust:
        cells["(Naive SE)"] = format_estimates(table["naive_se"], 3)
    cells |= {"z": format_each(table["z"], "%.2f"), "p": [format_p(p) for p in table["p"].tolist()]}
    if fit.ratio_name and fit._ratio_rows:
        shared = fit._coefficient_cells(table, None if brief else level)
        cells |= {name: shared[name] for name in shared.columns if name.startswith(("exp", "lower", "upper"))}
    title = f"{fit._entry.title} regression"
    return Summary(title, facts, [Sheet(cells, table.index)], _notes(fit), coefficients=table)
