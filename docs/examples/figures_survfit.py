"""Draw the survfit guide's pictures, into the folder given as an argument, such as docs/images."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt

import survstat as ss

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
fit = ss.survfit("Surv(time, status) ~ sex", ss.datasets.load("lung"))
ax = fit.plot(labels=["Men", "Women"])
ax.set_xlabel("Days")
ax.figure.savefig(folder / "survfit.png", dpi=110)

figure, axes = plt.subplots(2, 2, figsize=(9, 6.5), layout="constrained")
for ax, fun in zip(axes.flat, ("event", "cumhaz", "cloglog"), strict=False):
    fit.plot(ax, fun=fun, risk_table=False).set_title(f'fun="{fun}"', size="medium")
visits = ss.survfit("Surv(t1, t2, type='interval2') ~ arm", ss.datasets.load("visits"))
visits.plot(axes[1, 1]).set_title("Turnbull", size="medium")
figure.savefig(folder / "survfit_scales.png", dpi=100)
plt.close("all")
