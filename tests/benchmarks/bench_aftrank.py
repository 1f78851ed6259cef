"""Time aftrank, standard errors included, beside R's rms::bj. Words on the command line select jobs."""

import sys
import time

import numpy as np
from harness import duration, machine, median_seconds, r_version, run_r, simulate

import survstat as ss

SIZES = [(200, 5), (2000, 10), (20_000, 20), (1_000_000, 20)]
PEER_ROWS = 20_000


def main(words):
    version = r_version("rms")
    print(f"{machine()}; " + (f"rms {version}" if version else "R's rms is not installed, so it is skipped"))
    print("\n| job | survstat | rms::bj | ratio | target | largest gap in coefficients |\n|---|---|---|---|---|---|")
    for n, p in SIZES:
        for method in ("gehan", "buckley-james"):
            name = f"{method} {n:,} x {p}"
            if not all(word in name for word in words):
                continue
            data = simulate(n, p)
            formula = "Surv(time, status) ~ " + " + ".join(data.columns[2:])

            def job(formula=formula, data=data, method=method):
                return ss.aftrank(formula, data, method)

            start, fit = time.perf_counter(), job()
            seconds = time.perf_counter() - start if n > PEER_ROWS else median_seconds(job)
            peer = ratio = gap = ""
            if version and method != "gehan" and n <= PEER_ROWS:
                theirs, coef = run_r("rms survival", data, "", f"bj({formula}, d)", "coef(result)[-1]")
                peer, ratio = duration(theirs), f"{theirs / seconds:.1f}x"
                gap = f"{np.max(np.abs(coef - fit.coef) / fit.se):.2g} se" if len(coef) else "bj did not converge"
            target = "no rows x rows step" if n > PEER_ROWS else ""
            print(f"| {name} | {duration(seconds)} | {peer} | {ratio} | {target} | {gap} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
