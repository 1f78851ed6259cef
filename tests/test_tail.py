"""Every kind of curve past its follow-up, at time 0, and where S is too small to divide by."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import survstat as ss

F = "Surv(days, left) ~ x"
FITS = {
    "mtlr": lambda d: ss.mtlr(F, d),
    "mtlr, C1": lambda d: ss.mtlr(F, d, C1=0.01),
    "survboost": lambda d: ss.survboost(F, d, loss="mtlr", learner="linear"),
    "survnet": lambda d: ss.survnet(F, d, loss="logistic"),
    "coxph": lambda d: ss.coxph(F, d),
    "propodds": lambda d: ss.propodds(F, d),
    "aftrank": lambda d: ss.aftrank(F, d),
    "survtree": lambda d: ss.survtree(F, d),
    "survforest": lambda d: ss.survforest(F, d, n_trees=50, min_leaf=100),
    "survfit": lambda d: ss.survfit("Surv(days, left) ~ 1", d),
}
quiet = pytest.mark.filterwarnings("ignore::survstat.ExtrapolationWarning")


def rate(data):
    return np.exp(0.3 * data["x"].to_numpy()) / 1000


def customers(n=4000):
    """A hazard that does not depend on tenure. Over half of the mean stay lies past the follow-up."""
    random = np.random.default_rng(0)
    data = pd.DataFrame({"x": random.normal(size=n)})
    stay, followed = random.exponential(1 / rate(data)), random.uniform(1, 450, n)
    return data.assign(days=np.minimum(stay, followed), left=stay <= followed)


@pytest.fixture(scope="module", params=FITS)
def fit(request):
    return FITS[request.param](customers())


def test_the_oldest_customers_keep_their_hazard(fit):
    old = customers().query("days > 420 and not left")
    risk = 1 - fit.curves(old).conditional(old["days"]).survival_at(old["days"] + 200)
    assert risk.mean() == pytest.approx(-np.expm1(-200 * rate(old)).mean(), abs=0.05) and risk.max() < 0.7


def test_the_mean_goes_on_past_the_follow_up_and_says_so(fit):
    # The residuals of a rank fit's high-risk rows carry its curve on beyond the follow-up.
    with nullcontext() if fit.kind == "aftrank" else pytest.warns(ss.ExtrapolationWarning, match="most of the mean"):
        assert fit.predict({"x": [0.0]}, "mean_time").item() == pytest.approx(1000, rel=0.3)
    with pytest.warns(ss.ExtrapolationWarning, match="tau lies past time"):
        assert fit.curves({"x": [0.0]}).rmst(1200).item() == pytest.approx(-1000 * np.expm1(-1.2), rel=0.1)
    assert fit.curves({"x": [0.0]}).rmst(300).item() == pytest.approx(-1000 * np.expm1(-0.3), rel=0.05)


def test_scores_and_risks_give_no_warning(fit):
    assert np.isfinite(fit.predict(customers(), "risk")).all()
    assert ss.evaluate(fit, customers())["integrated_brier"] < 0.25


@quiet
def test_the_tail_has_no_memory_even_where_s_underflows(fit):
    curves = fit.curves({"x": [-1.0, 1.0]})
    near, far = curves.conditional(5e4), curves.conditional(1e7)
    hazard = near.hazard(5e4 + 1)[:, 0]
    assert_allclose(far.hazard(1e7 + 1)[:, 0], hazard)
    assert_allclose(far.survival(1e7 + 100)[:, 0], np.exp(-100 * hazard), rtol=1e-9)
    assert_allclose(far.median() - 1e7, np.log(2) / hazard, rtol=1e-8)
    assert_allclose(far.mean() - 1e7, 1 / hazard, rtol=1e-6)


def test_a_median_in_the_tail_is_remarked_on():
    curves = ss.mtlr(F, customers()).curves({"x": [-1.0, 2.5]})
    with pytest.warns(ss.ExtrapolationWarning, match="quantile lies past time.* 1 of 2 rows"):
        assert_allclose(curves.median(), np.log(2) * 1000 * np.exp([0.3, -0.75]), rtol=0.3)
    assert curves[1].median() < 450


def test_only_r_compatible_keeps_the_straight_line(lung):
    fit = ss.mtlr("Surv(time, status) ~ age", lung, r_compatible=True)
    end = fit.time_points[-1]
    at_end, later = fit.curves().survival([end, 1.05 * end]).T
    assert_allclose(1 - later, 1.05 * (1 - at_end))


def test_a_follow_up_without_events_is_not_extrapolated_over():
    """Half are cured, and are followed long after the last event."""
    random = np.random.default_rng(0)
    time = np.where(np.arange(2000) % 2, random.exponential(size=2000), np.inf)
    fit = ss.mtlr("Surv(t, e) ~ 1", {"t": np.minimum(time, 30), "e": time < 30})
    assert_allclose(fit.curves()[0].survival([15, 30]), 0.5, atol=0.002)
    assert fit.curves()[0].rmst(30).item() == pytest.approx(15.5, abs=0.1)


@pytest.mark.parametrize("dist", ["exponential", "weibull", "lognormal", "gompertz"])
def test_conditioning_on_time_0_changes_nothing(dist):
    curves = ss.survreg(F, customers(300), dist).curves({"x": [0.0, 1.0]})
    for name in ("survival", "hazard", "density"):
        assert_allclose(getattr(curves.conditional(0), name)([0, 50]), getattr(curves, name)([0, 50]), rtol=1e-9)


def test_a_binned_hazard_starts_at_the_time_conditioned_on():
    fit = ss.mtlr(F, customers(300), time_points=[100, 300, 400])
    curves = fit.curves({"x": [0.0]})
    at_100, at_300 = curves.survival([100, 300])[0]
    assert_allclose(curves.conditional(0).hazard(0), (1 - at_100) / 100)
    assert_allclose(curves.conditional(100).hazard([99, 100])[0], [0, (1 - at_300 / at_100) / 200])


def test_a_weibull_far_in_its_tail(lung):
    fit = ss.survreg("Surv(time, status) ~ 1", lung)
    shape, scale, t0 = 1 / fit.scale, np.exp(fit.coef.iloc[0]), 1e5
    far = fit.curves(lung[:1]).conditional(t0)
    assert fit.curves(lung[:1]).survival(t0) == 0
    grid = t0 + np.linspace(0, 2000, 200_001)
    truth = np.exp((t0 / scale) ** shape - (grid / scale) ** shape)
    assert_allclose(far.survival(grid[:9000:1000])[0], truth[:9000:1000], rtol=1e-9)
    assert_allclose(far.median(), scale * ((t0 / scale) ** shape + np.log(2)) ** (1 / shape), rtol=1e-12)
    assert_allclose(far.mean() - t0, np.trapezoid(truth, grid), rtol=1e-6)
    assert_allclose(far.rmst(t0 + 50) - t0, np.trapezoid(truth[:5001], grid[:5001]), rtol=1e-6)


@quiet
def test_a_cox_row_whose_s_underflows_inside_the_follow_up():
    curves = ss.coxph(F, customers()).curves({"x": [27.0]})
    times = curves.times[curves.times >= 300]
    cumhaz = curves.cumhaz(times)[0]
    truth = np.exp(cumhaz[0] - cumhaz)
    far = curves.conditional(times[0])
    assert curves.survival(300) < 1e-90
    assert_allclose(far.survival(times[:20])[0], truth[:20])
    assert_allclose(far.median(), times[(truth <= 0.5).argmax()])
    assert_allclose(far.mean() - times[0], truth[:-1] @ np.diff(times))


@quiet
@pytest.mark.parametrize("fitter", [ss.mtlr, ss.coxph, ss.survnet])
def test_competing_risks_add_up_however_small_s_is(fitter):
    data = customers(1000).assign(left=lambda d: pd.Categorical(d["left"] * (1 + d.index % 2)))
    curves = fitter(F, data).curves({"x": [0.0, 40.0, 400.0]})
    for t0 in (0, 300, 1e6):
        later, times = curves.conditional(t0), t0 + np.array([500, 0, 5, 100])
        parts = [later.survival(times), later.incidence(times, 1), later.incidence(times, 2)]
        assert_allclose(np.sum(parts, axis=0), 1, atol=1e-9)
        assert np.min(parts) >= 0


@pytest.mark.parametrize("name", ["mtlr", "coxph", "survtree", "survfit"])
def test_a_plateau_does_not_bring_back_the_early_hazard(name):
    random = np.random.default_rng(0)
    cured = random.random(1000) < 0.4
    days = np.where(cured, random.uniform(300, 2000, 1000), random.exponential(80, 1000))
    data = pd.DataFrame({"x": random.normal(size=1000), "days": days, "left": ~cured})
    assert FITS[name](data).curves({"x": [0.0]}).conditional(1990).survival(2300).item() > 0.97


@pytest.mark.parametrize("name", ["mtlr", "coxph", "survfit"])
def test_a_mean_that_rests_on_one_placeholder_time_is_remarked_on(name):
    data = customers(500).assign(left=lambda rows: rows["days"] < 400)
    data.loc[data["days"].idxmax(), "days"] = 99_999
    with pytest.warns(ss.ExtrapolationWarning, match=r"most of the mean lies past time 3\d\d"):
        FITS[name](data).predict({"x": [0.0]}, "mean_time")


@pytest.mark.parametrize("fitter", [ss.mtlr, ss.survreg])
def test_bands_close_at_zero_where_s_underflows(fitter):
    lower, upper = fitter(F, customers()).curves({"x": [0.0]}).bands([1e8, np.inf])
    assert_allclose([lower, upper], 0, atol=1e-100)


@pytest.mark.parametrize(("shape", "limit"), [(0.7, np.inf), (1.5, 0)])
def test_a_weibull_hazard_at_time_0_is_its_limit(shape, limit):
    data = pd.DataFrame({"days": np.random.default_rng(0).weibull(shape, 500)})
    assert ss.survreg("Surv(days) ~ 1", data).curves(data[:1]).hazard(0).item() == limit
    assert ss.survreg("Surv(days) ~ 1", data, "exponential").curves(data[:1]).hazard(0).item() == pytest.approx(
        1 / data["days"].mean()
    )


def test_no_rows_have_no_bands():
    assert ss.propodds(F, customers(200)).curves(customers(5))[:0].bands([1])[0].shape == (0, 1)
