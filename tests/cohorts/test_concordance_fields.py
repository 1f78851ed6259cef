"""R's spellings of concordance agree with ours, and rep() and rank() work in formulas."""

import pickle

import numpy as np
import pandas as pd
import pytest
from cohort_data import D
from numpy.testing import assert_allclose

import survstat as ss

Y = ss.Surv(D.time, D.status)
F = "Surv(time, status) ~ x"


def test_a_formula_a_fit_and_arrays_give_the_same_fields():
    fit = ss.coxph(F + " + strata(sex)", D)
    want = ss.concordance(F + " + strata(sex)", data=D, reverse=True)
    for got in (ss.concordance(fit), ss.concordance(fit, D), ss.concordance(Y, D.x, strata=D.sex)):
        assert got == want == pickle.loads(pickle.dumps(got))
        assert got.count.equals(want.count) and got.dfbeta is got.ranks is got.influence is None
    assert ss.concordance(fit, keepstrata=False).count.tolist() == want.count.sum().tolist()
    assert ss.concordance(fit, timewt="n/G2", ymax=5) == ss.concordance(fit, method="uno", tau=5)


def test_influences_have_the_labels_of_the_rows_and_clusters_that_were_scored():
    risk = D.x.mask(D.id < 3)
    assert ss.concordance(Y, risk, influence=1).dfbeta.index.equals(D.index[2:])
    assert ss.concordance(Y, risk, influence=1, cluster=D.family * 10).dfbeta.index[1] == "20"


def test_later_changes_to_the_callers_arrays_change_nothing():
    risk, weights = D.x.to_numpy(copy=True), D.w.to_numpy(float)
    result = ss.concordance(Y, risk, weights=weights)
    risk[:] = weights[:] = 1
    assert result.count["discordant"] == result.discordant > 0


@pytest.mark.parametrize("timewt", ["n", "S", "n/G2", "I"])
def test_the_ranks_add_up_to_the_counts_in_strata_too(timewt):
    result = ss.concordance(F + " + strata(sex)", D, weights="w", timewt=timewt, ranks=True, influence=1)
    ranks = result.ranks
    assert_allclose(ranks["rank"] @ (ranks.timewt * ranks.casewt), result.concordant - result.discordant)
    assert_allclose(ranks[["time", "casewt"]], D.loc[ranks.index, ["time", "w"]])
    assert_allclose(result.dfbeta @ result.dfbeta, result.var)
    assert result.plot().collections and "sex" not in result.table


def test_the_difference_of_two_equally_good_predictors_is_seldom_significant():
    rng = np.random.default_rng(0)
    p = []
    for _ in range(150):
        x = rng.normal(size=200)
        data = {"time": rng.exponential(np.exp(x)), "a": x + rng.normal(size=200), "b": x + rng.normal(size=200)}
        both = ss.concordance("Surv(time, time < 3) ~ a + b", data)
        p.append(both.differences["p"].item())
    assert 0.01 < np.mean(np.array(p) < 0.05) < 0.1
    assert "b - a" in str(both) and both.plot().get_yticklabels()[1].get_text() == "b"


def test_fits_are_compared_on_the_new_rows_that_all_can_score():
    fits = [ss.coxph(F, D), ss.survreg(F + " + z", D), ss.coxph(F + " + age", D), ss.coxph(F, D), ss.coxph(F, D)]
    new = D.assign(z=D.z.mask(D.id <= 20))
    result = ss.concordance(*fits, newdata=new, influence=1)
    assert result.dfbeta.index.equals(D.index[20:])
    assert_allclose(result.c, [ss.concordance(fit, D[20:]).c for fit in fits])


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: ss.concordance(ss.coxph(F, D), ss.coxph(F, D[1:])), "must have the same"),
        (lambda: ss.concordance(ss.coxph(F, D), ss.coxph(F, D[::-1])), "different orders"),
        (lambda: ss.concordance(ss.coxph(F, D), reverse=True), "knows its own direction"),
        (lambda: ss.concordance(F, D, tau=1, ymax=1), "not both"),
        (lambda: ss.concordance(ss.coxph(F + " + tt(z)", D, tt="x * t"), ranks=True), "no one ranking"),
        (lambda: ss.concordance(F), "needs data"),
        (lambda: ss.concordance("factor(set) ~ x", D), "levels with no order"),
        (lambda: ss.coxph("Surv(time, status) ~ rank(x, ties.method = 'first')", D), "order of the rows"),
        (lambda: ss.coxph("Surv(time, status) ~ rep(1, 1e12)", D), "more than"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(ss.InputError, match=words):
        call()


@pytest.mark.parametrize(
    ("term", "values"),
    [
        ("rep(1:3, 40)", np.tile([1, 2, 3], 40)),
        ("rep(c(0, 1), each = 60)", np.repeat([0, 1], 60)),
        ("rep(c(0, 1), c(20, 100))", np.repeat([0, 1], [20, 100])),
        ("rep(1:7, length.out = 120)", np.resize(np.arange(1, 8), 120)),
        ("rank(x)", D.x.rank()),
        ("rank(x, ties.method = 'min')", D.x.rank(method="min")),
    ],
)
def test_rep_and_rank_make_rs_columns(term, values):
    want = ss.coxph("Surv(time, status) ~ v", D.assign(v=values)).coef
    assert_allclose(ss.coxph(f"Surv(time, status) ~ {term}", D).coef, want)


def test_a_new_rows_rank_is_among_the_training_rows(tmp_path):
    ss.coxph("Surv(rep(0, 120), time, status) ~ rank(x)", D).save(tmp_path / "fit")
    fit = ss.load(tmp_path / "fit")
    ranks = fit.predict(pd.DataFrame({"x": [D.x[0], -99, np.nan]}), reference="zero") / fit.coef.item()
    assert_allclose(ranks, [D.x.rank()[0], 0.5, np.nan])
    assert ss.concordance(fit, D[:50]).n == 50
