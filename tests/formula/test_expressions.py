"""Places where reading a formula as Python would silently give something else, and the spellings beyond R's."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import survstat as ss
from survstat._util.errors import DataWarning, FormulaError, InputError
from survstat.data.surv import Surv


@pytest.mark.parametrize(
    ("python", "r"),
    [
        ("np.log(age) + np.log1p(k) + np.exp(sex) + np.sqrt(k)", "log(age) + log1p(k) + exp(sex) + sqrt(k)"),
        ("np.abs(age - 60) + np.square(k) + np.power(k, 3)", "abs(age - 60) + I(k^2) + I(k^3)"),
        ("np.where(meal.cal > 900, 1, 0)", "ifelse(meal.cal > 900, 1, 0)"),
        (
            "np.minimum(age, 60) + np.maximum(k, 1) + np.clip(k, 1, 6)",
            "pmin(age, 60) + pmax(k, 1) + pmin(pmax(k, 1), 6)",
        ),
        ("(age + k)**2", "age * k"),
        ("I(b == True) + scale(age, scale=False)", "b + center(age)"),
        ("cut(age, [0, 60, np.inf], include_lowest=True)", "cut(age, c(0, 60, Inf), include.lowest = T)"),
        ("ns(age, knots=[60], boundary_knots=[40, 90])", "ns(age, kn = 60, Bound = c(40, 90))"),
        ("C(k)", "factor(k)"),
        ("C(k, Treatment(reference=5))", "relevel(factor(k), 2)"),
        ("C(g, Treatment('c')) + C(h, contr.treatment('v'))", "relevel(g, 'c') + C(h, contr.treatment(2, base = 2))"),
        ("C(g, Sum) + C(k, Helmert()) + C(sex, Poly)", "C(g, contr.sum) + C(k, 'contr.helmert') + ordered(sex)"),
        ("C(g, levels=['c', 'b', 'a'])", "factor(g, c('c', 'b', 'a'))"),
        ('Q("a b") + log(Q("a b"))', "`a b` + log(`a b`)"),
        ("g - 1", "g"),
        ("0 + age + sex", "age + sex"),
        ("age +\n  sex  # a comment", "age + sex"),
    ],
)
def test_equivalent_spellings(build, python, r):
    assert_allclose(build(python).x, build(r).x, atol=1e-12)


@pytest.mark.parametrize(("right", "kept"), [("age", 1), ("age - 1", 0), ("0 + age", 0), ("age - 1 + 1", 1), ("-0", 1)])
def test_removing_the_intercept_is_recorded(build, right, kept):
    assert build(right).design.intercept == kept


def test_dots_are_name_characters(build, train):
    data = train.assign(tumor=train.age, **{"tumor.size": train.k + 1.0, "tumor.T": train.sex})
    assert_allclose(build("log(tumor.size) + I(tumor.T)", data).x, np.c_[np.log(train.k + 1), train.sex])
    with pytest.raises(FormulaError, match=r"age\.size"):
        build("log(age.size)")


def test_second_argument_of_log_is_the_base_and_data_is_untouched(build, train):
    data = train.assign(base=2.0)
    before = data.copy(deep=True)
    assert_allclose(build("log(age, base)", data).x[:, 0], np.log2(train.age))
    with pytest.raises(FormulaError, match="too many arguments"):
        build("np.log(age, base)", data)
    pd.testing.assert_frame_equal(data, before)


def test_small_integers_do_not_wrap(build, train):
    data = train.astype({"age": "int8", "k": "int8"})
    assert_array_equal(build("I(age^2) + age:k", data).x, np.c_[train.age**2, train.age * train.k])


@pytest.mark.parametrize("name", ["lambda", "class", "True", "T", "pi", "C", "scale", "lag", "Intercept", "größe"])
def test_any_word_can_name_a_column(build, train, name):
    frame = build(f"{name} + scale(`{name}`) + C(sex)", train.rename(columns={"age": name}))
    assert frame.design.names == [name, f"scale({name})", "C(sex)2"]
    assert_array_equal(frame.x[:, 0], train.age)


def test_columns_spelled_like_terms_stay_apart(build, train):
    odd = {"1": train.k, "age:sex": train.k + 1, "log(age)": train.k + 2, "TRUE": train.k + 3, "a`\\\n": train.k + 4}
    frame = build(". + log(age) + age:sex", train[["time", "status", "age", "sex"]].assign(**odd))
    assert frame.design.names[2:] == ["1", "`age:sex`", "`log(age)`", "TRUE", "a`\\\n", "log(age)", "age:sex"]
    assert_allclose(frame.x[:, 2:], np.column_stack([*odd.values(), np.log(train.age), train.age * train.sex]))


def test_equal_column_names_are_made_distinct(build, train):
    assert build("g + gb", train.assign(gb=train.age)).design.names == ["gb", "gc", "gb.1"]


def test_similar_names_and_numbers_have_their_own_state(build, train):
    data = train.assign(**{"a.b": train.age, "a_b": train.k})
    frame = build("scale(`a.b`) + scale(a_b) + I(k * 0.1) + I(k * 0.10000000000000002)", data)
    assert frame.x.shape[1] == 4
    assert_allclose(frame.design.apply(data[:3]).x, frame.x[:3])


@pytest.mark.parametrize(
    ("left", "names"),
    [
        ("Surv(`os.time`, `os.event`)", ("os.time", "os.event")),
        ("Surv(lag, C == 2)", ("lag", "C")),
        ("survival::Surv(event = s, time = scale(t))", ("t", "s")),
        ("Surv(T, E)", ("T", "E")),
    ],
)
def test_dot_leaves_out_the_response(build, train, left, names):
    data = train[["time", "status", "age"]].set_axis([*names, "age"], axis=1)
    assert build(f"{left} ~ .", data).design.names == ["age"]


def test_dot_leaves_out_columns_with_another_job(build, train):
    data = train[["time", "status", "age", "sex", "k", "g"]].assign(w=2, keep=True)
    frame = build(". + survival::strata(sex) + cluster(g) + offset(k / 2)", data, weights="w", subset="keep")
    assert frame.design.names == ["age"]


def test_summaries_skip_missing_values(build, train):
    frame = build("I(meal.cal - mean(meal.cal)) + poly(meal.cal, 2)")
    assert_allclose(frame.x[:, 0], (train["meal.cal"] - train["meal.cal"].mean()).dropna())
    assert_allclose(frame.x[:, 1:].T @ frame.x[:, 1:], np.eye(2), atol=1e-12)


def test_undefined_values_are_dropped_with_a_warning(build, train):
    with pytest.warns(DataWarning, match=r"sqrt\(k - 1\) is not defined in row"):
        assert build("sqrt(k - 1)").n_missing == (train.k == 0).sum()
    with pytest.warns(DataWarning, match="'x' is not a number"):
        assert build("as.numeric(g)", train.assign(g=["x"] + ["1.5"] * 17)).x[:, 0].tolist() == [1.5] * 17


def test_dates(build, train):
    start = pd.Timestamp("1970-01-11") + pd.to_timedelta(train.k, unit="D")
    data = train.assign(start=start, end=start + pd.to_timedelta(train.time, unit="D"))
    frame = build(
        "Surv(end - start, status) ~ start + I(start > '1970-01-12') + I(start - as.Date('1970-01-11'))", data
    )
    assert_array_equal(frame.y.time, train.time)
    assert_array_equal(frame.x, np.c_[train.k + 10, train.k > 1, train.k])


def test_env_supplies_constants_vectors_and_functions(build, train):
    z = pd.Series(np.arange(18.0), index=np.arange(100, 118)[::-1])
    env = {"cutoff": 60, "z": z, "shift": lambda x, by: x + by, "age": "hidden by the column", "m": np.ones((18, 2))}
    frame = build("I(age > cutoff) + I(k + z) + shift(age, by = 2) + m", env=env)
    assert_array_equal(frame.x[:, :3], np.c_[train.age > 60, train.k + np.arange(18), train.age + 2])
    assert frame.design.names[3:] == ["m1", "m2"]


def test_a_vector_of_breaks_as_long_as_the_data_is_still_a_constant(build, train):
    design = build("cut(age, breaks)", train[:3], env={"breaks": [0, 60, 200]}).design
    assert_array_equal(design.apply(train).x[:, 0], train.age > 60)


def test_a_function_from_env_cannot_change_the_data(build, train):
    def spoil(x):
        x[:] = 0
        return x

    data = train.astype({"age": float})
    assert_array_equal(build("spoil(age) + age", data, env={"spoil": spoil}).x[:, 1], train.age)
    assert_array_equal(data.age, train.age)


def test_response_from_env(build, train):
    frame = build("y ~ meal.cal", env={"y": Surv(train.time, train.status)})
    assert_array_equal(frame.y.time, train.time[frame.rows])
    assert len(frame.design.response(train[:1], env={"y": Surv([1])})) == 1


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("agee", "'agee'.*did you mean 'age'"),
        (". - typo", "typo"),
        ("formula + data + table", "'formula'"),
        ("exp10(age)", "exp10"),
        ("lag(age)", "lag"),
        ("I(__import__('os'))", "__import__"),
        ("Surv(time, eval('1')) ~ age", "eval"),
        ("time ~ age", "Surv"),
        ("~ age", "Surv"),
        ("Surv(time, status) + 1 ~ age", "Surv"),
        ("Surv(1, 1) ~ age", "not a column"),
        ("Surv(time, status, typo = 1) ~ age", "typo"),
        ("Surv(time, status) ~", "found the end"),
        ("Surv(time, status) ~ age ~ sex", "one ~"),
        ("2:sex", "not a valid term"),
        ("age + 2", "not a valid term"),
        ("age / 10", r"I\(age/10\)"),
        ("log(age, base = c(2, 10))", "lengths must agree"),
        ("age^k", "whole number"),
        ("'age'", "backticks"),
        ("a b", "backticks"),
        ("log(age", r"'\)'"),
        ("`age", "never closed"),
        ("d$age", "by itself"),
        ("age[1]", "constant"),
        ("I(age * c(1, 2)[0])", "from 1 to 2"),
        ("lung$age", "by itself"),
        ("I(age > 1 and b)", "write &"),
        ("I(1 < age < 3)", "two comparisons"),
        ("log(.)", "inside a call"),
        ("log(2)", "constant"),
        ("log(g)", "g holds text"),
        ("I(g == c('a', 'b'))", "%in%"),
        ("I(g > 1)", "text and numbers"),
        ("I(stage > 'huge')", "not among the levels"),
        ("I(sex %in% k)", "must be a constant"),
        ("I(poly(age, 2) * 2)", "several columns"),
        ("I(strata(sex))", "term of its own"),
        ("offset(k):age", "interaction"),
        ("cluster(g) + cluster(h)", "one cluster"),
        ("ns(age, dff = 3)", "dff"),
        ("ns(age, 2.5)", "df must be a whole number"),
        ("ns(age, knots = 500)", "strictly between"),
        ("ns(sex, 2, knots = age)", "must be a constant"),
        ("ns(as.numeric(k > 0), 2)", "tied"),
        ("poly(sex, 2)", "distinct values"),
        ("scale(age * 0 + 0.1)", "constant"),
        ("cut(age, c(1, 1, 99))", "not distinct"),
        ("cut(age, 2, labels = 'x')", "1 labels for 2 intervals"),
        ("relevel(g, 'z')", "'z' is not one of the levels"),
        ("relevel(k, 2)", "factor"),
        ("C(g, contr.other)", "contr.sum"),
        ("max(age, 60)", "pmax"),
        ("fail(age)", r"fail\(age\) failed: ZeroDivisionError"),
        ("total(age)", "a value for each of the 18 rows"),
        ("short", "short must have a value for each"),
    ],
)
def test_mistakes_are_named(build, formula, message):
    with pytest.raises(InputError, match=message):
        build(formula, env={"fail": lambda x: 1 / 0, "total": np.sum, "short": [1, 2]})


def test_a_constant_is_indexed_from_1_and_a_frame_by_name(lung, tmp_path):
    want = ss.coxph("Surv(time, status) ~ sex + offset(0.02 * age)", lung)
    fit = ss.coxph("Surv(time, status) ~ sex + offset(k[i] * age)", lung, env={"k": [0.01, 0.02], "i": 2})
    fit.save(tmp_path / "fit")
    assert ss.load(tmp_path / "fit").predict(lung).equals(want.predict(lung))
    outside = ss.coxph("Surv(d$time, d$status) ~ d$sex + offset(0.02 * age)", lung[["age"]], env={"d": lung})
    assert outside.coef["d$sex"] == want.coef["sex"]
