"""pspline, ridge and nsk against R's survival, and rcs against Hmisc. reference.R made the numbers."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import survstat as ss
from survstat.formula import model_frame

R = pd.read_csv(Path(__file__).with_name("reference.csv"))
NEW = pd.DataFrame({"age": [30, 61.5, 90], "wt.loss": [-30, 3, 80], "sex": 1, "ph.ecog": 1, "meal.cal": 900})
Y = "Surv(time, status) ~ "


def cases(*fitters):
    groups = R[R.fitter.isin(fitters)].groupby(["fitter", "terms"])
    return [(*key, dict(list(rows.set_index("name").groupby("what")["value"]))) for key, rows in groups]


@pytest.mark.parametrize(("fitter", "terms", "want"), cases("coxph", "survreg"))
def test_fits(lung, fitter, terms, want):
    fit = getattr(ss, fitter)(Y + terms, lung)
    assert list(fit.coef.index) == list(want["coef"].index)
    assert_allclose((fit.coef - want["coef"]) / fit.se, 0, atol=2e-4)
    assert_allclose(np.sqrt(np.diag(fit.vcov)), want["se"], rtol=2e-4)
    assert_allclose(fit.loglik, want["loglik"], rtol=1e-6)
    if "df" in want:
        assert_allclose(fit.summary().terms["df"], want["df"], rtol=1e-4)
    if "survival" in want:
        curves = fit.curves(NEW)
        assert_allclose(curves.survival([300])[:, 0], want["survival"], atol=1e-4)
        assert_allclose(curves.std_err([300])[:, 0], want["survival_se"], atol=1e-4)
        assert_allclose(fit.residuals()[:4], want["martingale"], atol=1e-4)


def test_linear_and_nonlinear_tests(lung):
    ((_, terms, want),) = cases("tests")
    line = ss.coxph(Y + terms, lung).summary().terms.iloc[0]
    assert_allclose(line[["slope", "slope_se", "linear_chisq", "linear_p"]], want["linear"], rtol=1e-5)
    assert_allclose(line[["nonlinear_chisq", "nonlinear_df", "nonlinear_p"]], want["nonlinear"], rtol=1e-5)


def test_the_aic_chooses_as_in_r(lung):
    ((_, terms, want),) = cases("aic")
    assert_allclose(ss.coxph(Y + terms, lung).aic, want["aic"], atol=0.01)


@pytest.mark.parametrize(("_", "terms", "want"), cases("rcs"))
def test_restricted_cubic_splines(lung, _, terms, want):
    assert_allclose(model_frame(Y + terms, lung, fitter="coxph").x.sum(axis=0), want["sums"], rtol=1e-7)
