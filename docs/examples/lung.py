"""Fit MTLR to the lung cancer data, print a summary, and save three curves with their bands as lung_curves.png."""

import survstat as ss

lung = ss.datasets.load("lung")
fit = ss.mtlr("Surv(time, status) ~ .", lung)
print(fit.summary())

ax = fit.curves(lung.dropna()[:3]).plot(conf_int=True)
ax.set_xlabel("Days")
ax.figure.savefig("lung_curves.png", dpi=150)
print("\nSaved lung_curves.png")
