"""Draw the pictures of effects that change with time, into the folder given as an argument, such as docs/images."""

import sys
from pathlib import Path

import survstat as ss

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
veteran = ss.datasets.load("veteran")
fit = ss.coxph("Surv(time, status) ~ trt + karno + tt(karno)", veteran, tt="x * log(t + 20)")
fit.plot().figure.savefig(folder / "time-varying-ratio.png", dpi=110)
additive = ss.aareg("Surv(time, status) ~ trt + karno + age", veteran)
additive.plot(maxtime=300).figure.savefig(folder / "time-varying-additive.png", dpi=110)
