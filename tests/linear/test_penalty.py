"""Penalised fits of a normal linear model, whose answers and marginal likelihood have closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

from survstat.linear.penalty import Penalty, TermPenalty
from survstat.optimize.likelihood import fit_penalised

GROUPS = np.arange(1, 21)
SMOOTH = np.arange(21, 33)
DIFFERENCES = np.diff(np.eye(12), 2, axis=0)
ROUGHNESS = DIFFERENCES.T @ DIFFERENCES


def example(group_sd=0.5, seed=0):
    """A slope, 20 random intercepts, and a curve through 12 points."""
    rng = np.random.default_rng(seed)
    x = np.c_[rng.normal(size=400), np.eye(20)[np.arange(400) % 20], np.eye(12)[rng.integers(0, 12, 400)]]
    beta = np.r_[1, group_sd * rng.normal(size=20), np.sin(np.arange(12) / 2)]
    return x, x @ beta + rng.normal(size=400)


def fit(x, y, *terms):
    def objective(beta):
        return ((y - x @ beta) ** 2).sum() / 2, (x @ beta - y) @ x

    return fit_penalised(objective, lambda beta: x.T @ x, np.zeros(x.shape[1]), x.T @ x, Penalty(terms))


def dense_penalty(groups, smooth):
    matrix = np.zeros((33, 33))
    matrix[GROUPS, GROUPS] = groups
    matrix[np.ix_(SMOOTH, SMOOTH)] = smooth * ROUGHNESS
    return matrix


def test_fixed_strengths_give_the_hat_matrix():
    x, y = example()
    found = fit(x, y, TermPenalty("g", GROUPS, np.ones(20), 3), TermPenalty("s", SMOOTH, ROUGHNESS, 7))
    inverse = np.linalg.inv(x.T @ x + dense_penalty(3, 7))
    df = (inverse @ x.T @ x).diagonal()
    assert_allclose(found.optimum.parameters, inverse @ x.T @ y, atol=1e-9)
    assert_allclose(found.optimum.covariance, inverse, atol=1e-12)
    assert_allclose([found.df, *found.term_df], [df.sum(), df[GROUPS].sum(), df[SMOOTH].sum()])
    assert_allclose(found.loglik, -((y - x @ inverse @ x.T @ y) ** 2).sum() / 2)


@pytest.mark.parametrize("first", [1e-4, 1, 1e6])
def test_tuned_strengths_maximise_the_marginal_likelihood(first):
    x, y = example()

    def minus_twice_log_evidence(logs):
        hessian = x.T @ x + dense_penalty(*np.exp(logs))
        return np.linalg.slogdet(hessian)[1] - y @ x @ np.linalg.solve(hessian, y @ x) - logs @ [20, 10]

    best = optimize.minimize(minus_twice_log_evidence, [1, 1], method="Nelder-Mead", options={"xatol": 1e-6}).x
    found = fit(
        x, y, TermPenalty("g", GROUPS, np.ones(20), first, tuned=True), TermPenalty("s", SMOOTH, ROUGHNESS, first, True)
    )
    assert found.optimum.converged
    assert_allclose([term.strength for term in found.penalty.terms], np.exp(best), rtol=2e-3)


def test_groups_that_do_not_differ_are_shrunk_to_nothing():
    x, y = example(group_sd=0)
    y -= x[:, GROUPS] @ np.linalg.lstsq(x, y)[0][GROUPS]
    found = fit(x, y, TermPenalty("g", GROUPS, np.ones(20), tuned=True))
    assert found.optimum.converged
    assert found.term_df[0] < 1e-3


def test_a_strength_is_chosen_for_its_degrees_of_freedom():
    x, y = example()
    found = fit(x, y, TermPenalty("g", GROUPS, np.ones(20), 3), TermPenalty("s", SMOOTH, ROUGHNESS, df=4))
    inverse = np.linalg.inv(x.T @ x + dense_penalty(3, found.penalty.terms[1].strength))
    assert (inverse @ x.T @ x).diagonal()[SMOOTH].sum() == pytest.approx(4, abs=1e-3)


def test_no_penalty_is_least_squares_with_its_rank():
    x, y = example()
    found = fit(x, y)
    assert found.df == np.linalg.matrix_rank(x) == 32
    assert_allclose(x @ found.optimum.parameters, x @ np.linalg.lstsq(x, y)[0], atol=1e-8)


def test_impossible_penalties_are_refused():
    with pytest.raises(ValueError, match="between 2 and 12"):
        TermPenalty("s", SMOOTH, ROUGHNESS, df=2)
    with pytest.raises(ValueError, match="does not match"):
        TermPenalty("s", GROUPS, ROUGHNESS)
    with pytest.raises(ValueError, match="share"):
        Penalty((TermPenalty("g", GROUPS, np.ones(20)),) * 2)
