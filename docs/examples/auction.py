"""Forecast auction prices on iPinYou campaign 2259, with and without the lost auctions.

Usage: python auction.py FOLDER, where FOLDER holds ipinyou_2259.csv.gz. docs/trees.md gives its source. Beside the
FEATURES, its columns are market_price, bid, time, event and split.
The script writes auction_tree.png and auction_wins.png.
"""

import sys
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import survstat as ss

FEATURES = ["weekday", "hour", "city", "adexchange", "slotwidth", "slotheight", "slotvisibility", "creative"]
FEATURES += ["useragent", "slotprice"]
FORMULA = "Surv(time, event) ~ " + " + ".join(FEATURES)
PRICES = np.arange(301)

warnings.simplefilter("ignore", ss.UnseenValueWarning)  # most test auctions have a weekday that no training one has

auctions = pd.read_csv(Path(sys.argv[1], "ipinyou_2259.csv.gz"), dtype=dict.fromkeys(FEATURES, "category"))
train, test = (auctions[auctions["split"] == part] for part in ("train", "test"))

fits, options = {}, {"split": "kl", "max_time": 300, "keep_missing": True, "verbose": None}
for label, rows in {"all": train, "won only": train[train["event"] == 1]}.items():
    fits[label, "one curve"] = ss.survtree(FORMULA, rows, max_depth=0, **options)
    fits[label, "tree"] = ss.survtree(FORMULA, rows, **options)
    fits[label, "forest"] = ss.survforest(FORMULA, rows, **options)

scores = {
    key: {
        "ANLP": ss.anlp(ss.Surv(test["market_price"]), fit.curves(test), PRICES),
        "censored": ss.anlp(ss.Surv(test["time"], test["event"]), fit.curves(test), PRICES),
        "share won": fit.win_probability(test, test["bid"]).mean(),
    }
    for key, fit in fits.items()
}
print(fits["all", "tree"], pd.DataFrame(scores).T.round(3), f"Share won: {test['event'].mean():.3f}", sep="\n\n")
fits["all", "tree"].plot().figure.savefig("auction_tree.png", dpi=110)

ax = plt.subplots(layout="constrained")[1]
ax.plot(PRICES, [(test["market_price"] < bid).mean() for bid in PRICES], "k", label="true prices")
for label in ("all", "won only"):
    ax.plot(PRICES, fits[label, "tree"].curves(test).incidence(PRICES - 1).mean(axis=0), label=f"tree: {label}")
ax.set(xlabel="Bid", ylabel="Chance of winning")
ax.legend()
ax.figure.savefig("auction_wins.png", dpi=110)
