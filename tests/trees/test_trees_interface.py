"""What survtree and survforest share: invariances, refusals and saved files."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from simulation import simulate

import survstat as ss
from survstat.results import archive

F = "Surv(time, status) ~ karno + celltype + age"
TIMES = np.array([10.5, 50.5, 200.5])
each_fitter = pytest.mark.parametrize(
    "fitter", [ss.survtree, partial(ss.survforest, n_trees=20)], ids=["tree", "forest"]
)
each_split = pytest.mark.parametrize("split", ["logrank", "kl"])


@each_fitter
@each_split
def test_row_order_and_units_do_not_matter(fitter, split, veteran):
    want = fitter(F, veteran, split, weights="trt").curves(veteran).survival(TIMES)
    changed = veteran.assign(time=veteran["time"] / 365.25, age=np.exp(veteran["age"] / 9), trt=veteran["trt"] * 1e-9)
    fit = fitter(F, changed.sample(frac=1, random_state=0), split, weights="trt")
    assert_allclose(fit.curves(changed).survival(TIMES / 365.25), want, atol=1e-6)


@each_fitter
@each_split
def test_no_covariates_and_no_rows(fitter, split, veteran):
    fit = fitter("Surv(time, status) ~ 1", veteran, split)
    assert abs(fit.curves().median()[0] - 80) < 20 and str(fit) and fit.plot()
    assert fitter(F, veteran, split).curves(veteran[:0]).survival(TIMES).shape == (0, 3)


@each_fitter
@pytest.mark.parametrize(
    "formula, options, message",
    [
        ("Surv(time, status, type='left') ~ age", {}, "left-censored"),
        ("Surv(time, time + 1, type='interval2') ~ age", {}, "interval-censored"),
        ("Surv(time, status * 0) ~ age", {}, "no events"),
        (F + " + strata(trt)", {}, "strata"),
        (F + " + offset(trt)", {}, "offset"),
        (F, {"split": "gini"}, "split"),
        (F, {"min_leaf": 0}, "min_leaf"),
        (F, {"max_depth": 1.5}, "max_depth"),
        (F, {"max_time": 2000}, "max_time"),
        (F, {"split": "kl", "max_time": 100}, "max_time"),
        (F, {"split": "kl", "crossing": 1}, "crossing"),
    ],
)
def test_refusals(fitter, formula, options, message, veteran):
    with pytest.raises(ss.InputError, match=message):
        fitter(formula, veteran, **options)


@pytest.mark.parametrize(
    "fitter, name, value",
    [(ss.survforest, *pair) for pair in (("mtry", 4), ("n_trees", 0), ("oblique", 2), ("n_cuts", 0))]
    + [(ss.survforest, "sample_fraction", value) for value in (0, 1, 2)]
    + [(ss.survtree, *pair) for pair in (("penalty", "aic"), ("penalty", -1), ("smoothing", -1))],
)
def test_bad_options(fitter, name, value, veteran):
    with pytest.raises(ss.InputError, match=name):
        fitter(F, veteran, **{name: value})


@each_fitter
@each_split
def test_round_trip(fitter, split, tmp_path):
    formula, d = simulate(300, "entry")
    d["event"] = pd.Categorical.from_codes(d["event"] * (1 + (d["noise"] > 0)), ["censored", "x", "y"])
    d["b"] = pd.qcut(d["b"], 5, labels=list("pqrst")).astype(str)
    fit = fitter(formula, d, split, min_leaf=20)
    fit.save(tmp_path / "a")
    ss.load(tmp_path / "a").save(tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    for copy in (ss.load(tmp_path / "a"), pickle.loads(pickle.dumps(fit))):
        assert str(copy) == str(fit) and copy.predict(d, "risk").equals(fit.predict(d, "risk"))
        assert_array_equal(copy.curves(d).incidence([3, 9], "y"), fit.curves(d).incidence([3, 9], "y"))
    assert copy.plot()


@each_fitter
def test_a_damaged_file_is_refused_or_harmless(fitter, veteran, tmp_path):
    fitter(F, veteran, min_leaf=15).save(path := tmp_path / "fit")
    document, arrays = archive.read(path)
    del document["arrays"]
    random, refused = np.random.default_rng(0), 0
    for name, array in arrays.items():
        changes = [array[:-1], array[None], np.zeros(0), np.array(1.0)]
        for value in (np.nan, -2, -1, 0, 3, 1e9) if array.size else ():
            changes.append(array.copy())
            changes[-1].flat[random.integers(array.size)] = value
        for changed in changes:
            archive.write(path, document, arrays | {name: changed})
            try:
                fit = ss.load(path)
            except ss.ModelFileError:
                refused += 1
                continue
            survival = fit.curves(veteran).survival(TIMES)
            assert ((survival >= 0) & (survival <= 1)).all() and fit.summary().facts
    assert refused > 5 * len(arrays)


def test_only_compact_arrays_need_the_second_version(tmp_path):
    for dtype, version in ((float, 1), (np.int64, 1), (np.int32, 2), (np.uint16, 2), (np.float32, 2)):
        archive.write(tmp_path / "file", {}, {"a": np.arange(3, dtype=dtype)})
        document, arrays = archive.read(tmp_path / "file")
        assert document["version"] == version and arrays["a"].dtype == float and list(arrays["a"]) == [0, 1, 2]
