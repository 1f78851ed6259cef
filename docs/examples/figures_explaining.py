"""Draw the pictures of the guide to explanations, into the folder given as an argument, such as docs/images."""

import sys
from pathlib import Path

import survstat as ss

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
gbsg = ss.datasets.load("gbsg")
fit = ss.coxph("Surv(rfstime, status) ~ ns(age, df=3) + grade + log(nodes) + log(pgr + 1) + hormon", gbsg)
why = ss.explain(fit, gbsg, time=1825)
pictures = {
    "waterfall": why.plot_waterfall(1),
    "beeswarm": why.plot_beeswarm(),
    "dependence": why.plot_dependence("age", by="nodes"),
}
for name, ax in pictures.items():
    ax.figure.savefig(folder / f"explain_{name}.png", dpi=110)
