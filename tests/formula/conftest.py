from pathlib import Path

import pandas as pd
import pytest

from survstat.formula import model_frame


def read(name):
    data = pd.read_csv(Path(__file__).parent / "fixtures" / name)
    return data.assign(
        stage=pd.Categorical(data.stage, ["low", "mid", "high"], ordered=True),
        arm=pd.Categorical(data.arm, ["placebo", "unused", "drug"]),
    )


@pytest.fixture
def train():
    """18 rows. Missing: meal.cal in rows 1 and 10, h in row 4, b in row 6."""
    return read("train.csv")


@pytest.fixture
def new():
    return read("new.csv")


@pytest.fixture
def build(train):
    """The model frame for a right side, or for a whole formula, with every special allowed."""

    def build(formula, data=train, **options):
        formula = formula if "~" in formula else f"Surv(time, status) ~ {formula}"
        return model_frame(formula, data, fitter="fitter", specials=("strata", "cluster", "offset"), **options)

    return build
