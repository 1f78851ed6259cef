"""Time survforest and survtree beside scikit-survival, ranger and rpart. Words on the command line select jobs.

The peers' forests take minutes. The jobs named "large" have no peer: run one at a time for its peak memory.
"headline" selects the forests on 5,000 rows, and the large one on 200,000 untied rows.
"""

import sys
import time

import numpy as np
import pandas as pd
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

FORMULA, NEW = "Surv(time, status) ~ .", 1000
PYTHON = f"""
from sksurv.ensemble import RandomSurvivalForest
from sksurv.tree import SurvivalTree
from sksurv.util import Surv
x = d.iloc[:, 2:]; new, x, d = x[-{NEW}:], x[:-{NEW}], d[:-{NEW}]
y = Surv.from_arrays(d["status"] == 1, d["time"])
"""
R = f"set.seed(1); new <- tail(d, {NEW}); d <- head(d, -{NEW})"
THEIR_FOREST = "RandomSurvivalForest(100, min_samples_leaf=15, n_jobs=-1, random_state=0).fit(x, y)"
RANGER = f"ranger({FORMULA}, d, num.trees = 100, min.bucket = 15, seed = 1, verbose = FALSE)"

PRUNED = f"{{fit <- rpart({FORMULA}, d); prune(fit, fit$cptable[which.min(fit$cptable[, 'xerror']), 'CP'])}}"


def forest(data):
    return ss.survforest(FORMULA, data, n_trees=100, min_leaf=15, verbose=None)


def tree(data):
    return ss.survtree(FORMULA, data, min_leaf=100, verbose=None)


def pruned_tree(data):
    return ss.survtree(FORMULA, data, verbose=None)


def python(job, setup="", report="result.predict(new)"):
    return "scikit-survival", python_version, lambda data: run_python(data, PYTHON + setup, job, report)


def r(package, job, report):
    return package, r_version, lambda data: run_r(f"survival {package}", data, R, job, report)


JOBS = [
    *(("forest", n, forest, python(THEIR_FOREST)) for n in (200, 2000, 5000)),
    *(("forest", n, forest, r("ranger", RANGER, "rowSums(predict(result, new)$chf)")) for n in (200, 2000, 5000)),
    ("predict", 2000, forest, python("fit.predict(new)", f"fit = {THEIR_FOREST}", "result")),
    ("tree", 5000, tree, python("SurvivalTree(min_samples_leaf=100).fit(x, y)")),
    *(("pruned tree", n, pruned_tree, r("rpart", PRUNED, "predict(result, new)")) for n in (200, 20_000)),
]


def beside_peer(job, n, fitter, peer, run):
    data = simulate(n + NEW, 20)
    train, new = data[:n], data[n:]
    fit, y = fitter(train), ss.Surv(new["time"], new["status"])
    ours = median_seconds(lambda: fit.predict(new, "risk") if job == "predict" else fitter(train))
    theirs, risk = run(data)
    scores = f"{ss.concordance(fit, new).c:.3f} | {ss.concordance(y, risk).c:.3f}"
    print(f"| {job}, {n:,} rows | {duration(ours)} | {peer} {duration(theirs)} | {theirs / ours:.1f}x | {scores} |")


def awkward(data, kind):
    random, n = np.random.default_rng(0), len(data)
    if kind == "95% censored":
        stop = random.exponential(0.9, n)
        return data.assign(time=np.minimum(data["time"], stop), status=data["status"] * (data["time"] < stop))
    if kind == "200 levels":
        return data.assign(x0=pd.Categorical(random.permutation(200)[pd.qcut(data["x0"], 200, labels=False)]))
    return data


def large(name, n, kind):
    data, seconds = awkward(simulate(n, 20), kind), []

    def clock(job):
        start, result = time.perf_counter(), job()
        seconds.append(duration(time.perf_counter() - start))
        return result

    fit = clock(lambda: ss.survforest(FORMULA, data, verbose=None))
    clock(lambda: fit.predict(data, "risk"))
    clock(lambda: fit.curves(data).survival([5, 10]))
    print(f"| {name} | fit {seconds[0]} | risk {seconds[1]} | curves {seconds[2]} | {peak_gigabytes():.2f} GB |")


def main(words):
    print(machine())
    print("\n| job | survstat | peer | ratio | our concordance | theirs |\n|---|---|---|---|---|---|")
    for job, n, fitter, (peer, version, run) in JOBS:
        if all(word in f"{job} {n:,} {peer}" + " headline" * ((job, n) == ("forest", 5000)) for word in words):
            if version(peer):
                beside_peer(job, n, fitter, peer, run)
            else:
                print(f"{peer} is not installed, so {job} is skipped")
    for n in (20_000, 200_000):
        for kind in ("untied", "95% censored", "200 levels"):
            name = f"large, {kind}, {n:,} rows"
            if all(word in name + " headline" * ((kind, n) == ("untied", 200_000)) for word in words):
                large(name, n, kind)


if __name__ == "__main__":
    main(sys.argv[1:])
