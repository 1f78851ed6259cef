"""Times that differ only by rounding are one time, wherever a subject's rows are cut or joined."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import survstat as ss

RANDOM = np.random.default_rng(0)
N = 200
TENTHS = pd.DataFrame(
    {
        "id": np.arange(N),
        "x": RANDOM.normal(size=N),
        "time": RANDOM.integers(1, 13, N),
        "visit": RANDOM.integers(1, 13, N),
        "dead": RANDOM.random(N) < 0.7,
    }
)
# 3 * 0.1 is above 3 / 10, and so are some other such pairs.
ROUNDINGS = [(lambda k: k * 0.1, lambda k: k / 10), (lambda k: k / 10, lambda k: k * 0.1)]


def assert_same_rows(found, tenths, times):
    assert_allclose(found[times] * 10, tenths[times])
    pd.testing.assert_frame_equal(found.drop(columns=times), tenths.drop(columns=times))


@pytest.mark.parametrize(("one", "other"), ROUNDINGS)
def test_survsplit_leaves_no_slivers(one, other):
    formula = "Surv(time, dead) ~ x"
    cuts = np.array([3, 6, 7])
    found = ss.survsplit(formula, TENTHS.assign(time=one(TENTHS.time)), np.append(other(cuts), one(3)), episode="k")
    assert_same_rows(found, ss.survsplit(formula, TENTHS, cuts, episode="k"), ["tstart", "time"])
    assert_allclose(ss.coxph("Surv(tstart, time, dead) ~ x", found).coef, ss.coxph(formula, TENTHS).coef)
    assert len(ss.survsplit("Surv(tstart, time, dead) ~ x", found, one(cuts))) == len(found)


@pytest.mark.parametrize("delay", [0, 2])
@pytest.mark.parametrize(("one", "other"), ROUNDINGS)
def test_tmerge_loses_no_event_and_leaves_no_slivers(one, other, delay):
    def merged(data, lag):
        additions = {"event": {"died": ("death", "dead")}, "tdc": {"seen": "visit"}}
        return ss.tmerge(data[["id"]], data, "id", tstop="time", delay=lag, **additions)

    rounded = TENTHS.assign(time=one(TENTHS.time), death=other(TENTHS.time), visit=other(TENTHS.visit))
    found = merged(rounded, delay / 10)
    assert found.died.sum() == TENTHS.dead.sum()
    assert_same_rows(found, merged(TENTHS.assign(death=TENTHS.time), delay), ["tstart", "tstop"])


@pytest.mark.parametrize(("one", "other"), ROUNDINGS)
def test_survfit_takes_no_join_for_censoring(one, other):
    rows = ss.survsplit("Surv(time, dead) ~ id", TENTHS, [3, 6, 7])
    rows = rows.assign(tstart=one(rows.tstart), time=other(rows.time))
    split = ss.survfit("Surv(tstart, time, dead) ~ 1", rows, id="id")
    whole = ss.survfit("Surv(time / 10, dead) ~ 1", TENTHS)
    pd.testing.assert_frame_equal(split.to_frame(), whole.to_frame())
    pd.testing.assert_frame_equal(split.follow_up(), whole.follow_up())
