"""Draw the competing risks guide's pictures, into the folder given as an argument, such as docs/images."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import survstat as ss

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
mgus = ss.datasets.load("mgus2")
mgus["cause"] = pd.Categorical(mgus["cause"], ["censor", "pcm", "death"])
ax = ss.survfit("Surv(etime, cause) ~ sex", mgus).plot(labels=["Women", "Men"])
ax.set_xlabel("Months")
ax.figure.savefig(folder / "competing.png", dpi=110)

fit = ss.mtlr("Surv(etime, cause) ~ age + sex + mspike", mgus)
ax = fit.curves({"age": 60, "sex": "F", "mspike": 1.5}).plot_incidence()
ax.set_xlabel("Months")
ax.figure.savefig(folder / "stacked.png", dpi=110)
plt.close("all")
