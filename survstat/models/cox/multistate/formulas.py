"""R's lists of formulas: the first is every transition's, and each later one amends those that its left side names."""

from collections.abc import Sequence
from itertools import chain, product
from typing import NamedTuple, Self

from survstat._util.errors import FormulaError
from survstat.data.columns import list_some
from survstat.formula.syntax import Formula, Node, chain_node, group_node, parse, sum_node, walk
from survstat.formula.terms import Terms, expand_sides

Pair = tuple[int, int]  # the positions of a transition's two states
TermKey = frozenset[str]  # the variables of a term, or one strata()

_OPTIONS = frozenset({"common", "shared"})
_EXAMPLE = "as in '1:3 + 2:3 ~ age / common'"


class Amendment(NamedTuple):
    """A formula after the first."""

    text: str
    left: Node
    right: Node  # without its options
    common: bool  # whether its transitions have the same coefficients for its terms
    proportional: bool  # whether their baselines are multiples of one: R's `shared`

    @classmethod
    def of(cls, text: str) -> Self:
        left, right = parse(text)
        if left is None:
            raise FormulaError(f"{text!r} must name transitions before its ~, {_EXAMPLE}")
        terms, options = _split_options(right)
        _refuse_stray_options(text, terms)
        return cls(text, left, terms, "common" in options, "shared" in options)

    @property
    def names_baseline(self) -> bool:
        """Whether it has the term 1, which stands for the baseline hazard."""
        return any(node.kind == "number" and node.value == 1 for node in _summands(self.right))

    def added(self, whole: Terms) -> set[TermKey]:
        """The terms that it gives its transitions, among those of the `whole` list."""
        terms = expand_sides(Formula(None, self.right), whole.dot)
        for special in terms.specials.keys() - {"strata"}:
            raise FormulaError(f"{terms.specials[special][0].text} belongs in the first formula, not in {self.text!r}")
        return term_keys(terms)

    def removed(self, whole: Terms) -> set[TermKey]:
        """Those that it takes from them."""
        kept = expand_sides(Formula(None, chain_node(whole.right, _signed(self.right))), whole.dot)
        return term_keys(whole) - term_keys(kept)

    def transitions(self, states: Sequence[str], pairs: Sequence[Pair]) -> list[int]:
        """The positions among `pairs` of the transitions that it names, in its own order."""
        named: dict[Pair, None] = {}
        for node in _summands(self.left):
            if node.kind != "chain" or node.value != (":",):
                raise FormulaError(f"in {self.text!r}, {node.text} is no transition: write from:to, {_EXAMPLE}")
            sources, targets = (self._states(end, states) for end in node.args)
            named |= dict.fromkeys(product(sources, targets))
        found = [pairs.index(pair) for pair in named if pair in pairs]
        if not found:
            occurring = list_some((f"{a + 1}:{b + 1} ({states[a]} to {states[b]})" for a, b in pairs), 12)
            raise FormulaError(f"{self.text!r} names no transition that occurs. Those that do are {occurring}")
        return found

    def _states(self, node: Node, states: Sequence[str]) -> list[int]:
        """The positions of the states at one end of a transition."""
        if node.kind == "group" or (node.kind == "call" and node.value in ("c", "state")):
            return [k for part in node.args for k in self._states(part, states)]
        if node.kind == "chain" and node.value == (":",) and all(end.kind == "number" for end in node.args):
            ends = [k for end in node.args for k in self._states(end, states)]
            return list(range(min(ends), max(ends) + 1))
        if node.kind in ("string", "name") and node.value in states:
            return [states.index(node.value)]
        if node.kind == "number" and node.value in range(len(states) + 1):
            return [int(node.value) - 1] if node.value else list(range(len(states)))
        known = list_some((f"{k} is {state!r}" for k, state in enumerate(states, 1)), 12)
        raise FormulaError(f"in {self.text!r}, {node.text} is no state: {known}; and 0 means any")


def _options_in(node: Node) -> set[str]:
    """The options, if the node is nothing but a sum of them."""
    names = {part.text for part in _summands(node.args[0] if node.kind == "group" else node)}
    return names if names <= _OPTIONS else set()


def _ends_in_options(node: Node) -> bool:
    return node.kind == "chain" and node.value[-1] == "/" and bool(_options_in(node.args[-1]))


def _split_options(right: Node) -> tuple[Node, set[str]]:
    """The terms and the options. `a + b / common + shared` is parsed as a sum, whose second part has the `/`."""
    parts = _parts(right)
    options = set()
    while len(parts) > 1 and parts[-1][0] == "+" and parts[-1][1].text in _OPTIONS:
        options.add(parts.pop()[1].text)
    sign, last = parts.pop()
    if not _ends_in_options(last):
        return right, set()
    parts.append((sign, chain_node(last.args[0], list(zip(last.value[:-1], last.args[1:-1], strict=True)))))
    return chain_node(parts[0][1], parts[1:]), options | _options_in(last.args[-1])


def _refuse_stray_options(text: str, right: Node) -> None:
    for node in walk(right):
        if _ends_in_options(node):
            raise FormulaError(f"in {text!r}, / {node.args[-1].text} must come after all the terms, {_EXAMPLE}")


def _parts(node: Node) -> list[tuple[str, Node]]:
    """What a sum adds and subtracts, each after its sign."""
    if node.kind != "chain" or node.value[0] not in ("+", "-"):
        return [("+", node)]
    return list(zip(("+", *node.value), node.args, strict=True))


def _summands(node: Node) -> list[Node]:
    """What a sum adds, without what it subtracts."""
    return [part for sign, part in _parts(node) if sign == "+"]


def _signed(node: Node) -> list[tuple[str, Node]]:
    """The `_parts` as they would follow other terms, where a leading minus subtracts."""
    (_, first), *rest = _parts(node)
    unsigned = _without_minus(first)
    return [("+", first) if unsigned is None else ("-", unsigned), *rest]


def _without_minus(node: Node) -> Node | None:
    """`a:b`, given `-a:b`, in which the sign is parsed as part of `a`. None if there is no such sign."""
    if node.kind == "unary" and node.value == "-":
        return node.args[0]
    first = _without_minus(node.args[0]) if node.kind == "chain" else None
    return first and chain_node(first, list(zip(node.value, node.args[1:], strict=True)))


def term_keys(terms: Terms) -> set[TermKey]:
    """The terms and the strata of a formula."""
    strata = {frozenset([node.text]) for node in terms.specials.get("strata", ())}
    return strata | {frozenset(term.variables) for term in terms.terms}


def first_formula(formula: str | Sequence[str]) -> str:
    """The formula that has the response."""
    return formula[0] if isinstance(formula, list | tuple) and formula else formula  # type: ignore[return-value]


def amendments(formula: str | Sequence[str]) -> list[Amendment]:
    """The formulas after the first, if there is a list."""
    return [Amendment.of(text) for text in formula[1:]] if isinstance(formula, list | tuple) else []


def whole_formula(formula: str | Sequence[str]) -> str:
    """One formula with every term of the list, whose columns the transitions pick from."""
    later = amendments(formula)
    if not later:
        return first_formula(formula)
    first = parse(first_formula(formula))
    # In brackets, what a later formula subtracts stays in the whole.
    rights = [[group_node(each.right)] if "-" in each.right.text else _summands(each.right) for each in later]
    parts = {node.text: node for node in chain.from_iterable(rights)}
    known = {"1"} if "-" in first.right.text else {"1", *(node.text for node in _summands(first.right))}
    added = [node for text, node in parts.items() if text not in known]
    return Formula(first.left, sum_node([first.right, *added])).text
