"""Time one row's prediction from a saved model, as a server would ask for it. The target is under 1 ms."""

import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from harness import machine, simulate

import survstat as ss

FORMULA = "Surv(time, status) ~ ."
FITTERS = {
    "coxph": ss.coxph,
    "survreg": ss.survreg,
    "mtlr": ss.mtlr,
    "coxnet": lambda formula, data: ss.coxnet_cv(formula, data).fit,
    "propodds": ss.propodds,
    "aftrank": ss.aftrank,
    "survboost, trees": ss.survboost,
    "survboost, lines": partial(ss.survboost, learner="linear"),
    "survboost, splines": partial(ss.survboost, learner="spline"),
}
CALLS = 200


def milliseconds(job):
    marks = [time.perf_counter()]
    for _ in range(CALLS):
        job()
        marks.append(time.perf_counter())
    return f"{statistics.median(np.diff(marks)) * 1000:.2f} ms"


def main():
    random = np.random.default_rng(0)
    data = simulate(5000, 20)
    data = data.assign(plan=random.choice(list("abcdef"), len(data)), shop=random.integers(0, 40, len(data)))
    data["shop"] = "shop " + data["shop"].astype(str)
    frame = data.drop(columns=["time", "status"])[:1]
    record = frame.to_dict("records")
    print(f"{machine()}\n\n| model | risk, of a record | S(t), of a record | S(t), of a frame |\n|---|---|---|---|")
    for name, fitter in FITTERS.items():
        with tempfile.TemporaryDirectory() as folder:
            fitter(FORMULA, data).save(Path(folder, "fit"))
            fit = ss.load(Path(folder, "fit"))
        jobs = [partial(fit.predict, record, "risk")]
        jobs += [lambda fit=fit, new=new: fit.curves(new).survival(10) for new in (record, frame)]
        print(f"| {name} | {' | '.join(map(milliseconds, jobs))} |", flush=True)


if __name__ == "__main__":
    main()
