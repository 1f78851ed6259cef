"""Draw the proportional odds guide's picture, into the folder given as an argument, such as docs/images."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import survstat as ss

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")

odds = ss.propodds("Surv(time, status) ~ age + sex + ph.ecog", ss.datasets.load("lung"))
patients = pd.DataFrame({"age": 60, "sex": 1, "ph.ecog": [0, 2]}, ["ECOG 0", "ECOG 2"])
odds.curves(patients).plot(left, conf_int=True).set(xlabel="Days", title="propodds, right-censored")

cox = ss.coxph("Surv(t1, t2, type='interval2') ~ x + arm", ss.datasets.load("visits"))
subjects = pd.DataFrame({"x": [-1, 1], "arm": "a"}, ["x = -1", "x = 1"])
cox.curves(subjects).plot(right, conf_int=True).set(title="coxph, mixed censoring")
figure.savefig(folder / "propodds_curves.png", dpi=100)
