"""Every model that predicts has Shapley values and partial dependence."""

from importlib.util import find_spec

import numpy as np
import pytest
from contract_models import MODELS
from numpy.testing import assert_allclose

import survstat as ss

# A learner's losses differ only in the curves that its scores give.
ONE_OF_EACH = [model for model in MODELS if model.has_curves and not model.shown.startswith(("loss=", "dist="))]


@pytest.mark.parametrize("model", ONE_OF_EACH, ids=lambda model: model.name)
def test_a_model_is_explained(model):
    data = model.data(120)
    fit = model.fit(data)
    means = [fit.curves(data.assign(g=level)).survival([5]).mean() for level in "pqr"]
    assert_allclose(fit.partial_dependence("g", data, times=5)[5], means, atol=1e-6)
    try:
        assert_allclose(fit.partial_dependence("g", times=5)[5], means, atol=1e-6)
    except ss.InputError as error:
        assert "needs data" in str(error)

    assert_refuses_a_typo(fit, data)
    if fit._tying_columns():
        with pytest.raises(ss.UnsuitedError, match="together"):
            ss.explain(fit, data, 5)
    elif find_spec("shap"):
        why = ss.explain(fit, data[:3], 5, data[:5], verbose=None)
        assert_allclose(why.base + why.values.sum(axis=1), 1 - fit.curves(data[:3]).survival([5])[:, 0], atol=1e-6)
        assert list(why.values) == fit.variables and np.isfinite(why.values).all(axis=None)


@pytest.mark.parametrize("right", ["a + strata(b)", "b + offset(b / 9)", "a * b", "b + (1 | b)"])
def test_the_training_rows_will_not_do_for_a_variable_with_another_job(right):
    data = MODELS[0].data(120)
    fit = ss.coxph(f"Surv(time, event) ~ {right}", data)
    with pytest.raises(ss.InputError, match="needs data"):
        fit.partial_dependence("b")
    assert fit.partial_dependence("b", data, [2], times=5).iloc[0, 0] == pytest.approx(
        fit.curves(data.assign(b=2)).survival(5).mean()
    )


def assert_refuses_a_typo(fit, data):
    for ask in (
        lambda: fit.partial_dependence("g", data, ["p", "typo"]),
        lambda: fit.plot_effect("g", data, ["p", "typo"]),
        lambda: fit.contrast({"g": "typo"}, {"g": "p"}, data, n_boot=0),
        lambda: fit.plot_ratio("g", data, "typo", n_boot=0),
        lambda: ss.standardize(fit, data, "g", 5, values=["p", "typo"], n_boot=0),
    ):
        with pytest.raises(ss.InputError, match=r"typo|has no typical row|row's history"):
            ask()
