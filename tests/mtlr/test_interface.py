"""mtlr's arguments, fields and errors, and what must not change its result."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import FrozenInstanceError

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from simulation import simulate
from threadpoolctl import threadpool_info

import survstat as ss

F = "Surv(time, status) ~ karno + celltype"


def curves(data, formula=F, **options):
    return ss.mtlr(formula, data, **options).curves(data).survival([30, 100, 200])


def test_fields(lung):
    fit = ss.mtlr("Surv(time, status) ~ age + factor(sex) + meal.cal", lung, nintervals=3, C1=0.5)
    used = lung.dropna(subset="meal.cal")
    assert (fit.n, fit.nevent, fit.C1) == (len(used), (used["status"] == 2).sum(), 0.5)
    assert fit.call == 'mtlr("Surv(time, status) ~ age + factor(sex) + meal.cal", data, nintervals=3, C1=0.5)'
    assert fit.terms == ["age", "factor(sex)", "meal.cal"] and fit.xlevels == {"factor(sex)": ["1", "2"]}
    assert_allclose(fit.scale.loc["meal.cal"], [used["meal.cal"].mean(), used["meal.cal"].std()])
    assert fit.x.index.equals(used.index) and fit.y.shape == (5, len(used))
    assert_array_equal(fit.response.time, used["time"])
    assert ss.mtlr("Surv(time, status) ~ age", lung, normalize=False).scale is None


def test_arguments_come_in_rs_order(veteran):
    by_position = ss.mtlr(F, veteran, None, 3, False, 0.1, True, True, None, 1e-9, 100, -9, 9)
    by_name = ss.mtlr(F, veteran, nintervals=3, normalize=False, C1=0.1, threshold=1e-9, maxit=100, lower=-9, upper=9)
    assert by_position.call == by_name.call


def test_a_fit_is_read_only(veteran):
    fit = ss.mtlr(F, veteran)
    before = fit.predict()
    for table in (fit.weight_matrix, fit.x, fit.scale):
        table.iloc[:] = 0
    veteran["karno"] = 0
    with pytest.raises(FrozenInstanceError):
        fit.C1 = 2
    with pytest.raises(ValueError, match="read-only"):
        pickle.loads(pickle.dumps(fit)).time_points[0] = 1
    pd.testing.assert_frame_equal(fit.predict(), before)


def test_the_callers_data_is_untouched(lung):
    points, copy = np.array([300.0, 100]), lung.copy()
    ss.mtlr("Surv(time, status) ~ .", lung, time_points=points, weights="age").predict(lung)
    pd.testing.assert_frame_equal(lung, copy)
    assert points.tolist() == [300, 100] and points.flags.writeable


@pytest.mark.parametrize(
    "change",
    [
        lambda d: d.convert_dtypes(),
        lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
        lambda d: d.astype({"celltype": "category", "status": bool, "karno": object}),
        lambda d: d.assign(status=d["status"] + 1, time=pd.to_timedelta(d["time"], unit="D")),
        lambda d: d.assign(karno=d["karno"] * 1e-8 + 1),
        lambda d: d.set_axis(["same"] * len(d)),
        lambda d: d.to_dict("list"),
        lambda d: pl.DataFrame(d.to_dict("list")),
    ],
)
def test_the_form_of_the_data_does_not_matter(veteran, change):
    assert_allclose(curves(change(veteran)), curves(veteran), atol=1e-6)


def test_row_order_time_unit_and_empty_rows_do_not_matter(veteran):
    changed = veteran.sample(frac=1, random_state=0).reindex([-1, *range(137), -2])
    fit = ss.mtlr(F, changed.assign(time=changed["time"] / 365.25))
    assert_allclose(fit.curves(veteran).survival(np.array([30, 100, 200]) / 365.25), curves(veteran), atol=1e-8)
    assert fit.counts.missing == 2


def test_threads_do_not_change_a_bit():
    formula, d = simulate(8000)
    before = threadpool_info()
    with ThreadPoolExecutor(3) as pool:
        fits = list(pool.map(lambda n_jobs: ss.mtlr(formula, d, n_jobs=n_jobs), [1, 2, 5]))
    assert_array_equal(fits[0].weight_matrix, fits[1].weight_matrix)
    assert_array_equal(fits[0].weight_matrix, fits[2].weight_matrix)
    assert threadpool_info() == before


def test_whole_weights_equal_repeated_rows(veteran):
    d, options = veteran.assign(w=np.arange(137) % 4), {"time_points": [20, 60, 150], "normalize": False, "C1": 1}
    weighted, repeated = ss.mtlr(F, d, weights="w", **options), ss.mtlr(F, d.loc[d.index.repeat(d["w"])], **options)
    assert_allclose(weighted.weight_matrix, repeated.weight_matrix, atol=1e-4)
    assert_allclose([weighted.loglik, weighted.concordance.c], [repeated.loglik, repeated.concordance.c], rtol=1e-5)
    assert weighted.counts.zero_weight == 35


def test_only_the_ratios_of_weights_matter(veteran):
    w = np.random.default_rng(0).uniform(0.1, 5, 137)
    assert_allclose(curves(veteran, weights=w * 1e9), curves(veteran, weights=w), atol=1e-8)
    assert_allclose(curves(veteran, weights=np.full(137, 0.3)), curves(veteran), atol=1e-8)
    assert_allclose(curves(veteran[::-1], weights=w[::-1])[::-1], curves(veteran, weights=w), atol=1e-8)


def test_weights_shape_the_grid_and_the_normalisation(veteran):
    w = np.where(veteran["time"] > 100, 20, 1)
    weighted, repeated = (
        ss.mtlr(F, veteran, nintervals=3, weights=w),
        ss.mtlr(F, veteran.loc[veteran.index.repeat(w)], nintervals=3),
    )
    assert_allclose(weighted.time_points, repeated.time_points, rtol=0.05)
    assert_allclose(weighted.scale, repeated.scale, rtol=0.005)


def test_subset(veteran):
    assert_allclose(curves(veteran, subset=veteran["age"] > 50)[veteran["age"] > 50], curves(veteran.query("age > 50")))


@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize("bound", [15, 0.2])
def test_a_constant_column_gets_zero_weights(veteran, normalize, bound):
    d, options = veteran.assign(same=0.1), {"normalize": normalize, "lower": -bound, "upper": bound}
    with pytest.warns(ss.DataWarning, match="same"):
        fit = ss.mtlr("Surv(time, status) ~ trt + same + karno", d, **options)
    assert (fit.weight_matrix["same"] == 0).all() and fit.summary().features.loc["same", "direction"] == "none"
    without = curves(d, "Surv(time, status) ~ trt + karno", **options)
    assert_allclose(fit.curves(d.assign(same=50)).survival([30, 100, 200]), without, atol=1e-4)


def test_seed_weights_are_the_starting_point(veteran):
    fit = ss.mtlr(F, veteran, nintervals=5, C1=1, threshold=1e-14)
    for seed in (fit.weight_matrix, fit.weight_matrix.to_numpy().ravel(order="F")):
        again = ss.mtlr(F, veteran, nintervals=5, C1=1, seed_weights=seed, maxit=0)
        assert again.converged
        assert_allclose(again.weight_matrix, fit.weight_matrix, atol=1e-12)


def test_seed_weights_match_the_grid_that_was_asked_for(visits):
    with pytest.warns(ss.ConvergenceWarning):
        fit = ss.mtlr(
            "Surv(t1, t2, type='interval2') ~ x", visits, [4, 8], C1=1, seed_weights=[1, 2, 0.3, 0.4], maxit=0
        )
    assert_allclose(fit.weight_matrix, [[1, 0.3], [2, 0.4], [0, 0], [0, 0], [0, 0], [0, 0]], atol=1e-12)


def test_time_points_may_be_unsorted_repeated_or_timedeltas(veteran):
    for points in (
        [100, 30, 100],
        pd.to_timedelta([30, 100], unit="D"),
        [pd.Timedelta(days=30), pd.Timedelta(days=100)],
    ):
        assert ss.mtlr(F, veteran, time_points=points).time_points.tolist() == [30, 100]


def test_the_iteration_limit_is_reported(veteran):
    with pytest.warns(ss.ConvergenceWarning, match="maxit=2") as caught:
        fit = ss.mtlr(F, veteran, C1=0.001, maxit=2)
    assert not fit.converged and fit.iterations == 2 and "NO" in str(fit.summary()) and "not converge" in str(fit)
    assert caught[0].filename == __file__


def test_a_feature_called_bias(veteran):
    fit = ss.mtlr("Surv(time, status) ~ Bias", veteran.rename(columns={"karno": "Bias"}))
    assert list(fit.weight_matrix) == ["Bias", "`Bias`"]


@pytest.mark.parametrize(
    ("change", "formula", "named"),
    [
        (lambda d: d[:0], F, "no rows"),
        (lambda d: d.assign(status=0), F, "no events.*status"),
        (lambda d: d.assign(time=d["time"].where(d.index != 5, -2)), F, "time is negative.*row 5"),
        (lambda d: d.assign(start=-1), "Surv(start, time, status) ~ karno", "entry.*negative"),
        (lambda d: d.assign(end=d["time"] - 1), "Surv(time, end, type='interval2') ~ karno", "end"),
        (lambda d: d.assign(time=0), F, "time_points"),
        (lambda d: d.assign(status=np.arange(137) % 3), F, "status"),
        (lambda d: d.assign(karno=d["karno"].replace(60, np.inf)), F, "karno"),
        (lambda d: d.assign(karno=d["karno"] * 1e200), F, "karno"),
        (lambda d: d, "Surv(time, status) ~ karnoo", "karnoo"),
        (lambda d: d, "Surv(time, status) ~ karno + strata(trt)", "strata"),
        (lambda d: d, "Surv(time, status) ~ karno + cluster(trt)", "cluster"),
        (lambda d: d, "Surv(time, status) ~ karno + offset(age)", "offset"),
    ],
)
def test_bad_data_is_named(veteran, change, formula, named):
    with pytest.raises(ss.InputError, match=named):
        ss.mtlr(formula, change(veteran))


@pytest.mark.parametrize(
    "options",
    [
        {"C1": -1},
        {"C1": np.nan},
        {"C1": [1, 2]},
        {"nintervals": 2.5},
        {"nintervals": 10**9},
        {"time_points": []},
        {"time_points": [1, np.inf]},
        {"time_points": [-1, 5]},
        {"time_points": ["a"]},
        {"time_points": np.arange(6000)},
        {"threshold": 0},
        {"maxit": -1},
        {"lower": 20},
        {"normalize": "no"},
        {"seed_weights": np.zeros(7), "nintervals": 3},
        {"n_jobs": 0},
        {"weights": -np.ones(137)},
    ],
    ids=lambda options: next(iter(options)),
)
def test_bad_arguments_are_named(veteran, options):
    with pytest.raises(ss.InputError, match=next(iter(options))):
        ss.mtlr(F, veteran, **options)


def test_too_many_weights_are_refused():
    d = pd.DataFrame(np.eye(3, 5000)).add_prefix("x").assign(t=[1, 2, 3])
    with pytest.raises(ss.InputError, match="limit"):
        ss.mtlr("Surv(t) ~ .", d, time_points=np.arange(1, 4500))


def test_r_compatible_refuses_delayed_entry():
    with pytest.raises(ss.InputError, match="delayed entry"):
        ss.mtlr(*simulate(50, "entry"), r_compatible=True)


def test_a_fit_imports_nothing_heavy():
    code = (
        "import sys, survstat as ss; ss.mtlr('Surv(time, status) ~ .', ss.datasets.load('veteran')).predict();"
        "print([m for m in ('matplotlib', 'statsmodels', 'scipy.stats', 'formulaic', 'tqdm') if m in sys.modules])"
    )
    assert subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True).stdout.strip() == "[]"
