"""The scikit-learn adapter."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from simulation import simulate
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import survstat as ss
from survstat.fitting.declaration import Declaration
from survstat.sklearn import Scorer, SurvivalEstimator

FORMULA, D = simulate(300)
X, Y = D[["a", "b", "noise"]], np.rec.fromarrays([D["event"] == 1, D["time"]], names="died,days")


def test_the_response_may_be_in_the_frame_or_in_y():
    want = ss.coxph(FORMULA, D)
    for formula, data, y in (
        (FORMULA, D, None),
        ("~ .", X, Y),
        ("Surv(time, event) ~ .", D, Y),
        ("~ .", X.to_numpy(), Y),
    ):
        estimator = SurvivalEstimator(ss.coxph, formula).fit(data, y)
        assert_allclose(estimator.fit_.coef, want.coef)
        assert_allclose(estimator.predict(data), want.predict(D, type="risk"))
        assert estimator.score(data, y) == pytest.approx(want.concordance.c)


@pytest.mark.filterwarnings("ignore::survstat.ExtrapolationWarning")
def test_it_clones_and_pickles():
    estimator = SurvivalEstimator(ss.mtlr, FORMULA, time_points=[3, 9]).fit(D)
    copy = clone(estimator).set_params(C1=0.1)
    assert copy.get_params() == {"fitter": ss.mtlr, "formula": FORMULA, "time_points": [3, 9], "C1": 0.1}
    assert copy.C1 == 0.1 and not hasattr(estimator, "C1") and "C1=0.1" in repr(copy) and copy._repr_html_()
    with pytest.raises(NotFittedError):
        copy.predict(D)
    assert_allclose(pickle.loads(pickle.dumps(estimator)).curves(D).median(), estimator.curves(D).median())
    with pytest.raises(ValueError, match="C2"):
        copy.set_params(C2=1)


def test_grid_search_over_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), SurvivalEstimator(ss.mtlr))
    search = GridSearchCV(
        pipeline, {"survivalestimator__C1": [0.1, 1000]}, cv=3, scoring=Scorer("integrated_brier")
    ).fit(X, Y)
    assert search.best_params_ == {"survivalestimator__C1": 0.1} and -0.2 < search.best_score_ < 0


def test_a_pipeline_with_the_response_in_the_frame():
    scale = ColumnTransformer(
        [("s", StandardScaler(), ["a"])], remainder="passthrough", verbose_feature_names_out=False
    )
    pipeline = make_pipeline(scale.set_output(transform="pandas"), SurvivalEstimator(ss.survreg, FORMULA))
    assert cross_val_score(pipeline, D, cv=3).min() > 0.7


def test_sample_weights_reach_the_fit_and_the_score():
    w = np.arange(300) % 3
    estimator, want = SurvivalEstimator(ss.coxph).fit(X, Y, sample_weight=w), ss.coxph(FORMULA, D, weights=w)
    assert_allclose(estimator.fit_.coef, want.coef)
    assert estimator.score(X, Y, w) == pytest.approx(want.concordance.c)


def test_a_missing_response_is_named():
    with pytest.raises(ValueError, match="needs y"):
        SurvivalEstimator(ss.coxph).fit(X)
    with pytest.raises(ValueError, match="structured"):
        SurvivalEstimator(ss.coxph).fit(X, D["time"])
    with pytest.raises(ValueError, match="scored with y"):
        SurvivalEstimator(ss.coxph).fit(X, Y).score(X)


def test_a_surv_is_split_into_folds_like_a_structured_array():
    model, y = SurvivalEstimator(ss.coxph), ss.Surv(D["time"], D["event"])
    assert y.shape == np.asarray(y).shape
    assert_allclose(cross_val_score(model, X, y, cv=3), cross_val_score(model, X, Y, cv=3))


def test_an_array_of_another_width_is_refused():
    model = SurvivalEstimator(ss.coxph).fit(X.to_numpy()[:, 1:], Y)
    with pytest.raises(ss.InputError, match="X has 3 features, but SurvivalEstimator is expecting 2"):
        model.predict(X.to_numpy())


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_only_a_frame_gives_feature_names(veteran, convert):
    X, y = veteran[["karno", "age"]], ss.Surv(veteran.time, veteran.status)
    model = SurvivalEstimator(ss.coxph).fit(X, y)
    assert list(model.feature_names_in_) == ["karno", "age"]
    assert not hasattr(model.fit(convert(X.to_numpy(float)), y), "feature_names_in_")


@pytest.mark.parametrize("routing", [False, True])
def test_scorers_take_a_searchs_sample_weight(veteran, routing):
    X = veteran[["karno", "age"]]
    y = ss.Surv(veteran.time, veteran.status)
    weights = np.where(veteran.trt == 1, 5.0, 1.0)
    train = np.arange(0, 137, 2)
    test = np.arange(1, 137, 2)
    with config_context(enable_metadata_routing=routing):
        estimator = SurvivalEstimator(ss.coxph)
        if routing:
            estimator.set_fit_request(sample_weight=True)
        scoring = {"c": Scorer("concordance"), "brier": Scorer("integrated_brier")}
        search = GridSearchCV(estimator, {"ties": ["efron"]}, scoring=scoring, cv=[(train, test)], refit=False)
        search.fit(X, y, sample_weight=weights)
    fit = ss.coxph("Surv(time, status) ~ karno + age", veteran.iloc[train], weights=weights[train])
    truth = ss.evaluate(fit, veteran.iloc[test], weights=weights[test])
    assert search.cv_results_["mean_test_c"][0] == pytest.approx(truth["concordance"])
    assert search.cv_results_["mean_test_brier"][0] == pytest.approx(-truth["integrated_brier"])


@pytest.mark.parametrize("given", [{}, {"ties": "efron"}])
def test_an_option_set_as_an_attribute(veteran, given):
    estimator = SurvivalEstimator(ss.coxph, "Surv(time, status) ~ age", **given)
    estimator.ties = "breslow"
    assert estimator.get_params()["ties"] == "breslow"
    assert clone(estimator).fit(veteran).fit_.ties == "breslow"
    estimator.tise = "exact"
    with pytest.raises(ss.InputError, match="no option 'tise'"):
        estimator.fit(veteran)


def test_a_fitter_whose_rows_cannot_be_divided_is_refused_with_its_own_reason(lung):
    @Declaration(indivisible="each row's outcome is in the next")
    def fitter(call, formula, data):
        return ss.coxph(formula, data)

    with pytest.raises(ss.InputError, match="outcome is in the next"):
        SurvivalEstimator(fitter, "Surv(time, status) ~ age").fit(lung)
