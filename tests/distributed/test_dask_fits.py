"""A fit on partitions is the fit in memory."""

import pickle

import numpy as np
import pandas as pd
import pytest
from dask_data import assert_same_regression, awkward, from_parts, simulate
from numpy.testing import assert_allclose

import survstat as ss
from survstat.distributed import cuts, frames, scheduler

pytestmark = pytest.mark.usefixtures("serial")
TIMES = [0.5, 1, 3, 7.5, 15, 22]


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("Surv(time, status) ~ x + z + arm", {}),
        ("Surv(month, status) ~ x + z + arm", {"ties": "breslow", "weights": "count"}),
        ("Surv(month, status) ~ x + offset(u) + strata(arm) + strata(site)", {"weights": "w"}),
        ("Surv(start, time, status) ~ x + z + strata(arm)", {"robust": True}),
        ("Surv(start_month, month, status) ~ x + arm + offset(u) + cluster(id)", {"weights": "w"}),
        ("Surv(start_month, month, status) ~ x + z + strata(site)", {"ties": "breslow", "ridge": 30}),
        ("Surv(time, status) ~ I(x + 1e6) + z + I(2 * z) + I(0 * z + 3.3)", {"init": [0.5, 0, 0, 0]}),
        ("Surv(time, status) ~ z + offset(300 * u)", {}),
        ("Surv(time, status) ~ strata(arm)", {"robust": True}),
    ],
)
def test_coxph(both, formula, options):
    data, lazy = both
    fit, truth = ss.coxph(formula, lazy, **options), ss.coxph(formula, data, **options)
    assert_same_regression(fit, truth)
    assert_allclose(fit.summary().tests.to_numpy(float), truth.summary().tests.to_numpy(float), rtol=1e-5, atol=1e-12)
    pd.testing.assert_frame_equal(ss.basehaz(fit), ss.basehaz(truth), rtol=1e-6)
    assert_allclose(fit.predict(data), truth.predict(data), atol=1e-7)
    assert_allclose(fit.curves(data[:20]).std_err(TIMES), truth.curves(data[:20]).std_err(TIMES), atol=1e-7)


def test_coxph_ties_times_that_differ_by_rounding():
    data = simulate(400)
    data["month"] *= 1 + np.random.default_rng(0).integers(-2, 3, len(data)) * 1e-12
    data, lazy = awkward(data)
    formula = "Surv(start_month, month, status) ~ x + z"
    assert_same_regression(ss.coxph(formula, lazy), ss.coxph(formula, data))


@pytest.mark.parametrize("seed", range(4))
def test_coxph_with_many_small_slabs(monkeypatch, seed):
    monkeypatch.setattr(cuts, "PARTITION_BYTES", 500)
    data = simulate(80, seed).assign(month=lambda d: np.ceil(d["time"] / 4), start=lambda d: np.floor(d["start"] / 4))
    formula = "Surv(start, month, status) ~ x + z" + " + strata(arm)" * (seed % 2)
    fit, truth = (ss.coxph(formula, d, weights="w") for d in (from_parts([data[:30], data[30:]]), data))
    assert_same_regression(fit, truth)
    pd.testing.assert_frame_equal(ss.basehaz(fit), ss.basehaz(truth), rtol=1e-6)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("Surv(time, status) ~ x + I(z + 1e4) + arm + strata(site) + offset(u)", {"weights": "w", "robust": True}),
        ("Surv(low, high, type='interval2') ~ x + arm - 1 + cluster(id)", {"dist": "lognormal"}),
        ("Surv(start, time, status) ~ x", {"dist": "gamma", "anc": {"shape": "~ arm"}}),
        ("Surv(time, status) ~ x + z", {"dist": "spline", "k": 2}),
        ("Surv(month, status) ~ x + z", {"dist": "piecewise"}),
    ],
)
def test_survreg(both, formula, options):
    data, lazy = both
    fit, truth = ss.survreg(formula, lazy, **options), ss.survreg(formula, data, **options)
    assert_same_regression(fit, truth)
    assert_allclose(fit.vcov, truth.vcov, rtol=1e-5, atol=1e-10)
    assert_allclose(fit.predict(data, "terms"), truth.predict(data, "terms"), atol=1e-7)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("Surv(time, status) ~ x + z + arm", {"weights": "w"}),
        ("Surv(low, high, type='interval2') ~ x + z", {"time_points": [2, 5, 9], "normalize": False}),
        ("Surv(start, time, factor(cause)) ~ x + I(0 * z + 1 > 0)", {"nintervals": 4}),
        ("Surv(time, status) ~ x + z", {"nintervals": 4, "lower": -0.2, "upper": 0.2, "r_compatible": True}),
    ],
)
@pytest.mark.filterwarnings("ignore:constant in the rows")
def test_mtlr(both, formula, options):
    data, lazy = both
    fit, truth = ss.mtlr(formula, lazy, **options), ss.mtlr(formula, data, **options)
    pd.testing.assert_frame_equal(fit.weight_matrix, truth.weight_matrix, atol=1e-6, rtol=0)
    assert fit.loglik == pytest.approx(truth.loglik, rel=1e-9)
    assert str(fit.summary()) == str(truth.summary())
    if fit.C1 is None:
        assert_allclose(fit.curves(data[:20]).bands(TIMES), truth.curves(data[:20]).bands(TIMES), atol=1e-6)


def test_mtlr_on_more_rows_than_the_sample(monkeypatch):
    monkeypatch.setattr(frames, "SAMPLE_ROWS", 3000)
    data, lazy = awkward(simulate(20_000))
    fit, truth = (ss.mtlr("Surv(time, status) ~ x + z", d, time_points=TIMES) for d in (lazy, data))
    assert_allclose(fit.weight_matrix, truth.weight_matrix, atol=1e-6)
    assert abs(fit.concordance.c - truth.concordance.c) < 4 * fit.concordance.se
    assert "from a sample" in str(fit.summary())


@pytest.mark.filterwarnings("ignore::survstat.GridWarning")
@pytest.mark.parametrize(
    ("right", "more"),
    [("ns(z, 2) + scale(x) + factor(site)", {}), ("x + z", {"loss": "concordance", "r_compatible": True})],
)
def test_mtlr_cv(both, right, more):
    options = {"nintervals": 3, "C1_vec": [0.01, 10], "nfolds": 2, **more}
    truth, found = (ss.mtlr_cv(f"Surv(month, status) ~ {right}", d, **options) for d in both)
    pd.testing.assert_frame_equal(found.fold_loss, truth.fold_loss, rtol=1e-7)
    assert_allclose(found.fit.weight_matrix, truth.fit.weight_matrix, atol=1e-6)


@pytest.mark.filterwarnings("ignore::survstat.GridWarning")
def test_random_folds_follow_the_seed(both):
    options = {"nintervals": 2, "C1_vec": [1], "nfolds": 2, "foldtype": "censorstrat"}
    a, b, c = (ss.mtlr_cv("Surv(time, status) ~ x", both[1], seed=seed, **options).fold_loss for seed in (0, 0, 1))
    assert a.equals(b) and not a.equals(c)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("Surv(time, status) ~ 1", {}),
        ("Surv(month, status) ~ arm + site", {"weights": "count", "stype": 2, "ctype": 2}),
        ("Surv(month, status) ~ arm", {"weights": "w"}),
        ("Surv(start, time, status) ~ site", {"weights": "w", "robust": False}),
        ("Surv(start_month, month, status) ~ arm", {"start_time": 3}),
    ],
)
@pytest.mark.parametrize("blocks", [1, 5])
def test_survfit(both, monkeypatch, formula, options, blocks):
    monkeypatch.setattr("survstat.distributed.tallies._FEW_STEPS", 10**6 * (blocks == 1))
    truth, fit = (ss.survfit(formula, d, **options) for d in both)
    pd.testing.assert_frame_equal(fit.to_frame(), truth.to_frame(), rtol=1e-9, atol=1e-10)
    pd.testing.assert_frame_equal(fit.table, truth.table, rtol=1e-9)
    pd.testing.assert_frame_equal(fit.at_risk(TIMES), truth.at_risk(TIMES), atol=1e-9)
    assert str(fit.summary(TIMES)) == str(truth.summary(TIMES))


@pytest.mark.parametrize("shift", [0, -5])
@pytest.mark.filterwarnings("ignore:time is negative:survstat._util.errors.DataWarning")
def test_survfit_of_mostly_untied_rows_still_ties_some(monkeypatch, shift):
    monkeypatch.setattr("survstat.distributed.tallies._FEW_STEPS", 0)
    data = simulate(300)
    data = pd.concat([data, data[:200].assign(time=data["time"] * (1 + 1e-12), status=1)], ignore_index=True)
    truth, fit = (ss.survfit("Surv(time, status) ~ 1", d) for d in awkward(data.assign(time=data["time"] + shift)))
    assert len(fit.to_frame()) == 1 + (data["time"][:300] < 22).sum()
    pd.testing.assert_frame_equal(fit.to_frame(), truth.to_frame(), rtol=1e-9, atol=1e-10)


def test_many_distinct_times_are_thinned_but_exact_where_kept(monkeypatch, tmp_path):
    monkeypatch.setattr(cuts, "MOST_STEPS", 1000)
    monkeypatch.setattr(frames, "SAMPLE_ROWS", 2000)
    monkeypatch.setattr("survstat.distributed.tallies._FEW_STEPS", 0)
    (data, lazy), grid = awkward(simulate(10_000)), np.linspace(0, 22, 500)
    fit, truth = (ss.coxph("Surv(start, time, status) ~ x + z + strata(arm)", d) for d in (lazy, data))
    assert_allclose([fit.coef, fit.se], [truth.coef, truth.se], rtol=1e-6)
    hazards = ss.basehaz(fit).merge(ss.basehaz(truth), on=["strata", "time"])
    assert 500 < len(hazards) <= len(ss.basehaz(fit)) <= 1050
    assert_allclose(hazards["hazard_x"], hazards["hazard_y"], rtol=1e-6)
    errors = np.abs(fit.curves(data[:50]).survival(grid) - truth.curves(data[:50]).survival(grid))
    assert np.nanmean(errors) < 0.003  # with a hundredth of the usual number of steps

    fit, truth = (ss.survfit("Surv(start, time, status) ~ 1", d) for d in (lazy, data))
    fit.save(tmp_path / "fit")
    assert ss.load(tmp_path / "fit").thinned and "where they are exact" in str(fit)
    kept = fit.to_frame().merge(truth.to_frame(), on="time")
    assert 300 < len(kept) <= len(fit.to_frame()) <= 1050
    assert_allclose(kept[["surv_x", "std_err_x"]], kept[["surv_y", "std_err_y"]], rtol=1e-6)
    assert_allclose(fit.table.drop(columns="n.max"), truth.table.drop(columns="n.max"), rtol=0.01)
    assert_allclose(fit.at_risk(TIMES[:-1]), truth.at_risk(TIMES[:-1]), rtol=0.05)


def test_rare_events_reach_the_sample_and_the_curve(monkeypatch):
    monkeypatch.setattr(cuts, "MOST_STEPS", 400)
    monkeypatch.setattr(frames, "SAMPLE_ROWS", 300)
    data, lazy = awkward(simulate(6000).assign(status=lambda d: d["status"] * (d["id"] < 20)))
    fit, truth = (ss.survreg("Surv(time, status) ~ x", d, "spline", k=1) for d in (lazy, data))
    assert_allclose(fit.knots, truth.knots)
    assert_allclose(fit.coef, truth.coef, atol=1e-6)
    fit, truth = (ss.survfit("Surv(time, status) ~ 1", d).summary().table for d in (lazy, data))
    assert_allclose(fit[["time", "surv", "std_err"]], truth[["time", "surv", "std_err"]])


@pytest.mark.parametrize("fitter", [ss.mtlr, ss.survreg, ss.coxph, ss.survfit])
def test_what_comes_to_the_client_does_not_grow_with_the_rows(monkeypatch, fitter):
    monkeypatch.setattr(cuts, "MOST_STEPS", 200)
    (_, lazy), sizes, fetch = awkward(simulate(30_000)), [], scheduler.Scheduler.fetch

    def measured(*arguments):
        sizes.append(len(pickle.dumps(result := fetch(*arguments))))
        return result

    monkeypatch.setattr(scheduler.Scheduler, "fetch", measured)
    options = {"nintervals": 5} if fitter is ss.mtlr else {}
    fitter("Surv(time, status) ~ " + ("1" if fitter is ss.survfit else "ns(z, 2) + arm"), lazy, **options)
    assert sum(sizes) < 2 * 30_000  # bytes: a quarter of one column
