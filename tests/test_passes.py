"""The compiled passes, against the plain algebra that they stand for."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

import survstat as ss
from survstat._util.ordering_kernels import rank_small, search_in_order
from survstat.data.columns import as_vector, categorize, label
from survstat.losses.mtlr import logits_to_survival

ODD = [np.nan, np.inf, -np.inf, -0.0, 0.5, 1e14, 1e15, -1e300]


@given(st.lists(st.integers(-3, 6).map(float) | st.sampled_from(ODD), max_size=12))
def test_numbers_become_levels_in_their_order(values):
    found, (codes, distinct) = categorize(as_vector(np.array(values), "x")), pd.factorize(np.array(values), sort=True)
    assert found.levels == tuple(map(label, distinct)) and found.values.tolist() == codes.tolist()


@pytest.mark.parametrize("values", [[2, 1, 0.5], [-1, 0, -1.5], [-1, 0, 1.5]])
def test_a_fraction_among_whole_numbers_is_a_level_of_its_own(values):
    assert categorize(as_vector(values, "x")).levels == tuple(map(label, sorted(values)))


@given(st.lists(st.integers(0, 9), max_size=12))
def test_small_keys_are_ranked(keys):
    keys = np.array(keys, dtype=np.intp)
    for found, wanted in zip(rank_small(keys, 10), np.unique(keys, return_inverse=True), strict=True):
        assert_array_equal(found, wanted)


@given(st.lists(st.integers(-3, 6)), st.lists(st.integers(-4, 7).map(float) | st.sampled_from(ODD)), st.booleans())
def test_a_walk_finds_what_a_search_does(table, values, right):
    table, values = np.sort(np.array(table, dtype=float)), np.array([values, values[::-1]])
    assert_array_equal(search_in_order(table, values, right), table.searchsorted(values, "right" if right else "left"))


@pytest.mark.parametrize("causes", [1, 3])
def test_logits_give_the_product_of_their_chances_of_survival(causes):
    logits = np.random.default_rng(0).normal(size=(causes, 5, 300)) * np.geomspace(0.1, 100, 300)
    alive = np.exp(-np.logaddexp(0, logsumexp(logits, axis=0)).cumsum(axis=0))
    cells = np.r_[(np.exp(logits) * alive).reshape(-1, 300), alive[-1:]]
    found = np.r_[logits.reshape(-1, 300), np.full((1, 300), np.nan)]
    logits_to_survival(found, causes)
    assert_allclose(found, cells[::-1].cumsum(axis=0)[::-1], rtol=1e-11, atol=1e-150)


def test_results_do_not_share_their_labels():
    fit = ss.coxph("Surv(time, status) ~ age", ss.datasets.load("lung"))
    fit.coef.index.name = "term"
    assert fit.coef.index.name is None and fit.vcov.columns.name is None
    with suppress(ValueError):  # from pandas 3, it is read-only
        fit.vcov.columns.values[0] = "Age"
    assert list(fit.coef.index) == list(fit.vcov.columns) == ["age"]
