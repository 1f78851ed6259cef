"""aareg and tt() against the numbers that reference.R wrote."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import survstat as ss

R = json.loads(Path(__file__).with_name("reference.json").read_text())


def cases(name):
    return pytest.mark.parametrize("case", R[name], ids=lambda case: f"{case['formula']} {case['options']}")


def fitted(fitter, case):
    data = ss.datasets.load(case["data"])
    number = np.arange(1, len(data) + 1)
    return fitter(case["formula"], data.assign(w=(1 + number % 4) / 4, k=1 + number % 3), **case["options"])


def check(ours, case):
    for key, want in case["want"].items():
        assert_allclose(np.ravel(ours[key]()), want, rtol=2e-5, err_msg=key)


@cases("aareg")
def test_aareg(case):
    fit = fitted(ss.aareg, case)
    columns = ["slope", "coef", *["naive_se"] * fit.robust, "se", "z", "p"]
    ours = {
        "events": lambda: len(fit.times),
        "statistic": lambda: fit.test_statistic,
        "var": lambda: fit.test_var,
        "var2": lambda: fit.test_var2,
        "cumulative": lambda: fit.cumulative(fit.times[-1]).estimate,
        "robust_se": lambda: fit.cumulative(fit.times[-1]).se,
        "nrisk": lambda: fit.nrisk.sum(),
        "tweight": lambda: fit.tweight.sum(),
        "table": lambda: fit.summary().coefficients[columns],
        "early": lambda: fit.summary(maxtime=200).coefficients[columns],
        "chisq": lambda: fit.chisq,
    }
    check(ours, case)


@cases("tt")
def test_tt(case):
    fit = fitted(ss.coxph, case)
    ours = {
        "coef": lambda: fit.coef,
        "var": lambda: fit.vcov,
        "loglik": lambda: [fit.null_loglik, fit.loglik],
        "score": lambda: fit.score_test.chisq,
        "robust_score": lambda: fit.robust_score_test.chisq,
        "concordance": lambda: [fit.concordance.c, fit.concordance.se],
    }
    check(ours, case)
