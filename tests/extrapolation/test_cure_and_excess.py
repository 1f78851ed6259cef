"""Cured fractions, excess hazards and the generalised F: against algebra and known truths, and what they refuse."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import survstat as ss
from survstat.losses.parametric.family import Kind
from survstat.losses.parametric.likelihood import ParametricLoss
from survstat.models.survreg.families import FAMILIES, entry_of

F = "Surv(time, event) ~ x"
LIFE = pd.DataFrame({"age": [0, 60, 65, 70, 80], "rate": [0.01, 0.02, 0.03, 0.05, 0.12]})
IN_YEARS = {"ratetable": LIFE, "unit": "years"}
NEW = pd.DataFrame({"x": [-1.0, 0.5], "arm": [0, 1], "age": [58.5, 77.0]})


def population(times, age):
    """The life table's cumulative hazard, from an age on."""
    edges = np.r_[LIFE.age, 1e4]
    spent = np.r_[0, np.cumsum(np.diff(edges) * LIFE.rate)]
    return np.interp(age + np.asarray(times), edges, spent) - np.interp(age, edges, spent)


def simulate(n=400, seed=0, background=False):
    rng = np.random.default_rng(seed)
    d = pd.DataFrame({"x": rng.normal(size=n), "arm": rng.integers(0, 2, n), "age": rng.uniform(50, 80, n)})
    time = np.exp(0.7 - 0.5 * d.x) * rng.weibull(1.5, n)
    time[rng.random(n) < special.expit(-1 + d.arm)] = np.inf
    if background:
        ages = np.arange(0, 500, 5.0)
        at_death = np.interp(d.age, ages, population(ages, 0)) + rng.exponential(size=n)
        time = np.minimum(time, np.interp(at_death, population(ages, 0), ages) - d.age)
    stop = rng.uniform(2, 15, n)
    d = d.assign(time=np.minimum(time, stop), event=time <= stop)
    return d.assign(rate=ss.survexp("time ~ 1", d, method="individual.rate", **IN_YEARS))


@pytest.fixture(scope="module")
def both():
    return ss.survreg(F, simulate(background=True), cure="~ arm", bhazard="rate")


def test_it_learns_cure_and_excess_from_truncated_intervals():
    d = simulate(12_000, background=True)
    d["entry"] = np.where(d.index % 2, 0.5, 0)
    rounded = d.event & (d.index % 3 == 0)
    d["a"] = np.where(rounded, np.floor(2 * d.time) / 2, d.time)
    d["b"] = np.where(rounded, d.a + 0.5, d.time.where(d.event))
    fit = ss.survreg("Surv(a, b, type='interval2', entry=entry) ~ x", d[d.time > d.entry], cure="~ arm", bhazard="rate")
    assert list(fit.coef.index) == ["(Intercept)", "x", "cure(Intercept)", "cure(arm)"]
    assert (np.abs(fit.inference.estimates - [0.7, -0.5, -1, 1, -np.log(1.5)]) < 3 * fit.inference.se).all()
    assert_allclose(fit.cured(NEW), special.expit([-1, 0]), atol=0.025)


def test_it_learns_a_generalised_f():
    rng = np.random.default_rng(0)
    x = rng.normal(size=6000)
    # With Q = 1 and P = 4, delta is 3, and the degrees of freedom are 1/3 and 2/3.
    time = np.exp(1 + 0.4 * x + 0.5 / 3 * np.log(rng.f(1 / 3, 2 / 3, 6000)))
    fit = ss.survreg(F, {"x": x, "time": np.minimum(time, 8), "event": time < 8}, "genf")
    assert (np.abs(fit.coef - [1, 0.4, np.log(0.5), 1, np.log(4)]) < 3 * fit.se).all()


@pytest.mark.parametrize("q", [-3, -0.2, 0, 0.1, 1])
def test_the_generalised_f_becomes_the_generalised_gamma(q):
    times = np.linspace(-2, 2, 9)[:, None]
    theta = np.array([[0.2], [-0.1], [q], [-60]])
    for kind in Kind:
        near = entry_of("genf", {}).distribution.evaluate(kind, times, theta)
        assert_allclose(near, entry_of("gengamma", {}).distribution.evaluate(kind, times, theta[:3]), atol=1e-9)


@pytest.mark.parametrize("dist", FAMILIES)
@pytest.mark.filterwarnings("ignore:survreg. the best fit has P = 0")
def test_any_family_levels_off_at_its_cured_fraction(dist):
    fit = ss.survreg(F, simulate(), dist, cure="~ arm")
    curves = fit.curves(NEW)
    cured = fit.cured(NEW).to_numpy()
    assert_allclose(cured, special.expit([-1, 0]), atol=0.1)
    assert_allclose(curves.survival([1e9, np.inf]), np.c_[cured, cured], rtol=1e-6)
    assert (curves.mean() == np.inf).all() and (curves.quantile(1.001 - cured.min()) == np.inf).all()
    assert_allclose(curves.survival_at(curves.quantile(0.3)), 0.7)
    assert_allclose(curves.hazard([1, 6]) * curves.survival([1, 6]), curves.density([1, 6]), atol=1e-14)
    grid = np.linspace(3, 20, 2001)
    assert_allclose(curves.rmst(20) - curves.rmst(3), np.trapezoid(curves.survival(grid), grid), rtol=1e-5)
    lower, upper = curves.bands(1e4)
    assert_allclose(np.c_[lower, upper], fit.cured_interval(NEW)[["lower", "upper"]], atol=0.01)
    assert stats.spearmanr(fit.predict(type="risk"), fit.curves().incidence(3)[:, 0])[0] > 0.8


def test_the_likelihood_by_hand():
    """Exact, right-, left- and interval-censored rows, of which the last entered late."""
    law = stats.weibull_min(2, scale=np.e)
    rate = 0.1

    def alive(t):
        return 0.3 + 0.7 * law.sf(t)

    want = [
        0.7 * law.pdf(2) + rate * alive(2),
        alive(2),
        1 - alive(3) * np.exp(-3 * rate),
        (alive(2) - alive(4) * np.exp(-2 * rate)) / alive(1),
    ]
    bounds = np.array([[2, 2, -np.inf, 2], [2, np.inf, 3, 4], [0, 0, 0, 1]])
    loss = ParametricLoss(entry_of("weibull", {}, cure=True).distribution.kernel, True, *bounds, None, np.full(4, rate))
    theta = np.repeat([[1], [np.log(0.5)], [special.logit(0.3)]], 4, axis=1)
    assert_allclose(np.exp(-loss.rows(theta)[0]), want, rtol=1e-12)


def test_a_splines_excess_hazard_may_be_negative():
    d = simulate(600, seed=4, background=True)
    with pytest.warns(UserWarning, match="relative survival rises"):
        fit = ss.survreg(F, d, "spline", k=2, bhazard="rate")

    def loglik(coefficients):
        curves = replace(fit, _parameters=coefficients).curves()
        before, now, after = (np.log(curves.survival_at(d.time * factor)) for factor in (1 - 1e-5, 1, 1 + 1e-5))
        excess = (before - after) / (2e-5 * d.time)
        assert excess[d.event].min() < 0
        return now.sum() + np.log((d.rate + excess)[d.event]).sum()

    assert fit.converged and loglik(fit.coef.to_numpy()) == pytest.approx(fit.loglik, abs=1e-4)
    for step in 0.05 * fit.vcov.to_numpy() / fit.se.to_numpy()[:, None]:
        assert max(loglik(fit.coef.to_numpy() + step), loglik(fit.coef.to_numpy() - step)) < fit.loglik


def test_no_background_is_the_plain_model():
    d = simulate()
    plain, excess = ss.survreg(F, d), ss.survreg(F, d, bhazard=np.zeros(len(d)))
    assert_allclose(excess.summary().coefficients["coef"], plain.summary().coefficients["coef"], atol=1e-6)
    with pytest.raises(ss.InputError, match="bhazard"):
        ss.anova(plain, excess)


def test_tests_and_influence_use_the_whole_likelihood(both):
    d = simulate(background=True)
    options = {"cure": "~ arm", "bhazard": "rate"}
    without_x = ss.survreg("Surv(time, event) ~ 1", d, **options)
    assert_allclose(ss.anova(both)["loglik"], [without_x.loglik, both.loglik])
    assert both.null_loglik == pytest.approx(ss.survreg("Surv(time, event) ~ 1", d, cure="~ 1", bhazard="rate").loglik)
    assert_allclose(both.confint(method="profile"), both.confint(), atol=0.06)
    change = both.inference.estimates - ss.survreg(F, d[1:], **options).inference.estimates
    assert_allclose(both.residuals("dfbeta").iloc[0], change, atol=0.1 * np.abs(change).max())


def test_rates_from_a_life_table():
    rows = {"age": [59, 59, np.nan, 90], "days": [300, 400, 1, 0]}
    rates = ss.survexp("days ~ 1", rows, ratetable=LIFE, unit="days", method="individual.rate")
    assert_allclose(rates * 365.25, [0.01, 0.02, np.nan, 0.12])


def test_all_cause_curves(both):
    curves = both.all_cause_curves(NEW, **IN_YEARS)
    times = np.array([0, 0.5, 2, 9, 40])
    expected = np.exp(-np.array([population(times, age) for age in NEW.age]))
    assert_allclose(curves.survival(times), both.curves(NEW).survival(times) * expected)
    assert_allclose(curves.std_err(times), both.curves(NEW).std_err(times) * expected)
    assert_allclose(curves.hazard(2)[:, 0], both.curves(NEW).hazard(2)[:, 0] + [0.02, 0.05])
    assert_allclose(curves.density(times), curves.hazard(times) * curves.survival(times))
    assert_allclose(curves.survival_at(curves.quantile(0.9)), 0.1)
    assert curves.quantile([0, 1]).tolist() == [[0, np.inf]] * 2
    bends = [1.5, 6.5, 11.5, 21.5]
    mean = integrate.quad(lambda t: curves[0].survival(t).item(), 0, 400, points=bends)[0]
    assert curves.mean()[0] == pytest.approx(mean, rel=1e-8)
    assert_allclose((curves.conditional(3).mean() - 3) * curves.survival_at(3) + curves.rmst(3), curves.mean())


def test_all_cause_curves_follow_the_calendar_and_keep_missing_rows(both):
    life = pd.concat([LIFE.assign(year=2000), LIFE.assign(year=2010, rate=LIFE.rate / 2)])
    new = pd.concat([NEW, NEW]).assign(year=[2005, 2009.5, np.nan, 2001], x=[0, 0, 0, np.nan], time=12)
    curves = both.all_cause_curves(new, ratetable=life, unit="years")
    expected = ss.survexp("time ~ 1", new, ratetable=life, unit="years", method="individual.s")
    assert_allclose(curves.survival_at(12), both.curves(new).survival_at(12) * expected)
    for values in (curves.mean(), curves.median(), curves.rmst_interval(10)["se"], curves.std_err(3)[:, 0]):
        assert np.isnan(values).tolist() == [False, False, True, True]


def test_relative_survival_is_scored_only_with_its_background(both):
    new = simulate(2000, seed=1, background=True)
    for score in (ss.evaluate, ss.SurvregFit.plot_fit):
        with pytest.raises(ss.InputError, match="all_cause_curves"):
            score(both)
    with pytest.raises(ss.InputError, match="all_cause_curves"):
        ss.cross_validate(ss.survreg, F, new[:300], nfolds=2, bhazard="rate")
    y = ss.Surv(new.time, new.event)
    assert ss.brier(y, both.all_cause_curves(new, **IN_YEARS), [10]).item() < ss.brier(y, both.curves(new), [10]).item()


def test_the_bootstrap_carries_the_rates_along(both):
    d = simulate(background=True)
    curves = ss.bootstrap_curves(ss.survreg, F, d, NEW, n_boot=40, cure="~ arm", bhazard=d.rate.to_numpy())
    assert_allclose(curves.std_err(5), both.curves(NEW).std_err(5), rtol=0.35)


def test_dask_gives_the_same_fit(both):
    frame = pytest.importorskip("dask.dataframe").from_pandas(simulate(background=True), npartitions=2)
    fit = ss.survreg(F, frame, cure="~ arm", bhazard="rate")
    assert_allclose([*fit.coef, *fit.se, fit.null_loglik], [*both.coef, *both.se, both.null_loglik], rtol=1e-5)


def test_the_summary_says_what_the_ratios_are(both):
    text = str(both.summary())
    assert both.ratio_name == "time ratio of the excess deaths among the uncured"
    assert f"{np.exp(both.coef['cure(arm)']):.3f}" in text and "odds ratio of being cured" in text
    assert ss.survreg(F, simulate(), "gompertz", bhazard="rate").ratio_name == "excess hazard ratio"
    one = ss.survreg(F, simulate(), cure="~ 1")
    assert one.summary().facts["Cured"].startswith(f"{one.cured(NEW)[0]:.3g} (95% CI")


def test_a_weibulls_life_is_at_the_mean_row(lung):
    fit = ss.survreg("Surv(time, status) ~ age + strata(sex)", lung)
    table = fit.weibull_parameters()
    assert_allclose(table["estimate"][:2], 1 / fit.scale)
    life = fit.quantile({"age": [lung.age.mean()], "sex": [1]}, p=1 - np.exp(-1))
    assert_allclose(table.loc["characteristic life"], life.iloc[0, 1:])


def test_a_fit_at_the_edge_says_what_lies_there():
    rng = np.random.default_rng(0)
    d = {"time": rng.weibull(2, 200), "event": np.ones(200), "x": rng.normal(size=200)}
    for options, words, simpler in (
        ({"cure": "~ 1"}, "no cured fraction", "weibull"),
        ({"dist": "genf"}, "P = 0", "gengamma"),
    ):
        with pytest.warns(ss.ConvergenceWarning, match=words):
            fit = ss.survreg(F, d, **options)
        plain = ss.survreg(F, d, simpler)
        assert fit.loglik == pytest.approx(plain.loglik, abs=1e-5) and not fit.converged
        assert_allclose(fit.curves(NEW).bands(1), plain.curves(NEW).bands(1), atol=1e-4)
        assert_allclose(fit.curves(NEW).rmst_interval(2), plain.curves(NEW).rmst_interval(2), atol=1e-4)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"cure": True}, "cure must be a formula"),
        ({"cure": "~ arm - 1"}, "intercept"),
        ({"anc": {"cure": "~ arm"}}, "give cure="),
        ({"bhazard": "x"}, "not negative, but is -0.13.* in row 1"),
        ({"bhazard": "some"}, "bhazard.* missing"),
        ({"bhazard": "age"}, "per unit"),
        ({"cure": "~ 1", "formula": F + " + (1 | arm)"}, "random effects"),
        ({"bhazard": "rate", "formula": "Surv(time - 1, event) ~ x", "dist": "gaussian"}, "negative times"),
    ],
)
def test_refusals(options, words):
    d = simulate().assign(some=lambda d: d.rate.where(d.event))
    with pytest.raises(ss.InputError, match=words):
        ss.survreg(**{"formula": F, "data": d} | options)


def test_what_a_fit_does_not_have_is_refused(both):
    plain = ss.survreg(F, simulate(), "lognormal")
    calls = {
        "no cured fraction": plain.cured,
        "already count every death": lambda: plain.all_cause_curves(NEW, **IN_YEARS),
        "are for dist='weibull'": plain.weibull_parameters,
        "not defined with bhazard": lambda: both.residuals("coxsnell"),
        "not defined with cure": ss.survreg(F, simulate(), cure="~ 1").residuals,
    }
    for words, call in calls.items():
        with pytest.raises(ss.InputError, match=words):
            call()


@pytest.mark.parametrize("right", ["1", "age + sex"])
def test_a_table_has_the_odds_ratios_of_cure(right):
    colon = ss.datasets.load("colon").query("etype == 1")
    fit = ss.survreg(f"Surv(time, status) ~ {right}", colon, "lognormal", cure="~ rx + node4")
    table = ss.regression_table(fit)
    cure = table.table.query("model == 'Cure' and se > 0")
    names = ["cure(rxLev+5FU)", "cure(rxObs)", "cure(node4)"]
    assert_allclose(cure[["ratio", "se"]], np.column_stack([np.exp(fit.coef[names]), fit.se[names]]))
    assert cure["n"].tolist() == [304, 315, 929] and "OR, odds ratio of cure" in str(table)
    assert "node4" in [text.get_text().strip() for text in table.plot().get_yticklabels()]
    if fit.design.names:
        assert "Cure (odds ratio)" in [text.get_text() for text in fit.plot().get_yticklabels()]
        beside = ss.regression_table(fit, univariable=True, data=colon).table
        assert beside["model"].unique().tolist() == ["Univariable", "Multivariable: Uncured", "Multivariable: Cure"]
