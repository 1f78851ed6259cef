"""survsvm as it is used: learning, curves, odd data, refusals, plots and files."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from simulation import FORMULAS, simulate
from test_saving import npy, rewrite

import survstat as ss

LOSSES = ["rank", "svcr", "svrc", "quantile"]
F = "Surv(time, status) ~ karno + celltype + age"
TIMES = np.array([3.0, 6, 10])


def bent(d):
    return (0.8 * d["a"] ** 2 - 0.8 + d["b"] / 2).to_numpy()


def bent_times(d, rng):
    return 10 * (rng.exponential(size=len(d)) / np.exp(bent(d))) ** (1 / 1.5)


def curve_error(fit, new, effect):
    return np.abs(fit.curves(new).survival(TIMES) - np.exp(-np.exp(effect)[:, None] * (TIMES / 10) ** 1.5)).mean()


@pytest.mark.parametrize(
    "loss, kind",
    [("rank", kind) for kind in FORMULAS]
    + [(loss, kind) for loss in ("svcr", "svrc") for kind in ("right", "left", "interval")]
    + [("quantile", "right"), ("quantile", "entry")],
)
def test_it_learns_the_curves_under_each_censoring(loss, kind):
    new = simulate(300, seed=9)[1]
    assert curve_error(ss.survsvm(*simulate(800, kind), loss), new, (new.a - new.b / 2).to_numpy()) < 0.04


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("options", [{"kernel": "rbf"}, {"kernel": "poly"}, {"kernel": "rbf", "landmarks": 60}])
def test_kernels_learn_a_bend(loss, options):
    formula, d = simulate(700, draw=bent_times)
    fit, new = ss.survsvm(formula, d, loss, **options), simulate(300, seed=9)[1]
    assert curve_error(fit, new, bent(new)) < 0.08 < curve_error(ss.survsvm(formula, d, loss), new, bent(new)) / 2
    assert list(fit.importance.index) == ["a", "b", "noise"] and fit.low_rank == ("landmarks" in options)


@pytest.mark.parametrize("loss", ["rank", "svcr"])
def test_overfitted_scores_do_not_make_sure_curves(loss):
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 15))).add_prefix("x")
    fit = ss.survsvm(
        "Surv(time, event) ~ .", noise[:300].join(simulate(300, seed=1)[1][["time", "event"]]), loss, "rbf", 20
    )
    assert fit.concordance.c > 0.8 and abs(fit.loo_concordance - 0.5) < 0.08
    assert fit.curves(noise[300:]).survival([8]).std() < 0.06


def test_strata_are_ranked_apart_and_have_their_own_curves():
    formula, d = simulate(600)
    d = d.assign(site=np.where(d.noise > 0, "slow", "fast"), time=d.time * np.where(d.noise > 0, 20, 1))
    fit = ss.survsvm(formula + " + strata(site)", d)
    assert abs(fit.coef["noise"]) < 0.1 < 0.4 < ss.survsvm(formula, d).coef["noise"]
    fast, slow = fit.curves({"a": [0, 0], "b": [0, 0], "noise": [0, 0], "site": ["fast", "slow"]}).median()
    assert slow / fast == pytest.approx(20, rel=0.2)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("options", [{}, {"kernel": "rbf"}, {"kernel": "poly", "landmarks": 30}])
def test_row_order_and_units_do_not_matter(veteran, loss, options):
    other = veteran.sample(frac=1, random_state=0).assign(time=lambda d: d.time / 365, age=lambda d: 1e6 * d.age + 1e8)
    fit, again = ss.survsvm(F, veteran, loss, **options), ss.survsvm(F, other, loss, **options)
    times = np.array([20.5, 60.5, 200.5])
    assert_allclose(
        fit.curves(veteran).survival(times), again.curves(other.sort_index()).survival(times / 365), atol=1e-6
    )


@pytest.mark.parametrize("loss", ["rank", "svcr"])
def test_large_data_get_a_low_rank_kernel_whatever_the_threads(loss):
    formula, d = simulate(10_000)
    one, two = (ss.survsvm(formula, d, loss, "rbf", n_jobs=n_jobs) for n_jobs in (1, 2))
    assert one.low_rank and one.n_landmarks <= 500
    assert_array_equal(one.predict(d[:2000], "risk"), two.predict(d[:2000], "risk"))
    assert_array_equal(one.loo_scores, two.loo_scores)


def test_the_seed_draws_the_landmarks(veteran):
    first, second, other = (
        ss.survsvm(F, veteran, kernel="rbf", landmarks=9, seed=seed).objective for seed in (1, 1, 2)
    )
    assert first == second != other


@pytest.mark.filterwarnings("ignore:.*same score for every row")
@settings(max_examples=50)
@example(50000, "quantile", "linear", 4)
@given(st.integers(0, 10**6), st.sampled_from(LOSSES), st.sampled_from(["linear", "rbf", "poly"]), st.integers(-4, 4))
def test_small_tied_or_separable_data_converge(seed, loss, kernel, power):
    rng = np.random.default_rng(seed)
    n = rng.choice([2, 3, 8, 60])
    d = pd.DataFrame({"a": rng.normal(size=n).round(rng.choice([0, 5])), "b": rng.integers(2, size=n), "same": 0.1})
    time = [rng.integers(1, 4, n), np.exp(d.a), rng.exponential(size=n)][rng.integers(3)]
    d = d.assign(time=time, status=rng.random(n) < rng.choice([0.1, 1]))
    d.loc[0, ["time", "status"]] = d.time.min(), True
    d.loc[1, "status"] = False
    fit = ss.survsvm("Surv(time, status) ~ .", d, loss, kernel, 10.0**power)
    survival = fit.curves(d).survival([0.5, 1, 2, 5])
    assert fit.converged and (np.diff(survival) <= 0).all() and fit.summary().as_text()


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
def test_no_covariates(tmp_path, veteran, loss, kernel):
    ss.survsvm("Surv(time, status) ~ 1", veteran, loss, kernel).save(tmp_path / "fit")
    fit = ss.load(tmp_path / "fit")
    assert_allclose(fit.curves(veteran[:2]).median(), 80, atol=3)
    assert "Null model" in str(fit)


def test_predictions(veteran):
    fit, new = ss.survsvm(F, veteran, "svcr"), veteran[:4].assign(karno=[60, 0, 20, 90]).drop(1).reindex(range(4))
    score = fit.predict(new, "score")
    assert score.isna().tolist() == [False, True, False, False]
    assert_allclose(
        score,
        fit.intercept + fit.coef["karno"] * new.karno + fit.coef["age"] * new.age + fit.coef.get("celltypesquamous", 0),
    )
    assert_allclose(fit.predict(new, "time"), np.exp(score))
    assert_allclose(fit.predict(new, "risk"), -score)
    assert fit.summary().coefficients["coef"].equals(fit.coef)
    with pytest.raises(ss.InputError, match="median_time"):
        ss.survsvm(F, veteran).predict(new, "time")
    with pytest.raises(ss.InputError, match="times has no meaning"):
        fit.predict(new, "score", [1])
    assert not hasattr(ss.survsvm(F, veteran, kernel="rbf"), "coef")


@pytest.mark.parametrize(
    "options, message",
    [
        ({"loss": "hinge"}, "loss must be"),
        ({"kernel": "sigmoid"}, "kernel must be"),
        ({"C": 0}, "C must be"),
        ({"rank_ratio": 2}, "rank_ratio must be"),
        ({"tau": 0.3}, "tau has no meaning for loss='rank'"),
        ({"gamma": 1}, "gamma has no meaning for kernel='linear'"),
        ({"kernel": "rbf", "degree": 2}, "degree has no meaning"),
        ({"kernel": "rbf", "gamma": 0}, "gamma must be"),
        ({"kernel": "rbf", "landmarks": 10**6}, "landmarks must be"),
        ({"loss": "quantile", "tau": 1}, "tau must be"),
        ({"loss": "svcr", "epsilon": [1, 2, 3, 4]}, "epsilon must be"),
        ({"loss": "svrc", "costs": [1, 2]}, "costs must be four"),
        ({"loss": "svrc", "costs": [0, 1, 1, 1]}, "costs must begin"),
    ],
)
def test_bad_arguments(veteran, options, message):
    with pytest.raises(ss.InputError, match=message):
        ss.survsvm(F, veteran, **options)


@pytest.mark.parametrize(
    "kind, more, options, message",
    [
        ("entry", "", {"loss": "svcr"}, "'svcr' does not support delayed entry"),
        ("entry", "", {"rank_ratio": 0.5}, "rank_ratio below 1 does not support delayed entry"),
        ("interval", "", {"loss": "quantile"}, "'quantile' does not support interval"),
        ("left", " + strata(a > 0)", {}, r"strata\(\) does not support left"),
        ("right", " + strata(a > 0)", {"loss": "svrc"}, "does not support strata"),
        ("right", " + offset(a)", {}, "does not support offset"),
    ],
)
def test_what_a_loss_cannot_honour(kind, more, options, message):
    formula, d = simulate(50, kind)
    with pytest.raises(ss.InputError, match=message):
        ss.survsvm(formula + more, d, **options)


def test_follow_up_that_ends_early():
    formula, d = simulate(1000)
    end = d.time.quantile(0.03)
    d = d.assign(time=d.time.clip(upper=end), event=d.event * (d.time < end))
    fit = ss.survsvm(formula, d, "quantile")
    assert fit.options.tau == pytest.approx(d.event.mean() / 2, rel=0.1) and fit.coef["a"] < -0.2
    with pytest.warns(ss.DataWarning, match="same score"), pytest.warns(ss.DataWarning, match="tau is 0.5"):
        ss.survsvm(formula, d, "quantile", tau=0.5)
    with pytest.warns(ss.DataWarning, match="same score"):
        assert not ss.survsvm(formula, d, "svcr", tau=0.5).coef.any()


@pytest.mark.parametrize("loss", ["svcr", "svrc"])
@pytest.mark.parametrize("stragglers", [0, 20])
def test_regression_still_learns_when_most_rows_are_censored_at_once(loss, stragglers):
    formula, d = simulate(1500)
    assert ss.survsvm(formula, d, loss).options.tau == 0.5
    end = np.where(np.arange(len(d)) < stragglers, np.inf, d.time.quantile(0.1))
    d = d.assign(time=np.minimum(d.time, end), event=d.event * (d.time < end))
    fit = ss.survsvm(formula, d, loss)
    assert fit.concordance.c > ss.coxph(formula, d).concordance.c - 0.03 and "tilted to tau 0.0" in str(fit)


@pytest.mark.parametrize("loss", LOSSES)
def test_a_cluster_is_left_out_whole(loss, tmp_path):
    rng = np.random.default_rng(0)
    d = pd.DataFrame(rng.normal(size=(80, 4)), columns=list("abcd")).assign(time=rng.exponential(size=80))
    once, d = d, d.reset_index(names="id").loc[d.index.repeat(4)]
    formula, options = "Surv(time) ~ a + b + c + d", {"loss": loss, "kernel": "rbf", "gamma": 0.5}
    plain, fit = (ss.survsvm(formula + more, d, **options) for more in ("", " + cluster(id)"))
    assert fit.loo_concordance < min(plain.loo_concordance - 0.15, 0.7)
    assert fit.concordance.se > 1.5 * plain.concordance.se
    assert_allclose(fit.predict(once, "score"), plain.predict(once, "score"))
    fit.save(tmp_path / "fit")
    assert "each cluster left out" in str(ss.load(tmp_path / "fit"))


def test_unusable_responses(veteran):
    with pytest.raises(ss.InputError, match="no pairs"):
        ss.survsvm(F, veteran.assign(time=5, status=1))
    with pytest.raises(ss.InputError, match="time is 0 in row 0"):
        ss.survsvm(F, veteran.assign(time=np.arange(len(veteran))), "svcr")
    with pytest.raises(ss.InputError, match="competing risks"):
        ss.survsvm("Surv(time, celltype) ~ karno", veteran)


@pytest.mark.parametrize("loss", ["rank", "svcr"])
def test_running_out_of_iterations_is_reported(veteran, loss):
    with pytest.warns(ss.ConvergenceWarning, match="raise maxit"):
        fit = ss.survsvm(F, veteran, loss, maxit=1)
    assert not fit.converged and "not converged" in str(fit)


def test_plots(veteran):
    fit = ss.survsvm(F, veteran, kernel="rbf")
    assert [label.get_text() for label in fit.plot().get_yticklabels()] == list(fit.importance.index)
    assert_allclose(np.sort(fit.plot_scores().lines[0].get_xdata()), np.sort(fit.loo_scores[veteran.status == 1]))
    ax = ss.survsvm(*simulate(100, "mixed"), "svcr").plot_scores()
    ax.figure.canvas.draw()
    assert len(ax.get_legend().get_texts()) == 5


@pytest.mark.parametrize("loss, kernel", [("rank", "linear"), ("svrc", "rbf"), ("quantile", "poly")])
def test_saving(tmp_path, veteran, loss, kernel):
    fit = ss.survsvm(F, veteran, loss, kernel)
    fit.save(tmp_path / "fit")
    for copy in (ss.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit))):
        assert str(copy) == str(fit) and copy.options == fit.options
        assert copy.predict(veteran).equals(fit.predict(veteran))
    assert (fit.n_landmarks == 0) == (kernel == "linear")
    with pytest.raises(ss.InputError, match="training rows"):
        ss.load(tmp_path / "fit").plot_scores()


@pytest.mark.parametrize(
    "options, members",
    [
        ({"degree": 10**9}, {}),
        ({"gamma": None}, {}),
        ({"kernel": "linear", "gamma": None, "degree": None, "coef0": None}, {}),
        ({}, {"landmarks.npy": np.zeros((3, 5))}),
        ({}, {"landmarks.npy": np.zeros(())}),
        ({}, {"centre.npy": np.full(5, np.nan)}),
    ],
)
def test_damaged_files(tmp_path, veteran, options, members):
    ss.survsvm(F, veteran, kernel="poly").save(path := tmp_path / "fit")
    rewrite(path, lambda document: document["fit"]["options"].update(options), {k: npy(v) for k, v in members.items()})
    with pytest.raises(ss.ModelFileError):
        ss.load(path)
