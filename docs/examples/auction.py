"""Forecast auction prices on iPinYou campaign 2259, with and without the lost auctions.

Usage: python auction.py FOLDER [PICTURES], where FOLDER holds ipinyou_2259.csv.gz. docs/trees.md describes the file.
"""

import sys
from pathlib import Path


import numpy as np
import pandas as pd

import survstat as ss

FEATURES = "weekday hour city adexchange slotwidth slotheight slotvisibility creative useragent slotprice".split()
FORMULA = "Surv(time, event) ~ " + " + ".join(FEATURES)
PRICES = np.arange(301)

auctions = pd.read_csv(Path(sys.argv[1], "ipinyou_2259.csv.gz"), dtype=dict.fromkeys(FEATURES, "category"))
train, test = (auctions[auctions["split"] == part].copy() for part in ("train", "test"))
for name in FEATURES:  # a level that training never saw becomes missing, and follows the larger branch
    test[name] = test[name].where(test[name].isin(train[name]))

options = {"split": "kl", "max_time": 300, "keep_missing": True}
fits = {}
for label, rows in {"all auctions": train, "won only": train[train["event"] == 1]}.items():
    rows = rows.copy()
    fits["one curve", label] = ss.survtree(FORMULA, rows, max_depth=0, **options)
    fits["tree", label] = ss.survtree(FORMULA, rows, **options)
    fits["forest", label] = ss.survforest(FORMULA, rows, **options)

table = {}
for key, fit in fits.items():
    known = test.assign(**{name: test[name].where(test[name].isin(train[name] if key[1] == "all auctions" else train[name][train["event"] == 1])) for name in FEATURES})
    curves = fit.curves(known)
    table[key] = {
        "ANLP at the true price": ss.anlp(ss.Surv(test["market_price"]), curves, PRICES),
        "censored log loss": ss.anlp(ss.Surv(test["time"], test["event"]), curves, PRICES),
        "predicted share won": fit.win_probability(known, test["bid"]).mean(),
    }
print(fits["tree", "all auctions"], end="\n\n")
print(pd.DataFrame(table).T.round(3).to_string())
print(f"Share won: {test['event'].mean():.3f}")
