"""Draw the networks guide's picture, into the folder given as an argument, such as docs/images."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import survstat as ss

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
rng = np.random.default_rng(0)
days = np.array([0, 28, 32, 58, 62, 88, 92, 1e6])
rates = np.array([2, 40, 2, 30, 2, 20, 2]) / 1000
usage = rng.normal(size=5000)
leaves = np.interp(rng.exponential(size=5000) * np.exp(usage), np.r_[0, (rates * np.diff(days)).cumsum()], days)
seen = rng.uniform(20, 130, 5000)
churn = pd.DataFrame({"days": np.minimum(leaves, seen), "left": leaves <= seen, "usage": usage})

figure, (hazard, learning) = plt.subplots(1, 2, figsize=(9.5, 3.8), width_ratios=[2, 1], layout="constrained")
times = np.linspace(0, 120, 961)
hazard.fill_between(times, rates[days[1:].searchsorted(times)], color="0.87", linewidth=0, label="truth")
for breaks, label, colour in ((6, "6 breaks at quantiles", "#D55E00"), ("learn", 'breaks="learn"', "#0072B2")):
    fit = ss.survnet("Surv(days, left) ~ usage", churn, "piecewise", breaks=breaks, hidden=16, learning_rate=0.01)
    hazard.plot(times, fit.curves({"usage": [0]}).hazard(times)[0], color=colour, label=label)
hazard.set(xlabel="Days", ylabel="Daily hazard of an average user", xlim=(0, 120), ylim=(0, None))
hazard.spines[["top", "right"]].set_visible(False)
hazard.legend(frameon=False)
fit.plot(learning)
figure.savefig(folder / "network-churn.png", dpi=110)
