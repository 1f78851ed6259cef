import numpy as np
import pytest
from numpy.testing import assert_array_equal

from survstat.ordering import new_times, order_of


@pytest.mark.parametrize(
    "make",
    [
        lambda u: u,
        lambda u: np.round(u * 20 - 10),
        lambda u: np.where(u < 0.01, np.inf, np.where(u > 0.99, -np.inf, 1 + u * 1e-13)),
        lambda u: (u - 0.5) * 10.0 ** np.round(u * 1e6 % 600 - 300),
        lambda u: u * 0,
    ],
)
def test_order_of_is_a_stable_argsort(make):
    values = make(np.random.default_rng(0).random(5000))
    order, ordered = order_of(values)
    assert_array_equal(order, values.argsort(kind="stable"))
    assert_array_equal(ordered, np.sort(values))


def test_times_equal_but_for_rounding_are_tied():
    assert new_times(np.array([0.3, 0.1 + 0.2, 0.31, 0.31])).tolist() == [True, False, True, False]
    assert new_times(np.array([1e9, 1e9 + 10, 1e9 + 20, 1e9 + 50])).tolist() == [True, False, False, True]


@pytest.mark.parametrize("n", [0, 1, 299, 300, 511, 512, 513])
def test_order_of_takes_strided_values_and_signed_zeros(n):
    values = np.random.default_rng(n).choice([-1.5, -0.0, 0.0, 1e-300, 2.0], 2 * n)[::2]
    assert_array_equal(order_of(values)[0], values.argsort(kind="stable"))
    assert new_times(np.sort(values)).sum() == len(np.unique(values.round(9)))
