"""Rows with known effects under proportional hazards or odds, seen in each way that `coxph` and `propodds` take."""

import numpy as np
import pandas as pd

import survstat as ss

TRUTH = np.array([1.0, -0.5])
SCHEMES = ("right", "tied", "schedule", "visits", "current status", "mixed", "delayed", "delayed visits")


def true_survival(times, scores, odds):
    scaled = (np.asarray(times) / 10) ** 1.5 * np.exp(scores)
    return 1 / (1 + scaled) if odds else np.exp(-scaled)


def observe(n, scheme, odds, seed=0):
    """A frame with the covariates `a` and `b`, the bounds `t1` and `t2`, and `entry`."""
    rng = np.random.default_rng(seed)
    a, b, noise = rng.normal(size=n), rng.integers(0, 2, n), rng.exponential(size=n)
    true = 10 * ((np.expm1(noise) if odds else noise) / np.exp(np.c_[a, b] @ TRUTH)) ** (1 / 1.5)
    entry = rng.uniform(-4, 8, n).clip(0) if scheme.startswith("delayed") else np.zeros(n)
    stop = entry + rng.exponential(30, n)
    gaps = {
        "tied": np.full((n, 20), 2.0),
        "schedule": np.full((n, 5), 5.0),
        "current status": rng.uniform(0, 25, (n, 1)),
    }
    visits = entry[:, None] + gaps.get(scheme, rng.uniform(2, 8, (n, 5))).cumsum(axis=1)
    edges, k = np.c_[np.full(n, -np.inf), visits, np.full(n, np.inf)], (visits < true[:, None]).sum(axis=1)
    t1, t2 = edges[np.arange(n), k], edges[np.arange(n), k + 1]
    exact = rng.random(n) < {"right": 1, "delayed": 1, "mixed": 0.4}.get(scheme, 0)
    t1, t2 = np.where(exact, np.minimum(true, stop), t1), np.where(exact, np.where(true <= stop, true, np.inf), t2)
    if scheme == "tied":
        t1 = np.where(t2 < np.inf, t2, t1)
    data = pd.DataFrame({"t1": t1, "t2": t2, "entry": entry, "a": a, "b": b})
    if scheme.startswith("delayed"):
        return data[true > entry].reset_index(drop=True)
    return data.drop(columns="entry")


def fit(data, odds, right="a + b", **options):
    left = f"Surv(t1, t2, type='interval2'{', entry=entry' if 'entry' in data else ''})"
    return (ss.propodds if odds else ss.coxph)(f"{left} ~ {right}", data, **options)


CASES = [(s, odds) for odds in (True, False) for s in SCHEMES if odds or s not in ("right", "tied", "delayed")]
