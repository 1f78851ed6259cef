"""The compiled kernels, against plain NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import survstat as ss
from survstat._util.threads import ThreadPool
from survstat.losses.concordance import count_pairs
from survstat.losses.cox import CoxLoss
from survstat.losses.mtlr import MTLRLoss, scores_to_survival
from survstat.models.mtlr.linear_loss import LinearLoss

seeds = st.integers(0, 10**6)


def random_ranges(rng, n, bins, delayed):
    entry, start, stop = np.sort(rng.uniform(0, bins, (3, n)), axis=0)
    return start, np.where(rng.random(n) < 0.3, bins, stop), entry if delayed else None


@given(seeds, st.integers(1, 300), st.integers(2, 20), st.booleans(), st.sampled_from([1, 30, 2000]))
def test_mtlr_loss_and_gradient_for_any_scores(seed, n, bins, delayed, spread):
    rng = np.random.default_rng(seed)
    start, stop, entry = random_ranges(rng, n, bins, delayed)
    weights, scores, k = rng.uniform(0.1, 2, n), spread * rng.normal(size=(bins, n)), np.arange(bins)[:, None]
    want, slope = 0, 0
    for sign, low, high in ((-1, start, stop), (1, entry if delayed else 0, bins)):
        with np.errstate(divide="ignore"):
            terms = scores + np.log(np.clip(np.minimum(high, k + 1) - np.maximum(low, k), 0, 1))
        want += sign * logsumexp(terms, axis=0) @ weights
        slope += sign * np.exp(terms - logsumexp(terms, axis=0)) * weights
    value, gradient = MTLRLoss(bins, start, stop, entry, weights).evaluate(scores)
    assert value == pytest.approx(want, rel=1e-11, abs=1e-10)
    assert_allclose(gradient, slope, atol=1e-11)


def test_the_inline_exponential_matches_numpys():
    x = np.r_[0, -np.logspace(-18, np.log10(599), 200_000)]
    scores = np.array([np.zeros_like(x), x])
    scores_to_survival(scores)
    assert_allclose(scores[1], np.exp(x) / (1 + np.exp(x)), rtol=1e-15)


@pytest.mark.parametrize(("start", "stop"), [(-1, 1), (1, 1), (0, 4), (np.nan, 1)])
def test_ranges_outside_the_bins_are_refused(start, stop):
    with pytest.raises(ValueError, match="range"):
        MTLRLoss(3, np.array([start], dtype=float), np.array([stop], dtype=float))


@pytest.mark.parametrize(("n", "tolerance"), [(3, 1e-12), (4001, 1e-12), (60_000, 0.05)])
def test_the_linear_sweep_is_the_chain_rule(n, tolerance):
    rng = np.random.default_rng(0)
    features, coefficients, weights = rng.normal(size=(5, n)), rng.normal(size=(5, 40)) / 3, rng.uniform(0.5, 2, n)
    loss = MTLRLoss(40, *random_ranges(rng, n, 40, True), weights)
    total, slopes = loss.evaluate(coefficients.T @ features)
    with ThreadPool(2) as thread_pool:
        value, gradient, information = LinearLoss(loss, features, thread_pool).with_information(coefficients)
    assert value == pytest.approx(total / weights.sum())
    assert_allclose(gradient, features @ slopes.T / weights.sum(), atol=1e-13)
    outer = (slopes / weights) @ slopes.T / weights.sum()
    assert_allclose(information, outer, atol=tolerance * outer.max())


@given(seeds, st.integers(2, 25), st.booleans())
def test_concordance_counts_every_comparable_pair(seed, n, delayed):
    rng = np.random.default_rng(seed)
    lower = rng.integers(3, 8, n).astype(float)
    upper = lower + rng.choice([0, 0, 2, np.inf], n)
    lower[(rng.random(n) < 0.2) & (upper < np.inf)] = -np.inf
    entry = np.minimum(rng.integers(0, 6, n), np.where(lower > 0, lower, upper) - 1) if delayed else None
    y, risk, w = ss.Surv(lower, upper, type="interval2", entry=entry), rng.integers(0, 4, n), rng.uniform(1, 2, n)
    agree = pairs = 0
    for i in range(n):
        for j in range(n):
            later = lower[j] > upper[i] or (lower[j] == upper[i] and lower[j] < upper[j])
            if later and (entry is None or entry[j] < upper[i]):
                pairs += w[i] * w[j]
                agree += w[i] * w[j] * (1 + np.sign(risk[i] - risk[j])) / 2
    assert_allclose(count_pairs(y, risk.astype(float), None, w).c, agree / pairs if pairs else np.nan, atol=1e-12)


@pytest.mark.parametrize("span", [1, 199, 201, 900])
@pytest.mark.parametrize("heavy", [1, 1e-120, 1e120])
def test_cox_loss_for_any_span_of_scores_and_weights(span, heavy):
    rng = np.random.default_rng(0)
    scores, event = rng.permutation(np.linspace(0, span, 333)), rng.random(333) < 0.7
    weights = np.where(event, 1.0, heavy)
    totals = np.logaddexp.accumulate((scores + np.log(weights))[::-1])[::-1]
    value, gradient = CoxLoss(ss.Surv(np.arange(333.0), event), weights=weights)(scores)
    expected = np.exp(scores + np.log(weights) + np.logaddexp.accumulate(np.where(event, -totals, -np.inf)))
    assert_allclose(value, (totals - scores)[event].sum(), rtol=1e-12)
    assert_allclose(gradient, expected - event, atol=1e-9)
