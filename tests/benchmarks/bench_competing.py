"""Competing risks against R, from data frame to result with standard errors.

Words on the command line select the jobs whose names have them all. "alone" leaves out the peers.
"""

import sys

import numpy as np
import pandas as pd
from harness import duration, machine, median_seconds, r_version, run_r, simulate

import survstat as ss

SETUP = "d$cause <- factor(d$status); d$id <- seq_len(nrow(d)); x <- as.matrix(d[grep('^x', names(d))])"
TIMES = [2, 5, 10]


def crr(formula, data):
    fit = ss.crr(formula, data, cause=1)
    return np.append(fit.coef, fit.se)


def coxph(formula, data):
    fit = ss.coxph(formula, data)
    return np.append(fit.coef, fit.se)


def survfit(_, data):
    return ss.survfit("Surv(time, cause) ~ arm", data).summary(TIMES).table["std_err"]


def survdiff(_, data):
    return ss.survdiff("Surv(time, cause) ~ arm", data).chisq


# Each job's package, R call, and R's numbers to compare.
PEERS = {
    crr: ("cmprsk", "crr(d$time, d$status, x)", "c(result$coef, sqrt(diag(result$var)))"),
    coxph: ("survival", "coxph({formula}, d, id = id)", "c(coef(result), sqrt(diag(vcov(result))))"),
    survfit: ("survival", "summary(survfit(Surv(time, cause) ~ arm, d), times = c(2, 5, 10))", "result$std.err"),
    survdiff: ("cmprsk", "cuminc(d$time, d$status, d$arm)", "result$Tests[, 1]"),
}
JOBS = [  # the rows, the columns, the target ratio, and whether R finishes in reasonable time
    (crr, 5000, 10, "200x", True),
    (crr, 1_000_000, 20, "", False),
    (coxph, 20_000, 10, "", True),
    (coxph, 1_000_000, 20, "", False),
    (survfit, 10_000, 1, "", True),
    (survfit, 1_000_000, 1, "", False),
    (survdiff, 100_000, 1, "", True),
]


def with_causes(n, p):
    """The harness's data, in which an event is of cause 2 the more often the larger x0 is."""
    data, rng = simulate(n, p), np.random.default_rng(1)
    data["status"] *= 1 + (data["x0"] + rng.logistic(size=n) > 0)
    return data.assign(cause=pd.Categorical(data["status"]), arm=rng.integers(3, size=n))


def main(words):
    print(machine(), end="\n\n")
    print("| job | survstat | peer | ratio | target | largest difference |\n|---|---|---|---|---|---|")
    for job, n, p, target, compared in JOBS:
        name = f"{job.__name__} {n:,}" + f" x {p}" * (p > 1)
        if not set(words) - {"alone"} <= set(name.split()):
            continue
        data, formula = with_causes(n, p), "Surv(time, cause) ~ " + " + ".join(f"x{j}" for j in range(p))
        ours, cells = (
            median_seconds(lambda job=job, formula=formula, data=data: job(formula, data)),
            ["", "", target, ""],
        )
        package, call, report = PEERS[job]
        if compared and "alone" not in words:
            if r_version(package):
                seconds, numbers = run_r(package, data, SETUP, call.format(formula=formula), report)
                gap = np.abs(np.asarray(job(formula, data)) - numbers).max()
                cells = [f"R {package}, {duration(seconds)}", f"{seconds / ours:.0f}x", target, f"{gap:.1e}"]
            else:
                print(f"R {package} is not installed, and is skipped", file=sys.stderr)
        print("|", " | ".join([name, duration(ours), *cells]), "|", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
