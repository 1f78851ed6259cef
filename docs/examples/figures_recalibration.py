"""Draw the picture of the guide to recalibration, into the folder given as an argument, such as docs/images."""

import sys
from pathlib import Path

import survstat as ss

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
data = ss.datasets.load("rotterdam")
timid = ss.mtlr("Surv(dtime / 365.25, death) ~ age + size + grade + sqrt(nodes)", data[0::3], C1=10)
ax = ss.recalibrate(timid, data[1::3]).plot(times=[2, 5, 10])
ax.get_legend().set_title("By year")
ax.figure.savefig(folder / "recalibration.png", dpi=100)
