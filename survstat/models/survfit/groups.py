"""Formulas whose right side makes groups rather than columns."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

from survstat._util.arguments import is_dask
from survstat._util.errors import FormulaError
from survstat.data.table import Table, collected
from survstat.formula import ModelFrame, model_frame
from survstat.formula.coding import check_groups
from survstat.formula.intent import refuse_random_effects
from survstat.formula.scope import Memory, Scope, check_env
from survstat.formula.syntax import Node, parse, walk
from survstat.formula.terms import dot_columns, expand, special_of
from survstat.results.fit import Env

GROUPING = ("strata", "cluster")


class Grouped(NamedTuple):
    frame: ModelFrame  # its `strata` are the groups
    terms: tuple[str, ...]  # the variables that make them


def _call(name: str, arguments: Iterable[str]) -> str:
    return f"{name}({', '.join(arguments)})"


def _crossed(nodes: list[Node]) -> list[str]:
    """Terms that cross the variables, with R's labels. Those that are strata() already stay as they are."""
    terms = []
    for special, run in groupby(nodes, special_of):
        texts = [node.text for node in run]
        terms += texts if special else [_call("strata", [*texts, "shortlabel = FALSE"])]
    return terms


def _as_cluster(strata: Iterable[Node]) -> str:
    """A frame holds two factors. A test has no clusters, so its strata take their place."""
    variables = []
    for node in strata:
        arguments = list(zip(node.keys, node.args, strict=True))
        with_missing = any(key == "na.group" and arg.text not in ("FALSE", "F", "False") for key, arg in arguments)
        texts = [arg.text for key, arg in arguments if key not in ("na.group", "shortlabel", "sep")]
        variables += [_call("addNA", [text]) if with_missing else text for text in texts]
    crossed = variables if len(variables) == 1 else [_call("interaction", [*variables, "drop = TRUE", r'sep = "\t"'])]
    return _call("cluster", crossed)


def grouped_frame(
    fitter: str, formula: str, data: Any, weights: Any, subset: Any, env: Env, reserved: tuple[Any, ...] = ()
) -> Grouped:
    """Evaluate a formula with all its variables crossed. For survdiff, the frame's `cluster` holds the strata."""
    data = collected(data)
    text, terms = grouped_formula(fitter, formula, data, (weights, subset, *reserved))
    frame = model_frame(
        text, data, fitter=fitter, specials=GROUPING, weights=weights, subset=subset, env=env, merge_ties=False
    )
    if fitter == "survdiff" and frame.cluster is not None:
        strata = [node for node in walk(parse(formula).right) if special_of(node) == "strata"]
        check_groups(strata, Scope(Table(data), check_env(env), Memory(), fitting=True), frame.rows)
    return Grouped(frame, terms)


def grouped_formula(fitter: str, formula: str, data: Any, reserved: tuple[Any, ...]) -> tuple[str, tuple[str, ...]]:
    """The formula whose strata are the groups, and the variables that make them."""
    parse(formula)
    return _regrouped(fitter, formula, dot_columns(formula, _names(data), reserved))


def _names(data: Any) -> Iterator[str]:
    """Read only if the formula has a dot."""
    yield from map(str, getattr(data, "columns", ())) if is_dask(data) else Table(data).positions


@lru_cache(maxsize=32)
def _regrouped(fitter: str, formula: str, dot: tuple[str, ...]) -> tuple[str, tuple[str, ...]]:
    left = parse(formula).left
    is_test = fitter == "survdiff"
    terms = expand(formula, dot)
    refuse_random_effects(terms)
    for special in ("offset", "cluster") if is_test else ("offset",):
        for node in terms.specials.get(special, ()):
            raise FormulaError(f"{fitter} does not support {special}(); remove {node.text} from the formula")
    nodes = [node for node in terms.variables.values() if not (is_test and special_of(node))]
    right = _crossed(nodes) + [node.text for node in terms.specials.get("cluster", ())]
    if is_test and "strata" in terms.specials:
        right.append(_as_cluster(terms.specials["strata"]))
    return f"{left.text if left else ''} ~ {' + '.join(right) or 1}", tuple(
        node.value if node.kind == "name" else node.text for node in nodes
    )
