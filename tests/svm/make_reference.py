"""Write reference.json: scikit-survival's optima on the veteran data. Run it with a Python that has that package."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from sksurv.svm import FastKernelSurvivalSVM, FastSurvivalSVM
from sksurv.util import Surv

here = Path(__file__).parent
data = pd.read_csv(here.parents[1] / "datasets" / "veteran.csv")
x = (data[["karno", "age", "diagtime"]].to_numpy() - [60, 60, 10]) / [20, 10, 10]
# scikit-survival breaks ties at random, so they are broken here first.
y = Surv.from_arrays(data["status"] == 1, data["time"] + np.arange(len(data)) / 1000)
common = {"alpha": 0.01, "max_iter": 1000, "tol": 1e-12, "random_state": 0}
mixed = FastSurvivalSVM(rank_ratio=0.02, fit_intercept=True, **common | {"alpha": 1.0}).fit(x, y)
reference = {
    "rank": FastSurvivalSVM(**common).fit(x, y).coef_.tolist(),
    "mixed": [mixed.intercept_, *mixed.coef_],
    "rbf": FastKernelSurvivalSVM(kernel="rbf", gamma=0.3, **common).fit(x, y).predict(x[:8]).tolist(),
    "poly": FastKernelSurvivalSVM(kernel="poly", gamma=0.3, degree=2, **common).fit(x, y).predict(x[:8]).tolist(),
}
(here / "reference.json").write_text(json.dumps(reference, indent=1) + "\n")
