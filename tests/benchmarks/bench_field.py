"""Score survstack and its members, at their defaults, on many real data sets beside the peers' recorded scores.

The folder has a NAME.csv.gz for each data set, with the columns time, event, fold (0, 1 or 2) and features; and
peers.json, as {data set: {peer: {"concordance": ..., "skill": ...}}}. Each fold is held out in turn. Skill is the
percentage by which the mean Brier score is below Kaplan-Meier's, and the concordance is Antolini's. Both are taken at
50 even times, from the 2nd to the 90th percentile of the times that every fold reaches.
"""

import argparse
import json
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from bench_accuracy import FORMULA, scores
from harness import duration, machine

import survstat as ss

HINDSIGHT = "each set's best peer, in hindsight"


def cross_validated(fitter, data):
    """The mean concordance and skill over the folds, and the seconds that fitting took."""
    reached = data.time[data.time < data.groupby("fold").time.max().min()]
    times = np.linspace(*np.quantile(reached, [0.02, 0.9]), 50)
    results = []
    for fold in sorted(data.fold.unique()):
        train, test = (data[rows].drop(columns="fold") for rows in (data.fold != fold, data.fold == fold))
        start = time.perf_counter()
        fit = fitter(FORMULA, train, **({} if fitter is ss.mtlr else {"verbose": None}))
        seconds = time.perf_counter() - start
        own = scores(test, fit.curves(test).survival(times), times)
        null = scores(test, ss.survfit("Surv(time, event) ~ 1", train).curves(test).survival(times), times)
        results.append({"concordance": own["ctd"], "skill": 100 * (1 - own["ibs"] / null["ibs"]), "seconds": seconds})
    return pd.DataFrame(results).agg({"concordance": "mean", "skill": "mean", "seconds": "sum"}).to_dict()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sets", nargs="+", help="by default, all")
    parser.add_argument("--models", nargs="+", default=["survstack", "mtlr", "survforest", "survboost", "survnet"])
    parser.add_argument("--by-set", action="store_true", help="also print the skill on each data set")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    peers = json.loads((given.folder / "peers.json").read_text())
    table = {}
    for name in given.sets or peers:
        data = pd.read_csv(given.folder / f"{name}.csv.gz")
        own = {f"`{model}`": cross_validated(getattr(ss, model), data) for model in given.models}
        best = pd.DataFrame(peers[name]).max(axis=1).to_dict()
        table[name] = pd.DataFrame(own | peers[name] | {HINDSIGHT: best}).T
    table = pd.concat(table)
    skill = table["skill"].unstack(sort=False)
    print(f"{machine()}; {len(skill)} data sets\n")
    print("| model | skill | concordance | sets on which it beats every peer | fitting |\n|---|--:|--:|--:|--:|")
    for model, own in table.groupby(level=1, sort=False):
        wins = (skill[model] > skill[HINDSIGHT]).sum()
        ours = f"{wins} | {duration(own['seconds'].sum())}" if own["seconds"].notna().all() else " | "
        print(f"| {model} | {own['skill'].mean():.2f} | {own['concordance'].mean():.4f} | {ours} |")
    if given.by_set:
        print(f"\n| data set | {' | '.join(skill)} |\n|---{'|--:' * skill.shape[1]}|")
        for name, row in skill.iterrows():
            print(f"| {name} | " + " | ".join(f"{value:.1f}" for value in row) + " |")


if __name__ == "__main__":
    main()
