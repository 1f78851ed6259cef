"""Penalised and restricted splines against R's survival: python tests/benchmarks/bench_splines.py"""

from functools import partial

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
from harness import duration, machine, median_seconds, r_version, run_r, simulate

import survstat as ss

matplotlib.use("Agg")
Y = "Surv(time, status) ~ "
# The fitter, the rows, the terms, and how many times faster than R it must be.
FITS = [
    ("coxph", 100_000, "pspline(x0) + x1", 10),
    ("coxph", 300, "pspline(x0) + x1", 2),
    ("coxph", 20_000, "pspline(x0, df = 0) + x1", 2),
    ("coxph", 20_000, "ridge(x0, x2, x3, x4) + x1", 2),
    ("coxph", 20_000, "nsk(x0, 4) + x1", 2),
    ("survreg", 20_000, "pspline(x0) + x1", 2),
]


def bent(n):
    """Rows in which the log hazard is not linear in x0."""
    data = simulate(n, 5)
    return data.assign(time=data["time"] * np.exp(0.3 * np.sin(2 * data["x0"])))


def report(name, ours, theirs, least):
    cells = [duration(theirs), f"{theirs / ours:.1f}x", f"{least}x"] if theirs else ["", "", ""]
    print("|", " | ".join([name, duration(ours), *cells]), "|", flush=True)


def draw(fit):
    fit.plot(term="x0").figure.canvas.draw()
    plt.close("all")


def main():
    has_r = r_version("survival") is not None
    print(machine())
    print("| job | survstat | R | ratio | at least |\n|---|---|---|---|---|")
    for fitter, n, terms, least in FITS:
        data = bent(n)
        ours = median_seconds(partial(getattr(ss, fitter), Y + terms, data))
        theirs = run_r("survival", data, "", f"{fitter}({Y}{terms}, d)")[0] if has_r else None
        report(f"`{fitter}`, `{terms}`, {n:,} rows", ours, theirs, least)
    data = bent(100_000)
    report("`coxph`, `s(x0) + x1`, 100,000 rows", median_seconds(lambda: ss.coxph(Y + "s(x0) + x1", data)), None, 0)

    data = bent(20_000)
    formula = Y + "pspline(x0) + x1"
    fit = ss.coxph(formula, data)
    setup = f"fit <- coxph({formula}, d)"
    for name, job, in_r in [
        ("fit and summary", lambda: str(ss.coxph(formula, data).summary()), f"print(summary(coxph({formula}, d)))"),
        ("predict with errors", lambda: fit.predict(data, se_fit=True), "predict(fit, d, se.fit = TRUE)"),
        ("plot with its band", lambda: draw(fit), "termplot(fit, terms = 1, se = TRUE)"),
    ]:
        theirs = run_r("survival", data, setup, in_r)[0] if has_r else None
        report(f"{name}, 20,000 rows", median_seconds(job), theirs, 2)


if __name__ == "__main__":
    main()
