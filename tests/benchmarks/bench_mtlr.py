"""Times MTLR beside R's MTLR package, from data frame to result, both at their defaults or with C1 = 1.

    python tests/benchmarks/bench_mtlr.py [words in the names of the jobs to run]
    python tests/benchmarks/bench_mtlr.py --million

Set RSCRIPT if Rscript is not on the path. Without R and its MTLR package, only survstat is timed.
"""

import sys
import time
import warnings
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from harness import at_visits, duration, machine, median_seconds, peak_gigabytes, r_version, run_r, simulate

import survstat as ss

RIGHT, INTERVAL = "Surv(time, status) ~ .", "Surv(t1, t2, type='interval2') ~ ."
ROWS = 100  # whose curves are compared with the optimum


class Job(NamedTuple):
    name: str
    data: object  # a function that makes the frame
    ours: object  # a function of the frame, or of the fit and the frame; None for a plain fit
    theirs: str = ""
    target: int = 2
    formula: str = RIGHT
    weighted: bool = False
    C1: float | None = None


def drawn(ax):
    ax.figure.canvas.draw()
    plt.close(ax.figure)


def medium():
    return simulate(2000, 20)


JOBS = [
    Job("`lung`", lambda: ss.datasets.load("lung"), None, target=1),
    Job("2,000 x 20", medium, None, target=25),
    Job("10,000 x 20", lambda: simulate(10_000, 20), None, target=100),
    Job("`lung`, `C1=1`", lambda: ss.datasets.load("lung"), None, target=3, C1=1),
    Job("2,000 x 20, `C1=1`", medium, None, target=60, C1=1),
    Job("10,000 x 20, `C1=1`", lambda: simulate(10_000, 20), None, target=200, C1=1),
    Job("`mtlr_cv`, 2,000 x 20", medium, lambda fit, d: ss.mtlr_cv(RIGHT, d), "mtlr_cv(f, d)", 50),
    Job(
        "median times, 2,000 rows",
        medium,
        lambda fit, d: fit.predict(d, "median_time"),
        'predict(fit, d, type = "median_time")',
        200,
    ),
    Job("`veteran`, with a factor", lambda: ss.datasets.load("veteran"), None),
    Job("interval-censored, `visits`", lambda: ss.datasets.load("visits"), None, formula=INTERVAL),
    Job("interval-censored, 2,000 x 20", lambda: at_visits(medium()), None, formula=INTERVAL),
    Job("interval-censored, 10,000 x 20", lambda: at_visits(simulate(10_000, 20)), None, formula=INTERVAL),
    Job("weighted, 2,000 x 20 (R: unweighted)", medium, None, weighted=True),
    Job("200 x 5,000", lambda: simulate(200, 5000), None),
    Job("curves, 2,000 rows", medium, lambda fit, d: fit.predict(d), "predict(fit, d)"),
    Job(
        "mean times, 2,000 rows",
        medium,
        lambda fit, d: fit.predict(d, "mean_time"),
        'predict(fit, d, type = "mean_time")',
    ),
    Job(
        "S(t) at 50 times, 2,000 rows",
        medium,
        lambda fit, d: fit.predict(d, "prob_times", np.arange(1, 51) / 2),
        'predict(fit, d, type = "prob_times", times = 1:50 / 2)',
    ),
    Job("`print`, 2,000 x 20", medium, lambda fit, d: str(fit), "capture.output(print(fit))"),
    Job("fit and `summary`, 2,000 x 20", medium, lambda fit, d: str(ss.mtlr(RIGHT, d).summary())),
    Job("bands at 10 times, 2,000 rows", medium, lambda fit, d: fit.curves(d).bands(np.arange(1, 11))),
    Job("`fit.plot`, drawn", medium, lambda fit, d: drawn(fit.plot()), "print(plot(fit, digits = 2))"),
    Job(
        "`plotcurves` of 10, drawn",
        medium,
        lambda fit, d: drawn(ss.plotcurves(fit.predict(d[:10]), range(10))),
        "print(plotcurves(predict(fit, d[1:10, ]), 1:10))",
    ),
]


def error(survival, formula, data, **options):
    """The largest distance of `survival` (rows x time points) from the optimum's."""
    best = ss.mtlr(formula, data, threshold=1e-15, **options)
    return f"{np.abs(np.ravel(survival) - best.curves()[:ROWS].survival(best.time_points).ravel()).max():.0e}"


def run(job, with_r):
    data, cells = job.data(), {}
    options = {"C1": job.C1, "weights": np.random.default_rng(1).lognormal(size=len(data)) if job.weighted else None}
    fit = ss.mtlr(job.formula, data, **options)
    if job.ours is None:
        ours = median_seconds(lambda: ss.mtlr(job.formula, data, **options))
        cells["ours"] = error(fit.curves()[:ROWS].survival(fit.time_points), job.formula, data, **options)
    else:
        ours = median_seconds(lambda: job.ours(fit, data))
    timed = ["", "", ""]
    if with_r and (job.ours is None or job.theirs):
        setup = f"f <- {job.formula}" + ("; fit <- mtlr(f, d)" if "fit" in job.theirs else "")
        report = "NULL" if job.theirs else f"unlist(predict(result)[-1, 1 + 1:{ROWS}])"
        theirs, curves = run_r("survival MTLR", data, setup, job.theirs or "mtlr(f, d)", report)
        timed = [duration(theirs), f"{theirs / ours:,.{0 if theirs > 10 * ours else 1}f}x", f"{job.target}x"]
        if len(curves):
            cells["R"] = error(curves, job.formula, data, r_compatible=True)
    print(
        "|", " | ".join([job.name, duration(ours), *timed, cells.get("ours", ""), cells.get("R", "")]), "|", flush=True
    )


def million():
    data = simulate(1_000_000, 20)
    fit = ss.mtlr(RIGHT, data)
    print(f"converged: {fit.converged}; peak memory of the process, data included: {peak_gigabytes():.2f} GB")
    ours, cox = (median_seconds(lambda fitter=fitter: fitter(RIGHT, data)) for fitter in (ss.mtlr, ss.coxph))
    print(f"1,000,000 x 20: fit {duration(ours)}, {ours / cox:.1f} times coxph's {duration(cox)}")
    for name, job in (("summary", fit.summary), ("median times", lambda: fit.predict(data, "median_time"))):
        start = time.perf_counter()
        job()
        print(name, duration(time.perf_counter() - start))


def main(words):
    plt.switch_backend("agg")
    warnings.simplefilter("ignore", ss.GridWarning)
    warnings.simplefilter("ignore", ss.ExtrapolationWarning)
    print(machine())
    if words == ["--million"]:
        return million()
    version = r_version("MTLR")
    print(f"R MTLR {version}" if version else "Skipping R: Rscript or its MTLR package is not installed.")
    print("\n| job | survstat | R | ratio | target | our error | R's error |\n|---|--:|--:|--:|--:|--:|--:|")
    for job in JOBS:
        if all(word in job.name for word in words):
            run(job, version is not None)


if __name__ == "__main__":
    main(sys.argv[1:])
