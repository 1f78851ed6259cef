"""survforest against survfit, brute force and simulations."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from simulation import simulate

import survstat as ss
from survstat.curves.step import StepCurves
from survstat.learners.trees.survforest import _PRIOR
from survstat.nonparametric.steps import Steps

TIMES = np.array([3.0, 6, 10, 15])
QUICK = {"n_trees": 40, "min_leaf": 10}


def error(fit):
    new = simulate(300, seed=9)[1]
    truth = np.exp(-np.exp((new["a"] - new["b"] / 2).to_numpy())[:, None] * (TIMES / 10) ** 1.5)
    return np.abs(fit.curves(new).survival(TIMES) - truth).mean()


@pytest.mark.parametrize("kind, split", [("right", "logrank"), ("entry", "logrank"), ("right", "kl")])
def test_it_learns(kind, split):
    fit = ss.survforest(*simulate(1500, kind), split, n_trees=100)
    assert error(fit) < 0.05 and fit.settings["trees"].sum() == fit.n_trees == 100
    assert list(fit.importance.index) == list(fit.oob_importance().index) == ["a", "b", "noise"]


def test_the_index_helps_with_additive_effects():
    formula, d = simulate(600)
    with_index, without = (error(ss.survforest(formula, d, n_trees=100, min_leaf=20, oblique=o)) for o in (1, 0))
    assert with_index < 0.9 * without


def test_leaves_are_small_for_a_sharp_signal_and_large_for_noise():
    rng = np.random.default_rng(0)
    d = pd.DataFrame(rng.random((800, 2)), columns=["a", "b"])
    d = d.assign(sharp=np.exp(np.sin(9 * d["a"]) + np.sin(9 * d["b"])), noise=rng.exponential(size=800))
    sharp, noise = (ss.survforest(f"Surv({y}) ~ a + b", d, n_trees=50).settings for y in ("sharp", "noise"))
    assert np.average(sharp["min_leaf"], weights=sharp["trees"]) < 4
    assert np.average(noise["min_leaf"], weights=noise["trees"]) > 30


def competing(kind="right", n=300):
    formula, d = simulate(n, kind)
    d["event"] = pd.Categorical.from_codes(d["event"] * (1 + (d["noise"] > 0)), ["censored", "x", "y"])
    return formula, d.assign(w=np.random.default_rng(0).uniform(0.5, 2, len(d)))


@pytest.mark.parametrize("kind", ["right", "entry"])
def test_without_splits_it_is_aalen_johansen(kind):
    formula, d = competing(kind)
    ours = ss.survforest(formula, d, n_trees=3, min_leaf=1, max_depth=0, sample_fraction=1, weights="w").curves(d[:1])
    want = ss.survfit(formula.split("~")[0] + "~ 1", d, weights="w").curves(d[:1])
    assert_allclose(ours.survival(want.times), want.survival(want.times), atol=1e-5)
    assert_allclose(ours.incidence(want.times, "y"), want.incidence(want.times, "y"), atol=1e-5)


def test_a_curve_is_kaplan_meier_of_the_rows_that_share_leaves(monkeypatch):
    monkeypatch.setitem(_PRIOR, "logrank", 1e-12)
    formula, d = simulate(200, "entry")
    fit = ss.survforest(formula, d, n_trees=7, min_leaf=15)
    leaves, bags = fit._ensemble.leaves(fit._sample.bins), np.unpackbits(fit._bags, axis=1, count=7).T
    rows = d.iloc[fit._sample.order]
    for row in np.flatnonzero(~bags.all(axis=0))[::50]:
        near = (leaves == leaves[:, [row]]) * bags
        for curves, trees in ((fit.curves(), slice(None)), (fit.oob_curves(), bags[:, row] == 0)):
            weights = (near / near.sum(axis=1, keepdims=True))[trees].sum(axis=0)
            want = ss.survfit("Surv(start, time, event) ~ 1", rows, weights=weights)
            times = want.curves(d[:1]).times[:-1]
            got = curves[int(fit._sample.order[row])].survival(times)
            assert_allclose(got, want.curves(d[:1]).survival(times), atol=1e-4)


def test_it_learns_which_cause_comes():
    formula, d = competing(n=1000)
    fit, new = ss.survforest(formula, d, n_trees=50), pd.DataFrame({"a": 0, "b": 0, "noise": [-1, 1]})
    x, y = (fit.curves(new).incidence([15], cause)[:, 0] for cause in "xy")
    assert_allclose([x, y], np.eye(2) * (1 - np.exp(-(1.5**1.5))), atol=0.15)
    assert_allclose(x + y, fit.curves(new).incidence([15])[:, 0])


@pytest.mark.filterwarnings("ignore::survstat.ExtrapolationWarning")
def test_curves_follow_the_conventions_of_step_curves():
    formula, d = simulate(120)
    new = d[:6].drop(2).reindex(range(6))
    ours = ss.survforest(formula, d, **QUICK).curves(new)
    times, group = ours.times, np.array([0, 1, -1, 3, 4, 5])
    with np.errstate(divide="ignore"):
        cumhaz = -np.log(np.nan_to_num(ours.survival(times), nan=1))
    want = StepCurves(Steps(np.tile(times, 6), cumhaz.ravel(), np.arange(7) * len(times)), group, None, new.index)
    each, at = np.array([0, 1, 2, np.nan, 8, 1000]), np.r_[-1, times[1:9], 4.4, 1000]
    for read in (
        *(lambda c, name=name: getattr(c, name)(at) for name in ("survival", "density", "hazard", "cumhaz")),
        lambda c: c.quantile([0, 0.2, 0.5, 0.99]),
        lambda c: c.mean(),
        lambda c: c.rmst(each),
        lambda c: c.survival_at(each),
        lambda c: c[[4, 2, 0]].conditional([1, 2, 3]).median(),
        lambda c: c.conditional(2).mean(),
        lambda c: c[:0].survival(at),
    ):
        assert_allclose(read(ours), read(want), atol=1e-9)


def test_out_of_bag_scores_are_those_of_new_rows():
    (formula, d), new = simulate(1000), simulate(3000, seed=1)[1]
    fit = ss.survforest(formula, d, n_trees=100, min_leaf=3)
    assert abs(fit.oob_concordance.c - ss.concordance(fit, new).c) < 0.025 < fit.concordance.c - fit.oob_concordance.c
    assert_allclose(fit.oob_concordance.c, ss.concordance(fit.response, fit.oob_risk()).c)
    edges = np.linspace(d["time"][d["event"] == 1].min(), d["time"].quantile(0.9), 41)
    assert_allclose(fit.oob_brier, ss.brier(fit.response, fit.oob_curves(), edges[1::2]).mean(), rtol=0.01)


def test_clusters_leave_the_bag_together():
    _, d = simulate(150)
    copies = d.assign(id=d.index, time=np.random.default_rng(0).permutation(d["time"])).loc[d.index.repeat(4)]
    leaky, honest = (
        ss.survforest("Surv(time, event) ~ a + b" + special, copies, n_trees=50, min_leaf=2).oob_concordance.c
        for special in ("", " + cluster(id)")
    )
    assert leaky > 0.8 and honest < 0.6


@pytest.mark.filterwarnings("ignore::survstat.ExtrapolationWarning")
def test_rows_that_are_never_out_of_bag():
    formula, d = simulate(100)
    fit = ss.survforest(formula, d, n_trees=1, min_leaf=5, sample_fraction=0.7)
    assert fit.oob_risk().isna().sum() == np.isnan(fit.oob_curves().mean()).sum() == 70
    assert "no rows" in str(ss.survforest(formula, d, sample_fraction=1, **QUICK))


def test_threads_and_blocks_change_nothing_but_the_seed_does():
    formula, d = simulate(4500)
    one, two, other = (ss.survforest(formula, d, n_jobs=j, seed=s, **QUICK) for j, s in ((1, 0), (3, 0), (1, 1)))
    assert_array_equal(one.curves().survival(TIMES), two.curves().survival(TIMES))
    assert_array_equal(one.curves().survival(TIMES)[4000], one.curves(d[4000:4001]).survival(TIMES)[0])
    assert not np.allclose(one.predict(d[:9], "risk"), other.predict(d[:9], "risk"))


def test_memory_is_not_rows_or_nodes_by_times():
    formula, d = simulate(40_000)
    tracemalloc.start()
    fit = ss.survforest(formula, d, n_trees=4, min_leaf=3, n_jobs=1)
    fit.predict(type="risk"), fit.curves().survival([5])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60e6  # rows x times would take 320 MB


def test_a_search_on_thinned_rows(monkeypatch):
    monkeypatch.setattr("survstat.learners.trees.tuning.TRIAL_ROWS", 400)
    assert error(ss.survforest(*simulate(2000, "entry"), n_trees=50)) < 0.06


@pytest.mark.parametrize("kind", ["right", "pieces", "ties"])
def test_large_leaves_keep_few_times_and_the_same_curves(kind, monkeypatch):
    d, times = simulate(4000)[1].assign(start=0.0), np.array([0.3, 1, 3, 5.999, 6, 10, 20, 30])
    if kind == "pieces":
        d = pd.concat([d.assign(time=d["time"] * 0.9, event=0), d.assign(start=d["time"] * 0.9)])
    elif kind == "ties":
        d["time"] = d["time"].mask(d["time"].between(6, 9), 6)

    def grown():
        fit = ss.survforest("Surv(start, time, event) ~ a + b", d, n_trees=60, min_leaf=400)
        return fit._ensemble.counts.max(), fit.curves(d[:50]).survival(times)

    entries, rough = grown()
    monkeypatch.setattr("survstat.learners.trees.growing._ROUGH_SLOTS", 10**7)
    all_entries, exact = grown()
    assert entries < 90 and all_entries > 300
    assert_allclose(rough, exact, atol=0.01)


def test_a_linear_truth_gets_trees_that_split_on_the_index_alone():
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(1800, 12))).add_prefix("x")
    data["t"] = random.exponential(size=1800) / np.exp(data.sum(axis=1) / 3)
    train, new = data[:800], data[800:]
    forest = ss.survforest("Surv(t) ~ .", train, n_trees=150)
    assert forest.settings.query("mtry == 0")["trees"].sum() > 50
    ours, linear = (ss.concordance(fit, new, "antolini").c for fit in (forest, ss.coxph("Surv(t) ~ .", train)))
    assert ours > linear - 0.005
    with pytest.raises(ss.InputError, match="mtry"):
        ss.survforest("Surv(t) ~ .", train, mtry=0)


@pytest.mark.parametrize("status", ["status", "why, censored='none'"])
def test_hazards_are_proportional_within_a_period(veteran, status):
    data = veteran.assign(why=np.where(veteran.status == 0, "none", np.where(veteran.index % 2, "a", "b")))
    rough = ss.survforest(f"Surv(time, {status}) ~ karno", data, n_trees=10, min_leaf=20)
    times = rough._ensemble.times
    periods = np.array([0, 12, len(times)], np.intc)
    smooth = replace(rough, _ensemble=replace(rough._ensemble, periods=periods)).curves({"karno": [30, 80]})
    cause = "a" if smooth.causes else None
    before = smooth.survival(times - 0.5)
    hazards = ((smooth.incidence(times, cause) - smooth.incidence(times - 0.5, cause)) / before)[:, :12]
    hazards = hazards[:, hazards[0] > 0]
    assert_allclose(hazards[0] / hazards[1], hazards[0, 0] / hazards[1, 0])
    assert_allclose(smooth.survival(times[11]), rough.curves({"karno": [30, 80]}).survival(times[11]), atol=0.01)
    assert hazards[0, 0] > 2 * hazards[1, 0]


def test_curves_that_cross_are_not_smoothed_into_proportion():
    random = np.random.default_rng(0)
    data = pd.DataFrame({"g": random.integers(0, 2, 800)})
    data["t"] = random.exponential(size=800) ** np.where(data.g, 0.4, 1.5)
    times = np.array([0.3, 1.5])
    survival = ss.survforest("Surv(t) ~ g", data, n_trees=40).curves({"g": [0, 1]}).survival(times)
    assert_allclose(survival, np.exp(-(times ** [[1 / 1.5], [2.5]])), atol=0.06)
