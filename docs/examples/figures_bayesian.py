"""Draw the Bayesian networks' picture, into the folder given as an argument, such as docs/images."""

import sys
from pathlib import Path

import pandas as pd

import survstat as ss
from survstat import nn

folder, mgus = Path(sys.argv[1] if len(sys.argv) > 1 else "."), ss.datasets.load("mgus2")
mgus["cause"] = pd.Categorical(mgus["cause"], ["censor", "pcm", "death"])
fit = nn.deepgp("Surv(etime, cause) ~ age + sex + mspike", mgus, "weibull", epochs=30)
ax = fit.curves({"age": [65], "sex": ["F"], "mspike": [2.0]}).plot_incidence(conf_int=True)
ax.set_xlabel("Months")
ax.figure.savefig(folder / "deepgp-incidence.png", dpi=110)
