"""Simulated studies in which a few of many columns have an effect, and what stability selection makes of them."""

import numpy as np

import survstat as ss

EFFECT = 0.6  # log hazard ratio for a standard deviation


def simulate(seed, n, p, signals, correlation=0.0):
    """A matrix whose neighbouring columns are correlated, the outcomes, and the names of the columns with an effect."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(n, p))
    for j in range(1, p):
        x[:, j] = correlation * x[:, j - 1] + np.sqrt(1 - correlation**2) * x[:, j]
    true = np.arange(signals) * (p // max(signals, 1))
    time = random.exponential(size=n) / np.exp(x[:, true] @ (EFFECT * (-1.0) ** np.arange(signals)))
    stop = random.exponential(3, n)
    return {"X": x, "time": np.minimum(time, stop), "event": time <= stop}, {f"X{j + 1}" for j in true}


def selections(repeats, n, p, signals, correlation=0.0, **options):
    """Repeats x 3: the false selections, the true ones, and the bound."""
    rows = []
    for seed in range(repeats):
        data, true = simulate(seed, n, p, signals, correlation)
        found = ss.coxnet_stability("Surv(time, event) ~ X", data, seed=seed, verbose=None, **options)
        rows.append([len(set(found.selected) - true), len(set(found.selected) & true), found.false_selections])
    return np.array(rows)
