"""frailty() gives the numbers of R's survival, which reference.R made."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import survstat as ss

CASES = json.loads(Path(__file__).with_name("reference.json").read_text())
KIDNEY = "Surv(time, status) ~ age + sex + "


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["formula"].partition("~ ")[2])
def test_fits(case):
    fit = ss.coxph(case["formula"], ss.datasets.load(case["data"]), ties=case["ties"])
    close = {"rtol": case["tolerance"], "atol": case["tolerance"]}
    table = fit.random_table()
    assert fit.converged and list(fit.coef.index) == case["names"] == list(fit.vcov.index)
    assert_allclose(fit.coef, case["coef"], **close)
    assert_allclose(fit.se, case["se"], rtol=case["tolerance"])
    assert_allclose(np.sqrt(np.diag(fit.vcov)), fit.se)
    assert_allclose(fit.loglik, case["loglik"][1], rtol=case["tolerance"])
    assert_allclose(fit.random_sd**2, case["theta"], **close)
    assert_allclose(fit.summary().terms["df"], case["df"], **close)
    assert_allclose(fit.residuals().sum(), 0, atol=1e-8)
    if "strata" not in case["formula"]:  # with which R's martingale residuals are wrong, and do not sum to 0
        assert_allclose(fit.residuals()[:6], case["martingale"], **close)
    if case["effects"]:
        assert_allclose(table["effect"][:6], case["effects"], **close)
        assert_allclose(table["se"][:6] ** 2, case["variances"], **close)
    if case["integrated"]:
        assert_allclose(fit.integrated_loglik, case["integrated"], rtol=case["tolerance"])


@pytest.mark.parametrize("corrected", ["TRUE", "FALSE"])
def test_aic_is_minimised(corrected):
    kidney = ss.datasets.load("kidney")

    def criterion(options):
        fit = ss.coxph(KIDNEY + f"frailty(id, {options})", kidney)
        df = fit.summary().terms["df"].iloc[0]
        correction = (df + 1) * (df + 2) / (fit.nevent - df - 2) if corrected == "TRUE" else 0
        return df + correction - fit.loglik, fit.random_sd["id"] ** 2

    best, theta = criterion(f"method = 'aic', caic = {corrected}")
    assert all(best < criterion(f"theta = {theta * factor}")[0] for factor in (0.97, 1.03))


def test_df_is_met():
    fit = ss.coxph(KIDNEY + "frailty.gaussian(id, df = 13)", ss.datasets.load("kidney"))
    assert_allclose(fit.summary().terms["df"], 13, rtol=1e-3)


def test_no_variance_is_the_plain_model(lung):
    plain = ss.coxph("Surv(time, status) ~ age", lung)
    fit = ss.coxph("Surv(time, status) ~ age + frailty(one, theta = 0, sparse = TRUE)", lung.assign(one=1))
    assert_allclose([*fit.coef, *fit.se, fit.loglik, fit.df], [*plain.coef, *plain.se, plain.loglik, 1])
    assert fit.random_sd["one"] == 0


def test_a_covariate_of_a_few_large_groups_keeps_its_error():
    """R's diagonal leaves it no information."""
    rng = np.random.default_rng(0)
    g = np.arange(2400) % 8
    data = pd.DataFrame({"g": g, "arm": g % 2, "time": rng.exponential(size=2400) / np.exp(rng.normal(0, 0.5, 8)[g])})
    sparse, whole = (ss.coxph(f"Surv(time) ~ arm + frailty(g, sparse = {flag})", data) for flag in "TF")
    assert_allclose(sparse.se["arm"], whole.se["arm"], rtol=1e-4)
