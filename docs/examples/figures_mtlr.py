"""Draw the MTLR guide's pictures, into the folder given as an argument, such as docs/images."""

import sys
from pathlib import Path

import numpy as np

import survstat as ss

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
lung = ss.datasets.load("lung")
lung_fit = ss.mtlr("Surv(time, status) ~ .", lung)
cv = ss.mtlr_cv("Surv(time, status) ~ .", lung)

# Churn recorded in whole months, fitted with our bins and with R's.
true = np.random.default_rng(0).exponential(6, 40_000)
churn, months = {"month": np.minimum(np.ceil(true), 12), "left": true <= 12}, np.arange(13)
bins = None
for label, r_compatible in (("survstat", False), ("R's bins", True)):
    fit = ss.mtlr("Surv(month, left) ~ 1", churn, months[1:], r_compatible=r_compatible)
    bins = ss.plotcurves(fit.curves()[0].to_frame().set_axis([label], axis=1), ax=bins)
bins.plot(months, np.exp(-months / 6), "ko", markersize=4, label="Truth", clip_on=False)
bins.legend(frameon=False)

pictures = {
    "curves": (lung_fit.curves(lung.dropna()[:3]).plot(conf_int=True), "Days"),
    "effects": (lung_fit.plot(featurenames=["ph.ecog", "sex", "age"]), "Days"),
    "cv": (cv.plot(), "Penalty C1"),
    "bins": (bins, "Months"),
}
for name, (ax, xlabel) in pictures.items():
    ax.set_xlabel(xlabel)
    ax.figure.savefig(folder / f"{name}.png", dpi=110)
