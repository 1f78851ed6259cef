"""Formula text to a tree, by R's grammar. Each node carries the text that R would print for it."""

import math
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, NoReturn

from survstat._util.errors import FormulaError
from survstat.data.columns import format_number
from survstat.formula.limits import MAX_DEPTH, MAX_LENGTH

_NAME = r"(?:[^\W\d_]|\.(?![0-9]))[\w.]*"
_TOKEN = re.compile(
    rf"""(?P<space>\s+|\#[^\n]*)
    |(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?L?)
    |(?P<name>{_NAME}|_[\w.]*)
    |(?P<quoted>`(?:[^`\\]|\\.)*`)
    |(?P<string>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
    |(?P<symbol>%[^%\s]*%|\*\*|::|[<>=!]=|&&|\|\||//|.)""",
    re.VERBOSE | re.DOTALL,
)
_SYNTACTIC = re.compile(_NAME)
_QUOTED = re.compile(r"`(?:[^`\\]|\\.)*`", re.DOTALL)
_ESCAPED = re.compile(r"\\(u[0-9a-fA-F]{4}|.)", re.DOTALL)
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}

# Binding strength, as in R. A unary sign comes between `:` and `^`, and `!` between `&` and the comparisons.
_NOT = 3
_COMPARISON = 4
_SIGN = 9
_POWER = 10
_STRENGTH = {
    "|": 1,
    "&": 2,
    **dict.fromkeys(("==", "!=", "<", "<=", ">", ">="), _COMPARISON),
    **dict.fromkeys(("+", "-"), 5),
    **dict.fromkeys(("*", "/"), 6),
    **dict.fromkeys(("%%", "%/%", "%in%"), 7),
    ":": 8,
    "^": _POWER,
}
_UNSPACED = frozenset({"/", "^", ":", "%%", "%/%"})
_LITERALS = frozenset({"TRUE", "FALSE", "NA", "NA_real_", "NA_integer_", "NA_character_", "NULL", "Inf", "NaN"})
_RESERVED = _LITERALS | {"if", "else", "repeat", "while", "function", "for", "in", "next", "break", "."}
_PACKAGES = frozenset({"base", "stats", "splines", "survival", "survstat"})
_ADVICE = {
    **dict.fromkeys(("&&", "and"), "write &"),
    **dict.fromkeys(("||", "or"), "write |"),
    "%": "write %% for a remainder",
    "//": "write %/%",
    "in": "write %in%",
    "=": "write == to compare",
    "~": "a formula has one ~, and negation is written !",
    "{": "write I(...) around arithmetic",
    **dict.fromkeys("`'\"", "this quote is never closed"),
}


class Node(NamedTuple):
    """One expression. Operators of equal strength form one flat chain, so a long sum is not a deep tree.

    | kind | value | args |
    |---|---|---|
    | name, string, number, literal | the name, text, float or keyword | |
    | dot | | |
    | call | the function's name, without its package | the arguments; `keys` holds their names, or "" |
    | chain | the operators | the operands |
    | unary | the operator | the operand |
    | group | | the bracketed expression |
    """

    kind: str
    text: str
    value: Any = None
    args: tuple["Node", ...] = ()
    keys: tuple[str, ...] = ()
    depth: int = 0


ONE = Node("number", "1", 1.0)


class Formula(NamedTuple):
    left: Node | None
    right: Node

    @property
    def text(self) -> str:
        """The formula as a fitter takes it. It carries this tree, so `parse` does not read it again."""
        text = _Printed(f"{self.left.text if self.left else ''} ~ {self.right.text}".lstrip())
        text.tree = self
        return text


class _Printed(str):
    """The text of a formula that was made as a tree."""

    tree: Formula


def _quote(text: str, mark: str) -> str:
    escaped = text.replace("\\", "\\\\").replace(mark, "\\" + mark)
    return mark + escaped.replace("\n", "\\n").replace("\t", "\\t").replace("\r", "\\r") + mark


def _unquote(token: str) -> str:
    return _ESCAPED.sub(lambda m: chr(int(m[1][1:], 16)) if len(m[1]) > 1 else _ESCAPES.get(m[1], m[1]), token[1:-1])


def name_node(name: str) -> Node:
    """The node for a column, in backticks where R would use them."""
    return Node("name", name if _SYNTACTIC.fullmatch(name) and name not in _RESERVED else _quote(name, "`"), name)


def call_node(name: str, args: Sequence[Node], named: Mapping[str, Node] | None = None) -> Node:
    """The node that parsing a call with these arguments would give."""
    named = named or {}
    texts = [arg.text for arg in args] + [f"{key} = {arg.text}" for key, arg in named.items()]
    keys = ("",) * len(args) + tuple(named)
    return _branch("call", f"{name}({', '.join(texts)})", name, [*args, *named.values()], keys)


def group_node(node: Node) -> Node:
    """The node in brackets."""
    return _branch("group", f"({node.text})", None, [node])


def chain_node(first: Node, rest: Sequence[tuple[str, Node]]) -> Node:
    """`first`, and then each operator of `rest` with its operand. They are of one strength, as + and - are.

    Brackets are added where the text would otherwise mean something else.
    """
    if not rest:
        return first
    strength = _STRENGTH[rest[0][0]]
    if first.kind == "chain" and _STRENGTH[first.value[0]] == _strength_of(first) == strength:
        rest = [*zip(first.value, first.args[1:], strict=True), *rest]
        first = first.args[0]
    operands = [first, *(operand for _, operand in rest)]
    bracketed = [group_node(node) if _strength_of(node) <= strength else node for node in operands]
    return _chain([operator for operator, _ in rest], bracketed)


def sum_node(terms: Sequence[Node]) -> Node:
    """The node for a sum of terms, which is 1 if there are none."""
    return chain_node(terms[0], [("+", term) for term in terms[1:]]) if terms else ONE


def _strength_of(node: Node) -> float:
    """How tightly the node's text holds together."""
    if node.kind == "unary":
        return min(_NOT if node.value == "!" else _SIGN, _strength_of(node.args[0]))
    if node.kind == "chain":
        return min(_STRENGTH[node.value[0]], _strength_of(node.args[-1]))
    return math.inf


def _chain(operators: Sequence[str], operands: Sequence[Node]) -> Node:
    text = [operands[0].text]
    for operator, operand in zip(operators, operands[1:], strict=True):
        text += [operator if operator in _UNSPACED else f" {operator} ", operand.text]
    return _branch("chain", "".join(text), tuple(operators), operands)


def _branch(kind: str, text: str, value: Any, args: Sequence[Node], keys: tuple[str, ...] = ()) -> Node:
    depth = 1 + max((arg.depth for arg in args), default=0)
    _check_depth(depth)
    return Node(kind, text, value, tuple(args), keys, depth)


def _check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise FormulaError(f"the formula is nested more than {MAX_DEPTH} deep")


def unquoted(text: str) -> str:
    """A label without the backticks around its names."""
    return _QUOTED.sub(lambda match: _unquote(match[0]), text)


def as_known(name: object, known: Container[str]) -> str:
    """A name that a user gave, as results have it. Backticks around a column's name are optional."""
    name = str(name)
    if name in known:
        return name
    return next((other for other in (unquoted(name), name_node(name).text) if other in known), name)


def by_name(given: Any, known: Container[str]) -> dict[str, Any]:
    """A dict or a Series, keyed by `as_known` names."""
    return {as_known(name, known): value for name, value in given.items()}


def walk(node: Node) -> Iterator[Node]:
    pending = [node]
    while pending:
        node = pending.pop()
        yield node
        pending.extend(reversed(node.args))


_FOR_ARRAYS = (
    ". For a matrix X and y = Surv(time, status), the arguments are ('y ~ X', {'X': X}, env={'y': y}); or use "
    "survstat.sklearn.SurvivalEstimator(fitter).fit(X, y)"
)


def parse(text: object) -> Formula:
    if not isinstance(text, str):
        refusal = f"formula must be text such as 'Surv(time, status) ~ age', not {type(text).__name__}"
        raise FormulaError(refusal + _FOR_ARRAYS if hasattr(text, "shape") else refusal)
    return text.tree if isinstance(text, _Printed) else _parse(text)


def parse_expression(text: str) -> Node:
    """An argument that is one expression, such as "x * log(t)"."""
    return _Parser(text).rest()


@lru_cache(maxsize=64)
def _parse(text: str) -> Formula:
    return _Parser(text).formula()


class _Parser:
    def __init__(self, text: str) -> None:
        if len(text) > MAX_LENGTH:
            raise FormulaError(f"the formula has {len(text):,} characters, and the limit is {MAX_LENGTH:,}; use `.`")
        self.text = text
        self.tokens = [
            (m.lastgroup, "^" if m[0] == "**" else m[0], m.start())
            for m in _TOKEN.finditer(text)
            if m.lastgroup != "space"
        ]
        self.tokens += [("end", "", len(text))] * 2
        self.at = 0
        self.nesting = 0

    def peek(self, ahead: int = 0) -> str:
        return self.tokens[self.at + ahead][1]

    def accept(self, token: str) -> bool:
        found = self.peek() == token
        if found:
            self.at += 1
        return found

    def fail(self, expected: str) -> NoReturn:
        kind, token, start = self.tokens[self.at]
        found = "the end" if kind == "end" else f"{token!r:.40} at character {start + 1}"
        advice = _ADVICE.get(token)
        if advice is None and kind in ("name", "number"):
            advice = "a name with spaces or symbols needs backticks, as in `my name`"
        excerpt = self.text[max(0, start - 40) : start + 20]
        raise FormulaError(
            f"cannot read the formula: expected {expected}, but found {found}, in {excerpt!r}"
            + (f"; {advice}" if advice else "")
        )

    def formula(self) -> Formula:
        left = None if self.peek() == "~" else self.expression(0)
        if not self.accept("~"):
            self.fail("the ~ of 'Surv(time, status) ~ covariates'")
        return Formula(left, self.rest())

    def rest(self) -> Node:
        """The expression that runs to the end of the text."""
        node = self.expression(0)
        if self.peek():
            self.fail("an operator")
        return node

    def expression(self, weakest: int) -> Node:
        """Parse for as long as the operators bind at least as tightly as `weakest`."""
        _check_depth(self.nesting)
        self.nesting += 1
        node = self.operand()
        while (strength := _STRENGTH.get(self.peek(), -1)) >= weakest:
            operators = list[str]()
            operands = [node]
            while _STRENGTH.get(operator := self.peek()) == strength:
                if operators and strength == _COMPARISON:
                    self.fail("& between two comparisons")
                self.at += 1
                operators.append(operator)
                operands.append(self.expression(strength + (strength != _POWER)))  # only ^ groups to the right
            node = _chain(operators, operands)
        self.nesting -= 1
        return node

    def operand(self) -> Node:
        kind, token, _ = self.tokens[self.at]
        if kind in ("symbol", "end") and token not in ("-", "+", "!", "(", "["):
            self.fail("a variable")
        self.at += 1
        if kind == "number":
            value = float(token.removesuffix("L"))
            text = format_number(value)
            # The text identifies the expression, so it keeps digits that R would round away.
            return Node("number", text if float(text) == value else repr(value), value)
        if kind == "string":
            return Node("string", _quote(_unquote(token), '"'), _unquote(token))
        if kind == "quoted":
            return name_node(_unquote(token))
        if kind == "name":
            return self.indexed(self.named(token))
        if token == "[":
            return self.call("c", "[", "]")
        if token == "(":
            inner = self.expression(0)
            if not self.accept(")"):
                self.fail("')'")
            return group_node(inner)
        inner = self.expression(_NOT if token == "!" else _SIGN)
        return _branch("unary", token + inner.text, token, [inner])

    def indexed(self, node: Node) -> Node:
        """`node` with any `$column` or `[positions]` that follows it. `frame$column` is one name."""
        if node.kind == "name" and self.accept("$"):
            kind, token, _ = self.tokens[self.at]
            if kind not in ("name", "quoted"):
                self.fail("a column's name")
            self.at += 1
            column = name_node(token if kind == "name" else _unquote(token))
            node = Node("name", f"{node.text}${column.text}", f"{node.value}${column.value}")
        if self.accept("["):
            positions = self.expression(0)
            if not self.accept("]"):
                self.fail("']'")
            node = _branch("call", f"{node.text}[{positions.text}]", "[", [node, positions], ("", ""))
        return node

    def named(self, name: str) -> Node:
        prefix = ""
        if name in _PACKAGES and self.accept("::"):
            if self.tokens[self.at][0] != "name" or self.peek(1) != "(":
                self.fail("a function call")
            prefix = f"{name}::"
            name = self.peek()
            self.at += 1
        if self.accept("("):
            node = self.call(name, f"{prefix}{name}(", ")")
            if name != "Q":
                return node
            if [arg.kind for arg in node.args] != ["string"]:
                raise FormulaError(f'{node.text}: Q takes the name of a column in quotes, as in Q("my name")')
            return name_node(node.args[0].value)
        if name == ".":
            return Node("dot", name)
        return Node("literal", name, name) if name in _LITERALS else name_node(name)

    def call(self, name: str, opening: str, closing: str) -> Node:
        args = []
        keys = []
        texts = []
        while not self.accept(closing):
            kind, token, _ = self.tokens[self.at]
            key = ""
            if kind in ("name", "quoted", "string") and self.peek(1) == "=":
                key = token if kind == "name" else _unquote(token)
                self.at += 2
            args.append(self.expression(0))
            keys.append(key)
            texts.append(f"{name_node(key).text} = {args[-1].text}" if key else args[-1].text)
            if self.peek() != closing and not self.accept(","):
                self.fail(f"',' or '{closing}'")
        return _branch("call", opening + ", ".join(texts) + closing, name, args, tuple(keys))
