"""The tests and estimates of a trial's report give R's numbers. reference.R makes them."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import survstat as ss

R = json.loads(Path(__file__).with_name("reference.json").read_text())
S = "Surv(time, status) ~ "


@pytest.fixture(scope="module")
def two():
    deaths = ss.datasets.load("colon").query("etype == 2 and rx != 'Lev'")
    return deaths.assign(treated=(deaths["rx"] == "Lev+5FU").astype(int))


@pytest.mark.parametrize("name", ["maxcombo", "stratified_maxcombo"])
def test_maxcombo_and_its_parts(two, veteran, name):
    formula, d = (S + "treated", two) if name == "maxcombo" else (S + "trt + strata(celltype)", veteran)
    test = ss.maxcombo(formula, d)
    assert_allclose(test.table["z"], R[name]["z"])
    assert_allclose(test.correlation, R[name]["correlation"])
    assert_allclose(test.pvalue, R[name]["p"], rtol=2e-3)  # R's is a random estimate
    assert_allclose(ss.maxcombo(formula, d, alternative="less").pvalue, R[name]["less"], rtol=2e-3)
    singles = [ss.survdiff(formula, d, rho=rho, gamma=gamma).chisq for rho in (0, 1) for gamma in (0, 1)]
    assert_allclose(singles, np.square(R[name]["z"]))


def test_tarone_ware_and_gehan(veteran):
    tests = [ss.survdiff(S + "trt + strata(celltype)", veteran, method=name) for name in ("tarone-ware", "gehan")]
    assert_allclose([test.chisq for test in tests], R["by_number_at_risk"])
    assert [str(test).splitlines()[0] for test in tests] == ["Tarone-Ware test", "Gehan test"]


@pytest.mark.parametrize("adjust", R["pairwise"])
def test_pairwise(veteran, adjust):
    table = ss.survdiff(S + "celltype + strata(trt)", veteran, rho=1).pairwise(adjust)
    assert_allclose(table["p"], R["pairwise"][adjust])


def test_trend(lung):
    test = ss.survdiff(S + "ph.ecog + strata(sex)", lung)
    assert_allclose(test.trend({3: 5, 0: 0, 1: 1, 2: 2})["z"], R["trend"])


def test_one_sample(lung):
    d = lung.assign(expected=np.exp(-lung["time"] / 500))
    assert_allclose([ss.survdiff(S + "offset(expected)", d, rho=rho).chisq for rho in (0, 1)], R["one_sample"])


def test_clusters_that_span_groups_give_the_robust_score_test(veteran):
    d = veteran.assign(w=0.5 + veteran["age"] / 70, pair=np.arange(1, len(veteran) + 1) % 40)
    assert_allclose(ss.survdiff(S + "celltype + strata(trt)", d, weights="w", cluster="pair").chisq, R["robust"])


def test_landmark_and_follow_up(two):
    fit = ss.survfit(S + "treated", two)
    assert_allclose(fit.difference(1826)[["difference", "std_err"]].iloc[0], R["landmark"])
    assert_allclose(fit.follow_up([0.25, 0.5, 0.75])[["time", "lower", "upper"]].T, R["follow_up"])


def test_subgroups(two):
    table = ss.subgroups(ss.coxph, S + "treated + age + strata(node4)", two, "treated", "extent").table.loc["extent"]
    assert_allclose(table[["ratio", "lower", "upper"]], R["subgroups"]["ratios"], rtol=1e-5)
    assert_allclose(table["p_interaction"], R["subgroups"]["p"], rtol=1e-6)
