"""r_compatible=True against R's MTLR package. reference.R makes the numbers."""

import json
from pathlib import Path

import pytest
from numpy.testing import assert_allclose, assert_array_equal

import survstat as ss

REFERENCE = json.loads(Path(__file__).with_name("reference.json").read_text())
each_fit = pytest.mark.parametrize("case", REFERENCE["fits"], ids=lambda case: f"{case['data']} {case['options']}")


def refit(case, **options):
    data = ss.datasets.load(case["data"])
    return ss.mtlr(case["formula"], data, r_compatible=True, **dict(case["options"]), **options)


@each_fit
def test_weights_and_fields_are_rs(case):
    fit = refit(case, threshold=1e-14)
    assert fit.converged
    assert list(fit.weight_matrix.columns) == case["names"]
    assert_allclose(fit.time_points, case["time_points"], rtol=1e-9)
    assert_allclose(fit.weight_matrix, case["weights"], atol=2e-5)
    assert_allclose(fit.x[:3], case["x"], rtol=1e-8)
    assert_array_equal(fit.y.iloc[:, :20], case["y"])


@each_fit
def test_default_stopping_reaches_rs_optimum(case):
    assert_allclose(refit(case).predict().iloc[1:, :4], case["curves"], atol=1e-4)


def test_rounding_in_the_grid_puts_events_in_rs_bins():
    for grid in REFERENCE["grids"]:
        fit = ss.mtlr("Surv(time) ~ 1", {"time": grid["time"]}, nintervals=grid["nintervals"], r_compatible=True)
        assert_array_equal((fit.y == 0).sum(), grid["bins"])


def test_folds_are_rs(lung):
    for ours, theirs in zip(ss.create_folds(lung["time"], lung["status"], 7), REFERENCE["folds"], strict=True):
        assert_array_equal(ours, theirs)


def test_default_grid_is_rs(lung):
    assert_allclose(ss.mtlr("Surv(time, status) ~ .", lung, C1=1).time_points, REFERENCE["fits"][1]["time_points"])
