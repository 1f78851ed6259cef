"""Weighted, robust, pairwise, trend and max-combo tests: their algebra, their size and what they refuse."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import ndtr
from trial_studies import STUDIES, hit_rates

import survstat as ss
from survstat.nonparametric.maximum import NormalMaximum

S = "Surv(time, status) ~ "
CAUSES = "Surv(etime, factor(cause)) ~ "
ROW = st.tuples(st.integers(0, 3), st.integers(1, 5), st.booleans(), st.sampled_from([0.3, 1, 2.5]), st.integers(0, 1))


@pytest.mark.parametrize("name", STUDIES)
def test_size_and_coverage(name):
    # Were the rate 93%, 20 studies would give less than this once in 4,000 times.
    assert hit_rates(name, 20).min() >= 0.7


def robust_by_definition(d, gamma):
    """Of the second of two groups: its score, the sandwich and the model's variance."""
    influence = pd.Series(0.0, d.index)
    model = 0.0
    for _, rows in d.groupby("s"):
        survival = 1.0
        for t in np.unique(rows["t"][rows["e"]]):
            at_risk = rows["w"] * ((rows["a"] < t) & (t <= rows["t"]))
            events = rows["w"] * (rows["e"] & (rows["t"] == t))
            hazard = events.sum() / at_risk.sum()
            centred = (1 - survival) ** gamma * (rows["g"] - at_risk @ rows["g"] / at_risk.sum())
            influence[rows.index] += centred * (events - at_risk * hazard)
            model += hazard * (1 - hazard) * ((centred * at_risk) ** 2).sum()
            survival *= 1 - hazard
    return influence.sum(), influence @ influence, model


@pytest.mark.filterwarnings("ignore:there are no events")
@given(st.lists(ROW, min_size=2, max_size=12), st.sampled_from([0, 1]))
def test_the_robust_test_against_its_definition(rows, gamma):
    d = pd.DataFrame(rows, columns=[*"atews"]).eval("t = a + t").assign(g=np.arange(len(rows)) % 2)
    formula = "Surv(a, t, e) ~ g + strata(s)"
    test = ss.survdiff(formula, d, weights="w", robust=True, gamma=gamma)
    score, sandwich, model = robust_by_definition(d, gamma)
    assert_allclose([(test.obs - test.exp).iloc[1], test.var.iloc[1, 1]], [score, max(sandwich, model)], atol=1e-10)
    assert test.df == (model > 1e-10)
    alone = ss.maxcombo(formula, d, weights="w", robust=True, rho=[0], gamma=[gamma])
    assert_allclose(alone.pvalue, test.pvalue, atol=1e-7)


def test_a_variance_that_is_only_rounding_gives_no_p():
    d = pd.DataFrame({"a": [0, 1, 0, 0, 0, 1], "e": [0, 0, 0, 0, 1, 1], "w": [0.3, 1, 0.3, 0.3, 0.3, 0.3]})
    d = d.assign(t=d["a"] + 1, g=[0, 1] * 3, s=[0, 1, 0, 0, 1, 1])
    assert np.isnan(ss.maxcombo("Surv(a, t, e) ~ g + strata(s)", d, weights="w", robust=True).pvalue)


def test_sampling_weights_have_no_unit_and_subjects_may_be_split(lung):
    d = lung.assign(w=lung["age"] / 61.5, who=np.arange(len(lung)))
    test = ss.survdiff(S + "ph.ecog", d, weights="w", method="tarone-ware")
    assert test.robust and "robust" in str(test)
    for unit in (1e-6, 1e6):
        scaled = ss.survdiff(S + "ph.ecog", d, weights=d["w"] * unit, method="tarone-ware", robust=True)
        assert_allclose(scaled.chisq, test.chisq)
    pieces = pd.concat([d.assign(start=0, time=d["time"] / 2, status=1), d.assign(start=d["time"] / 2)])
    split = ss.survdiff("Surv(start, time, status) ~ ph.ecog", pieces, weights="w", id="who", method="tarone-ware")
    assert_allclose(split.chisq, test.chisq)


@pytest.mark.parametrize("rank", [1, 2, 3, 4, 6])
@pytest.mark.parametrize("absolute", [False, True])
def test_the_largest_of_independent_normals(rank, absolute):
    twice = NormalMaximum(np.kron(np.ones((2, 2)), np.eye(rank)), absolute)
    for z in (0.3, 2, 3.5) if absolute else (-1, 0, 2, 3.5):
        assert_allclose(twice.tail(z), 1 - (1 - (1 + absolute) * ndtr(-z)) ** rank, rtol=1e-4 if rank < 4 else 0.01)


def test_maxcombo_finds_curves_that_cross():
    rng = np.random.default_rng(0)
    shape = np.repeat([0.75, 1.5], 200)
    d = {"time": rng.weibull(shape) * np.where(shape > 1, 1.3, 1), "arm": shape}
    assert ss.maxcombo("Surv(time) ~ arm", d).pvalue < 0.01 < 0.2 < ss.survdiff("Surv(time) ~ arm", d).pvalue


def test_maxcombo_is_the_same_from_either_side(lung):
    d = lung.assign(sex=lung["sex"].map({1: "men", 2: "women"}))
    fewer = ss.maxcombo(S + "sex", d, alternative="less")
    more = ss.maxcombo(S + "sex", d, alternative="greater", reference="women")
    assert_allclose([more.pvalue, ss.maxcombo(S + "sex", d).pvalue / 2], fewer.pvalue, rtol=1e-4)
    assert fewer.table["p"].min() == fewer.pvalue == pickle.loads(pickle.dumps(fewer)).pvalue
    assert (fewer.table["p"] >= fewer.table["p_unadjusted"]).all()
    (critical,) = {line.get_xdata()[0] for line in fewer.plot().lines} - {0}
    assert 1.645 < -critical < 2.241  # one test's, and Bonferroni's


def test_weightings_with_nothing_to_compare_are_left_out():
    one_event = {"t": [1, 2, 3, 4], "e": [1, 0, 0, 0], "g": [0, 1, 0, 1]}
    assert_allclose(ss.maxcombo("Surv(t, e) ~ g", one_event).pvalue, ss.survdiff("Surv(t, e) ~ g", one_event).pvalue)
    apart = ss.maxcombo("Surv(t, e) ~ g + strata(g)", one_event)
    assert np.isnan(apart.pvalue) and "p = NA" in str(apart)


def test_pairs_that_never_meet_are_not_counted(veteran):
    d = veteran.assign(side=veteran["celltype"].isin(["adeno", "large"]))
    table = ss.survdiff(S + "celltype + strata(side)", d).pairwise("bonferroni")
    assert table["p"].notna().tolist() == [True, False, False, False, False, True]
    assert_allclose(table["p"], 2 * table["p_unadjusted"])


def test_pairs_and_trend_of_competing_risks():
    d = ss.datasets.load("mgus2").assign(age=lambda d: d["age"] // 30)
    table = ss.survdiff(CAUSES + "age", d).pairwise("none")
    two = ss.survdiff(CAUSES + "age", d[d["age"].isin([1, 2])])
    assert_allclose(table.xs(("age=1", "age=2"), level=["first", "second"])["p"], two.pvalue)
    assert_allclose(two.trend()["p"], two.pvalue)


def test_a_trend_follows_the_order_of_the_levels_and_never_that_of_the_alphabet(lung):
    d = lung[lung["ph.ecog"] < 3]
    words = d["ph.ecog"].map({0: "low", 1: "middle", 2: "high"})
    want = ss.survdiff(S + "ph.ecog", d).trend()
    ordered = d.assign(g=pd.Categorical(words, ["low", "middle", "high"]))
    assert_allclose(ss.survdiff(S + "g", ordered).trend(), want)
    assert_allclose(ss.survdiff(S + "factor(g, levels = c('low', 'middle', 'high'))", d.assign(g=words)).trend(), want)
    for right in ("g", "factor(g)", "relevel(g, 'middle')"):
        text = ss.survdiff(S + right, d.assign(g=words))
        assert_allclose(text.trend({"low": 1, "middle": 2, "high": 3}), want)
        with pytest.raises(ss.InputError, match="no order of their own"):
            text.trend()


def test_each_group_against_its_expected_events(lung):
    d = lung.assign(e=np.exp(-lung["time"] / 500))
    test = ss.survdiff(S + "sex + offset(e)", d)
    assert_allclose(test.exp, d.groupby("sex")["time"].sum() / 500)
    assert test.df == 2
    assert_allclose(test.chisq, sum(ss.survdiff(S + "offset(e)", part).chisq for _, part in d.groupby("sex")))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: ss.survdiff(S + "sex", d, gamma=-1), "gamma"),
        (lambda d: ss.survdiff(S + "sex", d, method="gehan", rho=1), "weights of its own"),
        (lambda d: ss.survdiff(S + "sex", d).pairwise("tukey"), "adjust"),
        (lambda d: ss.survdiff(S + "wt", d.assign(wt=np.arange(len(d)))).pairwise(), "up to 100 groups"),
        (lambda d: ss.survdiff(S + "sex", d).trend([1, 1]), "not all the same"),
        (lambda d: ss.survdiff(S + "sex", d).trend({1: 0}), "each of the 2 groups"),
        (lambda d: ss.survdiff(S + "sex", d).trend({1: 0, 3: 1}), "sex=1, sex=2"),
        (lambda d: ss.survdiff(S + "sex + offset(1 / age)", d).trend(), "offset"),
        (lambda d: ss.survdiff(S + "strata(sex) + offset(1 / age)", d), "strata"),
        (lambda d: ss.survdiff("Surv(time, factor(status)) ~ sex", d.eval("status = age % 3"), gamma=1), "Gray"),
        (lambda d: ss.survdiff("Surv(time, factor(status)) ~ sex", d.eval("status = age % 3"), robust=True), "crr"),
        (lambda d: ss.maxcombo("Surv(time, factor(status)) ~ sex", d.eval("status = age % 3")), "competing"),
        (lambda d: ss.maxcombo(S + "ph.ecog", d), "two groups"),
        (lambda d: ss.maxcombo(S + "sex + offset(age)", d), "offset"),
        (lambda d: ss.maxcombo(S + "sex", d, rho=[0, 1]), "same length"),
    ],
)
def test_refusals(lung, call, message):
    with pytest.raises(ss.InputError, match=message):
        call(lung)
