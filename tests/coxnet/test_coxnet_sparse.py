"""Sparse columns and factors of many levels: the dense result, at the cost of the non-zeros."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import survstat as ss
from survstat.optimize import coordinate

RIGHT = "Surv(time, status) ~ x"


def counts(n, p, density):
    """Word counts, of which the first three matter, with tied times and all that else a row may have."""
    rng = np.random.default_rng(0)
    size = int(n * p * density)
    x = sparse.csc_array((rng.integers(1, 4, size), (rng.integers(0, n, size), rng.integers(0, p, size))), shape=(n, p))
    time = np.ceil(50 * rng.exponential(size=n) / np.exp(x[:, :3] @ np.array([1, -1, 1])))
    others = {"start": time * rng.uniform(-1, 0.9, n).clip(0), "age": rng.normal(60, 10, n), "g": rng.integers(0, 3, n)}
    return {"x": x, "time": time, "status": rng.random(n) < 0.8, "w": rng.uniform(0.5, 2, n)} | others


def made_dense(data):
    return data | {"x": data["x"].toarray()}


@pytest.mark.parametrize("most_gram", [0, 200])
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (RIGHT, {}),
        (RIGHT, {"alpha": 0}),
        (RIGHT + " + age", {"alpha": 0.3, "standardize": False, "penalty_factor": {"age": 0}, "ties": "breslow"}),
        ("Surv(start, time, status) ~ age + x + strata(g) + offset(age / 50)", {"weights": "w"}),
    ],
)
def test_a_sparse_matrix_gives_the_dense_path(monkeypatch, most_gram, formula, options):
    data = counts(150, 170, 0.05)
    options = options | {"nlambda": 12, "lambda_min_ratio": 0.05}
    dense = ss.coxnet(formula, made_dense(data), **options)
    monkeypatch.setattr(coordinate, "MOST_SPARSE_GRAM", most_gram)
    fit = ss.coxnet(formula, data, **options)
    assert fit.converged
    assert_allclose(fit.lambdas, dense.lambdas, rtol=1e-6)
    assert fit.lam == pytest.approx(dense.lam)
    assert_allclose(fit.path, dense.path, atol=5e-5)
    assert_allclose(fit.table["loglik"], dense.table["loglik"], rtol=1e-6)
    assert_allclose(fit.curves(data).survival([20]), dense.curves(made_dense(data)).survival([20]), atol=1e-5)


def test_empty_constant_and_full_columns_of_a_sparse_matrix():
    data = counts(120, 40, 0.1)
    x = data["x"].toarray().astype(float)
    x[:, 5] = 0
    x[:, 6] = 0.1
    x[:, 7] = 1e9 + data["age"]
    dense, fit = (ss.coxnet(RIGHT, data | {"x": given}, lambdas=[0.1, 0.02]) for given in (x, sparse.csr_matrix(x)))
    assert_allclose(fit.path, dense.path, atol=1e-5)
    assert not fit.path.iloc[:, 5:7].any(axis=None)


@pytest.mark.filterwarnings("ignore::survstat.GridWarning")
@pytest.mark.parametrize("loss", ["deviance", "concordance"])
def test_pandas_sparse_columns_cross_validate_as_dense_ones(loss):
    data = counts(200, 60, 0.1)
    dense = pd.DataFrame(data["x"].toarray() * data["w"][:, None]).add_prefix("x")
    outcome = {"time": data["time"], "status": data["status"]}
    options = {"nfolds": 3, "lambdas": [0.1, 0.05, 0.02], "loss": loss}
    want, got = (
        ss.coxnet_cv("Surv(time, status) ~ .", frame.assign(**outcome), **options)
        for frame in (dense, dense.astype(pd.SparseDtype(float, 0)))
    )
    assert_allclose(got.fold_loss, want.fold_loss, rtol=1e-3)
    assert_allclose(got.path, want.path, atol=1e-5)


def test_a_factor_gives_the_path_of_its_indicators():
    data = counts(900, 3, 0.2)
    level = np.arange(900) % 260
    indicators = np.eye(260)[level][:, 1:]
    lambdas = [0.03, 0.01, 0.001]
    fit = ss.coxnet("Surv(time, status) ~ age + factor(level)", data | {"level": level}, lambdas=lambdas)
    dense = ss.coxnet("Surv(time, status) ~ age + z", data | {"z": indicators}, lambdas=lambdas)
    assert fit.df > coordinate.MOST_SPARSE_GRAM
    assert_allclose(fit.path, dense.path, atol=1e-4)


@pytest.mark.filterwarnings("ignore::survstat.GridWarning")
@pytest.mark.parametrize("kind", ["scipy", "pandas", "factor"])
def test_memory_follows_the_non_zeros(kind, tmp_path):
    n, p = 20_000, 2000  # which take 320 MB if they are dense
    data = counts(n, p, 0.001)
    formula = RIGHT
    if kind == "pandas":
        columns = pd.DataFrame.sparse.from_spmatrix(data["x"]).add_prefix("x")
        data = pd.concat([pd.DataFrame({"time": data["time"], "status": data["status"]}), columns], axis=1)
        formula = "Surv(time, status) ~ ."
    if kind == "factor":
        data["x"] = pd.Categorical(np.arange(n) % p)
    options = {"nlambda": 8, "lambda_min_ratio": 0.1}
    tracemalloc.start()
    try:
        fit = ss.coxnet(formula, data, **options)
        ss.coxnet(formula, data, alpha=0, lambdas=1)
        ss.coxnet_cv(formula, data, nfolds=2, **options)
        fit.summary()
        fit.residuals()
        fit.predict(data, "lp")
        fit.curves(data).survival([20])
        fit.save(tmp_path / "fit")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert fit.table["df"].max() > coordinate.MOST_SPARSE_GRAM
    assert peak < 30e6


def test_a_few_sparse_columns_among_many_dense_ones():
    data = counts(150, 10, 0.1) | {"genes": np.random.default_rng(1).normal(size=(150, 30))}
    fit, dense = (ss.coxnet(RIGHT + " + genes", given, lambdas=[0.1, 0.03]) for given in (data, made_dense(data)))
    assert_allclose(fit.path, dense.path, atol=1e-6)


@pytest.mark.parametrize("most_gram", [0, 200])
def test_no_penalty_on_a_level_without_events_is_reported(monkeypatch, most_gram):
    monkeypatch.setattr(coordinate, "MOST_SPARSE_GRAM", most_gram)
    data = counts(600, 3, 0.2) | {"level": np.arange(600) % 40}
    data["status"] &= data["level"] != 7
    with pytest.warns(ss.ConvergenceWarning):
        assert not ss.coxnet("Surv(time, status) ~ factor(level)", data, lambdas=[0.01, 0]).converged


def test_a_path_converges_up_to_saturation(veteran):
    words = sparse.random(len(veteran), 5000, density=0.01, random_state=0)
    fit, dense = (
        ss.coxnet("Surv(time, status) ~ karno + words", veteran, env={"words": x}) for x in (words, words.toarray())
    )
    assert fit.converged
    assert_allclose(fit.table["loglik"], dense.table["loglik"], rtol=1e-5)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_words_that_occur_once_in_the_same_row_do_not_stop_the_path(is_sparse):
    data = counts(400, 2400, 0.005)
    data["time"] = np.random.default_rng(1).exponential(size=400)
    x = data["x"].toarray() * np.random.default_rng(2).random(2400)
    fit = ss.coxnet(RIGHT, data | {"x": sparse.csc_array(x) if is_sparse else x}, lambda_min_ratio=0.03)
    assert fit.converged
    latest_first = np.argsort(-data["time"])
    used = x.any(axis=0)
    z = x[latest_first][:, used] / x.std(axis=0)[used]
    beta = (fit.path.to_numpy()[-1] * x.std(axis=0))[used]
    risk = np.exp(z @ beta)[:, None]
    score = (z - (risk * z).cumsum(axis=0) / risk.cumsum(axis=0))[data["status"][latest_first]].sum(axis=0) / 400
    assert_allclose(score[beta != 0], fit.lambdas[-1] * np.sign(beta[beta != 0]), atol=5e-6)
    assert (np.abs(score) < fit.lambdas[-1] + 5e-6).all()
