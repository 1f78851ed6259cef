"""Draw the aftrank guide's pictures, into the folder given as an argument, such as docs/images."""

import sys
from pathlib import Path

import pandas as pd

import survstat as ss

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
fit = ss.aftrank("Surv(time, status) ~ age + sex + ph.ecog", ss.datasets.load("lung"))
new = pd.DataFrame({"age": 60, "sex": 1, "ph.ecog": [0, 1, 2]}, index=["ECOG 0", "ECOG 1", "ECOG 2"])
curves = fit.curves(new).plot()
curves.set_xlabel("Days")
curves.figure.savefig(folder / "aftrank-curves.png", dpi=110)
fit.plot().figure.savefig(folder / "aftrank-forest.png", dpi=110)
