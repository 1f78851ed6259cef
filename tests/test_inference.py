"""`Inference` against closed forms, apart from any fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import survstat as ss
from survstat.results.hypotheses import quadratic_test
from survstat.results.inference import Inference

COVARIANCE = np.array([[4.0, 0, 1], [0, 0, 0], [1, 0, 2]]) / 100
MADE = Inference(("a", "aliased", "b"), np.array([0.5, np.nan, -0.2]), COVARIANCE, terms={"all": [0, 1, 2]})


def test_t_intervals_are_those_of_a_mean():
    sample = np.array([1.0, 2.5, 0.3, 4.1, 2.2])
    made = Inference(("mean",), sample.mean(keepdims=True), np.array([[sample.var(ddof=1) / 5]]), t_df=4)
    want = stats.ttest_1samp(sample, 0)
    assert_allclose(made.table(0.9).loc["mean", ["p", "lower", "upper"]], [want.pvalue, *want.confidence_interval(0.9)])


def test_a_term_its_constraints_and_its_matrix_give_one_wald_test():
    want = (2 * 0.25 + 2 * 0.1 + 4 * 0.04) / 7 * 100
    for hypothesis in (None, "all", ["a", "b"], "a = 0, b = 0", [[1, 0, 0], [0, 0, 1], [1, 0, 1]]):
        assert_allclose(MADE.wald_test(hypothesis), (want, 2))
    assert_allclose(MADE.wald_against(np.zeros(3)), (want, 2))
    assert_allclose(MADE.score_test(np.array([0.5, 9, -0.2]), COVARIANCE), (want, 2))
    assert MADE.lr_test(-10, -13, null_df=1) == (6, 1)


def test_a_singular_covariance_loses_degrees_of_freedom():
    assert_allclose(quadratic_test(np.array([1.0, 2e6]), np.outer([1, 2e6], [1, 2e6])), (1, 1))


def test_the_delta_method_matches_analytic_derivatives():
    def function(b):
        return np.array([b[0] / b[2], np.exp(b[0] + b[1])])

    jacobian = np.array([[1 / -0.2, 0, -0.5 / 0.04], [np.exp(0.5), np.exp(0.5), 0]])
    want = jacobian @ COVARIANCE @ jacobian.T
    for given in (None, jacobian):
        assert_allclose(MADE.delta(function, jacobian=given).covariance, want, rtol=1e-7)
        assert_allclose(MADE.delta_se(function, jacobian=given), np.sqrt(want.diagonal()), rtol=1e-7)
    with pytest.raises(ss.InputError, match="names"):
        MADE.delta(function, names=["one"])


def test_the_delta_method_gives_the_errors_of_a_prediction_far_from_the_origin():
    lung = ss.datasets.load("lung").assign(born=lambda d: 1e5 - d["age"])
    fit = ss.survreg("Surv(time, status) ~ born", lung)
    born = lung["born"].to_numpy()[:5]
    errors = fit.inference.delta_se(lambda b: np.exp(b[0] + b[1] * born) * np.log(2) ** np.exp(b[2]))
    assert_allclose(errors, fit.quantile(lung[:5])["se"], rtol=1e-5)
