"""Time a trial's tests and estimates, from the frame to the result, beside R's survival and lifelines.

R's side is the shortest script that gives the same numbers. Words on the command line select jobs.
"""

import sys

import numpy as np
from harness import duration, machine, median_seconds, python_version, r_version, run_python, run_r, simulate

import survstat as ss

S = "Surv(time, status) ~ "
ROWS = (500, 20_000)
R_SUBGROUPS = """c(sapply(c("site", "dose"), function(by) {
    d$level <- factor(d[[by]])
    ratios <- sapply(split(d, d$level), function(part) exp(coef(coxph(Surv(time, status) ~ arm, part))))
    main <- coxph(Surv(time, status) ~ arm + level, d)
    c(ratios[1], anova(main, coxph(Surv(time, status) ~ arm * level, d))[2, 4])
}))"""
R_PAIRWISE = """p.adjust(apply(combn(0:3, 2), 2, function(pair)
    survdiff(Surv(time, status) ~ dose, d[d$dose %in% pair, ])$pvalue))"""
R_MAXCOMBO = """{
    k <- coxph.detail(coxph(Surv(time, status) ~ arm, d, ties = "breslow", iter.max = 0))
    s <- c(1, head(cumprod(1 - k$nevent / k$nrisk), -1)); w <- cbind(1, 1 - s, s, s * (1 - s))
    v <- crossprod(w * c(k$imat), w); z <- max(abs(crossprod(w, k$score)) / sqrt(diag(v)))
    1 - pmvnorm(rep(-z, 4), rep(z, 4), corr = cov2cor(v))
}"""
LIFELINES = "statistics.multivariate_logrank_test(d.time, d.arm, d.status, weightings={}).test_statistic"


def subgroups(d):
    table = ss.subgroups(ss.coxph, S + "arm", d, "arm", ["site", "dose"]).table
    return table.loc[[("site", "0"), ("dose", "0")], ["ratio", "p_interaction"]]


# Our call, and each peer's.
JOBS = {
    "G(1, 1)": (
        lambda d: ss.survdiff(S + "arm", d, rho=1, gamma=1).chisq,
        {"lifelines": LIFELINES.format("'fleming-harrington', p=1, q=1")},
    ),
    "Tarone-Ware": (
        lambda d: ss.survdiff(S + "arm", d, method="tarone-ware").chisq,
        {"lifelines": LIFELINES.format("'tarone-ware'")},
    ),
    "robust": (
        lambda d: ss.survdiff(S + "arm", d, weights="w", cluster="family").chisq,
        {"R": f'coxph({S}arm, d, weights = w, cluster = family, ties = "breslow", iter.max = 0)$rscore'},
    ),
    "pairwise": (lambda d: ss.survdiff(S + "dose", d).pairwise()["p"], {"R": R_PAIRWISE}),
    "max-combo": (lambda d: ss.maxcombo(S + "arm", d).pvalue, {"R": R_MAXCOMBO}),
    "landmark": (
        lambda d: ss.survfit(S + "arm", d).difference(5)["difference"],
        {"R": f"diff(summary(survfit({S}arm, d), times = 5)$surv)"},
    ),
    "follow-up": (
        lambda d: ss.survfit(S + "arm", d).follow_up()["time"],
        {"R": "unlist(lapply(c(~arm, ~1), function(f) median(survfit(update(f, Surv(time, 1 - status) ~ .), d))))"},
    ),
    "subgroups": (subgroups, {"R": R_SUBGROUPS}),
}


def trial(n):
    rng = np.random.default_rng(1)
    groups = {name: rng.integers(0, count, n) for name, count in (("arm", 2), ("site", 3), ("dose", 4))}
    return simulate(n, 1).assign(**groups, w=rng.uniform(0.5, 2, n), family=np.arange(n) // 2)


def main(words):
    versions = {"R": r_version("mvtnorm") and r_version("survival"), "lifelines": python_version("lifelines")}
    print(f"{machine()}; " + ", ".join(f"{peer}: {version or 'skipped'}" for peer, version in versions.items()))
    print("\n| job | rows | survstat | peer | its time | ratio | largest relative gap |\n" + "|---" * 7 + "|")
    for name, (ours, peers) in JOBS.items():
        for n in ROWS if all(word in name for word in words) else ():
            data = trial(n)
            seconds = median_seconds(lambda ours=ours, data=data: ours(data))
            for peer, job in peers.items():
                cells = ["", "", ""]
                if versions[peer]:
                    if peer == "R":
                        taken, values = run_r("survival mvtnorm", data, "", job, "result")
                    else:
                        taken, values = run_python(data, "from lifelines import statistics", job, "[result]")
                    gap = np.abs(np.ravel(ours(data)) / values - 1).max()
                    cells = [duration(taken), f"{taken / seconds:.1f}x", f"{gap:.1g}"]
                print(f"| {name} | {n:,} | {duration(seconds)} | {peer} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
