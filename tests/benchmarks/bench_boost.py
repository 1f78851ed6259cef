"""Time survboost beside XGBoost and scikit-survival. Words on the command line select jobs.

Each side fits 100 rounds at a learning rate of 0.1, and is scored by Harrell's C on new rows. The jobs named "default"
have no peer: they choose their rounds by validation.
"""

import sys
import time

from harness import duration, machine, median_seconds, peak_gigabytes, python_version, run_python, simulate

import survstat as ss

FORMULA, NEW = "Surv(time, status) ~ .", 20_000
SPLIT = f"new, d = d.iloc[-{NEW}:, 2:], d[:-{NEW}]\n"
PLAIN = {"splits": "best", "colsample": 1, "ridge": 1, "trend": False}


def xgboost(threads):
    options = {"objective": "survival:cox", "max_depth": 3, "eta": 0.1, "tree_method": "hist", "nthread": threads}
    matrix = f"xgb.QuantileDMatrix(d.iloc[:, 2:], d.time.where(d.status == 1, -d.time), nthread={threads})"
    return "import xgboost as xgb", f"xgb.train({options}, {matrix}, 100)", "result.inplace_predict(new)"


SKSURV = (
    "from sksurv.ensemble import ComponentwiseGradientBoostingSurvivalAnalysis as Boost\nfrom sksurv.util import Surv",
    "Boost(n_estimators=100).fit(d.iloc[:, 2:], Surv.from_arrays(d.status == 1, d.time))",
    "result.predict(new)",
)
JOBS = [
    ("Cox trees, all threads", 100_000, {}, "xgboost", xgboost(0)),
    ("Cox trees, one thread", 100_000, {"n_jobs": 1}, "xgboost", xgboost(1)),
    ("plain Cox trees, all threads", 100_000, PLAIN, "xgboost", xgboost(0)),
    ("plain Cox trees, one thread", 100_000, PLAIN | {"n_jobs": 1}, "xgboost", xgboost(1)),
    ("small Cox trees, one thread", 2000, {"n_jobs": 1}, "xgboost", xgboost(1)),
    ("componentwise", 5000, {"learner": "linear"}, "scikit-survival", SKSURV),
]


def main(words):
    print(machine() + "\n\n| job | survstat | peer | ratio | C: ours, theirs |\n|---|---|---|---|---|")
    for name, n, options, peer, (setup, job, report) in JOBS:
        if not all(word in f"{name}, {n:,}" for word in words):
            continue
        data = simulate(n + NEW, 20)
        train, new = data[:n], data[n:]

        def ours(train=train, options=options):
            return ss.survboost(
                FORMULA, train, "cox", n_rounds=100, learning_rate=0.1, max_depth=3, verbose=None, **options
            )

        seconds, c = median_seconds(ours), f"{ss.concordance(ours(), new).c:.4f}"
        cells = f"{peer} is not installed | | {c}"
        if version := python_version(peer) or python_version(peer + "-cpu"):
            theirs, risk = run_python(data, SPLIT + setup, job, report)
            their_c = ss.concordance(ss.Surv(new.time, new.status), risk).c
            cells = f"{peer} {version}: {duration(theirs)} | {theirs / seconds:.3g}x | {c}, {their_c:.4f}"
        print(f"| {name}, {n:,} x 20 | {duration(seconds)} | {cells} |", flush=True)
    for n in (200, 2000, 20_000, 200_000):
        if all(word in f"default, {n:,} x" for word in words):
            data, start = simulate(n + NEW, 20), time.perf_counter()
            fit = ss.survboost(FORMULA, data[:n], verbose=None)
            taken = f"{duration(time.perf_counter() - start)}, {fit.n_rounds} rounds, {peak_gigabytes():.2f} GB"
            print(f"| default, {n:,} x 20 | {taken} | | | {ss.concordance(fit, data[n:]).c:.4f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
