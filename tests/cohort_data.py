"""The simulated cohort of cohorts/reference.R, its laboratory values, and a life table."""

from pathlib import Path

import numpy as np
import pandas as pd

HERE = Path(__file__).with_name("cohorts")
D = pd.read_csv(HERE / "people.csv")
LABS = pd.read_csv(HERE / "labs.csv")
LIFE = pd.MultiIndex.from_product([range(40, 91, 5), ["f", "m"], range(1990, 2016, 5)], names=["age", "sex", "year"])
LIFE = LIFE.to_frame(index=False).eval("rate = exp((age - 100) / 11) * (1 - (year - 1990) / 100)")
LIFE["rate"] *= np.where(LIFE["sex"] == "m", 1.5, 1)
