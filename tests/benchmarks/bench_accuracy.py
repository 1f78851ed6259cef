"""Score survboost, survforest and survnet, at their defaults, on real data beside peers.

The folder has a CSV file for each data set, with the columns time, event, split ("train" or "test") and features.
Scores are Antolini's concordance and the mean Brier score, at 50 even times from the 2nd to the 90th percentile of the
test rows' times. scikit-survival's models are run, which takes minutes, unless recorded scores are given.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd
from harness import machine, python_version, run_python

import survstat as ss

FORMULA = "Surv(time, event) ~ ."
SETUP = """
from sksurv.ensemble import GradientBoostingSurvivalAnalysis, RandomSurvivalForest
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.util import Surv
x, train = d.drop(columns=["time", "event", "split"]), d.split == "train"
y = Surv.from_arrays(d.event[train] == 1, d.time[train])
"""
PEERS = {
    "sksurv cox": "CoxPHSurvivalAnalysis(1e-4)",
    "sksurv forest": "RandomSurvivalForest(100, min_samples_leaf=15, n_jobs=-1, random_state=0)",
    "sksurv boosting": "GradientBoostingSurvivalAnalysis(random_state=0)",
}


def scores(test, survival, times):
    """`survival` is rows x times."""
    y, curves = ss.Surv(test.time, test.event), pd.DataFrame(survival.T, times)
    c = ss.concordance(y, curves, "antolini", times=times).c
    return {"ctd": c, "ibs": float(ss.brier(y, curves, times).mean())}


def peer_scores(data, test, times):
    report = f"[s(np.minimum({times.tolist()}, s.x[-1])) for s in result.predict_survival_function(x[~train])]"
    return {
        name: scores(test, run_python(data, SETUP, f"{model}.fit(x[train], y)", report)[1].reshape(-1, 50), times)
        for name, model in (PEERS if python_version("scikit-survival") else {}).items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sets", nargs="+", default=["metabric", "gbsg", "support"])
    parser.add_argument("--models", nargs="+", default=["survboost", "survforest", "survnet"])
    parser.add_argument("--recorded", type=Path, help='JSON: {data set: {peer: {"ctd": ..., "ibs": ...}}}')
    given = parser.parse_args()
    table = {}
    for name in given.sets:
        data = pd.read_csv(given.folder / f"{name}.csv")
        train, test = (data[data.split == part].drop(columns="split") for part in ("train", "test"))
        times = np.linspace(*np.quantile(test.time, [0.02, 0.9]), 50)
        fits = {model: getattr(ss, model)(FORMULA, train, verbose=None) for model in given.models}
        table[name] = {model: scores(test, fit.curves(test).survival(times), times) for model, fit in fits.items()}
        table[name] |= (
            json.loads(given.recorded.read_text())[name] if given.recorded else peer_scores(data, test, times)
        )
    print(f"{machine()}; each cell is concordance / Brier score\n")
    print(f"| model | {' | '.join(table)} | mean |\n{'|---' * (len(table) + 2)}|")
    for model in table[given.sets[0]]:
        cells = [(column[model]["ctd"], column[model]["ibs"]) for column in table.values()]
        print(f"| {model} | " + " | ".join(f"{c:.4f} / {b:.4f}" for c, b in [*cells, np.mean(cells, axis=0)]) + " |")


if __name__ == "__main__":
    main()
