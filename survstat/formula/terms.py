"""R's algebra of terms: from the right side of a formula to an ordered list of products of variables."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from survstat._util.errors import FormulaError
from survstat.formula.limits import MAX_ORDER, MAX_PRODUCTS, MAX_TERMS
from survstat.formula.syntax import Formula, Node, call_node, name_node, parse, walk

SPECIALS = ("strata", "cluster", "offset")
BAR = "|"  # names the call that stands for (1 | g), whose arguments are the variables that are crossed to make g
_RANDOM_CALLS = frozenset({BAR, "frailty", "frailty.gamma", "frailty.gaussian", "frailty.t"})
_TERM_OPERATORS = frozenset({"+", "-", "*", "/", ":", "^", "%in%"})

_Product = tuple[int, ...]  # variables, numbered by first appearance in the formula
_Sum = dict[_Product, None]  # an ordered set


class Term(NamedTuple):
    label: str
    variables: tuple[str, ...]  # by label
    contrasted: tuple[bool, ...]  # for each: if it is a factor, does it get contrasts, or a column for every level?


@dataclass(frozen=True)
class Terms:
    """An expanded formula. A variable is an expression that is evaluated whole, such as `age` or `log(age)`."""

    response: Node | None
    right: Node
    dot: tuple[str, ...]  # the columns that `.` stands for
    terms: tuple[Term, ...]  # those that make columns
    variables: dict[str, Node]  # by label: all that the terms, strata and offsets need
    lone: dict[str, int]  # columns that are a term by themselves and in no other: the position of that term
    specials: dict[str, tuple[Node, ...]]
    removed: tuple[Node, ...]  # variables in no term; as in R, their missing values still drop rows
    intercept: bool
    grouping: tuple[Node, ...] = ()  # the variables as they were written, if they have been crossed to make groups

    @property
    def text(self) -> str:
        """A formula that expands to these terms."""
        return Formula(self.response, self.right).text

    def names_in(self, term: int) -> set[str]:
        """The names, of columns or of constants, from which the term at this position is made."""
        nodes = (self.variables[label] for label in self.terms[term].variables)
        return {part.value for node in nodes for part in walk(node) if part.kind == "name"}


def special_of(node: Node) -> str | None:
    """The job of a variable that makes no columns. That of every random effect is "frailty"."""
    if node.kind != "call":
        return None
    if node.value in _RANDOM_CALLS:
        return "frailty"
    return node.value if node.value in SPECIALS else None


def _is_random_intercept(node: Node) -> bool:
    """Whether it is `1 | g`."""
    return node.kind == "chain" and node.value == ("|",) and node.args[0].text == "1"


def dot_columns(formula: str, columns: Iterable[str], reserved: Iterable[object] = ()) -> tuple[str, ...]:
    """What `.` stands for: the columns that have no other job in the formula and are not `reserved`."""
    taken = _taken_columns(formula)
    if taken is None:
        return ()
    taken = taken.union(name for name in reserved if isinstance(name, str))
    return tuple(name for name in columns if name not in taken)


@lru_cache(maxsize=64)
def _taken_columns(formula: str) -> frozenset[str] | None:
    """The names in the response and in specials, or None if the formula has no dot."""
    left, right = parse(formula)
    nodes = list(walk(right))
    if not any(node.kind == "dot" for node in nodes):
        return None
    sources = [node for node in nodes if special_of(node) or _is_random_intercept(node)] + ([left] if left else [])
    return frozenset(node.value for source in sources for node in walk(source) if node.kind == "name")


@lru_cache(maxsize=32)
def expand(formula: str, dot: tuple[str, ...]) -> Terms:
    return expand_sides(parse(formula), dot)


def expand_sides(formula: Formula, dot: tuple[str, ...]) -> Terms:
    left, right = formula
    algebra = _Algebra(dot)
    products = sorted(algebra.expand(right), key=len)
    nodes = algebra.nodes

    specials: dict[str, list[Node]] = {}
    roles = {i: role for i, node in enumerate(nodes) if (role := special_of(node))}
    used = {i for product in products for i in product}
    for i in sorted(used.intersection(roles)):
        specials.setdefault(roles[i], []).append(nodes[i])
    if len(specials.get("cluster", ())) > 1:
        raise FormulaError("a formula can have only one cluster()")

    terms: list[Term] = []
    lone: dict[int, int] = {}
    # Strata take part in the choice of contrasts, and only then lose their own columns.
    for product, contrasted in zip(products, _choose_contrasts(products), strict=True):
        labels = tuple([nodes[i].text for i in product])
        if len(product) > 1:
            for i in product:
                lone.pop(i, None)
                if roles.get(i, "strata") != "strata":
                    raise FormulaError(f"{nodes[i].text} cannot be part of an interaction, as in {':'.join(labels)}")
        elif nodes[product[0]].kind == "name":
            lone[product[0]] = len(terms)
        if not (roles and all(i in roles for i in product)):
            terms.append(Term(":".join(labels), labels, contrasted))
    return Terms(
        response=left,
        right=right,
        dot=dot,
        terms=tuple(terms),
        variables={node.text: node for i, node in enumerate(nodes) if i in used and roles.get(i) != "cluster"},
        lone={nodes[i].value: position for i, position in lone.items()},
        specials={role: tuple(found) for role, found in specials.items()},
        removed=tuple(node for i, node in enumerate(nodes) if i not in used),
        intercept=algebra.intercept,
    )


def without_reference(terms: Terms, factors: Collection[str]) -> Terms:
    """R's rule where there is no intercept: the first factor that would get contrasts gets a column for every level."""
    for i, term in enumerate(terms.terms):
        for j, label in enumerate(term.variables):
            if term.contrasted[j] and label in factors:
                changed = term._replace(contrasted=(*term.contrasted[:j], False, *term.contrasted[j + 1 :]))
                return replace(terms, terms=(*terms.terms[:i], changed, *terms.terms[i + 1 :]))
    return terms


def _choose_contrasts(products: list[_Product]) -> list[tuple[bool, ...]]:
    """R's rule: a factor gets contrasts if the rest of its term is empty or lies within an earlier term."""
    if not products or len(products[-1]) == 1:
        return [(True,)] * len(products)
    earlier: set[_Product] = {()}
    holding: defaultdict[int, set[int]] = defaultdict(set)

    def covered(rest: _Product) -> bool:
        if rest in earlier:
            return True
        rarest, *others = sorted((holding[i] for i in rest), key=len)
        return bool(rarest.intersection(*others) if others else rarest)

    choices = []
    for position, product in enumerate(products):
        choices.append(tuple(covered(product[:k] + product[k + 1 :]) for k in range(len(product))))
        earlier.add(product)
        for i in product:
            holding[i].add(position)
    return choices


class _Algebra:
    def __init__(self, dot: tuple[str, ...]) -> None:
        self.dot = dot
        self.nodes: list[Node] = []
        self.numbers: dict[str, int] = {}
        self.intercept = True
        self.work = 0

    def variable(self, node: Node) -> _Product:
        if node.text not in self.numbers:
            self.numbers[node.text] = len(self.nodes)
            self.nodes.append(node)
        return (self.numbers[node.text],)

    def spend(self, products: int, terms: int = 0) -> None:
        self.work += products
        # A wide table may have more columns than the limit, which is there for products.
        if self.work > MAX_PRODUCTS + len(self.dot) or terms > MAX_TERMS + len(self.dot):
            raise FormulaError(f"the formula expands to too many terms (the limit is {MAX_TERMS:,})")

    def expand(self, node: Node, positive: bool = True) -> _Sum:
        """The terms of `node`. `positive` is false under a minus sign, where 1 and 0 swap their meanings."""
        if node.kind == "group":
            return self.expand(node.args[0], positive)
        if node.kind == "dot":
            self.spend(len(self.dot))
            return {self.variable(name_node(name)): None for name in self.dot}
        if node.kind == "number" and node.value in (0, 1):
            self.intercept = (node.value == 1) == positive
            return {}
        if node.kind in ("number", "string", "literal"):
            cure = "put a column's name in backticks" if node.kind == "string" else "write arithmetic inside I()"
            raise FormulaError(f"{node.text} is not a valid term; {cure}")
        if node.kind == "unary" and node.value != "!":
            terms = self.expand(node.args[0], positive == (node.value == "+"))
            return terms if node.value == "+" else {}
        if _is_random_intercept(node):
            return self.random_intercepts(node)
        if node.kind != "chain" or node.value[0] not in _TERM_OPERATORS:
            return {self.variable(node): None}
        if node.value[0] == "^":
            return self.power(node, positive)
        if node.value[0] not in ("+", "-") and any(arg.kind == "number" for arg in node.args):
            raise FormulaError(f"{node.text} is not a valid term; for arithmetic write I({node.text})")
        terms = self.expand(node.args[0], positive)
        for operator, operand in zip(node.value, node.args[1:], strict=True):
            if operator not in _TERM_OPERATORS:
                raise FormulaError(f"{node.text} is not a valid term; for arithmetic write I({node.text})")
            terms = self.combine(operator, terms, self.expand(operand, positive != (operator == "-")))
            self.spend(0, len(terms))
        return terms

    def random_intercepts(self, node: Node) -> _Sum:
        """A variable for each term on the right of the bar, so that (1 | a/b) is (1 | a) + (1 | a:b)."""
        inner = _Algebra(())
        products = inner.expand(node.args[1])
        if not products or any(map(special_of, inner.nodes)) or inner.intercept is False:
            raise FormulaError(f"({node.text}) must name its groups, as in (1 | g), (1 | a:b) or (1 | a/b)")
        terms: _Sum = {}
        for product in products:
            variables = [inner.nodes[i] for i in product]
            text = f"(1 | {':'.join(each.text for each in variables)})"
            terms[self.variable(call_node(BAR, variables)._replace(text=text))] = None
        return terms

    def combine(self, operator: str, left: _Sum, right: _Sum) -> _Sum:
        """Apply a binary operator. `left` is updated in place where possible, which keeps long sums linear."""
        if operator == ":":
            return self.cross(left, right)
        if operator == "%in%":
            return self.cross(left, self.merge(right))
        if operator == "-":
            for product in right:
                left.pop(product, None)
        elif operator == "/":
            left.update(self.cross(self.merge(left), right))
        else:
            left.update(right | self.cross(left, right) if operator == "*" else right)
        return left

    def merge(self, terms: _Sum) -> _Sum:
        self.spend(len(terms))
        return {tuple({i for product in terms for i in product}): None}

    def cross(self, left: _Sum, right: _Sum) -> _Sum:
        self.spend(len(left) * len(right))
        terms: _Sum = {}
        for a in left:
            for b in right:
                product = tuple(sorted({*a, *b}))
                if len(product) > MAX_ORDER:
                    raise FormulaError(f"the formula has an interaction of more than {MAX_ORDER} variables")
                terms[product] = None
            self.spend(0, len(terms))
        return terms

    def power(self, node: Node, positive: bool) -> _Sum:
        base, exponent = node.args
        if exponent.kind != "number" or exponent.value < 1 or not exponent.value.is_integer():
            raise FormulaError(f"the power in {node.text} must be a whole number; for arithmetic write I({node.text})")
        terms = factors = self.expand(base, positive)
        for _ in range(min(int(exponent.value), len(factors)) - 1):
            terms = self.cross(factors, terms)
        return terms
