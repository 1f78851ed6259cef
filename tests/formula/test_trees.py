"""A formula that is made as a tree is never parsed, but its text is saved, so the two must agree."""

import pickle

from hypothesis import given, settings
from hypothesis import strategies as st

import survstat as ss
from survstat.formula import syntax

PIECES = ["a", "-a", "!a", "a + b", "a - b", "a * b", "a/b", "a:b", "a > b", "a | b", "-a^2", "a + !b", "f(a, k = 1)"]
pieces = st.sampled_from(PIECES).map(syntax.parse_expression)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(pieces, st.sampled_from(["+-", "*/", ":"]), st.data())
def test_a_chain_is_what_its_text_would_be_parsed_as(first, operators, data):
    rest = data.draw(st.lists(st.tuples(st.sampled_from(operators), pieces), max_size=3))
    node = syntax.chain_node(first, rest)
    assert syntax.parse_expression(node.text) == node


def test_the_text_of_a_tree_is_not_parsed(monkeypatch):
    tree = syntax.parse("Surv(time, status) ~ age")
    monkeypatch.setattr(syntax, "_parse", None)
    assert syntax.parse(pickle.loads(pickle.dumps(tree.text))) == tree
    assert ss.coxph(tree.text, ss.datasets.load("lung")).formula == "Surv(time, status) ~ age"
