"""Metrics against R's survival package and scikit-survival. The scripts beside this file make the numbers."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import survstat as ss

R, SKSURV = (
    json.loads(Path(__file__).with_name(f"{name}.json").read_text()) for name in ("reference", "reference_sksurv")
)


@pytest.mark.parametrize("case", R["cases"], ids=lambda case: f"{case['data']} {case['risk']} {case['method']}")
def test_concordance_is_rs(case):
    d = ss.datasets.load(case["data"])
    options = {name: d[case[name]] for name in ("strata", "cluster") if case[name]}
    weights = 1 + np.arange(1, len(d) + 1) % 3 / 2 if case["weighted"] else None
    y = ss.Surv(*(d[name] for name in case["y"]))
    found = ss.concordance(y, d[case["risk"]], case["method"], case["tau"], weights=weights, **options)
    assert_allclose([found.c, found.se], [case["c"], case["se"]], rtol=1e-9)
    assert_allclose([found.concordant, found.discordant, found.tied], case["counts"], rtol=1e-9, atol=1e-7)


def test_scores_are_scikit_survivals():
    y = np.rec.fromarrays([SKSURV["event"], SKSURV["time"]], names="event,time")
    test, train, risk, times = y[:50], y[50:], np.array(SKSURV["risk"][:50]), np.array(SKSURV["times"])
    survival = np.exp(-np.exp(risk[:, None]) * times)
    assert_allclose(ss.brier(test, survival, times, train), SKSURV["brier"])
    assert_allclose(ss.integrated_brier(test, survival, times, train), SKSURV["integrated_brier"])
    assert_allclose(ss.auc(test, risk, times, train), SKSURV["auc"])
    assert_allclose(ss.auc(test, np.sin(risk[:, None] * times), times, train), SKSURV["auc_by_time"])
    assert_allclose(ss.concordance(test, risk, "uno", 1.2, train=train).c, SKSURV["uno"])
