"""The self-tuned default: its optimum against a dense one, what it is invariant to, and what it learns."""

import numpy as np
import pandas as pd
import pytest
from dense_mtlr import Dense, in_prior_coordinates
from hypothesis import given, settings
from hypothesis import strategies as st
from mtlr_worlds import TIMES, World
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.stats import norm
from simulation import FORMULAS, simulate

import survstat as ss
from survstat.linear.evidence import Hyperprior, KroneckerQuadratic, Variances
from survstat.linear.standardise import Axes

F = "Surv(time, event) ~ ."


def survival(fit, data):
    return fit.curves(data[:50]).survival(TIMES)


def lognormal(n, seed, effects=(0.7, -0.5, 0.3, 0, 0, 0)):
    """Rows, and their true S at TIMES."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(n, len(effects)))
    true, stop = 8 * np.exp(0.8 * random.normal(size=n) - x @ effects), random.uniform(0, 50, n)
    data = pd.DataFrame(x).add_prefix("x").assign(time=np.minimum(true, stop), event=true <= stop)
    return data, norm.sf((np.log(TIMES / 8) + (x @ effects)[:, None]) / 0.8)


def error(fit, **world):
    new, truth = lognormal(1000, 99, **world)
    return np.abs(fit.curves(new).survival(TIMES) - truth).mean()


@pytest.mark.parametrize("kind", FORMULAS)
def test_it_is_the_dense_optimum_under_its_prior(kind):
    formula, d = simulate(300, kind)
    fit = ss.mtlr(formula, d, time_points=[3, 6, 10, 16, 45], threshold=1e-13)
    mode, x = fit._tuning.mode, d[["a", "b", "noise"]].to_numpy()
    dense, basis, matrix = in_prior_coordinates(fit, x)
    m = len(fit.time_points)

    def objective(flat):
        scores = flat[:m] @ dense.later
        prior = mode.pseudo_events @ (scores - np.logaddexp.reduce(scores)) - flat[m:] @ flat[m:] / 2
        return -(dense.loglik(matrix(flat))[0] + prior)

    best = minimize(objective, np.zeros(m + 3 * len(basis)), jac="3-point").x
    assert fit.converged and fit.C1 is None
    assert_allclose(fit.curves().survival(fit.time_points), dense.survival(matrix(best)), atol=1e-4)
    plain = Dense(fit.x.to_numpy(), fit.response, fit.time_points)
    assert_allclose(fit.loglik, plain.loglik(fit.weight_matrix.to_numpy())[0], rtol=1e-10)


def test_the_variances_maximise_the_marginal_likelihood_of_a_normal_model():
    random = np.random.default_rng(0)
    x, y = random.normal(size=(60, 4)), random.normal(size=(60, 3))
    y[:, 0] += 2 * x[:, 0]
    groups, hyperprior = np.array([0, 1, 1]), Hyperprior(Variances(np.ones(4), np.array([0.3, 0.05])), 3.0, 1.0)
    centre = np.concatenate(hyperprior.centre)

    def minus_log_posterior(logs):
        features, by_group = np.exp(logs[:4]), np.exp(logs[4:])
        total = np.r_[np.full(4, 3.0), 1, 1] @ (logs + centre / np.exp(logs)) / 2
        for column, variance in zip(y.T, by_group[groups], strict=True):
            covariance = np.eye(60) + x * (features * variance) @ x.T
            total += (np.linalg.slogdet(covariance)[1] + column @ np.linalg.solve(covariance, column)) / 2
        return total

    variances, axes = hyperprior.centre, Axes(*np.linalg.eigh(x.T @ x)[::-1])
    for _ in range(60):
        precisions = [x.T @ x + np.diag(1 / (variances.features * v)) for v in variances.groups[groups]]
        mode = np.linalg.solve(precisions, (y.T @ x)[..., None])[..., 0].T
        model = KroneckerQuadratic(axes, np.eye(3), groups, mode, variances, axes.rescaled(variances.features**0.5)[0])
        variances = model.best_variances(hyperprior)
    assert_allclose(np.concatenate(variances), np.exp(minimize(minus_log_posterior, np.log(centre)).x), rtol=1e-3)


@pytest.mark.parametrize("options", [{}, {"nintervals": 10}])
def test_the_error_fades_as_rows_are_added(options):
    errors = [error(ss.mtlr(F, lognormal(n, 1)[0], **options)) for n in (300, 10_000)]
    assert errors[0] < 0.055 and errors[1] < 0.013


def test_it_is_as_good_as_cross_validation():
    data = lognormal(500, 2)[0]
    assert error(ss.mtlr(F, data)) < error(ss.mtlr_cv(F, data).fit) < error(ss.mtlr(F, data, C1=1))


def test_one_strong_feature_is_not_shrunk_with_the_noise():
    effects = np.r_[1.5, np.zeros(60)]
    fit = ss.mtlr(F, lognormal(200, 3, effects)[0])
    assert error(fit, effects=effects) < 0.04


def test_noise_is_shrunk_away():
    effects = np.zeros(300)
    data = lognormal(150, 4, effects)[0]
    assert (
        error(ss.mtlr(F, data), effects=effects)
        < error(ss.survfit("Surv(time, event) ~ 1", data), effects=effects) + 0.03
    )


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("competing", [False, True])
def test_cutting_follow_up_into_rows_changes_nothing(competing, weighted):
    data = lognormal(400, 5)[0].assign(x5=lambda d: d["x5"] > 1, w=lambda d: 1 + weighted * (d.index % 3))
    if competing:
        data["event"] = pd.Categorical(data["event"] * (1 + data.index % 2))
    right = " ~ x0 + x1 + x5"
    whole = ss.mtlr("Surv(time, event)" + right, data, weights="w")
    cut = ss.mtlr("Surv(tstart, time, event)" + right, ss.survsplit(F, data, [1, 2.5, 4, 9, 20]), weights="w")
    assert_allclose(cut.time_points, whole.time_points)
    assert_allclose(survival(cut, data), survival(whole, data), atol=2e-4)
    if not weighted:
        assert_allclose(cut.curves(data[:9]).std_err(TIMES), whole.curves(data[:9]).std_err(TIMES), rtol=5e-3)


def test_only_the_ratios_of_weights_count_and_unequal_ones_count_for_less():
    data = lognormal(400, 6)[0]
    weights = np.random.default_rng(0).lognormal(size=400)
    plain, weighted, scaled = (ss.mtlr(F, data, weights=w) for w in (None, weights, 1e4 * weights))
    assert_allclose(survival(ss.mtlr(F, data, weights=np.full(400, 500)), data), survival(plain, data), atol=1e-9)
    assert_allclose(scaled.curves().bands(TIMES), weighted.curves().bands(TIMES), atol=1e-6)
    assert weighted.edf < plain.edf
    assert np.median(weighted.curves().std_err(TIMES) / plain.curves().std_err(TIMES)) > 1.15


def test_normalize_only_sets_the_units_of_the_weights():
    data = lognormal(300, 7)[0].assign(x0=lambda d: 30 * d["x0"] + 5)
    fit, raw = ss.mtlr(F, data), ss.mtlr(F, data, normalize=False)
    assert_allclose(survival(raw, data), survival(fit, data), atol=1e-7)
    assert_allclose(raw.weight_matrix["x0"] * data["x0"].std(), fit.weight_matrix["x0"], atol=1e-6)
    assert_allclose(fit.scale.loc["x0"], [data["x0"].mean(), data["x0"].std()])


def test_bounds_hold_and_cost_little_when_they_hardly_bind():
    data = lognormal(400, 8)[0]
    free = ss.mtlr(F, data, nintervals=8)
    top = np.abs(free.weight_matrix.to_numpy()).max()
    near, tight = (ss.mtlr(F, data, nintervals=8, lower=-bound, upper=bound) for bound in (0.98 * top, 0.2))
    assert near.converged and tight.converged
    assert np.abs(tight.weight_matrix.to_numpy()).max() == pytest.approx(0.2)
    assert np.abs(survival(near, data) - survival(free, data)).mean() < 0.005
    assert "held at lower or upper for x0" in str(tight.summary())
    lower, upper = tight.curves().bands(TIMES)
    assert (lower < upper).all()


def test_the_grid_follows_the_events_and_covers_the_follow_up():
    data = lognormal(5000, 9)[0]
    points, events = ss.mtlr(F, data).time_points, data["time"][data["event"]]
    assert points[-1] == data["time"].max() and 40 <= len(points) <= 41
    assert_allclose(np.histogram(events, points[3:-5])[0], len(events) / 34, atol=1)
    assert len(World("", observed="schedule").fit(0).time_points) == 5


def test_r_compatible_means_rs_penalty(lung):
    fit = ss.mtlr("Surv(time, status) ~ age", lung, r_compatible=True)
    assert fit.C1 == 1 and fit.edf is None


@settings(max_examples=150)
@given(st.integers(0, 10**6), st.integers(2, 25), st.sampled_from(list(FORMULAS)), st.booleans())
def test_tiny_and_tied_data_give_curves_and_bands(seed, n, kind, tied):
    formula, data = simulate(n + 4, kind, seed)
    if tied:
        data = data.assign(**{name: np.ceil(data[name] / 4) for name in ("time", "t2") if name in data})
        data = data.assign(**{name: np.floor(data[name] / 4) for name in ("start", "t1") if name in data})
    try:
        fit = ss.mtlr(formula, data.assign(b=data["b"] > 0) if 1 < (data["b"] > 0).sum() < len(data) - 1 else data)
    except ss.InputError as refusal:
        assert "event" in str(refusal)
        return
    curves = fit.curves()
    (lower, upper), values = curves.bands(fit.time_points), curves.survival(fit.time_points)
    assert fit.converged and (lower <= values + 1e-12).all() and (values <= upper + 1e-12).all()
    assert np.isfinite(fit.effects()).all(axis=None) and not (fit.summary().terms["p"] > 1).any()


@pytest.mark.parametrize("change", [lambda x: 2000 + 5 * x, lambda x: x / 1e4])
def test_raw_features_of_any_size_give_the_same_curves(change):
    data = lognormal(500, 0)[0]
    data["x0"] = change(data["x0"])
    assert_allclose(survival(ss.mtlr(F, data, normalize=False), data), survival(ss.mtlr(F, data), data), atol=1e-5)


def test_a_time_point_at_0_gets_no_probability_without_events():
    data = lognormal(100, 0)[0]
    assert_allclose(ss.mtlr(F, data, time_points=[0, 5, 10]).curves(data).survival(0), 1, atol=1e-5)
