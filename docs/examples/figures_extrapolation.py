"""Draw the extrapolation guide's pictures, into the folder given as an argument, such as docs/images."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import survstat as ss

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
trial = ss.datasets.load("colon").query("etype == 2 and rx != 'Lev'")
trial = trial.assign(years=trial["time"] / 365.25, arm=pd.Categorical(trial["rx"], ["Obs", "Lev+5FU"]))
model = "Surv(years, status) ~ arm"
life = pd.MultiIndex.from_product([range(110), [0, 1]], names=["age", "sex"]).to_frame(index=False)
life["rate"] = np.exp((life["age"] - 112) / 11) * np.where(life["sex"] == 1, 1.6, 1)
families = {
    "Weibull cure": {"cure": "~ arm"},
    "Log-normal cure": {"dist": "lognormal", "cure": "~ arm"},
    "Gamma cure": {"dist": "gamma", "cure": "~ arm"},
    "Spline": {"dist": "spline", "k": 2},
}
usual = ss.compare_families(model, trial, horizon=40)
lifetime = ss.compare_families(model, trial, families, horizon=40, ratetable=life, unit="years")
for name, ax in {"survival": usual.plot(), "hazard": usual.plot(scale="hazard"), "lifetime": lifetime.plot()}.items():
    for panel in ax.figure.axes:
        panel.set_xlabel("Years")
    ax.figure.savefig(folder / f"extrapolation-{name}.png", dpi=110)
