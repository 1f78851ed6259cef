"""Simulated studies of how often conformal bounds hold, when the model is wrong and in several kinds of censoring."""

import numpy as np
import pandas as pd

import survstat as ss

FORMULA = "Surv(time, event) ~ a + b"
FITTERS = {
    "a Weibull model": ss.survreg,
    "a Cox model": ss.coxph,
    "an overgrown forest": lambda formula, data: ss.survforest(formula, data, n_trees=10, min_leaf=3),
}
# The mean time to censoring, from the covariates.
CENSORING = {
    "none": lambda a, b: np.inf,
    "light": lambda a, b: 30,
    "heavy": lambda a, b: 4,
    "by covariates": lambda a, b: 6 * np.exp(-a + 0.5 * b),
}


def simulate(rng, n, censoring):
    """Log-normal times whose spread depends on b, so that none of `FITTERS` is right. `true` is never censored."""
    a, b = rng.normal(size=n), rng.integers(2, size=n)
    true = 8 * np.exp(-0.7 * a + (0.4 + b) * rng.normal(size=n))
    stop = rng.exponential(size=n) * CENSORING[censoring](a, b)
    return pd.DataFrame({"a": a, "b": b, "time": np.minimum(true, stop), "event": true <= stop, "true": true})


def coverages(fitter, censoring, n, studies, level=0.9, modelled=None):
    """The true coverage of the model's own quantile, and that of the bounds from each of some held-out samples."""
    rng = np.random.default_rng(0)
    fit = FITTERS[fitter](FORMULA, simulate(rng, 300, censoring))
    population = simulate(rng, 10_000, censoring)
    own = (population["true"] >= fit.curves(population)._continued()._time_at(np.full((1, 1), level))[0]).mean()
    bounds = (ss.conformal(fit, simulate(rng, n, censoring), level, censoring=modelled) for _ in range(studies))
    return own, np.array([(population["true"] >= each.predict(population)).mean() for each in bounds])
