"""Step curves, by hand and against sums over their steps."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import survstat as ss
from survstat.curves.step import StepCurves
from survstat.nonparametric.steps import Steps


@pytest.fixture
def curves():
    """Group 0 falls to 0.5 at 2, to 0.2 at 4, and is followed to 6. Group 1 falls to 0.75 at 1 and to 0 at 3."""
    with np.errstate(divide="ignore"):
        steps = Steps(np.array([2.0, 4, 6, 1, 3]), -np.log([0.5, 0.2, 0.2, 0.75, 0]), np.array([0, 3, 5]))
    return StepCurves(steps, np.array([0, 1, -1, 0]), np.array([1, 1, 1, 2.0]), pd.RangeIndex(4))


def test_by_hand(curves):
    nan, inf = np.nan, np.inf
    assert_allclose(curves.survival([1, 2, 9]), [[1, 0.5, 0.2], [0.75, 0.75, 0], [nan] * 3, [1, 0.25, 0.04]])
    assert_allclose(curves.survival_at([4, nan, 1, 3]), [0.2, nan, nan, 0.25])
    assert_allclose([curves.density([3, 4])[0], curves.hazard([3, 4])[0]], [[0, 0.3], [0, 0.6]])
    assert_allclose(curves.quantile([0, 0.5, 0.8, 1]), [[0, 3, 5, inf], [0, 3, 3, 3], [nan] * 4, [0, 2, 4, inf]])
    assert_allclose(curves.rmst(6), [3.4, 2.5, nan, 2.58])
    assert_allclose(curves.rmst([0, 2, 1, 1]), [0, 1.75, nan, 1])
    assert_allclose([curves.conditional(2).rmst(6)[0], curves.conditional(2).hazard(4)[0, 0]], [4.8, 0.6])
    assert curves[1].times.tolist() == [0, 1, 3]


def test_the_tail_by_hand(curves):
    """Group 0's hazard from its first fall to its last time is log(2.5) / 4."""
    rate = np.log(2.5) / 4
    assert_allclose(curves.mean(), [3.4 + 0.2 / rate, 2.5, np.nan, 2.58 + 0.04 / (2 * rate)])
    with pytest.warns(ss.ExtrapolationWarning, match="tau lies past time 6.* 2 of 4 rows"):
        assert_allclose(curves.rmst(10)[:2], [3.4 + 0.2 * -np.expm1(-4 * rate) / rate, 2.5])
    late = curves[0].conditional(5)
    assert_allclose(late.survival([6, 9])[0], [1, np.exp(-3 * rate)])
    with pytest.warns(ss.ExtrapolationWarning, match="most of the mean"):
        assert_allclose(late.mean(), 6 + 1 / rate)
    with pytest.warns(ss.ExtrapolationWarning, match="quantile"):
        assert_allclose(late.median(), 6 + np.log(2) / rate)


def test_areas_for_many_risks():
    rng = np.random.default_rng(0)
    times, cumhaz = rng.exponential(size=(2, 3000)).cumsum(axis=1) / 1000
    risk, tau = rng.lognormal(size=2000), rng.uniform(0, times[-1], 2000)
    curves = StepCurves(Steps(times, cumhaz, np.array([0, 3000])), np.zeros(2000, int), risk, pd.RangeIndex(2000))
    widths = np.diff(np.minimum(np.r_[0, times, np.inf], tau[:, None]))
    assert_allclose(curves.rmst(tau), (np.exp(-risk[:, None] * np.r_[0, cumhaz]) * widths).sum(axis=1), rtol=1e-7)


def test_they_are_drawn_as_steps(curves):
    for drawn in (curves, curves.to_frame()):
        x, y = ss.plotcurves(drawn, 0).lines[0].get_xydata().T
        assert (np.diff(x) * np.diff(y) == 0).all() and y[-1] == pytest.approx(0.2)
