"""Coded and sparse columns give what dense ones give, in memory that follows the non-zeros."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import survstat as ss
from survstat._util.threads import ThreadPool
from survstat.linear.matrix import DesignMatrix
from survstat.losses.cox import TIES, CoxLoss
from survstat.models.cox import base
from survstat.models.cox.problem import CoxProblem


def simulated(n, levels, seed=0):
    rng = np.random.default_rng(seed)
    d = pd.DataFrame({"x": rng.normal(size=n), "g": rng.integers(levels, size=n), "s": rng.integers(3, size=n)})
    true = rng.exponential(size=n) / np.exp(d.x / 2 + rng.normal(0, 0.3, levels)[d.g])
    end = rng.exponential(5, n)
    d = d.assign(time=np.minimum(true, end), status=true < end, w=rng.uniform(0.5, 2, n), id=rng.integers(90, size=n))
    d["day"] = np.ceil(d.time * 20)
    d["entry"] = d.day * rng.random(n) * (rng.random(n) < 0.5)
    d["why"] = pd.Categorical.from_codes(d.status * rng.integers(1, 3, n), ["censor", "a", "b"])
    return d


def both(fitter, left, right="", **options):
    """A fit with a coded factor, and one with the same columns dense."""
    d = simulated(1500, 40)
    dummies = pd.get_dummies(d.g, prefix="g", drop_first=True, dtype=float)
    d = d.join(dummies)
    coded = fitter(f"{left} ~ x + factor(g) + sqrt(w){right}", d, **options)
    dense = fitter(f"{left} ~ x + {' + '.join(dummies)} + sqrt(w){right}", d, **options)
    assert not coded._training.matrix.is_dense
    assert dense._training.matrix.is_dense
    return d, coded, dense


@pytest.mark.parametrize(
    ("fitter", "left", "right", "options"),
    [
        (ss.coxph, "Surv(time, status)", "", {}),
        (ss.coxph, "Surv(day, status)", " + strata(s) + offset(w)", {"weights": "w"}),
        (ss.coxph, "Surv(day, status)", " + cluster(id)", {"ties": "breslow", "ridge": 3}),
        (ss.coxph, "Surv(day, status)", " + strata(id)", {"ties": "exact"}),
        (ss.coxph, "Surv(entry, day, status)", " + strata(s) + cluster(id)", {"weights": "w"}),
        (ss.coxph, "Surv(day, why)", " + strata(s)", {"ties": "efron"}),
        (ss.crr, "Surv(day, why)", " + strata(s)", {"weights": "s"}),
        (ss.crr, "Surv(day, why)", " + cluster(id)", {"weights": "w", "cengroup": "s"}),
    ],
)
def test_a_coded_factor_gives_the_fit_of_its_dense_columns(fitter, left, right, options):
    d, coded, dense = both(fitter, left, right, **options)
    assert_allclose(coded.coef, dense.coef, atol=1e-7)
    assert_allclose(coded.vcov, dense.vcov, atol=1e-7)
    assert_allclose(coded.summary().tests, dense.summary().tests, rtol=1e-5)
    new = d[d.s > 0][:50]
    assert_allclose(coded.predict(new, "lp", se_fit=True), dense.predict(new, "lp", se_fit=True), atol=1e-6)
    if not isinstance(coded, ss.CauseSpecificFit):
        assert_allclose(ss.cox_zph(coded, terms=False).table, ss.cox_zph(dense, terms=False).table, atol=1e-4)


@pytest.mark.parametrize("ties", TIES)
def test_the_information_of_sparse_columns_when_scores_are_far_apart(ties):
    rng = np.random.default_rng(1)
    d = simulated(300, 2)
    x = rng.normal(size=(300, 140)) * (rng.random((300, 140)) < 0.1)
    x[:, 5] = rng.normal(size=300) + 100
    loss = CoxLoss(ss.Surv(d.day, d.status), d.s.to_numpy(), None, ties)
    offset = np.where(d.day < 8, 900.0, 0)
    beta = rng.normal(0, 0.2, 140)
    got, want = (CoxProblem(loss, DesignMatrix.of(m), offset, ThreadPool(1)) for m in (sparse.csr_array(x), x))
    assert len(got.at(beta).layers) > 1
    assert_allclose(got.information(beta), want.information(beta), atol=1e-9)
    assert_allclose(got.score_crossproduct(beta), want.score_crossproduct(beta), atol=1e-8)


def test_errors_of_curves_are_the_same_one_direction_at_a_time(monkeypatch, tmp_path):
    monkeypatch.setattr(base, "_HELD_CELLS", 0)
    d, coded, dense = both(ss.coxph, "Surv(entry, day, status)", " + strata(s)")
    coded.save(tmp_path / "fit")
    for fit in (coded, ss.load(tmp_path / "fit")):
        assert_allclose(fit.curves(d)[3:9].std_err([2, 30]), dense.curves(d)[3:9].std_err([2, 30]), rtol=1e-6)
        assert_allclose(fit.predict(d, "expected", se_fit=True), dense.predict(d, "expected", se_fit=True), atol=1e-6)


def test_a_factor_within_strata_is_aliased():
    d = simulated(3000, 60).assign(half=lambda d: d.g >= 30)
    assert ss.coxph("Surv(time, status) ~ x + factor(g) + strata(half)", d).aliased == ["factor(g)59"]


def test_threads_change_nothing():
    d = simulated(6000, 150)
    one, three = (ss.coxph("Surv(day, status) ~ x + factor(g)", d, robust=True, n_jobs=k) for k in (1, 3))
    assert one.vcov.equals(three.vcov)


@pytest.mark.parametrize("kind", ["factor", "scipy", "pandas"])
def test_nothing_is_as_large_as_the_dense_design(kind, tmp_path):
    n, levels = 40_000, 400
    d = simulated(n, levels)
    data = d[["time", "status", "x"]]
    if kind == "factor":
        data = data.assign(g=pd.Categorical(d.g))
    elif kind == "scipy":
        data = dict(data) | {"g": sparse.csr_array((np.ones(n), (np.arange(n), d.g)))[:, 1:]}
    else:
        data = data.join(pd.get_dummies(d.g, prefix="g", drop_first=True, sparse=True, dtype=float))
    tracemalloc.start()
    try:
        fit = ss.coxph("Surv(time, status) ~ .", data, robust=True, n_jobs=1)
        fit.summary()
        fit.predict(data, se_fit=True)
        fit.curves(data).std_err([0.5])
        fit.save(tmp_path / "fit")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * n * levels * 0.75
    assert abs(fit.coef["x"] - 0.5) < 4 * fit.se["x"]
