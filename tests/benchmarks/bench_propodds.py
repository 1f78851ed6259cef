"""`propodds` and interval-censored `coxph`, from data frame to standard errors. Words as arguments select jobs.

timereg's `prop.odds` uses a modified partial likelihood, so its estimates are close, not equal.
"""

import sys
import time

import numpy as np
from harness import at_visits, duration, machine, median_seconds, r_version, run_r, simulate

import survstat as ss

RIGHT, INTERVALS = "Surv(time, status) ~ .", "Surv(t1, t2, type='interval2') ~ ."


def mixed(data):
    """Visits, but with a third of the events seen exactly."""
    seen, exact = at_visits(data), (data["status"] == 1) & (data.index % 3 == 0)
    return seen.assign(t1=seen["t1"].mask(exact, data["time"]), t2=seen["t2"].mask(exact, data["time"]))


KINDS = {"right": (RIGHT, lambda data: data), "visits": (INTERVALS, at_visits), "mixed": (INTERVALS, mixed)}
JOBS = [(ss.propodds, "right", 1000, 10)] + [
    (fitter, kind, n, 20)
    for n in (10_000, 1_000_000)
    for fitter in (ss.propodds, ss.coxph)
    for kind in KINDS
    if (fitter, kind) != (ss.coxph, "right")
]


def timereg(data, fit, seconds):
    terms = " + ".join(fit.coef.index)
    job = f"prop.odds(Event(time, status) ~ {terms}, d, n.sim = 0)"
    theirs, coef = run_r("timereg", data, "", job, "result$gamma")
    return [duration(theirs), f"{theirs / seconds:,.0f}x", f"{np.abs((coef - fit.coef) / fit.se).max():.2f} se"]


def run(fitter, kind, n, p, peer):
    formula, observe = KINDS[kind]
    data = observe(simulate(n, p))
    start = time.perf_counter()
    fit = fitter(formula, data)
    seconds = time.perf_counter() - start
    if not fit.converged:
        raise RuntimeError("the fit did not converge")
    if seconds < 1:
        seconds = median_seconds(lambda: fitter(formula, data))
    beside = timereg(data, fit, seconds) if peer and n <= 1000 else [""] * 3
    return [duration(seconds), *beside, "no rows x rows step" if n == 1_000_000 else ""]


def main(words):
    peer = r_version("timereg")
    print(f"{machine()}; " + (f"timereg {peer}" if peer else "timereg is not installed, so it is skipped"), end="\n\n")
    print("| job | survstat | timereg | ratio | largest difference | target |\n|---|---|---|---|---|---|")
    for fitter, kind, n, p in JOBS:
        name = f"{fitter.__name__}, {kind}, {n:,} x {p}"
        if all(word in name for word in words):
            print("|", " | ".join([name, *run(fitter, kind, n, p, peer)]), "|", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
