"""Time `explain` on a forest beside shap over scikit-survival's forest, and measure the error of both.

Each side explains the chance of an event by one time, with 100 trees, 100 background rows and its default settings,
once it has compiled. shap takes seconds for each row, one after another, so it is timed on a few and scaled to 100.
"""

import subprocess
import sys

import numpy as np
from harness import duration, machine, median_seconds, python_version, run_python, simulate

import survstat as ss

FORMULA = "Surv(time, status) ~ ."
ROWS = 100
PEER_ROWS = 1
TIME = 8
PEER = f"""
import shap
from sksurv.ensemble import RandomSurvivalForest
from sksurv.util import Surv
x = d.iloc[:, 2:].to_numpy()
forest = RandomSurvivalForest(100, min_samples_leaf=15, n_jobs=-1, random_state=0)
forest.fit(x, Surv.from_arrays(d["status"] == 1, d["time"]))
step = forest.unique_times_.searchsorted({TIME}, "right") - 1
def chance(rows):
    parts = np.array_split(rows, -(-len(rows) // 500))  # which keeps the trees' curves in the cache
    return np.concatenate([1 - forest.predict_survival_function(part, return_array=True)[:, step] for part in parts])
shap.Explainer(lambda rows: rows.sum(axis=1), x[:100])(x[:1], silent=True)  # compiles
explainer = shap.Explainer(chance, x[:100], seed=0)
"""
FIRST_CALL = """
import sys, time, survstat as ss
from harness import simulate
data = simulate(1000, int(sys.argv[1]))
fit = ss.coxph("Surv(time, status) ~ .", data)
start = time.perf_counter()
ss.explain(fit, data[:1], 8, data, verbose=None)
print(time.perf_counter() - start)
"""


def beside_peer(n, p):
    data = simulate(n, p)
    fit = ss.survforest(FORMULA, data, n_trees=100, min_leaf=15, verbose=None)
    ours = median_seconds(lambda: ss.explain(fit, data[:ROWS], TIME, data, verbose=None))
    line = f"| {n:,} x {p} | {duration(ours)} |"
    if python_version("scikit-survival") and python_version("shap"):
        theirs = run_python(data, PEER, f"explainer(x[:{PEER_ROWS}], silent=True)")[0] * ROWS / PEER_ROWS
        line += f" {duration(theirs)} | {theirs / ours:.0f}x |"
    print(line, flush=True)


def errors():
    """Root mean square errors, against the exact values over every row of the background."""
    data = simulate(1000, 8)
    fit = ss.survboost(FORMULA, data, verbose=None)

    def values(background, **options):
        return ss.explain(fit, data[:20], TIME, background, verbose=None, **options).values.to_numpy()

    truth = values(data, n_background=len(data), n_permutations=10 * len(data))
    ours = np.array([values(data, seed=seed) for seed in range(5)])
    drawn = np.array([values(data.sample(100, random_state=seed), n_permutations=1000) for seed in range(5)])
    for name, gap in [
        ("the values themselves", truth),
        ("error of the defaults", ours - truth),
        ("error of exact values on 100 random rows of the background, as shap takes", drawn - truth),
    ]:
        print(f"{name}: {np.sqrt(np.mean(gap**2)):.4f}")


if __name__ == "__main__":
    print(machine())
    print(f"| training rows x variables | survstat, {ROWS} rows | shap, scikit-survival | ratio |\n|---|---|---|---|")
    for p in (5, 10, 20):
        beside_peer(1000, p)
    for p in (5, 10):
        first = subprocess.run(
            [sys.executable, "-c", FIRST_CALL, str(p)], cwd=sys.path[0], capture_output=True, check=True
        )
        print(f"the first call in a process, with {p} variables: {duration(float(first.stdout))}")
    errors()
