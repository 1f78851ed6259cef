"""Time survboost beside XGBoost, each stopping early by itself. Words on the command line select jobs.

XGBoost boosts the Cox loss with trees of depth 4 at a rate of 0.1, until 30 rounds bring no gain on a held-out tenth.
survboost has its defaults: with the same loss, and then with its own, whose effects may change with time. Both have
one thread, or with the word "threads", all. A time counts only if Harrell's C on new rows reaches XGBoost's.
"""

import sys

import numpy as np
from bench_boost import FORMULA, NEW, SPLIT
from harness import duration, machine, median_seconds, python_version, run_python, simulate

import survstat as ss

SETUP = """
import xgboost as xgb
def boost(threads):
    x, y, held = d.iloc[:, 2:], d.time.where(d.status == 1, -d.time), len(d) // 10
    train = xgb.QuantileDMatrix(x[held:], y[held:], nthread=threads)
    watched = [(xgb.QuantileDMatrix(x[:held], y[:held], ref=train, nthread=threads), "held")]
    options = {"objective": "survival:cox", "max_depth": 4, "eta": 0.1, "tree_method": "hist", "nthread": threads}
    return xgb.train(options, train, 5000, evals=watched, early_stopping_rounds=30, verbose_eval=False)
"""
RISK = "result.inplace_predict(new, iteration_range=(0, result.best_iteration + 1))"
# Log hazard ratios. None stands for that of `simulate`, which is linear in all 20 columns.
TRUTHS = {
    "linear": None,
    "curved": lambda d: np.sin(2 * d.x0) + 0.7 * d.x1 * d.x2 + 0.5 * d.x3.abs() + 0.5 * (d.x4 > 0.5) + 0.3 * d.x5,
    "stepped": lambda d: (d.x0 > 0) * (d.x1 > 0) + 0.4 * d.x2**2 * (d.x3 > 0) + 0.5 * np.tanh(d.x4 * d.x5),
}


def with_truth(n, truth):
    data = simulate(n, 20)
    if truth is None:
        return data
    random = np.random.default_rng(1)
    risk = truth(data)
    true = 10 * (random.exponential(size=n) / np.exp(risk - risk.mean())) ** (1 / 1.5)
    stop = random.exponential(30, n)
    return data.assign(time=np.minimum(true, stop), status=(true <= stop).astype(int))


def main(words):
    n_jobs = None if "threads" in words else 1
    version = python_version("xgboost") or python_version("xgboost-cpu")
    if not version:
        sys.exit("XGBoost is not installed: set PEER_PYTHON")
    print(f"{machine()}, XGBoost {version}; each cell is the time, its ratio and C\n")
    print('| job | XGBoost | survboost(loss="cox") | survboost() |\n|---|--:|--:|--:|')
    for n in (20_000, 200_000):
        for name, truth in TRUTHS.items():
            job = f"{name}, {n:,} x 20"
            if not all(word in job or word == "threads" for word in words):
                continue
            data = with_truth(n + NEW, truth)
            train, new = data[:n], data[n:]
            theirs, risk = run_python(data, SPLIT + SETUP, f"boost({n_jobs or 0})", RISK)
            cells = [f"{duration(theirs)}, {ss.concordance(ss.Surv(new.time, new.status), risk).c:.4f}"]
            for loss in ("cox", None):
                fits = []

                def ours(train=train, loss=loss, fits=fits):
                    fits[:] = [ss.survboost(FORMULA, train, loss, verbose=None, n_jobs=n_jobs)]

                seconds = median_seconds(ours)
                cells.append(f"{duration(seconds)}, {theirs / seconds:.2g}x, {ss.concordance(fits[0], new).c:.4f}")
            print(f"| {job} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
