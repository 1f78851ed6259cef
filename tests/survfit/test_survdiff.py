"""The log-rank test with weights, delayed entry and awkward groups."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import survstat as ss


def by_definition(d, rho):
    gap, variance = np.zeros(3), np.zeros((3, 3))
    for _, rows in d.groupby("s"):
        survival = 1.0
        for t in np.unique(rows["t"][rows["e"]]):
            risk = np.bincount(rows["g"], rows["w"] * ((rows["a"] < t) & (t <= rows["t"])), 3)
            events = np.bincount(rows["g"], rows["w"] * (rows["e"] & (rows["t"] == t)), 3)
            n, k, share = risk.sum(), events.sum(), risk / risk.sum()
            gap += survival**rho * (events - k * share)
            variance += survival ** (2 * rho) * k * (n - k) / max(n - 1, 1) * (np.diag(share) - np.outer(share, share))
            survival *= 1 - k / n
    return gap, variance


ROW = st.tuples(st.integers(0, 4), st.integers(1, 5), st.booleans(), st.integers(1, 3), st.integers(0, 1))


@pytest.mark.filterwarnings("ignore:there are no events:survstat._util.errors.DataWarning")
@given(st.lists(ROW, min_size=3, max_size=25), st.sampled_from([0, 1]))
def test_against_the_definition(rows, rho):
    d = pd.DataFrame(rows, columns=[*"atews"]).eval("t = a + t").assign(g=np.arange(len(rows)) % 3)
    test, (gap, variance) = ss.survdiff("Surv(a, t, e) ~ g + strata(s)", d, weights="w", rho=rho), by_definition(d, rho)
    assert_allclose(test.obs - test.exp, gap, atol=1e-10)
    assert_allclose(test.var, variance, atol=1e-10)
    assert test.df == np.linalg.matrix_rank(variance, 1e-10)
    assert_allclose(test.chisq, gap @ np.linalg.pinv(variance, 1e-10) @ gap * (test.df > 0), atol=1e-8)


def test_many_tied_rows_are_the_same_as_weights(lung):
    formula = "Surv(time, status) ~ ph.ecog"
    repeated = ss.survdiff(formula, pd.concat([lung] * 100).sample(frac=1, random_state=0), rho=1)
    weighted = ss.survdiff(formula, lung.assign(w=100), weights="w", rho=1)
    assert_allclose(repeated.table, weighted.table)
    assert_allclose(repeated.chisq, weighted.chisq)


def test_no_events_give_no_test():
    with pytest.warns(ss.DataWarning, match="no events"):
        test = ss.survdiff("Surv(t, e) ~ g", {"t": [1, 2], "e": [0, 0], "g": [0, 1]})
    assert (test.chisq, test.df) == (0, 0) and np.isnan(test.pvalue) and "p = NA" in str(test)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("Surv(time, status) ~ strata(sex)", {}, "two or more groups"),
        ("Surv(time, status) ~ sex + offset(age)", {}, r"offset\(age\)"),
        ("Surv(time, status, type='left') ~ sex", {}, "left- or interval"),
        ("Surv(time, status) ~ sex", {"weights": np.full(228, 0.5), "robust": False}, "weights"),
        ("Surv(time, status) ~ sex", {"rho": "one"}, "rho"),
        ("Surv(time, status) ~ sex", {"rho": -1000}, "rho"),
        (None, {}, "formula"),
    ],
)
def test_refusals(lung, formula, options, message):
    with pytest.raises(ss.InputError, match=message):
        ss.survdiff(formula, lung, **options)


def test_too_many_groups():
    with pytest.raises(ss.InputError, match="5,001 groups"):
        ss.survdiff("Surv(t) ~ g", {"t": np.arange(5001), "g": np.arange(5001)})
