"""Cross-validation and the bootstrap keep the contract, and say why they cannot take a fitter."""

import numpy as np
import pytest
from contract_models import MODELS, shuffled, simulated
from numpy.testing import assert_allclose
from scipy import stats

import survstat as ss
from survstat.data.holdout import validation_folds
from survstat.formula import model_frame

F = "Surv(time, event) ~ a + b"
BY_NAME = {model.name: model for model in MODELS}
TOOLS = {
    "coxnet_cv": lambda data, **options: ss.coxnet_cv(F, data, lambdas=[0.01], nfolds=3, **options).fold_loss,
    "mtlr_cv": lambda data, **options: ss.mtlr_cv(F, data, C1_vec=[0.1], nfolds=3, **options).fold_loss,
    "cross_validate": lambda data, **options: ss.cross_validate(ss.coxph, F, data, nfolds=3, **options).scores,
    "bootstrap": lambda data, **options: ss.bootstrap_curves(ss.coxph, F, data, simulated(3), 4, **options).bands(5),
}


@pytest.mark.parametrize(
    ("tool", "options"),
    [
        *((tool, options) for tool in TOOLS for options in ({}, {"groups": "family"})),
        ("coxnet_cv", {"foldtype": "random"}),
        ("cross_validate", {"foldtype": "censorstrat"}),
    ],
)
def test_the_order_of_tied_rows_does_not_matter(tool, options):
    data = simulated(tied=True)
    assert_allclose(TOOLS[tool](shuffled(data), **options), TOOLS[tool](data, **options), rtol=1e-4)


def test_tied_rows_fall_into_folds_regardless_of_their_covariates():
    """Folds that mirror each other's covariates would judge a model by what it has been trained on."""
    data, formula = simulated(2000).assign(time=np.arange(2000) % 2 + 1, event=1), "Surv(time, event) ~ b"
    fold = validation_folds(model_frame(formula, data, fitter=""), 10, np.random.default_rng(0))
    for folds in (ss.cross_validate(ss.coxph, formula, data, nfolds=10).folds, [fold == k for k in range(10)]):
        assert 0.01 < stats.chi2_contingency([np.bincount(data.b[rows]) for rows in folds]).pvalue < 0.99


def test_r_compatible_deals_out_tied_rows_as_r_does():
    data, options = simulated(tied=True), {"r_compatible": True, "nintervals": 3}
    fold = np.empty(len(data), dtype=int)
    for k, rows in enumerate(ss.create_folds(data.time, data.event, 3)):
        fold[rows] = k
    given, own = TOOLS["mtlr_cv"](data, groups=fold, **options), TOOLS["mtlr_cv"](data, **options)
    assert_allclose(np.sort(own, axis=0), np.sort(given, axis=0), rtol=1e-6)


@pytest.mark.parametrize(("name", "cure"), [("survrnn", "backtest_returns"), ("survdiff", "use survfit")])
def test_a_fitter_that_cannot_be_refitted_is_refused_with_the_cure(name, cure):
    if name not in BY_NAME:
        pytest.skip("needs an extra")
    model = BY_NAME[name]
    call = model.function, model.formula(), model.data()
    with pytest.raises(ss.InputError, match=cure):
        ss.cross_validate(*call, **model.options)
    with pytest.raises(ss.InputError, match=cure):
        ss.bootstrap_curves(*call, model.data(), **model.options)


@pytest.mark.parametrize(("fitter", "cure"), [(ss.survdiff, "use survfit"), (ss.coxnet_cv, r"give its \.fit")])
def test_a_result_that_is_no_fit_is_refused_with_the_cure(fitter, cure):
    result = fitter("Surv(time, event) ~ g + site", data := simulated())
    for tool in (ss.evaluate, ss.permutation_importance, lambda fit, data: ss.compare({"fit": fit}, data)):
        with pytest.raises(ss.InputError, match=cure):
            tool(result, data)
