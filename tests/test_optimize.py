"""The L-BFGS-B wrapper and the threads."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import rosen, rosen_der

from survstat.optimize.lbfgs import descend
from survstat.optimize.threads import Team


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


def test_a_team_keeps_order_and_passes_on_errors():
    with Team(3) as team:
        assert team.map(lambda i: i * i, 50) == [i * i for i in range(50)]
        with pytest.raises(ZeroDivisionError):
            team.map(lambda i: 1 // (i - 7), 50)
