"""Cured fractions, excess hazards, the generalised F and a table of families, against flexsurv.

Words on the command line select the jobs whose names have them all.
"""

import sys

import numpy as np
from harness import duration, machine, median_seconds, r_version, run_r, simulate

import survstat as ss

FORMULA = "Surv(time, status) ~ x0 + x1 + x2"
RATE = 0.01
# flexsurv has no cured fraction, so it is given one as a family of its user's.
CURE = """
    dcure <- function(x, shape, scale, cured, log = FALSE) {
        value <- base::log(1 - cured) + dweibull(x, shape, scale, log = TRUE)
        if (log) value else exp(value)
    }
    pcure <- function(q, shape, scale, cured, ...) (1 - cured) * pweibull(q, shape, scale)
    cure <- list(name = "cure", pars = c("shape", "scale", "cured"), location = "scale",
        transforms = c(log, log, qlogis), inv.transforms = c(exp, exp, plogis),
        inits = function(t) c(1, median(t), 0.3))
"""
# For each job: survreg's options, and flexsurvreg's.
FITS = {
    "cure": ({"cure": "~ x0"}, "dist = cure, anc = list(cured = ~ x0)"),
    "excess": ({"bhazard": "rate"}, "dist = 'weibull', bhazard = rate"),
    "cure and excess": ({"cure": "~ x0", "bhazard": "rate"}, "dist = cure, anc = list(cured = ~ x0), bhazard = rate"),
    "genf": ({"dist": "genf"}, "dist = 'genf'"),
}
TABLE = """lapply(c("exp", "weibull", "gompertz", "lnorm", "llogis", "gamma", "gengamma"), function(dist) {
    fit <- flexsurvreg(Surv(time, status) ~ factor(arm), data = d, dist = dist)
    list(fit$loglik, AIC(fit), summary(fit, type = "rmst", t = 100, ci = FALSE))
})"""


def cohort(n):
    """A quarter never have the event."""
    data = simulate(n, 3)
    cured = np.arange(n) % 4 == 0
    data.loc[cured, "time"] = np.random.default_rng(1).exponential(30, cured.sum())
    data.loc[cured, "status"] = 0
    return data.assign(rate=RATE, arm=(data["x0"] > 0).astype(int))


def jobs(data):
    """Each one's name, our call, R's, and R's log-likelihood. R is spared the table's intervals, which it simulates."""
    for name, (options, theirs) in FITS.items():

        def fit(options=options):
            found = ss.survreg(FORMULA, data, **options)
            return found.loglik, found.coef, found.se

        yield name, fit, f"flexsurvreg({FORMULA}, data = d, {theirs})", "result$loglik"

    def table():
        return ss.compare_families("Surv(time, status) ~ factor(arm)", data, horizon=100).table["loglik"]

    yield "seven families", table, TABLE, "result[[1]][[1]]"


def main(words):
    print(machine(), end="\n\n")
    print("| job | survstat | flexsurv | ratio | log-likelihood minus flexsurv's |")
    print("|---|---|---|---|---|")
    for n in (500, 10_000):
        data = cohort(n)
        for job, ours, theirs, report in jobs(data):
            name = f"{job} {n:,}"
            if not set(words) <= set(name.split()):
                continue
            taken = median_seconds(ours)
            cells = ["not installed", "", ""]
            if r_version("flexsurv"):
                seconds, (loglik,) = run_r("flexsurv", data, CURE, theirs, report)
                cells = [duration(seconds), f"{seconds / taken:.0f}x", f"{ours()[0] - loglik:.1e}"]
            print("|", " | ".join([name, duration(taken), *cells]), "|", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
