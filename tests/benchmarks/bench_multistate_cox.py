"""Multi-state Cox models against R's survival, from data frame to result.

Words on the command line select the jobs whose names have them all. "alone" leaves out R.
"""

import sys
from functools import partial

import numpy as np
import pandas as pd
from harness import duration, machine, median_seconds, r_version, run_r

import survstat as ss

FORMULA = "Surv(start, stop, to) ~ x0 + x1 + x2"
SHARED = "1:3 + 2:3 ~ x0 / common + shared"
TIMES = [2, 5, 10]
SETUP = f"d$to <- factor(d$to, c('censor', 'ill', 'death')); f <- {FORMULA}"
ESTIMATES = "c(coef(result), sqrt(diag(vcov(result))))"


def illness_death(n, seed=0):
    """Subjects who may fall ill before they die, with a row for each state."""
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal(size=(n, 3)), columns=["x0", "x1", "x2"]).assign(id=np.arange(n))
    ill, dead, later = rng.exponential(size=(3, n)) * [[8], [16], [4]] / np.exp(0.3 * x.to_numpy().T[:3])
    end = rng.uniform(2, 20, n)
    stop = np.min([ill, dead, end], axis=0)
    first = x.assign(start=0.0, stop=stop, to=np.select([stop == ill, stop == dead], ["ill", "death"], "censor"))
    second = x.assign(start=ill, stop=np.minimum(ill + later, end), to=np.where(ill + later < end, "death", "censor"))
    rows = pd.concat([first, second[stop == ill]]).sort_values(["id", "start"], ignore_index=True)
    return rows.assign(to=pd.Categorical(rows["to"], ["censor", "ill", "death"]))


def estimates(formula, data):
    fit = ss.coxph(formula, data, id="id")
    return np.append(fit.coef, fit.se)


def summary(data):
    return ss.coxph(FORMULA, data, id="id").summary().concordance.c


def occupancy(data, rows):
    """Only the curves are timed, but each call gets a fit that has not yet worked out its baselines."""
    fit = ss.coxph(FORMULA, data, id="id")
    known = [(each, set(vars(each))) for each in (fit, *fit.by_transition.values())]

    def job():
        for each, names in known:
            for name in vars(each).keys() - names:
                del vars(each)[name]
        curves = fit.curves(data[:rows])
        return np.ravel([curves.occupancy(TIMES, state) for state in fit.states])

    return job


def jobs(data, small):
    """Each job's name, its data, what makes it, its target, and R's setup, call and numbers."""
    predicted = "summary(survfit(fit, d[1:{}, ]), times = c(2, 5, 10))$pstate"
    fitted = "; fit <- coxph(f, d, id = id)"
    return [
        ("fit 30,000", data, lambda: partial(estimates, FORMULA, data), "10x", "", "coxph(f, d, id = id)", ESTIMATES),
        (
            "shared 30,000",
            data,
            lambda: partial(estimates, [FORMULA, SHARED], data),
            "",
            "",
            f"coxph(list(f, {SHARED}), d, id = id)",
            ESTIMATES,
        ),
        (
            "summary 30,000",
            data,
            lambda: partial(summary, data),
            "",
            "",
            "coxph(f, d, id = id)",
            "result$concordance[6]",
        ),
        ("occupancy 30,000, 2 rows", data, lambda: occupancy(data, 2), "5x", fitted, predicted.format(2), "result"),
        ("occupancy 3,000, 20 rows", small, lambda: occupancy(small, 20), "5x", fitted, predicted.format(20), "result"),
    ]


def main(words):
    print(machine(), end="\n\n")
    print("| job | survstat | R | ratio | target | largest difference |\n|---|---|---|---|---|---|")
    compared = "alone" not in words and r_version("survival")
    for name, data, make, target, setup, call, report in jobs(illness_death(30_000), illness_death(3000)):
        if not set(words) - {"alone"} <= set(name.split()):
            continue
        job = make()
        ours = median_seconds(job)
        cells = ["", "", target, ""]
        if compared:
            seconds, numbers = run_r("survival", data, SETUP + setup, call, report)
            cells = [duration(seconds), f"{seconds / ours:.0f}x", target, f"{np.abs(job() - numbers).max():.1e}"]
        print("|", " | ".join([name, duration(ours), *cells]), "|", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
