"""Every fit can be made again from its data, and keeps none of them for that."""

import gc
import pickle
import warnings
import weakref

import numpy as np
import pytest
from contract_models import MODELS, Corrected, shuffled, simulated
from numpy.testing import assert_allclose

import survstat as ss
from survstat.selection.refitter import Refitter

F = "Surv(time, event) ~ a + g"
DIVISIBLE = [model for model in MODELS if model.has_curves and model.fitter not in ("cch", "survrnn")]
DIVISIBLE = [model for model in DIVISIBLE if not isinstance(model, Corrected)]  # which rests on two sets of rows
ONE_OF_EACH = list({(type(model), model.fitter, model.right): model for model in DIVISIBLE}.values())


def again(fit, data):
    refitter = Refitter.of(fit, data)
    return refitter.fit(np.arange(len(refitter.rows)), 1)


@pytest.mark.parametrize("model", ONE_OF_EACH, ids=lambda model: model.name)
def test_a_refit_to_all_the_rows_is_the_fit(model):
    data = model.data(120)
    data.loc[5, "g"] = None
    fit = model.fit(data)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ss.GridWarning)
        refit = again(fit, data)
    assert refit.n == fit.n
    if "s(" not in model.right:  # whose knots also rest on the row that was left out
        assert_allclose(model.estimates(refit), model.estimates(fit), atol=model.tolerance)
    Refitter.of(fit, shuffled(data))
    with pytest.raises(ss.InputError, match="those that it was fitted to"):
        Refitter.of(fit, data[:100])


def test_arguments_are_kept_as_they_were_given():
    data = simulated()
    weights = data["w"].to_numpy(dtype=float, copy=True)
    env = {"half": lambda x: x / 2, "k": 3, "data": data}
    fit = ss.coxph(F + " + half(b * k)", data, weights=weights, subset=data["b"] > 0, ties="breslow", env=env)
    weights[::2] = 7
    assert_allclose(again(fit, data).coef, fit.coef, rtol=1e-7)
    assert set(fit._recipe.options["env"]) == {"half", "k"}


def test_the_fit_does_not_hold_on_to_the_data():
    data = simulated()
    fit = ss.coxph(F, data, weights=data["w"], env={"data": data})
    held = weakref.ref(data)
    del data
    gc.collect()
    assert held() is None and fit._recipe is not None


def test_nor_to_validation_rows():
    held_out = simulated(seed=1)
    fit = ss.survboost(F, simulated(), learner="linear", validation=held_out)
    held = weakref.ref(held_out)
    del held_out
    gc.collect()
    assert held() is None
    with pytest.raises(ss.InputError, match="validation rows"):
        Refitter.of(fit, simulated())


def test_a_corrected_fit_is_not_refitted_from_one_set_of_rows():
    held_out = simulated(seed=1)
    with pytest.raises(ss.InputError, match="straight from its fitter"):
        Refitter.of(ss.recalibrate(ss.coxph(F, simulated()), held_out), held_out)


def test_other_covariates_are_other_data():
    data = simulated()
    with pytest.raises(ss.InputError, match="those that it was fitted to"):
        Refitter.of(ss.coxph(F, data), data.assign(a=0.5 + data["a"]))


def test_a_pickle_can_be_refitted_and_a_saved_model_cannot(tmp_path):
    data = simulated()
    fit = ss.survreg(F, data, "lognormal")
    assert_allclose(again(pickle.loads(pickle.dumps(fit)), data).coef, fit.coef)
    fit.save(tmp_path / "fit")
    with_lambda = ss.coxph(F + " + f(b)", data, env={"f": lambda x: x})
    for other in ss.load(tmp_path / "fit"), pickle.loads(pickle.dumps(with_lambda)):
        with pytest.raises(ss.InputError, match="straight from its fitter"):
            Refitter.of(other, data)


def test_a_fitter_that_draws_its_own_folds_never_sees_copies_of_a_row():
    data = simulated(60)
    totals = []

    def tuning(formula, data, weights=None, seed=0):
        assert not data.duplicated().any()
        totals.append(len(data) if weights is None else weights.sum())
        return ss.survreg(formula, data, weights=weights)

    ss.bootstrap_curves(tuning, F, data, data[:1], n_boot=3)
    assert totals == [60] * 4
