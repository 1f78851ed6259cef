"""Draw the pictures of the guide to effects and tables, into the folder given as an argument, such as docs/images."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt

import survstat as ss

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
gbsg = ss.datasets.load("gbsg")
fit = ss.coxph("Surv(rfstime, status) ~ hormon * rcs(age, 3) + s(nodes) + factor(grade)", gbsg)
figure, (left, right) = plt.subplots(1, 2, figsize=(8, 3.4), layout="constrained")
fit.plot_ratio("nodes", gbsg, reference=1, ax=left)
fit.plot_ratio("age", gbsg, of="hormon", ax=right)
figure.savefig(folder / "ratios.png", dpi=110)

fit = ss.coxph("Surv(rfstime, status) ~ factor(hormon) + factor(grade) + size + s(nodes)", gbsg)
labels = {"hormon": "Tamoxifen", ("hormon", 0): "No", ("hormon", 1): "Yes"}
labels |= {"grade": "Grade", "size": "Size, per mm", "nodes": "Positive nodes"}
table = ss.regression_table(fit, labels=labels, values={"nodes": [1, 3, 10]})
table.plot().figure.savefig(folder / "regression-table.png", dpi=110)
