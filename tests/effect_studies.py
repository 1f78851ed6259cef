"""Whether the 95% intervals of contrasts, tables and pooled fits hold the truth, as in `coverage_studies`."""

from functools import partial

import numpy as np
import pandas as pd
from coverage_studies import EFFECTS, RIGHT, SHAPE, TIMES, in_table, simulate

import survstat as ss

A = pd.DataFrame({"a": [-1.0, 0.0, 1.0], "b": [1, 1, 0]})
B = pd.DataFrame({"a": [0.0], "b": [0]})
TRUTH = (A.to_numpy() - B.to_numpy()) @ EFFECTS


def regression(rng, fitter, right, scheme="right", scale=1.0, odds=False):
    """`scale` turns a log hazard ratio into the fitter's own."""
    rows, left, more, options = simulate(rng, scheme, odds)
    fit = fitter(f"{left} ~ {right}{more}", rows, **options)
    return {"contrast": in_table(fit.contrast(A, B), np.exp(scale * TRUTH))}


def bent(rng, n=400):
    """The log hazard is a sine wave, about which the table has its rows."""
    x = rng.uniform(-2, 2, n)
    true, stop = rng.exponential(np.exp(-np.sin(1.5 * x))), rng.exponential(3, n)
    fit = ss.coxph(f"{RIGHT} ~ s(x)", {"x": x, "time": np.minimum(true, stop), "event": true <= stop})
    lines = ss.regression_table(fit).table.dropna(subset="level")
    effect = np.sin(1.5 * lines["level"].astype(float).to_numpy())
    shown = (lines["note"] == "").to_numpy()
    return {"table": in_table(lines[shown], np.exp(effect[shown] - effect[~shown]))}


def transitions(rng):
    """Each event is of either cause by a coin's toss, so both hazards have the true ratios."""
    rows = simulate(rng)[0]
    rows["event"] = pd.Categorical(rows["event"] * rng.integers(1, 3, len(rows)))
    return {"contrast": in_table(ss.coxph(f"{RIGHT} ~ a * b", rows).contrast(A, B), np.exp(TRUTH).repeat(2))}


def over_time(rng, fitter, right="a + b", n=300, **options):
    """Under proportional hazards, the ratios of hazards and of cumulative hazards are the same at every time."""
    rows = simulate(rng, n=n)[0]
    fit = fitter(f"{RIGHT} ~ {right}", rows, **options)
    table = fit.contrast(A, B, rows, times=TIMES[1:], n_boot=40, n_jobs=1, verbose=None)
    return {"contrast": in_table(table, np.exp(TRUTH[table.index]))}


def additive(rng, n=400):
    a, b = rng.random(n), rng.integers(0, 2, n)
    true, stop = rng.exponential(1 / (0.1 + 0.1 * a + 0.05 * b)), rng.exponential(30, n)
    fit = ss.aareg(f"{RIGHT} ~ a + b", {"a": a, "b": b, "time": np.minimum(true, stop), "event": true <= stop})
    return {"contrast": in_table(fit.contrast({"a": 0.8, "b": 1}, {"a": 0.2, "b": 0}, times=TIMES), 0.23 / 0.12)}


def imputed(rng, n, m=5):
    """Half the values of `a` are missing. Log times are normal, so a Bayesian linear regression imputes properly."""
    a, b = rng.normal(size=n), rng.integers(0, 2, n)
    log_time = np.c_[a, b] @ EFFECTS + rng.normal(size=n)
    known = rng.random(n) < 0.35 + 0.3 * b
    x = np.c_[np.ones(n), b, log_time]
    slopes, (squares,), *_ = np.linalg.lstsq(x[known], a[known])
    fits = []
    for _ in range(m):
        variance = squares / rng.chisquare(known.sum() - 3)
        drawn = rng.multivariate_normal(slopes, variance * np.linalg.inv(x[known].T @ x[known]))
        filled = np.where(known, a, x @ drawn + rng.normal(0, np.sqrt(variance), n))
        fits.append(ss.survreg("Surv(time) ~ a + b", {"time": np.exp(log_time), "a": filled, "b": b}, "lognormal"))
    pooled = ss.pool(fits)
    return {
        "confint": in_table(pooled.confint().loc[["a", "b"]], EFFECTS),
        "contrast": in_table(pooled.contrast(A, B), np.exp(TRUTH)),
        "wald_test": pooled.wald_test(["a", "b"], EFFECTS).pvalue > 0.05,
    }


STUDIES = {
    "coxph, a spline in an interaction": partial(regression, fitter=ss.coxph, right="b * rcs(a, 4)"),
    "coxph, a smooth": bent,
    "coxph, a smooth and clusters": partial(regression, fitter=ss.coxph, right="b + s(a)", scheme="clusters"),
    "coxph, by cause": transitions,
    "coxph, tt()": partial(over_time, fitter=ss.coxph, right="a + b + tt(a)", tt="x * log(t)"),
    "coxph, across strata": partial(over_time, fitter=ss.coxph, right="a + strata(b)"),
    "survreg, time ratios": partial(regression, fitter=ss.survreg, right="b * ns(a, 2)", scale=-1 / SHAPE),
    "survreg, with anc": partial(over_time, fitter=ss.survreg, anc={"scale": "~ b"}),
    "aftrank": partial(regression, fitter=ss.aftrank, right="a * b", scale=-1 / SHAPE),
    "propodds": partial(regression, fitter=ss.propodds, right="a * b", odds=True),
    "aareg": additive,
    "pool, 60 rows": partial(imputed, n=60),
    "pool, 300 rows": partial(imputed, n=300),
    "mtlr": partial(over_time, fitter=ss.mtlr),
}
BOOTSTRAPPED = {
    "coxnet": partial(over_time, fitter=ss.coxnet, nlambda=20),
    "survboost": partial(over_time, fitter=ss.survboost),
    "survforest": partial(over_time, fitter=ss.survforest, n_trees=50),
}
