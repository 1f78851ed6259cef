"""How often deepgp's 95% credible bands hold the truth. Arguments: data sets for each design, then words of names."""

import sys

import numpy as np
import pandas as pd
from scipy.special import ndtr

from survstat import nn

TIMES = np.array([0.3, 0.6, 1.0, 2.0])
DESIGNS = {
    "linear effect, 300 rows": {"n": 300, "bent": False},
    "bent effect, 300 rows": {"n": 300},
    "bent effect, 2,000 rows": {},
    "bent effect, 20,000 rows": {"n": 20_000},
    "17 more columns of noise": {"columns": 20},
    "two causes: incidence of the first": {"competing": True},
    "the spread depends on a column": {"widening": 0.5},
    "Weibull times, fitted as Weibull": {"weibull": True, "dist": "weibull"},
    "Weibull times, fitted as log-normal": {"weibull": True},
    "Weibull times, family chosen": {"weibull": True, "dist": None},
}


def locations(x, bent):
    """Of the log times of the two causes."""
    return (1 - 1.3 * np.abs(x[:, 0]) if bent else -0.7 * x[:, 0]) - 0.35 * x[:, 1], 0.5 + 0.5 * x[:, 1]


def true_incidence(x, bent, weibull, competing, widening):
    first, second = (location[:, None] for location in locations(x, bent))
    z = (np.log(TIMES) - first) / (0.7 * np.exp(widening * x[:, 2:3]))
    if not competing:
        return -np.expm1(-np.exp(z)) if weibull else ndtr(z)
    nodes, weights = np.polynomial.legendre.leggauss(100)
    half = (z[..., None] + 12) / 2
    u = half * (nodes + 1) - 12
    spared = ndtr(((second - first)[..., None] - 0.7 * u) / 0.7)
    return (half * np.exp(-u * u / 2) / np.sqrt(2 * np.pi) * spared) @ weights


def trial(rng, n=2000, columns=3, bent=True, weibull=False, competing=False, dist="lognormal", widening=0.0):
    """Coverage, width and error, as means over 100 new rows and the times at which the truth is from 5% to 95%."""
    x, new = rng.normal(size=(n, columns)), rng.normal(size=(100, columns))
    errors = np.log(rng.exponential(size=(2, n))) if weibull else rng.normal(size=(2, n))
    errors[0] *= np.exp(widening * x[:, 2])
    times = np.vstack([rng.exponential(4, n), np.exp(locations(x, bent) + 0.7 * errors)[: 1 + competing]])
    status = pd.Categorical(times.argmin(axis=0)) if competing else times.argmin(axis=0)
    data = pd.DataFrame(x).add_prefix("x").assign(time=times.min(axis=0), status=status)
    fit = nn.deepgp("Surv(time, status) ~ .", data, dist, verbose=None)
    curves, cause = fit.curves(pd.DataFrame(new).add_prefix("x")), 1 if competing else None
    (lower, upper), truth = (
        curves.incidence_bands(TIMES, cause),
        true_incidence(new, bent, weibull, competing, widening),
    )
    scores = (lower <= truth) & (truth <= upper), upper - lower, np.abs(curves.incidence(TIMES, cause) - truth)
    return [score[(truth > 0.05) & (truth < 0.95)].mean() for score in scores]


if __name__ == "__main__":
    count, words = int(sys.argv[1]) if len(sys.argv) > 1 else 6, sys.argv[2:]
    print("| design | coverage (se) | mean width | mean error |\n|---|---|---|---|")
    for name, options in DESIGNS.items():
        if not words or any(word in name for word in words):
            results = np.array([trial(np.random.default_rng(seed), **options) for seed in range(count)])
            (covered, width, error), se = results.mean(axis=0), results[:, 0].std(ddof=1) / np.sqrt(count)
            print(f"| {name} | {covered:.0%} ({se:.0%}) | {width:.3f} | {error:.3f} |", flush=True)
