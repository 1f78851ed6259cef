"""Time tt() and aareg, from the frame to the summary, beside R's survival. Words on the command line select jobs."""

import sys

import numpy as np
from harness import duration, machine, median_seconds, r_version, run_r, simulate

import survstat as ss

TT = "Surv(time, status) ~ x0 + x1 + x2 + tt(x0)"
ADDITIVE = "Surv(time, status) ~ x0 + x1 + x2 + x3 + x4"
R_TT = f"coxph({TT}, d, tt = function(x, t, ...) x * log(t))"
TARGET = "50x"
# The name, the rows and columns, our fit, and R's.
JOBS = [
    ("tt(), text", 4000, 3, lambda d: ss.coxph(TT, d, tt="x * log(t)"), R_TT),
    ("tt(), function", 4000, 3, lambda d: ss.coxph(TT, d, tt=lambda x, t, *_: x * np.log(t)), R_TT),
    ("aareg", 20_000, 5, lambda d: ss.aareg(ADDITIVE, d), f"aareg({ADDITIVE}, d)"),
]


def main(words):
    version = r_version("survival")
    print(f"{machine()}; " + (f"survival {version}" if version else "R is not installed, so it is skipped"))
    print(
        "\n| job | rows | survstat | with its summary | R | ratio | target | largest relative gap |\n"
        + "|---" * 8
        + "|"
    )
    of_r = {}
    for name, n, p, ours, theirs in JOBS:
        if not all(word in name for word in words):
            continue
        data = simulate(n, p)
        seconds = median_seconds(lambda ours=ours, data=data: ours(data))
        summarised = median_seconds(lambda ours=ours, data=data: str(ours(data).summary()))
        peer = ratio = gap = ""
        if version:
            if theirs not in of_r:
                report = "result$test.statistic" if name == "aareg" else "coef(result)"
                of_r[theirs] = run_r("survival", data, "", theirs, report)
            taken, want = of_r[theirs]
            got = ours(data).test_statistic if name == "aareg" else ours(data).coef
            peer, ratio, gap = duration(taken), f"{taken / seconds:.0f}x", f"{np.abs(got / want - 1).max():.1e}"
        print(
            f"| {name} | {n:,} | {duration(seconds)} | {duration(summarised)} | {peer} | {ratio} | {TARGET} | {gap} |"
        )


if __name__ == "__main__":
    main(sys.argv[1:])
