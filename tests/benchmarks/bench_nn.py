"""Time survnet beside pycox. Words on the command line select jobs; "scaling" times the defaults instead."""

import sys
import time

import numpy as np
from harness import duration, machine, median_seconds, python_version, run_python, simulate

import survstat as ss

FORMULA = "Surv(time, status) ~ ."
PEERS = {"cox": "CoxPH", "piecewise": "PCHazard", "deephit": "DeepHitSingle"}
TIMES = np.linspace(1, 25, 13)
SETUP = f"""
import torch, torchtuples as tt, pycox.models
torch.set_num_threads(1)  # as fast as more on idle cores, and far faster on busy ones
test, d = d[20_000:], d[:20_000]
def inputs(rows):
    return ((rows.iloc[:, 2:] - d.iloc[:, 2:].mean()) / d.iloc[:, 2:].std()).to_numpy('float32')
def fit(name):
    model, y = getattr(pycox.models, name), (d['time'].to_numpy('float32'), d['status'].to_numpy('float32'))
    size, more = 1, dict()
    if name != 'CoxPH':
        labels = model.label_transform(20, scheme='quantiles')
        y, size, more = labels.fit_transform(*y), labels.out_features, dict(duration_index=labels.cuts)
    model = model(tt.practical.MLPVanilla(20, [64, 64], size, False, None), tt.optim.Adam(0.003), **more)
    model.fit(inputs(d), y, 256, 10, verbose=False)
    if name == 'CoxPH':
        model.compute_baseline_hazards()
    return model
torch.optim.Adam([torch.zeros(1)])  # its imports are not to be timed
def survival(model):
    table = model.predict_surv_df(inputs(test))
    return np.array([np.interp({TIMES.tolist()}, table.index, table[row]) for row in table])
"""


def beside_pycox(words):
    version, data = python_version("pycox"), simulate(22_000, 20)
    train, test = data[:20_000], data[20_000:]
    y = ss.Surv(test["time"], test["status"])
    print(f"{machine()}; " + (f"pycox {version}" if version else "pycox is not installed, so it is skipped"))
    print("\n| loss | survnet | pycox | ratio | target | Brier score: survnet, pycox |\n|---|---|---|---|---|---|")
    for loss in words or PEERS:

        def job(loss=loss):
            return ss.survnet(FORMULA, train, loss, hidden=(64, 64), epochs=10, batch_size=256, validation=0)

        seconds, peer, ratio = median_seconds(job), "", ""
        tables = [job().predict(test, times=TIMES)]
        if version:
            theirs, survival = run_python(data, SETUP, f"fit('{PEERS[loss]}')", "survival(result)")
            peer, ratio = duration(theirs), f"{theirs / seconds:.1f}x"
            tables.append(tables[0] * 0 + survival.reshape(len(test), -1).T)
        scores = ", ".join(f"{ss.integrated_brier(y, table, TIMES):.4f}" for table in tables)
        print(f"| {loss} | {duration(seconds)} | {peer} | {ratio} | 2x | {scores} |", flush=True)


def scaling():
    ss.survnet(FORMULA, simulate(200, 20))
    print("| rows x 20 | fit | epochs | summary | median times |\n|---|---|---|---|---|")
    for n in (200, 2000, 20_000, 200_000):
        data, marks = simulate(n, 20), [time.perf_counter()]
        fit = ss.survnet(FORMULA, data, verbose=None)
        for job in (fit.history.copy, fit.summary, lambda fit=fit, data=data: fit.predict(data, "median_time")):
            job()
            marks.append(time.perf_counter())
        first, *rest = map(duration, np.diff(marks))
        print(f"| {n:,} | {first} | {len(fit.history)} | {' | '.join(rest)} |", flush=True)


if __name__ == "__main__":
    scaling() if sys.argv[1:] == ["scaling"] else beside_pycox(sys.argv[1:])
