"""Times coxph beside its peers, from data frame to coefficients and standard errors, all at their defaults.

    python tests/benchmarks/bench_coxph.py [words in the names of the jobs to run]
    python tests/benchmarks/bench_coxph.py --all-peers [words]    # also the slow peers on the large jobs
    python tests/benchmarks/bench_coxph.py --scaling              # growth with the rows, and memory

Set RSCRIPT and PEER_PYTHON if the peers are installed elsewhere. A peer that is not installed is skipped.
"""

import sys
import time
import tracemalloc
from functools import partial

import numpy as np
from harness import duration, machine, median_seconds, python_version, r_version, run_python, run_r, simulate

import survstat as ss

ALL = "Surv(time, status) ~ ."
COLUMNS = "x = d.drop(columns=['time', 'status'])"
PYTHON_PEERS = {  # setup, job, coefficients
    "survival": ("import survival", "survival.coxph(formula, d)", "result.coefficients"),
    "lifelines": ("import lifelines", "lifelines.CoxPHFitter().fit(d, 'time', 'status')", "result.params_"),
    "scikit-survival": (
        f"from sksurv.linear_model import CoxPHSurvivalAnalysis as Cox; from sksurv.util import Surv; {COLUMNS}",
        "Cox(ties='efron').fit(x, Surv.from_arrays(d.status == 1, d.time))",
        "result.coef_",
    ),
    "statsmodels": (
        f"from statsmodels.duration.hazard_regression import PHReg; {COLUMNS}",
        "PHReg(d.time, x, d.status, ties='efron').fit()",
        "result.params",
    ),
}


def lung():
    d = ss.datasets.load("lung")[["time", "status", "age", "sex", "ph.ecog"]].dropna()
    return d.assign(status=d["status"] - 1)


JOBS = {  # data, and the least ratio to each peer
    "`lung`": (lung, {"R": 2}),
    "100,000 x 20": (partial(simulate, 100_000, 20), 3),
    "1,000,000 x 20": (partial(simulate, 1_000_000, 20), 5),
    "20,000 x 200": (partial(simulate, 20_000, 200), 10),
}


def time_peer(peer, data, formula):
    if peer == "R":
        return run_r("survival", data, "", f"coxph({formula}, d)", "coef(result)")
    setup, job, report = PYTHON_PEERS[peer]
    return run_python(data, f"{setup}; formula = {formula!r}", job, report)


def compare(words, all_peers):
    versions = {"R": r_version("survival")} | {peer: python_version(peer) for peer in PYTHON_PEERS}
    print("; ".join(f"{peer} {version or 'is not installed: skipped'}" for peer, version in versions.items()))
    print("\n| job | survstat | peer | its time | ratio | target | largest difference, in standard errors |")
    print("|---|---|---|---|---|---|---|")
    for name, (make, target) in JOBS.items():
        if words and not any(word in name for word in words):
            continue
        data = make()
        formula = "Surv(time, status) ~ " + " + ".join(data.columns[2:])
        ours, fit = median_seconds(lambda: ss.coxph(formula, data).se), ss.coxph(formula, data)  # noqa: B023
        peers = list(versions) if all_peers else ["R", "survival"] if len(data) < 1000 else ["survival"]
        for peer in filter(versions.get, peers):
            theirs, coef = time_peer(peer, data, formula)
            least = target.get(peer) if isinstance(target, dict) else target
            cells = [
                name,
                duration(ours),
                peer,
                duration(theirs),
                f"{theirs / ours:.1f}x",
                f"{least}x" if least else "",
            ]
            print("|", " | ".join(cells), f"| {np.abs((fit.coef - coef) / fit.se).max():.0e} |", flush=True)
        if not any(map(versions.get, peers)):
            print(f"| {name} | {duration(ours)} | | | | | |")


def once(job):
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def scaling_jobs(n):
    d, rng = simulate(n, 20), np.random.default_rng(1)
    fit = ss.coxph(ALL, d)
    extra = {"start": d["time"] * rng.uniform(size=n), "g": rng.integers(10_000, size=n), "day": np.ceil(d["time"])}
    return {
        "untied times": lambda: ss.coxph(ALL, d),
        "heavily tied times": lambda: ss.coxph("Surv(day, status) ~ . - time", d, env=extra),
        "10,000 strata": lambda: ss.coxph(ALL + " + strata(g)", d, env=extra),
        "start-stop": lambda: ss.coxph("Surv(start, time, status) ~ .", d, env=extra),
        "robust, 10,000 clusters": lambda: ss.coxph(ALL + " + cluster(g)", d, env=extra),
        "`summary()`": fit.summary,
        **{f"{kind} residuals": partial(fit.residuals, kind) for kind in ("martingale", "dfbeta", "scaledsch")},
        "`cox_zph`": lambda: ss.cox_zph(fit),
        "`predict`": lambda: fit.predict(d),
        "median of every curve": lambda: fit.curves(d).median(),
        "bands of one curve": lambda: fit.curves(d[:1]).bands(np.arange(100)),
    }


def scaling():
    ss.coxph(ALL, lung()).summary()
    print("\n| job, 20 columns | 100,000 rows | 1,000,000 rows |\n|---|---|---|")
    small, large = scaling_jobs(100_000), scaling_jobs(1_000_000)
    for name in small:
        print(f"| {name} | {duration(once(small[name]))} | {duration(once(large[name]))} |", flush=True)
    print("\n| fit of 100,000 x 20 | peak memory / design matrix |\n|---|---|")
    for name in list(small)[:5]:
        tracemalloc.start()
        small[name]()
        print(f"| {name} | {tracemalloc.get_traced_memory()[1] / (8 * 100_000 * 20):.1f} |")
        tracemalloc.stop()


if __name__ == "__main__":
    print(machine())
    if "--scaling" in sys.argv:
        scaling()
    else:
        compare([word for word in sys.argv[1:] if word != "--all-peers"], "--all-peers" in sys.argv)
