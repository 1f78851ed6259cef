"""The adapter inside scikit-learn's pipelines, selectors and inspection, and under its estimator checks."""

import re
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from contract_models import simulated
from numpy.testing import assert_allclose
from scipy import sparse
from simulation import simulate
from sklearn import config_context
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import survstat as ss
from survstat.sklearn import SurvivalEstimator

FORMULA, D = simulate(300)
X = D[["a", "b", "noise"]]
Y = ss.Surv(D["time"], D["event"])
TIMES = [2, 5, 9]


def scaled(fitter, **options):
    return make_pipeline(StandardScaler(), SurvivalEstimator(fitter, **options))


@pytest.mark.parametrize("routing", [False, True])
def test_every_prediction_passes_through_a_pipeline(routing):
    fit = ss.coxph(FORMULA, D)  # whose curves owe nothing to the units
    curves = fit.curves(D[:4])
    with config_context(enable_metadata_routing=routing):
        pipeline = scaled(ss.coxph).fit(X, Y)
        assert_allclose(pipeline.predict(X[:4], type="curves").survival(TIMES), curves.survival(TIMES))
        assert_allclose(pipeline.predict(X[:4], type="median_time"), curves.median())
        assert_allclose(pipeline.predict(X[:4], type="lp"), fit.predict(D[:4], "lp"))
        table = pipeline.predict(X[:4], type="prob_times", times=TIMES)
    assert list(table) == TIMES
    assert_allclose(table, curves.survival(TIMES))


def test_a_fits_own_options_and_causes_pass_too():
    quantiles = scaled(ss.survreg).fit(X, Y).predict(X[:3], type="quantile", p=[0.25, 0.5])
    assert_allclose(quantiles, ss.survreg(FORMULA, D).curves(D[:3]).quantile([0.25, 0.5]), rtol=1e-5)
    data = simulated()
    y = ss.Surv(data.time, data.cause)
    pipeline = scaled(ss.coxph).fit(data[["a"]], y)
    fit = ss.coxph("Surv(time, cause) ~ a", data)
    found = pipeline.predict(data[["a"]], type="incidence", times=TIMES, cause="death")
    assert_allclose(found, fit.curves(data).incidence(TIMES, "death"), rtol=1e-6)
    options = {"cause": "death", "metrics": "integrated_brier"}
    assert_allclose(ss.evaluate(pipeline, data[["a"]], y=y, **options), ss.evaluate(fit, data, **options))
    with pytest.raises(ss.InputError, match="takes no times"):
        pipeline.predict(data[["a"]], type="curves", times=TIMES)


def test_curves_in_scikit_survivals_form():
    model = SurvivalEstimator(ss.coxph).fit(X, Y)
    curves = model.curves(X[:3])
    functions = model.predict_survival_function(X[:3])
    assert_allclose([function(TIMES) for function in functions], curves.survival(TIMES))
    assert functions[1](5) == pytest.approx(curves.survival(5)[1, 0])
    assert_allclose(functions[2].x, model.unique_times_)
    assert_allclose(model.predict_survival_function(X[:3], return_array=True), [function.y for function in functions])
    assert_allclose(model.predict_cumulative_hazard_function(X[:3])[0](TIMES), -np.log(functions[0](TIMES)))


def test_coefficients_follow_the_columns_of_x():
    model = SurvivalEstimator(ss.survreg, "Surv(time, event) ~ noise + scale(a)")
    with pytest.raises(NotFittedError):
        model.coef_  # noqa: B018
    coef = model.fit(D).fit_.coef
    assert dict(zip(D, model.coef_, strict=True)) == dict.fromkeys(D, 0) | {
        "a": coef["scale(a)"],
        "noise": coef["noise"],
    }
    assert not hasattr(model, "feature_importances_")
    for right in ("a * b", "ns(a, df=2)", "a + I(a^2)"):
        with pytest.raises(AttributeError, match="not one for each column"):
            SurvivalEstimator(ss.coxph, f"~ {right}").fit(X, Y).coef_  # noqa: B018


def test_importances_follow_the_columns_of_x():
    model = SurvivalEstimator(ss.survforest, "~ b:noise + exp(a)", n_trees=20, min_leaf=15).fit(X, Y)
    shares = model.fit_.importance
    assert_allclose(model.feature_importances_, [shares["exp(a)"], shares["b:noise"] / 2, shares["b:noise"] / 2])
    assert not hasattr(model, "coef_")


@pytest.mark.parametrize(
    "selector",
    [
        SelectFromModel(SurvivalEstimator(ss.coxnet, lambdas=[0.1]), threshold=1e-9),
        SelectFromModel(SurvivalEstimator(ss.survforest, n_trees=30, min_leaf=15), threshold=-np.inf, max_features=2),
        RFE(SurvivalEstimator(ss.coxph), n_features_to_select=2),
    ],
)
def test_selectors_drop_the_noise(selector):
    y = np.array(list(zip(D["event"], D["time"], strict=True)), [("event", bool), ("time", float)])
    pipeline = make_pipeline(selector, SurvivalEstimator(ss.coxph)).fit(X, y)
    assert list(pipeline[0].get_feature_names_out()) == ["a", "b"]


def test_inspection():
    pipeline = scaled(ss.coxph).fit(X, Y)
    found = partial_dependence(pipeline, X, ["a"], grid_resolution=5)
    ours = ss.coxph(FORMULA, D).partial_dependence("a", D, found["grid_values"][0])
    assert_allclose(found["average"][0], ours["risk"], rtol=1e-6)
    assert list(permutation_importance(pipeline, X, Y, n_repeats=2, random_state=0).importances_mean.argsort()) == [
        2,
        1,
        0,
    ]


def test_evaluate_takes_pipelines_and_searches():
    data = D.assign(w=np.arange(300) % 3)
    fit = ss.coxph(FORMULA, D[:200])
    want = ss.evaluate(fit, data[200:], weights="w", train=Y[:200])
    pipeline = make_pipeline(ColumnTransformer([("s", StandardScaler(), list(X))]), SurvivalEstimator(ss.coxph))
    search = GridSearchCV(pipeline, {"survivalestimator__ties": ["efron"]}, cv=2).fit(data[:200], Y[:200])
    for model in (search, search.best_estimator_):
        assert_allclose(ss.evaluate(model, data[200:], y=Y[200:], weights="w", train=Y[:200]), want, rtol=1e-6)
    assert_allclose(ss.evaluate(SurvivalEstimator(ss.coxph, FORMULA).fit(D[:200]), D), ss.evaluate(fit, D))
    for message, model, options in [
        ("scored with y", search, {"newdata": data}),
        ("give X", search, {}),
        ("not Ridge", Ridge(), {"newdata": X}),
        ("y is for", fit, {"newdata": D, "y": Y}),
    ]:
        with pytest.raises(ss.InputError, match=message):
            ss.evaluate(model, **options)


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
def test_sparse_input_gives_the_dense_result(form):
    dense = np.where(X > 0.5, X, 0)
    given = form(dense)
    for fitter, options in [(ss.coxph, {}), (ss.coxnet, {"lambdas": [0.01]}), (ss.survtree, {"max_depth": 2})]:
        want = SurvivalEstimator(fitter, **options).fit(dense, Y).predict(dense)
        assert_allclose(SurvivalEstimator(fitter, **options).fit(given, Y).predict(given), want, rtol=1e-5)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_formula_may_take_an_array_as_one_term(form):
    model = SurvivalEstimator(ss.coxph, "~ X").fit(form(X), Y)
    want = SurvivalEstimator(ss.coxph).fit(X, Y)
    assert model.fit_.terms == ["X"] and model.n_features_in_ == 3
    assert_allclose(model.coef_, want.coef_)
    assert_allclose(model.predict(X[:1]), want.predict(X[:1]))


@pytest.mark.parametrize("formula", ["~ .", "~ X"])
def test_sparse_input_is_never_made_dense(formula):
    random = np.random.default_rng(0)
    n = 8000
    p = 500
    words = sparse.random_array((n, p), density=0.004, rng=random)
    y = ss.Surv(random.exponential(size=n), random.random(n) < 0.5)
    model = SurvivalEstimator(ss.coxnet, formula, lambdas=[0.01])
    tracemalloc.start()
    model.fit(words, y).curves(words).survival(1)
    model.score(words, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < n * p * 8 / 4


def test_columns_are_known_by_position_unless_both_sides_have_names():
    want = SurvivalEstimator(ss.coxph).fit(X, Y).predict(X)
    for fitted in (X, X.to_numpy(), pl.from_pandas(X)):
        model = SurvivalEstimator(ss.coxph).fit(fitted, Y)
        for new in (X, X.to_numpy(), X.to_numpy().tolist(), pl.from_pandas(X)):
            assert_allclose(model.predict(new), want)
    assert_allclose(model.predict(X[["noise", "b", "a"]]), want)


@pytest.mark.parametrize("fitter", [ss.coxnet_cv, ss.coxph, ss.survforest])
@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, sparse.csr_array])
def test_a_fitter_that_is_given_arrays_says_how(fitter, form):
    with pytest.raises(ss.FormulaError, match=re.escape("('y ~ X', {'X': X}, env={'y': y})")):
        fitter(form(X), Y)


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, sparse.csr_array])
def test_and_that_way_works(form):
    assert_allclose(ss.coxph("y ~ X", {"X": form(X)}, env={"y": Y}).coef, ss.coxph(FORMULA, D).coef)


class OfNumbers(SurvivalEstimator):
    """The checks' y is plain numbers. A larger one becomes an earlier event, so that the risk rises with it."""

    def fit(self, X, y=None, sample_weight=None):
        return super().fit(X, self._outcomes(y), sample_weight)

    def score(self, X, y=None, sample_weight=None):
        return super().score(X, self._outcomes(y), sample_weight)

    @staticmethod
    def _outcomes(y):
        if y is None:
            return None
        y = np.real(np.asarray(y)).astype(float).ravel()
        return ss.Surv(np.where(np.isinf(y), y, np.exp(-np.arcsinh(y))), np.ones(len(y)))


WEIGHTS_AS_ROWS = {f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")}


@pytest.mark.filterwarnings("ignore::UserWarning")  # the checks' data are tiny and degenerate
@pytest.mark.parametrize(
    ("estimator", "inapplicable"),
    [
        (OfNumbers(ss.coxnet, lambdas=[0.05], ties="breslow"), set()),
        (OfNumbers(ss.survforest, n_trees=5, min_leaf=3), WEIGHTS_AS_ROWS),
    ],
    ids=["coxnet", "survforest"],
)
def test_the_estimator_checks(estimator, inapplicable):
    results = check_estimator(estimator, on_fail=None, on_skip=None)
    failed = {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"}
    assert len(results) > 50
    assert set(failed) == inapplicable | {"check_supervised_y_2d"}, failed
    manual = (Path(__file__).parents[2] / "docs" / "scikit-learn.md").read_text(encoding="utf-8")
    assert all(name in manual for name in failed)


@pytest.mark.parametrize("status", [D["event"], D["event"] + 1, np.where(D["event"], "left", "stayed")])
def test_the_dot_skips_columns_that_repeat_y(status):
    model = SurvivalEstimator(ss.coxph).fit(X.assign(months=D["time"], outcome=status), Y)
    assert model.fit_.variables == list(X)
    assert_allclose(model.coef_, [*SurvivalEstimator(ss.coxph).fit(X, Y).coef_, 0, 0])
