"""Random effects against R's survival: python tests/benchmarks/bench_frailty.py"""

import time
from functools import partial

import numpy as np
from harness import duration, machine, median_seconds, peak_gigabytes, r_version, run_r, simulate

import survstat as ss

Y = "Surv(time, status) ~ x0 + x1 + x2 + x3 + x4 + "
# The rows, the groups, the term, and how many times faster than R it must be.
AGAINST_R = [
    (100_000, 2000, "frailty(g)", 50),
    (10_000, 200, "frailty.gaussian(g)", 2),
    (10_000, 20, "frailty(g, df = 10)", 2),
    (300, 100, "frailty(g)", 2),
]
ALONE = [("coxph", "(1 | g)"), ("coxph", "(1 | region/g)"), ("survreg", "(1 | g)"), ("propodds", "(1 | g)")]


def grouped(n, groups):
    """Rows whose groups' log hazards have a standard deviation of 0.6."""
    data = simulate(n, 5)
    rng = np.random.default_rng(1)
    g = rng.integers(0, groups, n)
    return data.assign(time=data["time"] * np.exp(rng.normal(0, 0.4, groups)[g]), g=g, region=g // 20)


def report(name, ours, theirs=None, least=None):
    cells = [duration(theirs), f"{theirs / ours:.1f}x", f"{least}x"] if theirs else ["", "", ""]
    print("|", " | ".join([name.replace("|", r"\|"), duration(ours), *cells]), "|", flush=True)


def main():
    has_r = r_version("survival") is not None
    print(machine())
    print("| job | survstat | R | ratio | at least |\n|---|---|---|---|---|")
    for n, groups, term, least in AGAINST_R:
        data = grouped(n, groups)
        ours = median_seconds(partial(ss.coxph, Y + term, data))
        theirs = run_r("survival", data, "", f"coxph({Y}{term}, d)")[0] if has_r else None
        report(f"`coxph`, `{term}`, {n:,} rows, {groups:,} groups", ours, theirs, least)
    data = grouped(100_000, 2000)
    for fitter, term in ALONE:
        ours = median_seconds(partial(getattr(ss, fitter), Y + term, data))
        report(f"`{fitter}`, `{term}`, 100,000 rows, 2,000 groups", ours)

    data = grouped(1_000_000, 50_000)
    start = time.perf_counter()
    ss.coxph(Y + "(1 | g)", data)
    report("`coxph`, `(1 | g)`, 1,000,000 rows, 50,000 groups", time.perf_counter() - start)
    print(f"Peak memory of the process: {peak_gigabytes():.2f} GB, which must be under 1 GB")


if __name__ == "__main__":
    main()
