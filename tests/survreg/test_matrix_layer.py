"""survreg on coded and sparse columns and with a penalty, against dense algebra."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse

import survstat as ss
from survstat._util.threads import ThreadPool
from survstat.formula.call import Function
from survstat.formula.functions import FUNCTIONS
from survstat.linear.matrix import DesignMatrix
from survstat.linear.penalty import Penalty, TermPenalty
from survstat.models.survreg.families import entry_of
from survstat.models.survreg.layout import Component, ParameterLayout
from survstat.models.survreg.problem import SurvregProblem


@pytest.mark.parametrize("hold", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("n", [1, 511, 1300])
@pytest.mark.parametrize("least", [0, -1])
def test_a_layout_acts_as_its_dense_columns(n, least, hold):
    rng = np.random.default_rng(n)
    x = rng.normal(size=(n + 5, 3)) * (rng.random((n + 5, 3)) < [1, 0.2, 0.2])
    z = rng.normal(size=(n + 5, 2))
    strata = rng.integers(3, size=n + 5)
    centre = np.array([5.0, 0, -2])
    components = [
        Component(0, 3, strata=strata),
        Component(0, 3, DesignMatrix.of(hold(x)).centred(centre)),
        Component(1, 2, DesignMatrix.of(z), sign=-1),
        Component(1, 3, strata=strata),
        Component(2, 1),
    ]
    layout = ParameterLayout(components, np.array([0.0, 1, 2]), x[:, 0], n + 5).take(slice(5, None))
    dense = np.c_[np.eye(3)[strata], x - centre, -z, np.eye(3)[strata], np.ones(n + 5)][5:].T
    owner = np.repeat([0, 1, 2], [6, 5, 1])
    jacobian = np.eye(3)[owner].T[:, :, None] * dense  # parameters x coefficients x rows

    beta = rng.normal(size=12)
    scores = np.einsum("kai,a->ki", jacobian, beta) + np.arange(3)[:, None] + np.outer([1, 0, 0], x[5:, 0])
    assert_allclose(layout.scores(beta), scores, atol=1e-12)
    assert_allclose(layout.gradient(scores), (dense * scores[owner]).sum(axis=1), atol=1e-9)
    cluster = np.arange(n) % 7
    totals = [np.bincount(cluster, row) for row in dense * scores[owner]]
    assert_allclose(layout.cluster_scores(scores, cluster).to_dense().T, totals, atol=1e-9)
    curvature = rng.uniform(least, 1, (3, 3, n))
    curvature = curvature + curvature.transpose(1, 0, 2)
    hessian = np.einsum("ai,bi,abi->ab", dense, dense, curvature[np.ix_(owner, owner)])
    assert_allclose(layout.products(lambda j, k: curvature[j, k]), hessian, atol=1e-9)
    by_row = np.einsum("jai,ab,kbi->jki", jacobian, hessian, jacobian, optimize=True)
    assert_allclose(layout.covariance(hessian, slice(None)), by_row, atol=1e-7)


def grouped(n, levels, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    group = rng.permutation(n) % levels
    time = rng.weibull(1.5, n) * np.exp(0.5 * x + rng.normal(0, 0.3, levels)[group])
    censoring = rng.exponential(5, n)
    data = {"time": np.minimum(time, censoring), "status": time <= censoring, "year": 2000 + x, "g": group}
    return pd.DataFrame(data).assign(arm=np.arange(n) % 2, site=np.arange(n) % 300)


@pytest.mark.parametrize("kind", ["coded", "scipy", "pandas"])
@pytest.mark.parametrize("rest", ["", " + strata(arm) + cluster(site)"])
def test_coded_and_sparse_columns_give_the_dense_fit(kind, rest):
    data = grouped(1200, 40)
    dummies = pd.get_dummies(data["g"], prefix="d", drop_first=True, dtype=float)
    response = "Surv(time, status) ~ year + "
    wide = data.join(dummies)
    truth = ss.survreg(response + " + ".join(dummies) + rest, wide)
    terms, given = {
        "coded": ("factor(g)", data),
        "scipy": ("X", dict(data) | {"X": sparse.csr_array(dummies.to_numpy())}),
        "pandas": (" + ".join(dummies), data.join(dummies.astype(pd.SparseDtype(float, 0)))),
    }[kind]
    fit = ss.survreg(response + terms + rest, given)
    assert not fit._training.matrix.is_dense
    assert_allclose(fit.coef, truth.coef, rtol=1e-7, atol=1e-8)
    assert_allclose(fit.vcov, truth.vcov, rtol=1e-6, atol=1e-8)
    assert_allclose(fit.quantile(given), truth.quantile(wide), rtol=1e-6)
    assert_allclose(fit.predict(type="terms").sum(axis=1), truth.predict(type="terms").sum(axis=1), atol=1e-7)
    for residual in ("dfbeta", "ldcase"):
        assert_allclose(fit.residuals(residual), truth.residuals(residual), rtol=1e-5, atol=1e-7)
    if not fit.robust:
        assert_allclose(ss.anova(fit)["loglik"].iloc[:2], ss.anova(truth)["loglik"].iloc[:2])
    assert "x" not in vars(fit._training)


def test_many_levels_take_little_memory():
    data = grouped(40_000, 400)
    tracemalloc.start()
    fit = ss.survreg("Surv(time, status) ~ year + factor(g) + cluster(site)", data, n_jobs=1)
    str(fit.summary())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fit.converged
    assert peak < 40_000 * 400 * 8 / 4


def test_a_penalised_fit_is_the_minimum_of_the_penalised_likelihood():
    data = grouped(300, 6)
    x = np.c_[data["year"], np.eye(6)[data["g"]]]  # the penalty alone tells the levels from the intercept
    layout = ParameterLayout(
        [Component(0, 1), Component(0, 7, DesignMatrix.of(x)), Component(1, 1)], np.zeros(2), None, 300
    )
    penalty = Penalty((TermPenalty("g", np.arange(1, 7), np.ones(6), strength=10),)).shifted(1)
    with ThreadPool(1) as pool:
        problem = SurvregProblem(
            entry_of("weibull", {}), ss.Surv(data["time"], data["status"]), None, layout.null(), pool
        )
        found = problem.solve(layout, penalty=penalty).fit

    def objective(theta):
        z = (np.log(data["time"]) - theta[0] - (x - np.eye(7)[0] * 2000) @ theta[1:8]) / np.exp(theta[8])
        loglik = (data["status"] * (z - theta[8] - np.log(data["time"])) - np.exp(z)).sum()
        return 10 * (theta[2:8] ** 2).sum() / 2 - loglik

    best = optimize.minimize(objective, np.zeros(9), jac="3-point", tol=1e-9)
    assert not found.optimum.aliased.any()
    assert_allclose(found.optimum.parameters[1:], best.x[1:], atol=1e-6)
    assert_allclose(found.optimum.value, best.fun)
    assert 3 < found.term_df[0] < 5


def test_a_term_that_carries_a_penalty_is_a_random_effect(monkeypatch, tmp_path):
    def random(call):
        x = call.vector("x")
        size = len(x.levels)
        return x._replace(penalty=TermPenalty("", np.arange(size), np.ones(size), tuned=True))

    monkeypatch.setitem(FUNCTIONS, "random", Function("x", random))
    rng = np.random.default_rng(0)
    group = np.arange(400) % 40
    data = pd.DataFrame({"g": group, "y": 3 + rng.normal(0, 0.5, 40)[group] + rng.normal(size=400)})
    fit = ss.survreg("Surv(y) ~ random(factor(g))", data, "gaussian", scale=1)
    # In a balanced design, the marginal likelihood gives the analysis of variance's estimate.
    means = data.groupby("g")["y"].mean()
    shrinkage = 1 - 1 / (10 * means.var())
    assert_allclose(fit.coef, [means.mean(), *(shrinkage * (means - means.mean()))], atol=1e-4)
    assert fit.df == pytest.approx(1 + 39 * shrinkage, abs=1e-2)
    assert_allclose(ss.anova(fit)["loglik"], [fit.null_loglik, fit.loglik])
    fit.save(tmp_path / "fit")
    assert ss.load(tmp_path / "fit").df == fit.df
