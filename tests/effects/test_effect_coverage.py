"""A quick version of tests/benchmarks/coverage_effects.py, which would catch an interval that is badly wrong."""

import pytest
from coverage_studies import coverage
from effect_studies import STUDIES

LEAST = 0.7  # were the coverage 93%, 20 studies would give less than this once in 3,000 times


@pytest.mark.parametrize("name", STUDIES)
def test_intervals_cover(name):
    shares = coverage(name, 20, STUDIES)["mean"]
    assert shares.min() >= LEAST, shares


def test_mtlr_covers_the_late_ratio_of_a_high_risk_row():
    """Its estimate is biased by four times its spread there. The estimated bias alone, without its error, gave 72%."""
    assert coverage("mtlr", 60, STUDIES).min(axis=None) >= 0.85
