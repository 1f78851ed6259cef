"""Draw the coxnet guide's pictures, into the folder given as an argument, such as docs/images."""

import sys
from pathlib import Path

import survstat as ss

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
cv = ss.coxnet_cv("Surv(time, status) ~ .", ss.datasets.load("veteran"))
for name, ax in {"coxnet-path": cv.fit.plot(), "coxnet-cv": cv.plot()}.items():
    ax.figure.savefig(folder / f"{name}.png", dpi=110)
