"""Competing risks against R's survival and cmprsk. reference.R makes the numbers."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import survstat as ss

R = json.loads(Path(__file__).with_name("reference.json").read_text())
DATA = pd.DataFrame(R["rows"]).assign(cause=lambda d: pd.Categorical(d["code"]))
NEW, TIMES = pd.DataFrame(R["new"]), R["times"]


def cases(name):
    return pytest.mark.parametrize("case", R[name], ids=[case["formula"] for case in R[name]])


def options(case):
    return {name.replace(".", "_"): value for name, value in dict(case["options"]).items()}


@cases("states")
def test_aalen_johansen(case):
    fit = ss.survfit(case["formula"], DATA, **options(case))
    table = fit.summary([t for t in TIMES if t > fit.origin]).table
    for name in ("pstate", "std_err"):
        assert_allclose(table[name], case[name], atol=1e-9)
    varies = table["std_err"] > 0  # where R has no limits, ours are the estimate
    for name in ("lower", "upper"):
        assert_allclose(table[name], np.where(varies, np.array(case[name], dtype=float), table["pstate"]), atol=1e-9)
    assert_allclose(table["n_event"][table["state"] != "(s0)"], case["n_event"])
    assert_allclose(fit.to_frame()[["pstate", "std_err"]].T, [case["all"], case["all_std_err"]], atol=1e-9)
    assert_allclose(fit.table["rmean"], case["rmean"], atol=1e-8)
    if "exact" not in case["formula"]:  # R's standard error is exact only at a time in the group's data
        assert_allclose(fit.summary(rmean=5).groups[["rmean", "se(rmean)"]], case["table_at_5"], atol=1e-8)


@cases("gray")
def test_gray(case):
    test = ss.survdiff(case["formula"], DATA, rho=case["rho"])
    assert_allclose(test.table[["chisq", "p", "df"]], case["tests"], rtol=1e-8)


@cases("cox")
def test_cause_specific_cox(case):
    fit = ss.coxph(case["formula"], DATA, **options(case))
    assert list(fit.coef.index) == case["names"]
    assert_allclose(fit.coef, case["coef"], atol=1e-6)
    assert_allclose(fit.vcov, case["vcov"], atol=1e-6)
    assert_allclose([fit.null_loglik, fit.loglik, fit.score_test.chisq], [*case["loglik"], case["score"]], rtol=1e-8)
    if fit.ties == "efron":  # R's multi-state Efron hazards are below Breslow's, and not those of its own coxph
        alone = [ss.coxph(case["formula"].replace("cause", f"code == {k}"), DATA) for k in (1, 2, 3)]
        assert_allclose(fit.curves(NEW).cumhaz(TIMES), sum(own.curves(NEW).cumhaz(TIMES) for own in alone))
        return
    parts = []
    for stratum in "pq" if "strata" in case["formula"] else "p":
        curves = fit.curves(NEW.assign(s=stratum))
        parts.append(np.transpose([curves.survival(TIMES), *(curves.incidence(TIMES, k) for k in (1, 2, 3))]))
    assert_allclose(np.concatenate(parts), case["pstate"], atol=1e-6)


@cases("fine_gray")
def test_fine_gray(case):
    fit = ss.crr(case["formula"], DATA, **options(case))
    assert_allclose(fit.coef, case["coef"], atol=1e-6)
    assert_allclose([fit.null_loglik, fit.loglik], case["loglik"], rtol=1e-9)
    times, *incidence = np.transpose(case["incidence"])
    assert_allclose(fit.predict(NEW, "incidence", times).T, incidence, atol=1e-6)
    assert_allclose(fit.residuals("schoenfeld").groupby("time").sum(), case["residuals"], atol=1e-5)
    assert_allclose(fit.vcov, case["vcov"], atol=1e-6)


def test_fine_gray_takes_ties_at_time_zero_as_any_others():
    case = R["fine_gray"][0]
    fit = ss.crr(case["formula"], DATA.assign(time=DATA["time"] - 1), **options(case))
    assert_allclose(fit.coef, case["coef"], atol=1e-6)
    assert_allclose(fit.vcov, case["vcov"], atol=1e-6)
