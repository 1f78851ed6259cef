"""Time survsvm beside scikit-survival on the same objective. Words on the command line select jobs.

"headline" selects the two large ones. With --sizes it times each step on inputs of many shapes instead, with no peer.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from harness import at_visits, duration, machine, median_seconds, peak_gigabytes, python_version, run_python, simulate
from scipy.spatial.distance import cdist

import survstat as ss
from survstat._util.threads import ThreadPool
from survstat.losses.hinge import PairHinge

FORMULA = "Surv(time, status) ~ ."
JOBS = [("linear", 200, "2x"), ("linear", 20_000, "5x"), ("rbf", 200, "2x"), ("rbf", 2000, "5x")]
SETUP = """
from sksurv.svm import FastKernelSurvivalSVM, FastSurvivalSVM
from sksurv.util import Surv
def fit(model): return model.fit(d.iloc[:, 2:], Surv.from_arrays(d["status"] == 1, d["time"]))
"""


def beside_peer(kernel, n, target, has_peer):
    """The peer has its defaults, and C and gamma are set to give its objective."""
    data = simulate(n, 20)
    pairs = PairHinge(ss.Surv(data["time"], data["status"]), np.ones(n), None, ThreadPool(1))
    options = {"C": pairs.pairs / data["status"].sum()} | ({} if kernel == "linear" else {"gamma": 1 / 20})

    def job():
        return ss.survsvm(FORMULA, data, kernel=kernel, standardize=False, verbose=None, **options)

    fit, seconds, x = job(), median_seconds(job), data.iloc[:, 2:].to_numpy()
    peer = ratio = excess = ""
    if has_peer:
        model = "FastSurvivalSVM(" if kernel == "linear" else "FastKernelSurvivalSVM(kernel='rbf', "
        theirs, coef = run_python(data, SETUP, f"fit({model}random_state=0))", "result.coef_")
        scores = (x if kernel == "linear" else np.exp(-cdist(x, x, "sqeuclidean") / 20)) @ coef
        objective = coef @ (coef if kernel == "linear" else scores) / 2 + pairs(scores).value
        peer, ratio, excess = duration(theirs), f"{theirs / seconds:.1f}x", f"{objective / fit.objective - 1:.0e}"
    print(f"| {kernel}, {n:,} x 20 | {duration(seconds)} | {peer} | {ratio} | {target} | {excess} |", flush=True)


def shapes(n):
    data, rng = simulate(n, 20, seed=1), np.random.default_rng(1)
    yield "plain", FORMULA, data, {}
    cut = data["time"].quantile(0.07)
    yield (
        "95% censored",
        FORMULA,
        data.assign(time=data.time.clip(upper=cut), status=data.status * (data.time < cut)),
        {},
    )
    yield "200 levels", FORMULA, data.assign(site=pd.Categorical(rng.integers(200, size=n))), {}
    yield "badly scaled", FORMULA, data.assign(x1=1e6 * data.x0 + data.x1, x2=1e-6 * data.x2), {}
    yield "weights", FORMULA, data, {"weights": rng.uniform(0.2, 3, n)}
    yield "intervals", "Surv(t1, t2, type='interval2') ~ .", at_visits(data), {}


def clocked(job, *arguments, **options):
    start, result = time.perf_counter(), job(*arguments, **options)
    return result, duration(time.perf_counter() - start)


def sizes(words):
    print("\n| job | fit | steps | summary | median times | evaluate | save |\n|---|---|---|---|---|---|---|")
    for n in (200, 20_000, 200_000):
        for shape, formula, data, options in shapes(n):
            for loss, kernel in (("rank", "linear"), ("svcr", "linear"), ("rank", "rbf"), ("svcr", "rbf")):
                name = f"{loss}, {kernel}, {n:,} x 20, {shape}"
                if all(word in name for word in words):
                    fit, fitting = clocked(ss.survsvm, formula, data, loss, kernel, verbose=None, **options)
                    with tempfile.TemporaryDirectory() as folder:
                        uses = [fit.summary], [fit.predict, data, "median_time"], [ss.evaluate, fit, data]
                        taken = [clocked(*use)[1] for use in (*uses, [fit.save, Path(folder, "fit")])]
                    print(f"| {name} | {fitting} | {fit.iterations} | {' | '.join(taken)} |", flush=True)
    print(f"\nPeak memory: {peak_gigabytes():.2f} GB")


def main(words):
    version = python_version("scikit-survival")
    print(
        f"{machine()}; " + (f"scikit-survival {version}" if version else "scikit-survival is missing, so it is skipped")
    )
    if "--sizes" in words:
        return sizes([word for word in words if word != "--sizes"])
    print("\n| job | survstat | scikit-survival | ratio | target | its objective over ours, less 1 |")
    print("|---|--:|--:|--:|--:|--:|")
    for kernel, n, target in JOBS:
        if all(word in f"{kernel}, {n:,} x 20" + " headline" * (n > 200) for word in words):
            beside_peer(kernel, n, target, version is not None)


if __name__ == "__main__":
    main(sys.argv[1:])
