"""A quick version of tests/benchmarks/coverage_everything.py, which would catch an interval that is badly wrong."""

import pytest
from coverage_studies import STUDIES, coverage

SLOW = {"bootstrap_curves": 6, "deepgp": 2}  # studies
# Were the coverage 93%, 25 studies would give less than this once in 1,000 times.
LEAST = 0.72


@pytest.mark.parametrize("name", STUDIES)
def test_intervals_cover(name):
    if name == "deepgp":
        pytest.importorskip("torch")
    shares = coverage(name, SLOW.get(name, 25))["mean"]
    assert shares.min() >= LEAST, shares
