"""aftrank as a user meets it: curves, printouts, files and refusals."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import survstat as ss
from survstat.curves.accelerated import AcceleratedCurves
from survstat.results import archive

F = "Surv(time, status) ~ karno + celltype"
both = pytest.mark.parametrize("method", ["gehan", "buckley-james"])


def test_curves_by_hand():
    shift = np.log([1, 2, np.nan])
    curves = AcceleratedCurves(np.log([1.0, 3, 5]), np.array([0.75, 0.25, 0.25]), shift, pd.RangeIndex(3), 10)
    assert_allclose(curves.survival([-1, 2, 3, 99]), [[1, 0.75, 0.25, 0.25], [1, 0.75, 0.75, 0.25], [np.nan] * 4])
    assert_allclose(curves.density([3, 6]), [[0.5, 0], [0, 0.5], [np.nan] * 2])
    assert_allclose(curves.median(), [3, 6, np.nan])
    assert_allclose(curves.quantile(0.9), [np.inf, np.inf, np.nan])
    assert_allclose(curves.rmst([5, 10, 1]), [3, 6, np.nan])
    assert_allclose(curves.mean(), (3 + 0.25 / (np.log(3) / 4)) * np.exp(shift))  # S falls threefold from 1 to 5
    assert_allclose(curves.rmst(4), [2.75, 3.5, np.nan])
    assert_allclose(curves[1].conditional(2).rmst(8), [2 + 4 + 2 / 3])


@both
def test_it_learns_the_curves(method):
    rng = np.random.default_rng(0)
    x = rng.normal(size=5000)
    true, stop = np.exp(0.7 * x) * rng.exponential(size=5000), rng.exponential(3, 5000)
    fit = ss.aftrank("Surv(t, e) ~ x", {"t": np.minimum(true, stop), "e": true <= stop, "x": x}, method)
    new, times = np.array([-1.0, 0, 1]), np.array([0.2, 1, 2])
    assert_allclose(fit.curves({"x": new}).survival(times), np.exp(-np.outer(np.exp(-0.7 * new), times)), atol=0.025)
    assert fit.predict({"x": new}, "risk").is_monotonic_decreasing
    assert fit.concordance.c > 0.6


@both
def test_the_null_model_is_kaplan_meier(veteran, method):
    fit, reference = (
        ss.aftrank("Surv(time, status) ~ 1", veteran, method),
        ss.survfit("Surv(time, status) ~ 1", veteran),
    )
    assert_allclose(fit.predict(type="prob_event"), reference.predict(veteran, "prob_event"))
    assert_allclose(fit.curves().mean(), reference.curves(veteran).mean())
    assert "Null model" in str(fit.summary())
    assert fit.plot().lines


@both
def test_aliased_columns_and_missing_rows(veteran, method):
    d = veteran.assign(twice=2 * veteran.karno + 1, one=0.1)
    fit, plain = ss.aftrank(F + " + twice + one", d, method), ss.aftrank(F, d, method)
    assert fit.aliased == ["twice", "one"]
    assert "twice, one" in str(fit)
    assert_allclose(fit.se[:-2], plain.se)
    new = d[:3].assign(karno=[50, np.nan, 60])
    for kind in ("lp", "risk", "median_time", "mean_time", "prob_event"):
        assert fit.predict(new, kind).isna().tolist() == [False, True, False]


def test_residuals(veteran):
    fit = ss.aftrank(F, veteran)
    assert_allclose(fit.residuals() + fit.predict(type="lp"), np.log(veteran.time))
    added = fit.residuals("imputed") - fit.residuals()
    assert np.ptp(added[veteran.status == 1]) < 1e-12
    assert added[veteran.status == 0].mean() > added[veteran.status == 1].mean() + 0.1


@both
def test_trouble_is_reported(veteran, method):
    d = veteran.assign(spared=(veteran.status == 0) & (veteran.trt == 1))
    with pytest.warns(ss.ConvergenceWarning, match="do not determine sparedTRUE,"):
        assert not ss.aftrank(F + " + spared", d, method).converged
    with pytest.warns(ss.ConvergenceWarning, match="raise maxit"):
        assert not ss.aftrank(F, d, method, maxit=1).converged


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        (F + " + strata(trt)", {}, r"strata\(\)"),
        ("Surv(time / 2, time, status) ~ karno", {}, "delayed entry"),
        ("Surv(time, status, type='left') ~ karno", {}, "left-censored"),
        ("Surv(time, time + 1, type='interval2') ~ karno", {}, "interval-censored"),
        ("Surv(time, celltype, censored='large') ~ karno", {}, "competing risks"),
        ("Surv(time - 1, status) ~ karno", {}, "is 0 in row 76.*half the unit"),
        ("Surv(time, status > 5) ~ karno", {}, "needs events"),
        ("Surv(time, status) ~ log(copy)", {}, "no residuals"),
        ("Surv(time, status) ~ karno + age", {"subset": [0, 1, 2, 9]}, "at least 4 events"),
        (F, {"method": "logrank"}, "method must be"),
    ],
)
def test_refusals(veteran, formula, options, message):
    with pytest.raises(ss.InputError, match=message):
        ss.aftrank(formula, veteran.astype({"celltype": "category"}).assign(copy=veteran.time), **options)


def test_there_is_no_likelihood(veteran):
    fit = ss.aftrank(F, veteran)
    assert fit.loglik is None
    for ask in (lambda: fit.aic, lambda: ss.anova(fit), lambda: ss.anova(fit, fit)):
        with pytest.raises(ss.InputError, match="aftrank has none"):
            ask()


@both
def test_round_trip(tmp_path, veteran, method):
    fit = ss.aftrank(F + " + cluster(age)", veteran, method)
    fit.save(tmp_path / "a")
    for copy in (ss.load(tmp_path / "a"), pickle.loads(pickle.dumps(fit))):
        assert (str(copy), str(copy.summary())) == (str(fit), str(fit.summary()))
        assert copy.predict(veteran).equals(fit.predict(veteran))
        assert copy.plot().lines
    document, arrays = archive.read(tmp_path / "a")
    archive.write(tmp_path / "b", document, arrays | {"survival": arrays["survival"][::-1]})
    with pytest.raises(ss.ModelFileError, match="not a survival curve"):
        ss.load(tmp_path / "b")


def test_many_rows_at_once_have_the_curves_of_a_few_at_a_time():
    rng, times = np.random.default_rng(0), [0, 0.5, 3, np.inf]
    shift = np.where(rng.random(1500) < 0.01, np.nan, rng.normal(size=1500))
    curves = AcceleratedCurves(np.sort(rng.normal(size=1200)), np.linspace(1, 0.1, 1200), shift, pd.RangeIndex(1500), 5)
    assert_allclose(curves.survival(times), np.vstack([curves[k : k + 500].survival(times) for k in (0, 500, 1000)]))
