"""The estimates, against maximisers and formulas that share no code with them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from transformation_data import CASES, TRUTH, fit, observe, true_survival

import survstat as ss
from survstat.losses import baseline_hessian

each_case = pytest.mark.parametrize(("scheme", "odds"), CASES)
each_link = pytest.mark.parametrize("odds", [True, False])


class Dense:
    """The likelihood written out, with a jump allowed at each of `times`."""

    def __init__(self, data, odds, times):
        lower, upper, entry = (data.get(name, 0 * data.a).to_numpy()[:, None] for name in ("t1", "t2", "entry"))
        lower = np.maximum(lower, entry)
        self.spans = times <= entry, np.where(lower == upper, times < lower, times <= lower), times <= upper
        self.x, self.seen, self.odds = data[["a", "b"]].to_numpy(), np.isfinite(data.t2.to_numpy()), odds

    def rows(self, theta):
        e, a, b = (span @ theta[2:] * np.exp(self.x @ theta[:2]) for span in self.spans)
        e, a, b = (np.log1p(u) if self.odds else u for u in (e, a, b))
        return e - a + np.log(np.where(self.seen, -np.expm1(a - b) + 1e-300, 1))

    def scores(self, theta):
        return np.array([self.rows(theta + 1e-30j * unit).imag * 1e30 for unit in np.eye(len(theta))])


def at_fit(model, data):
    table = model.baseline(centered=False)
    jumps = np.diff(np.minimum(table.iloc[:, 1], 1e15), prepend=0)
    return Dense(data, model.odds, table.right.to_numpy()[jumps > 0]), np.r_[model.coef, jumps[jumps > 0]]


@each_case
def test_no_baseline_does_better(scheme, odds):
    data = observe(40, scheme, odds, seed=1)
    weights = np.random.default_rng(0).integers(1, 4, len(data))
    model = fit(data, odds, weights=weights)
    dense, theta = at_fit(model, data)
    assert weights @ dense.rows(theta) == pytest.approx(model.loglik, abs=1e-8)

    times = np.unique(data.t2[data.t2 < np.inf])
    if scheme == "delayed visits":
        times = np.union1d(times, data.entry[data.entry > 0])
    dense = Dense(data, odds, times)

    def loss(z):  # the squares keep the jumps from being negative
        theta = np.r_[z[:2], z[2:] ** 2]
        return -weights @ dense.rows(theta), -(dense.scores(theta) @ weights) * np.r_[1, 1, 2 * z[2:]]

    best = minimize(loss, np.r_[0, 0, np.full(len(times), 0.2)], jac=True, method="BFGS", options={"gtol": 1e-4})
    assert -1e-7 < model.loglik + best.fun < 0.01
    assert_allclose(model.coef, best.x[:2], atol=0.005)


@each_case
def test_errors_are_those_of_the_whole_information(scheme, odds):
    data = observe(70, scheme, odds, seed=2).assign(family=lambda d: d.index // 2, w=lambda d: 1 + d.index % 3)
    model, robust = fit(data, odds, weights="w"), fit(data, odds, "a + b + cluster(family)", weights="w")
    dense, theta = at_fit(model, data)
    free, w = np.flatnonzero(theta < 1e10), data.w.to_numpy()
    steps = 1e-5 * np.diag(theta)
    hessian = [(dense.scores(theta - steps[j]) - dense.scores(theta + steps[j])) @ w / 2 / steps[j, j] for j in free]
    covariance = np.linalg.inv(np.array(hessian)[:, free])
    assert_allclose(model.vcov, covariance[:2, :2], rtol=1e-4)
    influence = pd.DataFrame((covariance @ (dense.scores(theta)[free] * w))[:2].T)
    assert_allclose(model.residuals("dfbeta"), influence, atol=1e-5)
    assert_allclose(robust.se, np.sqrt((influence.groupby(data.family).sum() ** 2).sum()), rtol=1e-4)

    k, x = len(free) // 2, np.array([0.7, 1.0])
    risk = np.exp(x @ theta[:2])
    scaled = risk * theta[2 : k + 1].sum()
    slope = np.r_[scaled * x, risk * (np.arange(2, len(free)) <= k)]
    slope *= (1 + scaled) ** -2 if odds else np.exp(-scaled)
    curves = model.curves({"a": x[:1], "b": x[1:]})
    error = curves.std_err(model.baseline().right[k - 2])[0, 0]
    assert error == pytest.approx(np.sqrt(slope @ covariance @ slope), rel=1e-4)


@each_case
def test_without_covariates_it_is_kaplan_meier_or_turnbull(scheme, odds):
    data, times = observe(300, scheme, odds).assign(w=lambda d: np.exp(d.a / 9)), np.linspace(0, 60, 200)
    model = fit(data, odds, "strata(b)", weights="w", robust=False)
    plain = ss.survfit(model.formula.replace("strata(b)", "b"), data, weights="w", robust=False).curves(data[:6])
    assert_allclose(model.curves(data[:6]).survival(times), plain.survival(times), atol=1e-6)
    assert_allclose(model.curves(data[:6]).std_err(times[:50]), plain.std_err(times[:50]), atol=1e-6)
    assert_allclose(model.curves(data[:6]).rmst(20), plain.rmst(20), atol=1e-5)


@each_case
def test_it_recovers_the_truth(scheme, odds):
    model = fit(observe(6000, scheme, odds), odds)
    assert model.converged and (np.abs(model.coef - TRUTH) < 3.5 * model.se).all() and model.se.max() < 0.08
    estimate = model.curves({"a": [0.5], "b": [1]}).survival([10, 20])[0]
    assert_allclose(estimate, true_survival([10, 20], 0, odds), atol=0.06)


def test_one_visit_is_logistic_or_complementary_log_log_regression():
    # 30 of 100 and 60 of 100 have had the event.
    data = {"t": [1] * 4, "alive": [0, 1, 0, 1], "x": [0, 0, 1, 1], "w": [30, 70, 60, 40]}
    formula = "Surv(t, t, ifelse(alive == 1, 0, 2), type='interval') ~ x"
    odds, hazards = ss.propodds(formula, data, weights="w"), ss.coxph(formula, data, weights="w")
    assert odds.coef["x"] == pytest.approx(np.log(60 / 40 * 70 / 30))
    assert odds.se["x"] == pytest.approx(np.sqrt(1 / 30 + 1 / 70 + 1 / 60 + 1 / 40), rel=1e-5)
    assert hazards.coef["x"] == pytest.approx(np.log(np.log(0.4) / np.log(0.7)))


def test_narrow_intervals_agree_with_the_partial_likelihood():
    data = observe(2000, "right", False)
    narrow, partial = fit(data.assign(t1=data.t1 - 1e-5), False), fit(data, False)
    assert isinstance(narrow, ss.IntervalCoxFit) and isinstance(partial, ss.CoxFit)
    assert_allclose(narrow.coef, partial.coef, atol=0.005)
    assert_allclose(narrow.se, partial.se, rtol=0.005)


def test_reversing_time_reverses_the_odds(lung):
    right = ss.propodds("Surv(time, status) ~ age + sex", lung)
    left = ss.propodds("Surv(2000 - time + 0.5 * (status == 1) - (status == 1), status, type='left') ~ age + sex", lung)
    assert_allclose(left.coef, -right.coef, rtol=1e-5)
    assert_allclose(left.se, right.se, rtol=1e-5)


def test_splitting_follow_up_changes_nothing(lung):
    late = lung[lung.time > 200]
    first = lung.assign(start=0, status=np.where(lung.time > 200, 1, lung.status), time=lung.time.clip(upper=200))
    split = ss.propodds("Surv(start, time, status) ~ age + sex", pd.concat([first, late.assign(start=200)]))
    whole = ss.propodds("Surv(time, status) ~ age + sex", lung)
    assert_allclose([*split.coef, *split.se, split.loglik], [*whole.coef, *whole.se, whole.loglik], rtol=1e-5)


@each_link
def test_iterative_solutions_agree_with_direct_ones(odds, monkeypatch):
    data, times = observe(1200, "mixed", odds), [1, 5, 10, 20]
    monkeypatch.setattr(baseline_hessian, "_MOST_DENSE", 10_000)
    direct = fit(data, odds, "a + strata(b)")
    monkeypatch.setattr(baseline_hessian, "_MOST_DENSE", 0)
    monkeypatch.setattr(baseline_hessian, "_MOST_INVERTED", 0)
    iterative = fit(data, odds, "a + strata(b)")
    assert_allclose([iterative.coef, iterative.se], [direct.coef, direct.se], rtol=1e-6)
    # The baseline's own variance is ragged from node to node, and the interpolation smooths it.
    error = np.abs(iterative.curves()[:9].std_err(times) / direct.curves()[:9].std_err(times) - 1)
    assert np.median(error) < 0.02 and error.max() < 0.15


@each_link
@pytest.mark.parametrize("scheme", ["mixed", "delayed visits"])
def test_what_must_not_matter(scheme, odds):
    data = observe(300, scheme, odds).assign(w=lambda d: 1 + d.index % 3)
    want = fit(data, odds, weights="w")
    for other, unit in [
        (fit(data.loc[data.index.repeat(data.w)].sample(frac=1, random_state=0), odds), 1),
        (fit(data.assign(a=data.a * 1e-9, b=data.b + 1e9), odds, weights="w"), [1e-9, 1]),
        (fit(data, odds, weights="w", init=[-4, 6]), 1),
    ]:
        assert_allclose([other.coef * unit, other.se * unit], [want.coef, want.se], rtol=1e-5)
        assert other.loglik == pytest.approx(want.loglik, abs=1e-6)
    assert_allclose(fit(data, odds, weights=data.w * 1e-12).coef, want.coef, rtol=1e-5)
    held = fit(data.assign(known=want.coef["b"] * data.b + 500), odds, "a + offset(known)", weights="w")
    assert held.loglik == pytest.approx(want.loglik, abs=1e-7)
    new = data[:4].assign(known=want.coef["b"] * data.b + 500)
    assert_allclose(held.curves(new).survival([5, 10]), want.curves(new).survival([5, 10]), atol=1e-6)


@each_link
def test_aliased_columns(odds):
    data = observe(1200, "mixed", odds).assign(c=0.1, d=lambda d: 3 * d.a - d.b)
    model, want = fit(data, odds, "a + b + c + d + strata(b)"), fit(data, odds, "a + strata(b)")
    assert model.aliased == ["b", "c", "d"] and model.converged
    assert_allclose([model.coef["a"], model.se["a"]], [want.coef["a"], want.se["a"]], rtol=1e-5)
    assert_allclose(model.curves()[:5].bands([5, 10]), want.curves()[:5].bands([5, 10]), atol=1e-5)


@each_link
@pytest.mark.parametrize("column", ["t2 == inf", "t2 < 6", "t1 < 0"])
def test_a_diverging_column_is_named(odds, column):
    data = observe(200, "visits", odds)
    with pytest.warns(ss.ConvergenceWarning, match="zTRUE heads for infinity"):
        model = fit(data.assign(z=data.eval(column)), odds, "a + z")
    assert not model.converged and 0.3 < model.coef["a"] < 2


@each_link
def test_a_column_that_orders_the_events_is_named(odds):
    data = observe(40, "visits", odds)
    with pytest.warns(ss.ConvergenceWarning, match="z heads for infinity"):
        assert not fit(data.assign(z=data.t2.clip(upper=50)), odds, "z").converged


@each_link
def test_a_remote_row_that_fits_perfectly_changes_nothing(odds):
    data = observe(300, "schedule", odds)
    model, want = fit(pd.concat([data, data[data.t1 < 0][:1].assign(a=999)]), odds), fit(data, odds)
    assert_allclose([model.coef, model.se], [want.coef, want.se], rtol=1e-5)
