"""survfit and survdiff against the fastest of their peers, from a data frame to the result.

    python tests/benchmarks/bench_survfit.py [words that a job's name must have] [--alone] [--only=peer,peer]

R is found through RSCRIPT, and the Python peers through PEER_PYTHON. `--alone` times survstat only.
"""

import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from harness import at_visits, duration, machine, median_seconds, python_version, r_version, run_python, run_r, simulate

import survstat as ss

TARGET = 2
AT = 12  # the time at which the first group's curve is compared
RIGHT, DELAYED, INTERVAL = "Surv(time, status)", "Surv(entry, time, status)", "Surv(t1, t2, type='interval2')"
SETUP = {
    "lifelines": "from lifelines import KaplanMeierFitter as KM, statistics",
    "scikit-survival": "from sksurv import compare, nonparametric as sk, util",
    "statsmodels": "from statsmodels.duration import survfunc as sm",
    "survival": "import survival",
}


class Job(NamedTuple):
    name: str
    data: Callable
    response: str = RIGHT
    right: str = "1"
    weights: bool = False
    test: bool = False
    skip: tuple = ()  # peers that would take minutes


def rows(n, tied=True, groups=3):
    d, rng = simulate(n, 1), np.random.default_rng(1)
    d["time"] = np.ceil(d["time"] * 30) / 30 if tied else d["time"]
    entry = np.floor(d["time"] * rng.random(n) * (rng.random(n) < 0.5) * 29) / 30
    return d.assign(entry=entry, g=rng.integers(groups, size=n), s=rng.integers(100, size=n), w=rng.integers(1, 5, n))


def lung():
    d = ss.datasets.load("lung")
    return d[["time"]].assign(status=d["status"] - 1, g=d["sex"] - 1)


JOBS = [
    Job("survfit 1,000,000 rows, tied", lambda: rows(1_000_000)),
    Job("survfit 1,000,000 rows, untied", lambda: rows(1_000_000, False)),
    Job("survfit 1,000,000 rows, 3 groups", lambda: rows(1_000_000), right="g"),
    Job("survfit 1,000,000 rows, weights", lambda: rows(1_000_000), weights=True),
    Job("survfit 1,000,000 rows, delayed entry", lambda: rows(1_000_000), DELAYED, skip=("statsmodels",)),
    Job("survfit 200,000 rows, 10,000 groups", lambda: rows(200_000, groups=10_000), right="g", skip=("lifelines",)),
    Job("survfit lung", lung, right="g"),
    Job("Turnbull 300 rows", lambda: at_visits(simulate(300, 1)), INTERVAL),
    Job("Turnbull 2,000 rows", lambda: at_visits(simulate(2000, 1)), INTERVAL, skip=("lifelines",)),
    Job("Turnbull 1,000,000 rows", lambda: at_visits(simulate(1_000_000, 1)), INTERVAL, skip=("R", *SETUP)),
    Job("survdiff 1,000,000 rows, 3 groups", lambda: rows(1_000_000), right="g", test=True),
    Job("survdiff 1,000,000 rows, 100 strata", lambda: rows(1_000_000), right="g + strata(s)", test=True),
    Job("survdiff 100,000 rows, untied, 50 groups", lambda: rows(100_000, False, 50), right="g", test=True),
    Job("survdiff lung", lung, right="g", test=True),
]


def peers(job, formula):
    """For each peer that can do the job: its call, and the number to compare."""
    if job.test:
        strata = "strata" in job.right
        calls = {
            "R": (f"survdiff({formula}, d)", "result$chisq"),
            "survival": (f"survival.survdiff({formula!r}, d)", "result.chisq"),
            "statsmodels": (f"sm.survdiff(d.time, d.status, d.g, strata={'d.s' if strata else None})", "result[0]"),
        }
        if not strata:
            calls["lifelines"] = "statistics.multivariate_logrank_test(d.time, d.g, d.status)", "result.test_statistic"
            calls["scikit-survival"] = (
                "compare.compare_survival(util.Surv.from_arrays(d.status, d.time), d.g)",
                "result[0]",
            )
        return calls
    w, quoted = "w" if job.weights else None, formula.replace("'", '"')
    calls = {
        "R": (f"survfit({formula}, d, weights={w or 'NULL'})", f"result$surv[which(result$time > {AT})[1] - 1]"),
        "survival": (
            f"survival.survfit({quoted!r}, d, weights={'d.w' if w else None})",
            f"result.surv[np.argmax(np.array(result.time) > {AT}) - 1]",
        ),
    }
    if job.response == INTERVAL:
        fit = "KM().fit_interval_censoring(d.t1.fillna(0), d.t2.fillna(np.inf))"
        return calls | {"lifelines": (fit, f"result.survival_function_.loc[:{AT}].iloc[-1].mean()")}
    each = "for d in [d]" if job.right == "1" else "for _, d in d.groupby('g')"
    entry, weights = "d.entry" if job.response == DELAYED else None, "d.w" if w else None
    calls["lifelines"] = (
        f"[KM().fit(d.time, d.status, entry={entry}, weights={weights}) {each}]",
        f"result[0].predict({AT})",
    )
    calls["statsmodels"] = (
        f"[sm.SurvfuncRight(d.time, d.status, entry={entry}, freq_weights={weights}) {each}]",
        f"result[0].surv_prob[result[0].surv_times <= {AT}][-1]",
    )
    if not w:
        calls["scikit-survival"] = (
            f"[sk.kaplan_meier_estimator(d.status == 1, d.time, {entry}, conf_type='log-log') {each}]",
            f"result[0][1][result[0][0] <= {AT}][-1]",
        )
    return calls


def run(job, installed):
    data, formula = job.data(), f"{job.response} ~ {job.right}"

    def ours():
        return (ss.survdiff if job.test else ss.survfit)(formula, data, weights="w" if job.weights else None)

    seconds, timed = median_seconds(ours), {}
    value = ours().chisq if job.test else ours().curves({"g": [0]}).survival(AT).item()
    for peer, (call, report) in peers(job, formula).items():
        if peer in installed and peer not in job.skip:
            used = data[[name for name in data if name != "x0"]]
            timed[peer] = (
                run_r("survival", used, "", call, report)
                if peer == "R"
                else run_python(used, SETUP[peer], call, report)
            )
    cells, order = [""] * 5, sorted(timed, key=lambda peer: timed[peer][0])
    if order:
        theirs, (number,) = timed[order[0]]
        others = ", ".join(f"{peer} {duration(timed[peer][0])}" for peer in order[1:])
        cells = [
            f"{order[0]} {duration(theirs)}",
            f"{theirs / seconds:.1f}x",
            f"{TARGET}x",
            f"{abs(number - value):.0e}",
            others,
        ]
    print("|", " | ".join([job.name, duration(seconds), *cells]), "|", flush=True)


def main(words):
    print(machine())
    only = [peer for word in words if word.startswith("--only=") for peer in word[7:].split(",")]
    asked = [] if "--alone" in words else only or ["R", *SETUP]
    versions = {peer: r_version("survival") if peer == "R" else python_version(peer) for peer in asked}
    for peer, version in versions.items():
        print(f"{peer} {version}" if version else f"Skipping {peer}: it is not installed.")
    print(
        "\n| job | survstat | fastest peer | ratio | target | difference | other peers |\n|---|--:|--:|--:|--:|--:|---|"
    )
    for job in JOBS:
        if all(word in job.name for word in words if not word.startswith("--")):
            run(job, [peer for peer in versions if versions[peer]])


if __name__ == "__main__":
    main(sys.argv[1:])
