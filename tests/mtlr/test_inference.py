"""A self-tuned MTLR's standard errors, effects and tests, against finite differences and simulations."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from dense_mtlr import in_prior_coordinates
from mtlr_worlds import TIMES, WORLDS, World, coverage
from numpy.testing import assert_allclose
from simulation import FORMULAS, simulate

import survstat as ss
from survstat.models.mtlr import covariance


@pytest.mark.parametrize("kind", FORMULAS)
def test_the_variance_is_the_delta_methods_with_a_numerical_hessian(kind):
    formula, d = simulate(300, kind)
    fit = ss.mtlr(formula, d, time_points=[4, 8, 14], threshold=1e-13)
    mode, x = fit._tuning.mode, d[["a", "b", "noise"]].to_numpy()
    dense, basis, matrix = in_prior_coordinates(fit, x)
    m = len(fit.time_points)

    def gradient(flat):
        slope = dense.loglik(matrix(flat))[1]
        return np.r_[-slope[:, 0], flat[m:] - (basis @ slope[:, 1:]).T.ravel()]

    def jacobian(function, at):
        return np.array([function(at + step) - function(at - step) for step in 1e-5 * np.eye(len(at))]) / 2e-5

    at = np.r_[-np.diff(mode.biases), mode.coefficients.ravel()]
    slopes = jacobian(lambda flat: dense.survival(matrix(flat))[:5, 1], at)
    want = np.einsum("pr,pr->r", np.linalg.solve(jacobian(gradient, at), slopes), slopes)
    without_sandwich = replace(fit, _tuning=replace(fit._tuning, wide_intervals=False))
    curves = fit._predictor.curves(x[:5], False, errors=lambda: without_sandwich._inference.covariance)
    assert_allclose(curves.std_err(8)[:, 0] ** 2, want, rtol=0.02)


@pytest.mark.parametrize("world", WORLDS[:2] + WORLDS[3:-1], ids=lambda world: world.name)
def test_intervals_cover_and_tests_keep_their_level(world):
    found = coverage(world, studies=30)
    assert found[["curves", "medians", "restricted means", "effects"]].dropna().between(0.89, 0.995).all(), found
    assert found[["false effects", "false changes"]].max() < 0.125, found


def test_bands_allow_for_the_lack_of_fit_that_many_rows_show():
    found = coverage(World("", rows=20_000), studies=3, rows=300)
    assert found[["curves", "medians", "restricted means", "effects"]].min() > 0.9, found


def test_the_approximation_for_many_features_is_close_to_the_exact_one(monkeypatch):
    exact = World("", rows=1000, features=12).fit(0)
    errors, terms = exact.curves().std_err(TIMES), exact.summary().terms
    monkeypatch.setattr(covariance, "MOST_EXACT", 0)
    approximate = World("", rows=1000, features=12).fit(0)
    assert 0.9 < np.median(approximate.curves().std_err(TIMES) / errors) < 1.15
    assert_allclose(approximate.effects()["se"], exact.effects()["se"], rtol=0.3)
    assert_allclose(approximate.summary().terms["p"], terms["p"], atol=0.12)


def test_many_features_have_bands_that_can_be_saved(tmp_path):
    fit = WORLDS[-1].fit(0)
    new = WORLDS[-1].covariates(200, np.random.default_rng(1))
    lower, upper = fit.curves(new).bands(TIMES)
    truth = WORLDS[-1].survival(new, TIMES)
    assert ((lower <= truth) & (truth <= upper)).mean() > 0.9
    fit.save(tmp_path / "fit")
    assert_allclose(ss.load(tmp_path / "fit").curves(new).bands(TIMES), [lower, upper])


@pytest.fixture(scope="module")
def changing():
    """Log hazard ratios: `turn` has 0.7 up to time 0.5 and then -0.7, `steady` 0.4 per SD, and g's c 0.6."""
    random, n = np.random.default_rng(0), 4000
    data = pd.DataFrame({"turn": random.integers(0, 2, n), "steady": 5 * random.normal(size=n)})
    data = data.assign(g=random.choice(list("abc"), n), noise=random.normal(size=n))
    early, late = (np.exp(0.08 * data.steady + 0.6 * (data.g == "c") + sign * 0.7 * data.turn) for sign in (1, -1))
    spent = random.exponential(size=n)
    time = np.where(spent < early / 2, spent / early, 0.5 + (spent - early / 2) / late)
    data = data.assign(time=np.minimum(time, 3), event=time < 3)
    return ss.mtlr("Surv(time, event) ~ turn + steady + g + ns(noise, df = 3)", data)


def test_effects_are_log_hazard_ratios(changing):
    turn, steady = (changing.effects().loc[name] for name in ("turn", "steady"))
    assert_allclose(turn["estimate"][turn.index < 0.25].mean(), 0.7, atol=0.12)
    assert_allclose(turn["estimate"][turn.index > 1].mean(), -0.7, atol=0.12)
    assert_allclose(steady["estimate"], 0.4, atol=0.12)
    assert_allclose(changing.summary().features.loc["gc", "hazard_ratio"], np.exp(0.6), rtol=0.1)
    assert_allclose(changing.effects(0.5).eval("(upper - estimate) / se"), 0.67449, rtol=1e-5)


def test_each_term_has_a_size_and_two_tests(changing):
    terms = changing.summary().terms
    assert terms.index.tolist() == ["steady", "turn", "g", "ns(noise, df = 3)"]
    assert_allclose(terms["size"][["steady", "g"]], [0.4, 0.6 * (2 / 9) ** 0.5], rtol=0.15)
    assert terms["columns"].tolist() == [1, 1, 2, 3]
    assert (terms["p"] < 1e-6).tolist() == [True, True, True, False]
    assert terms["changes"].tolist() == [False, True, False, False]
    labels = [line.split("  ")[0] for line in str(changing.summary()).split("---\n")[1].split("\n\n")[0].splitlines()]
    assert labels == ["steady", "turn", "g", "- b", "- c", "ns(noise, df = 3)"]


def test_the_plot_shows_effects_in_their_bands(changing):
    ax = changing.plot(featurenames=["turn", "steady"])
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["turn", "steady, per SD"]
    assert_allclose(ax.lines[0].get_ydata(), changing.effects().loc["turn", "estimate"])
    assert len(ax.collections) == 2 and not changing.plot(conf_int=False).collections
    assert_allclose(
        changing.plot(featurenames="turn", type="weights").lines[0].get_ydata(), changing.weight_matrix["turn"]
    )


def test_each_cause_has_its_own_effects():
    random, n = np.random.default_rng(0), 3000
    data = pd.DataFrame(random.normal(size=(n, 2)), columns=["a", "b"])
    times = random.exponential(size=(n, 3)) / np.c_[np.ones(n), np.exp(0.5 * data.a), np.exp(-0.3 * data.b)]
    data = data.assign(t=times.min(axis=1), cause=pd.Categorical.from_codes(times.argmin(axis=1), ["none", "A", "B"]))
    ratios = ss.mtlr("Surv(t, cause) ~ a + b", data).summary().features[["hazard_ratio:A", "hazard_ratio:B"]]
    assert_allclose(np.log(ratios.loc[["a", "b"]]), [[0.5, 0], [0, -0.3]], atol=0.07)


def test_without_covariates_the_errors_are_greenwoods(lung):
    fit, km = ss.mtlr("Surv(time, status) ~ 1", lung), ss.survfit("Surv(time, status) ~ 1", lung)
    times = fit.time_points[2:-3]
    assert_allclose(fit.curves()[0].std_err(times), km.curves()[0].std_err(times), rtol=0.05)
    assert_allclose(fit.curves()[0].rmst_interval(500)["se"], km.rmst(500)["std_err"], rtol=0.05)
    later = ss.survfit("Surv(time, status) ~ 1", lung, start_time=times[3] + 0.1)
    assert_allclose(
        fit.curves()[0].conditional(times[3]).std_err(times[7]), later.curves()[0].std_err(times[7]), rtol=0.1
    )


def test_missing_rows_and_no_rows(lung):
    curves = ss.mtlr("Surv(time, status) ~ meal.cal", lung).curves(lung[:3])
    for table in (curves.quantile_interval(), curves.rmst_interval(300), pd.DataFrame(curves.bands([0, 300])[0])):
        assert table.isna().all(axis=1).tolist() == table.isna().any(axis=1).tolist() == [False, False, True]
    assert curves[:0].rmst_interval(300).empty and curves[:0].quantile_interval().empty


def test_a_number_for_c1_has_no_errors(lung):
    fit = ss.mtlr("Surv(time, status) ~ age", lung, C1=1)
    for call in (fit.effects, lambda: fit.curves().bands(100), lambda: fit.plot(type="effects")):
        with pytest.raises(ss.InputError, match="leave C1 out"):
            call()


def test_other_models_answer_the_same_questions(lung):
    formula, new = "Surv(time, status) ~ sex", {"sex": [1, 2]}
    weibull = ss.survreg(formula, lung)
    resampled = ss.bootstrap_curves(ss.survreg, formula, lung, new, 300)
    assert_allclose(weibull.curves(new).quantile_interval()["se"], weibull.quantile(new)["se"], rtol=0.03)
    assert_allclose(weibull.curves(new).rmst_interval(500)["se"], resampled.rmst_interval(500)["se"], rtol=0.15)
    km = ss.survfit(formula, lung)
    assert_allclose(km.curves(new).quantile_interval()[["lower", "upper"]], km.table[["0.95LCL", "0.95UCL"]], rtol=0.1)


def exponential_rows(n, seed=0):
    random = np.random.default_rng(seed)
    data = pd.DataFrame({"x": random.normal(size=n), "b": random.integers(0, 2, n)})
    data["true"] = random.exponential(100 * np.exp(0.3 * data.b - 0.5 * data.x))
    data["seen"] = random.uniform(0, 400, n)
    return data.assign(time=np.minimum(data.true, data.seen), event=data.true <= data.seen)


def test_errors_when_nobody_is_there_from_time_0():
    rows = exponential_rows(1000).assign(start=50.0, time=lambda data: data.time + 50)
    new = {"x": [0.0, 1.0], "b": [0, 1]}
    late, reversed_rows = (ss.mtlr("Surv(start, time, event) ~ x + b", data) for data in (rows, rows[::-1]))
    cox = ss.coxph("Surv(start, time, event) ~ x + b", rows)
    assert_allclose(late.curves(new).std_err([100, 200]), reversed_rows.curves(new).std_err([100, 200]), rtol=1e-4)
    x = late.design.apply(new).x
    sampling = late._predictor.curves(x, False, errors=lambda: late._inference.covariance).std_err([100, 200])
    assert_allclose(sampling, cox.curves(new).std_err([100, 200]), rtol=0.3)
    assert_allclose(late.curves(new).std_err([100, 200]), sampling, rtol=0.25)  # which has the lack of fit too


def test_one_visit_each_seldom_shows_a_false_change():
    changes = []
    for seed in range(20):
        rows = exponential_rows(500, seed)
        rows = rows.assign(t1=rows.seen.mask(rows.event), t2=rows.seen.where(rows.event))
        changes.append(ss.mtlr("Surv(t1, t2, type='interval2') ~ x + b", rows).summary().terms.changes)
    assert np.mean(changes) <= 0.125


def test_a_cause_that_was_never_seen_has_no_incidence_and_no_effects(tmp_path):
    rows = exponential_rows(500)
    rows["cause"] = pd.Categorical.from_codes(rows.event * (1 + rows.b), ["none", "a", "b", "unused"])
    ss.mtlr("Surv(time, cause) ~ x", rows).save(tmp_path / "fit")
    fit = ss.load(tmp_path / "fit")
    assert fit.curves(rows).incidence([400], "unused").max() < 1e-5
    assert fit.effects().loc["x", "unused"].isna().all(axis=None)
    assert fit.effects().loc["x", "a"].notna().all(axis=None)


def test_bands_cover_the_few_real_effects_among_many():
    assert coverage(World("many", rows=400, features=100), 10)["real effects"] > 0.88
