"""What the benchmarks share: simulated data, timers, and ways to run the peers."""

import os
import platform
import resource
import select
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

RSCRIPT = os.environ.get("RSCRIPT", "Rscript")
PEER_PYTHON = os.environ.get("PEER_PYTHON", sys.executable)  # an interpreter that has the Python peers
BUDGET = 1.5  # seconds: each side repeats a job for about this long, and at least three times


def simulate(n, p, seed=0):
    """Weibull times with a log hazard ratio of standard deviation 1, about 30% right-censored."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(p, n)).T
    effect = rng.normal(size=p)
    true = 10 * (rng.exponential(size=n) / np.exp(x @ effect / np.linalg.norm(effect))) ** (1 / 1.5)
    stop = rng.exponential(30, n)
    outcome = pd.DataFrame({"time": np.minimum(true, stop), "status": (true <= stop).astype(int)})
    return pd.concat([outcome, pd.DataFrame(x, columns=[f"x{j}" for j in range(p)], copy=False)], axis=1)


def at_visits(data, seed=0):
    """The same subjects, with each event known only to lie between two of five irregular visits."""
    n, rows = len(data), np.arange(len(data))
    visits = np.random.default_rng(seed).uniform(2, 8, (n, 5)).cumsum(axis=1)
    k = (visits < data["time"].to_numpy()[:, None]).sum(axis=1)
    edges = np.c_[np.full(n, np.nan), visits, np.full(n, np.nan)]
    seen = data["status"].to_numpy() == 1
    t1, t2 = np.where(seen, edges[rows, k], data["time"]), np.where(seen, edges[rows, k + 1], np.nan)
    return data.drop(columns=["time", "status"]).assign(t1=t1, t2=t2)


def median_seconds(job):
    """The median time of `job`, after one call that is not counted."""
    job()
    times = []
    while len(times) < 3 or sum(times) < BUDGET:
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def r_version(package):
    """The version of an R package, or None if it or R is not installed."""
    if shutil.which(RSCRIPT) is None:
        return None
    done = subprocess.run([RSCRIPT, "-e", f"cat(format(packageVersion('{package}')))"], capture_output=True, text=True)
    return done.stdout if done.returncode == 0 else None


def _attend(command, folder, patience):
    """The numbers that a peer's script writes. It prints a line before its first call, and another after it."""
    with (
        Path(folder, "errors").open("w+") as errors,
        subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=errors, bufsize=0) as peer,
    ):
        peer.stdout.readline()
        if not select.select([peer.stdout], [], [], patience)[0]:
            peer.kill()
            return np.inf, np.array([])
        peer.communicate()
        if peer.returncode:
            errors.seek(0)
            raise ChildProcessError(errors.read() or f"stopped with status {peer.returncode}")
    numbers = np.loadtxt(Path(folder, "out.txt"), ndmin=1)
    return numbers[0], numbers[1:]


def run_r(packages, data, setup, job, report="NULL", patience=None):
    """R's median time for `job` on the frame `d`, and the numbers that `report` makes of its `result`.

    A first call is not counted, unless it alone takes over five seconds. After `patience` seconds it is stopped, and
    its time is infinite.
    """
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(Path(folder, "d.csv"), index=False)
        Path(folder, "job.R").write_text(f"""
            suppressMessages(for (name in strsplit("{packages}", " ")[[1]]) library(name, character.only = TRUE))
            d <- read.csv("d.csv"); pdf(NULL); sink("printed.txt"); {setup}
            now <- function() as.numeric(Sys.time())
            mark <- function() {{ sink(); cat("\\n"); flush(stdout()); sink("printed.txt") }}
            once <- function() {{ start <- now(); result <<- {job}; now() - start }}
            mark(); taken <- once(); mark()
            if (taken < 5) {{
                taken <- c()
                while (length(taken) < 3 || sum(taken) < {BUDGET}) taken <- c(taken, once())
            }}
            writeLines(format(c(median(taken), {report}), digits = 15), "out.txt")
        """)
        return _attend([RSCRIPT, "job.R"], folder, patience)


def python_version(package):
    """The version of a Python peer, or None if it is not installed."""
    code = f"import importlib.metadata as m; print(m.version('{package}'), end='')"
    done = subprocess.run([PEER_PYTHON, "-c", code], capture_output=True, text=True)
    return done.stdout if done.returncode == 0 else None


def run_python(data, setup, job, report="[]", patience=None):
    """As `run_r`, for a Python peer in a process of its own. `setup` is statements; the others are expressions."""
    with tempfile.TemporaryDirectory() as folder:
        data.to_parquet(Path(folder, "d.parquet"))
        lines = [
            "import os, sys, time, numpy as np, pandas as pd",
            "d, sys.stdout = pd.read_parquet('d.parquet'), sys.stderr",
            setup,
            "def once():",
            "    global result",
            f"    start = time.perf_counter(); result = {job}",
            "    return time.perf_counter() - start",
            "os.write(1, b'\\n'); taken = [once()]; os.write(1, b'\\n')",
            "if taken[0] < 5:",
            "    taken = []",
            f"    while len(taken) < 3 or sum(taken) < {BUDGET}: taken.append(once())",
            f"np.savetxt('out.txt', np.r_[np.median(taken), np.ravel({report})])",
        ]
        Path(folder, "job.py").write_text("\n".join(lines))
        return _attend([PEER_PYTHON, "job.py"], folder, patience)


def duration(seconds):
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def peak_gigabytes():
    """The most memory that this process has held."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def machine():
    return f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}"
