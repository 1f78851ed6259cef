"""Measures the faults of R's MTLR package that docs/differences-from-r.md lists.

    python tests/benchmarks/bias_mtlr.py

Times are exponential with mean 12. The error is the largest distance of the fitted S from the truth at the fit's
own time points up to 24, so interpolation plays no part. R itself is run too, if it is installed.
"""

import numpy as np
import pandas as pd
from harness import r_version, run_r

import survstat as ss

N = 40_000
RIGHT, INTERVAL = "Surv(time, status) ~ 1", "Surv(t1, t2, type='interval2') ~ 1"


def between(true, visits):
    edges = np.c_[np.zeros(N), visits, np.full(N, np.nan)]
    k = (visits < true[:, None]).sum(axis=1)
    return pd.DataFrame({"t1": edges[np.arange(N), k], "t2": edges[np.arange(N), k + 1]})


def cases():
    """The name, formula, data and time points of each kind of data."""
    rng = np.random.default_rng(0)
    true, stop, schedule = rng.exponential(12, N), rng.exponential(4, N), np.array([6, 12, 18, 24])
    months = pd.DataFrame({"time": np.minimum(np.ceil(true), 24), "status": (true <= 24).astype(int)})
    censored = pd.DataFrame({"time": np.minimum(true, stop), "status": (true <= stop).astype(int)})
    yield "whole months", RIGHT, months, np.arange(1, 25)
    yield "visits at 6, 12, 18 and 24", INTERVAL, between(true, np.tile(schedule, (N, 1))), schedule
    yield "irregular visits", INTERVAL, between(true, rng.uniform(2, 8, (N, 5)).cumsum(axis=1)), np.arange(3, 25, 3)
    yield "75% censored, 6 time points", RIGHT, censored, np.quantile(censored["time"], np.arange(1, 7) / 7)


def main():
    with_r = r_version("MTLR") is not None
    if not with_r:
        print("Skipping R: Rscript or its MTLR package is not installed.")
    print("| data | survstat | `r_compatible=True` | R |\n|---|--:|--:|--:|")
    for name, formula, data, points in cases():
        curves = [ss.mtlr(formula, data, points, r_compatible=r).curves()[0].survival(points) for r in (False, True)]
        if with_r:
            job = f"mtlr({formula}, d, time_points = c({', '.join(map(str, points))}))"
            curves.append(run_r("survival MTLR", data, "", job, "predict(result, d[1:2, ])[-1, 2]")[1])
        errors = [f"{np.abs(curve - np.exp(-points / 12)).max():.3f}" for curve in curves]
        print("|", " | ".join([name, *errors, ""][:4]), "|", flush=True)


if __name__ == "__main__":
    main()
