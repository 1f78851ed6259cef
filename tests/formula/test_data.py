"""Frames and dtypes of every sort, and the choice of rows."""

import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

from survstat._util.errors import DataWarning, FormulaError, InputError
from survstat.formula import model_frame


def to_polars(data):
    return pl.DataFrame({name: [None if pd.isna(v) else v for v in column] for name, column in data.items()})


FORMS = {
    "nullable": lambda d: d.convert_dtypes(),
    "arrow": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "string": lambda d: d.astype({"g": "string[python]", "h": "string[pyarrow]"}),
    "dictionary": lambda d: d.assign(
        h=pd.arrays.ArrowExtensionArray(pa.array(d.h, from_pandas=True).dictionary_encode())
    ),
    "category": lambda d: d.astype({"g": "category", "h": "category"}),
    "object": lambda d: d.astype(object),
    "decimal": lambda d: d.assign(age=[Decimal(int(age)) for age in d.age]),
    "narrow": lambda d: d.astype({"age": "uint8", "meal.cal": "float32"}),
    "sparse": lambda d: d.astype({"k": pd.SparseDtype("int64", 0)}),
    "unmasked NaN": lambda d: d.assign(
        **{"meal.cal": pd.arrays.FloatingArray(d["meal.cal"].to_numpy(), np.zeros(18, bool))}
    ),
    "timedelta": lambda d: d.assign(age=pd.to_timedelta(d.age, unit="D")),
    "date": lambda d: d.assign(age=pd.to_datetime(d.age, unit="D")),
    "zoned date": lambda d: d.assign(age=pd.to_datetime(d.age, unit="D", utc=True)),
    "date objects": lambda d: d.assign(age=pd.to_datetime(d.age, unit="D").dt.date),
    "repeated index": lambda d: d.set_axis([7] * 18),
    "lists": lambda d: d.to_dict("list"),
    "arrays": lambda d: {name: column.to_numpy() for name, column in d.items()},
    "polars": to_polars,
    "polars NaN": lambda d: to_polars(d).with_columns(pl.col("meal.cal").fill_null(nan)),
    "polars categories": lambda d: to_polars(d).cast({"g": pl.Categorical, "h": pl.Enum(["u", "v"])}),
    "polars date": lambda d: to_polars(d).cast({"age": pl.Date, "k": pl.Decimal(9, 2)}),
}


@pytest.mark.parametrize("formula", [".", "age + meal.cal", "g * age + h + b + log(meal.cal) + factor(k)"])
@pytest.mark.parametrize("form", FORMS)
def test_same_data_in_another_form(build, train, formula, form):
    data = train.drop(columns=["stage", "arm"])
    expected, other = build(formula, data), FORMS[form](data)
    frame = build(formula, other)
    assert frame.design.names == expected.design.names
    assert_array_equal(frame.rows, expected.rows)
    assert_allclose(frame.x, expected.x)
    assert_allclose(frame.design.apply(other).x, expected.design.apply(data).x)
    assert str(frame.y) == str(expected.y)


@pytest.mark.parametrize("form", ["nullable", "arrays", "repeated index"])
def test_long_tables_agree_with_short_ones(build, train, form):
    data = train.drop(columns=["stage", "arm"])
    long = pd.concat([FORMS[form](data) if form == "nullable" else data] * 700)
    frame = build(".", FORMS[form](long) if form == "arrays" else long)
    assert_array_equal(frame.x, np.tile(build(".", data).x, (700, 1)))


def test_text_is_sorted_as_in_an_english_locale(build, train):
    levels = ["_x", "<5", ">5", "10", "9", "a", "A", "a b", "a-b", "ab", "b", "B", "drug", "éa", "eb", "Placebo", "Zoo"]
    design = build("g", train.assign(g=[*levels[::-1], "a"])).design
    assert design.xlevels == {"g": levels}
    assert design.references == {"g": "_x"}


def test_levels_may_be_spelled_in_any_way(build, train):
    assert build("g", train.assign(g=pd.Categorical(["", "__b", "__c"] * 6))).design.names == ["g__b", "g__c"]
    assert build("factor(k)", train.assign(k=[0.5, 1.0, 1e5] * 6)).design.names == ["factor(k)1", "factor(k)100000"]


def test_level_seen_only_in_dropped_rows(build, train):
    data = train.assign(g=train.g.where(train["meal.cal"].notna(), "z"))
    assert build("meal.cal + factor(g)", data).design.names[-1] == "factor(g)z"
    frame = build("meal.cal + g", data)
    assert frame.design.names == ["meal.cal", "gb", "gc"]
    assert_array_equal(np.flatnonzero(frame.design.apply(data).complete), frame.rows)


def test_numbers_as_text_get_a_warning(build, train):
    with pytest.warns(DataWarning, match="k is text that looks like numbers"):
        assert build("k", train.astype({"k": str})).design.names == ["k10", "k5"]


def test_long_identifiers_stay_distinct(build, train):
    frame = build(
        ". + cluster(id)", train[["time", "status", "age", "sex", "k", "a b"]].assign(id=2**60 + np.arange(18))
    )
    assert len(frame.cluster.levels) == 18


@pytest.mark.parametrize("low", [0, 2**60])
def test_integers_may_be_big_endian(build, train, low):
    data = {"time": train.time, "status": train.status, "k": (low + np.arange(18) % 3 * 100).astype(">i8")}
    assert_array_equal(build("factor(k)", data).x, np.tile(np.eye(3)[:, 1:], (6, 1)))


def test_column_labels_need_not_be_text(build, train):
    data = train[["time", "status", "age", "k"]].rename(columns={"age": 0, "k": 1})
    assert build(".", data).design.names == ["0", "1"]
    assert_array_equal(build("log(`0`)", data).x[:, 0], np.log(train.age))


def test_unused_columns_may_hold_anything(build, train):
    data = pd.concat([train[["time", "status", "age"]].assign(junk=[[1]] * 17 + [None]), train.k, train.k], axis=1)
    assert build("age", data).n_missing == 0
    assert build("age - junk", data).n_missing == 1


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("formula", [".", "d + b + c + a", "a", ". + offset(a)"])
@pytest.mark.parametrize("as_dict", [False, True])
def test_results_do_not_share_memory_with_the_data(build, as_dict, formula, order):
    values = np.ones((5, 7), order=order)
    values[:, 3:] = np.arange(20).reshape(5, 4)
    data = pd.DataFrame(values, columns=["time", "status", "w", *"abcd"], copy=False)
    data = dict(zip(data, values.T, strict=True)) if as_dict else data
    frame = build(formula, data, weights="w")
    new = frame.design.apply(data)
    for array in frame.x, frame.y.lower, frame.weights, frame.offset, new.x, new.offset:
        assert not np.shares_memory(array, values)
    for x in frame.x, new.x:
        assert_array_equal(x.T, [data[name] for name in frame.design.names])
        assert x.flags.f_contiguous and x.flags.writeable
    assert values.flags.writeable


def test_rows_are_dropped_by_position_and_counted(build, train):
    data = train.set_axis(list("xy") * 9).assign(w=[0, 0, nan, *[2] * 15])
    frame = build("meal.cal + cluster(h)", data, weights="w")
    assert frame.rows.tolist() == [3, 5, 6, 7, 8, 9, *range(11, 18)]
    assert (frame.n_missing, frame.n_zero_weight) == (4, 1)
    assert frame.index.equals(data.index[frame.rows])
    assert frame.weights.tolist() == [2] * 13
    assert [frame.cluster.levels[code] for code in frame.cluster.codes] == train.h[frame.rows].tolist()


def test_missing_response_drops_rows_even_with_no_covariates(build, train):
    frame = build("Surv(time, status == 2) ~ 1", train.assign(status=train.status.where(train.index > 2)))
    assert frame.x.shape == (15, 0) and frame.n_missing == 3


def test_open_ends_of_intervals_are_not_missing(build):
    data = {"t1": [nan, 4, 7, nan], "t2": [14, nan, 10, nan], "x": [1, 2, 3, 4]}
    frame = build("Surv(t1, t2, type='interval2') ~ .", data)
    assert (str(frame.y), frame.design.names, frame.y.time_name) == ("14- 4+ [7, 10]", ["x"], "t1, t2")


def test_entry_in_a_formula(build, train):
    assert_array_equal(build("Surv(time, status, entry = sex) ~ age").y.entry, train.sex)
    assert build("Surv(0, time, status) ~ age").y.type == "counting"


def test_subset(build, train):
    whole = build("scale(age)")
    mask = (train.status == 1).to_numpy()
    for subset in mask, mask.tolist(), "censored", np.flatnonzero(mask), pd.array(np.where(mask, True, None)):
        frame = build("scale(age)", train.assign(censored=mask.astype(int)), subset=subset)
        assert_array_equal(frame.x, whole.x[mask])
        assert not frame.y.event.any()  # the status was coded before the rows were chosen
    frame = build("meal.cal", subset=[3, 1, 3, 0])
    assert (frame.rows.tolist(), frame.n_missing) == ([3, 3, 0], 1)


def test_subset_can_leave_out_faulty_rows(build, train):
    data = train.assign(start=[999, *[0] * 17], age=[inf, *train.age[1:]], w=[-1, *[1] * 17])
    assert len(build("Surv(start, time, status) ~ ns(age, 2)", data, weights="w", subset=range(1, 18)).x) == 17


def test_strata_have_only_the_levels_in_use(build, train):
    strata = build("age + strata(g)", subset=train.g != "a").strata
    assert strata.levels == ("b", "c") and set(strata.codes) == {0, 1}
    assert build("age + strata(g)", subset=train.g == "a").strata.levels == ("a",)


@pytest.mark.parametrize("special", ["strata(sex)", "age:survival::strata(sex)", "cluster(sex)", "offset(sex)"])
def test_a_special_that_the_fitter_lacks_is_refused(train, special):
    with pytest.raises(FormulaError, match=rf"mtlr does not support .*{special.split(':')[-1][:6]}"):
        model_frame(f"Surv(time, status) ~ age + {special}", train, fitter="mtlr")


@pytest.mark.parametrize(
    ("change", "formula", "message"),
    [
        (lambda d: d[:0], "age", "no rows"),
        (lambda d: d.assign(age=nan), ".", "every row is missing age"),
        (lambda d: d.assign(time=None), "age", r"every row is missing Surv\(time, status\)"),
        (lambda d: d.assign(age=[nan, 1] * 9, k=[1, nan] * 9), "age + k", r"age \(50%\), k \(50%\)"),
        (lambda d: d.assign(age=np.where(d.index == 12, inf, d.age)), ".", "age is infinite in row 12;"),
        (lambda d: d.assign(age=np.where(d.index == 3, -inf, d.age)), "bs(age)", r"bs\(age\)1 is infinite in row 3"),
        (lambda d: d.assign(k=[1, 0] * 9).set_axis(list("pq") * 9), "log(k)", r"log\(k\).*row 1 \(index q\)"),
        (lambda d: d.assign(k=[1, 0] * 9), "offset(log(k))", "offset.*row 1"),
        (lambda d: d.assign(k=1e200), "k:I(k)", r"k:I\(k\) is infinite"),
        (lambda d: d.assign(status=[0, 1, 2] * 6), "age", "status.*0, 1, 2"),
        (lambda d: d.assign(g="a"), "g", "g has only one level"),
        (lambda d: d.assign(age=[*range(17), "n/a"]), "age", "age holds.*'n/a' in row 17"),
        (lambda d: d.assign(age=[[1]] * 18), "age", "age must hold"),
        (lambda d: d.assign(age=1j), ".", "age must hold"),
        (lambda d: pd.concat([d, d.age], axis=1), ".", "more than one column named 'age'"),
        (lambda d: d.rename(columns={"age": "Age "}), "age", "did you mean 'Age '"),
        (lambda d: d.to_numpy(), "age", "DataFrame"),
        (lambda d: d.to_dict(), "age", "is a dict"),
        (lambda d: {**d, "k": [1, 2]}, "age", "'k' of data has 2 values"),
    ],
)
def test_bad_data_is_named(build, train, change, formula, message):
    with pytest.raises(InputError, match=message):
        build(formula, change(train))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "wt"}, "weights is 'wt'"),
        ({"weights": "g"}, r"weights \(g\) must be numbers"),
        ({"weights": [1, 2]}, "weights has 2 values"),
        ({"weights": 2}, "single value"),
        ({"weights": [1, -1] * 9}, "-1 in row 1"),
        ({"weights": [inf] * 18}, "Inf in row 0"),
        ({"weights": [0] * 18}, "weights is zero"),
        ({"weights": [nan] * 18}, "missing weights"),
        ({"subset": [True]}, "subset has 1 values"),
        ({"subset": [False] * 18}, "subset chooses no rows"),
        ({"subset": []}, "subset chooses no rows"),
        ({"subset": [-1]}, "position -1"),
        ({"subset": [18]}, "position 18"),
        ({"subset": [0, 1] * 9}, "astype"),
        ({"subset": "age"}, "TRUE/FALSE"),
        ({"env": [1]}, "env must be a dict"),
    ],
)
def test_bad_arguments_are_named(build, options, message):
    with pytest.raises(InputError, match=message):
        build("age", **options)


def test_design_keeps_no_rows(build, train):
    data = pd.concat([train] * 100, ignore_index=True).assign(id=lambda d: [f"patient {i}" for i in d.index])
    env = {"z": np.arange(1800.0), "unused": np.zeros(10_000)}
    design = build("ns(age, 3) + scale(z) + g + cluster(factor(id)) - factor(id)", data, env=env).design
    assert len(pickle.dumps(design)) < 4000
    assert design.variables == ["age", "z", "g"]
