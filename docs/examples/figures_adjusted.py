"""Draw the adjusted curves, into the folder given as an argument, such as docs/images."""

import sys
from pathlib import Path

import survstat as ss

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
rotterdam = ss.datasets.load("rotterdam")
rotterdam["years"] = rotterdam["dtime"] / 365.25
formula = "Surv(years, death) ~ hormon + ns(age, df = 3) + size + grade + log1p(nodes) + log1p(pgr) + chemo"
ax = ss.standardize(ss.coxph(formula, rotterdam), rotterdam, "hormon").plot()
ax.set(xlabel="Years", xlim=(0, 15))
ax.figure.savefig(folder / "adjusted.png", dpi=110)
