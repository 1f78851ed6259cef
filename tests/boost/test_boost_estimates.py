"""Boosting against algebra, the linear models that it tends to, and simulations with a known answer."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from simulation import simulate

import survstat as ss
from survstat.learners.boost.growing import Schedule, TreeLearner, TreeOptions
from survstat.learners.boost.objective import BoostObjective
from survstat.learners.boost.splines import SplineLearner
from survstat.learners.heads import BoostingLossSpec
from survstat.linear.penalty import Penalty, StrengthSearch, TermPenalty

V = "Surv(time, status) ~ karno + age + celltype"


def bent(d):
    return 2 * d["a"].abs().to_numpy() - 1.5 + d["b"].to_numpy() / 2


def bent_times(d, rng):
    return 10 * (rng.exponential(size=len(d)) / np.exp(bent(d))) ** (1 / 1.5)


def curve_error(fit, effect):
    new, times = simulate(300, seed=9)[1], np.array([3.0, 6, 10, 15])
    return np.abs(fit.curves(new).survival(times) - np.exp(-np.exp(effect(new))[:, None] * (times / 10) ** 1.5)).mean()


@pytest.mark.parametrize("learner", ["tree", "spline", "linear"])
@pytest.mark.parametrize("loss", BoostingLossSpec.table)
def test_every_loss_learns_with_every_learner(loss, learner):
    effect = (lambda d: (d["a"] - d["b"] / 2).to_numpy()) if learner == "linear" else bent
    formula, d = simulate(1000) if learner == "linear" else simulate(1000, draw=bent_times)
    fit = ss.survboost(formula, d, loss, learner, n_rounds=80 if loss == "cindex" else 40, learning_rate=0.3)
    assert np.corrcoef(fit.predict(d, "risk").rank(), pd.Series(effect(d)).rank())[0, 1] > 0.95
    assert curve_error(fit, effect) < 0.07 and fit.importance.index[[0, 2]].tolist() == ["a", "noise"]


@pytest.mark.parametrize("kind", ["left", "interval entry", "entry"])
@pytest.mark.parametrize("loss", ["weibull", "piecewise", "mtlr"])
def test_censoring_types(loss, kind):
    formula, d = simulate(1500, kind, draw=bent_times)
    assert curve_error(ss.survboost(formula, d, loss, n_rounds=40, learning_rate=0.3), bent) < 0.075


@pytest.mark.parametrize("how", [{"n_rounds": 150, "learning_rate": 1}, {"n_rounds": 0, "mandatory": ["a", "b"]}])
@pytest.mark.parametrize(
    "loss, kind",
    [("cox", "entry"), ("weibull", "interval entry"), ("lognormal", "left"), ("loglogistic", "right")],
)
def test_the_linear_learner_tends_to_maximum_likelihood(loss, kind, how):
    formula, d = simulate(300, kind)
    d = d.assign(w=np.arange(len(d)) % 3 + 0.5, g=np.arange(len(d)) % 2, a=d["a"] * 1e3 + 1e5)
    formula = formula.replace("noise", "offset(noise / 4 + 2)") + " + strata(g)" * (loss == "cox")
    exact = ss.coxph(formula, d, weights="w") if loss == "cox" else ss.survreg(formula, d, dist=loss, weights="w")
    fit = ss.survboost(formula, d, loss, "linear", weights="w", **how)
    assert_allclose(fit.coef, exact.coef[["a", "b"]], rtol=1e-4)
    assert_allclose(fit.curves(d).survival([5, 12]), exact.curves(d).survival([5, 12]), atol=1e-4)
    assert loss == "cox" or fit.scale == pytest.approx(exact.scale, 1e-4)


def test_piecewise_with_steady_effects_is_near_survreg():
    formula, d = simulate(1000, "entry")
    formula = formula.replace("noise", "offset(noise / 4 + 2)")
    exact = ss.survreg(formula, d, dist="piecewise", breaks=[4, 9])
    fit = ss.survboost(formula, d, "piecewise", mandatory=["a", "b"], n_rounds=0, breaks=[4, 9])
    assert_allclose(fit.coef, np.tile(exact.coef[["a", "b"]], (3, 1)).T, atol=0.005)
    assert_allclose(fit.curves(d).survival([3, 12]), exact.curves(d).survival([3, 12]), atol=0.005)


def test_least_squares_losses_tend_to_their_linear_estimates(veteran):
    fit = ss.survboost(V, veteran, "buckley-james", "linear", n_rounds=300, learning_rate=0.5)
    assert_allclose(fit.coef, ss.aftrank(V, veteran, "buckley-james").coef, atol=2e-3)
    formula, d = simulate(200)
    uncensored = ss.survfit("Surv(time, 1 - event) ~ 1", d).curves().survival(d["time"] - 1e-9)[0]
    root = np.sqrt(d["event"] * np.minimum(1 / uncensored, 5)).to_numpy()
    x = np.c_[np.ones(200), d[["a", "b", "noise"]]]
    exact = x @ np.linalg.lstsq(x * root[:, None], np.log(d["time"]) * root)[0]
    for mandatory in (None, "b"):
        fit = ss.survboost(formula, d, "ipcw", "linear", mandatory=mandatory, n_rounds=40, learning_rate=1)
        assert_allclose(fit.predict(d, "lp"), exact, atol=1e-8)


def test_a_round_is_a_tenth_of_the_best_columns_least_squares_fit():
    formula, d = simulate(100)
    x, y = d[["a", "b", "noise"]].to_numpy(), np.log(d["time"].to_numpy())
    x, coef = x - x.mean(axis=0), np.zeros(3)
    for _ in range(30):
        slopes = (y - x @ coef) @ x / (x**2).sum(axis=0)
        best = (slopes**2 * (x**2).sum(axis=0)).argmax()
        coef[best] += 0.1 * slopes[best]
    assert_allclose(ss.survboost(formula, d.assign(event=1), "ipcw", "linear", n_rounds=30).coef, coef, atol=1e-12)


@pytest.mark.parametrize("learner", ["tree", "spline", "linear"])
def test_mandatory_terms_are_at_their_optimum_given_the_rest(lung, learner):
    formula = "Surv(time, status) ~ age + factor(sex) + ph.ecog + wt.loss"
    fit = ss.survboost(formula, lung, "cox", learner, mandatory=["factor(sex)", "ph.ecog"], n_rounds=20)
    assert fit.mandatory == ["factor(sex)2", "ph.ecog"] and fit.n == (227 if learner == "tree" else 213)
    rest = ss.coxph("Surv(time, status) ~ sex + ph.ecog + offset(lp)", lung.assign(lp=fit.predict(type="lp")))
    assert np.abs(rest.coef).max() < 1e-4 and fit.importance[["age", "wt.loss"]].sum() == pytest.approx(1)


def test_a_spline_has_the_degrees_of_freedom_asked_for():
    d = pd.DataFrame({"x": np.random.default_rng(0).lognormal(size=30), "t": 1.0})

    def response(i):
        moved = d.assign(t=np.exp(np.arange(30) == i))
        return ss.survboost("Surv(t) ~ x", moved, "ipcw", "spline", df=5, n_rounds=1, learning_rate=1).predict(d, "lp")

    assert sum(response(i)[i] for i in range(30)) == pytest.approx(5, abs=1e-3)


@settings(max_examples=12)
@given(st.integers(0, 1000), st.sampled_from([1e-60, 1, 1e60]), st.integers(1, 6), st.sampled_from(["best", "random"]))
def test_our_arrays_predict_what_lightgbm_does(seed, scale, depth, splits):
    rng = np.random.default_rng(seed)
    x = np.c_[rng.normal(size=(700, 2)) * scale, rng.integers(0, 30, 700), rng.integers(-1, 2, 700)]
    x[rng.random(x.shape) < [0.2, 0, 0.1, 0]] = np.nan
    y = np.array([np.sin(np.nan_to_num(x[:, 2])) + np.isnan(x[:, 0]), x[:, 1] / scale * x[:, 3]])
    options, train, held = TreeOptions(depth, 5, 0.8, 1, 1, splits, False), np.arange(500), np.arange(500, 700)
    learner = TreeLearner(
        x, np.arange(700), np.arange(4), [2], Schedule(0.3, np.array([1, 2])), np.zeros(4), True, options, 1
    )
    booster, own = learner.booster(train, held, np.ones(500), seed), np.zeros((2, 500))
    for k in range(8):  # a round with nothing to learn makes no tree
        own, other = booster.step((own - y[:, :500]) * (k != 3), np.ones((2, 500)))
    booster.step(own - y[:, :500], np.ones((2, 500)))
    booster.result(8)[0][0].add(x, ours := np.zeros((2, 700)))
    assert_allclose(ours, np.c_[own, other], atol=1e-12)
    assert ours.std() > 0.01 and isinstance(booster._by_score[0].booster, lightgbm.Booster)


def test_categories_and_missing_values_carry_signal():
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"g": rng.choice(list("abcdefghijkl"), 1000), "z": rng.choice([np.nan, 1, 2, 3], 1000)})
    truth = 1.5 * d["g"].isin(list("adgk")) + 1.5 * d["z"].isna()
    d["t"] = rng.exponential(size=1000) / np.exp(truth)
    fit = ss.survboost("Surv(t) ~ g + z", d, "cox", learning_rate=0.3, nfolds=2)
    assert fit.n == 1000 and fit.design.names == ["g", "z"] and (fit.predict(d, "lp") - truth).std() < 0.25


def test_mtlr_follows_late_entrants_far_into_the_tail():
    rng = np.random.default_rng(0)
    start = rng.uniform(0, 16, 2000)
    d = {"start": start, "stop": start + rng.exponential(size=2000), "event": np.ones(2000)}
    fit = ss.survboost("Surv(start, stop, event) ~ 1", d, "mtlr", "linear", n_rounds=0, breaks=np.arange(1, 18))
    assert_allclose(np.diff(fit.curves().cumhaz([3, 9, 15])[0]), 6, atol=0.6)


def test_the_default_lets_curves_cross():
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"g": rng.integers(0, 2, 1500)})
    d["t"] = rng.exponential(size=1500) ** np.where(d["g"], 0.4, 1.5)
    times = np.array([0.3, 1.5])
    fit = ss.survboost("Surv(t) ~ g", d, learning_rate=0.5, nfolds=2)
    assert_allclose(fit.curves({"g": [0, 1]}).survival(times), np.exp(-(times ** [[1 / 1.5], [2.5]])), atol=0.06)


def test_the_default_is_exact_for_whole_periods():
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"g": rng.integers(0, 2, 2000)})
    months = rng.geometric(np.where(d["g"], 0.5, 0.2))
    fit = ss.survboost("Surv(t, e) ~ g", d.assign(t=months.clip(max=6), e=months <= 6), n_rounds=30)
    assert fit.loss == "mtlr"
    assert_allclose(fit.curves({"g": [0, 1]}).survival([1, 2, 4]), np.power([[0.8], [0.5]], [1, 2, 4]), atol=0.035)


@pytest.mark.parametrize("learner", ["tree", "linear"])
def test_competing_risks(learner):
    rng = np.random.default_rng(0)
    d = pd.DataFrame(rng.normal(size=(2000, 2)), columns=["a", "b"])
    rates = np.exp(0.7 * d.to_numpy())
    times = rng.exponential(size=(2000, 3)) / np.c_[np.full(2000, 0.5), rates]
    d = d.assign(t=times.min(axis=1), why=pd.Categorical.from_codes(times.argmin(axis=1), ["none", "x", "y"]))
    fit = ss.survboost("Surv(t, why) ~ a + b", d, learner=learner, n_rounds=30, learning_rate=0.3)
    for k, cause in enumerate("xy"):
        truth = rates[:, k] / rates.sum(axis=1) * -np.expm1(-0.5 * rates.sum(axis=1))
        assert np.abs(fit.curves(d).incidence([0.5], cause)[:, 0] - truth).mean() < 0.035
    partial = fit.partial_dependence("a", values=[-1, 1], times=[0.5], cause="y")[0.5]
    assert_allclose(partial, [fit.curves(d.assign(a=a)).incidence([0.5], "y").mean() for a in (-1, 1)], atol=0.02)
    assert fit.plot_partial("a", values=[0], times=[0.5], cause="y").get_ylabel() == "Mean incidence of y"
    assert fit.summary().as_text() and fit.predict(d, "lp")["y"].shape == (2000, len(fit.breaks))


def test_clusters_keep_validation_honest():
    formula, d = simulate(120)
    d = d.assign(id=range(120), time=d["time"].to_numpy()[::-1], event=d["event"].to_numpy()[::-1]).loc[
        [*range(120)] * 5
    ]
    d["noise"] += np.arange(600) * 1e-9  # a subject's rows are alike, but are not copies
    options = {"loss": "cox", "learning_rate": 0.5, "ridge": 1, "nfolds": 2, "max_depth": 1}
    honest = ss.survboost(formula + " + cluster(id)", d, **options).history["validation"]
    leaky = ss.survboost(formula, d, **options).history["validation"]
    assert honest[0] - honest.min() < 0.03 and leaky[0] - leaky.min() > 0.3


def test_a_fold_never_sees_its_held_rows_outcomes(monkeypatch):
    seen, of = [], BoostObjective.of
    monkeypatch.setattr(
        BoostObjective, "of", lambda model, outcomes: seen.append(set(outcomes.y.time)) or of(model, outcomes)
    )
    formula, d = simulate(100)
    fit = ss.survboost(formula, d, "ipcw", "linear", learning_rate=0.5)
    assert [len(times) for times in seen] == [80] * 5 + [100] and not set.intersection(*seen)
    again = ss.survboost(formula, d, "ipcw", "linear", learning_rate=0.5, n_rounds=fit.n_rounds)
    assert fit.n_rounds == fit.history["validation"].idxmin() > 0 and fit.coef.equals(again.coef)


def test_large_data_hold_out_one_tenth():
    formula, d = simulate(20_500)
    fit = ss.survboost(formula, d, "cox", learning_rate=0.5, n_jobs=1)
    assert fit.nfolds == 1 and "tenth" in str(fit) and curve_error(fit, lambda d: (d.a - d.b / 2).to_numpy()) < 0.025


def test_running_out_of_rounds_is_reported(monkeypatch):
    monkeypatch.setattr("survstat.learners.boost.validation.MOST_ROUNDS", 5)
    with pytest.warns(ss.ConvergenceWarning, match="still improving"):
        assert not ss.survboost(*simulate(200), learner="linear").converged


def test_copies_of_a_row_are_not_learnt_by_heart():
    rng = np.random.default_rng(0)
    d = pd.DataFrame(rng.exponential(size=(300, 5)), columns=[*"tabcd"]).iloc[rng.integers(300, size=300)]
    losses = ss.survboost("Surv(t) ~ .", d, "cox", learning_rate=0.5, ridge=1, min_leaf=3).history["validation"]
    assert losses[0] - losses.min() < 0.03


def test_mtlr_narrows_its_bins_when_rows_last_far_less_than_one():
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"start": rng.uniform(0, 60, 2000), "g": rng.integers(0, 2, 2000), "event": 1})
    d["stop"] = d["start"] + rng.exponential(size=2000) / (1 + d["g"] / 2)
    fit = ss.survboost("Surv(start, stop, event) ~ g", d, "mtlr", n_rounds=15, learning_rate=0.5, time_degree=0)
    assert_allclose(np.diff(fit.curves({"g": [0, 1]}).cumhaz([5, 55]))[:, 0] / 50, [1, 1.5], rtol=0.1)
    with pytest.raises(ss.InputError, match="cumulative hazard reaches"):
        ss.survboost("Surv(start * 9, stop + start * 8, event) ~ g", d, "mtlr")


def test_there_is_no_hazard_before_anyone_has_entered():
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"age": rng.uniform(50, 52, 1500), "g": rng.integers(0, 2, 1500), "event": 1})
    d["stop"] = d["age"] + rng.exponential(10, 1500) / (1 + d["g"])
    curves = ss.survboost("Surv(age, stop, event) ~ g", d, n_rounds=10, learning_rate=0.5).curves({"g": [0, 1]})
    assert_allclose(curves.survival([50, 55, 65]), np.exp(-np.outer([0.1, 0.2], [0, 5, 15])), atol=0.05)


def test_a_splines_degrees_of_freedom_are_those_of_a_terms_penalty():
    x = np.random.default_rng(0).normal(size=(300, 1))
    learner = SplineLearner(x, np.arange(300), np.arange(1), np.ones(1), df=5)
    booster = learner.booster(None, np.arange(0), np.ones(300), 0)
    penalty, search = Penalty((TermPenalty("x", np.arange(16), learner.penalties[0], df=5),)), StrengthSearch()
    while penalty:
        inverse = np.linalg.inv(penalty.added_to(booster._grams[0]))
        penalty = search.next_penalty(penalty, np.zeros(16), inverse)
    assert_allclose(booster._smoothers[0], inverse, atol=1e-3 * inverse.max())
