"""Formulas whose right side makes groups of rows rather than columns."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from survstat.data.columns import Vector
from survstat.formula.evaluate import evaluate_variable
from survstat.formula.scope import Scope
from survstat.formula.syntax import Node
from survstat.formula.terms import Terms, special_of

_FALSE = Node("literal", "FALSE", "FALSE")


def _crossed(variables: Sequence[Node]) -> Node:
    """The call of strata() that crosses the variables, with labels such as "sex=1, arm=a"."""
    text = f"strata({', '.join(node.text for node in variables)}, shortlabel = FALSE)"
    keys = (*("" for _ in variables), "shortlabel")
    depth = 1 + max(node.depth for node in variables)
    return Node("call", text, "strata", (*variables, _FALSE), keys, depth)


def _without_columns(terms: Terms, strata: Sequence[Node], groups: Sequence[Node]) -> Terms:
    specials = terms.specials | {"strata": tuple(strata), "groups": tuple(groups)}
    return replace(
        terms,
        dot=(),
        terms=(),
        variables={node.text: node for node in strata},
        lone={},
        specials={role: nodes for role, nodes in specials.items() if nodes},
        removed=(),
        intercept=True,
    )


def as_strata(terms: Terms) -> Terms:
    """The terms of a model with no covariates, and a stratum for each combination of the variables, as in survfit."""
    strata: list[Node] = []
    for special, run in groupby(terms.variables.values(), special_of):
        variables = list(run)
        strata += variables if special else [_crossed(variables)]
    return _without_columns(terms, strata, ())


def as_groups(terms: Terms) -> Terms:
    """The terms of a test. Its strata stay, and the other variables are crossed to make the special "groups"."""
    variables = [node for node in terms.variables.values() if not special_of(node)]
    groups = [_crossed(variables)] if variables else []
    return _without_columns(terms, terms.specials.get("strata", ()), groups)


def evaluate_groups(nodes: Sequence[Node], scope: Scope) -> Vector:
    """Each row's group, from the special "groups"."""
    (node,) = nodes
    return evaluate_variable(node, scope)


def formula_of(terms: Terms) -> str:
    """How a saved design spells terms that make no columns."""
    specials = [node.text for role in ("strata", "cluster") for node in terms.specials.get(role, ())]
    return f"{terms.response.text if terms.response else ''} ~ {' + '.join(specials) or 1}"
