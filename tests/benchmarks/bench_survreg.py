"""survreg against its peers, from data frame to coefficients and standard errors.

Words on the command line select the jobs whose names have them all. "r", "rust" or "alone" limit the peers.
"""

import sys
import tracemalloc

import numpy as np
from harness import duration, machine, median_seconds, python_version, r_version, run_python, run_r, simulate

import survstat as ss

JOBS = [
    *(("weibull", n, p, 5) for n, p in ((100_000, 20), (1_000_000, 20), (20_000, 200))),
    *((dist, 10_000, 20, 100) for dist in ("gamma", "gengamma")),
]


def peers(dist, data, formula, wanted):
    """Each peer's name, time and log-likelihood."""
    if dist != "weibull":
        calls = [("r", "flexsurv", f"flexsurvreg({formula}, data = d, dist = '{dist}')", "result$loglik")]
    else:
        calls = [("r", "survival", f"survreg({formula}, d)", "result$loglik[2]")]
        calls += [("rust", "survival", f"survival.survreg({formula!r}, d)", "survival.loglik(result)")]
    for language, package, job, report in calls:
        if wanted and language not in wanted:
            continue
        name = f"R {package}" if language == "r" else f"PyPI {package}"
        if not (r_version if language == "r" else python_version)(package):
            print(f"{name} is not installed, and is skipped", file=sys.stderr)
        elif language == "r":
            yield name, *run_r(package, data, "", job, report)
        else:
            yield name, *run_python(data, f"import {package}", job, report)


def peak_memory(job):
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def main(words):
    wanted = {"r", "rust", "alone"} & set(words)
    print(machine(), end="\n\n")
    print("| job | survstat | peak memory / X | fastest peer | ratio | target | log-likelihood minus the peer's |")
    print("|---|---|---|---|---|---|---|")
    for dist, n, p, target in JOBS:
        name = f"{dist} {n:,} x {p}"
        if not set(words) - wanted <= set(name.split()):
            continue
        data = simulate(n, p)
        formula = "Surv(time, status) ~ " + " + ".join(data.columns[2:])

        def job(data=data, formula=formula, dist=dist):
            fit = ss.survreg(formula, data, dist)
            return fit.loglik, fit.coef, fit.se

        ours, memory = median_seconds(job), peak_memory(job) / (8 * n * p)
        cells = ["", "", f"{target}x", ""]
        if results := list(peers(dist, data, formula, wanted)):
            peer, seconds, loglik = min(results, key=lambda result: result[1])
            gap = job()[0] - np.ravel(loglik)[-1]
            cells = [f"{peer}, {duration(seconds)}", f"{seconds / ours:.0f}x", f"{target}x", f"{gap:.1e}"]
        print("|", " | ".join([name, duration(ours), f"{memory:.1f}", *cells]), "|", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
