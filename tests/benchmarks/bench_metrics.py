"""Times the metrics beside R's survival package and scikit-survival, from columns to result.

python tests/benchmarks/bench_metrics.py [words in the names of the jobs to run]
python tests/benchmarks/bench_metrics.py --million
"""

import sys
import time

import numpy as np
from harness import (
    duration,
    machine,
    median_seconds,
    peak_gigabytes,
    python_version,
    r_version,
    run_python,
    run_r,
    simulate,
)

import survstat as ss

SETUP = """
times = np.linspace(*np.quantile(d["time"], [0.02, 0.9]), 50)
risk = d["x0"].to_numpy()
survival = np.exp(-np.exp(risk)[:, None] * (times / 10) ** 1.5)
"""
SKSURV = """
from sksurv import metrics as m
from sksurv.util import Surv
Y = lambda: Surv.from_dataframe("status", "time", d)
"""
R_C = "concordance(Surv(time, status) ~ x0, d, reverse = TRUE{})"

# name, rows, our call, peer, its call, what to compare, target
JOBS = [
    (
        "Harrell's C with its SE",
        1_000_000,
        lambda y, v: ss.concordance(y, v["risk"]).se,
        "R",
        R_C.format(""),
        "sqrt(result$var)",
        10,
    ),
    (
        "Harrell's C with its SE",
        200,
        lambda y, v: ss.concordance(y, v["risk"]).se,
        "R",
        R_C.format(""),
        "sqrt(result$var)",
        2,
    ),
    (
        "Uno's C",
        20_000,
        lambda y, v: ss.concordance(y, v["risk"], "uno", 20).c,
        "scikit-survival",
        "m.concordance_index_ipcw(y := Y(), y, risk, 20)",
        "result[0]",
        50,
    ),
    (
        "Uno's C",
        20_000,
        lambda y, v: ss.concordance(y, v["risk"], "uno", 20).c,
        "R",
        R_C.format(', timewt = "n/G2", ymax = 20'),
        "result$concordance",
        2,
    ),
    (
        "AUC at 50 times",
        20_000,
        lambda y, v: ss.auc(y, v["risk"], v["times"]),
        "scikit-survival",
        "m.cumulative_dynamic_auc(y := Y(), y, risk, times)",
        "result[0]",
        10,
    ),
    (
        "AUC at 50 times, changing risks",
        20_000,
        lambda y, v: ss.auc(y, -v["survival"], v["times"]),
        "scikit-survival",
        "m.cumulative_dynamic_auc(y := Y(), y, -survival, times)",
        "result[0]",
        2,
    ),
    (
        "Brier score at 50 times",
        20_000,
        lambda y, v: ss.brier(y, v["survival"], v["times"]),
        "scikit-survival",
        "m.brier_score(y := Y(), y, survival, times)",
        "result[1]",
        5,
    ),
    (
        "Brier score at 50 times",
        200,
        lambda y, v: ss.brier(y, v["survival"], v["times"]),
        "scikit-survival",
        "m.brier_score(y := Y(), y, survival, times)",
        "result[1]",
        2,
    ),
]


def run(name, n, ours, peer, theirs, report, target):
    d, cells = simulate(n, 1), ["", "", "", ""]
    times, risk = np.linspace(*np.quantile(d["time"], [0.02, 0.9]), 50), d["x0"].to_numpy()
    values = {"times": times, "risk": risk, "survival": np.exp(-np.exp(risk[:20_000, None]) * (times / 10) ** 1.5)}
    seconds = median_seconds(lambda: ours(ss.Surv(d["time"], d["status"]), values))
    if r_version("survival") if peer == "R" else python_version(peer):
        other, numbers = (
            run_r("survival", d, "", theirs, report) if peer == "R" else run_python(d, SKSURV + SETUP, theirs, report)
        )
        gap = np.abs(np.asarray(ours(ss.Surv(d["time"], d["status"]), values)) - numbers).max()
        cells = [f"{peer}, {duration(other)}", f"{other / seconds:,.1f}x", f"{target}x", f"{gap:.0e}"]
    else:
        cells[0] = f"skipped: {peer} is not installed"
    print("|", " | ".join([f"{name}, {n:,} rows", duration(seconds), *cells]), "|", flush=True)


def million():
    d = simulate(1_000_000, 20)
    for fitter in (ss.coxph, ss.survreg, ss.mtlr):
        fit, start = fitter("Surv(time, status) ~ .", d[:10_000]), time.perf_counter()
        ss.evaluate(fit, d)
        print(f"evaluate {fitter.__name__} on 1,000,000 x 20: {duration(time.perf_counter() - start)}", flush=True)
    print(f"peak memory of the process, data included: {peak_gigabytes():.2f} GB")


if __name__ == "__main__":
    print(machine())
    if sys.argv[1:] == ["--million"]:
        million()
    else:
        print("\n| job | survstat | peer | ratio | target | largest difference |\n|---|--:|--:|--:|--:|--:|")
        for job in JOBS:
            if all(word in job[0] for word in sys.argv[1:]):
                run(*job)
