"""Draw the survreg guide's pictures, into the folder given as an argument, such as docs/images."""

import sys
from pathlib import Path

import survstat as ss

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
lung = ss.datasets.load("lung")
by_sex = ss.survreg("Surv(time, status) ~ sex", lung, anc={"shape": "~ sex"}).plot_fit()
paper = ss.compare_families("Surv(time, status) ~ 1", lung, ["weibull", "lognormal"]).plot(scale="probability")
by_sex.set_xlabel("Days")
for name, ax in {"survreg-km": by_sex, "survreg-paper": paper}.items():
    ax.figure.savefig(folder / f"{name}.png", dpi=110)
