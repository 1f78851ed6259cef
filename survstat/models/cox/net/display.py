"""How a penalised Cox fit prints."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from survstat._util.arguments import whole
from survstat._util.ordering import evenly_spaced
from survstat._util.report import Sheet, Summary, format_column, format_estimates, listing

if TYPE_CHECKING:
    from survstat.models.cox.net.fit import CoxnetFit

TITLE = "Penalised Cox proportional hazards model"
STOPS = {
    "saturated": "the model is saturated, with over 99% of the deviance explained",
    "flat": "the deviance explained had stopped rising",
    "unconverged": "the fit at its last lambda did not converge",
}
_BRIEF_LAMBDAS = 10  # which keeps the printout to a screen


def describe_penalty(fit: CoxnetFit) -> str:
    """The kind of penalty, in words."""
    kind = {0.0: "ridge", 1.0: "lasso"}.get(fit.alpha, f"elastic net, alpha = {fit.alpha:g}")
    return f"{kind}, on {'standardised columns' if fit.standardize else 'the columns as given'}"


def _facts(fit: CoxnetFit) -> dict[str, str]:
    lambdas = fit.lambdas
    factors = fit._factors
    facts = fit._facts() | {"Penalty": describe_penalty(fit), "Ties": fit.ties.capitalize()}
    for label, marked in (("Unpenalised", factors == 0), ("Excluded", factors == np.inf), ("Constant", fit._sd == 0)):
        if marked.any():
            facts[label] = listing([fit.design.names[j] for j in np.flatnonzero(marked)])
    if fit.design.strata_levels:
        facts["Strata"] = f"{len(fit.design.strata_levels):,}"
    if len(lambdas) > 1:
        facts["Path"] = f"{len(lambdas):,} lambdas, from {lambdas[0]:.4g} to {lambdas[-1]:.4g}"
    explained = float(fit._here(fit._explained))
    size = f"{fit.df:,} of {len(factors):,} coefficients not zero"
    return facts | {"Lambda": f"{fit.lam:.4g}, with {size} and {max(explained, 0):.1%} of the deviance explained"}


def _notes(fit: CoxnetFit) -> list[str]:
    notes = [f"The path ended early: {STOPS[fit.stopped]}."] if fit.stopped else []
    if len(fit.lambdas) > 1 and fit.lam == fit.lambdas[-1]:
        notes += ["Predictions use the smallest lambda. fit.at(lam) takes another, and coxnet_cv chooses one."]
    return notes + ([] if fit.converged else ["The fit did not converge."])


def _path_cells(fit: CoxnetFit, most: int) -> Sheet:
    rows = evenly_spaced(len(fit.lambdas), most)
    table = fit._sheet().take(rows)
    cells = {"lambda": [f"{lam:#.4g}" for lam in table.index], "df": [f"{df:,}" for df in table["df"]]}
    cells["%dev"] = [f"{max(100 * share, 0):.2f}" for share in table["dev_ratio"]]
    return Sheet(cells, rows.tolist())


def brief(fit: CoxnetFit) -> Summary:
    """The facts, and a few lambdas of the path."""
    return Summary(TITLE, _facts(fit), [_path_cells(fit, _BRIEF_LAMBDAS)], _notes(fit))


def effects(fit: CoxnetFit) -> Sheet:
    """The coefficients that are not zero, from the largest per standard deviation down."""
    coef = fit._in_full(fit._here(fit._betas))
    with np.errstate(over="ignore"):
        table = Sheet({"coef": coef, "ratio": np.exp(coef), "per_sd": coef * fit._sd}, fit.design.names)
    order = np.argsort(-np.abs(table["per_sd"]), kind="stable")
    return table.take(order[coef[order] != 0])


def summary(fit: CoxnetFit, top: int) -> Summary:
    """The facts, and the `top` largest effects."""
    top = whole("top", top, least=0)
    table = effects(fit)
    shown = table.take(slice(top))
    cells = {
        "coef": format_estimates(shown["coef"]),
        "exp(coef)": [f"{ratio:#.4g}".rstrip(".") for ratio in shown["ratio"]],
        "coef x sd": format_column(shown["per_sd"], 3),
    }
    facts = _facts(fit)
    notes = []
    if not np.isnan(fit.concordance.c):
        facts["Concordance"] = f"{fit.concordance.c:.3f} on the training rows"
    if len(shown) < len(table):
        notes += [f"These are the {top:,} largest effects; summary().coefficients has all {len(table):,}."]
    if len(table):
        notes += ["exp(coef) is a hazard ratio. Penalised coefficients are shrunk, and have no standard errors."]
    tables = [Sheet(cells, shown.index)]
    return Summary(TITLE, facts, tables, notes + _notes(fit), coefficients=table, table=fit._sheet())
