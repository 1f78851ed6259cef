"""Firth's penalty and profile limits, against their definitions."""

import numpy as np
import pandas as pd
import pytest
from contract_models import simulated
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar

import survstat as ss

CHISQ = 3.841458820694124
F = "Surv(time, event) ~ a + rare"


@pytest.fixture(scope="module")
def rows():
    return simulated(50, tied=True).assign(rare=lambda d: ((d.event == 0) & (d.b < 3)) * 1.0)


def penalised(formula, rows, beta, **options):
    at = ss.coxph(formula, rows, init=beta, maxit=0, **options)
    return at.loglik - np.linalg.slogdet(at.vcov)[1] / 2


@pytest.mark.parametrize("ties", ["efron", "breslow"])
@pytest.mark.parametrize("formula", [F, "Surv(start, time, event) ~ a + g + rare + strata(site) + offset(known)"])
def test_firths_estimate_maximises_the_penalised_likelihood(rows, formula, ties):
    options = {"ties": ties, "weights": "w"}
    fit = ss.coxph(formula, rows, firth=True, **options)
    beta = fit.coef.to_numpy()
    for step in 1e-4 * np.eye(len(beta)):
        assert (
            abs(penalised(formula, rows, beta + step, **options) - penalised(formula, rows, beta - step, **options))
            < 2e-8
        )
    gain = penalised(formula, rows, beta, **options) - penalised(formula, rows, 0 * beta, **options)
    assert fit.converged and fit.lr_test.chisq == pytest.approx(2 * gain)
    assert_allclose(fit.vcov, ss.coxph(formula, rows, init=beta, maxit=0, **options).vcov, rtol=1e-4)


def test_one_pair_gives_the_odds_with_a_half_added():
    fit = ss.coxph("Surv(time, event) ~ x", {"time": [1, 2], "event": [1, 0], "x": [1, 0]}, firth=True, ties="exact")
    assert fit.coef["x"] == pytest.approx(np.log(1.5 / 0.5), abs=1e-4)


def test_firth_with_an_aliased_column_and_with_none(rows):
    fit = ss.coxph(F + " + I(a + rare)", rows, firth=True)
    plain = ss.coxph(F, rows, firth=True)
    assert_allclose(fit.coef, [*plain.coef, np.nan], atol=1e-5)
    assert_allclose(fit.confint(method="profile"), [*plain.confint(method="profile").to_numpy(), [np.nan] * 2], 1e-4)
    assert ss.coxph("Surv(time, event) ~ 1", rows, firth=True).confint(method="profile").empty


def test_the_limits_under_firths_penalty(rows):
    fit = ss.coxph(F, rows, firth=True)
    top = penalised(F, rows, fit.coef)
    for limit in fit.confint(method="profile").loc["rare"]:
        best = minimize_scalar(lambda a, limit=limit: -penalised(F, rows, [a, limit]), (0, 1), tol=1e-4)
        assert 2 * (top + best.fun) == pytest.approx(CHISQ, abs=1e-4)


@pytest.mark.filterwarnings("ignore::survstat.ConvergenceWarning")
@pytest.mark.parametrize(
    ("fitter", "response", "options"),
    [
        (ss.coxph, "Surv(time, event)", {"weights": "w"}),
        (ss.coxph, "Surv(time, event)", {"ties": "exact"}),
        (ss.coxph, "Surv(t1, t2, type='interval2')", {}),
        (ss.propodds, "Surv(time, event)", {}),
        (ss.survreg, "Surv(time, event)", {}),
    ],
)
def test_limits_are_where_the_likelihood_ratio_test_rejects(rows, fitter, response, options):
    rows = rows.assign(b=rows.b + 500)
    fit = fitter(f"{response} ~ a + b + rare", rows, **options)
    limits = fit.confint(method="profile")
    assert np.isinf(limits.loc["rare"]).tolist() == [fitter is not ss.survreg, fitter is ss.survreg]
    for name, others in (("a", "b + rare"), ("rare", "a + b")):
        for limit in filter(np.isfinite, limits.loc[name]):
            held = fitter(f"{response} ~ {others} + offset(held)", rows.assign(held=limit * rows[name]), **options)
            assert 2 * (fit.loglik - held.loglik) == pytest.approx(CHISQ, abs=1e-3)


def test_limits_with_tt(rows):
    fit = ss.coxph("Surv(time, event) ~ a + tt(a)", rows, tt="x * t")
    limit = fit.confint(0.95, "profile").loc["a", "upper"]
    held = ss.coxph("Surv(time, event) ~ tt(a) + offset(held)", rows.assign(held=limit * rows.a), tt="x * t")
    assert 2 * (fit.loglik - held.loglik) == pytest.approx(CHISQ, abs=1e-4)


def test_the_warning_advises_both(rows):
    with pytest.warns(ss.ConvergenceWarning, match='method="profile".*firth=True'):
        ss.coxph(F, rows)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda d: ss.coxph(F, d, firth=True, robust=True).confint(method="profile"), "robust"),
        (lambda d: ss.coxph(F, d, maxit=0).confint(method="profile"), "only evaluated"),
        (lambda d: ss.coxph(F, d, firth=True).confint(method="exact"), "profile"),
        (lambda d: ss.coxph(F, d, firth=True, ridge=1), "ridge"),
        (lambda d: ss.coxph(F, d, firth=True, ties="exact"), "tied"),
        (lambda d: ss.coxph("Surv(time, cause) ~ a", d, firth=True), "competing"),
        (lambda d: ss.coxph("Surv(time, event) ~ pspline(known)", d, firth=True), "penalised"),
        (lambda d: ss.anova(ss.coxph(F, d, firth=True)), "Firth"),
    ],
)
def test_refusals(rows, call, words):
    with pytest.raises(ss.InputError, match=words):
        call(rows)


@pytest.mark.filterwarnings("ignore::survstat.ConvergenceWarning")
@pytest.mark.parametrize("firth", [False, True])
def test_coverage_where_a_group_often_has_no_events(firth):
    random = np.random.default_rng(0)
    x = np.arange(40) % 2
    covered, estimates = [], []
    for _ in range(200):
        true = random.exponential(size=40) / np.exp(-2 * x)
        data = pd.DataFrame({"time": np.minimum(true, 0.6), "event": true < 0.6, "x": x})
        fit = ss.coxph("Surv(time, event) ~ x", data, firth=firth)
        lower, upper = fit.confint(method="profile").loc["x"]
        covered.append(lower < -2 < upper)
        estimates.append(fit.coef["x"])
    assert np.mean(covered) > 0.9
    assert (abs(np.mean(estimates) + 2) < 0.3) == firth
