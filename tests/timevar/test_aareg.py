"""aareg against least squares at each time, the jackknife, and simulations."""

import numpy as np
import pandas as pd
import pytest
from contract_models import TIMES, simulated
from numpy.testing import assert_allclose

import survstat as ss
from survstat.models.aalen import fit as aalen_fit

F = "Surv(start, time, event) ~ a + g"


@pytest.fixture(scope="module")
def rows():
    return simulated(150, tied=True)


def test_each_jump_is_least_squares_among_those_at_risk(rows):
    rows = rows.assign(start=np.where(rows.time > 1, rows.start.clip(1), 0))  # the first time has too few at risk
    fit = ss.aareg(F, rows, weights="w", nmin=25)
    x = np.c_[np.ones(len(rows)), rows.a, rows.g == "q", rows.g == "r"]
    want = {}
    for time in np.unique(rows.time[rows.event == 1]):
        weight = (rows.w * (rows.start < time) * (rows.time >= time)).to_numpy()
        if weight.sum() >= 25 and np.linalg.matrix_rank(x[weight > 0]) == 4:
            want[time] = np.linalg.solve(x.T * weight @ x, x.T * weight @ (rows.event * (rows.time == time)))
    jumps = fit.coefficient.groupby("time").sum()
    assert list(jumps.index) == list(want) and len(want) < fit.n_times
    assert_allclose(jumps, list(want.values()), atol=1e-12)
    assert_allclose(x.T @ (rows.w * fit.residuals()), 0, atol=1e-9)


def test_the_robust_variances_are_the_jackknifes(rows):
    rows = rows.assign(family=rows.family % 20)
    fit = ss.aareg(F, rows, weights="w", cluster="family")
    times = np.unique(fit.times)
    step = 1e-6
    nudged = [ss.aareg(F, rows, weights=rows.w * (1 + step * (rows.family == k))).coefficient for k in range(20)]
    slopes = np.array([(each - fit.coefficient) / step for each in nudged])
    on_statistic = (slopes * fit.tweight.to_numpy()).sum(axis=1)
    assert_allclose(fit.test_var2, on_statistic.T @ on_statistic, rtol=1e-3)
    cumulative = slopes.cumsum(axis=1)[:, fit.times.searchsorted(times, "right") - 1]
    assert_allclose(fit.cumulative().se, np.sqrt((cumulative**2).sum(axis=0)).T.ravel(), rtol=1e-4)
    assert_allclose(fit.dfbeta[rows.family == 3].sum(axis=0).cumsum(axis=1), cumulative[3].T, atol=1e-5)
    influence = fit.residuals("dfbeta").groupby(rows.family).sum()
    assert_allclose(influence.T @ influence, fit.vcov)


def test_robust_errors_between_the_exact_times(monkeypatch):
    data = simulated(400)
    exact = ss.aareg(F, data, cluster="family").cumulative(TIMES)
    monkeypatch.setattr(aalen_fit, "_ALL_ROBUST_CELLS", 0)
    assert_allclose(ss.aareg(F, data, cluster="family").cumulative(TIMES).se, exact.se, rtol=0.03)


def test_groups_get_their_nelson_aalen_curves():
    data = simulated()
    fit = ss.aareg("Surv(time, event) ~ g", data)
    new = {"g": ["p", "q", "r"]}
    want = ss.survfit("Surv(time, event) ~ g", data, stype=2).curves(new)
    assert_allclose(fit.curves(new).survival(TIMES[:3]), want.survival(TIMES[:3]))
    assert_allclose(fit.curves(new).bands(TIMES[:3]), want.bands(TIMES[:3]))
    alone = ss.aareg("Surv(time, event) ~ 1", data)
    assert_allclose(alone.coefficient["(Intercept)"], 1 / alone.nrisk)
    assert "Overall" not in str(alone.summary())


def test_the_variance_test_is_coxs_score(rows):
    fit = ss.aareg("Surv(time, event) ~ a + known", rows[rows.time < 12], test="variance", nmin=0)
    cox = ss.coxph("Surv(time, event) ~ a + known", rows[rows.time < 12], ties="breslow", maxit=0)
    assert_allclose(fit.test_statistic[1:], cox.residuals("score").sum())
    assert str(fit.summary(test="aalen")).count("aalen") == 1


def test_units_origins_and_aliased_columns(rows):
    fit = ss.aareg(F, rows, dfbeta=True)
    other = ss.aareg(F + " + I(2 * a) + k", rows.assign(a=rows.a * 1e-9 + 1e-5, k=0.1), dfbeta=True, nmin=9)
    assert other.aliased == ["I(2 * a)", "k"] and other.cumulative().query("term == 'k'").estimate.isna().all()
    assert_allclose(other.chisq, fit.chisq, rtol=1e-6)
    assert_allclose(other.curves().bands(TIMES), fit.curves().bands(TIMES), atol=1e-5)


def test_the_table_and_the_plot(rows):
    fit = ss.aareg(F, rows)
    assert fit.cumulative([0, 1e6]).estimate.isna().tolist() == [False, True] * 4
    ax = fit.plot(term="g", maxtime=10)
    assert [each.get_title("left") for each in ax.figure.axes] == ["gq", "gr"]
    time, estimate = ax.lines[-1].get_data()
    assert time[-1] == 10 and estimate[0] == 0
    assert_allclose(estimate, fit.cumulative(time).query("term == 'gq'").estimate)


@pytest.mark.parametrize(
    ("more", "options", "words"),
    [
        (" + strata(site)", {}, "strata"),
        ("", {"nmin": 1000}, "lower nmin"),
        ("", {"taper": [1, 0]}, "positive"),
        ("", {"test": "wald"}, "nrisk"),
    ],
)
def test_refusals(rows, more, options, words):
    with pytest.raises(ss.InputError, match=words):
        ss.aareg(F + more, rows, **options)


def test_a_rare_level_that_cuts_the_fit_short_is_remarked_on(rows):
    with pytest.warns(ss.DataWarning, match="uses only"):
        ss.aareg("Surv(time, event) ~ a + early", rows.assign(early=rows.time < 3))


@pytest.mark.parametrize("clustered", [False, True])
def test_the_bands_cover_the_truth(clustered):
    random = np.random.default_rng(0)
    times = np.array([0.3, 0.8])
    covered, rejected = [], []
    for _ in range(80):
        x, noise = random.uniform(size=(2, 250))
        true, stop = random.exponential(size=250) / (0.5 + x), random.uniform(0.5, 4, 250)
        data = pd.DataFrame({"time": np.minimum(true, stop), "event": true <= stop, "x": x, "noise": noise})
        data = data.loc[data.index.repeat(1 + clustered)]
        fit = ss.aareg("Surv(time, event) ~ x + noise", data, cluster=data.index.to_numpy() if clustered else None)
        table = fit.cumulative(times)
        truth = np.outer([0.5, 1, 0], times).ravel()
        covered.append((table.lower < truth) & (truth < table.upper))
        rejected.append([fit.wald_test(term).pvalue < 0.05 for term in ("x", "noise")])
    power, size = np.mean(rejected, axis=0)
    assert 0.91 < np.mean(covered) < 0.985 and power > 0.8 and size < 0.12
