"""Multi-state curves, pseudo-values, survcheck and the mean cumulative function against R, from data frame to result.

Words on the command line select the jobs whose names have them all. "alone" leaves out R.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
from harness import duration, machine, median_seconds, r_version, run_r

import survstat as ss

sys.path.append(str(Path(__file__).parents[1]))
from state_histories import histories

SETUP = "d$to <- factor(d$to, c('none', 'dead', 'ill', 'well'))"
STATES = "Surv(start, stop, to) ~ 1"
DEATH = "Surv(stop, dead) ~ 1"
TIMES = [2, 5, 8]


def survfit(data):
    return ss.survfit(STATES, data, id="id").summary(TIMES).table["std_err"]


def survcheck(data):
    return ss.survcheck(STATES, data, id="id").transitions.to_numpy().ravel(order="F")


def mcf(data):
    return ss.mcf("Surv(start, stop, to == 'ill') ~ 1", data, id="id").at(TIMES)["std_err"]


def pseudo(formula, options, kind, data):
    return ss.pseudo(ss.survfit(formula, data, **options), TIMES, kind).iloc[0]


def r_pseudo(formula, options, kind):
    job = f"pseudo(survfit({formula}, d, model = TRUE{options}), c(2, 5, 8), '{kind}')"
    return job, "if (is.matrix(result)) result[1, ] else t(result[1, , ])"


# The name, the subjects, whether each has only its last row, the target, our job, and R's with its numbers.
JOBS = [
    ("survfit", 10_000, False, "", survfit, (f"summary(survfit({STATES}, d, id = id), c(2, 5, 8))", "result$std.err")),
    ("survfit", 500_000, False, "", survfit, None),
    ("survcheck", 50_000, False, "", survcheck, (f"survcheck({STATES}, d, id = id)", "result$transitions")),
    (
        "mcf",
        10_000,
        False,
        "",
        mcf,
        ("summary(survfit(Surv(start, stop, to == 'ill') ~ 1, d, cluster = id), c(2, 5, 8))", "result$std.chaz"),
    ),
    *[
        (f"pseudo {kind}", 100_000, True, "5x", partial(pseudo, DEATH, {}, kind), r_pseudo(DEATH, "", kind))
        for kind in ("surv", "rmst")
    ],
    (
        "pseudo sojourn of states",
        10_000,
        False,
        "5x",
        partial(pseudo, STATES, {"id": "id"}, "sojourn"),
        r_pseudo(STATES, ", id = id, se.fit = FALSE", "sojourn"),
    ),
]


def rows_of(n, last_only):
    data = histories(n)
    data = data.assign(to=data["to"].astype("category").cat.reorder_categories(["none", "dead", "ill", "well"]))
    data["dead"] = (data["to"] == "dead").astype(int)
    return data.drop_duplicates("id", keep="last") if last_only else data


def main(words):
    print(machine(), end="\n\n")
    print("| job | survstat | R survival | ratio | target | largest difference |\n|---|---|---|---|---|---|")
    with_r = "alone" not in words and r_version("survival")
    for title, n, last_only, target, job, peer in JOBS:
        name = f"{title}, {n:,} subjects"
        if not set(words) - {"alone"} <= set(name.replace(", ", " ").split()):
            continue
        data = rows_of(n, last_only)
        ours = median_seconds(partial(job, data))
        cells = ["", "", target, ""]
        if peer and with_r:
            seconds, numbers = run_r("survival", data, SETUP, *peer)
            gap = np.abs(np.asarray(job(data)) - numbers).max()
            cells = [duration(seconds), f"{seconds / ours:.0f}x", target, f"{gap:.1e}"]
        print("|", " | ".join([name, duration(ours), *cells]), "|", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
