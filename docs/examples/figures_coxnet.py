"""Draw the coxnet guide's pictures, into the folder given as an argument, such as docs/images."""

import sys
from pathlib import Path

import survstat as ss

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
veteran = ss.datasets.load("veteran")
cv = ss.coxnet_cv("Surv(time, status) ~ .", veteran)
stable = ss.coxnet_stability("Surv(time, status) ~ .", veteran)
for name, ax in {"coxnet-path": cv.fit.plot(), "coxnet-cv": cv.plot(), "coxnet-stability": stable.plot()}.items():
    ax.figure.savefig(folder / f"{name}.png", dpi=110)
