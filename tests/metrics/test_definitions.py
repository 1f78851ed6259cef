"""Each metric against its definition, written out with loops, on small data full of ties."""

import numpy as np
import pandas as pd
import pytest
from dense_mtlr import shares
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import survstat as ss
from survstat.curves.binned import BinnedCurves

samples = given(st.integers(0, 10**6), st.integers(6, 25))
GRID = np.array([2.0, 3, 5, 7, 9])


def right_censored(rng, n):
    time, event = rng.integers(1, 9, n).astype(float), rng.random(n) < 0.7
    time[:2], event[:2] = [1, 9], True
    return ss.Surv(time, event), time, event, rng.uniform(0.5, 2, n)


def any_response(rng, n):
    lower = rng.integers(4, 16, n) / 2
    upper = lower + rng.choice([0, 0, 1, np.inf], n)
    lower[2:][(rng.random(n - 2) < 0.2) & (upper[2:] < np.inf)] = -np.inf
    lower[:2], upper[:2] = [2, 7.5], [2, np.inf]
    entry = np.minimum(rng.integers(0, 5, n), np.where(lower > 0, lower, upper) - 0.5) * (np.arange(n) > 1)
    return ss.Surv(lower, upper, type="interval2", entry=entry if rng.random() < 0.5 else None), rng.uniform(0.5, 2, n)


def random_curves(rng, n):
    return BinnedCurves(GRID, lambda x: x.T.copy(), rng.normal(size=(n, 6)), pd.RangeIndex(n))


def uncensored(time, event, w, t, before=False):
    """Kaplan-Meier for censoring, where the events of a day come before its censorings."""
    g = 1.0
    for u in np.unique(time[~event]):
        if u < t or (u == t and not before):
            g *= 1 - w[(time == u) & ~event].sum() / w[(time > u) | ((time == u) & ~event)].sum()
    return g


def pair_matrix(y):
    """Whether row i's event is known to precede row j's, with j already entered."""
    upper = y.upper[:, None]
    later = (y.lower > upper) | ((y.lower == upper) & (y.lower < y.upper))
    return later if y.entry is None else later & (y.entry < upper)


def with_jackknife(pairs, agreement, w):
    """The concordance, and its standard error from a numerical derivative in each case weight."""

    def c(w):
        return (np.outer(w, w) * pairs * agreement).sum() / (np.outer(w, w) * pairs).sum()

    influence = [(c(w * (1 + 1e-6 * one)) - c(w * (1 - 1e-6 * one))) / 2e-6 for one in np.eye(len(w))]
    return c(w), np.linalg.norm(influence)


@samples
def test_harrell(seed, n):
    rng = np.random.default_rng(seed)
    (y, w), risk, strata = any_response(rng, n), rng.integers(0, 4, n), rng.integers(0, 3, n) * (np.arange(n) > 1)
    pairs = pair_matrix(y) & (strata[:, None] == strata) & (y.upper[:, None] <= 6)
    found = ss.concordance(y, risk, tau=6, weights=w, strata=strata)
    assert_allclose([found.c, found.se], with_jackknife(pairs, (1 + np.sign(risk[:, None] - risk)) / 2, w), atol=1e-7)


@samples
def test_uno(seed, n):
    rng = np.random.default_rng(seed)
    (y, time, event, w), risk = right_censored(rng, n), rng.integers(0, 4, n)
    pairs = pair_matrix(y) / np.array([[uncensored(time, event, w, t, before=True) ** 2] for t in time])
    found = ss.concordance(y, risk, "uno", weights=w)
    assert_allclose([found.c, found.se], with_jackknife(pairs, (1 + np.sign(risk[:, None] - risk)) / 2, w), atol=1e-7)


@samples
def test_antolini(seed, n):
    rng = np.random.default_rng(seed)
    (y, w), curves = any_response(rng, n), random_curves(rng, n)
    for grid in (None, np.array([3.0, 6])):
        at = np.minimum(y.upper, 9) if grid is None else grid[np.minimum(grid.searchsorted(y.upper), 1)]
        survival = curves.survival(at).T  # row i: everyone's S at i's time
        agreement = (1 + np.sign(survival - np.diag(survival)[:, None])) / 2
        found = ss.concordance(y, curves, "antolini", weights=w, times=grid)
        assert_allclose([found.c, found.se], with_jackknife(pair_matrix(y), agreement, w), atol=1e-7)


@samples
def test_brier_and_auc(seed, n):
    rng = np.random.default_rng(seed)
    (y, time, event, w), times = right_censored(rng, n), np.array([5.0, 1, 2.5, 8])
    survival = rng.integers(0, 5, (n, 4)) / 4
    own = np.array([event[i] * w[i] / uncensored(time, event, w, time[i], before=True) for i in range(n)])
    briers, aucs = [], []
    for t, s in zip(times, survival.T, strict=True):
        cases, controls = own * (time <= t), w * (time > t) / uncensored(time, event, w, t)
        briers.append((cases @ s**2 + controls @ (1 - s) ** 2) / w.sum())
        aucs.append(cases @ ((1 + np.sign(s - s[:, None])) / 2) @ controls / cases.sum() / controls.sum())
    for layout in (survival, np.asfortranarray(survival), pd.DataFrame(survival.T, times)):
        assert_allclose(ss.brier(y, layout, times, weights=w), briers)
    assert_allclose(ss.auc(y, 1 - survival, times, weights=w), aucs)
    assert_allclose(ss.auc(y, -survival[:, 0], times, weights=w).iloc[0], aucs[0])


@samples
def test_anlp_and_log_likelihood(seed, n):
    rng = np.random.default_rng(seed)
    (y, w), curves = any_response(rng, n), random_curves(rng, n)
    entry, exact = np.zeros(n) if y.entry is None else y.entry, y.lower == y.upper
    lower = np.where(exact, y.lower, np.maximum(y.lower, entry))
    grid = np.array([2.5, 6, 9])
    mass = -np.diff(curves.survival(grid), prepend=1, append=0)
    possible = shares(entry, np.full(n, np.inf), grid)
    seen = np.minimum(shares(lower, y.upper, grid), possible)
    want = -np.log((seen * mass).sum(axis=1) / (possible * mass).sum(axis=1))
    assert ss.anlp(y, curves, grid, weights=w) == pytest.approx(np.average(want, weights=w))

    chance = curves.survival_at(lower) - np.where(y.event, curves.survival_at(y.upper), 0)
    want = np.log(np.where(exact, np.diag(curves.density(np.minimum(y.upper, 9))), chance) / curves.survival_at(entry))
    assert ss.log_likelihood(y, curves, weights=w) == pytest.approx(np.average(want, weights=w))


@samples
def test_d_calibration(seed, n):
    rng = np.random.default_rng(seed)
    (y, w), curves = any_response(rng, n), random_curves(rng, n)
    entry = np.zeros(n) if y.entry is None else y.entry
    high, low = (curves.survival_at(t) / curves.survival_at(entry) for t in (np.maximum(y.lower, entry), y.upper))
    spread = np.linspace(low * y.event, high, 20_001)
    want = np.histogram(spread, np.linspace(0, 1, 6), weights=np.broadcast_to(w, spread.shape))[0]
    assert_allclose(ss.d_calibration(y, curves, 5, weights=w).shares, want / want.sum(), atol=1e-4)


def test_time_errors_by_hand():
    y, predicted = ss.Surv([2, 3, 4, 8], [1, 0, 1, 1]), [3, 1, 4, 5]
    assert ss.time_error(y, predicted, "hinge") == pytest.approx((1 + 2 + 0 + 3) / 4)
    assert ss.time_error(y, predicted) == pytest.approx((1 + 1.5 * 0 + 1.5 * 3) / 4)
    assert ss.time_error(y, predicted, squared=True) == pytest.approx(np.sqrt((1 + 1.5 * 9) / 4))
    assert ss.time_error(y, predicted, "margin") == pytest.approx((1 + 0.25 * (6 - 1) + 0 + 3) / 3.25)
    assert ss.time_error(y, [3, 1, 4, np.inf], tau=5) == pytest.approx(1 / 4)
    assert ss.time_error(ss.Surv([2, None], [5, 4], type="interval2"), [7, 1], "hinge", tau=10) == 1


def test_calibration_by_hand():
    y = ss.Surv([1, 2, 3, 9, 1, 2, 9, 9], [1, 0, 1, 0, 0, 1, 0, 0])
    result = ss.calibration(y, np.array([0.3, 0.3, 0.4, 0.4, 0.8, 0.8, 0.9, 0.9]), 5, groups=2)
    assert_allclose(result.table[["n", "predicted", "observed"]], [[4, 0.15, 1 / 3], [4, 0.65, 5 / 8]])
    assert result.error == pytest.approx((1 / 3 - 0.15 + 0.025) / 2)
    errors = np.array([2 / 3 * np.sqrt(1 / 6), 3 / 8 * np.sqrt(1 / 12 + 1 / 2)])
    assert_allclose(result.table["se"], errors)
    variances = errors**2 * [0.15 * 0.85 / (1 / 3 * 2 / 3), 0.65 * 0.35 / (5 / 8 * 3 / 8)]
    assert result.test.chisq == pytest.approx(((np.array([1 / 3, 5 / 8]) - [0.15, 0.65]) ** 2 / variances).sum())


def test_without_censoring_the_calibration_test_is_pearsons():
    y = ss.Surv([1] * 2 + [9] * 18 + [1] * 15 + [9] * 5)
    test = ss.calibration(y, np.repeat([0.75, 0.4], 20), 5, groups=2).test
    assert test.chisq == pytest.approx((2 - 5) ** 2 / (20 * 0.25 * 0.75) + (15 - 12) ** 2 / (20 * 0.6 * 0.4))


def test_the_calibration_test_holds_its_size_with_few_events_in_a_group():
    rng = np.random.default_rng(0)
    rejected = []
    for _ in range(400):
        hazard = np.exp(rng.normal(size=200))
        time = rng.exponential(1 / hazard)
        end = rng.exponential(3, 200)
        y = ss.Surv(np.minimum(time, end), time <= end)
        rejected.append(ss.calibration(y, np.exp(-0.3 * hazard), 0.3).test.pvalue < 0.05)
    assert 0.02 < np.mean(rejected) < 0.08


def test_more_pairs_than_32_bits_hold():
    time = np.arange(1.0, 200_001)
    assert ss.concordance(ss.Surv(time), -time).concordant == 200_000 * 199_999 / 2


def test_times_equal_but_for_rounding_are_tied():
    assert ss.concordance(ss.Surv([0.3, 0.1 + 0.2, 1]), [1, 2, 0]).c == 1
    # A row whose own interval is within rounding does not outlast itself
    assert ss.concordance(ss.Surv([0, 1], [2, 1 + 1e-12], [0, 1]), [0, 1]).concordant == 1


@samples
def test_by_cause(seed, n):
    rng = np.random.default_rng(seed)
    (_, time, event, w), times = right_censored(rng, n), np.array([1, 4.0, 8])
    cause = event * np.r_[1, rng.integers(1, 3, n - 1)]
    y, incidence = ss.Surv(time, pd.Categorical(cause, [0, 1, 2])), rng.integers(0, 5, (n, 3)) / 4
    known = 1 / np.array([uncensored(time, event, w, t, before=True) for t in time])
    risk, case = incidence[:, 0], (cause == 1)[:, None] & (time[:, None] <= 6)
    outlast, spared = (
        (time > time[:, None]) | ((time == time[:, None]) & (cause != 1)),
        (time < time[:, None]) & (cause == 2),
    )
    for method, g in (("harrell", np.ones(n)), ("uno", known)):
        pairs = case * g[:, None] * (outlast * g[:, None] + spared * g)
        found = ss.concordance(y, risk, method, 6, weights=w, cause=1)
        assert_allclose(
            [found.c, found.se], with_jackknife(pairs, (1 + np.sign(risk[:, None] - risk)) / 2, w), atol=1e-7
        )
    found = ss.concordance(y, risk, "antolini", 6, weights=w, cause=1, times=[9])
    assert found.c == pytest.approx(with_jackknife(case * outlast, (1 + np.sign(risk[:, None] - risk)) / 2, w)[0])

    briers, aucs = [], []
    for t, f in zip(times, incidence.T, strict=True):
        cases = w * known * (time <= t) * (cause == 1)
        controls = w * np.where(time <= t, known * (cause == 2), 1 / uncensored(time, event, w, t))
        briers.append((cases @ (1 - f) ** 2 + controls @ f**2) / w.sum())
        aucs.append(cases @ ((1 + np.sign(f[:, None] - f)) / 2) @ controls / cases.sum() / controls.sum())
    assert_allclose(ss.brier(y, incidence, times, weights=w, cause=1), briers)
    assert_allclose(ss.auc(y, incidence, times, weights=w, cause=1), aucs)
    with pytest.raises(ss.InputError, match="cause="):
        ss.concordance(y, risk)


def test_anlp_smooths_only_a_step_curve_that_leaves_an_event_no_chance():
    grid = np.arange(1.0, 100)
    one_step = np.where(grid < 50, 1.0, 0.0)[None]
    assert ss.anlp(ss.Surv([50.0]), one_step, grid) == 0
    assert ss.anlp(ss.Surv([52.0]), one_step, grid) == pytest.approx(np.log(2 * 3**2))


@pytest.mark.parametrize("seed", range(3))
def test_anlp_prefers_a_true_model_with_small_strata_to_no_model(seed):
    rng = np.random.default_rng(seed)
    site, x = rng.integers(0, 10, 1250), rng.normal(size=1250)
    data = pd.DataFrame({"site": site, "x": x, "time": rng.exponential(np.exp(-0.8 * x - site / 8))})
    fits = ss.coxph("Surv(time) ~ x + strata(site)", data[:250]), ss.survfit("Surv(time) ~ 1", data[:250])
    cox, none = (ss.evaluate(fit, data[250:], metrics="anlp").item() for fit in fits)
    assert cox < none - 0.05
