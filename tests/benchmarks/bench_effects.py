"""Contrasts against rms, and pooling against mice: python tests/benchmarks/bench_effects.py"""

import numpy as np
from harness import duration, machine, median_seconds, r_version, run_r, simulate

import survstat as ss

FORMULA = "Surv(time, status) ~ x1 * rcs(x0, 4) + x2 + x3"
PLAIN = "Surv(time, status) ~ x0 + x1 + x2 + x3"
IMPUTATIONS = 20


def main():
    data = simulate(10_000, 4)
    fit = ss.coxph(FORMULA, data)
    fits = [ss.coxph(PLAIN, data.assign(x0=data.x0 + np.sin(k * data.x1))) for k in range(IMPUTATIONS)]
    in_rms = f"dd <- datadist(d); options(datadist = 'dd'); fit <- cph({FORMULA}, d); grid <- seq(-2, 2, len = 100)"
    in_mice = f"fits <- lapply(1:{IMPUTATIONS}, function(k) coxph({PLAIN}, transform(d, x0 = x0 + sin(k * x1))))"
    jobs = [
        (
            "`contrast`, 100 rows",
            lambda: fit.contrast({"x1": 1, "x0": np.linspace(-2, 2, 100)}, {"x1": 0}),
            ("rms", in_rms, "contrast(fit, list(x1 = 1, x0 = grid), list(x1 = 0, x0 = grid))"),
        ),
        ("`regression_table`, as text", lambda: str(ss.regression_table(fit)), ("rms", in_rms, "print(summary(fit))")),
        (f"`pool`, {IMPUTATIONS} fits", lambda: ss.pool(fits).table, ("mice", in_mice, "summary(pool(as.mira(fits)))")),
    ]
    print(machine())
    print("| job, on fits to 10,000 rows | survstat | R | ratio |\n|---|---|---|---|")
    for name, job, (package, setup, in_r) in jobs:
        ours = median_seconds(job)
        theirs = run_r(f"survival {package}", data, setup, in_r)[0] if r_version(package) else None
        cells = [f"{package}, {duration(theirs)}", f"{theirs / ours:.1f}x"] if theirs else ["", ""]
        print("|", " | ".join([name, duration(ours), *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
