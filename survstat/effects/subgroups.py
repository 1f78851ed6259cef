"""subgroups: a treatment's effect within the levels of other variables."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from survstat._util.arguments import as_list
from survstat._util.errors import ConvergenceWarning, InputError, holding_warnings, warn
from survstat._util.report import listing
from survstat.curves.bands import normal_quantile
from survstat.data.columns import categorize, drop_unused, label
from survstat.data.rows import Factor
from survstat.data.table import Table, collected
from survstat.data.types import Data, PerRow
from survstat.effects.columns import Labels
from survstat.effects.subgroup_effects import Effect, Subgrouping, Subgroups
from survstat.formula.evaluate import evaluate_variable
from survstat.formula.scope import Memory, Scope, check_env
from survstat.formula.syntax import Formula, Node, call_node, chain_node, name_node, parse_expression, sum_node, walk
from survstat.results.anova import anova
from survstat.results.fit import Env
from survstat.results.regression import RegressionFit
from survstat.selection.refitter import Fitter, Refitter, accepted_options, fit_of

_MOST_LEVELS = 50  # of a variable: one with more is surely continuous, and its plot would not fit on a page
_NO_ESTIMATE = (math.nan, math.nan, math.nan)
_FALSE = Node("literal", "FALSE", "FALSE")


def subgroups(
    fitter: Fitter,
    formula: str,
    data: Data,
    variable: str,
    by: str | Sequence[str],
    *,
    reference: str | float | None = None,
    level: float = 0.95,
    labels: Mapping[Any, str] | None = None,
    weights: PerRow | None = None,
    subset: PerRow | None = None,
    env: Env = None,
    **options: Any,
) -> Subgroups:
    """Estimate a treatment's effect in each subgroup, and test whether it differs between them.

    Each subgroup has a fit of its own, without any factor that is constant there. Each test compares two fits of all
    the levels, which add the variable to the formula without and with its interaction with the treatment. It is the
    likelihood ratio's, or Wald's if the variance is robust or there is no likelihood.

    Parameters
    ----------
    fitter : callable
        One that gives coefficients, such as `coxph`, `survreg` or `crr`. A function of your own must take `subset`.
    formula : str
        The model of all the rows, with any covariates and strata.
    data : DataFrame
        A frame, a dict of columns or records.
    variable : str
        The treatment. It must make one term of the formula, and be in no other.
    by : str or list of str
        The variables whose levels are the subgroups: columns, or expressions such as "age >= 65". A row that lacks one
        is left out of that variable's subgroups alone. There may be 50 levels in each.
    reference : str or number, optional
        The control arm, by its level. By default it is the one that the formula makes the reference.
    level : float
        The coverage of the intervals.
    labels : mapping, optional
        Words for variables and levels in the printout and the plot, as in `regression_table`.
    weights, subset : str or array-like, optional
        As in the fitter.
    env : mapping, optional
        Outside variables and functions that the formula names.
    **options
        For the fitter.

    Returns
    -------
    Subgroups
        It has a `table`, a `summary` and a `plot`. An effect is NaN where an arm has no rows or no events.

    See Also
    --------
    anova : Likelihood-ratio tests between fits of your own.

    References
    ----------
    Wang, R., Lagakos, S. W., Ware, J. H., Hunter, D. J. and Drazen, J. M. (2007). Statistics in medicine: reporting of
    subgroup analyses in clinical trials. New England Journal of Medicine 357, 2189-2194.

    Examples
    --------
    >>> import survstat as ss
    >>> veteran = ss.datasets.load("veteran")
    >>> result = ss.subgroups(ss.coxph, "Surv(time, status) ~ trt", veteran, "trt", by=["celltype", "age >= 60"])
    >>> by_cell = result.table.loc["celltype"].round(2)
    >>> by_cell["ratio"].to_dict(), by_cell["p_interaction"].tolist()[0]
    ({'adeno': 1.23, 'large': 1.54, 'smallcell': 1.65, 'squamous': 0.54}, 0.04)
    """
    normal_quantile("level", level)
    names = as_list(by)
    if not names or not all(isinstance(name, str) for name in [*names, variable]):
        raise InputError("variable must be the name of the treatment, and by one or more names or expressions")
    if not isinstance(formula, str):
        raise InputError("subgroups needs a single formula, as text")
    words = Labels(labels)
    data = collected(data)
    analysis = _Analysis(fitter, formula, data, options, weights, subset, env, variable, reference, level)
    overall = analysis.overall
    return Subgroups(
        variable=variable,
        reference=None if analysis.arms is None else analysis.arms.levels[0],
        ratio_name=overall.ratio_name,
        test="likelihood ratio" if analysis.has_likelihood else "Wald",
        level=float(level),
        _term=analysis.term,
        _call=f"{overall.call.partition('(')[0]}, {formula}",
        _overall=analysis.effects(analysis.everyone, overall),
        _subgroupings=[analysis.subgrouping(name) for name in dict.fromkeys(names)],
        _labels=words,
    )


def _product(variables: Sequence[Node]) -> Node:
    return chain_node(variables[0], [(":", node) for node in variables[1:]])


def _with_limits(fit: RegressionFit, name: str, level: float) -> tuple[float, float, float]:
    """A coefficient, or its ratio if it has one, with its limits."""
    sheet = fit.inference.sheet(level)
    if name not in sheet.index:
        return _NO_ESTIMATE
    columns = ("ratio", "ratio_lower", "ratio_upper") if fit.ratio_name else ("coef", "lower", "upper")
    estimate, lower, upper = (float(sheet[column][sheet.index.index(name)]) for column in columns)
    return (estimate, lower, upper) if math.isfinite(upper) else _NO_ESTIMATE


def _has_likelihood_ratio(fit: RegressionFit) -> bool:
    try:
        fit._loglik_and_df_to_compare()
    except InputError:
        return False
    return fit._has_true_likelihood


class _Analysis:
    """The fits of one model to some of its rows. Each is given all the data, so knots and scales are always the same.

    Attributes
    ----------
    everyone : numpy.ndarray of bool
        A mask of the rows that the model can use. Other masks, and factors, are of those rows.
    term : str
        The treatment, as the formula has it.
    arms : Factor or None
        With the reference first. None if the treatment is a number with more than two values.
    """

    def __init__(
        self,
        fitter: Fitter,
        formula: str,
        data: Data,
        options: Mapping[str, Any],
        weights: PerRow | None,
        subset: PerRow | None,
        env: Env,
        variable: str,
        reference: Any,
        level: float,
    ) -> None:
        accepted_options(fitter, ["subset"])
        given: dict[str, Any] = {"weights": weights, "env": env}
        with holding_warnings():  # the fit of all the rows will give the same
            self._rows = Refitter(fitter, formula, data, options, groups=None, subset=subset, n_jobs=1, **given).rows
        self._fitter = partial(fitter, **options, **{name: value for name, value in given.items() if value is not None})
        self._scope = Scope(Table(data), check_env(env), Memory(), fitting=True)
        self._level = level
        design = self._rows.design
        self._terms = design.expanded
        self._written = self._term_of(variable)
        self.term = design.shown(self._written.text)
        self._treatment, self.arms = self._read_arms(reference)
        self._factors = {
            text: self._factor(self._terms.variables[text]).codes
            for text, coding in design.codings.items()
            if coding.kind != "matrix" and text != self._written.text
        }
        self.everyone = np.ones(len(self._rows), dtype=bool)
        with holding_warnings() as self._given:
            self.overall = self._fit(self.everyone)
        for note in self._given:
            warn(*note)
        self._names = self._coefficients_of(self.overall, variable)
        self.has_likelihood = _has_likelihood_ratio(self.overall)
        cause = self.overall._own_cause(self._rows)
        y = self._rows.y
        self._events = np.asarray(np.isfinite(y.upper) if cause is None else y.cause == y.causes.index(cause) + 1)

    def _node(self, text: str) -> Node:
        return name_node(text) if text in self._scope.table else parse_expression(text)

    def _factor(self, node: Node) -> Factor:
        vector = categorize(evaluate_variable(node, self._scope))
        vector = drop_unused(vector._replace(values=vector.values[self._rows.rows]))
        return Factor(vector.values, vector.levels)

    def _term_of(self, variable: str) -> Node:
        """The one term that has the treatment."""
        text = self._node(variable).text
        variables = self._terms.variables
        having = {name for name, node in variables.items() if any(part.text == text for part in walk(node))}
        terms = [term for term in self._terms.terms if having.intersection(term.variables)]
        if len(terms) != 1 or len(terms[0].variables) > 1:
            found = f"is in {listing([term.label for term in terms])}" if terms else "makes none"
            raise InputError(f"{variable} must make one term of the formula, with no interaction, but it {found}")
        return variables[terms[0].variables[0]]

    def _read_arms(self, reference: Any) -> tuple[Node, Factor | None]:
        """The treatment's term, as a factor with its reference first if it has arms; and those arms."""
        written = self._written
        coding = self._rows.design.codings.get(written.text)
        if coding is not None and coding.kind == "matrix":
            raise InputError(f"{written.text} has several columns, so its effect is not one number")
        arms = self._factor(written)
        if coding is None and reference is None and len(arms.levels) > 2:
            return written, None
        if reference is None:
            first = self._rows.design.references.get(self._rows.design.shown(written.text), arms.levels[0])
        else:
            first = label(reference)
        if first not in arms.levels:
            raise InputError(f"reference must be one of {listing(arms.levels, 8)}, not {reference!r}")
        levels = (first, *(name for name in arms.levels if name != first))
        codes = np.array([levels.index(name) for name in arms.levels])[arms.codes]
        unordered = call_node("factor", [written], {"ordered": _FALSE})
        return call_node("relevel", [unordered, Node("string", json.dumps(first), first)]), Factor(codes, levels)

    def _coefficients_of(self, fit: RegressionFit, variable: str) -> list[str]:
        """The names of the treatment's: one for each arm but the reference, or one alone."""
        inference = fit.inference
        positions = (inference.terms or {}).get(fit.design.shown(self._treatment.text), [])
        if len(positions) != (1 if self.arms is None else len(self.arms.levels) - 1):
            raise InputError(
                f"subgroups needs one effect of {variable} for each arm, but a {fit.kind} fit has {len(positions)} "
                "coefficients for it. With competing risks, use crr, or say which cause is the event"
            )
        return [inference.names[j] for j in positions]

    def _fit(self, mask: np.ndarray, added: Sequence[Node] = ()) -> RegressionFit:
        """With some terms `added`, and without the factors that are constant in these rows."""
        constant = {text for text, codes in self._factors.items() if np.ptp(codes[mask]) == 0}
        variables = self._terms.variables | {self._written.text: self._treatment}
        products = [[variables[text] for text in term.variables if text not in constant] for term in self._terms.terms]
        specials = [node for nodes in self._terms.specials.values() for node in nodes]
        right = sum_node([*(_product(nodes) for nodes in products if nodes), *specials, *added])
        subset = np.zeros(self._scope.table.n, dtype=bool)
        subset[self._rows.rows[mask]] = True
        fit = fit_of(self._fitter(Formula(self._terms.response, right).text, self._scope.table.data, subset=subset))
        if not isinstance(fit, RegressionFit):
            raise InputError(f"subgroups needs a model in which an effect is one number, such as coxph, not {fit.kind}")
        return fit

    def _counts(self, mask: np.ndarray) -> tuple[int, int]:
        """The subjects, or else the rows, and the events."""
        subject = self._rows.factor("id")
        n = np.count_nonzero(mask) if subject is None else len(np.unique(subject.codes[mask]))
        return int(n), int(np.count_nonzero(self._events[mask]))

    def _arm_counts(self, mask: np.ndarray) -> list[tuple[int, int]]:
        arms = self.arms
        return [] if arms is None else [self._counts(mask & (arms.codes == k)) for k in range(len(arms.levels))]

    def effects(self, mask: np.ndarray, fit: RegressionFit | None) -> list[Effect]:
        """Those of a fit to these rows, or with None, only their counts."""
        counts = self._arm_counts(mask)
        effects = []
        for k, name in enumerate(self._names, 1):
            arm = "" if self.arms is None else self.arms.levels[k]
            compared = counts[k] + counts[0] if counts else ()
            figures = _NO_ESTIMATE
            if fit is not None and (fit.converged or all(compared)):
                figures = _with_limits(fit, name, self._level)
            effects.append(Effect(arm, *self._counts(mask), *figures, compared))
        return effects

    def _fit_within(self, mask: np.ndarray, where: str) -> RegressionFit | None:
        """A subgroup's fit, or None if it has no events, or lacks the reference or all the other arms."""
        counts = self._arm_counts(mask)
        sizes = [n for n, _ in counts]
        if not self._events[mask].any() or (sizes and not (sizes[0] and any(sizes[1:]))):
            return None
        try:
            with holding_warnings() as notes:
                fit = self._fit(mask)
        except InputError as error:
            raise InputError(f"in the subgroup {where}: {error}") from error
        is_explained = any(n and not events for n, events in counts)  # its effect is shown as not estimable
        for message, category in notes:
            if (message, category) not in self._given and not (is_explained and category is ConvergenceWarning):
                warn(f"in the subgroup {where}: {message}", category)
        return fit

    def subgrouping(self, name: str) -> Subgrouping:
        node = self._node(name)
        by = self._factor(node)
        if len(by.levels) > _MOST_LEVELS:
            raise InputError(
                f"{name} has {len(by.levels):,} levels, and the limit is {_MOST_LEVELS}. If it is continuous, "
                f"divide it, as in by='{node.text} >= 65' or with cut()"
            )
        effects = {}
        tested = []
        for code, level in enumerate(by.levels):
            mask = by.codes == code
            fit = self._fit_within(mask, f"{name} = {level}")
            effects[level] = self.effects(mask, fit)
            # An effect that heads for infinity has a likelihood, but no standard error.
            if fit is not None and (self.has_likelihood or not any(math.isnan(e.estimate) for e in effects[level])):
                tested.append(code)
        p = self._interaction(node, np.isin(by.codes, tested)) if len(tested) > 1 else math.nan
        return Subgrouping(name, effects, p)

    def _interaction(self, node: Node, mask: np.ndarray) -> float:
        main = call_node("factor", [node], {"ordered": _FALSE})
        with holding_warnings():  # the subgroups' own fits have given theirs
            larger = self._fit(mask, [main, _product([self._treatment, main])])
            if self.has_likelihood:
                return float(anova(self._fit(mask, [main]), larger)["p"].iloc[1])
        crossed = {self._treatment.text, main.text}
        (position,) = (j for j, term in enumerate(larger.design.expanded.terms) if set(term.variables) == crossed)
        return larger.wald_test(larger.design.terms[position]).pvalue
