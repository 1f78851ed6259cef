import numpy as np
import pytest
from numpy.testing import assert_array_equal

from survstat._util.ordering import new_times, order_of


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
    assert new_times(np.array([1e9, 1e9 + 10, 1e9 + 20, 1e9 + 50])).all()
    assert new_times(np.array([-0.2, -0.1, 0, 0.1 + 0.2 - 0.3, 0.1])).sum() == 4


@pytest.mark.parametrize(("days", "born"), [(2, 50), (3, 50), (10, 2000), (3000, 50), (3000, 2000)])
@pytest.mark.parametrize("outliers", [[], [1e10], [-1e300, 1e12, 1e300]])
def test_differences_of_dates_in_years_are_tied_by_day(days, born, outliers):
    random = np.random.default_rng(0)
    waits = random.integers(1, days + 1, 5000)
    start = born + random.uniform(0, 40, 5000)
    years = (start + waits / 365.25) - start + (days < 10)
    assert new_times(np.sort(np.append(years, outliers))).sum() == len(np.unique(waits)) + len(outliers)


@pytest.mark.parametrize(
    "times",
    [
        1.7e9 + np.arange(5000) / 1e6,
        np.append(1.7e9 + np.arange(100) / 1e3, 9_999_999_999),
        1.7e15 + np.arange(20),
        np.array([0, 1, 2, 1e18]),
        np.append(np.arange(100), 1e10 + np.arange(100) * 1e3),
        np.arange(100) * 1e-30,
        np.geomspace(1e-40, 1e10, 300),
    ],
)
def test_times_that_really_differ_stay_apart(times):
    assert new_times(times).all()


def test_ties_do_not_chain():
    assert new_times(1 + np.arange(1000) * 1e-10, rounding=1.05e-9).sum() == 91


@pytest.mark.parametrize("n", [0, 1, 299, 300, 511, 512, 513])
def test_order_of_takes_strided_values_and_signed_zeros(n):
    values = np.random.default_rng(n).choice([-1.5, -0.0, 0.0, 1e-300, 2.0], 2 * n)[::2]
    assert_array_equal(order_of(values)[0], values.argsort(kind="stable"))
    assert new_times(np.sort(values)).sum() == len(np.unique(values.round(9)))
