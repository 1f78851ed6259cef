import matplotlib
import matplotlib.pyplot as plt
import pytest
from hypothesis import settings

import survstat as ss

matplotlib.use("agg")
settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture
def lung():
    return ss.datasets.load("lung")


@pytest.fixture
def veteran():
    return ss.datasets.load("veteran")


@pytest.fixture
def visits():
    return ss.datasets.load("visits")
