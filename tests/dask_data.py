"""Data for the tests on Dask, and what it means for two fits to agree."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from numpy.testing import assert_allclose


def simulate(n=900, seed=0):
    rng = np.random.default_rng(seed)
    x, z, u = rng.normal(size=n), rng.gamma(2, size=n), rng.uniform(-0.3, 0.3, n)
    arm, site = rng.choice(["b", "A", "c"], n), rng.choice([2, 10, 33], n)
    true = 10 * (rng.exponential(size=n) / np.exp(0.7 * x - 0.2 * z + 0.5 * (arm == "c") + u)) ** (1 / 1.4)
    stop = np.minimum(rng.exponential(30, n), 22)
    time, status = np.minimum(true, stop), (true <= stop).astype(int)
    month, late = np.ceil(time), rng.random(n) < 0.6
    return pd.DataFrame(
        {
            "time": time,
            "month": month,
            "status": status,
            "start": time * rng.random(n) * late,
            "start_month": np.floor(month * rng.random(n)) * late,
            "low": np.where(time < 2, np.nan, np.where(status == 1, time * 0.7, time)),
            "high": np.where((status == 1) | (time < 2), time * 1.2, np.nan),
            "cause": status * rng.integers(1, 3, n),
            "x": np.where(rng.random(n) < 0.02, np.nan, x),
            "z": z,
            "u": u,
            "arm": arm,
            "site": site,
            "w": rng.uniform(0.2, 3, n) * (rng.random(n) > 0.02),
            "count": rng.integers(1, 4, n),
            "id": rng.integers(0, n // 3, n),
        }
    )


def from_parts(parts):
    return dd.from_delayed([dask.delayed(part, traverse=False) for part in parts], meta=parts[0][:0], verify_meta=False)


def awkward(data):
    """The rows in a new order, and in partitions of which one is empty, one has no event and one a single level."""
    quiet = (data["status"] == 0) & (data["z"] > 2)
    single = ~quiet & (data["arm"] == "c") & (data["site"] == 33)
    rest = data[~quiet & ~single]
    parts = [data[single], data[:0], data[quiet], rest[rest["time"] > 8], rest[rest["time"] <= 8]]
    return pd.concat(parts), from_parts(parts)


def assert_same_regression(fit, truth):
    assert list(fit.coef.index) == list(truth.coef.index) and fit.converged
    assert fit.counts.facts() == truth.counts.facts()
    assert_allclose(fit.coef, truth.coef, rtol=1e-7, atol=1e-8)
    assert_allclose(fit.se, truth.se, rtol=1e-6)
    assert_allclose([fit.loglik, fit.null_loglik], [truth.loglik, truth.null_loglik], rtol=1e-10)
    assert_allclose([fit.concordance.c, fit.concordance.se], [truth.concordance.c, truth.concordance.se], rtol=1e-6)
