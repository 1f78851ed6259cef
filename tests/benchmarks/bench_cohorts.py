"""Building rows, rates, sampled cohorts and concordance against R: python tests/benchmarks/bench_cohorts.py"""

import harness
import numpy as np
import pandas as pd
from harness import duration, machine, median_seconds, r_version, run_r, simulate

import survstat as ss

harness.BUDGET = 0.4
LIFE = pd.MultiIndex.from_product([range(110), [0, 1], range(1990, 2030)], names=["age", "sex", "year"])
LIFE = LIFE.to_frame(index=False).eval("rate = exp((age - 100) / 11) * (1 + sex / 2)")
R_LIFE = """life <- outer(outer(exp((0:109 - 100) / 11), c(1, 1.5)), rep(1, 40)) / 365.25
attributes(life) <- list(dim = dim(life), dimnames = list(age = 0:109, sex = 0:1, year = 1990:2029), type = c(2, 1, 2),
    cutpoints = list(0:109 * 365.25, NULL, 1990:2029 * 365.25), class = "ratetable")
d <- transform(d, age = age * 365.25, year = year * 365.25, sex = factor(sex))"""


def cohort(n):
    rng = np.random.default_rng(1)
    data = simulate(n, 3)
    return data.assign(
        id=np.arange(n),
        time=np.ceil(np.minimum(data["time"], 20) * 365.25),
        entry=np.floor(np.minimum(data["time"], 20) * rng.uniform(-365, 300, n).clip(0)),
        cause=data["status"] * rng.integers(1, 3, n),
        age=rng.uniform(40, 80, n),
        year=rng.uniform(1995, 2008, n),
        sex=rng.integers(0, 2, n),
    )


def jobs():
    """Each job's name, its data, our call, R's set-up and call, and how many times faster ours must be."""
    rng = np.random.default_rng(2)
    labs = cohort(20_000)[["id", "x0", "time", "status"]].iloc[rng.integers(0, 20_000, 200_000)]
    labs = labs.assign(day=np.floor(labs["time"] * rng.random(len(labs))), value=rng.normal(size=len(labs)))
    people = labs.drop_duplicates("id")

    def merge():
        rows = ss.tmerge(people[["id", "x0"]], people, "id", event={"death": ("time", "status")})
        return ss.tmerge(rows, labs, "id", tdc={"lab": ("day", "value")})

    in_r = "tmerge(tmerge(p[1:2], p, id, death = event(time, status)), d, id, lab = tdc(day, value))"
    yield "`tmerge`, 20,000 subjects, 200,000 values", labs, merge, "p <- d[!duplicated(d$id), ]", in_r, 5

    d = cohort(100_000)
    rates = "Surv(time, status) ~ tcut(age{}, seq(40, 100, 5) * 365.25) + sex"
    life = {"ratetable": LIFE, "unit": "days"}
    ours = lambda: ss.pyears(rates.format(" * 365.25"), d, **life).table  # noqa: E731
    yield (
        "`pyears` with expected deaths, 100,000 rows",
        d,
        ours,
        R_LIFE,
        f"pyears({rates.format('')}, d, ratetable = life)",
        2,
    )
    formula = "Surv(time, status) ~ x0"
    ours = lambda: str(ss.concordance(formula, d, timewt="S").summary())  # noqa: E731
    yield "`concordance`, 100,000 rows", d, ours, "", f"print(concordance({formula}, d, timewt = 'S'))", 2
    matched = d.assign(set=d["id"] // 5, case=d["time"] == d.groupby(d["id"] // 5)["time"].transform("min")).astype(
        {"case": int}
    )
    sets = "case ~ x0 + x1 + x2 + strata(set)"
    yield "`clogit`, 20,000 sets of 5", matched, lambda: ss.clogit(sets, matched), "", f"clogit({sets}, d)", 2
    drawn = d.assign(status=d["status"] * (d["time"] < 500), member=(d["id"] % 10 == 0) * 1).query(
        "status + member > 0"
    )
    model = "Surv(time, status) ~ x0 + x1 + x2"
    ours = lambda: ss.cch(model, drawn, subcoh="member", cohort_size=100_000)  # noqa: E731
    yield f"`cch`, {len(drawn):,} rows", drawn, ours, "", f"cch({model}, d, ~member, ~id, cohort.size = 1e5)", 2

    small = cohort(3000)
    ours = lambda: ss.survexp("time ~ sex", small, **life)  # noqa: E731
    yield "`survexp`, Hakulinen's, 3,000 rows", small, ours, R_LIFE, "survexp(time ~ sex, d, ratetable = life)", 2
    causes = "Surv(entry, time, factor(cause)) ~ x0 + x1"
    rows = f"finegray({causes} + id, d, id = id)"
    yield "`finegray`, 3,000 rows", small, lambda: ss.finegray(causes + " + id", small, id="id"), "", rows, 2
    few = small[:1000]
    in_r = f"coxph(Surv(fgstart, fgstop, fgstatus) ~ x0 + x1, {rows}, weights = fgwt, cluster = id)"
    yield "`crr` with delayed entry, 1,000 rows", few, lambda: ss.crr(causes, few), "", in_r, 2


def main():
    has_r = r_version("survival") is not None
    print(machine())
    print("| job | survstat | R | ratio | at least |\n|---|---|---|---|---|")
    for name, data, job, setup, in_r, least in jobs():
        ours = median_seconds(job)
        theirs = run_r("survival", data, setup, in_r)[0] if has_r else None
        cells = [duration(theirs), f"{theirs / ours:.1f}x", f"{least}x"] if theirs else ["", "", ""]
        print("|", " | ".join([name, duration(ours), *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
