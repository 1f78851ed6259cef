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
from survstat.linear.centred import gram
from survstat.losses.mtlr import logits_to_survival
from survstat.models.survreg.layout import Layout, Part
from survstat.models.survreg.products import Passes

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


@pytest.mark.parametrize("n", [1, 511, 1300])
@pytest.mark.parametrize("least", [0, -1])
def test_a_layout_acts_as_its_dense_columns(n, least):
    random = np.random.default_rng(n)
    x, z, codes = random.normal(size=(n + 5, 3)), random.normal(size=(2, n + 5)).T, random.integers(3, size=n + 5)
    parts = [Part(0, 3, codes=codes), Part(0, 3, x), Part(1, 2, z, sign=-1), Part(1, 3, codes=codes), Part(2, 1)]
    layout, centre = Layout(parts, np.array([0.0, 1, 2]), x[:, 0], n + 5), np.array([5.0, 0, -2])
    dense = np.c_[np.eye(3)[codes], x - centre, -z, np.eye(3)[codes], np.ones(n + 5)][5:].T
    owner, beta = np.repeat([0, 1, 2], [6, 5, 1]), random.normal(size=12)
    passes, curvature = Passes(layout, [None, centre, None, None, None]), random.uniform(least, 1, (3, 3, n))
    curvature = curvature + curvature.transpose(1, 0, 2)
    scores = (np.eye(3)[owner].T * beta) @ dense + [[0], [1], [2]] + np.outer([1, 0, 0], x[5:, 0])
    assert_allclose(passes.scores(beta, 5, n + 5), scores, atol=1e-12)
    assert_allclose(passes.by_row(scores, 5), dense * scores[owner], atol=1e-12)
    wanted = np.einsum("ai,bi,abi->ab", dense, dense, curvature[np.ix_(owner, owner)])
    assert_allclose(passes.hessian(curvature, 5), wanted, atol=1e-9)
    assert_allclose(passes.gram(curvature[0, 0], 5), dense * curvature[0, 0] @ dense.T, atol=1e-9)
    weights = np.r_[np.ones(5), curvature[0, 0]]
    assert_allclose(gram(x.T.copy(), centre, weights, 5, n + 5), wanted[3:6, 3:6], atol=1e-9)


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
