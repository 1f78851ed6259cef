"""Draw the boosting guide's picture, into the folder given as an argument, such as docs/images."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt

import survstat as ss

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
fit = ss.survboost("Surv(time, status) ~ .", ss.datasets.load("veteran"))
figure, axes = plt.subplots(2, 2, figsize=(9.5, 6.4), layout="constrained")
fit.plot(axes[0, 0])
fit.plot_history(axes[0, 1])
fit.plot_partial("karno", times=[30, 90, 180], ax=axes[1, 0])
fit.plot_partial("celltype", ax=axes[1, 1])
figure.savefig(folder / "boosting.png", dpi=100)
