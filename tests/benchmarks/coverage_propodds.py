"""How often 95% intervals cover the truth, for `propodds` and interval-censored `coxph`.

python tests/benchmarks/coverage_propodds.py [rows] [samples]
"""

import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))
from transformation_data import CASES, TRUTH, fit, observe, true_survival


def main(rows=400, samples=400):
    print("| model | data | mean of a (1) | its se / sd | a covered | b covered | S(10) covered |")
    print("|---|---|---|---|---|---|---|")
    for scheme, odds in CASES:
        results, truth = [], true_survival(10, 0, odds)
        for seed in range(samples):
            model = fit(observe(rows, scheme, odds, seed), odds)
            lower, upper = model.curves({"a": [0.5], "b": [1]}).bands([10])
            covered = np.abs(model.coef - TRUTH) < 1.96 * model.se
            results.append([model.coef["a"], model.se["a"], *covered, lower[0, 0] < truth < upper[0, 0]])
        coef, se, *shares = np.array(results).T
        cells = [f"{coef.mean():.3f}", f"{se.mean() / coef.std():.2f}", *(f"{s.mean():.1%}" for s in shares)]
        print("|", " | ".join(["`propodds`" if odds else "`coxph`", scheme, *cells]), "|", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
