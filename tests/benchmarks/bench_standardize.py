"""`standardize` against riskRegression's `ate`, from a data frame to the fit's risk differences and errors.

Words on the command line select the jobs whose names have them all. "alone" leaves out the peer.
"""

import sys

import numpy as np
import pandas as pd
from harness import duration, machine, median_seconds, peak_gigabytes, r_version, run_r, simulate

import survstat as ss

TIMES = [2, 5, 10]
RIGHT = "arm + x0 + x1 + x2 + x3"
R_FITS = {
    "coxph": f"coxph(Surv(time, status) ~ {RIGHT}, d, x = TRUE)",
    "causes": f"CSC(Hist(time, code) ~ {RIGHT}, d)",
}
ATE = "ate({}, data = d, treatment = 'arm', times = c(2, 5, 10), cause = 1, verbose = FALSE)"
JOBS = [  # the model, the rows, tau, the target ratio, and whether R finishes in reasonable time
    ("coxph", 500, None, "", True),
    ("coxph", 10_000, None, "20x", True),
    ("coxph", 10_000, 10, "", False),
    ("causes", 500, None, "", True),
    ("causes", 2000, None, "", True),
    ("causes", 100_000, None, "", False),
    ("coxph", 1_000_000, None, "", False),
]


def cohort(n):
    """The harness's data, with a treatment that depends on x0, and two causes."""
    data = simulate(n, 4)
    rng = np.random.default_rng(1)
    data["arm"] = np.where(data["x0"] + rng.logistic(size=n) > 0, "treated", "control")
    data["code"] = data["status"] * rng.integers(1, 3, n)
    return data.assign(cause=pd.Categorical(data["code"]))


def main(words):
    print(machine(), end="\n\n")
    print("| job | survstat | peer | ratio | target | largest difference | errors, ours / the peer's |")
    print("|---|---|---|---|---|---|---|")
    for model, n, tau, target, compared in JOBS:
        name = f"{model} {n:,}" + " with rmst" * (tau is not None)
        if not set(words) - {"alone"} <= set(name.split()):
            continue
        data = cohort(n)
        cause = 1 if model == "causes" else None

        def job(data=data, tau=tau, cause=cause):
            fit = ss.coxph(f"Surv(time, {'cause' if cause else 'status'}) ~ {RIGHT}", data)
            return ss.standardize(fit, data, "arm", TIMES, tau, cause=cause).contrasts

        ours = median_seconds(job)
        cells = ["", "", target, "", ""]
        if compared and "alone" not in words and r_version("riskRegression"):
            setup = "d$arm <- factor(d$arm)"
            report = "c(result$diffRisk$estimate, result$diffRisk$se)"
            seconds, numbers = run_r("survival prodlim riskRegression", data, setup, ATE.format(R_FITS[model]), report)
            found = job()
            gap = np.abs(found["difference"] - numbers[:3]).max()
            ratios = found["se"] / numbers[3:]
            cells = [f"R riskRegression, {duration(seconds)}", f"{seconds / ours:.0f}x", target, f"{gap:.1e}"]
            cells.append(f"{ratios.min():.3f} to {ratios.max():.3f}")
        print("|", " | ".join([name, duration(ours), *cells]), "|", flush=True)
    print(f"\nPeak memory: {peak_gigabytes():.2f} GB")


if __name__ == "__main__":
    main(sys.argv[1:])
