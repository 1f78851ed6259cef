"""coxph on cases with a known answer, on awkward data, and as a user meets it."""

import pickle
import tracemalloc
from math import lgamma

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import survstat as ss
from survstat.formula.call import Function
from survstat.formula.functions import FUNCTIONS
from survstat.linear.penalty import TermPenalty
from survstat.results import archive

F = "Surv(time, status) ~ karno + celltype + age"


def simulated(n, seed=0):
    """The hazard is exp(a - b / 2)."""
    rng = np.random.default_rng(seed)
    d = pd.DataFrame(rng.normal(size=(n, 3)), columns=["a", "b", "noise"])
    true, stop = rng.exponential(size=n) / np.exp(d.a - d.b / 2), rng.exponential(3, n)
    return d.assign(time=np.minimum(true, stop), status=true <= stop)


def test_three_rows_by_hand():
    # The likelihood is r / (2r + 1) / (r + 1), which is highest at r^2 = 1 / 2.
    fit, r = ss.coxph("Surv(t, e) ~ x", {"t": [1, 2, 3], "e": [1, 1, 0], "x": [1, 0, 1]}), 0.5**0.5
    assert fit.coef["x"] == pytest.approx(np.log(r))
    assert fit.se["x"] == pytest.approx((2 * r / (2 * r + 1) ** 2 + r / (r + 1) ** 2) ** -0.5, rel=1e-5)
    assert_allclose(ss.basehaz(fit)["hazard"], np.cumsum([1 / (2 * r + 1), 1 / (r + 1), 0]))


def test_exact_ties_on_matched_pairs_give_the_discordant_ratio():
    exposed = np.array([[1, 0]] * 30 + [[0, 1]] * 10 + [[1, 1]] * 5).ravel()
    d = pd.DataFrame({"t": 1, "case": [1, 0] * 45, "x": exposed, "pair": np.arange(90) // 2})
    assert ss.coxph("Surv(t, case) ~ x + strata(pair)", d, ties="exact").coef["x"] == pytest.approx(np.log(3))


def test_exact_ties_in_sets_too_many_for_floating_point():
    d = simulated(2000).assign(status=lambda d: d.time.rank() <= 800, time=1)
    fit = ss.coxph("Surv(time, status) ~ a", d, ties="exact")
    assert fit.converged and fit.null_loglik == pytest.approx(lgamma(801) + lgamma(1201) - lgamma(2001))
    with pytest.raises(ss.InputError, match="limit"):
        ss.coxph("Surv(time, status) ~ a", simulated(30_000).assign(time=1), ties="exact")


def test_it_learns_whatever_the_threads_and_the_order():
    d = simulated(60_000).assign(rare=lambda d: d.index.isin([5, 17, 4001, 4002, 4003]))
    fit, single = (ss.coxph("Surv(time, status) ~ .", d, n_jobs=jobs) for jobs in (3, 1))
    assert fit.converged and (abs(fit.coef - [1, -0.5, 0, 0]) < 3 * fit.se).all()
    assert fit.coef.equals(single.coef) and fit.vcov.equals(single.vcov)
    assert_allclose(ss.coxph(fit.formula, d[::-1]).coef, fit.coef, atol=1e-7)
    assert_allclose(fit.curves(d[:1].assign(a=0, b=0, noise=0)).survival([1]), np.exp(-1), atol=0.01)


def test_splitting_follow_up_changes_nothing(veteran):
    split = ss.survsplit("Surv(time, status) ~ .", veteran, [10, 30, 100.5], id="id")
    whole = ss.coxph(F, veteran, robust=True)
    fit = ss.coxph("Surv(tstart, time, status) ~ karno + celltype + age + cluster(id)", split)
    assert_allclose(fit.vcov, whole.vcov, rtol=1e-5)
    assert_allclose(fit.residuals("dfbeta", collapse=True), whole.residuals("dfbeta"), atol=1e-6)
    path, fixed = fit.curves(split[split.id == 1], id="id"), whole.curves(veteran[1:2])
    assert_allclose(path.bands([5, 50, 400]), fixed.bands([5, 50, 400]), rtol=1e-4)
    assert_allclose(fit.predict(split, "expected").groupby(split.id).sum(), whole.predict(veteran, "expected"), 1e-5)


@pytest.mark.parametrize("trend", [1e3, -1e3, 1e5])
def test_a_trend_common_to_everyone_at_risk_changes_nothing(veteran, trend):
    split = ss.survsplit("Surv(time, status) ~ karno", veteran, [10, 30, 100], episode="k")
    fit = ss.coxph(f"Surv(tstart, time, status) ~ I(karno + {trend} * k)", split)
    plain = ss.coxph("Surv(time, status) ~ karno", veteran)
    assert_allclose([fit.coef, fit.se], [plain.coef, plain.se], rtol=1e-5)


def test_shifts_and_units_change_nothing(veteran):
    far = veteran.assign(karno=veteran.karno + 1e6, age=veteran.age * 1e-8)
    near, fit = ss.coxph(F, veteran), ss.coxph(F, far)
    assert_allclose(fit.curves(far).bands([50]), near.curves(veteran).bands([50]), rtol=1e-6)
    assert_allclose(ss.cox_zph(fit).table, ss.cox_zph(near).table, rtol=1e-5)


def test_an_outlier_that_fails_first_has_no_say():
    d = simulated(300)
    fit = ss.coxph("Surv(time, status) ~ a + b", pd.concat([d, d[:1].assign(a=1e4, time=0, status=True)]))
    plain = ss.coxph(fit.formula, d)
    assert_allclose(fit.coef, plain.coef, rtol=1e-5)
    assert_allclose(fit.curves(d[:3]).survival([0.5]), plain.curves(d[:3]).survival([0.5]), rtol=1e-5)


def test_aliased_columns_are_named(veteran):
    d = veteran.assign(tenth=0.1, arm=veteran.trt / 3)
    fit = ss.coxph("Surv(time, status) ~ tenth + karno + arm + strata(trt)", d)
    assert fit.aliased == ["tenth", "arm"] and "tenth, arm" in str(fit) and "tenth, arm" in str(fit.summary())
    assert list(ss.cox_zph(fit).table.index) == ["karno", "GLOBAL"]


@pytest.mark.parametrize("column", ["1 - status", "-time", "time < 20"])
def test_an_infinite_coefficient_is_named(veteran, column):
    d = veteran.assign(bad=veteran.eval(column) * 1.0)
    with pytest.warns(ss.ConvergenceWarning, match="as bad heads"):
        fit = ss.coxph("Surv(time, status) ~ karno + bad", d)
    assert not fit.converged and "Converged" in str(fit.summary())
    assert ss.coxph(fit.formula, d, ridge=1).converged


@pytest.mark.parametrize("seed", range(12))
def test_complete_separation_is_never_reported_as_converged(seed):
    d = pd.DataFrame(np.random.default_rng(seed).normal(size=(8, 2)), columns=["a", "b"])
    with pytest.warns(ss.ConvergenceWarning, match="heads for infinity"):
        ss.coxph("Surv(t, a < 9) ~ a + b", d.assign(t=np.exp(d.b - d.a)))


def test_zph_finds_an_effect_that_fades():
    d = simulated(2000)
    late = d.time > 0.2
    d.loc[late, "a"] = d.a[late].sample(frac=1, random_state=0).to_numpy()
    zph = ss.cox_zph(ss.coxph("Surv(time, status) ~ a + noise", d), np.sqrt)
    assert zph.table.p["a"] < 1e-6 and zph.table.p["noise"] > 0.01 and "sqrt" in str(zph)
    curve = zph.plot(var="a").lines[-1].get_ydata()
    assert curve[0] > 0.7 > 0.3 > curve[30] and len(zph.plot()) == 2


def test_a_missing_covariate_predicts_nan(lung):
    fit = ss.coxph("Surv(time, status) ~ age + strata(sex)", lung)
    new = lung[:3].assign(age=[60, np.nan, 60], sex=[1, 1, np.nan])
    for kind in ("lp", "risk", "expected", "survival"):
        assert fit.predict(new, kind, se_fit=True).isna().mean(axis=1).tolist() == [0, 1, 1]
    assert fit.predict(new, "terms", se_fit=True).isna().mean(axis=1).tolist() == [0, 1, 0]  # they need no stratum
    assert np.isnan(fit.curves(new).bands([100])[0][:, 0]).tolist() == [False, True, True]
    assert fit.predict(new, "median_time").isna().tolist() == [False, True, True]


@pytest.mark.parametrize("right", ["1", "karno + age + strata(celltype) + cluster(diagtime) + offset(trt / 9)"])
def test_saved_and_pickled_fits_do_the_same(tmp_path, veteran, right):
    fit = ss.coxph(f"Surv(time, status) ~ {right}", veteran)
    fit.save(tmp_path / "fit")
    for copy in (ss.load(tmp_path / "fit"), *pickle.loads(pickle.dumps([fit, ss.load(tmp_path / "fit")]))):
        assert (str(copy), str(copy.summary())) == (str(fit), str(fit.summary()))
        assert ss.basehaz(copy).equals(ss.basehaz(fit))
        assert_allclose(copy.curves(veteran).bands([9, 99]), fit.curves(veteran).bands([9, 99]), rtol=1e-12)
        for kind in ("lp", "expected", "terms"):
            assert_allclose(copy.predict(veteran, kind, se_fit=True), fit.predict(veteran, kind, se_fit=True))
    with pytest.raises(ss.InputError, match="training rows"):
        ss.load(tmp_path / "fit").residuals()


def test_a_large_saved_fit_keeps_its_bands_but_not_a_matrix_of_rows(tmp_path):
    d = simulated(30_000).assign(g=np.arange(30_000) % 10)
    fit = ss.coxph("Surv(time, status) ~ a + b + noise + factor(g) + strata(a > 0)", d)
    fit.save(tmp_path / "fit")
    assert (tmp_path / "fit").stat().st_size < 5 * 8 * len(d)
    times = np.quantile(d.time, np.linspace(0, 1, 200))
    assert_allclose(ss.load(tmp_path / "fit").curves(d[:9]).std_err(times), fit.curves(d[:9]).std_err(times), 2e-3)


@pytest.mark.parametrize("name", ["times", "cumhaz", "starts", "knots", "drift"])
def test_a_damaged_baseline_is_refused(tmp_path, veteran, name):
    ss.coxph(F, veteran).save(path := tmp_path / "fit")
    document, arrays = archive.read(path)
    archive.write(path, document, arrays | {name: arrays[name].T[::-1]})
    with pytest.raises(ss.ModelFileError, match="damaged"):
        ss.load(path)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: ss.coxph("Surv(time, time + 1, type='interval2') ~ age", d, ties="exact"), "interval-censored"),
        (lambda d: ss.coxph(F, d.assign(status=0)), "needs events"),
        (lambda d: ss.coxph(F, d.assign(age=d.age * 1e200)), "age"),
        (lambda d: ss.coxph(F, d, ties="exact", weights="trt"), "weights"),
        (lambda d: ss.coxph(F + " + cluster(age)", d, ties="exact"), "cluster"),
        (lambda d: ss.coxph(F, d, init=[1]), "init"),
        (lambda d: ss.coxph(F, d, init={"weight": 1}), "weight"),
        (lambda d: ss.coxph(F, d, ridge=-1), "ridge"),
        (lambda d: ss.coxph(F, d, ties="exact").residuals("score"), "exact"),
        (lambda d: ss.coxph(F, d).residuals(collapse=[1, 2]), "collapse"),
        (lambda d: ss.coxph(F, d).predict(times=[1]), "times"),
        (lambda d: ss.coxph(F, d).curves(d, id="trt"), "start, stop"),
        (lambda d: ss.cox_zph(ss.coxph(F, d.assign(time=d.time - 1)), "log"), "not finite"),
        (lambda d: ss.cox_zph(ss.coxph(F, d)).plot(plt.gca()), "one Axes for each"),
        (lambda d: ss.anova(ss.coxph(F, d), ss.coxph(F + " + strata(trt)", d)), "strata"),
        (lambda d: ss.survsplit(F, d, [5], zero=1), "zero"),
        (lambda d: ss.survsplit(F, d, [5], episode="age"), "episode"),
    ],
)
def test_refusals(veteran, call, message):
    with pytest.raises(ss.InputError, match=message):
        call(veteran)


def test_survsplit_keeps_start_times_causes_and_missing_rows():
    d = pd.DataFrame(
        {"a": [1, 0], "b": [6, np.nan], "why": pd.Categorical(["x", "x"], ["alive", "x"]), "z": ["p", "q"]}
    )
    split = ss.survsplit("Surv(a, b, why) ~ .", d, [1, 4, 6], episode="k")
    assert split[:2].to_numpy().tolist() == [["p", 1, 4, "alive", 2], ["p", 4, 6, "x", 3]]
    assert list(split) == ["z", "a", "b", "why", "k"] and split.z[2:].tolist() == ["q"]


@pytest.mark.parametrize("seed", range(20))
def test_nearly_collinear_columns_are_not_taken_for_infinite(seed):
    d = simulated(20, seed)
    fit, plain = (ss.coxph(f"Surv(time, status) ~ a + {other}", d) for other in ("I(a + 1e-5 * noise)", "noise"))
    assert fit.converged and fit.loglik == pytest.approx(plain.loglik, rel=1e-8)


@pytest.mark.parametrize("unit", [1e-3, 0.1, 0.5, 1, 3, 8])
def test_the_forest_plot_has_a_readable_axis_and_heading(unit):
    ax = ss.coxph(f"Surv(time, status) ~ I(b / {unit})", simulated(200)).plot()
    ax.figure.canvas.draw()
    ticks, (low, high) = ax.get_xticks(), ax.get_xlim()
    assert 1 in ticks and ((ticks >= low) & (ticks <= high)).sum() >= 3
    assert ax.figure.bbox.count_overlaps([text.get_window_extent() for text in ax.texts]) == len(ax.texts) == 6
    assert max(text.get_window_extent().y1 for text in ax.texts) <= ax.figure.bbox.y1
    boxes = [label.get_window_extent() for label in ax.get_xticklabels()]
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_a_large_robust_fit_is_right_and_within_three_design_matrices():
    x = np.random.default_rng(1).normal(size=(50_000, 17))
    d = simulated(len(x)).join(pd.DataFrame(x).add_prefix("x"))
    tracemalloc.start()
    try:
        fit = ss.coxph("Surv(time, status) ~ .", d, robust=True, n_jobs=1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 3 * 8 * len(d) * 20
    influence = fit.residuals("dfbeta")
    assert_allclose(fit.vcov, influence.T @ influence, rtol=1e-7, atol=1e-15)


def test_default_predictions_keep_the_offset_whole(lung):
    fit = ss.coxph("Surv(time, status) ~ age + offset(sex / 2)", lung)
    want = (lung.age - lung.age.mean()) * fit.coef["age"] + lung.sex / 2
    for got in (fit.predict(), fit.predict(lung), fit.linear_predictors, np.log(fit.predict(lung, "risk"))):
        assert_allclose(got, want)


@pytest.mark.parametrize(("seed", "n"), [(6, 100), (31, 600)])
def test_complete_separation_of_many_rows_is_named(seed, n):
    d = pd.DataFrame(np.random.default_rng(seed).normal(size=(n, 3)), columns=["a", "b", "c"])
    with pytest.warns(ss.ConvergenceWarning, match="heads for infinity"):
        assert not ss.coxph("Surv(t, a < 9) ~ a + b", d.assign(t=np.exp(d.b - d.a))).converged


def test_a_term_with_its_own_penalty(veteran, monkeypatch):
    def shrunk(call):
        x = call.vector("x")
        return x._replace(penalty=TermPenalty("", np.arange(1), np.array([veteran.karno.var()]), strength=30))

    monkeypatch.setitem(FUNCTIONS, "shrunk", Function("x", shrunk))
    for right, ridge, plain in (("shrunk(karno)", 0, "karno"), ("shrunk(karno) + celltype", 30, "karno + celltype")):
        fit = ss.coxph(f"Surv(time, status) ~ {right}", veteran, ridge=ridge)
        want = ss.coxph(f"Surv(time, status) ~ {plain}", veteran, ridge=30)
        assert_allclose([*fit.coef, fit.df], [*want.coef, want.df], rtol=1e-6)
        assert_allclose(ss.cox_zph(fit).table, ss.cox_zph(want).table, rtol=1e-5)
        assert_allclose(ss.anova(fit)["loglik"], ss.anova(want)["loglik"])


def test_paths_from_a_list_of_records(veteran):
    split = ss.survsplit("Surv(time, status) ~ .", veteran, [30], id="id")
    fit = ss.coxph("Surv(tstart, time, status) ~ karno", split)
    got, want = (fit.curves(rows, id="id") for rows in (split[:4].to_dict("records"), split[:4]))
    assert got.index.tolist() == want.index.tolist()
    assert_allclose(got.survival([20, 60]), want.survival([20, 60]))
