"""Every fitter through every interface, at three sizes, on awkward data.

    python tests/benchmarks/bench_everything.py [fitter or data set ...] [--sizes 200,20000] [--peers] [--csv FILE]

Each job runs in a process of its own, so that its peak memory is known. Needs a Unix. `--peers` adds the time of
the fastest peer over ours, for the steps in everything_peers.py. They are found through RSCRIPT and PEER_PYTHON.
"""

import argparse
import ctypes
import multiprocessing
import statistics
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
from everything_peers import Race
from everything_tables import STEPS, growth
from harness import at_visits, duration, machine, peak_gigabytes

import survstat as ss

matplotlib.use("agg")
# Grids, rounds and epochs are fixed, so that only the rows grow. A second word marks settings that match a peer's.
FITTERS = {
    "survfit": {},
    "survdiff": {},
    "coxph": {},
    "coxnet": {},
    "coxnet_cv": {"nfolds": 3, "nlambda": 20},
    "survreg": {},
    "aftrank": {},
    "aftrank buckley-james": {"method": "buckley-james"},
    "propodds": {},
    "crr": {"cause": "1"},
    "mtlr": {"nintervals": 30},
    "mtlr_cv": {"nintervals": 30, "nfolds": 3, "C1_vec": [0.01, 1]},
    "survboost": {"n_rounds": 50},
    "survboost cox": {"loss": "cox", "n_rounds": 50},
    "survtree": {},
    "survforest": {"n_trees": 50},
    "survforest untuned": {"n_trees": 50, "min_leaf": 15},
    "survstack": {"members": {"mtlr": {"nintervals": 30}, "survforest": {"n_trees": 50}}},
    "survsvm": {},
    "survnet": {"epochs": 3},
    "survnet plain": {"epochs": 3, "hidden": (64, 64), "batch_size": 256, "validation": 0},
    "deepgp": {"epochs": 3},
    "deeplatent": {"epochs": 3},
    "survcnn": {"epochs": 3, "images": "image", "backbone": [8], "patch": 8, "samples": 1, "average": 1},
    "survrnn": {"epochs": 3, "user": "user", "time": "time"},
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


def prepare(name, response, data, weights):
    """The formula, the frame and the options of a job."""
    fitter, options = name.split()[0], dict(FITTERS[name])
    right = " + ".join(column for column in data if column.startswith(("x", "site")))
    if fitter in ("survfit", "survdiff"):
        right = "site" if "site" in data else "1" if fitter == "survfit" else "arm"
    if right == "arm":
        data = data.assign(arm=(data["x0"] > data["x0"].median()).astype(int))
    if fitter == "crr" and "status" in data:
        response = response.replace("status", "factor(status)")
        data = data.assign(status=data["status"] * (1 + (np.arange(len(data)) % 3 == 0)))
    if fitter == "survcnn":
        data = data.assign(image=list(np.random.default_rng(0).random((len(data), 8, 8), np.float32)))
    if fitter == "survrnn":  # the times are the gaps between ten visits of each user
        response, user = "", np.arange(len(data)) // 10
        data = data.assign(user=user, time=data["time"].groupby(user).cumsum())
        weights = None if weights is None else weights[user]
    if weights is not None and fitter != "survdiff":  # a rank test has no sampling weights
        data, options = data.assign(w=weights), options | {"weights": "w"}
    return f"{response} ~ {right}", data, options


def through(name, formula, data, options, budget):
    """The median time of each step that the job has, which is repeated for `budget` seconds, each time on a new fit."""
    fitter = getattr(ss, name.split()[0], None) or getattr(ss.nn, name.split()[0])
    taken, begun = {}, time.perf_counter()

    def timed(step, job, calls=1):
        times = taken.setdefault(step, [])
        for _ in range(calls if budget else 1):
            start, result = time.perf_counter(), None
            result = job()
            times.append(time.perf_counter() - start)
            if times[-1] > 1.5 or (len(times) >= 3 and sum(times) > budget / 5):
                break
        return result

    while not taken or time.perf_counter() - begun < budget:
        # Only these two are repeated on their own, since the others may keep what they work out.
        result = timed("fit", lambda: fitter(formula, data, **options), 200)
        fit = result.fit if name.endswith("_cv") else result
        timed("summary", lambda fit=fit: str(fit.summary()))
        if not isinstance(fit, ss.Fit):
            continue
        timed("predict", lambda fit=fit: fit.predict(data, type="prob_times", times=np.linspace(0.1, 10, 10)), 200)
        timed("plot", lambda fit=fit: fit.plot().figure.canvas.draw())
        plt.close("all")
        timed("evaluate", lambda fit=fit: ss.evaluate(fit, data))
        with tempfile.TemporaryDirectory() as folder:
            timed("save", lambda fit=fit, folder=folder: fit.save(Path(folder, "fit")))
    return {step: statistics.median_low(times) for step, times in taken.items()}


def release_memory():
    """glibc keeps freed memory, in which a small job's peak would go unseen."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def job(name, kind, inputs, pipe):
    warnings.simplefilter("ignore")
    try:
        through(name, *prepare(name, *simulate(kind, 400, 1)), 0)  # imports, fonts and the like
        release_memory()
        before = psutil.Process().memory_info().rss / 1e9
        pipe.send(through(name, *inputs, 1.0) | {"memory": peak_gigabytes() - before})
    except ss.InputError as error:
        pipe.send(str(error))


def measure(name, kind, inputs):
    release_memory()
    mine, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(target=job, args=(name, kind, inputs, theirs))
    process.start()
    theirs.close()
    result = mine.recv()
    process.join()
    return result


def series(name, kind, simulated, with_peers):
    """Print a job's line for each size, and yield its figures."""
    last, race = None, Race(name if with_peers else "", kind == "intervals")
    for n, drawn in simulated.items():
        inputs = prepare(name, *drawn)
        if isinstance(result := measure(name, kind, inputs), str):
            print(f"| {name} | {n:,} | refused: {result[:70]} |", flush=True)
            return
        cells = [duration(result[step]) if step in result else "" for step in STEPS]
        cells += [f"{max(result['memory'], 0) * 1000:,.0f} MB", ""]
        if last and n == 10 * last["rows"]:
            ratios = growth(last, result)
            cells[-1] = f"{max(ratios.values()):.1f}x ({max(ratios, key=ratios.get)})"
        last, beside = {"data": kind, "fitter": name, "rows": n, **result}, []
        for step, (seconds, peer, bound) in race.run(result, *inputs[:2]).items():
            ratio = seconds / (result[step] + (step == "summary") * result["fit"])
            beside.append(f"{step} {'>' * bound}{ratio:,.1f}x {peer}")
            last |= {f"{step} peer": peer, f"{step} ratio": ratio, f"{step} stopped": bound}
        print(f"| {name} | {n:,} | {' | '.join(cells)} | {'; '.join(beside)} |", flush=True)
        yield last


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--sizes", default="200,20000,200000")
    parser.add_argument("--peers", action="store_true")
    parser.add_argument("--csv")
    arguments, records = parser.parse_args(), []
    print(machine())
    for name in ("survstat.nn.gp", "survstat.nn.net.training", "statsmodels.iolib.table"):
        import_module(name)  # once, rather than in each job
    names = [name for name in FITTERS if {name, name.split()[0]} & set(arguments.words)] or FITTERS
    for kind in [word for word in arguments.words if word in DATA] or DATA:
        print(
            f"\n{kind}: {DATA[kind]}\n\n| fitter | rows | {' | '.join(STEPS)} | memory | worst growth | fastest peers |"
        )
        print("|---" + "|--:" * (len(STEPS) + 3) + "|---|")
        simulated = {n: simulate(kind, n) for n in map(int, arguments.sizes.split(","))}
        for name in [name for name in names if (name, kind) != ("survrnn", "intervals")]:  # a log has exact times
            records += series(name, kind, simulated, arguments.peers)
            if arguments.csv:
                pd.DataFrame(records).to_csv(arguments.csv, index=False)


if __name__ == "__main__":
    main()
