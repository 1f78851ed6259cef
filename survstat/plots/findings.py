"""The words that a plot of groups gives to a test, and to a model's hazard ratios."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from survstat._util.arguments import flag, number
from survstat._util.errors import InputError
from survstat._util.publication import format_interval
from survstat._util.report import listing
from survstat.formula.parts import columns_in, is_built_in
from survstat.models.survfit.fit import SurvFit
from survstat.models.survfit.gray import GrayTest
from survstat.models.survfit.group_test import RankTest
from survstat.models.survfit.groups import as_number
from survstat.nonparametric.logrank import logrank_of_table
from survstat.plots.groups import MOST_NAMED
from survstat.results.hypotheses import ChiSquare
from survstat.results.regression import RegressionFit

_LEAST_P = 0.001
_FACTOR_CALLS = ("factor", "as.factor", "ordered", "as.ordered", "droplevels", "relevel", "strata", "I")
_ABBREVIATIONS = {"hazard ratio": "HR", "subdistribution hazard ratio": "SHR"}


def _stated(p: float) -> str:
    return f"p < {_LEAST_P}" if p < _LEAST_P else f"p = {p:#.2g}"


def p_lines(fit: SurvFit, pvalue: Any, causes: Sequence[str] = ()) -> list[str]:
    """What the argument `pvalue` asks for. Gray's test has a line for each of the `causes` that are drawn."""
    if isinstance(pvalue, RankTest):
        return _test_lines(fit, pvalue, causes)
    if isinstance(pvalue, float | np.floating):
        return [_stated(number("pvalue", pvalue, least=0, most=1))]
    if not isinstance(pvalue, bool | np.bool_ | int | None):
        raise InputError(f"pvalue must be True, False, a number or a test from survdiff or maxcombo, not {pvalue!r}")
    if pvalue is not None and not flag("pvalue", pvalue):
        return []
    p = logrank_p(fit)
    if p is None and pvalue:
        raise InputError(
            f"pvalue=True is the plain log-rank test, which needs 2 to {MOST_NAMED} groups, one kind of event, no "
            "left or interval censoring, no robust variance, and curves not thinned. Give pvalue=survdiff(...)"
        )
    return [] if p is None else [f"Log-rank {_stated(p)}"]


def logrank_p(fit: SurvFit) -> float | None:
    """The p-value of the plain test, if that applies. It comes from the fit's table, so a loaded fit has it."""
    if fit.causes or fit.robust or fit.thinned or fit.method == "Turnbull" or not 2 <= len(fit.strata) <= MOST_NAMED:
        return None
    test = logrank_of_table(fit._estimate.table)
    return ChiSquare(test.chisq, test.df).pvalue if test.df else None


def _test_lines(fit: SurvFit, test: Any, causes: Sequence[str]) -> list[str]:
    if list(test._groups.labels) != fit.strata:
        raise InputError(
            f"pvalue is a test of {listing(test._groups.labels)}, but the curves are of {listing(fit.strata)}. "
            "To show it all the same, give its pvalue"
        )
    words = ["stratified"] * (test.n_strata > 1) + ["robust"] * test.robust
    words += ["one-sided"] * (getattr(test, "alternative", "two-sided") != "two-sided")
    name = " ".join([*words, test.name])
    name = name[0].upper() + name[1:]
    if not isinstance(test, GrayTest):
        return [] if np.isnan(test.pvalue) else [f"{name} {_stated(test.pvalue)}"]
    if not causes or not set(causes) <= set(test.causes):
        raise InputError(f"pvalue tests the incidence of {listing(test.causes)}, which is not what the plot shows")
    if len(causes) == 1:
        return [f"{name} {_stated(test.pvalue[causes[0]])}"]
    return [f"{name}, {cause}: {_stated(test.pvalue[cause])}" for cause in causes]


def ratio_lines(fit: SurvFit, model: Any, names: Sequence[str]) -> list[str]:
    """Each group's ratio to the reference, by a `model` that has the variable which makes the groups."""
    if model is None:
        return []
    if not isinstance(model, RegressionFit) or not model.ratio_name:
        raise InputError("hazard_ratio must be a fit that has ratios, such as coxph('Surv(time, status) ~ arm', data)")
    variable = _grouping_column(fit)
    if len(names) < 2 or variable not in model.design.variables:
        raise InputError("hazard_ratio needs curves for the levels of one variable, and a model that has that variable")
    levels = [own[0] for own in fit._groups.levels]
    values = [_value_of(level, model.design.right.columns[variable]) for level in levels]
    design = model.design
    terms = [
        design.shown(text) for text, node in design.expanded.variables.items() if variable in columns_in(design, node)
    ]
    references = [design.references[term] for term in terms if design.references.get(term) in levels]
    base = levels.index(references[0]) if references else 0
    others = [g for g in range(len(levels)) if g != base]
    needs = f"hazard_ratio needs a model with one effect of {variable}, for one cause, all times and all rows"
    try:
        table = model.contrast({variable: [values[g] for g in others]}, {variable: values[base]}, level=fit.conf_int)
    except InputError as error:
        raise InputError(f"{needs}, but its contrast() says: {error}") from error
    if len(table) != len(others) or len(model._ratio_times):
        raise InputError(needs)
    title = _ABBREVIATIONS.get(model.ratio_name, model.ratio_name.capitalize())
    ratios = [
        format_interval(ratio, lower, upper) if lower > 0 and upper < np.inf else "not estimable"
        for ratio, lower, upper in table[["ratio", "lower", "upper"]].to_numpy().tolist()
    ]
    heading = f"{title} ({100 * fit.conf_int:g}% CI)"
    if len(others) == 1:
        return [f"{names[others[0]]} vs {names[base]}", f"{heading}: {ratios[0]}"]
    return [f"{heading} vs {names[base]}", *(f"{names[g]}: {ratio}" for g, ratio in zip(others, ratios, strict=True))]


def _grouping_column(fit: SurvFit) -> str:
    """The column whose own values are the groups' levels, as those of `1 - x` or `factor(x, labels=)` are not."""
    node = fit.design.expanded.specials["strata"][0] if len(fit.design.variables) == 1 else None
    while node is not None and is_built_in(fit.design, node, _FACTOR_CALLS):
        renames = "labels" in node.keys or len(node.args) - sum(map(bool, node.keys)) > 2
        node = None if renames else node.args[0]
    if node is None or node.kind != "name":
        raise InputError("hazard_ratio needs curves for the values of one variable: make a column of the groups")
    return node.value


def _value_of(level: str, kind: str) -> Any:
    """The value in the data that a level stands for."""
    return {"number": as_number(level), "logical": level == "TRUE"}.get(kind, level)
