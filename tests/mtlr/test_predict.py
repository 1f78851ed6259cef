"""Every type of prediction."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import survstat as ss

SERIES = ["prob_event", "mean_time", "median_time", "risk"]


@pytest.fixture
def fit(lung):
    return ss.mtlr("Surv(time, status) ~ age + factor(sex) + meal.cal", lung)


def test_curves_have_a_row_for_each_time_and_a_column_for_each_row(fit, lung):
    table = fit.predict(lung.set_axis([f"p{i}" for i in range(228)]))
    assert table.index.name == "time" and list(table.columns[:2]) == ["p0", "p1"]
    assert_array_equal(table.index, [0, *fit.time_points])
    assert_array_equal(table.isna().all(), lung["meal.cal"].isna())
    assert_array_equal(fit.predict(lung, add_zero=False).index, fit.time_points)


@pytest.mark.parametrize("kind", SERIES)
def test_missing_rows_stay_in_place(fit, lung, kind):
    values = fit.predict(lung[::-1], kind)
    assert values.name == kind and values.index.equals(lung.index[::-1])
    assert_array_equal(values.isna(), lung["meal.cal"].isna()[::-1])
    assert_allclose(values.dropna()[::-1], fit.predict(type=kind))
    assert_allclose(fit.predict(lung[5:6], kind), values[5])
    assert fit.predict(lung[:0], kind).empty


def test_prob_times(fit, lung):
    assert_allclose(fit.predict(lung, "prob_times", [300, 100]).T, fit.curves(lung).survival([300, 100]))
    assert list(fit.predict(lung, "prob_times", 100, add_zero=True).index) == [0, 100]
    assert list(fit.predict(type="prob_times").index) == [0, *np.unique(fit.response.time)]


def test_prob_event_is_at_the_rows_own_time(fit, lung):
    assert_allclose(fit.predict(lung, "prob_event"), np.diag(fit.curves(lung).survival(lung["time"])))
    with pytest.raises(ss.InputError, match="time"):
        fit.predict(lung.drop(columns="time"), "prob_event")


def test_a_higher_risk_means_an_earlier_event(fit):
    table = pd.concat([fit.predict(type=kind) for kind in ("risk", "median_time", "mean_time")], axis=1)
    assert (table.corr("spearman")["risk"][1:] < -0.9).all()


def test_types_match_by_their_beginning(fit):
    assert fit.predict(type="median").name == "median_time"
    for bad in ("me", "lp", None):
        with pytest.raises(ss.InputError, match="type"):
            fit.predict(type=bad)
    with pytest.raises(ss.InputError, match="times"):
        fit.predict(type="risk", times=[100])


def test_an_unknown_level_is_named(fit, lung):
    with pytest.raises(ss.InputError, match=r"sex.*3"):
        fit.predict(lung.assign(sex=3))


def test_a_model_without_covariates_predicts_for_every_row(lung):
    assert ss.mtlr("Surv(time, status) ~ 1", lung).predict(lung[:4], "median_time").nunique() == 1


def test_outlying_covariates_give_proper_curves(fit, lung):
    table = fit.predict(lung[:2].assign(age=[1e7, -1e7])).to_numpy()
    assert ((table >= 0) & (table <= 1)).all() and (np.diff(table, axis=0) <= 0).all()
