"""survreg against R's survreg and flexsurv. reference.R makes the numbers."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import survstat as ss

REFERENCE = json.loads(Path(__file__).with_name("reference.json").read_text())


def cases(group, keep=lambda case: True):
    chosen = [case for case in REFERENCE[group] if keep(case)]
    names = [f"{case['data']}-{case['options']['dist']}-{i}" for i, case in enumerate(chosen)]
    return pytest.mark.parametrize("case", chosen, ids=names)


@cache
def data(name):
    d = ss.datasets.load(name)
    row = np.arange(len(d))
    return d.assign(w=0.5 + (row + 1) % 4 / 2, group=row // 3)


def fit_of(case):
    as_in_r = {} if "cluster" in case["formula"] else {"robust": False}  # which is R's default with any weights
    return ss.survreg(case["formula"], data(case["data"]), **as_in_r | case["options"])


def close(got, want, rtol=1e-6, label=""):
    want = np.array(want, dtype=float)
    assert_allclose(got, want, rtol=rtol, atol=rtol * np.abs(want).max() / 10, err_msg=label)


@cases("survreg")
def test_estimates(case):
    fit = fit_of(case)
    assert fit.converged and list(fit.vcov.index) == case["names"]
    assert_allclose(fit.coef, case["coef"], rtol=1e-7)
    assert_allclose(fit.scale, case["scale"], rtol=1e-7)
    assert_allclose([fit.null_loglik, fit.loglik], case["loglik"], rtol=1e-10)
    errors = np.sqrt(np.diag(case["vcov"]))
    assert_allclose(fit.vcov / errors / errors[:, None], case["vcov"] / errors / errors[:, None], atol=1e-7)
    assert (fit.df, fit.lr_test.df) == (case["df"], case["df"] - case["null_df"])


@cases("survreg")
def test_residuals(case):
    fit = fit_of(case)
    interval = (fit.response.status == 3)[:8]
    for kind, want in case["residuals"].items():
        # Where R's are wrong (see docs/differences-from-r.md), test_fit.py checks ours against their definitions.
        if kind == "deviance" and fit.dist == "t":
            continue
        sound = kind == "working" or (kind in ("response", "deviance") and fit.dist in ("lognormal", "loglogistic"))
        rows = ~interval | sound
        close(fit.residuals(kind)[:8][rows], np.array(want, dtype=float)[rows], 1e-6, kind)


@cases("survreg")
def test_predictions(case):
    fit = fit_of(case)
    for kind, want in case["predictions"].items():
        got = fit.predict(type=kind, se_fit=True)
        close(got.fit[:8], want["fit"], 1e-6, kind)
        close(got.se_fit[:8], want["se"], 1e-6, kind)


@cases("flexsurv")
def test_flexsurv(case):
    fit = fit_of(case)
    # flexsurv's optimiser stops a little short, so its likelihood is a lower bound.
    assert fit.converged and -1e-7 < fit.loglik - case["loglik"] < 1e-5
    assert_allclose(fit.knots, case["knots"], atol=1e-9)
    curves = fit.curves(data(case["data"])[:3])
    assert_allclose(curves.survival(case["times"]).T, case["survival"], atol=2e-4)
    assert_allclose(curves.hazard(case["times"]).T, case["hazard"], rtol=1e-3)
    assert_allclose(curves.median(), case["median"], rtol=1e-3)
    assert_allclose(curves.rmst(case["times"][1]), case["rmst"], rtol=1e-3)
    if case["options"]["dist"] not in ("weibull", "lognormal"):
        location = {"gengamma": "mu", "spline": "gamma0"}.get(fit.dist, "rate")
        names = [location if name == "(Intercept)" else name for name in fit.coef.index]
        names = [name[4:-1] if name.startswith("Log(") else name for name in names]
        assert_allclose((fit.coef - [case["coef"][name] for name in names]) / fit.se, 0, atol=3e-3)
        assert_allclose(fit.se, [case["se"][name] for name in names], rtol=2e-2)


def test_weibull_shape_covariates_have_flexsurv_signs():
    case = next(case for case in REFERENCE["flexsurv"] if "shape" in case["options"].get("anc", ()))
    names = ["shape(trt)", "shape(I(prior > 0)TRUE)"]
    assert_allclose(fit_of(case).coef[names], [case["coef"][name] for name in names], atol=1e-4)


def test_sequential_anova(veteran):
    table = ss.anova(ss.survreg("Surv(time, status) ~ karno + celltype + age", veteran))
    assert_allclose(-2 * table["loglik"], REFERENCE["anova"], rtol=1e-9)
    assert table["df"].tolist()[1:] == [1, 3, 1]
