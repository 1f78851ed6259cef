"""Every fitter through every interface, at three sizes, on awkward data.

    python tests/benchmarks/bench_everything.py [fitter or data set ...] [--sizes 200,20000,200000] [--csv FILE]

Each job runs in a process of its own, so that its peak memory is known. Needs a Unix.
"""

import argparse
import multiprocessing
import tempfile
import time
import warnings
from importlib import import_module
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import psutil
from harness import at_visits, duration, machine, peak_gigabytes

import survstat as ss

matplotlib.use("agg")
STEPS = ("fit", "summary", "predict", "plot", "evaluate", "save")
# Grids, rounds and epochs are fixed, so that only the rows grow.
FITTERS = {
    "survfit": {},
    "coxph": {},
    "coxnet": {},
    "coxnet_cv": {"nfolds": 3, "nlambda": 20},
    "survreg": {},
    "aftrank": {},
    "propodds": {},
    "crr": {"cause": "1"},
    "mtlr": {"nintervals": 30},
    "mtlr_cv": {"nintervals": 30, "nfolds": 3, "C1_vec": [0.01, 1]},
    "survboost": {"n_rounds": 50},
    "survtree": {},
    "survforest": {"n_trees": 50},
    "survsvm": {},
    "survnet": {"epochs": 3},
    "deepgp": {"epochs": 3},
    "deeplatent": {"epochs": 3},
}
DATA = {
    "awkward": "untied times, weights, a factor of up to 200 levels, near-collinear and badly scaled columns",
    "rare": "the same without the weights or the factor, 95% censored",
    "intervals": "the same without the weights or the factor, seen at five irregular visits",
}


def simulate(kind, n, seed=0):
    """A response, a frame and the weights."""
    random = np.random.default_rng(seed)
    z = random.normal(size=(n, 8))
    z[:, 1] = z[:, 0] + 1e-3 * z[:, 1]
    levels = min(200, n // 40)
    site = random.permutation(n) % levels
    score = 0.6 * z[:, 0] + 0.5 * np.abs(z[:, 2]) - 0.4 * z[:, 3] + 0.3 * np.sin(site) * (kind == "awkward")
    true = 12 * (random.exponential(size=n) / np.exp(score)) ** (1 / 1.3)
    stop = random.exponential(30, n)
    stop *= np.quantile(true / stop, 0.05) if kind == "rare" else 1
    data = pd.DataFrame(z * 10.0 ** np.arange(-3, 5) + 10.0 ** np.arange(-2, 6), columns=[f"x{j}" for j in range(8)])
    data = data.assign(time=np.minimum(true, stop), status=(true <= stop).astype(int))
    if kind == "intervals":
        return "Surv(t1, t2, type='interval2')", at_visits(data), None
    if kind == "rare":
        return "Surv(time, status)", data, None
    return "Surv(time, status)", data.assign(site=[f"site {s}" for s in site]), random.uniform(0.2, 3, n)


def through(name, response, data, weights, budget):
    """The least time of each step, which is repeated for `budget` seconds. A fit is made anew for each repeat."""
    if name == "crr":
        response = response.replace("status", "factor(status)")
        data = data.assign(status=data["status"] * (1 + (np.arange(len(data)) % 3 == 0))) if "status" in data else data
    right = "." if name != "survfit" else "site" if "site" in data else "1"
    fitter, least, begun = getattr(ss, name, None) or getattr(ss.nn, name), {}, time.perf_counter()

    def timed(step, job):
        # A first call on large data mostly waits for fresh pages of memory. Other steps may keep what they work out.
        for _ in range(3 if budget and step in ("fit", "predict") else 1):
            start, result = time.perf_counter(), None
            result = job()
            least[step] = min(time.perf_counter() - start, least.get(step, np.inf))
            if least[step] > 1:
                break
        return result

    while not least or time.perf_counter() - begun < budget:
        result = timed("fit", lambda: fitter(f"{response} ~ {right}", data, weights=weights, **FITTERS[name]))
        fit = result if isinstance(result, ss.Fit) else result.fit
        timed("summary", lambda fit=fit: str(fit.summary()))
        timed("predict", lambda fit=fit: fit.predict(data, type="prob_times", times=np.linspace(0.1, 10, 10)))
        timed("plot", lambda fit=fit: fit.plot().figure.canvas.draw())
        plt.close("all")
        timed("evaluate", lambda fit=fit: ss.evaluate(fit, data))
        with tempfile.TemporaryDirectory() as folder:
            timed("save", lambda fit=fit, folder=folder: fit.save(Path(folder, "fit")))
    return least


def job(name, kind, inputs, pipe):
    warnings.simplefilter("ignore")
    try:
        through(name, *simulate(kind, 400, 1), 0)  # imports, fonts and the like
        before = psutil.Process().memory_info().rss / 1e9
        pipe.send(through(name, *inputs, 1.0) | {"memory": peak_gigabytes() - before})
    except ss.InputError as error:
        pipe.send(str(error))


def measure(name, kind, inputs):
    mine, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=job, args=(name, kind, inputs, theirs))
    process.start()
    theirs.close()
    result = mine.recv()
    process.join()
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--sizes", default="200,20000,200000")
    parser.add_argument("--csv")
    arguments, records = parser.parse_args(), []
    sizes = list(map(int, arguments.sizes.split(",")))
    print(machine())
    for name in (
        "survstat.nn.gp",
        "survstat.nn.net_training",
        "statsmodels.iolib.table",
    ):  # once, rather than in each job
        import_module(name)
    for kind in [word for word in arguments.words if word in DATA] or DATA:
        print(f"\n{kind}: {DATA[kind]}\n\n| fitter | rows | {' | '.join(STEPS)} | memory | worst growth |")
        print("|---" + "|--:" * (len(STEPS) + 3) + "|")
        inputs = {n: simulate(kind, n) for n in sizes}
        for name in [word for word in arguments.words if word in FITTERS] or FITTERS:
            last = None
            for n in sizes:
                if isinstance(result := measure(name, kind, inputs[n]), str):
                    print(f"| {name} | {n:,} | refused: {result[:70]} |", flush=True)
                    break
                growth = ""
                if last and n == 10 * last["rows"]:  # below 20 MB, the peak says more of the allocator than of the job
                    ratios = {key: result[key] / max(last[key], 0.02 * (key == "memory")) for key in result}
                    growth = f"{max(ratios.values()):.1f}x ({max(ratios, key=ratios.get)})"
                records.append(last := {"data": kind, "fitter": name, "rows": n, **result})
                cells = [duration(result[step]) for step in STEPS]
                print(
                    f"| {name} | {n:,} | {' | '.join(cells)} | {result['memory'] * 1000:,.0f} MB | {growth} |",
                    flush=True,
                )
    if arguments.csv:
        pd.DataFrame(records).to_csv(arguments.csv, index=False)


if __name__ == "__main__":
    main()
