"""Random effects in formulas: `frailty(g)` and its relatives, and `(1 | g)`."""

from dataclasses import replace

import numpy as np

from survstat.data.columns import Vector, categorize
from survstat.formula.call import Evaluator, Function, FunctionCall
from survstat.formula.functions.factors import cross
from survstat.formula.scope import Scope
from survstat.formula.syntax import Node
from survstat.formula.terms import BAR
from survstat.linear.effects import Distribution, Method, RandomTerm

_OPTIONS = "sparse theta df eps method caic"
_MOST_DENSE_LEVELS = 5  # R's default for sparse= is true beyond this
_LIKELIHOOD_METHODS = {"gamma": "em", "gaussian": "reml"}  # R's names for the choice by marginal likelihood
_VARIANCE_LIMITS = (1e-100, 1e100)  # within which the penalty can be squared


def _arguments(node: Node, scope: Scope, evaluate: Evaluator) -> FunctionCall:
    """A call of `frailty` or a relative, under its own parameters."""
    parameters = f"x distribution {_OPTIONS}" if node.value == "frailty" else f"x {_OPTIONS}"
    call = FunctionCall(node, parameters, scope, evaluate)
    _distribution(node, call)
    return call


def _completed(call: FunctionCall, argument: str, given: str, choices: tuple[str, ...]) -> str:
    """The one of the `choices` that begins with `given`."""
    matches = [choice for choice in choices if choice.startswith(given)]
    if len(matches) != 1:
        raise call.error(f"{argument} must be one of {', '.join(map(repr, choices))}, not {given!r}")
    return matches[0]


def _distribution(node: Node, call: FunctionCall) -> Distribution:
    given = node.value.partition(".")[2] or call.string("distribution", "gamma")
    if given == "t":
        raise call.error("t frailty is not supported; use a gamma or a Gaussian one")
    return "gamma" if _completed(call, "distribution", given, ("gamma", "gaussian")) == "gamma" else "gaussian"


def _grouping(node: Node, scope: Scope, evaluate: Evaluator) -> list[Node]:
    """The variables whose combinations are the groups. They are always categories, so factor() is passed over."""
    nodes = node.args if node.value == BAR else [_arguments(node, scope, evaluate).node("x")]
    return [
        each.args[0] if each.kind == "call" and each.value in ("factor", "as.factor") and each.keys == ("",) else each
        for each in nodes
    ]


def _groups(call: FunctionCall) -> Vector:
    factors = []
    for node in _grouping(call.whole_node, call.scope, call.evaluate):
        x = call.evaluate(node, call.scope)
        if not x.per_row or x.kind == "matrix":
            raise call.error(f"{node.text} is not a single column")
        factors.append(categorize(x))
    return cross(factors, ":")


def read_random_term(node: Node, scope: Scope, evaluate: Evaluator, n_levels: int) -> RandomTerm:
    """What a random term of `n_levels` groups asks for."""
    names = [each.value if each.kind == "name" else each.text for each in _grouping(node, scope, evaluate)]
    term = RandomTerm(label=node.text, name=":".join(names))
    if node.value == BAR:
        return term
    call = _arguments(node, scope, evaluate)
    distribution = _distribution(node, call)
    call.number("eps", 0)  # R's tolerance is checked, and has no use, since the search here runs to its end
    method = _method(call, distribution)
    target = call.number("theta" if method == "fixed" else "df", np.nan)
    if method == "fixed" and not (target == 0 or _VARIANCE_LIMITS[0] < target < _VARIANCE_LIMITS[1]):
        raise call.error("theta is a variance, so it must be 0, or positive and of a sensible size")
    if method == "df" and n_levels > 1 and not 0 < target < n_levels - 1:
        raise call.error(f"df must be above 0 and below {n_levels - 1:,}, since there are {n_levels:,} groups")
    sparse = call.flag("sparse", n_levels > _MOST_DENSE_LEVELS)
    return replace(term, distribution=distribution, method=method, target=target, sparse=sparse)


def _method(call: FunctionCall, distribution: Distribution) -> Method:
    """How the variance is chosen. As in R, df = 0 means by AIC."""
    if "theta" in call and "df" in call:
        raise call.error("give theta or df, not both")
    by_likelihood = _LIKELIHOOD_METHODS[distribution]
    implied = "fixed" if "theta" in call else None
    if "df" in call:
        implied = "df" if call.number("df", 0) else "aic"
    given = call.string("method", implied or by_likelihood)
    method = _completed(call, "method", given, (by_likelihood, "aic", "df", "fixed"))
    argument = "theta" if "fixed" in (implied, method) else "df"
    if implied is None and method in ("fixed", "df"):
        raise call.error(f"method = {method!r} needs {argument}")
    if implied not in (None, method):
        raise call.error(f"method = {method!r} does not go with {'theta' if implied == 'fixed' else 'df'}")
    corrected = call.flag("caic", False)
    if method == "aic":
        return "caic" if corrected else "aic"
    return "fixed" if method == "fixed" else "df" if method == "df" else "likelihood"


SPECIAL_FUNCTIONS = {"frailty": Function("...", _groups)}
