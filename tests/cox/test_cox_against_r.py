"""coxph beside R's survival package. reference.R makes the numbers."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import survstat as ss

R = json.loads(Path(__file__).with_name("reference.json").read_text())
TIMES = [30, 100, 300]


def load(name):
    d = ss.datasets.load(name)
    return d.assign(w=1 + np.arange(1, len(d) + 1) % 3 / 2, k=1 + np.arange(1, len(d) + 1) % 3)


def ours(fit, new, key):
    kind, _, option = key.partition("_")
    match kind, option:
        case ("martingale" | "deviance" | "score" | "dfbeta" | "dfbetas", _):
            return fit.residuals(kind)[:6]
        case ("schoenfeld" | "scaledsch", _):
            return (fit.residuals(kind) ** 3).sum()
        case "concordance", _:
            return fit.concordance.c, fit.concordance.se
        case "basehaz", _:
            base = ss.basehaz(fit, centered=option == "TRUE")
            return len(base), base["time"].sum(), base["hazard"].sum()
        case _, "rows":
            return fit.predict(type=kind)[:6]
        case _, "fit":
            return fit.predict(new, kind)
        case "lp", _:
            return fit.predict(new, reference=option, se_fit=True)
        case ("risk" | "expected" | "survival" | "terms", _):
            return fit.predict(new, kind, se_fit=True)
        case "surv", _:
            return fit.curves(new).survival(TIMES)
        case "std.err", _:
            return fit.curves(new).std_err(TIMES)
        case "lower", _:
            return fit.curves(new).bands(TIMES)[0]
        case "tests", _:
            return fit.summary().tests["chisq"][1:]
        case "zph", "columns":
            return ss.cox_zph(fit, terms=False).table["chisq"]
        case "zph", "y":
            zph = ss.cox_zph(fit)
            return np.r_[(zph.y**3).sum(), zph.var.to_numpy().ravel(), zph.x.sum()]
        case "zph", _:
            return ss.cox_zph(fit, option).table[["chisq", "df"]]
        case "linear", _:
            return fit.linear_predictors[:6]
    return getattr(fit, key)


@pytest.mark.parametrize("case", R["cases"], ids=lambda case: f"{case['formula']} {case['options']}")
def test_fit(case):
    d = load(case["data"])
    fit = ss.coxph(case["formula"], d, **case["options"])
    # R's test of proportional hazards uses the model's own variance, even in a robust fit.
    naive = fit
    if fit.robust:
        used = d.loc[fit.linear_predictors.index]
        naive = ss.coxph(case["formula"].partition(" + cluster")[0], used, **case["options"] | {"robust": False})
    for key, want in case["want"].items():
        got = np.asarray(ours(naive if key.startswith("zph") else fit, d[1:5], key), dtype=float).ravel()
        if "weights" in case["options"] and fit.robust:  # R's errors of a baseline take these weights to count rows
            if key in ("std.err", "lower"):
                continue
            if key in ("expected", "survival"):
                got, want = got[::2], np.ravel(want)[::2]
        want = np.array(want, dtype=float).reshape(-1, 2 if key in ("lp_strata", "lp_sample", "risk") else 1)
        if "offset(0.02 * age)" in fit.formula and (
            key == "lp_sample" or (key in ("lp_strata", "risk") and "strata" not in fit.formula)
        ):  # R centres the offset only when asked for standard errors
            shift = 0.02 * d["age"][fit.linear_predictors.index].mean()
            want = want * np.exp([shift, shift / 2]) if key == "risk" else want + np.array([shift, 0])
        if key == "risk":  # R multiplies the error of the linear predictor by the root of the risk
            want[:, 1] *= np.sqrt(want[:, 0])
        assert_allclose(got, want.ravel(), rtol=2e-5, atol=1e-7, err_msg=key)


def test_a_subjects_path_and_collapsed_residuals():
    d = load("heart")
    fit = ss.coxph("Surv(start, stop, event) ~ age + transplant + strata(surgery)", d)
    rows = {"start": [0, 50, 200], "stop": [50, 150, 900], "transplant": [0, 1, 1], "surgery": [0, 0, 1]}
    subject = pd.DataFrame(rows).assign(event=0, age=3, id="a")
    others = [subject.assign(id="b", age=9), subject.assign(id="c", age=[1, np.nan, 1])]
    curves, at = fit.curves(pd.concat([subject, *others])[::-1], id="id"), [30, 100, 300, 800]
    assert list(curves.index) == ["c", "b", "a"] and np.isnan(curves.survival(at)[0]).all()
    assert_allclose(np.c_[curves.survival(at)[2], curves.std_err(at)[2]], R["other"]["path"], rtol=1e-5)
    collapsed = [fit.residuals(kind, collapse=d["id"])[:6] for kind in ("martingale", "deviance")]
    assert_allclose(np.transpose(collapsed), R["other"]["collapsed"], rtol=1e-5)


def test_sequential_anova(veteran):
    table = ss.anova(ss.coxph("Surv(time, status) ~ karno + celltype + trt", veteran))
    assert_allclose(table[1:], R["other"]["anova"], rtol=1e-6)


def test_survsplit(lung):
    split = ss.survsplit("Surv(time, status) ~ age", lung[:4], [400, 306], episode="episode")
    assert list(split.to_dict("list").items()) == list(R["other"]["split"].items())
