"""clogit and cch: algebra, simulations with a known answer, and the surface of a fit."""

import numpy as np
import pandas as pd
import pytest
from cohort_data import D
from numpy.testing import assert_allclose

import survstat as ss

DRAWN = D.query("member == 1 or status == 1")
MATCHED = "status ~ x + z + strata(set)"


def case_cohort(data=DRAWN, **options):
    return ss.cch("Surv(time, status) ~ x + z", data, **{"subcoh": "member", "cohort_size": 400} | options)


def test_matched_pairs_give_the_ratio_of_the_discordant_ones():
    exposed = [1, 0] * 30 + [0, 1] * 10 + [1, 1] * 7
    data = {"case": [True, False] * 47, "exposed": exposed, "pair": np.arange(94) // 2}
    fit = ss.clogit("case ~ exposed + strata(pair)", data)
    assert_allclose([np.exp(fit.coef.iloc[0]), fit.se.iloc[0] ** 2], [3, 1 / 30 + 1 / 10], 1e-6)
    assert_allclose(fit.score_test.chisq, 20**2 / 40)  # McNemar's
    assert fit.residuals("dfbeta").shape == (94, 1)


def test_new_sets_are_predicted_and_scored_within_themselves():
    fit = ss.clogit(MATCHED, D, method="breslow")
    renamed = D.assign(set=D["set"] + 10_000)
    for kind in ("lp", "risk", "terms"):
        options = {"type": kind, "se_fit": True, "reference": "strata"}
        assert_allclose(fit.predict(renamed, **options), fit.predict(**options), atol=1e-10)
    assert_allclose(fit.predict(renamed, "expected"), fit.predict(type="expected"), atol=1e-10)
    assert ss.concordance(fit, renamed).c == pytest.approx(fit.concordance.c)
    pair = {"status": [1, 0, 0, 0], "x": [1, 0, np.nan, 0], "z": 0, "set": [-1, -1, -1, np.nan]}
    chance = 1 / (1 + np.exp(-fit.coef["x"]))
    error = chance * (1 - chance) * fit.se["x"]
    want = [[chance, error], [1 - chance, error], [np.nan] * 2, [np.nan] * 2]
    assert_allclose(fit.predict(pair, "expected", se_fit=True), want)
    with pytest.raises(ss.InputError, match="no curves"):
        ss.evaluate(fit, renamed)


def test_clogit_learns_and_covers():
    rng = np.random.default_rng(0)
    sets = np.arange(400) // 5
    covered = []
    for _ in range(100):
        x = rng.normal(size=400) + rng.normal(size=80)[sets]
        case = rng.logistic(size=400) < 0.7 * x + rng.normal(size=80)[sets]
        lower, upper = ss.clogit("case ~ x + strata(set)", {"case": case, "x": x, "set": sets}).confint().iloc[0]
        covered.append(0 < lower < 0.7 < upper)
    assert np.mean(covered) >= 0.9


@pytest.mark.parametrize("method", ["Prentice", "II.Borgan"])
def test_cch_learns_and_covers_its_coefficient_and_its_curves(method):
    rng = np.random.default_rng(1)
    covered = []
    for _ in range(100):
        x = rng.normal(size=3000)
        true = rng.exponential(size=3000) / (0.04 * np.exp(0.5 * x))
        high = x + rng.normal(size=3000) > 1
        member = rng.random(3000) < (0.06 + 0.08 * high if "Borgan" in method else 0.08)
        data = pd.DataFrame({"time": np.minimum(true, 1), "died": true < 1, "x": x, "high": high, "member": member})
        sizes = {"cohort_size": data.high.value_counts(), "stratum": "high"} if "Borgan" in method else {}
        options = {"subcoh": "member", "method": method, "cohort_size": 3000} | sizes
        fit = ss.cch("Surv(time, died) ~ x", data[member | (true < 1)], **options)
        low, high = np.ravel(fit.curves({"x": [0]}).bands([0.9]))
        covered.append([abs(fit.coef["x"] - 0.5) < 1.96 * fit.se["x"], low < np.exp(-0.036) < high])
    assert (np.mean(covered, axis=0) >= 0.9).all()


@pytest.mark.parametrize("method", ["Prentice", "LinYing"])
def test_a_subcohort_of_everyone_is_the_cox_model(method):
    fit = case_cohort(D.assign(member=True), cohort_size=len(D), method=method)
    whole = ss.coxph("Surv(time, status) ~ x + z", D)
    assert_allclose(fit.coef, whole.coef, 1e-6)
    assert_allclose(fit.curves(D[:2]).survival([3]), whole.curves(D[:2]).survival([3]), 1e-6)
    assert not fit.phase2var.any(axis=None)


@pytest.mark.parametrize("make", [case_cohort, lambda: ss.clogit(MATCHED, D, method="efron")], ids=["cch", "clogit"])
def test_a_saved_fit_reports_and_predicts_the_same(make, tmp_path):
    fit = make()
    fit.save(tmp_path / "fit")
    loaded = ss.load(tmp_path / "fit")
    assert (type(loaded), str(loaded.summary())) == (type(fit), str(fit.summary()))
    assert_allclose(loaded.predict(D, "risk", se_fit=True), fit.predict(D, "risk", se_fit=True))
    assert ss.concordance(loaded, D).c == ss.concordance(fit, D).c > 0.5
    assert fit.residuals("dfbeta").shape == (fit.n, 2)
    assert fit.ratio_name in loaded.plot().get_xlabel().lower()


def test_clogit_compares_nested_fits():
    small, large = ss.clogit("status ~ x + strata(set)", D), ss.clogit(MATCHED, D)
    assert_allclose(ss.anova(small, large).iloc[-1]["chisq"], 2 * (large.loglik - small.loglik))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: case_cohort(D), "neither cases nor in the subcohort"),
        (lambda: case_cohort(cohort_size=50), "the sample alone has"),
        (lambda: case_cohort(id="family"), "has several rows"),
        (lambda: case_cohort(subcoh="w"), "subcoh must be TRUE or 1"),
        (lambda: case_cohort(stratum="sex"), "stratum goes with"),
        (lambda: case_cohort(stratum="sex", method="I.Borgan"), "for each stratum: f, m"),
        (lambda: ss.anova(case_cohort()), "pseudo-likelihood"),
        (lambda: ss.anova(case_cohort(), case_cohort()), "pseudo-likelihood"),
        (lambda: ss.clogit("Surv(time, status) ~ x", D), "marks the cases"),
        (lambda: ss.clogit("status ~ x + strata(id)", D), "both a case and a control"),
        (lambda: ss.clogit(MATCHED, D, weights="w"), "neither weights"),
        (lambda: ss.clogit(MATCHED, D).curves(D), "no curves"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(ss.InputError, match=words):
        call()
