"""Rounding and the unit of time change no fit. Nor do the origin and an outlier, where only order counts."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from contract_models import EVERY_MODEL, MODELS, TIMES, in_unit, simulated
from contract_support import change_for, features_of
from numpy.testing import assert_allclose

import survstat as ss

N = 150
UNIX = 1.7e9
COLUMNS = ("time", "start", "t1", "t2")
BY_ORDER = {
    "survfit",
    "survdiff",
    "coxph",
    "coxnet",
    "coxnet_cv",
    "propodds",
    "crr",
    'survboost(loss="cox")',
    'survboost(loss="cindex")',
    'survboost(learner="linear")',
    'survboost(learner="spline")',
    'survtree(split="logrank")',
    'survforest(split="logrank")',
    'survsvm(loss="rank")',
    'survsvm(kernel="rbf")',
    'survnet(loss="cox")',
    "survcnn",
}
BRIEF = [replace(model, options=model.options | model.if_taken(epochs=2)) for model in MODELS]
ORDERED = [model for model in BRIEF if model.name in BY_ORDER]


def each_of(models):
    return pytest.mark.parametrize("model", models, ids=lambda model: model.name)


def moved(data, move):
    return data.assign(**{name: move(data[name]) for name in COLUMNS})


def as_differences_of_ages(data):
    ages = np.random.default_rng(0).uniform(20, 90, len(data))
    return moved(data, lambda times: (times + ages) - ages)


def with_last_time(data, time):
    return data.assign(time=data.time.mask(data.index == data.index[data.event == 0][0], time))


def estimates(model, fit, origin=0):
    if not model.has_curves:
        return model.estimates(fit)
    return fit.curves(model.data(30, 1)).survival(TIMES + origin)


def test_the_models_are_named_rightly():
    assert {model.name for model in EVERY_MODEL} >= BY_ORDER


@each_of(BRIEF)
@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_an_extreme_unit(model, unit):
    data = model.data(N, tied=True)
    other = model.fit(in_unit(data, unit))
    assert_allclose(model.estimates(other, unit=unit), model.estimates(model.fit(data)), atol=model.tolerance)


@each_of([model for model in BRIEF if model.response])
def test_rounding(model):
    data = model.data(N, tied=True)
    other = model.fit(as_differences_of_ages(data))
    assert_allclose(model.estimates(other), model.estimates(model.fit(data)), atol=model.tolerance)


@each_of(ORDERED)
@pytest.mark.parametrize("feature", [None, "delayed entry"])
def test_the_origin(model, feature):
    call = change_for(model, feature) if feature in features_of(model) else {}
    data = model.data(N, tied=True)
    other = model.fit(moved(data, lambda times: times + UNIX), **call)
    assert_allclose(estimates(model, other, UNIX), estimates(model, model.fit(data, **call)), atol=model.tolerance)


@each_of(ORDERED)
def test_a_censored_outlier(model):
    data = model.data(N, tied=True)
    near, far = (model.fit(with_last_time(data, time)) for time in (data.time.max() + 1, 9_999_999_999))
    assert_allclose(model.estimates(far), model.estimates(near), atol=model.tolerance)


@pytest.mark.parametrize(
    ("change", "times"),
    [
        (as_differences_of_ages, TIMES),
        (lambda data: moved(data, lambda times: times + UNIX), TIMES + UNIX),
        (lambda data: in_unit(data, 1e-12), TIMES * 1e-12),
        (lambda data: with_last_time(data, 1e10), TIMES),
    ],
    ids=["rounding", "origin", "unit", "outlier"],
)
def test_metrics(change, times):
    def scores(data, times):
        fit = ss.coxph("Surv(time, event) ~ a + b", data)
        y = ss.Surv(data.time, data.event)
        by_time = [ss.brier(fit, data, times=times), ss.auc(fit, data, times=times), ss.auc(y, data.a, times=times)]
        return np.r_[ss.concordance(y, data.a).c, fit.concordance.c, pd.concat(by_time)]

    data = with_last_time(simulated(N, tied=True), 100)
    assert_allclose(scores(change(data), times), scores(data, TIMES), atol=1e-9)


def test_a_subjects_rows_that_overlap_by_a_second_are_refused():
    rows = pd.DataFrame({"start": UNIX + np.array([0, 9]), "stop": UNIX + np.array([10, 20]), "event": [0, 1], "id": 1})
    with pytest.raises(ss.InputError, match="overlap"):
        ss.survfit("Surv(start, stop, event) ~ 1", rows, id="id")


def test_conditional_probabilities_of_steps_a_second_apart():
    rows = pd.DataFrame({"time": UNIX + np.arange(1, 6)})
    curves = ss.survfit("Surv(time) ~ 1", rows).curves(rows[:1]).conditional(UNIX + 1)
    assert_allclose(curves.density(rows.time[1:]), 0.25)
