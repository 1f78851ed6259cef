"""Scores MTLR's penalties on real data sets, by cross-validation.

    python tests/benchmarks/accuracy_mtlr.py FOLDER

The folder has a .csv.gz file for each data set, with the columns time, event, fold and features. Skill is the
percentage by which the mean Brier score is below Kaplan-Meier's, at 50 even times from the 2nd to the 90th percentile
of the times that every fold reaches. Peers' skills are read from the folder's peers.json, which holds
{data set: {peer: {"skill": ...}}}.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import survstat as ss

FORMULA = "Surv(time, event) ~ ."
MODELS = {
    "`mtlr`": lambda data: ss.mtlr(FORMULA, data),
    "`mtlr_cv`": lambda data: ss.mtlr_cv(FORMULA, data).fit,
    "`mtlr(C1=1)`": lambda data: ss.mtlr(FORMULA, data, C1=1),
}


def skills(data):
    reached = data.time[data.time < data.groupby("fold").time.max().min()]
    times, folds = np.linspace(*np.quantile(reached, [0.02, 0.9]), 50), []
    for fold in data.fold.unique():
        train, test = (data[rows].drop(columns="fold") for rows in (data.fold != fold, data.fold == fold))
        null = ss.brier(ss.survfit("Surv(time, event) ~ 1", train), test, times).mean()
        folds.append(
            {name: 100 - 100 * ss.brier(fit(train), test, times).mean() / null for name, fit in MODELS.items()}
        )
    return pd.DataFrame(folds).mean()


def main(folder):
    warnings.simplefilter("ignore", UserWarning)
    files = sorted(Path(folder).glob("*.csv.gz"))
    table = pd.DataFrame({path.name.removesuffix(".csv.gz"): skills(pd.read_csv(path)) for path in files})
    if (recorded := Path(folder, "peers.json")).exists():
        table = pd.concat([table, pd.DataFrame(json.loads(recorded.read_text())).map(lambda cell: cell["skill"])])
    print("| model | mean skill | least | data sets where it is the best |\n|---|--:|--:|--:|")
    for name, row in table.iterrows():
        print(f"| {name} | {row.mean():.1f} | {row.min():.1f} | {(row == table.max()).sum()} |")


if __name__ == "__main__":
    main(sys.argv[1])
