"""Time the calls on start-stop rows at two sizes. Ten times the rows should take at most 15 times as long."""

import sys

import numpy as np
from harness import duration, machine, median_seconds, simulate

import survstat as ss

SIZES = (20_000, 200_000)
FORMULA = "Surv(start, time, status) ~ x0 + x1 + x2"
TIMES = np.linspace(1, 15, 10)
WEIGHTED = ["uno", "auc", "integrated_brier"]


def jobs(n):
    """On a panel of n rows with a changing covariate, and on n subjects who enter late."""
    subjects = simulate(n, 3)
    panel = ss.survsplit("Surv(time, status) ~ .", subjects, np.arange(2, 40, 2), start="start", id="id")[:n]
    panel["x0"] += np.random.default_rng(0).normal(0, 0.2, n)
    late = subjects.assign(start=subjects["time"] * np.random.default_rng(0).uniform(-1, 0.9, n).clip(0))
    cox = ss.coxph(FORMULA, panel, id="id")
    weibull = ss.survreg(FORMULA, panel)
    entering = ss.coxph(FORMULA, late)
    return {
        "landmark, 10 dates": lambda: ss.landmark(FORMULA, panel, id="id", at=TIMES, horizon=3),
        "cross_validate, 5 given folds": lambda: ss.cross_validate(ss.coxph, FORMULA, panel, folds=panel["id"] % 5),
        "curves(id=) of survreg, 10 times": lambda: weibull.curves(panel, id="id").survival(TIMES),
        "brier on a panel, 10 times": lambda: ss.brier(cox, panel, TIMES),
        "brier with late entry and errors": lambda: ss.brier(entering, late, TIMES, se=True),
        "auc with late entry": lambda: ss.auc(entering, late, TIMES),
        "Uno's C with late entry": lambda: ss.concordance(entering, late, "uno", 15),
        "evaluate on a panel, 3 metrics": lambda: ss.evaluate(cox, panel, metrics=WEIGHTED),
    }


def main(words):
    print(f"{machine()}\n\n| job | {SIZES[0]:,} rows | {SIZES[1]:,} rows | ratio |\n|---|---|---|---|")
    small, large = map(jobs, SIZES)
    for name in small:
        if all(word in name for word in words):
            few, many = median_seconds(small[name]), median_seconds(large[name])
            print(f"| {name} | {duration(few)} | {duration(many)} | {many / few:.1f} |")


if __name__ == "__main__":
    main(sys.argv[1:])
