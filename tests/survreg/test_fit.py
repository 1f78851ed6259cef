"""Fits against cases worked by hand, simulations, and properties that any maximum likelihood fit has."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats

import survstat as ss
from survstat.models.survreg.families import ARGUMENTS, FAMILIES, entry_of

F = "Surv(time, status) ~ karno + celltype"
INTERVALS = "Surv(t1, t2, type='interval2') ~ x + arm"
every_family = pytest.mark.parametrize("dist", list(FAMILIES))


def options(dist):
    return {"dist": dist} | {"spline": {"k": 1}}.get(dist, {})


@every_family
def test_a_family_is_listed_with_the_times_that_its_kernel_takes(dist):
    settings = FAMILIES[dist].settings.read(dict.fromkeys(ARGUMENTS), ss.Surv(np.arange(1.0, 50), np.ones(49)))
    distribution, takes = entry_of(dist, settings).distribution, FAMILIES[dist].takes
    assert ("negative" in takes) == (not distribution.positive)
    assert ("event at 0" in takes) == (distribution.positive and not distribution.kernel.logarithmic)


def weibull_rows(n, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    return rng, x, 10 * (rng.exponential(size=n) / np.exp(0.8 * x)) ** (1 / 1.5)


def test_exponential_by_hand():
    d = {"entry": [0, 1, 0, 2], "time": [2, 4, 3, 6], "status": [1, 1, 0, 1]}
    fit = ss.survreg("Surv(entry, time, status) ~ 1", d, "exponential")
    assert_allclose([*fit.coef, *fit.se, fit.loglik], [np.log(12 / 3), 3**-0.5, -3 * np.log(4) - 3])
    assert_allclose(fit.residuals("coxsnell"), np.array([2, 3, 3, 4]) / 4)
    reach = np.exp(stats.norm.ppf(0.975) / np.sqrt(3))
    median = 4 * np.log(2)
    assert_allclose(fit.quantile().iloc[0], [0.5, median, median / np.sqrt(3), median / reach, median * reach])
    assert_allclose(np.ravel(fit.curves()[0].bands(2)), np.exp(-0.5 * np.array([reach, 1 / reach])))


def test_gaussian_without_censoring_is_least_squares():
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"x": rng.normal(size=50)}).assign(y=lambda d: d.x - 3 + rng.normal(size=50))
    fit, line = ss.survreg("Surv(y) ~ x", d, "gaussian"), np.polyfit(d.x, d.y, 1)
    assert_allclose([*fit.coef, fit.scale], [*line[::-1], np.std(d.y - np.polyval(line, d.x))])
    assert_allclose(fit.predict(type="mean_time"), np.polyval(line, d.x))


def test_pieces_hold_their_right_ends():
    fit = ss.survreg("Surv(t) ~ 1", {"t": [0, 1, 2, 2, 5]}, "piecewise", breaks=[2])
    assert_allclose(fit.curves()[0].hazard([0, 2, 2.001])[0], [4 / 7, 4 / 7, 1 / 3])


def test_default_pieces_without_a_hazard_are_merged():
    rng, x, time = weibull_rows(60, seed=1)
    d = {"time": time, "g": np.where((time < np.median(time)) & (rng.random(60) < 0.3), "early", "any"), "x": x}
    d["time"][np.flatnonzero(d["g"] == "early")[0]] = 100
    fit = ss.survreg("Surv(time) ~ x + strata(g)", d, "piecewise")
    assert fit.converged and 0 < len(fit.breaks) < len(ss.survreg("Surv(time) ~ x", d, "piecewise").breaks)


@pytest.mark.parametrize("dist", ["weibull", "gengamma", "spline", "piecewise"])
def test_learns_from_truncated_and_mixed_censoring(dist):
    rng, x, time = weibull_rows(8000)
    entry, visit = rng.uniform(0, 6, 8000) * (rng.random(8000) < 0.6), rng.uniform(1, 6, 8000)
    lower = np.where(rng.random(8000) < 0.3, time, entry + (time - entry) // visit * visit)
    upper = np.where(lower == time, time, lower + visit)
    d = pd.DataFrame({"x": x, "e": entry, "a": lower, "b": upper})[time > entry]
    fit = ss.survreg("Surv(a, b, type='interval2', entry=e) ~ x", d, **options(dist))
    at, new = np.array([3.0, 6, 10, 15]), np.array([-1.0, 0, 1])
    truth = np.exp(-np.exp(0.8 * new)[:, None] * (at / 10) ** 1.5)
    assert fit.converged and np.abs(fit.curves({"x": new}).survival(at) - truth).max() < 0.025


def test_learns_a_shape_that_depends_on_a_covariate():
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 4000))
    d = {"x": x, "z": z, "t": rng.gamma(np.exp(1 + 0.5 * z)) / np.exp(0.3 * x - 2)}
    fit = ss.survreg("Surv(t) ~ x", d, "gamma", anc={"shape": "~ z"})
    assert list(fit.coef.index) == ["(Intercept)", "x", "shape(z)", "Log(shape)"]
    assert (np.abs(fit.coef - [-2, 0.3, 0.5, 1]) < 3 * fit.se).all()
    assert stats.spearmanr(fit.predict(type="risk"), fit.predict(type="median_time"))[0] == pytest.approx(-1)


def test_special_cases_agree(veteran):
    weibull = ss.survreg(F, veteran)
    spline = ss.survreg(F, veteran, "spline")
    assert_allclose(spline.loglik, weibull.loglik, rtol=1e-12)
    assert_allclose(spline.coef["karno"], -weibull.coef["karno"] / weibull.scale, rtol=1e-7)
    for method in ("mean", "median"):
        assert_allclose(getattr(spline.curves(), method)(), getattr(weibull.curves(), method)(), rtol=1e-7)
    assert_allclose(spline.curves().std_err([30, 200]), weibull.curves().std_err([30, 200]), rtol=1e-6)
    assert_allclose(spline.quantile(p=[0.1, 0.7]), weibull.quantile(p=[0.1, 0.7]), rtol=1e-6)
    assert_allclose(spline.residuals("deviance"), weibull.residuals("deviance"), atol=1e-6)
    one, flat = ss.survreg(F, veteran, "piecewise", breaks=[]), ss.survreg(F, veteran, "exponential")
    assert_allclose(one.predict(se_fit=True), flat.predict(se_fit=True), rtol=1e-6)


@pytest.mark.parametrize(("dist", "name"), [("weibull", "scale"), ("gamma", "shape"), ("gengamma", "sigma")])
def test_strata_are_an_ancillary_factor(veteran, dist, name):
    strata, anc = ss.survreg(F + " + strata(trt)", veteran, dist), ss.survreg(F, veteran, dist, anc={name: "~ trt"})
    assert_allclose(strata.loglik, anc.loglik, rtol=1e-12)
    assert_allclose(strata.curves().bands([20, 200]), anc.curves().bands([20, 200]), rtol=1e-6)


@every_family
def test_units_and_origins_change_nothing(veteran, dist):
    fit = ss.survreg(F, veteran, **options(dist))
    other = veteran.assign(time=veteran.time * 8.64e7, karno=(veteran.karno + 1e7) * 1e-9)[::-1]
    moved = ss.survreg(F, other, **options(dist))
    assert_allclose(moved.curves(other).survival([8.64e9])[::-1], fit.curves().survival([100]), atol=1e-7)
    assert_allclose(moved.se["karno"] * 1e-9, fit.se["karno"] * (1 if fit.ratio_name else 8.64e7), rtol=1e-6)


@every_family
def test_weights_count_as_rows(visits, dist):
    visits["w"] = 1 + np.arange(len(visits)) % 3
    fixed = options(dist) | {"spline": {"knots": [2.0], "bknots": [0, 3]}, "piecewise": {"breaks": [8]}}.get(dist, {})
    if dist == "genf":  # heavier tails, without which P would be 0
        visits[["t1", "t2"]] = visits[["t1", "t2"]].mul(np.exp(2 * (visits.index % 9 == 0)), axis=0)
    weighted = ss.survreg(INTERVALS, visits, weights="w", robust=True, **fixed)
    copies = visits.loc[visits.index.repeat(visits.w)].reset_index()
    repeated = ss.survreg(INTERVALS + " + cluster(index)", copies, **fixed)
    assert_allclose([*weighted.coef, weighted.loglik], [*repeated.coef, repeated.loglik], rtol=1e-6)
    assert_allclose(weighted.se, repeated.se, rtol=1e-6)


@settings(max_examples=25)
@given(st.sampled_from(["weibull", "lognormal", "gamma", "gompertz"]), st.integers(0, 1000), st.floats(0.05, 0.95))
def test_splitting_follow_up_changes_nothing(dist, seed, share):
    _, x, time = weibull_rows(80, seed)
    whole = ss.survreg("Surv(t) ~ x", {"t": time, "x": x}, dist)
    d = {"a": np.r_[0 * time, share * time], "b": np.r_[share * time, time], "e": np.repeat([0, 1], 80)}
    split = ss.survreg("Surv(a, b, e) ~ x", d | {"x": np.tile(x, 2)}, dist)
    assert_allclose([*split.coef, split.loglik], [*whole.coef, whole.loglik], rtol=1e-6, atol=1e-7)


@every_family
def test_an_offset_is_a_known_coefficient(veteran, dist):
    free = ss.survreg(F, veteran, **options(dist))
    fit = ss.survreg(
        "Surv(time, status) ~ celltype + offset(b * karno)", veteran, env={"b": free.coef["karno"]}, **options(dist)
    )
    assert_allclose(fit.loglik, free.loglik, rtol=1e-12)
    assert_allclose(fit.predict(veteran, "lp"), free.predict(type="lp"), rtol=1e-6)


@pytest.mark.parametrize(("dist", "peer"), [("weibull", stats.gumbel_l), ("t", stats.t(4))])
def test_residuals_that_r_gets_wrong(visits, dist, peer):
    fit = ss.survreg(INTERVALS, visits, dist)
    inner, outer = (np.log, np.exp) if dist == "weibull" else (np.asarray, np.asarray)
    for row in (0, 1, 3):  # an exact time and two intervals
        a, b = inner(visits.loc[row, ["t1", "t2"]].to_numpy(float))
        lp, s, h = fit.predict(type="lp")[row], np.log(fit.scale), 1e-4

        def g(lp, s, a=a, b=b):
            at = peer.logpdf(a, lp, np.exp(s)) if dist == "weibull" else peer.logpdf((a - lp) / np.exp(s)) - s
            return at if a == b else np.log(np.diff(peer.cdf((np.array([a, b]) - lp) / np.exp(s)))[0])

        best = optimize.minimize_scalar(lambda v, s=s, g=g: -g(v, s), (a - 0.1, b + 0.1), tol=1e-12)
        assert_allclose(fit.residuals("deviance")[row] ** 2, 2 * (-best.fun - g(lp, s)), rtol=1e-7)
        assert_allclose(fit.residuals()[row], outer(best.x) - outer(lp), rtol=1e-5)
        up, down = g(lp, s + h), g(lp, s - h)
        mixed = g(lp + h, s + h) - g(lp + h, s - h) - g(lp - h, s + h) + g(lp - h, s - h)
        want = [(up - down) / (2 * h), (up - 2 * g(lp, s) + down) / h**2, mixed / (4 * h * h)]
        assert_allclose(fit.residuals("matrix").loc[row, ["ds", "dds", "dsg"]], want, rtol=1e-4)


@pytest.mark.parametrize("dist", ["weibull", "gengamma"])
def test_dfbeta_is_the_effect_of_a_weight(visits, dist):
    fit, weights = ss.survreg(INTERVALS, visits, dist), np.where(np.arange(len(visits)) == 3, 1.001, 1)
    change = ss.survreg(INTERVALS, visits, dist, weights=weights).summary().coefficients.coef
    assert_allclose(fit.residuals("dfbeta").loc[3], 1000 * (change - fit.summary().coefficients.coef), rtol=1e-3)


def test_threads_change_no_digit():
    _, x, time = weibull_rows(60_000)
    d = {"t": time, "x": x + 1e4, "g": np.arange(60_000) % 5}
    one, many = (ss.survreg("Surv(t) ~ x + strata(g)", d, robust=True, n_jobs=n) for n in (1, 3))
    assert one.coef.equals(many.coef) and one.vcov.equals(many.vcov)
    assert_allclose([one.coef["x"], *one.scale], [-0.8 / 1.5, *[1 / 1.5] * 5], atol=0.015)


@every_family
def test_aliased_columns_are_nan(veteran, dist):
    fit = ss.survreg(F + " + tenth + I(karno / 2)", veteran.assign(tenth=0.1), **options(dist))
    plain = ss.survreg(F, veteran, **options(dist))
    assert fit.aliased == ["tenth", "I(karno/2)"] and fit.df == plain.df
    assert_allclose(fit.quantile(), plain.quantile(), rtol=1e-6)


@every_family
def test_separation_is_named(veteran, dist):
    with pytest.warns(ss.ConvergenceWarning, match="immune"):
        assert not ss.survreg(F + " + immune", veteran.assign(immune=1 - veteran.status), **options(dist)).converged


def test_init_and_maxit(veteran):
    fit = ss.survreg(F, veteran)
    again = ss.survreg(F, veteran, init=[*fit.coef, np.log(fit.scale)], maxit=0)
    assert_allclose([*again.coef, again.loglik], [*fit.coef, fit.loglik], rtol=1e-12)
    with pytest.warns(ss.ConvergenceWarning, match="did not converge"):
        assert not ss.survreg(F, veteran, maxit=1).converged


@pytest.mark.parametrize("t0", [-np.inf, -1e12, -4.0, 0.0, 2.0])
def test_conditional_means_count_negative_times(t0):
    from scipy import stats

    fit = ss.survreg("Surv(t, e) ~ 1", {"t": [-5.0, -3, -1, 1, 3], "e": [1] * 5}, "gaussian")
    truth = stats.truncnorm(max((t0 + 1) / 8**0.5, -30), np.inf, -1, 8**0.5)
    curves = fit.curves()[0].conditional(t0)
    assert_allclose(curves.mean(), truth.mean(), rtol=1e-6)
    assert_allclose(curves.conditional(-6e12).mean(), truth.mean(), rtol=1e-6)
    assert_allclose(curves.rmst(3), truth.expect(lambda t: t, ub=3) + 3 * truth.sf(3), rtol=1e-6)


def test_large_values_are_shown_in_full():
    from matplotlib.figure import Figure

    data = {"t": [1000.0, 5000, 3500, 7500], "e": [1] * 4, "x": [0, 0, 1, 1]}
    fit = ss.survreg("Surv(t, e) ~ x", data, "gaussian")
    assert " 2000\n" in repr(fit)
    assert "2500 (-1420, 6420)" in [text.get_text() for text in fit.plot(Figure().subplots()).texts]


@pytest.mark.parametrize("dist", ["weibull", "lognormal", "t", "gamma", "gengamma", "gompertz", "piecewise", "spline"])
def test_a_lone_censored_row_is_named(dist):
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=30), rng.choice(list("abc"), 30)
    t, event = rng.weibull(1.5, 30) * np.exp(x / 2) * 100, (rng.random(30) < 0.7) & (group != "c")
    data = {"t": t, "e": event, "x": x, "lone": 1 * (t == t[~event].min())}
    with pytest.warns(ss.ConvergenceWarning, match="lone"):
        assert not ss.survreg("Surv(t, e) ~ x + lone", data, dist).converged


@pytest.mark.parametrize("seed", range(12))
def test_a_generalised_gamma_that_becomes_a_power_law_is_named(seed):
    """For evenly spaced times, the uniform law, which is the limit as Q grows, fits better than any finite Q."""
    times = np.arange(1, 9) + np.random.default_rng(seed).uniform(-0.1, 0.1, 8)
    with pytest.warns(ss.ConvergenceWarning, match="Q heads for infinity"):
        assert not ss.survreg("Surv(t) ~ 1", {"t": times}, "gengamma").converged
