"""SurvivalCurves, against a curve worked by hand and against numerical calculus."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import survstat as ss
from survstat.curves.binned import BinnedCurves
from survstat.curves.tail import ContinuedCurves, StraightTailCurves

pytestmark = pytest.mark.filterwarnings("ignore::survstat.ExtrapolationWarning")  # test_tail.py has the warnings


def as_scores(x):
    return x.T.copy()


def binned(points, masses, tail=StraightTailCurves):
    masses = np.atleast_2d(masses)
    return tail(BinnedCurves(np.array(points, dtype=float), as_scores, np.log(masses), pd.RangeIndex(len(masses))))


@pytest.fixture
def curve():
    """S is 1, 0.8 and 0.4 at times 0, 2 and 6, then falls by 0.1 a unit to zero at 10."""
    return binned([2, 6], [0.2, 0.4, 0.4])


def test_by_hand(curve):
    times = [-1, 0, 1, 2, 4, 6, 8, 10, 12, np.inf]
    assert_allclose(curve.survival(times)[0], [1, 1, 0.9, 0.8, 0.6, 0.4, 0.2, 0, 0, 0], atol=1e-15)
    assert_allclose(curve.incidence(4), 0.4)
    assert_allclose(curve.cumhaz([0, 4, 12])[0], [0, -np.log(0.6), np.inf])
    assert_allclose(curve.hazard([2, 8])[0], [0.1 / 0.8, 0.5])
    assert_allclose(curve.quantile([0, 0.1, 0.5, 0.8, 1])[0], [0, 1, 5, 8, 10])
    assert_allclose([curve.median(), curve.mean(), curve.rmst(2), curve.rmst(0)], [[5], [5], [1.8], [0]])


def test_bins_include_their_upper_end():
    assert_allclose(
        binned([1, 2], [0.1, 0.4, 0.5]).density([-1, 0, 1, 1.5, 2, 3, 5])[0], [0, 0.1, 0.1, 0.4, 0.4, 0.25, 0]
    )


def test_an_atom_at_zero():
    curve = binned([0, 4], [0.3, 0.4, 0.3])
    assert_allclose(curve.survival([-1e-9, 0, 2])[0], [1, 0.7, 0.5])
    assert_allclose(curve.quantile([0.2, 0.5])[0], [0, 2])
    assert_allclose([curve.rmst(4)[0], curve.density(0)[0, 0]], [2, 0.1])


def test_conditional_by_hand(curve):
    later = curve.conditional(4)
    assert_allclose(later.survival([1, 4, 7])[0], [1, 1, 0.5])
    assert_allclose([later.median(), later.mean(), later.rmst(3)], [[7], [7], [3]])
    assert_allclose(later.hazard([3, 8])[0], [0, 0.5])
    assert_allclose(later.conditional(6).mean(), curve.conditional(6).mean())
    gone = curve.conditional(11)
    assert np.isnan([gone.median(), gone.mean(), gone.survival(12)[0]]).all()


def test_a_constant_hazard_tail_by_hand():
    """The last bin halves S in 4 units, and so does the tail."""
    curve, rate = binned([2, 6], [0.2, 0.4, 0.4], ContinuedCurves), np.log(2) / 4
    assert_allclose(curve.survival([4, 6, 10, 14, np.inf])[0], [0.6, 0.4, 0.2, 0.1, 0])
    assert_allclose(curve.hazard([0, 2, 7, 1e6])[0], [0.1, 0.1 / 0.8, rate, rate])
    assert_allclose(curve.cumhaz(4006), np.log(2.5) + 1000 * np.log(2))
    assert_allclose(curve.quantile([0.5, 0.8, 1])[0], [5, 10, np.inf])
    assert_allclose([curve.mean(), curve.rmst(10)], [[4.2 + 0.4 / rate], [4.2 + 0.2 / rate]])


@pytest.mark.parametrize("tail", [ContinuedCurves, StraightTailCurves])
def test_a_curve_that_never_falls(tail):
    curve = binned([1], [1e-300, 1], tail)
    assert curve.median() == np.inf and curve.mean() == np.inf and curve.rmst(5) == 5 and curve.survival(1e9) == 1


@given(st.integers(0, 10**6), st.integers(1, 9), st.booleans(), st.sampled_from([ContinuedCurves, StraightTailCurves]))
def test_all_views_describe_one_distribution(seed, m, conditional, tail):
    rng = np.random.default_rng(seed)
    points = rng.uniform(0.1, 3, m).cumsum()
    curves = binned(points, rng.dirichlet(np.ones(m + 1), 3) + 0.02, tail)
    if conditional:
        curves = curves.conditional(rng.uniform(0, points[-1], 3))
    grid = curves.quantile(1 - 1e-9).max() * np.linspace(0, 1, 20_001) ** 3
    survival, q = curves.survival(grid), rng.uniform(0.01, 0.99)
    assert (survival >= 0).all() and (survival <= 1).all() and (np.diff(survival) <= 0).all()
    assert_allclose(curves.survival_at(curves.quantile(q)), 1 - q)
    assert_allclose(curves.mean(), np.trapezoid(survival, grid), rtol=1e-4)
    assert_allclose(curves.rmst(grid[5000]), np.trapezoid(survival[:, :5001], grid[:5001]), rtol=1e-4)
    t = rng.uniform(0, grid[-1], 5)
    assert_allclose(curves.density(t), (curves.survival(t - 1e-8) - curves.survival(t)) / 1e-8, atol=1e-5)
    assert_allclose(curves[1].mean(), curves.mean()[1])


def test_rows_do_not_depend_on_their_block():
    rng = np.random.default_rng(0)
    curves, times = binned(np.arange(1, 400), rng.dirichlet(np.ones(400), 1000)), rng.uniform(0, 500, 1000)
    for rows in (slice(700, 710), [999, 0]):
        assert_allclose(curves[rows].survival_at(times[rows]), curves.survival_at(times)[rows])
        assert_allclose(curves[rows].rmst(times[rows]), curves.rmst(times)[rows])
        assert_allclose(curves[rows].median(), curves.median()[rows])


def test_picking_rows(lung):
    curves = ss.mtlr("Surv(time, status) ~ age", lung).curves(lung[10:20])
    assert len(curves) == 10 and list(curves[-1].index) == [19] and len(curves[[]]) == 0 and len(list(curves)) == 10
    assert_array_equal(curves[lung["age"][10:20] > 60].index, lung[10:20].query("age > 60").index)
    assert_allclose(pickle.loads(pickle.dumps(curves)).median(), curves.median())
    assert_allclose(curves.survival(pd.Timedelta(days=100)), curves.survival([100]))
    with pytest.raises(IndexError):
        curves[10]


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda c: c.survival([1, np.nan]), "times"),
        (lambda c: c.survival("soon"), "times"),
        (lambda c: c.quantile(50), "q"),
        (lambda c: c.rmst(-1), "tau"),
        (lambda c: c.conditional([1, 2]), "t0"),
        (lambda c: c.incidence(1, "death"), "cause"),
        (lambda c: c["a"], "position"),
        (lambda c: c[np.zeros(100_000, int)].survival(np.arange(6000)), "limit"),
    ],
)
def test_bad_arguments_are_named(curve, call, named):
    with pytest.raises(ss.InputError, match=named):
        call(curve)
