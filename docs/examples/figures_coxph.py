"""Draw the Cox guide's pictures, into the folder given as an argument, such as docs/images."""

import sys
from pathlib import Path

import survstat as ss

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
veteran = ss.datasets.load("veteran")
fit = ss.coxph("Surv(time, status) ~ trt + karno + celltype", veteran)
fit.plot().figure.savefig(folder / "cox-forest.png", dpi=110)
ss.cox_zph(fit).plot()[0].figure.savefig(folder / "cox-zph.png", dpi=110)
