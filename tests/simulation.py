"""Data with a known truth, in which a - b / 2 makes events earlier."""

import numpy as np
import pandas as pd

FORMULAS = {
    "right": "Surv(time, event)",
    "left": "Surv(time, event, type='left')",
    "interval": "Surv(t1, t2, type='interval2')",
    "mixed": "Surv(t1, t2, type='interval2')",
    "entry": "Surv(start, time, event)",
    "interval entry": "Surv(t1, t2, type='interval2', entry=start)",
}


EDGES = np.arange(0, 25, 3)


def binned_survival(data):
    """S at EDGES under a model that MTLR can match exactly."""
    k = np.arange(len(EDGES) - 1)
    mass = np.exp(-k * (0.2 + 0.4 * (data["a"] - data["b"] / 2).to_numpy()[:, None]))
    return 1 - np.c_[np.zeros(len(data)), mass.cumsum(axis=1)] / mass.sum(axis=1, keepdims=True)


def binned_times(data, rng):
    bins = (binned_survival(data)[:, 1:] > rng.random((len(data), 1))).sum(axis=1)
    return EDGES[bins] + rng.uniform(0, 3, len(data))


def weibull_times(data, rng):
    return 10 * (rng.exponential(size=len(data)) / np.exp(data["a"] - data["b"] / 2).to_numpy()) ** (1 / 1.5)


def simulate(n, kind="right", seed=0, draw=weibull_times):
    """A formula on a, b and noise, and a frame with this kind of censoring."""
    rng = np.random.default_rng(seed)
    d = pd.DataFrame(rng.normal(size=(n, 3)), columns=["a", "b", "noise"])
    true = draw(d, rng)
    start = rng.uniform(-4, 6, n).clip(0) if "entry" in kind else np.zeros(n)
    if kind in ("right", "entry"):
        stop = start + rng.exponential(30, n)
        d = d.assign(time=np.minimum(true, stop), event=(true <= stop).astype(int))
    elif kind == "left":
        limit = rng.exponential(4, n)
        d = d.assign(time=np.maximum(true, limit), event=(true >= limit).astype(int))
    else:
        visits = start[:, None] + rng.uniform(1, 8, (n, 5)).cumsum(axis=1)
        edges, k = np.c_[np.full(n, np.nan), visits, np.full(n, np.nan)], (visits < true[:, None]).sum(axis=1)
        exact = rng.random(n) < (0.3 if kind == "mixed" else 0)
        d = d.assign(
            t1=np.where(exact, true, edges[np.arange(n), k]), t2=np.where(exact, true, edges[np.arange(n), k + 1])
        )
    if "entry" in kind:
        d = d.assign(start=start)[true > start].reset_index(drop=True)
    return FORMULAS[kind] + " ~ a + b + noise", d


def panel(hazards, ratio=1, n=1000):
    """A row for each subject and period, until they leave. Those with x = 1 have `ratio` times these `hazards`."""
    random = np.random.default_rng(0)
    x = np.arange(n) % 2
    leaves = random.random((n, len(hazards))) < np.outer(np.where(x, ratio, 1), hazards)
    subject, period = np.nonzero(leaves.cumsum(axis=1) == leaves)
    rows = {"id": subject, "x": x[subject], "start": period, "stop": period + 1, "left": leaves[subject, period]}
    return pd.DataFrame(rows)
