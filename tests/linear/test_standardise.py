"""Means and standard deviations, against NumPy's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from survstat.linear.matrix import DesignMatrix
from survstat.linear.standardise import Moments


@pytest.mark.parametrize("hold", [np.asarray, lambda x: DesignMatrix.of(sparse.csr_array(x)).centred(np.ones(6))])
def test_moments_pass_over_missing_values_and_know_a_constant(hold):
    rng = np.random.default_rng(0)
    weights = rng.uniform(1, 3, 200)
    x = np.c_[rng.normal(size=200), rng.random(200) < 0.1, 1e8 + rng.random(200), rng.normal(size=200)]
    x[:50, 3] = np.nan
    found = Moments.of(hold(np.c_[x, np.full(200, 0.1), np.full(200, np.nan)]), weights, sample=False)
    masked = np.ma.masked_invalid(x)
    mean = np.ma.average(masked, axis=0, weights=weights)
    assert_allclose(found.mean, [*mean, 0.1, 0], rtol=1e-12)
    assert_allclose(found.sd, [*np.ma.average((masked - mean) ** 2, axis=0, weights=weights) ** 0.5, 0, 0])
    assert_allclose(Moments.of(x[:, :3]).sd, x[:, :3].std(axis=0, ddof=1))
