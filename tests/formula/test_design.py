"""What is frozen at the fit: new data, cross-validation folds and saving."""

import copy
import json
import pickle
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

from survstat._util.errors import DataWarning, InputError
from survstat.formula import Design, model_frame


def reload(design, **options):
    return Design.from_dict(json.loads(json.dumps(design.to_dict(), allow_nan=False)), **options)


def test_description(build):
    design = build("age * g + b + strata(h) + offset(k) + cluster(sex) - meal.cal").design
    assert design.terms == ["age", "g", "b", "age:g"]
    assert design.assign.tolist() == [0, 1, 1, 2, 3, 3]
    assert design.xlevels == {"g": ["a", "b", "c"], "strata(h)": ["u", "v"]}
    assert design.variables == ["age", "g", "b", "h", "k"]


def test_incomplete_rows_stay_in_place(build):
    design = build("age + g + strata(h) + offset(k)").design
    new = pd.DataFrame(
        {"age": [1, nan, 1, 1, 1], "g": ["c", "a", None, "a", "a"], "h": [*"vuu", None, "u"], "k": [3, 0, 0, 0, nan]},
        index=[9, 9, 2, 1, 0],
    )
    rows = design.apply(new)
    assert rows.complete.tolist() == [True, False, False, False, False]
    assert_array_equal(rows.x, [[1, 0, 1]] + [[nan] * 3] * 4)
    assert_array_equal(rows.offset, [3, nan, nan, nan, nan])
    assert rows.strata.codes.tolist() == [1, -1, -1, -1, -1]
    assert rows.index.equals(new.index) and rows.x.flags.f_contiguous


@pytest.mark.parametrize("k", [[5], [5.0], ["5"], pd.Categorical([5], [10, 5]), pd.array([5]), 5])
def test_new_values_are_matched_to_levels_by_label(build, train, k):
    design = build("k + as.numeric(k)", train.astype({"k": "category"})).design
    assert design.apply({"k": k}).x.tolist() == [[1, 0, 2]]


def test_unambiguous_changes_of_kind(build):
    design = build("age + g + b + I(stage > 'low')").design
    assert design.apply({"age": True, "g": "b", "b": 1, "stage": "high"}).x.tolist() == [[1, 1, 0, 1, 1]]
    assert not design.apply({"age": pd.array([None], "string"), "g": nan, "b": None, "stage": nan}).complete.any()


@pytest.mark.parametrize(
    ("formula", "new", "message"),
    [
        ("g", {"g": ["a", "mystery"]}, "g has the level 'mystery' in row 1"),
        ("g", {"g": [2]}, "g has the level '2'"),
        ("factor(k)", {"k": [7]}, "k has the level '7'"),
        ("as.numeric(arm)", {"arm": ["other"]}, "arm has the level 'other'"),
        ("strata(sex)", {"sex": [3]}, "sex has the level '3'"),
        ("strata(age) + strata(sex)", {"age": [], "k": []}, "needs 'sex'"),
        ("factor(k)", {"k": ["5"]}, "k held numbers.*now holds text"),
        ("age", {"age": ["60"]}, "age held numbers"),
        ("b", {"b": [2]}, "b held TRUE/FALSE"),
        ("age", {"age": [1, inf]}, "age is infinite in row 1"),
        ("age", {"Age": [1]}, "'age'.*newdata"),
        ("age", [1], "newdata must be"),
    ],
)
def test_bad_new_data_is_named(build, formula, new, message):
    with pytest.raises(InputError, match=message):
        build(formula).design.apply(new)


def test_unseen_combination_of_strata(build, train):
    design = build("strata(g) + strata(sex)", subset=(train.g != "a") | (train.sex != 1)).design
    with pytest.raises(InputError, match="'a, sex=1'"):
        design.apply({"g": "a", "sex": 1})


def test_a_column_is_never_replaced_by_a_predefined_name(build, train):
    design = build("Surv(T, status) ~ I(pi * age)", train.assign(T=1, pi=2)).design
    for read, name in (design.apply, "pi"), (design.response, "T"):
        with pytest.raises(InputError, match=f"needs '{name}'"):
            read(train)
    assert_allclose(build("I(pi * age)").design.apply({"age": 1, "pi": 2}).x, np.pi)


def test_bs_warns_when_it_extrapolates(build):
    with pytest.warns(DataWarning, match=r"beyond its boundary knots.*row 1"):
        build("bs(age)").design.apply({"age": [60, 200]})


def test_status_coding_is_frozen(build):
    design = reload(build("age").design)
    assert str(design.response({"time": [3, 4, 5], "status": [1, 1, nan]})) == "3+ 4+ NA"
    assert str(design.response({"time": [3], "status": [True]})) == "3"
    with pytest.raises(InputError, match=r"0 in row 1.*1 for censored"):
        design.response({"time": [3, 4], "status": [1, 0]})


def test_causes_are_frozen(build):
    design = reload(build("Surv(time, arm) ~ age").design)
    y = design.response({"time": [3, 4], "arm": ["drug", "placebo"]})
    assert (y.cause.tolist(), y.causes) == ([2, 0], ("unused", "drug"))
    with pytest.raises(InputError, match="'other' in row 0"):
        design.response({"time": [3], "arm": ["other"]})


def test_constants_from_env_are_frozen_and_saved(build, train):
    env = {"breaks": np.array([-inf, 60, inf]), "chosen": ["a", None], "flag": True, "gap": nan}
    frame = build("cut(age, breaks) + I(g %in% chosen) + pmax(k * flag, gap, na.rm = TRUE)", env=env)
    env["breaks"][1] = 0
    for design in frame.design, reload(frame.design):
        assert_array_equal(design.apply(train.assign(flag=False), env=env).x, frame.x)


def test_row_vectors_from_env_must_be_supplied_again(build):
    design = build("z", env={"z": np.arange(18)}).design
    assert design.apply({"z": [5]}).x == 5
    assert design.apply({"other": [1]}, env={"z": [6]}).x == 6
    with pytest.raises(InputError, match="needs 'z'"):
        design.apply({"other": [1]})
    with pytest.raises(InputError, match="z in env has 18 rows"):
        design.apply({"other": [1]}, env={"z": np.arange(18)})


def test_functions_are_kept_in_memory_but_not_saved(build, train):
    env = {"twice": lambda x: 2 * x}
    frame = build("scale(twice(age))", env=env)
    for design in frame.design, copy.deepcopy(frame.design), reload(frame.design, env=env):
        assert_array_equal(design.apply(train).x, frame.x)
    for design in reload(frame.design), pickle.loads(pickle.dumps(frame.design)):
        assert design.names == ["scale(twice(age))"]
        assert_array_equal(design.apply(train, env=env).x, frame.x)
        with pytest.raises(InputError, match=r"twice\(\).*env="):
            design.apply(train)


@pytest.mark.parametrize(
    "formula",
    [
        "scale(meal.cal) * h + ns(age, 3) + sex",
        "poly(age, 2) + I(meal.cal > median(meal.cal)) + I(scale(k)^2)",
        "cut(meal.cal, 3)",
        "cut(age, quantile(age, 0:2 / 2), include.lowest = TRUE)",
    ],
)
def test_relearn_equals_a_fit_to_the_fold(build, train, formula):
    frame = build(formula)
    before, fold = frame.design.to_dict(), np.arange(2, len(frame.x), 2)
    expected = build(formula, train.iloc[frame.rows[fold]]).design.apply(train.iloc[frame.rows]).x
    assert_allclose(frame.relearnt(fold).x, expected, atol=1e-12)
    assert not np.allclose(expected, frame.x)
    assert frame.design.to_dict() == before


def test_relearn_keeps_levels_and_is_free_when_nothing_is_learnt(build, train):
    frame = build("factor(g) + log(age) + cut(age, c(0, 60, 99))")
    assert frame.relearnt([0, 1]) is frame
    frame = build("factor(g) + scale(age)")
    assert_array_equal(frame.relearnt(np.flatnonzero(train.g == "b")).x[:, :2], frame.x[:, :2])


def test_relearn_survives_a_narrow_fold(build, train):
    frame = build("scale(age >= 60) + ns(age, knots = 60) + bs(age)")
    assert np.isfinite(frame.relearnt(np.flatnonzero(train.age < 60)).x).all()


SAVED = {
    "formula": "Surv(time, status) ~ . + scale(x) + cut(x, at) + factor(k) + strata(s)",
    "dot": ["g"],
    "names": ["gb", "scale(x)", "cut(x, at)(1,Inf]", "factor(k)5"],
    "codings": {
        "g": {"kind": "factor", "levels": ["a", "b"], "contrast": "treatment", "base": 0, "empty": []},
        "cut(x, at)": {
            "kind": "factor",
            "levels": ["(-Inf,1]", "(1,Inf]"],
            "contrast": "treatment",
            "base": 0,
            "empty": [],
        },
        "factor(k)": {"kind": "factor", "levels": ["0", "5"], "contrast": "treatment", "base": 0, "empty": []},
        "strata(s)": {"kind": "factor", "levels": ["s=1", "s=2"], "contrast": "treatment", "base": 0, "empty": []},
    },
    "strata": ["s=1", "s=2"],
    "status": {"censored": 1, "levels": []},
    "left": {
        "columns": {"time": "number", "status": "number"},
        "constants": {},
        "numbers": {},
        "levels": {},
        "functions": [],
    },
    "right": {
        "columns": {"g": "text", "x": "number", "k": "number", "s": "number"},
        "constants": {"at": {"kind": "number", "values": ["-Inf", 1.0, "Inf"]}},
        "numbers": {"scale(x)": {"center": [2.0], "scale": [4.0]}},
        "levels": {"intervals of cut(x, at)": ["(-Inf,1]", "(1,Inf]"], "x in factor(k)": ["0", "5"], "s": ["1", "2"]},
        "functions": [],
    },
}
ROW = {"g": "b", "x": 10, "k": 0, "s": 2, "time": 3, "status": 1}


def test_the_saved_format_stays_readable():
    design = Design.from_dict(SAVED)
    rows = design.apply(ROW)
    assert (rows.x.tolist(), rows.strata.codes.tolist(), str(design.response(ROW))) == ([[1, 2, 1, 0]], [1], "3+")
    assert design.to_dict() == SAVED


def damaged(value):
    """Every copy of `value` that has one part replaced or left out."""
    yield from (None, "x", -1, 10**400, nan, True, [], {}, [[]], ["x"], [1.0, 2.0])
    if isinstance(value, dict):
        for key, part in value.items():
            yield {other: value[other] for other in value if other != key}
            yield from ({**value, key: changed} for changed in damaged(part))
    elif isinstance(value, list) and value:
        yield value[1:]
        yield from ([changed, *value[1:]] for changed in damaged(value[0]))


def test_damage_gives_an_input_error_or_a_usable_design():
    refused = []
    for state in damaged(SAVED):
        try:
            design = Design.from_dict(state)
        except InputError as error:
            refused.append(str(error))
            continue
        with suppress(InputError):
            assert design.apply(ROW).x.shape == (1, 4)
            assert len(design.response(ROW)) == 1
    assert refused and all(message.startswith("the saved design is not valid") for message in refused)


@pytest.mark.parametrize("part", ["numbers", "levels", "constants", "columns"])
def test_lost_state_is_noticed_on_loading(part):
    with pytest.raises(InputError, match=r"no.* record"):
        Design.from_dict({**SAVED, "right": {**SAVED["right"], part: {}}})


@pytest.mark.parametrize("level", ["a", "c"])
def test_a_declared_level_without_rows_is_unseen(level):
    d = pd.DataFrame({"t": [1, 2, 3, 4], "g": pd.Categorical(list("abcd"))})
    design = model_frame("Surv(t) ~ g", d, fitter="test", subset=d["g"] != level).design
    for each in (design, Design.from_dict(design.to_dict())):
        assert each.apply(d[d["g"] != level]).complete.all()
        with pytest.raises(InputError, match=f"g has the level '{level}'.*did not see"):
            each.apply(d)


@pytest.mark.parametrize("argument", ["weights", "subset"])
def test_a_series_in_another_order_is_ambiguous(argument):
    d = pd.DataFrame({"t": [1, 2, 3], "x": [3, 1, 2]})
    with pytest.raises(InputError, match=f"{argument}.*another order"):
        model_frame("Surv(t) ~ x", d.sort_values("x"), fitter="test", **{argument: d["x"] > 1})
