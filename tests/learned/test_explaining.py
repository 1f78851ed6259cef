"""Importances, partial dependence and their plots, on a model whose effects are known."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import survstat as ss

V = "Surv(time, status) ~ karno + age + celltype"


@pytest.fixture
def fit(veteran):
    return ss.survboost(V, veteran, "cox", "linear", n_rounds=60)


@pytest.mark.parametrize("learner", ["linear", "tree"])
@pytest.mark.parametrize("variable", ["karno", "celltype", "trt", "old"])
def test_partial_dependence_is_the_mean_prediction(veteran, learner, variable):
    data = veteran.assign(old=veteran.age > 60)
    fit = ss.survboost(V + " + factor(trt) + old", data, "cox", learner, n_rounds=30, learning_rate=0.5)
    for rows in (None, data):
        table = fit.partial_dependence(variable, rows, times=[50, 100])
        values = sorted(set(data[variable]))
        assert [str(label).lower() for label in table.index.map(lambda v: int(v) if isinstance(v, float) else v)] == [
            str(value).lower() for value in values
        ]
        means = [fit.curves(data.assign(**{variable: v})).survival([50, 100]).mean(axis=0) for v in values]
        assert_allclose(table, means)
        assert_allclose(fit.partial_dependence(variable, rows, values[1], times=[50, 100]), [means[1]])


def test_the_risk_follows_the_coefficient(fit):
    risk = fit.partial_dependence("karno", values=[40, 50])["risk"]
    assert risk[50] - risk[40] == pytest.approx(10 * fit.coef["karno"])


def test_a_variable_inside_a_function_needs_data(veteran):
    fit = ss.survboost("Surv(time, status) ~ log(karno)", veteran, learner="linear", n_rounds=5)
    with pytest.raises(ss.InputError, match="needs data"):
        fit.partial_dependence("karno")
    risk = fit.partial_dependence("karno", veteran, [10, 100])["risk"]
    assert risk[100] - risk[10] == pytest.approx(np.log(10) * fit.coef.iloc[0])


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"variable": "time"}, "variable must be"),
        ({"variable": "celltype", "values": ["huge"]}, "levels"),
        ({"variable": "age", "values": []}, "values"),
        ({"variable": "age", "values": ["old"]}, "values"),
        ({"variable": "age", "data": {"karno": [1]}}, "age"),
        ({"variable": "age", "times": [[1, 2]]}, "times"),
    ],
)
def test_refusals(fit, arguments, message):
    with pytest.raises(ss.InputError, match=message):
        fit.partial_dependence(**arguments)


def test_rows_without_a_prediction_do_not_use_up_the_sample(fit, veteran):
    sparse = pd.concat([veteran.assign(**dict.fromkeys(fit.variables))] * 20 + [veteran])
    assert_allclose(fit.partial_dependence("karno", sparse, [50]), fit.partial_dependence("karno", veteran, [50]))


def test_training_rows_count_by_their_weights(veteran):
    weights = np.where(veteran.celltype == "large", 8, 1)
    fit = ss.survboost(V, veteran, "cox", "linear", n_rounds=60, weights=weights)
    expected = np.average(fit.predict(veteran.assign(karno=50), "risk"), weights=weights)
    assert fit.partial_dependence("karno", values=50).iloc[0, 0] == pytest.approx(expected, abs=0.01)


def test_shuffled_importance_is_the_variance_of_each_terms_effect(fit, veteran):
    shares = replace(fit, _gains=None).importance
    parts = pd.DataFrame(fit._training.x * fit.coef.to_numpy()).T.groupby(fit.design.assign).sum().var(axis=1)
    assert_allclose(shares[fit.terms], parts / parts.sum(), atol=0.06)


def test_plots_show_the_numbers(fit):
    assert_allclose([bar.get_width() for bar in fit.plot().patches], fit.importance)
    assert_allclose(fit.plot_partial("karno").lines[0].get_ydata(), fit.partial_dependence("karno")["risk"])
    ax = fit.plot_partial("celltype", times=[50, 100])
    assert_allclose(ax.lines[1].get_xdata(), fit.partial_dependence("celltype", times=100).iloc[:, 0])
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["50", "100"]


@pytest.mark.parametrize("weights", [None, "w"])
def test_some_rows_stand_for_many_in_whatever_order(weights):
    random = np.random.default_rng(0)
    data = pd.DataFrame({"x": random.normal(size=999), "z": random.normal(size=999), "odd": np.arange(999) % 2})
    data["time"] = random.exponential(np.exp(-data.x - data.z - 2 * data.odd))
    data["w"] = 1 + 9 * (data.z > 0)
    fit = ss.coxph("Surv(time) ~ x + z + odd", data, weights=weights)
    each = [fit.curves(data.assign(x=x)).survival(0.3)[:, 0] for x in (-1, 1)]
    means = np.average(each, axis=1, weights=data.get(weights))
    for rows in (None, data, data.sort_values("time")):
        assert_allclose(fit.partial_dependence("x", rows, [-1, 1], times=0.3)[0.3], means, atol=0.002)
    given = fit.partial_dependence("x", data, [-1, 1], times=0.3, weights="odd")[0.3]
    assert_allclose(given, np.average(each, axis=1, weights=data.odd))


def test_a_new_level_of_another_variable_is_warned_of_once(fit, veteran):
    data = veteran.assign(celltype=veteran.celltype.astype(str).replace("large", "huge"))
    with pytest.warns(ss.UnseenValueWarning) as caught:
        assert fit.partial_dependence("karno", data).notna().all(axis=None)
    assert len(caught) == 1
