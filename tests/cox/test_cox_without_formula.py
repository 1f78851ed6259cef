"""The entry for callers that have rows, and the baseline that they save."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import survstat as ss
from survstat.models.cox.baseline import Baseline
from survstat.models.cox.estimate import fit_cox


@pytest.mark.parametrize("left", ["Surv(time, status)", "Surv(time, time + 30, type='interval2')"])
@pytest.mark.parametrize("right", ["karno + age + offset(trt / 3)", "karno + strata(trt)", "offset(trt / 3)"])
def test_it_gives_the_curves_of_coxph(veteran, left, right):
    fit = ss.coxph(f"{left} ~ {right}", veteran, ridge=2)
    rows = fit._training
    found = fit_cox(rows, ridge=2)
    assert_allclose(found.beta, fit.coef, rtol=1e-6)
    scores = found.scores(rows.x) + (0 if rows.offset is None else rows.offset)
    strata = np.zeros(len(scores), int) if rows.strata is None else rows.strata.codes
    baseline = Baseline.restore(found.baseline.arrays(), strata.max() + 1, finite=False)
    times = [20, 100, 300]
    assert_allclose(baseline.curves(scores, strata, rows.index).survival(times), fit.curves().survival(times), 1e-6)


@pytest.mark.parametrize(
    "change",
    [
        {"times": [2, 1, 1]},
        {"cumhaz": [-1, 1, 1]},
        {"cumhaz": [1, np.nan, 1]},
        {"cumhaz": [1, np.inf, 1]},
        {"starts": [0, 3, 3]},
        {"starts": [0, 1.5, 3]},
        {"levels": [0]},
        {"variance": [2, 1, 1]},
    ],
)
def test_a_damaged_baseline_is_refused(change):
    sound = {"times": [1, 2, 1], "cumhaz": [1, 2, 1], "starts": [0, 2, 3], "levels": [0, 0]}
    assert len(Baseline.restore({k: np.array(v, float) for k, v in sound.items()}, 2).log_scale) == 2
    with pytest.raises(ValueError, match="its"):
        Baseline.restore({k: np.array(v, float) for k, v in (sound | change).items()}, 2)
