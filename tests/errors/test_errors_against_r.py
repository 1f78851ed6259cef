"""riskRegression's `ate`, and survival's conditional curves and restricted means."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import survstat as ss

R = json.loads(Path(__file__).with_name("reference.json").read_text())
DATA = pd.DataFrame(R["rows"])


def check(result, expected):
    assert_allclose(result.table["risk"], expected["risk"], atol=1e-6)
    assert_allclose(result.contrasts["difference"], expected["difference"], atol=1e-6)
    assert_allclose(result.contrasts["ratio"], expected["ratio"], rtol=1e-5)
    assert_allclose(result.table["se"], expected["risk_se"], rtol=1e-4)
    assert_allclose(result.contrasts["se"], expected["se"], rtol=1e-4)


@pytest.mark.parametrize("formula", R["cox"])
def test_standardized_risks(formula):
    check(ss.standardize(ss.coxph(formula, DATA), DATA, "arm", R["times"]), R["cox"][formula])


def test_standardized_incidence():
    fit = ss.coxph("Surv(time, factor(code)) ~ arm + z", DATA)
    result = ss.standardize(fit, DATA, "arm", R["times"], cause=1)
    # riskRegression sums S(t-) dH, where each fall of S is shared out here.
    for name, table in ("risk", result.table), ("difference", result.contrasts):
        assert_allclose(table[name], R["causes"][name], atol=5e-4)
    assert_allclose(result.table["se"], R["causes"]["risk_se"], rtol=2e-3)
    assert_allclose(result.contrasts["se"], R["causes"]["se"], rtol=2e-3)


def test_conditional_cox_curves():
    curves = ss.coxph("Surv(time, status) ~ arm + z", DATA).curves({"z": [-1, 1], "arm": ["a", "b"]}).conditional(3)
    found = [curves.survival([5, 10]), curves.std_err([5, 10]), *curves.bands([5, 10])]
    assert_allclose(np.reshape(found, (4, -1)), list(R["conditional"].values()), rtol=1e-6)


def test_kaplan_meiers_conditional_curves_and_restricted_means():
    curves = ss.survfit("Surv(time, status) ~ arm", DATA).curves({"arm": ["a", "b", "c"]})
    given = curves.conditional(3)
    found = [given.survival([5, 10]).ravel(), given.std_err([5, 10]).ravel()]
    assert_allclose(found, list(R["conditional_km"].values()), rtol=1e-6)
    assert_allclose(curves.rmst_interval(10)[["estimate", "se"]].T, list(R["rmean"].values()), rtol=1e-3)
