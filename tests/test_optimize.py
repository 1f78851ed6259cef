"""The L-BFGS-B wrapper and the threads."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import rosen, rosen_der

from survstat._util.threads import ThreadPool
from survstat.optimize.cholesky import Cholesky, aliased_columns
from survstat.optimize.lbfgs import descend
from survstat.optimize.likelihood import fit_likelihood


def run(objective, size, tolerance=1e-16, maxit=500, box=None):
    return descend(objective, *objective(np.zeros(size)), tolerance, maxit, box)


def test_a_well_scaled_quadratic_takes_one_evaluation():
    calls, centre = [], np.array([0.01, -0.02])

    def objective(z):
        calls.append(z)
        return (z - centre) @ (z - centre) / 2, z - centre

    assert_allclose(run(objective, 2).z, centre)
    assert len(calls) == 2


def test_an_offset_does_not_stop_it_early():
    assert_allclose(run(lambda z: (rosen(z) + 1e6, rosen_der(z)), 5, 1e-8).z, 1, atol=1e-3)


def test_the_gap_is_reported_at_the_iteration_limit():
    result = run(lambda z: (rosen(z), rosen_der(z)), 5, maxit=3)
    assert result.iterations == 3 and result.gap > 1e-3


def test_a_gradient_against_a_bound_is_no_gap():
    result = run(lambda z: ((z - 2) @ (z - 2), 2 * (z - 2)), 2, box=(np.full(2, -1.0), np.array([0.5, 5])))
    assert_allclose(result.z, [0.5, 2])
    assert result.gap < 1e-16


def test_an_infinite_value_is_not_taken_for_success():
    with pytest.raises(FloatingPointError):
        run(lambda z: (np.inf if z.any() else 1.0, np.ones(1)), 1)


def test_a_thread_pool_keeps_order_and_passes_on_errors():
    with ThreadPool(3) as thread_pool:
        assert thread_pool.map(lambda i: i * i, 50) == [i * i for i in range(50)]
        with pytest.raises(ZeroDivisionError):
            thread_pool.map(lambda i: 1 // (i - 7), 50)


def poisson(x, counts):
    """The arguments of `fit_likelihood` for a Poisson regression."""

    def objective(beta):
        with np.errstate(over="ignore", invalid="ignore"):
            return np.sum(np.exp(x @ beta) - counts * (x @ beta)), x.T @ (np.exp(x @ beta) - counts)

    return objective, lambda beta: (x.T * np.exp(x @ beta)) @ x, np.zeros(x.shape[1]), x.T @ x


GROUPS = np.c_[np.ones(6), [0, 0, 0, 1, 1, 1]]


@pytest.mark.parametrize("size", [1, 1e6])
def test_maximum_likelihood_by_algebra(size):
    optimum = fit_likelihood(*poisson(GROUPS, size * np.array([1, 2, 3, 7, 8, 9])))
    assert optimum.converged and not optimum.diverging.any() and not optimum.aliased.any()
    assert_allclose(optimum.parameters, np.log([2 * size, 4]), rtol=1e-9)
    assert_allclose(optimum.covariance * size, [[1 / 6, -1 / 6], [-1 / 6, 1 / 6 + 1 / 24]], rtol=1e-5)


def test_later_columns_are_the_aliased_ones():
    x = np.c_[GROUPS[:, 0], np.zeros(6), GROUPS[:, 1] * 1e6, 1 - GROUPS[:, 1]]
    optimum = fit_likelihood(*poisson(x, np.array([1, 2, 3, 7, 8, 9])))
    assert optimum.converged and optimum.aliased.tolist() == [False, True, False, True]
    assert_allclose(optimum.parameters, [np.log(2), 0, np.log(4) / 1e6, 0], rtol=1e-9)


@pytest.mark.parametrize("copies", [1, 20_000])
def test_a_parameter_heading_for_infinity_is_not_aliased(copies):
    optimum = fit_likelihood(*poisson(np.tile(GROUPS, (copies, 1)), np.tile([1, 2, 3, 0, 0, 0], copies)))
    assert optimum.diverging.tolist() == [False, True] and not optimum.aliased.any()
    assert optimum.parameters[0] == pytest.approx(np.log(2), rel=1e-5)


def test_parameters_known_to_be_aliased_are_held_at_zero():
    x = np.c_[GROUPS[:, 0], 1 - GROUPS[:, 1], GROUPS[:, 1]]
    objective, curvature, _, guess = poisson(x, np.array([1, 2, 3, 7, 8, 9]))
    optimum = fit_likelihood(objective, curvature, np.ones(3), guess, aliased=np.array([True, False, False]))
    assert optimum.aliased.tolist() == [True, False, False]
    assert_allclose(optimum.parameters, [0, np.log(2), np.log(8)], rtol=1e-9)


def test_the_factor_whitens_the_free_parameters_whatever_their_units():
    x = np.random.default_rng(0).normal(size=(5, 20)) * 1e40 ** np.arange(-2, 3)[:, None]
    free = np.array([True, False, True, False, True])
    factor = Cholesky.of(x @ x.T, free)
    root = np.array([factor.unwhiten(z) for z in np.eye(3)]).T
    assert_allclose(root.T @ x @ x.T @ root, np.eye(3), atol=1e-12)
    assert_allclose(factor.inverse(), root @ root.T)
    assert_allclose(factor.whiten(x[:, 0]), x[:, 0] @ root)
    assert not root[~free].any()
    assert Cholesky.of(-x @ x.T, free) is None


def test_a_matrix_that_is_not_definite_is_replaced_by_its_absolute_value():
    factor = Cholesky.forced(np.array([[1.0, 2], [2, 1]]), np.ones(2, dtype=bool))
    assert not factor.definite
    assert_allclose(factor.inverse(), np.linalg.inv([[2, 1], [1, 2]]))


def test_aliased_columns_are_found_among_many():
    x = np.random.default_rng(0).normal(size=(900, 300))
    x[:, 7] = 0
    x[:, 130] = x[:, 2] - x[:, 129]
    x[:, 299] = x[:, :200].sum(axis=1)
    assert np.flatnonzero(aliased_columns(x.T @ x, np.zeros(300))).tolist() == [7, 130, 299]
