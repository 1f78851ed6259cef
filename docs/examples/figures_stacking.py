"""Draw the stacking guide's picture, into the folder given as an argument, such as docs/images."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import survstat as ss

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
veteran = ss.datasets.load("veteran")
fit = ss.survstack("Surv(time, status) ~ .", veteran)
figure, (left, right) = plt.subplots(1, 2, figsize=(9.5, 3.4), width_ratios=(2, 3), layout="constrained")
fit.plot(left)
times = np.linspace(0, 400, 401)
for name, member in fit.members.items():
    right.plot(times, member.curves(veteran[:1]).survival(times)[0], linewidth=1, label=name)
right.plot(times, fit.curves(veteran[:1]).survival(times)[0], color="black", linewidth=2, label="survstack")
right.set(xlabel="Time", ylabel="Survival probability")
right.spines[["top", "right"]].set_visible(False)
right.legend(frameon=False)
figure.savefig(folder / "stack.png", dpi=100)
