"""How often aftrank's 95% intervals hold the truth. Arguments: the repeats, then words that select designs."""

import sys
import warnings
from contextlib import suppress

import numpy as np

import survstat as ss

TRUTH = np.array([0.5, -0.5])
ERRORS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "Weibull": lambda rng, n: np.log(rng.exponential(size=n)),
    "t3": lambda rng, n: rng.standard_t(3, n),
}
DESIGNS = {
    "50 rows": {"n": 50},
    "200 rows": {},
    "5,000 rows": {"n": 5000},
    "Weibull errors": {"error": "Weibull"},
    "t errors, 3 df": {"error": "t3"},
    "heavy censoring": {"follow": 0.7},
    "study ends at a fixed time": {"fixed": True, "follow": 1.5},
    "binary columns, tied times": {"unit": 0.1},
    "binary columns, tied times, 2,000 rows": {"unit": 0.1, "n": 2000},
    "binary columns, coarse times, 2,000 rows": {"unit": 0.5, "n": 2000},
    "50 clusters of 4": {"cluster": 4},
    "sampling weights": {"weighted": True},
}


def draw(rng, n=200, error="normal", follow=4.0, fixed=False, unit=0.0, cluster=1, weighted=False):
    """A data set, its formula and its weights."""
    group = np.arange(n) // cluster
    a = rng.integers(0, 2, n) if unit else rng.normal(size=n)
    b, noise = rng.integers(0, 2, n)[group], ERRORS[error](rng, n)
    if cluster > 1:
        noise = (noise + rng.normal(size=n)[group]) / np.sqrt(2)
    true = np.exp(TRUTH @ [a, b] + noise)
    stop = np.full(n, follow) if fixed else rng.exponential(follow, n)
    if unit:
        true, stop = (np.maximum(np.round(times / unit), 0.5) for times in (true, stop))
    data = {"time": np.minimum(true, stop), "status": true <= stop, "a": a, "b": b, "group": group}
    formula = "Surv(time, status) ~ a + b" + " + cluster(group)" * (cluster > 1)
    return formula, data, rng.uniform(0.2, 3, n) if weighted else None


def study(method, repeats, **design):
    """The share censored, and the method's cells of the table. Coverage is among the data sets that are not refused."""
    rng, censored, rows = np.random.default_rng(0), [], []
    for _ in range(repeats):
        formula, data, weights = draw(rng, **design)
        censored.append(1 - data["status"].mean())
        with warnings.catch_warnings(action="ignore", category=ss.ConvergenceWarning), suppress(ss.InputError):
            fit = ss.aftrank(formula, data, method, weights=weights, n_jobs=1)
            rows.append([*fit.coef, *fit.se, not fit.converged])
    refused = f"{1 - len(rows) / repeats:.0%}"
    if len(rows) < repeats / 10:
        return np.mean(censored), ["", "", refused], sum(row[-1] for row in rows)
    coef, se, failed = np.split(np.array(rows), [2, 4], axis=1)
    covered = (np.abs(coef - TRUTH) < 1.96 * se).mean(axis=0)
    ratio = se.mean(axis=0) / coef.std(axis=0)
    cells = [f"{covered[0]:.1%}, {covered[1]:.1%}", f"{ratio[0]:.2f}, {ratio[1]:.2f}", refused]
    return np.mean(censored), cells, int(failed.sum())


if __name__ == "__main__":
    count, words = int(sys.argv[1]) if len(sys.argv) > 1 else 500, sys.argv[2:]
    columns = "coverage | se / sd | refused"
    print(f"| design | censored | Gehan: {columns} | Buckley-James: {columns} | not converged |")
    print("|---" * 9 + "|")
    for name, options in DESIGNS.items():
        if not words or any(word in name for word in words):
            results = [study(method, count, **options) for method in ("gehan", "buckley-james")]
            cells = " | ".join(cell for _, own, _ in results for cell in own)
            print(f"| {name} | {results[0][0]:.0%} | {cells} | {sum(result[2] for result in results)} |", flush=True)
