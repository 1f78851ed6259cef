"""Multi-state Cox models against the numbers that reference.R wrote."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import survstat as ss

R = json.loads(Path(__file__).with_name("reference.json").read_text())
STATES = ["well", "mild", "severe", "dead"]
DATA = pd.DataFrame(R["rows"]).astype({"to": pd.CategoricalDtype(["none", *STATES])})
NEW = pd.DataFrame(R["new"])
TIMES = R["times"]


def pstate(curves, times):
    """In R's order: times within rows within states."""
    return np.ravel([curves.occupancy(times, state) for state in STATES])


@pytest.mark.parametrize("case", R["cases"], ids=lambda case: f"{'; '.join(case['formulas'])[24:]} {case['options']}")
def test_fit_and_curves(case):
    fit = ss.coxph(case["formulas"], DATA, id="id", istate="from", **dict(case["options"]))
    assert list(fit.states) == case["states"]
    assert list(fit.coef.index) == case["names"]
    assert_allclose(fit.coef, case["coef"], atol=1e-6)
    assert_allclose(np.ravel(fit.vcov), case["vcov"], atol=1e-6)
    assert_allclose([fit.null_loglik, fit.loglik, fit.score_test.chisq], [*case["loglik"], case["score"]], rtol=1e-8)
    assert_allclose([fit.concordance.c, fit.concordance.se], case["concordance"], rtol=1e-8)
    if "pstate" in case:
        assert_allclose(fit.predict(NEW, "cumhaz", TIMES).T.to_numpy().ravel(), case["cumhaz"], atol=1e-6)
        assert_allclose(pstate(fit.curves(NEW), TIMES), case["pstate"], atol=1e-6)
        assert_allclose(pstate(fit.curves(NEW, p0="mild", start_time=3), TIMES[1:]), case["later"], atol=1e-6)
    if "zph" in case:
        assert_allclose(ss.cox_zph(fit).table["chisq"], case["zph"], atol=1e-4)
        assert_allclose(np.ravel(fit.residuals()[:20].T), case["martingale"], atol=1e-6)
