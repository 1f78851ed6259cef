"""Draw the support vector guide's picture, into the folder given as an argument, such as docs/images."""

import sys
from pathlib import Path

import survstat as ss

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
fit = ss.survsvm("Surv(time, status) ~ karno + celltype + age", ss.datasets.load("veteran"), "svcr", "rbf")
fit.plot_scores().figure.savefig(folder / "svm-scores.png", dpi=110)
