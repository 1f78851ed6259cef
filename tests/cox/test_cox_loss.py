"""The Cox loss and its derivatives, beside the definition written out one event time at a time."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import survstat as ss
from survstat._util.threads import ThreadPool
from survstat.linear.matrix import DesignMatrix
from survstat.losses.cox import TIES, CoxLoss
from survstat.models.cox.problem import CoxProblem


def by_definition(y, strata, weights, ties, scores):
    value, gradient = -(weights * y.event) @ scores, -weights * y.event
    entry = np.full(len(y), -np.inf) if y.entry is None else y.entry
    for s, t in set(zip(strata[y.event], y.time[y.event], strict=True)):
        risk = np.flatnonzero((strata == s) & (entry < t) & (y.time >= t))
        dead = (y.event & (y.time == t))[risk]
        if ties == "exact":
            sets = np.array(list(combinations(risk, dead.sum())))
            value += (total := logsumexp(logs := scores[sets].sum(axis=1)))
            np.add.at(gradient, sets, np.exp(logs - total)[:, None] + 0 * sets)
            continue
        for k in range(dead.sum()):
            logs = scores[risk] + np.log(weights[risk] * (1 - dead * (ties == "efron") * k / dead.sum()))
            value += weights[risk][dead].mean() * logsumexp(logs)
            gradient[risk] += weights[risk][dead].mean() * np.exp(logs - logsumexp(logs))
    return value, gradient


def random_case(seed, ties, delayed, n=None):
    rng = np.random.default_rng(seed)
    n = n or int(rng.integers(2, 14 if ties == "exact" else 150))
    stop, status = rng.integers(1, rng.choice([4, 3 * n]), n).astype(float), rng.random(n) < 0.7
    status[0] = True
    y = ss.Surv(stop, status, entry=np.floor(stop * rng.random(n)) if delayed else None)
    strata = np.unique(rng.integers(rng.integers(1, 4), size=n), return_inverse=True)[1]
    return rng, (y, strata, np.ones(n) if ties == "exact" else rng.uniform(0.2, 3, n), ties)


@given(st.integers(0, 10**6), st.sampled_from(TIES), st.booleans(), st.sampled_from([1, 30, 1000]))
def test_value_and_gradient_at_any_size_of_score(seed, ties, delayed, spread):
    rng, case = random_case(seed, ties, delayed)
    scores = spread * rng.normal(size=len(case[0]))
    for got, want in zip(CoxLoss(*case)(scores), by_definition(*case, scores), strict=True):
        assert_allclose(got, want, rtol=1e-10, atol=1e-9)


def test_long_intervals_of_start_stop_data():
    rng, case = random_case(3, "efron", True, n=1500)
    scores = 20 * rng.normal(size=1500)
    assert_allclose(CoxLoss(*case)(scores)[1], by_definition(*case, scores)[1], atol=1e-10)


@given(st.integers(0, 10**6), st.sampled_from(TIES), st.booleans(), st.sampled_from([0, 900]))
def test_curvature_is_the_gradients_slope(seed, ties, delayed, jump):
    rng, case = random_case(seed, ties, delayed)
    n, loss, h = len(case[0]), CoxLoss(*case), 1e-5
    x, offset, beta = rng.normal(size=(n, 2)), jump * rng.integers(2, size=n), np.array([0.5, -1])
    problem = CoxProblem(loss, DesignMatrix.of(x), offset, ThreadPool(1))
    slopes = [(loss(x @ (beta + e) + offset)[1] - loss(x @ (beta - e) + offset)[1]) @ x / 2 / h for e in h * np.eye(2)]
    assert_allclose(problem.information(beta), slopes, atol=1e-5)
    if ties != "exact":
        at, step = problem.at(beta), h * (np.arange(n) == 0)
        slope = (loss(at.scores + step)[1] - loss(at.scores - step)[1])[0] / 2 / h
        assert loss.curvature(at)[0] == pytest.approx(slope, abs=1e-6)
