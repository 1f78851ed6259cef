"""Times the tools of validation beside riskRegression and rms, from a frame to the result.

python tests/benchmarks/bench_validation.py [--million]
"""

import sys
import time

import numpy as np
from harness import duration, machine, median_seconds, peak_gigabytes, r_version, run_r, simulate

import survstat as ss

RIGHT = " + ".join(f"x{j}" for j in range(10))
FORMULA = f"Surv(time, status) ~ {RIGHT}"
TIMES = [3, 8]
SCORE = "Score(list(fit), Surv(time, status) ~ {}, d, times = c(3, 8), null.model = FALSE)"
ERRORS = "c(result$AUC$score$se, result$Brier$score$se)"


def errors(fit, data, censoring=None):
    tables = [score(fit, data, TIMES, se=True, censoring=censoring) for score in (ss.auc, ss.brier)]
    return np.concatenate([table["se"] for table in tables])


def corrected(fit, data):
    return ss.validate(ss.coxph, FORMULA, data, 100, verbose=None).table["corrected"].to_numpy()


# name, rows, our call, the peer, its call, what to compare, target
JOBS = [
    ("AUC and Brier, with errors", 10_000, errors, "riskRegression", SCORE.format(1), ERRORS, 10),
    (
        "the same, censoring ~ x0 + x1",
        2000,
        lambda fit, data: errors(fit, data, "~ x0 + x1"),
        "riskRegression",
        SCORE.format("x0 + x1"),
        ERRORS,
        2,
    ),
    (
        "validate, 100 resamples",
        10_000,
        corrected,
        "rms",
        f"validate(cph({FORMULA}, d, x = TRUE, y = TRUE), B = 100)",
        "c(result['Dxy', 5] / 2 + 0.5, result['Slope', 5])",
        10,
    ),
]


def beside_r():
    print("| job | rows | survstat | peer | its time | ratio | target | largest relative difference |")
    print("|---|---|---|---|---|---|---|---|")
    for name, n, job, package, call, report, target in JOBS:
        data = simulate(n, 10)
        fit = ss.coxph(FORMULA, data)
        ours = median_seconds(lambda job=job, fit=fit, data=data: job(fit, data))
        cells = ["not installed", "", "", "", ""]
        if version := r_version(package):
            theirs, numbers = run_r(f"survival {package}", data, f"fit <- coxph({FORMULA}, d, x = TRUE)", call, report)
            difference = np.abs(job(fit, data) / numbers - 1).max()
            cells = [
                f"{package} {version}",
                duration(theirs),
                f"{theirs / ours:.0f}x",
                f"{target}x",
                f"{difference:.1g}",
            ]
        print(f"| {name} | {n:,} | {duration(ours)} | {' | '.join(cells)} |", flush=True)


def on_a_million_rows():
    data = simulate(1_000_000, 10)
    fit = ss.coxph(FORMULA, data)
    jobs = {
        "AUC and Brier, with errors": lambda: errors(fit, data),
        "the same, censoring ~ x0 + x1": lambda: errors(fit, data, "~ x0 + x1"),
        "roc": lambda: ss.roc(fit, data, 8),
        "calibration, with its curve": lambda: ss.calibration(fit, data, 8).measures,
        "decision_curve": lambda: ss.decision_curve(fit, data, 8),
        "nomogram": lambda: ss.nomogram(fit, data, 8),
    }
    for name, job in jobs.items():
        start = time.perf_counter()
        job()
        print(f"{name}: {duration(time.perf_counter() - start)}, peak {peak_gigabytes():.2f} GB", flush=True)


if __name__ == "__main__":
    print(machine())
    on_a_million_rows() if "--million" in sys.argv else beside_r()
