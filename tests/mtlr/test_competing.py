"""MTLR over causes and bins."""

import numpy as np
import pandas as pd
import pytest
from dense_mtlr import shares
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import logsumexp

import survstat as ss
from survstat.losses.mtlr import MTLRLoss

F = "Surv(t, cause) ~ a + b"


def simulate(n, seed=0):
    """Exponential times to cause A, at a rate that rises with a, and to B, at one that rises with b."""
    rng = np.random.default_rng(seed)
    d = pd.DataFrame(rng.normal(size=(n, 2)), columns=["a", "b"])
    times = rng.exponential(size=(n, 3)) / np.c_[np.full(n, 0.4), np.exp(0.6 * d["a"]), 0.5 * np.exp(0.6 * d["b"])]
    return d.assign(t=times.min(axis=1), cause=pd.Categorical.from_codes(times.argmin(axis=1), ["none", "A", "B"]))


@pytest.mark.parametrize("bound", [15, 0.1])
@pytest.mark.parametrize("delayed", [False, True])
def test_fit_is_the_dense_optimum(delayed, bound):
    d = simulate(150).assign(entry=lambda d: d["t"] * (d.index % 3 == 0) / 2, w=lambda d: 1 + d.index % 2)
    formula, points = F.replace("cause", "cause, entry=entry") if delayed else F, [0.2, 0.5, 1.0]
    fit = ss.mtlr(formula, d, points, C1=0.1, weights="w", lower=-bound, upper=bound, threshold=1e-13)
    y, x = fit.response, np.c_[np.ones(150), fit.x]
    cells = [0, 1, 2, 0, 1, 2, 3]
    seen = shares(y.lower, y.upper, points)[:, cells] * (
        (y.cause[:, None] * [1, 1, 1, 1, 1, 1, 0] == 0) | (y.cause[:, None] == [1, 1, 1, 2, 2, 2, 0])
    )
    possible = shares(d["entry"] * delayed, np.full(150, np.inf), points)[:, cells]
    later = np.c_[np.kron(np.eye(2), np.tril(np.ones((3, 3)))), np.zeros(6)]

    def objective(flat):
        scores = x @ flat.reshape(6, 3).T @ later
        loglik = logsumexp(scores, b=seen, axis=1) - logsumexp(scores, b=possible, axis=1)
        return 0.05 * (flat.reshape(6, 3)[:, 1:] ** 2).sum() - np.average(loglik, weights=d["w"])

    best = minimize(objective, np.zeros(18), jac="3-point", bounds=[(-bound, bound)] * 18, tol=1e-14)
    assert fit.converged and list(fit.weight_matrix.index) == [(cause, t) for cause in "AB" for t in points]
    assert_allclose(fit.weight_matrix, best.x.reshape(6, 3), atol=1e-4)


def test_the_loss_is_right_for_huge_scores():
    loss = MTLRLoss(3, np.array([1.0, 0.5]), np.array([2.0, 3]), cause=np.array([2, 0]), n_causes=2)
    value, gradient = loss.evaluate(np.array([[0, 2000, 0, 0, 0], [0, 0, 2000, 0, 0.0]]).T.copy())
    assert value == pytest.approx(2000 + np.log(2))
    assert_allclose(gradient.T, [[0, 1, 0, -1, 0], [0] * 5], atol=1e-12)


def test_without_covariates_it_is_aalen_johansen():
    d = pd.DataFrame({"t": [1, 1, 1, 2, 3], "c": pd.Categorical(list("AB0A0"), ["0", "A", "B"])})
    fit = ss.mtlr("Surv(t, c) ~ 1", d, [1, 2, 3], C1=1)
    assert fit.converged
    assert_allclose(
        [fit.curves()[0].incidence([1, 2], cause)[0] for cause in "AB"], [[0.2, 0.5], [0.2, 0.2]], atol=1e-4
    )


def test_it_learns_each_cause():
    fit, new, times = ss.mtlr(F, simulate(8000), C1=0.002, nintervals=12), simulate(300, seed=1), np.array([0.3, 1])
    rates = {"A": np.exp(0.6 * new[["a"]].to_numpy()), "B": 0.5 * np.exp(0.6 * new[["b"]].to_numpy())}
    total = rates["A"] + rates["B"]
    for cause, rate in rates.items():
        assert np.abs(fit.curves(new).incidence(times, cause) - rate / total * -np.expm1(-total * times)).mean() < 0.02
        assert ss.concordance(fit, new, cause=cause).c > 0.63
    changes = fit.summary().features.loc[["a", "b"], ["incidence_change:A", "incidence_change:B"]]
    assert np.sign(changes).to_numpy().tolist() == [[1, -1], [-1, 1]]


def test_incidences_and_survival_sum_to_one():
    curves, times = (
        ss.mtlr(F, simulate(300)).curves(simulate(5).assign(a=[0, 1, 2, 3, np.nan])),
        [0, 0.1, 1, 1.9, 2.5, 50],
    )
    for each in (curves, curves.conditional(0.5)):
        total = each.survival(times) + each.incidence(times, "A") + each.incidence(times, "B")
        assert_allclose(total[:4], 1)
        assert np.isnan(total[4]).all() and (np.diff(each.incidence(times, "B")[:4]) >= -1e-15).all()


def test_the_whole_surface(tmp_path):
    d = simulate(300)
    fit = ss.mtlr_cv(F, d, nintervals=4).fit
    fit.save(tmp_path / "fit")
    loaded = ss.load(tmp_path / "fit")
    assert loaded.causes == ("A", "B") and "Weights for B:" in str(loaded) and "P(B)" in str(loaded.summary())
    assert_allclose(loaded.predict(d, "incidence", [1], cause="B").T, fit.curves(d).incidence(1, "B"))
    assert_allclose(fit.plot(featurenames="b", cause="B").lines[0].get_ydata(), fit.weight_matrix.loc["B", "b"])
    assert len(fit.curves().plot_incidence().collections) == len(fit.curves().plot_incidence(stacked=False).lines) == 2
    assert_allclose(
        ss.mtlr(F, d, C1=fit.C1, nintervals=4, seed_weights=fit.weight_matrix, maxit=3).weight_matrix,
        fit.weight_matrix,
        atol=1e-3,
    )
    with pytest.raises(ss.InputError, match="cause must be one of A, B"):
        fit.curves().incidence(1, "none")
    with pytest.raises(ss.InputError, match="r_compatible"):
        ss.mtlr(F, d, r_compatible=True)


def test_one_cause_is_the_plain_model(veteran):
    plain = ss.mtlr("Surv(time, status) ~ karno", veteran)
    fit = ss.mtlr("Surv(time, factor(status)) ~ karno", veteran)
    assert_allclose(fit.curves().incidence([50, 900], 1), plain.curves().incidence([50, 900]))
