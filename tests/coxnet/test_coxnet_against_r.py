"""Paths and cross-validation against glmnet's, from reference.R."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import survstat as ss

R = json.loads(Path(__file__).with_name("reference.json").read_text())
F = "Surv(time, status) ~ trt + karno + diagtime + age + prior"
W, THREE = 0.5 + np.arange(1, 138) % 4, [0.3, 0.1, 0.01]
CASES = {
    "lasso": (F, {}),
    "efron": (F, {"ties": "efron", "weights": W, "alpha": 0.5}),
    "ridge": (F, {"alpha": 0, "lambdas": [5, 1, 0.1]}),
    "raw": (F, {"standardize": False, "alpha": 0.3, "weights": W, "lambdas": [5, 1, 0.1, 0.01]}),
    "factors": (F, {"penalty_factor": {"trt": 0, "karno": 3, "age": np.inf, "prior": 0.5}, "lambdas": THREE}),
    "offset": (F + " + offset(age / 50)", {"lambdas": THREE}),
    "strata": (F + " + strata(celltype)", {"ties": "efron", "lambdas": THREE}),
    "counting": (
        "Surv(start, stop, event) ~ age + year + surgery + transplant",
        {"ties": "efron", "lambdas": [0.1, 0.05, 0.01]},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_path(name):
    (formula, options), want = CASES[name], R[name]
    data = ss.datasets.load("heart" if name == "counting" else "veteran")
    fit = ss.coxnet(formula, data, **{"ties": "breslow"} | options)
    assert fit.converged and len(fit.lambdas) == want["count"]
    assert_allclose(fit.lambdas[want["rows"]], want["lambda"], rtol=1e-8)
    assert_allclose(fit.path.iloc[want["rows"]], want["beta"], rtol=1e-4, atol=1e-6)
    assert_allclose(fit.table["dev_ratio"].iloc[want["rows"]], want["dev_ratio"], atol=1e-6)


@pytest.mark.filterwarnings("ignore::survstat.GridWarning")
@pytest.mark.parametrize("loss", ["deviance", "concordance"])
def test_cross_validation(veteran, loss):
    options = {"lambdas": [0.4, 0.2, 0.1, 0.05, 0.01], "ties": "breslow", "weights": W if loss == "deviance" else None}
    cv, want = ss.coxnet_cv(F, veteran, loss=loss, foldid=np.arange(1, 138) % 5, **options), R[loss]
    assert_allclose(cv.table[["mean", "se"]].T, [want["mean"], want["se"]], rtol=1e-5)
    assert (cv.lambda_min, cv.lambda_1se, cv.fit.lam) == (want["min"], want["one_se"], want["min"])
