"""Whether the parameters of several fits mean the same, as they must to be averaged."""

from collections.abc import Sequence

import numpy as np

from survstat._util.errors import InputError
from survstat._util.report import listing, shorten
from survstat.formula import Design
from survstat.formula.parts import basis_span, first_argument, is_basis, values_at
from survstat.formula.syntax import Node, walk
from survstat.results.regression import RegressionFit

_TOLERANCE = 1e-9  # of what was learnt from the same values, in whatever order
_GRID_POINTS = 50  # at which two bases are compared


def require_alike(fits: Sequence[RegressionFit]) -> None:
    """Refuse, by name, the first thing in which a fit differs from the first."""
    first = fits[0]
    for position, fit in enumerate(fits[1:], 2):
        difference = _difference(first, fit)
        if difference:
            raise InputError(f"fits 1 and {position} cannot be pooled: {difference}")


def _difference(first: RegressionFit, second: RegressionFit) -> str | None:
    if first.kind != second.kind:
        return f"they are different models, {first.kind} and {second.kind}"
    if first.design.extra.keys() != second.design.extra.keys():
        return "they have different formulas"
    designs = [
        (first.design, second.design),
        *((each, second.design.extra[k]) for k, each in first.design.extra.items()),
    ]
    for one, other in designs:
        if difference := _design_difference(one, other):
            return difference
    settings = second._parameter_settings
    for name, value in first._parameter_settings.items():
        if not _same(value, settings.get(name)):
            return f"they differ in {name} ({shorten(f'{value}', 60)} and {shorten(f'{settings.get(name)}', 60)})"
    if first._names != second._names:
        return f"only one has the parameters {listing(sorted(set(first._names) ^ set(second._names)))}"
    if first.aliased != second.aliased:
        names = listing(sorted(set(first.aliased) ^ set(second.aliased)))
        return f"only one can estimate {names}; merge levels that are so rare"
    return None


def _outline(design: Design) -> tuple[Node | None, list[str], list[str]]:
    """What a formula says, however it is spaced."""
    return design.expanded.response, list(design.expanded.variables), design.terms


def _design_difference(first: Design, second: Design) -> str | None:
    if _outline(first) != _outline(second):
        return f"they have different formulas, {shorten(first.formula, 80)!r} and {shorten(second.formula, 80)!r}"
    if first.status_coding.levels[1:] != second.status_coding.levels[1:]:
        return "they have different causes"
    in_terms = {label for term in first.expanded.terms for label in term.variables}
    for label, node in first.expanded.variables.items():
        if label not in in_terms:
            continue
        name = first.shown(label)
        if not _learnt_alike(first, second, node):
            return (
                f"{name} took its knots, centre or breaks from each imputation, so its columns differ. Give them as "
                f"numbers in the formula{_learnt(first, node)}"
            )
        one, other = (design.codings.get(label) for design in (first, second))
        if one != other:
            levels = " and ".join(f"({listing(each.levels, 8)})" if each else "none" for each in (one, other))
            return f"{name} has other levels or another reference: {levels}. Give it the same categories in all"
    return None


def _learnt_alike(first: Design, second: Design, node: Node) -> bool:
    """A basis notes the range of its variable even where its columns do not depend on it, so they are compared."""
    if is_basis(first, node):
        argument = first_argument(node)
        spans = np.array([basis_span(design, node) for design in (first, second)])
        grid = np.linspace(spans[:, 0].max(), spans[:, 1].min(), _GRID_POINTS)
        columns = [values_at(design, node, argument.text, grid) for design in (first, second)]
        return _same(*columns) and _learnt_alike(first, second, argument)
    return all(_same(first.right.numbers.get(part.text), second.right.numbers.get(part.text)) for part in walk(node))


def _learnt(design: Design, node: Node) -> str:
    learnt = design.right.numbers.get(node.text, {})
    shown = [
        f"{name} c({', '.join(f'{value:.4g}' for value in learnt[name])})"
        for name in ("knots", "boundary", "breaks", "center", "scale")
        if name in learnt
    ]
    return f"; the first fit has {' and '.join(shown)}" if shown else ""


def _same(first: object, second: object) -> bool:
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_same(value, second[key]) for key, value in first.items())
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        size = np.abs(first).max(initial=0)
        return first.shape == second.shape and np.allclose(first, second, rtol=0, atol=_TOLERANCE * size)
    return type(first) is type(second) and first == second
