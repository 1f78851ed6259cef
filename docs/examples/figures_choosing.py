"""Draw the pictures of choosing.md and metrics.md, into the folder given as an argument, such as docs/images."""

import sys
from pathlib import Path

import survstat as ss

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
data = ss.datasets.load("mgus2")
formula = "Surv(etime, cause != 'censor') ~ age + sex + mspike"
train = data.sample(frac=0.7, random_state=1)
test = data.drop(index=train.index)
fits = {"Cox": ss.coxph(formula, train), "Weibull": ss.survreg(formula, train), "MTLR": ss.mtlr(formula, train, C1=0.1)}

calibration = None
for name in ("Cox", "MTLR"):
    calibration = ss.calibration(fits[name], test, time=120).plot(calibration, label=name)
patients = {"age": [55, 80], "sex": "F", "mspike": 1.2}
pictures = {
    "comparison": ss.compare(fits, test, metrics="anlp").plot(),
    "calibration": calibration,
    "effect": fits["Cox"].plot_effect("age", train, conf_int=True),
    "bootstrap": ss.bootstrap_curves(ss.mtlr, formula, train, patients, n_boot=100, C1=0.1).plot(),
}
for name, ax in pictures.items():
    if ax.get_xlabel() == "Time":
        ax.set_xlabel("Months")
    ax.figure.savefig(folder / f"{name}.png", dpi=100)

# The picture of the guide to metrics.
lung = ss.datasets.load("lung")
fit = ss.coxph("Surv(time, status) ~ age + sex + ph.ecog", lung[:150])
ax = ss.plot_scores(ss.auc(fit, lung[150:], range(100, 400, 25), se=True))
ax.set_xlabel("Days")
ax.figure.savefig(folder / "auc.png", dpi=100)
