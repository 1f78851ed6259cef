"""Standard errors, tests and labels that are easily wrong without any sign of it."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from coverage_studies import INTERVAL, NEW, simulate
from numpy.testing import assert_allclose

import survstat as ss

F = "Surv(time, event) ~ a + b"


@pytest.fixture
def rows():
    return simulate(np.random.default_rng(0))[0]


def on_dask(rows):
    return pytest.importorskip("dask.dataframe").from_pandas(rows, 3)


@pytest.mark.parametrize("fitter", [ss.coxph, ss.survreg, ss.propodds, ss.aftrank])
def test_only_weights_that_count_rows_give_the_plain_variance(rows, fitter):
    sampled = fitter(F, rows, weights="w")
    assert sampled.robust and not fitter(F, rows, weights=rows["w"].round()).robust
    assert_allclose(fitter(F, rows, weights=rows["w"] / 1000).se, sampled.se, rtol=1e-3)


@pytest.mark.parametrize("fitter", [ss.coxph, ss.survreg, ss.propodds, ss.survfit])
def test_bands_do_not_depend_on_the_scale_of_sampling_weights(rows, fitter):
    formula = "Surv(time, event) ~ b"
    one, other = (fitter(formula, rows, weights=rows["w"] / k).curves(NEW).bands([3, 9]) for k in (1, 1000))
    assert_allclose(one, other, rtol=1e-4)


@pytest.mark.parametrize("fitter", [ss.coxph, ss.survreg, ss.survfit])
def test_one_sampling_weight_outside_the_sample_of_a_dask_fit(rows, fitter, monkeypatch):
    spread = on_dask(rows.assign(w=np.where(rows.index == 151, 1.5, 2.0)))
    monkeypatch.setattr("survstat.distributed.frames.SAMPLE_ROWS", 30)
    assert fitter("Surv(time, event) ~ b", spread, weights="w").robust


@pytest.mark.parametrize("fitter", [ss.coxph, ss.propodds])
def test_copies_of_a_row_in_its_cluster_do_not_narrow_a_band(rows, fitter):
    options = {"ties": "breslow"} if fitter is ss.coxph else {}
    copies = pd.concat([rows.assign(id=rows.index)] * 4)
    once = fitter(F, rows, robust=True, **options).curves(NEW).std_err([3, 9])
    assert_allclose(fitter(F + " + cluster(id)", copies, **options).curves(NEW).std_err([3, 9]), once, rtol=0.1)


def test_the_robust_error_of_a_baseline(rows):
    times, w, event = rows["time"].to_numpy(), rows["w"].to_numpy(), rows["event"].to_numpy()
    jumps = w * event / ((times >= times[:, None]) @ w)
    want = np.sqrt((jumps**2)[times <= 9].sum()) * np.exp(-jumps[times <= 9].sum())
    assert_allclose(ss.coxph("Surv(time, event) ~ 1", rows, weights="w").curves(NEW).std_err([9]), want)


def test_bands_of_weighted_clusters_on_dask():
    rows = simulate(np.random.default_rng(0), "clusters")[0].assign(entry=lambda rows: rows["time"] / 4)
    formula = "Surv(entry, time, event) ~ a + b + cluster(cluster)"
    here, spread = (ss.coxph(formula, data, weights="w").curves(NEW) for data in (rows, on_dask(rows)))
    assert_allclose(spread.bands([3, 9]), here.bands([3, 9]), rtol=1e-5)


@pytest.mark.parametrize("fitter", [ss.coxph, ss.survreg, ss.propodds, ss.aftrank, ss.crr, ss.survfit])
def test_few_clusters_are_remarked_on(rows, fitter):
    rows["site"] = rows.index % 6
    if fitter is ss.crr:
        rows["event"] = pd.Categorical(rows["event"] * (1 + rows.index % 2))
    with pytest.warns(ss.DataWarning, match="only 6 clusters"):
        fitter("Surv(time, event) ~ b + cluster(site)", rows)
    fitter("Surv(time, event) ~ b + cluster(cluster)", rows)


def test_few_clusters_are_remarked_on_by_scores_resampling_and_dask(rows):
    fit = ss.coxph(F, rows)
    rows["site"] = rows.index % 6
    for call in (
        lambda: ss.concordance(fit.response, rows["a"], cluster=rows["site"]),
        lambda: ss.compare({"cox": fit}, rows, groups="site", n_boot=2),
        lambda: ss.bootstrap_curves(ss.coxph, F, rows, NEW, 2, groups="site"),
        lambda: ss.coxph(F + " + cluster(site)", on_dask(rows)),
        lambda: ss.survreg(F + " + cluster(site)", on_dask(rows)),
    ):
        with pytest.warns(ss.DataWarning, match="only 6 clusters"):
            call()


@pytest.mark.parametrize("fitter", [ss.coxph, ss.propodds, ss.survfit])
def test_bands_of_intervals_have_width_at_every_time(fitter):
    for seed in range(5):
        rows = simulate(np.random.default_rng(seed), "current status", n=150)[0]
        curves = fitter(f"{INTERVAL} ~ b", rows).curves({"b": [0, 1, np.nan]})
        times = np.linspace(0.01, 30, 80)
        lower, upper = np.array(curves.bands(times))[:, :2]
        survival = curves.survival(times)[:2]
        assert (lower <= survival).all() and (survival <= upper).all()
        assert (upper - lower).min() > 0 and (upper - lower).mean() < 0.6
        assert np.isnan(np.array(curves.bands(times))[:, 2]).all()
        assert_allclose(np.array(curves.bands([0]))[:, :2], 1)


def test_a_median_between_two_visits_may_be_anywhere_between_them():
    rows = {"t1": [0.0] * 300 + [6.0] * 400 + [12.0] * 300, "t2": [6.0] * 300 + [12.0] * 400 + [np.inf] * 300}
    fit = ss.survfit(f"{INTERVAL} ~ 1", rows)
    assert fit.table[["median", "0.95LCL", "0.95UCL"]].iloc[0].tolist() == [9, 6, 12]
    assert fit.curves(NEW).quantile_interval()[["lower", "upper"]].iloc[0].tolist() == [6, 12]


def test_anova_gives_no_p_to_a_larger_model_that_fits_worse(rows):
    small = ss.coxph("Surv(time, event) ~ a", rows)
    large = ss.coxph("Surv(time, event) ~ b + w", rows)
    for fits in ((small, large), (large, small)):
        with pytest.warns(ss.DataWarning, match="not nested"):
            test = ss.anova(*fits).iloc[1]
        assert test["chisq"] == pytest.approx(2 * (large.loglik - small.loglik)) and np.isnan(test["p"])
    both = ss.coxph(F, rows)
    assert ss.anova(small, both)["p"].iloc[1] == ss.anova(both, small)["p"].iloc[1] < 0.05


def test_the_error_of_a_risk_is_the_delta_methods(rows):
    fit = ss.coxph("Surv(time, event) ~ a", rows)
    got = fit.predict({"a": [3.0]}, "risk", se_fit=True, reference="zero").iloc[0]
    assert got["se_fit"] == pytest.approx(3 * fit.se["a"] * np.exp(3 * fit.coef["a"]))


@pytest.mark.parametrize("causes", [False, True])
def test_those_who_have_yet_to_enter_are_not_at_risk(causes):
    rows = simulate(np.random.default_rng(0), "delayed entry")[0]
    if causes:
        rows["event"] = pd.Categorical(rows["event"] * (1 + rows.index % 2))
    times = [0.2, 1.0, 4.0, 9.0]
    want = [((rows["entry"] < t) & (t <= rows["time"])).sum() for t in times]
    assert ss.survfit("Surv(entry, time, event) ~ 1", rows).summary(times).table["n_risk"][:4].tolist() == want


@pytest.mark.parametrize("outlier", [999, 9999, 99999])
def test_an_outlier_does_not_hide_a_separation(outlier):
    rows = {
        "start": [0, 0, 0, 0, 0, 0, 1, 1],
        "stop": [1, 1, 1, 2, 1, 4, 2, 2],
        "event": [1, 1, 1, 0, 1, 0, 0, 0],
        "x": [0.3, 1.7, -1.9, 0.9, 0.0, -1.1, 0.2, -0.9],
        "b": [0, 1, 0, 0, 1, 1, 1, 0],
        "g": list("abcabcbb"),
        "z": [1.1, -0.1, outlier, -0.9, -0.3, -0.7, -0.4, -0.2],
    }
    with pytest.warns(ss.ConvergenceWarning):
        assert not ss.coxph("Surv(start, stop, event) ~ x + b + g + z", rows).converged


@pytest.mark.parametrize("spread", [False, True])
def test_start_time_leaves_out_a_group_that_has_ended(rows, spread):
    rows["g"] = np.where(rows["time"] < 4, "early", np.where(rows["b"], "one", "zero"))
    want = ss.survfit("Surv(time, event) ~ g", rows[rows["time"] >= 5], start_time=5)
    with pytest.warns(ss.DataWarning, match="g=early"):
        fit = ss.survfit("Surv(time, event) ~ g", on_dask(rows) if spread else rows, start_time=5)
    pd.testing.assert_frame_equal(fit.table, want.table)
    assert_allclose(fit.curves({"g": ["zero"]}).survival([8]), want.curves({"g": ["zero"]}).survival([8]))


def test_a_prediction_that_is_the_same_in_every_stratum_needs_none(rows):
    formula = "Surv(time, event) ~ a + strata(b)"
    cox = ss.coxph(formula, rows)
    for type, reference in (("lp", "sample"), ("risk", "zero"), ("terms", None)):
        assert cox.predict(NEW[["a"]], type, reference=reference).equals(cox.predict(NEW, type, reference=reference))
    odds = ss.propodds(formula, rows)
    assert_allclose(odds.predict(NEW[["a"]], "lp"), (NEW["a"] - odds.means["a"]) * odds.coef["a"])
    with pytest.raises(ss.FormulaError, match="'b'"):
        cox.predict(NEW[["a"]], "lp")
    with pytest.raises(ss.FormulaError, match="'b'"):
        ss.coxph("Surv(time, event) ~ a * strata(b)", rows).predict(NEW[["a"]], "lp", reference="zero")


def test_scaled_residuals_with_a_slope_for_each_stratum(rows):
    fit = ss.coxph("Surv(time, event) ~ a * strata(b)", rows)
    zph = ss.cox_zph(fit)
    assert_allclose(zph.var, fit.nevent * fit.vcov, rtol=1e-4)
    assert_allclose(zph.y.mean(), fit.coef, atol=1e-6)


@pytest.mark.parametrize(
    ("text", "row", "value"),
    [
        ("a = -0.5", [1, 0], -0.5),
        ("-a = +b", [1, 1], 0),
        ("a = 2.5e-1", [1, 0], 0.25),
        ("a / -2 = 1E+0 - -b", [-0.5, -1], 1),
        ("3 * -(a - b) = -.5e1", [-3, 3], -5),
    ],
)
def test_constraints_with_signs_and_exponents(rows, text, row, value):
    fit = ss.coxph(F, rows)
    assert fit.wald_test(text) == pytest.approx(fit.wald_test([row], value))


@pytest.mark.parametrize("fitter", [ss.coxph, ss.survreg, ss.propodds, ss.survfit])
def test_bands_need_little_more_memory_than_they_fill(rows, fitter):
    curves = fitter("Surv(time, event) ~ b", rows).curves({"b": np.arange(5000) % 3 % 2})
    times = np.linspace(1, 20, 600)
    tracemalloc.start()
    bands = curves.bands(times)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * np.array(bands).nbytes
    assert_allclose(np.array(bands)[:, -3:], curves[-3:].bands(times))
