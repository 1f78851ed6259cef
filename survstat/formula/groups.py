"""Right sides that make groups of rows rather than columns, and clusters that an argument gives."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from survstat.formula.syntax import Formula, Node, call_node, name_node, sum_node
from survstat.formula.terms import Terms, expand_sides, special_of

_FALSE = Node("literal", "FALSE", "FALSE")


def _crossed(variables: Sequence[Node]) -> Node:
    """The call of strata() that crosses the variables, with labels such as "sex=1, arm=a"."""
    return call_node("strata", variables, {"shortlabel": _FALSE})


def _only_specials(terms: Terms, nodes: Sequence[Node]) -> Terms:
    """The terms that have nothing on the right but these `nodes` and any cluster."""
    right = sum_node([*nodes, *terms.specials.get("cluster", ())])
    return expand_sides(Formula(terms.response, right), ())


def as_strata(terms: Terms) -> Terms:
    """The terms of a model with no covariates, and a stratum for each combination of the variables, as in survfit."""
    strata: list[Node] = []
    for special, run in groupby(terms.variables.values(), special_of):
        variables = list(run)
        strata += variables if special else [_crossed(variables)]
    return replace(_only_specials(terms, strata), grouping=tuple(terms.variables.values()))


def as_groups(terms: Terms) -> Terms:
    """The terms of a test. Strata and offsets stay, and other variables are crossed to make the special "groups"."""
    variables = tuple(node for node in terms.variables.values() if not special_of(node))
    groups = (_crossed(variables),) if variables else ()
    regrouped = _only_specials(terms, [*groups, *terms.specials.get("strata", ()), *terms.specials.get("offset", ())])
    return replace(regrouped, specials=terms.specials | {"groups": groups}, grouping=variables)


def with_cluster(terms: Terms, column: str) -> Terms:
    """The terms with `cluster(column)` added."""
    right = sum_node([terms.right, call_node("cluster", [name_node(column)])])
    return expand_sides(Formula(terms.response, right), terms.dot)
