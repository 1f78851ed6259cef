"""Large formulas, the stated limits, and arbitrary text."""

import subprocess
import sys
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import survstat
from survstat._util.errors import DataWarning, FormulaError, InputError
from survstat.formula import Design
from survstat.formula.functions import FUNCTIONS, SPECIAL_FUNCTIONS
from survstat.formula.syntax import parse


def table(rows, columns):
    x = np.random.default_rng(0).normal(size=(rows, columns))
    return x, pd.concat([pd.DataFrame(x).add_prefix("x"), pd.DataFrame({"time": [1.0] * rows, "status": 1})], axis=1)


def test_thousands_of_terms(build):
    x, data = table(3, 5000)
    typed = " + ".join(data.columns[:-2])
    for formula in ".", typed:
        frame = build(formula, data)
        assert_array_equal(frame.x, x)
        assert_array_equal(frame.design.apply(data[data.columns[::-1]]).x, x)
    assert_allclose(build(f"I({typed})", data).x[:, 0], x.sum(axis=1))


def test_the_matrix_is_allocated_once(build):
    x, data = table(50_000, 40)
    data.loc[5, "x0"] = np.nan
    tracemalloc.start()
    try:
        build(".", data)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.4 * x.nbytes


LIMITS = {
    "length": ("x0 + " * 300_000 + "x0", "characters"),
    "brackets": ("(" * 5000 + "x0" + ")" * 5000, "nested"),
    "calls": ("log(" * 5000 + "x0" + ")" * 5000, "nested"),
    "signs": ("-" * 5000 + "x0", "nested"),
    "powers": ("I(x0" + "^2" * 5000 + ")", "nested"),
    "operators": ("I(" + "(" * 30 + "x0" + "^1*1+1>1&1|1)" * 30 + ")", "nested"),
    "terms": (".^5", "too many terms"),
    "order": ("x0 %in% .", "more than 32 variables"),
    "range": ("I(x0 %in% 1:1e12)", "1,000,000 values"),
    "seq": ("cut(x0, seq(0, 1, 1e-15))", "1,000,000 values"),
    "df": ("ns(x0, 1e9)", "df must be"),
    "degree": ("poly(x0, 1e9, raw = TRUE)", "degree must be"),
    "breaks": ("cut(x0, 1e9)", "breaks must be"),
    "columns": ("factor(x0):factor(x1):factor(x2)", r"too large.*factor\(x0\):"),
    "levels": ("interaction(x0, x1, x2)", "drop = TRUE"),
    "contrasts": ("ordered(x0)", "100 levels"),
}


@pytest.mark.parametrize("limit", LIMITS)
def test_limits(build, limit):
    formula, message = LIMITS[limit]
    with pytest.raises(FormulaError, match=message):
        build(formula, table(100, 1500 if limit == "terms" else 40)[1])


def test_nesting_just_within_the_limit(build, train):
    assert_array_equal(build("abs(" * 99 + "age" + ")" * 99).x[:, 0], train.age)
    assert_array_equal(build("relevel(" * 99 + "g" + ", 'a')" * 99).x, build("g").x)


def test_dot_refuses_an_identifier(build):
    data = table(100, 1)[1].assign(patient=[f"P{i}" for i in range(100)])
    with pytest.raises(FormulaError, match=r"patient.*100 different values.*- patient"):
        build(".", data)
    assert build(". - patient", data).design.names == ["x0"]
    assert build(". - patient + factor(patient)", data).x.shape == (100, 100)
    with pytest.raises(FormulaError, match=r"decimal=','.*'n/a'"):
        build(".", data.assign(patient=["n/a", *(f"{i},5" for i in range(99))]))


def test_too_many_cells_are_refused(build):
    data = table(40_000, 1)[1]
    with pytest.raises(FormulaError, match=r"too large.*factor\(x0\)"):
        _ = build("factor(x0)", data).x


def test_the_layer_imports_only_numpy_scipy_and_pandas():
    # A bare package stands in for survstat, whose other layers may import more.
    script = f"""
import sys, types
sys.modules["survstat"] = package = types.ModuleType("survstat")
package.__path__ = [{str(Path(survstat.__file__).parent)!r}]
import survstat.formula
print(sorted(set(sys.modules) & {{"formulaic", "polars", "statsmodels", "matplotlib"}}))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.strip() == "[]"


COLUMNS = ["age", "meal.cal", "k", "g", "h", "b", "stage", "arm", "`a b`"]
CONSTANTS = [
    "0",
    "1",
    "2",
    "3",
    "0.5",
    "1e308",
    "TRUE",
    "NA",
    "NULL",
    "Inf",
    "'a'",
    "''",
    "c()",
    "c(0, 60)",
    "Sum",
    ".",
]
OPERATORS = ["+", "-", "*", "/", ":", "^", "%in%", "%%", "%/%", "==", "<", "&", "|"]
ALL_FUNCTIONS = FUNCTIONS | SPECIAL_FUNCTIONS


def calls(inner):
    def call(name):
        keys = st.sampled_from(["", "", *(f"{p} = " for p in ALL_FUNCTIONS[name].parameters.split() if p != "...")])
        rest = st.lists(st.tuples(keys, inner).map(lambda pair: ", " + "".join(pair)), max_size=2)
        return st.builds(lambda first, others: f"{name}({first}{''.join(others)})", inner, rest)

    return st.sampled_from(sorted(ALL_FUNCTIONS)).flatmap(call)


EXPRESSIONS = st.recursive(
    st.sampled_from(COLUMNS) | st.sampled_from(CONSTANTS),
    lambda inner: (
        calls(inner)
        | st.builds("{} {} {}".format, inner, st.sampled_from(OPERATORS), inner)
        | st.builds(str.format, st.sampled_from(["({})", "I({})", "-{}", "!{}"]), inner)
    ),
    max_leaves=5,
)
QUICK = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=300,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)


@QUICK
@given(EXPRESSIONS | st.text("agek 1.e+-*:^()[],=`'\"\\%~!é²", max_size=12) | st.text(max_size=8))
def test_any_text_gives_a_repeatable_design_or_an_input_error(build, train, text):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)
        try:
            frame = build(text)
        except InputError:
            return
        assert np.isfinite(frame.x).all() and frame.x.shape == (len(frame.y), len(frame.design.names))
        design = Design.from_dict(frame.design.to_dict())
        assert_allclose(design.apply(train.iloc[frame.rows[:2]]).x, frame.x[:2], atol=1e-9)


@QUICK
@given(EXPRESSIONS)
def test_printed_text_parses_to_the_same_tree(text):
    try:
        tree = parse(f"~ {text}").right
    except FormulaError:
        return
    assert parse(f"~ {tree.text}").right == tree
