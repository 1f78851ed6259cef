"""Fits on Dask: beside the same fits in memory, and from Parquet on workers with far less memory than the data.

    python tests/benchmarks/bench_dask.py ratio [--rows 5000000] [--models coxph,survreg,mtlr,survfit]
    python tests/benchmarks/bench_dask.py large FOLDER [--rows 30000000] [--memory 1GB] [--workers 2]

`large` writes the Parquet files to FOLDER unless they are there. The workers spill beside it.
"""

import argparse
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
from distributed import Client, LocalCluster
from harness import duration, machine

import survstat as ss

COLUMNS, PARTITION_ROWS = 20, 250_000
EFFECT = np.linspace(-1, 1, COLUMNS) / np.linalg.norm(np.linspace(-1, 1, COLUMNS))
FORMULA = "Surv(time, status) ~ ."
MODELS = {
    "coxph": lambda data: ss.coxph(FORMULA, data),
    "survreg": lambda data: ss.survreg(FORMULA, data),
    "mtlr": lambda data: ss.mtlr(FORMULA, data, time_points=np.arange(1, 31)),
    "survfit": lambda data: ss.survfit("Surv(time, status) ~ 1", data),
}


def partition(k):
    """As `harness.simulate`, with the same effects in every partition. No times are tied."""
    rng = np.random.default_rng(k)
    x = rng.normal(size=(COLUMNS, PARTITION_ROWS))
    true = 10 * (rng.exponential(size=PARTITION_ROWS) / np.exp(EFFECT @ x)) ** (1 / 1.5)
    stop = rng.exponential(30, PARTITION_ROWS)
    outcome = {"time": np.minimum(true, stop), "status": (true <= stop).astype(int)}
    return pd.DataFrame(outcome | {f"x{j}": column for j, column in enumerate(x)})


def estimates(fit):
    if isinstance(fit, ss.SurvFit):
        return fit.curves(pd.DataFrame(index=[0])).survival(np.arange(1, 31)).ravel()
    return fit.weight_matrix.to_numpy().ravel() if isinstance(fit, ss.MTLRFit) else np.r_[fit.coef, fit.se]


def timed(job, data):
    start = time.perf_counter()
    fit = job(data)
    return time.perf_counter() - start, fit


def ratio(options):
    parts = [partition(k) for k in range(options.rows // PARTITION_ROWS)]
    data = pd.concat(parts, ignore_index=True)
    lazy = dd.from_delayed([dask.delayed(part) for part in parts], meta=parts[0][:0]).persist()
    print(
        f"{len(data):,} x {COLUMNS} in {len(parts)} partitions, on Dask's local threads; the best of {options.repeats}"
    )
    print("| fit | in memory | on Dask | ratio | largest difference |\n|---|---|---|---|---|")
    for name in options.models.split(","):
        runs = [[timed(MODELS[name], d) for d in (data, lazy)] for _ in range(options.repeats)]
        memory, spread = (min(seconds for seconds, _ in side) for side in zip(*runs, strict=True))
        difference = np.abs(np.subtract(*(estimates(fit) for _, fit in runs[0]))).max()
        print(
            f"| {name} | {duration(memory)} | {duration(spread)} | {spread / memory:.2f} | {difference:.0e} |",
            flush=True,
        )
        del runs


class Peaks:
    """The most resident memory of this process and of any one worker, sampled twenty times a second."""

    def __enter__(self):
        self.client, self.worker, self._stop = 0, 0, threading.Event()
        self._thread = threading.Thread(target=self._watch)
        self._thread.start()
        return self

    def _watch(self):
        own = psutil.Process()
        workers = own.children(recursive=True)
        while not self._stop.wait(0.05):
            self.client = max(self.client, own.memory_info().rss)
            with suppress(psutil.NoSuchProcess):
                self.worker = max(self.worker, *(worker.memory_info().rss for worker in workers))

    def __exit__(self, *error):
        self._stop.set()
        self._thread.join()


def large(options):
    folder = Path(options.folder)
    folder.mkdir(parents=True, exist_ok=True)
    files = [folder / f"part{k:04}.parquet" for k in range(options.rows // PARTITION_ROWS)]
    for k, file in enumerate(files):
        if not file.exists():
            partition(k).to_parquet(file, index=False, use_dictionary=False, compression=None)
    rows = len(files) * PARTITION_ROWS
    print(
        f"{rows:,} x {COLUMNS}, {rows * (COLUMNS + 2) * 8 / 1e9:.1f} GB; {options.workers} workers of {options.memory}"
    )
    print(
        "| fit | time | peak of a worker | peak of the client | workers restarted | check |\n|---|---|---|---|---|---|"
    )
    settings = {"n_workers": options.workers, "threads_per_worker": 1, "memory_limit": options.memory}
    quiet = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}, "silence_logs": 40}
    with (
        tempfile.TemporaryDirectory(dir=folder.parent) as spill,
        LocalCluster(host="127.0.0.1", local_directory=spill, **settings, **quiet) as cluster,
        Client(cluster) as client,
    ):
        for name in options.models.split(","):
            before = set(client.nthreads())
            with Peaks() as peaks:
                seconds, fit = timed(MODELS[name], dd.read_parquet(files))
            if name in ("coxph", "survreg"):
                errors = (fit.coef[-COLUMNS:] - EFFECT / (1 if name == "coxph" else -1.5)) / fit.se[-COLUMNS:]
                check = f"within {errors.abs().max():.1f} se of the truth"
            else:
                check = (
                    f"concordance {fit.concordance.c:.3f}"
                    if name == "mtlr"
                    else f"median {fit.table['median'].iloc[0]:.3f}"
                )
            assert fit.converged and fit.n == rows
            memory = (
                f"{peaks.worker / 1e9:.2f} GB | {peaks.client / 1e9:.2f} GB | {len(before - set(client.nthreads()))}"
            )
            print(f"| {name} | {duration(seconds)} | {memory} | {check} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", choices=["ratio", "large"])
    parser.add_argument("folder", nargs="?", default="bench_dask_parquet")
    parser.add_argument("--rows", type=int)
    parser.add_argument("--models", default=",".join(MODELS))
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--memory", default="1GB")
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    options.rows = options.rows or (5_000_000 if options.table == "ratio" else 30_000_000)
    print(machine())
    (ratio if options.table == "ratio" else large)(options)
