"""Optimality from the definition, and what a user does with a path."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import survstat as ss
from survstat.models.cox import baseline
from survstat.models.cox.net import validation
from survstat.optimize import coordinate

ALL, F = "Surv(time, status) ~ .", "Surv(time, status) ~ karno + age + trt + strata(celltype) + offset(prior / 20)"


def genes(n, p, correlation=0.0):
    """Only the first three columns matter."""
    rng = np.random.default_rng(0)
    x = np.sqrt(1 - correlation) * rng.normal(size=(n, p)) + np.sqrt(correlation) * rng.normal(size=(n, 1))
    time = rng.exponential(size=n) / np.exp(x[:, :3] @ [1, -1, 1])
    return pd.DataFrame(x).add_prefix("g").assign(time=time, status=rng.random(n) < 0.8)


@pytest.mark.parametrize(
    ("n", "p", "correlation", "alpha", "room"),
    [
        (60, 200, 0, 1, 4000),
        (80, 40, 0.999, 1, 4000),
        (50, 150, 0.5, 0.2, 30),
        (50, 80, 0.5, 0, 30),
        (100, 3000, 0.2, 1, 4000),
        (90, 60, 0.5, 0, 30),
    ],
)
def test_every_lambda_is_optimal(monkeypatch, n, p, correlation, alpha, room):
    monkeypatch.setattr(coordinate, "MOST_GRAM", room)
    monkeypatch.setattr(coordinate, "MOST_RIDGE_GRAM", room)
    d = genes(n, p, correlation).assign(twin=lambda d: d["g0"]).sort_values("time", ascending=False)
    fit, x = ss.coxnet(ALL, d, alpha=alpha, nlambda=30), d.drop(columns=["time", "status"]).to_numpy()
    z = (x - x.mean(axis=0)) / x.std(axis=0)
    assert fit.converged
    for lam, beta in zip(fit.lambdas, fit.path.to_numpy() * x.std(axis=0), strict=True):
        risk = np.exp(z @ beta)[:, None]
        score = (z - (risk * z).cumsum(axis=0) / risk.cumsum(axis=0))[d["status"]].sum(axis=0) / n
        score -= lam * (1 - alpha) * beta
        assert_allclose(score[beta != 0], lam * alpha * np.sign(beta[beta != 0]), atol=5e-6)
        assert (np.abs(score[beta == 0]) <= lam * alpha + 5e-6).all()


@pytest.mark.parametrize("standardize", [True, False])
def test_wide_ridge_is_the_limit_of_the_elastic_net(standardize):
    d, factors = genes(40, 90, 0.3).assign(g5=lambda d: 10 * d["g5"], g6=1.0), np.r_[0, np.inf, np.linspace(0.5, 2, 88)]
    ridge, near = (
        ss.coxnet(ALL, d, alpha=a, lambdas=[3, 0.3], penalty_factor=factors, standardize=standardize) for a in (0, 1e-9)
    )
    assert_allclose(ridge.path, near.path, atol=2e-6)
    assert ridge.lambda_max == pytest.approx(near.lambda_max)


@pytest.mark.parametrize("alpha", [0, 1e-6, 0.5])
def test_a_leap_in_lambda_reaches_the_same_optimum(alpha):
    leap, alone = (ss.coxnet(ALL, genes(60, 10), alpha=alpha, lambdas=lambdas) for lambdas in ([1e5, 0.05], [0.05]))
    assert_allclose(leap.coef, alone.coef, atol=1e-5)
    assert leap.coef["g0"] > 0.3


def test_no_penalty_is_coxph(veteran):
    fit, plain = ss.coxnet(F, veteran, lambdas=0, weights="diagtime"), ss.coxph(F, veteran, weights="diagtime")
    assert_allclose(fit.coef, plain.coef, atol=1e-6)
    assert_allclose(fit.loglik, plain.loglik)
    assert_allclose(fit.curves().survival([30, 200]), plain.curves().survival([30, 200]), atol=1e-5)
    assert_allclose(fit.residuals("deviance"), plain.residuals("deviance"), atol=1e-4)


def test_cross_validation_finds_the_real_columns():
    d = genes(150, 100)
    cv = ss.coxnet_cv(ALL, d, nfolds=4, nlambda=20, lambda_min_ratio=0.05, verbose=None)
    assert set(cv.fit.summary().coefficients.index[:3]) == {"g0", "g1", "g2"} and cv.fit.at(cv.lambda_1se).df < 15
    assert "lambda_1se" in str(cv) and cv.plot().lines and cv.fit.plot().get_legend()
    with pytest.warns(ss.GridWarning, match="smaller"):
        ss.coxnet_cv(ALL, d.assign(id=d.index // 2), nfolds=3, lambdas=[0.5, 0.3], groups="id")


def test_threads_and_row_order_do_not_matter():
    d = genes(200, 1500)
    a, b = (ss.coxnet(ALL, e, nlambda=8, lambda_min_ratio=0.3, n_jobs=k) for e, k in ((d, 1), (d[::-1], 2)))
    assert a.path.equals(b.path)


def test_saturation_and_separation_are_reported(veteran):
    fit = ss.coxnet(ALL, genes(20, 60), lambda_min_ratio=1e-5)
    assert fit.converged and fit.stopped == "saturated" and "saturated" in str(fit)
    with pytest.warns(ss.ConvergenceWarning, match="safe heads for infinity"):
        d = veteran.assign(safe=1 - veteran["status"])
        assert not ss.coxnet("Surv(time, status) ~ safe + age", d, penalty_factor=[0, 1], nlambda=3).converged


def test_between_two_lambdas(veteran):
    fit = ss.coxnet(F, veteran, lambdas=[2, 0.2, 0.1])
    assert fit.lam == 0.1 and fit.at(9).df == 0
    assert_allclose(fit.at(0.125).coef, [0, 0.25, 0.75] @ fit.path.to_numpy())
    high, low, between = (fit.curves(lam=lam).cumhaz([100]) for lam in (0.2, 0.1, 0.125))
    assert_allclose(between, high**0.25 * low**0.75)
    with pytest.raises(ss.InputError, match="the path runs from"):
        fit.at(0.01)


def test_saved_fit_predicts_at_any_lambda(tmp_path, veteran):
    fit = ss.coxnet(F, veteran).at(0.05)
    fit.save(tmp_path / "a")
    new = veteran.assign(age=veteran["age"].mask(veteran.index == 3))
    for copy in (ss.load(tmp_path / "a"), pickle.loads(pickle.dumps(fit))):
        assert str(copy.summary()) == str(fit.summary()) and copy.path.equals(fit.path) and copy.plot().lines
        for lam in (None, 0.2, 9):
            assert_allclose(copy.predict(new, lam=lam), fit.predict(new, lam=lam), rtol=1e-12)
            assert list(np.flatnonzero(copy.predict(new, "lp", lam=lam).isna())) == [3]
        assert copy.at(0.2).summary().as_html()
        assert ss.evaluate(copy, veteran).notna().any()
    ss.load(tmp_path / "a").at(0.2).save(tmp_path / "b")
    assert_allclose(ss.load(tmp_path / "b").predict(new), fit.predict(new, lam=0.2), rtol=1e-12)


def test_large_fit_saves_thinned_baselines(tmp_path):
    d = genes(20_000, 3)
    fit = ss.coxnet(ALL, d, nlambda=20, lambda_min_ratio=0.01)
    fit.save(tmp_path / "a")
    assert len(d) * len(fit.lambdas) > baseline._SAVED_CELLS and (tmp_path / "a").stat().st_size < 1e6
    loaded, times = ss.load(tmp_path / "a"), d["time"][:300]
    assert_allclose(*(f.curves(d[:5], lam=0.2).survival(times) for f in (loaded, fit)), atol=1e-4)


def test_general_cross_validation_takes_it(veteran):
    result = ss.cross_validate(ss.coxnet, ALL, veteran, {"lambdas": [5.0, 0.05]})
    assert result.candidates[result.best] == {"lambdas": 0.05}


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("Surv(time, status) ~ age + cluster(trt)", {}, "cluster"),
        ("Surv(time, factor(status)) ~ age", {}, "competing risks"),
        ("Surv(time, status, type='left') ~ age", {}, "left-censored"),
        ("Surv(time, status) ~ 1", {}, "covariate"),
        (ALL, {"alpha": 2}, "alpha"),
        (ALL, {"ties": "exact"}, "ties"),
        (ALL, {"lambdas": [-1]}, "lambdas"),
        (ALL, {"penalty_factor": [1, 2]}, "each of 8 columns"),
        (ALL, {"penalty_factor": {"agee": 0}}, "agee"),
    ],
)
def test_refusals(veteran, formula, options, message):
    with pytest.raises(ss.InputError, match=message):
        ss.coxnet(formula, veteran, **options)


def test_an_interrupt_passes_through_the_compiled_loops(monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(coordinate.ElasticNet, "_extend_model", interrupt)
    with pytest.raises(KeyboardInterrupt):
        ss.coxnet(ALL, genes(50, 5))


@pytest.mark.parametrize("n", range(10, 20))
def test_no_penalty_after_a_path_is_reported_if_the_rows_can_be_separated(n):
    d = genes(n, 70).assign(time=lambda d: np.ceil(3 * d["time"]))
    with pytest.warns(ss.ConvergenceWarning):
        assert not ss.coxnet(ALL, d, lambdas=[0.3, 0.01, 0]).converged


@pytest.mark.parametrize("alpha", [1, 0.2])
def test_the_default_lambda_predicts_nearly_as_well_as_the_best(alpha):
    d = genes(700, 200)
    fit = ss.coxnet(ALL, d[:100], alpha=alpha, nlambda=20)
    scores = {lam: ss.evaluate(fit.at(lam), d[100:], metrics="integrated_brier").item() for lam in fit.lambdas}
    assert scores[fit.lam] < min(scores.values()) + 0.01 < scores[fit.lambdas[-1]]


def test_the_default_lambda_keeps_little_noise_even_in_a_resample():
    d = genes(80, 103).drop(columns=["g0", "g1", "g2"])
    assert ss.coxnet(ALL, d).df <= 5
    assert ss.coxnet(ALL, d.sample(frac=1, replace=True, random_state=0)).df <= 10


def test_nothing_is_searched_with_given_lambdas_or_ample_events(monkeypatch):
    monkeypatch.delattr(validation, "validation_folds")
    assert ss.coxnet(ALL, genes(40, 60), lambdas=[0.3, 0.02]).lam == 0.02
    fit = ss.coxnet(ALL, genes(500, 3))
    assert fit.lam == fit.lambdas[-1]


@pytest.mark.filterwarnings("ignore::survstat.GridWarning")
@pytest.mark.parametrize(("n", "p"), [(150, 300), (400, 30)])
def test_the_default_search_ends_where_a_full_one_on_its_folds_does(monkeypatch, n, p):
    d = genes(n, p)
    folds = np.arange(n) % 5
    monkeypatch.setattr(validation, "validation_folds", lambda *arguments: folds)
    deviance = n * ss.coxnet_cv(ALL, d, foldid=folds).avg_loss
    assert deviance[ss.coxnet(ALL, d).lam] < deviance.min() + 0.5


@pytest.mark.filterwarnings("ignore::survstat.GridWarning")
def test_an_outlier_in_the_first_fold_does_not_end_the_default_search(monkeypatch):
    d = genes(1500, 20)
    folds = np.arange(1500) % 5
    d.loc[0, ["g0", "time", "status"]] = [-500, d["time"].median(), True]
    monkeypatch.setattr(validation, "validation_folds", lambda *arguments: folds)
    deviance = 1500 * ss.coxnet_cv(ALL, d, foldid=folds).avg_loss
    assert deviance[ss.coxnet(ALL, d).lam] < deviance.min() + 0.5
