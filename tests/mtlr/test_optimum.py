"""The default likelihood and its optimum, against algebra, a dense implementation and simulations."""

import numpy as np
import pandas as pd
import pytest
from dense_mtlr import Dense, shares
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from simulation import EDGES, FORMULAS, binned_survival, binned_times, simulate

import survstat as ss

either_penalty = pytest.mark.parametrize("C1", [None, 1])
every_kind = pytest.mark.parametrize("kind", FORMULAS)


def at_points(fit):
    return fit.curves().survival(fit.time_points)


def dense(fit, weights=None):
    return Dense(fit.x.to_numpy(), fit.response, fit.time_points, fit.C1, weights)


@every_kind
@pytest.mark.parametrize("weighted", [False, True])
def test_fit_is_the_dense_optimum(kind, weighted):
    formula, d = simulate(250, kind)
    weights = np.random.default_rng(1).uniform(0.2, 3, len(d)) if weighted else None
    fit = ss.mtlr(formula, d, time_points=[3, 6, 10, 16, 45], C1=0.05, weights=weights)
    truth = dense(fit, weights)
    assert fit.converged
    assert_allclose(at_points(fit), truth.survival(truth.optimum()), atol=2e-4)
    assert_allclose(fit.loglik, truth.loglik(fit.weight_matrix.to_numpy())[0], rtol=1e-10)


@every_kind
@pytest.mark.parametrize("C1", [None, 0.001, 1])
def test_default_stopping_is_within_a_thousandth(kind, C1):
    formula, d = simulate(1500, kind, seed=2)
    assert_allclose(
        at_points(ss.mtlr(formula, d, C1=C1)), at_points(ss.mtlr(formula, d, C1=C1, threshold=1e-15)), atol=1e-3
    )


def test_no_empty_bin_wants_probability_back():
    """Interval data leave many bins empty. Moving probability to any bin must not raise the likelihood."""
    formula, d = simulate(800, "interval")
    fit = ss.mtlr(formula.split("~")[0] + "~ 1", d, nintervals=40, C1=1)
    mass = -np.diff(np.r_[1, at_points(fit)[0], 0])
    seen = shares(fit.response.lower, fit.response.upper, fit.time_points)
    assert (mass < 1e-6).sum() > 5
    assert (seen / (seen @ mass)[:, None]).mean(axis=0).max() < 1 + 1e-4


@every_kind
def test_it_learns_the_true_curves(kind):
    formula, d = simulate(20_000, kind, seed=3, draw=binned_times)
    fit, new = ss.mtlr(formula, d, EDGES[1:], C1=0.001), simulate(400, seed=4)[1]
    assert np.abs(fit.curves(new).survival(EDGES) - binned_survival(new))[:, 1:-1].mean() < 0.01
    assert fit.summary().features.index.tolist() == ["a", "b", "noise"]
    assert fit.summary().features["direction"].tolist()[:2] == ["earlier", "later"]


def test_without_covariates_it_is_kaplan_meier(veteran):
    points = np.unique(veteran["time"])[:60]
    died = np.array([((veteran["time"] == t) & (veteran["status"] == 1)).sum() for t in points])
    at_risk = np.array([(veteran["time"] >= t).sum() for t in points])
    fit = ss.mtlr("Surv(time, status) ~ 1", veteran, time_points=points, C1=1)
    assert_allclose(at_points(fit)[0], np.cumprod(1 - died / at_risk), atol=2e-6)


def test_delayed_entry_by_hand():
    d = {"a": [0, 0, 2], "b": [2, 5, 4], "e": [1, 0, 1]}  # the third row is not at risk at time 2
    assert_allclose(
        at_points(ss.mtlr("Surv(a, b, e) ~ 1", d, time_points=[2, 4, 5], C1=1))[0], [1 / 2, 1 / 4, 1 / 4], atol=1e-5
    )


def test_late_entrants_after_everyone_has_failed():
    d = {"a": [0, 2, 2, 2, 2], "b": [1, 3, 4, 4, 5], "e": [1, 1, 1, 1, 0]}
    fit = ss.mtlr("Surv(a, b, e) ~ 1", d, time_points=[1, 2, 3, 4, 5], C1=1)
    assert fit.converged and at_points(fit)[0, 0] < 1e-5
    assert_allclose(fit.curves().conditional(2).survival([3, 4])[0], [3 / 4, 1 / 4], atol=1e-4)


def test_events_at_time_zero_get_a_time_point():
    fit = ss.mtlr("Surv(t, e) ~ 1", {"t": [0, 0, 0, 1, 2, 3], "e": [1, 1, 0, 1, 1, 1]}, time_points=[1, 2])
    assert_array_equal(fit.time_points, [0, 1, 2])
    assert_allclose(fit.curves().survival([-1, 0, 1])[0], [1, 4 / 6, 4 / 9], atol=1e-5)
    assert fit.predict().index.is_unique and fit.predict().iloc[0, 0] < 1


@either_penalty
def test_rows_censored_at_zero_get_none(C1):
    assert ss.mtlr("Surv(t, e) ~ 1", {"t": [0] * 8 + [1, 2, 3, 4], "e": [0] * 8 + [1] * 4}, C1=C1).time_points[0] > 0


def test_grid_reaches_the_last_finite_bound(visits):
    fit = ss.mtlr("Surv(t1, t2, type='interval2') ~ x", visits, time_points=[4, 8])
    assert_array_equal(fit.time_points[:2], [4, 8])
    assert fit.time_points[-1] == visits["t2"][visits["t1"] != visits["t2"]].max() and len(fit.time_points) == 6


def test_interval_grid_takes_both_ends_but_not_zero():
    d = {"a": [0, 1, 3, np.nan, 7], "b": [2, 4, 3, 5, np.nan]}
    fit = ss.mtlr("Surv(a, b, type='interval2') ~ 1", d, nintervals=3, C1=1)
    assert_allclose(fit.time_points, np.quantile([2, 1, 4, 3, 5, 7], [0.2, 0.4, 0.6, 0.8]))


@either_penalty
def test_the_coding_of_the_response_does_not_matter(veteran, C1):
    recoded = veteran.assign(end=veteran["time"].where(veteran["status"] == 1))
    fit = ss.mtlr("Surv(time, end, type='interval2') ~ karno", recoded, C1=C1)
    assert_allclose(fit.weight_matrix, ss.mtlr("Surv(time, status) ~ karno", veteran, C1=C1).weight_matrix, atol=1e-10)


times = st.sampled_from([0, 0.5, 1, 1.5, 2, 3, 3.25, 4, 6])


@given(st.lists(st.tuples(times, times, st.sampled_from("erli")), min_size=1, max_size=12), st.sets(times, min_size=2))
def test_encoding_follows_the_definition(rows, points):
    lower = [1, *(np.nan if kind == "l" else min(a, b) for a, b, kind in rows)]
    upper = [1, *({"e": min(a, b), "r": np.nan}.get(kind, max(a, b)) for a, b, kind in rows)]
    fit = ss.mtlr("Surv(a, b, type='interval2') ~ 1", {"a": lower, "b": upper}, time_points=list(points))
    y = fit.response
    want = shares(y.lower, y.upper, fit.time_points)
    want[y.lower == y.upper] = want[y.lower == y.upper].cumsum(axis=1)
    assert_allclose(fit.y.T, want, atol=1e-12)
    assert fit.converged and fit.loglik <= 1e-9


@pytest.mark.parametrize("bound", [0.05, 0.3])
@pytest.mark.parametrize("kind", ["right", "interval", "entry"])
def test_bounds_give_the_optimum_in_the_box(kind, bound):
    formula, d = simulate(200, kind)
    fit = ss.mtlr(formula, d, time_points=[3, 6, 10, 45], C1=0.01, lower=-bound, upper=bound)
    assert fit.converged and np.abs(fit.weight_matrix.to_numpy()).max() == pytest.approx(bound)
    assert_allclose(fit.weight_matrix, dense(fit).optimum(bound), atol=1e-4)
    assert "held at lower or upper for a" in str(fit.summary())


def test_raw_features_far_from_zero_still_converge(lung):
    """Their weights push the biases to the bounds, on a badly conditioned problem."""
    fit = ss.mtlr("Surv(time, status) ~ I(age + 2000) + sex + meal.cal", lung, normalize=False, nintervals=4, C1=1)
    weights, truth = fit.weight_matrix.to_numpy(), dense(fit)
    assert fit.converged and np.abs(weights[:, 0]).max() == pytest.approx(15)
    assert_allclose(at_points(fit), truth.survival(weights), atol=1e-9)
    gradient = truth.objective(weights.ravel())[1].reshape(weights.shape) / np.sqrt((truth.x**2).mean(axis=0))
    free = np.abs(weights) < 15 - 1e-9
    assert np.abs(gradient[free]).max() < 1e-6 and (gradient * weights)[~free].max() < 0


def test_separation_without_a_penalty_stays_finite():
    d = pd.DataFrame({"t": np.arange(1.0, 41)}).assign(x=lambda d: d["t"] > 20)
    fit = ss.mtlr("Surv(t) ~ x", d, C1=0, time_points=[10, 20, 30])
    assert np.abs(fit.weight_matrix.to_numpy()).max() <= 15
    assert_allclose(at_points(fit)[[0, -1]], [[0.5, 0, 0], [1, 1, 0.5]], atol=1e-4)


def test_more_features_than_rows():
    rng = np.random.default_rng(0)
    d = pd.DataFrame(rng.normal(size=(30, 80))).add_prefix("x").assign(t=rng.exponential(size=30))
    fit = ss.mtlr("Surv(t) ~ .", d, nintervals=3, C1=1)
    assert_allclose(fit.weight_matrix, dense(fit).optimum(), atol=1e-4)


def test_collinear_features_share_their_weight(veteran):
    for C1 in (None, 0, 1):
        weights = ss.mtlr("Surv(time, status) ~ karno + I(2 * karno)", veteran, C1=C1, nintervals=4).weight_matrix
        assert_allclose(weights["karno"], weights["I(2 * karno)"], atol=1e-9)


def test_raw_features_in_very_different_units(veteran):
    d = veteran.assign(big=(veteran["age"] - 58) * 1e9, small=(veteran["karno"] - 58) / 20)
    fit, unit = (
        ss.mtlr(f"Surv(time, status) ~ {big} + small", d, normalize=False, C1=1) for big in ("big", "I(big / 1e6)")
    )
    assert fit.weight_matrix["small"].min() < -0.05
    assert_allclose(at_points(fit), at_points(unit), atol=1e-4)


@pytest.mark.parametrize("kind", ["right", "mixed", "entry"])
@pytest.mark.parametrize("start", ["no biases", "no uncensored", "neither", "wild"])
@either_penalty
def test_the_start_does_not_change_the_answer(kind, start, C1):
    formula, d = simulate(400, kind)
    options = {
        "no biases": {"train_biases": False},
        "no uncensored": {"train_uncensored": False},
        "neither": {"train_biases": False, "train_uncensored": False},
        "wild": {"seed_weights": np.random.default_rng(0).uniform(-15, 15, 4 * 7)},
    }[start]
    assert_allclose(
        at_points(ss.mtlr(formula, d, C1=C1, nintervals=6, **options)),
        at_points(ss.mtlr(formula, d, C1=C1, nintervals=6)),
        atol=1e-3,
    )


def test_pooled_curvature_on_many_sorted_rows():
    formula, d = simulate(30_000, seed=5)
    fit, ordered = (ss.mtlr(formula, rows, nintervals=20, C1=1) for rows in (d, d.sort_values("time")))
    assert ordered.converged and ordered.iterations < 15
    assert_allclose(ordered.weight_matrix, fit.weight_matrix, atol=1e-4)


def test_starting_at_an_optimum_stays_there():
    """This grid loses a duplicate and gains a last point, so it is as long as the one asked for, but not the same."""
    x, a = [0.413, -0.876, -2.331, 0.808, -0.664, 0.837, 0.175, 1.093], np.array([0, 0, 6, 18, 0, 6, 0, 6])
    formula, d = "Surv(a, a + 6, type='interval2') ~ x", {"a": a, "x": x}
    fit = ss.mtlr(formula, d, C1=0.001)
    again = ss.mtlr(formula, d, C1=0.001, threshold=1e-15, seed_weights=fit.weight_matrix)
    assert_allclose(at_points(again), at_points(fit), atol=1e-4)


def test_tiny_data_with_huge_weights_ends_at_an_optimum():
    for seed in range(30):
        formula, d = simulate(10, "interval", seed)
        fit = ss.mtlr(formula, d, C1=0.001)
        truth, weights = dense(fit), fit.weight_matrix.to_numpy()
        assert truth.objective(weights.ravel())[0] - truth.objective(truth.optimum(start=weights).ravel())[0] < 1e-4


@either_penalty
def test_age_as_the_time_scale(C1):
    """Nobody is seen before 60, so nobody is predicted to die before 60."""
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"entry": rng.uniform(60, 70, 5000)}).assign(age=lambda d: d["entry"] + rng.exponential(15, 5000))
    times = np.array([30, 60, 65, 80])
    curve = ss.mtlr("Surv(age, entry=entry) ~ 1", d, C1=C1).curves()[0]
    assert_allclose(curve.survival(times)[0], np.exp(-(times - 60).clip(0) / 15), atol=0.03)
    with pytest.warns(ss.DataWarning, match="add 60.* to time_points"):
        ss.mtlr("Surv(age, entry=entry) ~ 1", d, time_points=[65, 80])


@either_penalty
def test_rare_events_with_a_common_end_of_follow_up(C1):
    true = np.random.default_rng(0).weibull(0.3, 20_000)
    true *= 365 / np.quantile(true, 0.02)
    fit = ss.mtlr("Surv(t, e) ~ 1", {"t": np.minimum(true, 365), "e": true <= 365}, C1=C1, nintervals=40)
    assert_allclose(fit.curves()[0].incidence([30, 365])[0], [(true <= 30).mean(), 0.02], rtol=0.05)


def test_time_points_that_end_before_any_event_warn(lung):
    with pytest.warns(ss.DataWarning, match="time_points end at 3"):
        ss.mtlr("Surv(time, status) ~ age", lung, time_points=[1, 2, 3])
