"""Gray's test with delayed entry."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import survstat as ss

FORMULA = "Surv(entry, time, cause, censored = 0) ~ g"


def truncated(n, seed, effect=0.0):
    """Cause 1 has one incidence in both groups, but for `effect`. Cause 2, entry and censoring all differ by group."""
    rng = np.random.default_rng(seed)
    g = np.arange(n) % 2
    cause = 1 + (rng.random(n) > 0.4 + effect * g)
    time = rng.exponential(np.where((cause == 2) & (g == 1), 2, 1))
    entry = rng.uniform(0, 0.5 + g) * (rng.random(n) < 0.7)
    end = entry + rng.exponential(4 - 2 * g)
    data = pd.DataFrame({"entry": entry, "time": np.minimum(time, end), "cause": cause * (time <= end), "g": g})
    return data[entry < time]


def test_its_size_and_power():
    chisq = np.array([ss.survdiff(FORMULA, truncated(500, seed)).chisq["1"] for seed in range(400)])
    assert 0.85 < chisq.mean() < 1.15 and 0.025 < (chisq > 3.84).mean() < 0.075
    assert ss.survdiff(FORMULA, truncated(1000, 0, effect=0.2)).pvalue["1"] < 1e-3


def test_splitting_rows_changes_nothing():
    data = truncated(300, 1).assign(entry=0.0, s=lambda d: d.index % 3, w=lambda d: 1 + d.index % 4 // 2)
    cut = data["time"] * 0.37
    split = pd.concat([data.assign(time=cut, cause=0), data.assign(entry=cut)])
    want = ss.survdiff("Surv(time, cause, censored = 0) ~ g + strata(s)", data, weights="w", rho=1)
    assert_allclose(ss.survdiff(FORMULA + " + strata(s)", split, weights="w", rho=1).table, want.table)
