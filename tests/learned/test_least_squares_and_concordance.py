"""The IPCW, Buckley-James and smoothed concordance heads."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit

import survstat as ss
from survstat.learners.heads import BuckleyJamesHead, ConcordanceHead, IPCWHead, outcome_rows
from survstat.losses.smooth_concordance import SmoothConcordanceLoss


@given(st.integers(0, 1000), st.integers(2, 60), st.sampled_from([0, 0.1, 1, 30]))
def test_smoothed_concordance_is_the_sum_over_pairs(seed, n, spread):
    rng = np.random.default_rng(seed)
    time, event, scores = rng.integers(0, 8, n) * 1.0, rng.random(n) < 0.6, rng.normal(size=n) * spread + 5
    earlier, later = rng.uniform(0.5, 2, (2, n))
    outlives = (time[:, None] < time) | ((time[:, None] == time) & ~event)
    pairs = outlives * (event * earlier)[:, None] * later
    pairs *= later.sum() / (pairs.sum() or 1)
    wrong = expit(scores - scores[:, None])
    slopes = pairs * wrong * (1 - wrong)
    value, gradient, curvature = SmoothConcordanceLoss(time, event, earlier, later).evaluate(scores)
    assert value == pytest.approx((pairs * wrong).sum(), abs=1e-3 * later.sum())
    limit = 1e-3 * (pairs.sum(axis=0) + pairs.sum(axis=1)) + 1e-12
    assert (np.abs(gradient - slopes.sum(axis=0) + slopes.sum(axis=1)) <= limit).all()
    assert (np.abs(curvature - slopes.sum(axis=0) - slopes.sum(axis=1)) <= limit).all()


def test_far_apart_scores_give_unos_concordance():
    rng = np.random.default_rng(0)
    y, scores = ss.Surv(rng.random(100), rng.random(100) < 0.9), rng.permutation(100) * 30.0
    value = ConcordanceHead().loss(outcome_rows(y))(scores[None])[0]
    assert 1 - value / 100 == pytest.approx(ss.concordance(y, scores, "uno").c, abs=1e-6)


def test_least_squares_by_hand():
    targets, zero = outcome_rows(ss.Surv(np.exp([1.0, 2, 3, 5]), [1, 0, 1, 1])), np.zeros((1, 4))
    value, gradient = IPCWHead().loss(targets)(zero)  # G falls to 2/3 at the second time
    assert value == pytest.approx((1 + 1.5 * 9 + 1.5 * 25) / 2)
    assert_allclose(gradient, [[-1, 0, -4.5, -7.5]])
    assert_allclose(BuckleyJamesHead().loss(targets)(zero)[1], [3.25 - np.array([1, 4, 3, 5])])  # 2 becomes 4
