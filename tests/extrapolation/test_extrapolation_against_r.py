"""Cured fractions, excess hazards and the generalised F against flexsurv, and BIC against R. See reference.R."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import survstat as ss

R = json.loads(Path(__file__).with_name("reference.json").read_text())
RIGHT = "Surv(years, status) ~ treated + node4"
DELAYED = "Surv(entry, years, status) ~ treated + node4"
INTERVALS = "Surv(t1, t2, type='interval2') ~ treated + node4"
CALLS = {
    "genf": (RIGHT, {"dist": "genf"}),
    "genf_intervals": (INTERVALS, {"dist": "genf", "weights": "w"}),
    "cure": (RIGHT, {"cure": "~ treated"}),
    "cure_intervals": (INTERVALS, {"cure": "~ treated"}),
    "excess": (RIGHT, {"bhazard": "rate"}),
    "excess_gompertz": (DELAYED, {"dist": "gompertz", "bhazard": "rate"}),
    "excess_spline": (RIGHT, {"dist": "spline", "k": 1, "bhazard": "rate"}),
    "excess_intervals": (INTERVALS, {"dist": "lognormal", "bhazard": "rate"}),
    "excess_cure": (RIGHT, {"cure": "~ treated", "bhazard": "rate", "weights": "w"}),
}


@pytest.fixture(scope="module")
def colon():
    d = ss.datasets.load("colon").query("etype == 2")
    years = d.time / 365.25
    return d.assign(
        years=years,
        treated=(d.rx == "Lev+5FU").astype(int),
        rate=3e-5 * np.exp(0.095 * (d.age + years)),
        entry=np.where(d.id % 3 == 0, years / 2, 0),
        w=1 + d.id % 2,
        t1=np.where(d.status == 1, np.floor(years) + 0.001, years),
        t2=np.where(d.status == 1, np.ceil(years), np.nan),
    )


@pytest.mark.parametrize("name", CALLS)
def test_fits_are_flexsurvs(colon, name):
    formula, options = CALLS[name]
    fit = ss.survreg(formula, colon, **options)
    want = R["fits"][name]
    assert fit.loglik == pytest.approx(want["loglik"], abs=1e-6)
    assert_allclose(fit.coef[["treated", "node4"]], want["coef"], atol=1e-4)
    assert_allclose(fit.se[["treated", "node4"]], want["se"], rtol=1e-3)
    survival = fit.curves({"treated": [0, 1], "node4": [1, 0]}).survival([1, 5, 20])
    assert_allclose(survival.ravel(), want["survival"], atol=2e-5)


def test_weibulls_shape_and_life_are_flexsurvs(lung):
    fit = ss.survreg("Surv(time, status) ~ 1", lung)
    assert_allclose(fit.weibull_parameters(), R["weibull"], rtol=1e-5)
    assert fit.summary().facts["Shape"] == "1.32 (95% CI 1.17 to 1.49)"
    assert "Characteristic life: 418 (95% CI 372 to 469)" in str(fit)


def test_bic_has_rs_sample_size(lung):
    formula = "Surv(time, status) ~ age + ph.ecog"
    fits = {
        "survreg": ss.survreg(formula, lung),
        "coxph": ss.coxph(formula, lung),
        "tt": ss.coxph("Surv(time, status) ~ tt(age)", lung, tt="x * log(t)"),
        "causes": ss.coxph("Surv(etime, factor(cause)) ~ age", ss.datasets.load("mgus2")),
        "clogit": ss.clogit("status == 2 ~ age + strata(sex)", lung, method="efron"),
    }
    assert {name: fit.bic for name, fit in fits.items()} == pytest.approx(R["bic"], abs=1e-5)


def test_bic_of_a_subdistribution_counts_its_own_events():
    mgus = ss.datasets.load("mgus2")
    fit = ss.crr("Surv(etime, factor(cause)) ~ age", mgus, cause="pcm")
    assert fit.bic == pytest.approx(np.log((mgus.cause == "pcm").sum()) - 2 * fit.loglik)
