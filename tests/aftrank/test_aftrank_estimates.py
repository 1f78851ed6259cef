"""aftrank's estimates and variances, against linear programmes, sums over all pairs and simulations."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog

import survstat as ss
from survstat.losses.buckley_james import Imputation
from survstat.losses.gehan import GehanLoss
from survstat.models.aftrank import fitter, problem

F = "Surv(time, status) ~ a + b + c"
both = pytest.mark.parametrize("method", ["gehan", "buckley-james"])


def sample(n, seed, discrete=False, tied=False, effect=0.5):
    rng = np.random.default_rng(seed)
    d = pd.DataFrame(rng.integers(0, 2, (n, 3)) if discrete else rng.normal(size=(n, 3)), columns=list("abc"))
    true, stop = np.exp(1 + effect * (d.a - d.b) + rng.normal(size=n)), rng.exponential(12, n)
    time = np.minimum(true, stop)
    return d.assign(time=np.ceil(time) if tied else time, status=true <= stop, w=rng.integers(1, 4, n))


@pytest.fixture
def coarse_times_allowed(monkeypatch):
    """For tests of the solvers, which heavy ties try hardest."""
    monkeypatch.setattr(fitter, "check_rounding", lambda *arguments: None)


def impute(log_time, event, scores):
    return np.where(event, log_time, scores + Imputation(log_time - scores, event).residuals)


def pairs(d):
    i, j = np.nonzero(d.status.to_numpy()[:, None] & ~np.eye(len(d), dtype=bool))
    x, y, w = d[list("abc")].to_numpy(float), np.log(d.time.to_numpy()), d.w.to_numpy()
    return x[j] - x[i], y[j] - y[i], w[i] * w[j]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.usefixtures("coarse_times_allowed")
def test_gehan_solves_the_linear_programme(seed, discrete, tied):
    d = sample(25 + 12 * seed, seed, discrete, tied, effect=seed % 2 / 2)
    dx, dy, w = pairs(d)
    dual = linprog(-dy, A_eq=dx.T, b_eq=np.zeros(3), bounds=np.c_[0 * w, w])
    fit = ss.aftrank(F, d, weights="w")
    assert fit.converged
    assert w @ np.maximum(dy - dx @ fit.coef, 0) == pytest.approx(-dual.fun, rel=1e-11)
    if not (discrete or tied):
        assert_allclose(fit.coef, -dual.eqlin.marginals, atol=1e-8)


@both
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("discrete", "tied"), [(False, False), (True, False), (True, True)])
@pytest.mark.usefixtures("coarse_times_allowed")
def test_order_and_units_do_not_matter(method, seed, discrete, tied):
    d = sample(24, seed, discrete, tied)
    fit, shuffled = ss.aftrank(F, d, method), ss.aftrank(F, d.sample(frac=1, random_state=0), method, n_jobs=1)
    assert_allclose(shuffled.coef, fit.coef, atol=1e-12)
    other = ss.aftrank(F, d.assign(time=d.time * 365.25, a=1e6 * d.a + 1e7, b=-d.b), method)
    assert_allclose(other.coef * [1e6, -1, 1], fit.coef, atol=1e-6)
    assert_allclose(other.se * [1e6, 1, 1], fit.se, rtol=1e-4)


@pytest.mark.parametrize("options", [{}, {"tied": True}, {"tied": True, "effect": 0}])
@pytest.mark.usefixtures("coarse_times_allowed")
def test_the_large_data_rule_ends_close_to_the_minimum(monkeypatch, options):
    d = sample(1500, 0, **options)
    exact = ss.aftrank(F, d)
    monkeypatch.setattr(problem, "EXACT_ROWS", 0)
    assert (abs(ss.aftrank(F, d).coef - exact.coef) < 0.005 * exact.se).all()


@pytest.mark.parametrize("width", [0, 0.3])
def test_the_loss_is_its_sum_over_pairs(width):
    d = sample(60, 0, discrete=True, tied=True)
    x, beta, (dx, dy, w) = d[list("abc")].to_numpy(float), np.array([0.25, 0, -0.5]), pairs(d)
    ranking = GehanLoss(np.log(d.time.to_numpy()), d.status.to_numpy(), d.w.to_numpy()).at(x @ beta)
    u, w = dy - dx @ beta, w / d.w.sum() ** 2
    close = np.maximum(1 - abs(u) / (width or 1e-12), 0)
    value, gradient = ranking.evaluate(width)
    assert value == pytest.approx(w @ (np.maximum(u, 0) + width * close**2 / 4))
    if width:
        assert_allclose(gradient @ x, -(w * np.where(u > 0, 1 - close / 2, close / 2)) @ dx)
        assert_allclose(ranking.curvature(x, width), dx.T * (w * (close > 0)) @ dx / (2 * width))
    else:
        assert_allclose(ranking.influence(x).sum(axis=0), -2 * (w * np.where(close > 0, 0.5, u > 0)) @ dx)


def test_imputation_by_hand():
    # The curve puts 1/5 on 1, 1/5 on 2 and 3/10 on 3; the rest goes to the last residual.
    log_time, event = np.array([1.0, 2, 2, 3, 5]), np.array([True, True, False, True, False])
    assert_allclose(impute(log_time + np.arange(5), event, np.arange(5.0)) - np.arange(5), [1, 2, 4, 3, 5])


def test_influence_through_the_curve_is_the_derivative_by_weight():
    d = sample(30, 1, tied=True)
    e, event, w, v = np.log(d.time.to_numpy()), d.status.to_numpy(), d.w.to_numpy(float), d.a.to_numpy()
    base = Imputation(e, event, w)
    moved = [(Imputation(e, event, w * (1 + 1e-6 * row)).residuals - base.residuals) @ (w * v) for row in np.eye(30)]
    assert_allclose(base.through_curve(v), np.array(moved) / 1e-6, atol=1e-5)


def test_buckley_james_without_censoring_is_least_squares():
    d = sample(300, 0).assign(status=True)
    x, y = np.c_[np.ones(300), d[list("abc")]], np.log(d.time.to_numpy())
    fit, inverse = ss.aftrank(F, d, "buckley-james"), np.linalg.pinv(x)
    assert_allclose(fit.coef, (inverse @ y)[1:])
    assert_allclose(fit.vcov, (inverse * (y - x @ inverse @ y) ** 2 @ inverse.T)[1:, 1:] * 300 / 296, atol=1e-12)


def test_buckley_james_averages_its_cycle():
    lengths = set()
    for seed in range(8):
        d = sample(40, seed)
        x, y, beta, path = d[list("abc")].to_numpy(), np.log(d.time.to_numpy()), ss.aftrank(F, d).coef.to_numpy(), []
        for _ in range(300):
            beta = np.linalg.lstsq(x - x.mean(axis=0), impute(y, d.status.to_numpy(), x @ beta))[0]
            path.append(beta)
        fit = ss.aftrank(F, d, "buckley-james")
        assert_allclose(fit.coef, np.mean(path[-fit.cycle :], axis=0), atol=1e-7)
        lengths.add(fit.cycle)
    assert max(lengths) > 1


@both
@pytest.mark.filterwarnings("ignore::survstat.ExtrapolationWarning")
def test_weights_clusters_and_offsets(method):
    d = sample(80, 2).assign(id=range(80))
    repeated, weighted = d.loc[d.index.repeat(d.w)], ss.aftrank(F, d, method, weights="w")
    plain = ss.aftrank(F, repeated, method)
    assert_allclose(weighted.coef, plain.coef)
    assert_allclose(weighted.vcov, plain.vcov)
    assert_allclose(weighted.curves(d).median(), plain.curves(d).median())
    sampled, clustered = ss.aftrank(F, d, method, weights=d.w / 7), ss.aftrank(F + " + cluster(id)", repeated, method)
    assert_allclose(sampled.se, clustered.se, rtol=0.12)
    assert (clustered.se > 1.2 * plain.se).all()
    shifted = ss.aftrank(F + " + offset(2 * a)", d, method, weights="w")
    assert_allclose(shifted.coef, weighted.coef - [2, 0, 0], atol=1e-7)
    assert_allclose(shifted.curves(d).mean(), weighted.curves(d).mean(), rtol=1e-6)


@both
def test_intervals_cover(method):
    fits = [ss.aftrank(F, sample(150, seed), method) for seed in range(80)]
    z = np.array([(fit.coef - [0.5, -0.5, 0]) / fit.se for fit in fits])
    assert 0.85 < z.std() < 1.15
    assert abs(z.mean(axis=0)).max() < 0.35


@both
def test_columns_aliased_among_the_events_are_named(method):
    d = sample(10, 5, discrete=True)  # among its events, a = b + c
    with pytest.warns(ss.ConvergenceWarning, match="do not determine a, b, c,"):
        assert not ss.aftrank(F, d, method).converged


def test_a_flat_minimum_has_a_finite_error():
    # The two rows of the group lie beyond all others, one on each side, so the loss is level between them.
    d = sample(60, 0).assign(status=True, rare=np.arange(60) < 2)
    d.loc[:1, "time"] = [1e-4, 1e5]
    fit = ss.aftrank("Surv(time, status) ~ rare", d)
    assert fit.converged
    assert 1 < fit.se.iloc[0] < 50


def rounded_up(unit, n=1500):
    rng = np.random.default_rng(3)
    x = np.arange(n) % 2
    true = np.exp(0.25 * x + rng.normal(size=n))
    return pd.DataFrame({"x": x, "time": unit * np.ceil(true / unit)})


@both
def test_coarse_times_are_refused_and_the_cure_works(method):
    d = rounded_up(1.5)
    with pytest.raises(ss.InputError, match=r"too coarse .* type='interval2'"):
        ss.aftrank("Surv(time) ~ x", d, method)
    drawn = d.assign(time=d.time - np.random.default_rng(0).uniform(0, 1.5, len(d)))
    bounded = ss.survreg("Surv(time - 1.5, time, type='interval2') ~ x", d, "lognormal")
    for fit in (ss.aftrank("Surv(time) ~ x", drawn, method), bounded):
        assert abs(fit.coef["x"] - 0.25) < 2.5 * fit.se["x"]


@both
def test_finely_rounded_times_are_fitted(method):
    fit = ss.aftrank("Surv(time) ~ x", rounded_up(0.05), method)
    assert abs(fit.coef["x"] - 0.25) < 2.5 * fit.se["x"]


@pytest.mark.parametrize(("n", "median"), [(300, 12), (8000, 52)])
def test_weeks_and_months_are_fitted_although_ties_hold_a_null_effect_at_zero(n, median):
    estimates = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        arm, noise = rng.integers(0, 2, (2, n))
        true = median / np.log(2) * rng.exponential(size=n) * np.exp(0.4 * (arm - 0.5))
        stop = rng.uniform(0, 4 * median, n)
        d = {"time": np.ceil(np.minimum(true, stop)), "status": true <= stop, "arm": arm, "noise": noise}
        fit = ss.aftrank("Surv(time, status) ~ arm + noise", d)
        assert (abs(fit.coef - [0.4, 0]) < 3 * fit.se).all()
        estimates.append(fit.coef["noise"])
    assert 0 in estimates


def test_a_level_with_one_row_does_not_make_months_too_coarse():
    lung = ss.datasets.load("lung")
    formula = "Surv(time, status) ~ factor(ph.ecog) + sex"
    days = ss.aftrank(formula, lung)
    months = ss.aftrank(formula, lung.assign(time=np.ceil(lung["time"] / 30.4)))
    assert abs(months.coef["sex"] - days.coef["sex"]) < days.se["sex"]


@both
@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("veteran", "Surv(time, status) ~ ."),
        ("mgus2", "Surv(etime, cause != 'censor') ~ age + sex + mspike"),
        ("kidney", "Surv(time, status) ~ age + sex + disease"),
        ("leukemia", "Surv(time, status) ~ x"),
    ],
)
def test_the_package_s_data_sets_are_not_too_coarse(method, name, formula):
    assert ss.aftrank(formula, ss.datasets.load(name), method).converged
